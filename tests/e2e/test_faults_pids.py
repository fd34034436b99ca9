"""A reused PID is another process. Each test has a PID namespace, where clone3 picks the ids."""
import json
import os
import re
import signal
from pathlib import Path

import pytest

from daemons import OWN_PIDS, Daemon
from harness import (RINGSIDE, STRACE, Worker, cc, finish, program, ringside, spawn, state_of,
                     wait_until)
from traces import Trace

PID = 9000


class Namespace:
    def __init__(self, daemon):
        self.daemon = daemon
        cc("with_pid", "with_pid.c")
        program("-no-pie", output="first", leaf="alpha")
        program("-no-pie", "-DLOCALS=112", output="second", leaf="omega")

    def start(self, name):
        return Worker(*self.daemon.inside, "./with_pid", PID, f"./{name}")

    def state(self):
        return state_of(f"{self.daemon.pid}/root/proc/{PID}")

    def replace(self, worker):
        finish(spawn(*self.daemon.inside, "sh", "-c", f"kill -KILL {PID}"))
        finish(worker.process, status=1)
        return self.start("second")


@pytest.fixture
def space():
    with Daemon(prefix=OWN_PIDS) as daemon:
        yield Namespace(daemon)


def test_successor_has_its_own_names(space):
    space.daemon.start("all", "-a", "--off-cpu")
    first = space.start("first")
    first.burn(150)
    space.replace(first).burn(150)
    trace = space.daemon.stop("all")
    trace.expect_work("alpha", "omega")
    assert {sample["pid"] for sample in trace.within("alpha") + trace.within("omega")} == {PID}
    assert trace.within("alpha")[-1]["time"] < trace.within("omega")[0]["time"]
    lines = ringside("export", "--format=folded", trace.path).stdout.splitlines()
    for name, leaf in ("first", "alpha"), ("second", "omega"):
        assert {line.split(";")[0] for line in lines if f";{leaf}" in line} == {name}


def test_successor_is_no_target(space):
    first = space.start("first")
    other = Worker(*space.daemon.inside, "./with_pid", PID + 100, "./first")
    space.daemon.start("two", "-p", f"{PID},{PID + 100}")
    first.burn(100)
    second = space.replace(first)
    second.burn(100)
    for verb in ["set", "two", "-F", 500], ["pause", "two"], ["unpause", "two"], ["rundown", "two"]:
        space.daemon.ctl(*verb)
    second.burn(100)
    other.burn(100)
    trace = space.daemon.stop("two")
    trace.expect_work("alpha")
    assert not trace.within("omega") and not re.search(r"\bsecond\b", json.dumps(trace.records))


def test_target_is_replaced_while_the_recorder_starts(space):
    first = space.start("first")
    other = Worker(*space.daemon.inside, "./with_pid", PID + 100, "./first")
    # Its first call of bpf comes after it has found the targets, and before it follows them.
    recorder = spawn(*space.daemon.inside, "--mount", "env", f"--chdir={Path.cwd()}", *STRACE,
                     "-o", "calls", "--trace=bpf", "--inject=bpf:signal=STOP:when=1", RINGSIDE,
                     "record", "-p", f"{PID},{PID + 100}")
    wait_until(lambda: Path("calls").exists() and "stopped by" in Path("calls").read_text(), "it")
    second = space.replace(first)
    os.killpg(recorder.pid, signal.SIGCONT)
    wait_until(lambda: '"rundown"' in ringside("dump", status=None).stdout, "the recording")
    second.burn(100)
    other.burn(100)
    finish(second.process)
    finish(other.process)
    finish(recorder)
    trace = Trace().check()
    trace.expect_work("alpha")
    assert not trace.within("omega")


def test_successor_is_not_held(space):
    daemon = space.daemon
    first = space.start("first")
    daemon.ctl("suspend", "-p", PID)
    second = space.replace(first)
    assert daemon.refusal("resume", "-p", PID) == "not-suspended"
    assert not daemon.status()["holds"]
    second.burn(1)
    [thread] = daemon.request("snapshot", pid=PID)["snapshot"]["threads"]
    assert thread["name"] == "second"
    daemon.ctl("suspend", "-p", PID)
    assert space.state() == "t"
    daemon.ctl("resume", "-p", PID)
    second.burn(1)
