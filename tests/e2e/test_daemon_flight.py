"""The flight recorder: `--keep`, `save`, and the saves that it makes by itself."""
import os
import re
import signal
import time
from pathlib import Path

import pytest

from daemon_cases import (SECOND, TANGLE, burn_until, busy, favour, identities, tangled_worker,
                          worker)
from daemons import finished_traces
from harness import Worker, finish, program, wait_until
from traces import Trace


def launcher():
    """For each number, a child works for 50 ms and then sends itself that signal."""
    return Worker("sh", "-c", f"""ulimit -c 0; while read number; do
        sh -c '{program()} 50; kill -$0 $$' $number; echo done; done 2>/dev/null""")


def wait_for_saves(daemon, count):
    return daemon.wait_for("web", lambda web: web["kept"]["saves"] >= count, f"{count} saves")


def saved(folder="."):
    return finished_traces(folder, "web.saved-*")


def signals_in(trace):
    return [record["signal"] for record in trace.of_type("killed")]


def test_a_save_is_whole_and_names_outlive_their_processes(daemon):
    program(output="gone", leaf="alpha")
    shell = Worker("sh", "-c", "while read ms; do ./gone $ms; echo done; done")
    daemon.start("web", "-p", shell.pid, "--keep=5m")
    stream = daemon.stream("web")
    shell.burn(150)
    os.unlink("gone")
    first = daemon.save("web", path="first.trace")
    first.expect_work("alpha")
    assert "gone" in {thread["name"] for thread in first.of_type("thread")}

    program(output="gone", leaf="omega")
    shell.burn(150)
    asked = time.monotonic_ns()
    with open("second.trace", "wb") as output:
        daemon.ctl("save", "web", "-o", "-", stdout=output)
    second = Trace("second.trace").check()
    second.expect_work("alpha", "omega")
    due = [sample for sample in identities(stream.interrupt()) if sample[0] < asked]
    assert identities(second)[:len(due)] == due
    assert daemon.recording("web")["state"] == "running"
    daemon.ctl("stop", "web")
    assert not Path("web.trace").exists() and not saved()


def test_the_past_is_forgotten(daemon):
    alpha, omega = worker("alpha"), worker("omega")
    for name, keep in ("long", "5m"), ("short", "1s"):
        daemon.start(name, "-p", f"{alpha.pid},{omega.pid}", "--keep", keep)
    alpha.burn(100)
    time.sleep(2.5)
    favour(omega.pid)
    omega.burn(100)
    busy(omega)
    daemon.save("long").expect_work("alpha", "omega")
    for name, *options in ["long", "--last=1s"], ["short"], ["short", "--last=1h"]:
        trace = daemon.save(name, *options)
        trace.expect_work("omega")
        assert not trace.within("alpha") and trace.info["duration_ns"] >= SECOND
        assert trace.info["lost"] == 0 and trace.info["started"]
        assert "omega" in {thread["name"] for thread in trace.of_type("thread")}
        assert omega.pid in {process["pid"] for process in trace.of_type("process")}
    assert daemon.recording("short")["kept"]["span_ns"] < 3 * SECOND


def test_memory_bounds_what_is_kept(daemon):
    target = tangled_worker()
    daemon.start("web", "-p", target.pid, "-F", 10000, "--keep=1h", "--memory=1M")

    def dropped_some():
        web = daemon.recording("web")
        assert web["kept"]["bytes"] <= 512 << 10
        return 0 < web["kept"]["span_ns"] < web["elapsed_ns"] - 1.5 * SECOND

    burn_until(target, dropped_some, "the oldest part to go")
    trace = daemon.save("web")
    trace.expect(TANGLE)
    assert trace.info["samples"] < daemon.recording("web")["samples"]


def test_an_ended_recording_can_be_saved(daemon):
    target = worker()
    daemon.start("web", "-p", target.pid, "--keep=1m", "-o", "web.trace")
    target.burn(100)
    finish(target.process)
    daemon.wait_for("web", lambda web: web["state"] == "ended", "the recording to end")
    trace = daemon.save("web")
    trace.expect_work()
    assert identities(trace) == identities(daemon.stop("web")) and not saved()


