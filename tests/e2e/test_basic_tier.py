"""The tier for older kernels, forced on this one by RINGSIDE_WITHOUT."""
import json
import re
import statistics

import pytest

import daemons
from harness import Worker, cc, program, ringside
from traces import INCOMPLETE, MAIN, Recorder, record

LACKS = {"loop": "bpf_loop", "process-iterator": "listing one process's threads",
         "ring-batch": "adding rings together"}
PYTHON = """
import time
def crunch(turns): return sum(range(turns))
def outer(depth):
    if depth: return outer(depth - 1)
    end = time.process_time() + 0.4
    while time.process_time() < end: crunch(100000)
outer(100)
"""


@pytest.fixture(autouse=True)
def basic_tier(monkeypatch):
    monkeypatch.setenv("RINGSIDE_WITHOUT", "loop")


@pytest.mark.parametrize("lack", LACKS)
def test_doctor_says_what_it_lacks(monkeypatch, lack):
    monkeypatch.setenv("RINGSIDE_WITHOUT", f"unknown,{lack}")
    report = ringside("doctor").stdout
    assert "Ready to record" in report and re.search("^ok +basic tier", report, re.M)
    assert re.findall(r"^fallback +([^:]+): \w", report, re.M) == list(LACKS.values())


def place_in_ksys_read():
    """The commonest, which is its call of vfs_read."""
    trace = record("dd", "if=/dev/urandom", "of=/dev/null", "bs=64K", "count=1000")
    script = ringside("export", "--format=perf-script", trace.path).stdout
    return statistics.mode(re.findall(r" ksys_read\+0x\w+", script))


def test_kernel_frames_are_named_as_in_the_full_tier(monkeypatch):
    basic = place_in_ksys_read()
    monkeypatch.delenv("RINGSIDE_WITHOUT")
    assert basic == place_in_ksys_read()


def test_samples_waits_and_snapshot():
    bystander = Worker(program(output="other", leaf="other"))
    worker = Worker(program())
    [thread] = json.loads(ringside("snapshot", "--json", "-p", worker.pid).stdout)["threads"]
    assert thread["tid"] == worker.pid and re.match(f"{MAIN};.*fgets", ";".join(thread["stack"]))
    recorder = Recorder("--off-cpu", "-p", worker.pid)
    worker.burn(200)
    trace = recorder.stop()
    trace.expect_work()
    assert any(sample["unwinder"] == 1 for sample in trace.within("crunch"))
    assert bystander.pid not in {wait["pid"] for wait in trace.of_type("wait")}
    assert any("main" in wait["stack"] and wait["blocked"] for wait in trace.of_type("wait"))


def test_walks_go_as_far():
    record(program(main="stacks.c"), "recurse", 500, 1000).expect(
        f"{MAIN}(;recurse){{1000}};work", or_else=f"{INCOMPLETE}(;recurse)+;work", share=0.5)
    record("/usr/bin/python3", "-S", "-c", PYTHON).expect(
        r"_start;.*;<module>_\[j\](;outer_\[j\]){101}", "crunch_[j]")
    trace = record("--off-cpu", cc("game", "ping_pong.c"), 5, 1)
    assert sum("nap" in wait["stack"] and wait["blocked"] > 0
               for wait in trace.of_type("wait")) == 5


def test_one_recording_of_waits():
    worker = Worker(program())
    with daemons.Daemon() as daemon:
        daemon.ctl("start", "first", "--off-cpu", "-p", worker.pid, "-o", "first.trace")
        second = "start", "second", "--off-cpu", "-p", worker.pid, "-o", "second.trace"
        assert re.search("too-many: .*bpf_loop", daemon.ctl(*second, status=1).stderr)
        daemon.ctl("stop", "first")
        daemon.ctl(*second)
        worker.burn(150)
        trace = daemon.stop("second")
        trace.expect_work()
        assert trace.info["waits"]
