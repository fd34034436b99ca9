"""What an older kernel lacks, forced off on this one by RINGSIDE_WITHOUT."""
import json
import re

import pytest

import daemons
from harness import Worker, cc, program, ringside
from traces import INCOMPLETE, MAIN, Recorder, record

FEATURES = {"loop": "bpf_loop", "process-iterator": "listing one process's threads",
            "ring-batch": "adding rings together", "mmap-tracepoint": "watching mmap"}
PYTHON = """
import time
def crunch(turns): return sum(range(turns))
def outer(depth):
    if depth: return outer(depth - 1)
    end = time.process_time() + 0.4
    while time.process_time() < end: crunch(100000)
outer(100)
"""


@pytest.fixture
def without(monkeypatch):
    return lambda *names: monkeypatch.setenv("RINGSIDE_WITHOUT", ",".join(names))


def fallbacks():
    report = ringside("doctor").stdout
    assert "Ready to record" in report
    return set(re.findall(r"^fallback +([^:]+): \w", report, re.M))


@pytest.mark.parametrize("feature", FEATURES)
def test_each_alone(without, feature):
    lacking = fallbacks()
    without("unknown", feature)
    assert fallbacks() == lacking | {FEATURES[feature]}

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


def test_plain_loops_walk_as_far(without):
    without(*FEATURES)
    record(program(main="stacks.c"), "recurse", 500, 1000).expect(
        f"{MAIN}(;recurse){{1000}};work", or_else=f"{INCOMPLETE}(;recurse)+;work", share=0.5)
    record("/usr/bin/python3", "-S", "-c", PYTHON).expect(
        r"_start;.*;<module>_\[j\](;outer_\[j\]){101}", "crunch_[j]")
    trace = record("--off-cpu", cc("game", "ping_pong.c"), 5, 1)
    assert sum("nap" in wait["stack"] and wait["blocked"] > 0
               for wait in trace.of_type("wait")) == 5


def test_one_recording_of_waits_without_bpf_loop(without):
    without("loop")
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