def test_refusals_leave_an_earlier_file(daemon):
    target = worker()
    daemon.start("plain", "-p", target.pid)
    daemon.start("web", "-p", target.pid, "--keep=1m")
    earlier = Path(daemon.save("web").path).read_bytes()
    assert daemon.refusal("save", "plain", "-o", "saved.trace") == "not-kept"
    assert Path("saved.trace").read_bytes() == earlier
    assert daemon.refusal("save", "web", "-o", "absent/saved.trace") == "failed"
    assert daemon.refusal("save", "web", "-o", "/dev/full") == "failed"
    daemon.save("web")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_it_saves_when_a_named_target_dies_of_a_signal(daemon, number):
    target = worker()
    daemon.start("web", "-p", target.pid, "--keep=1m")
    target.burn(100)
    target.process.send_signal(number)
    kept = wait_for_saves(daemon, 1)["kept"]
    [trace] = saved()
    trace.expect_work()
    assert re.fullmatch(r"web\.saved-\d{8}T\d{6}Z-\d+\.trace", trace.path.name)
    assert kept["last_save"] == os.path.abspath(trace.path)
    [death] = trace.of_type("killed")
    assert (death["pid"], death["signal"]) == (target.pid, number)
    assert str(target.pid) in trace.info["stop_reason"]


def test_only_a_childs_violent_death_counts_and_once_in_a_cool_down(daemon):
    shell = launcher()
    daemon.start("web", "-p", shell.pid, "--keep=1m", "--save-dir=saves")
    daemon.start("deaf", "-p", shell.pid, "--keep=1m", "--save-dir=unused", "--no-save-on-signal")
    for number in 0, signal.SIGHUP, signal.SIGPIPE, signal.SIGTERM:
        shell.burn(int(number))
    daemon.ctl("flush", "web")
    shell.burn(int(signal.SIGSEGV))
    wait_for_saves(daemon, 1)
    shell.burn(int(signal.SIGABRT))
    daemon.ctl("flush", "web")
    daemon.quit()
    [trace] = saved("saves")
    assert signals_in(trace)[-1] == signal.SIGSEGV
    assert not list(Path("unused").glob("*"))


def test_it_saves_again_after_the_cool_down_and_retains_apart_from_rotated_files(daemon):
    shell = launcher()
    daemon.start("web", "-p", shell.pid, "--keep=1m", "--cool-down=300ms", "--rotate=1h",
                 "--save-dir=web", "--retain-size=1K")
    shell.burn(int(signal.SIGSEGV))
    wait_for_saves(daemon, 1)
    time.sleep(0.3)
    shell.burn(int(signal.SIGABRT))
    wait_for_saves(daemon, 2)
    daemon.quit()
    [trace] = saved("web")
    assert signals_in(trace) == [signal.SIGSEGV, signal.SIGABRT]
    assert len(finished_traces("web", "web-*")) == 1


def test_it_saves_when_a_process_stays_above_the_threshold(daemon):
    target = worker()
    favour(target.pid)
    threshold = "-p", target.pid, "--keep=1m", "--save-above=60"
    daemon.start("web", *threshold, "--save-after=1s")
    daemon.start("patient", *threshold, "--save-after=1h")
    for _ in range(8):
        target.burn(40)
        time.sleep(0.16)
    daemon.ctl("flush", "web")
    assert daemon.recording("web")["kept"]["saves"] == 0
    began = time.monotonic_ns()
    busy(target)
    wait_for_saves(daemon, 1)
    daemon.quit()
    [trace] = finished_traces(".", "*.saved-*")
    trace.expect_work()
    assert trace.path.name.startswith("web.") and trace.samples[-1]["time"] > began + 0.4 * SECOND
    assert str(target.pid) in trace.info["stop_reason"] and "CPU" in trace.info["stop_reason"]


def test_a_save_that_fails_is_shown_and_recording_goes_on(daemon):
    shell = launcher()
    os.mkdir("saves")
    daemon.start("web", "-p", shell.pid, "--keep=1m", "--save-dir=saves")
    os.rmdir("saves")
    Path("saves").touch()
    shell.burn(int(signal.SIGSEGV))
    error = wait_until(lambda: daemon.recording("web")["kept"]["save_error"], "the error")
    assert error in daemon.ctl("status").stdout
    assert signals_in(daemon.save("web")) == [signal.SIGSEGV]
