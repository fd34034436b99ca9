"""Writes, syncs and closes that fail, too few descriptors, and a file system that hangs."""
import os
import re
import resource
import signal
from pathlib import Path

import pytest

from daemons import Daemon
from faults import (CLOSE, OPEN_HANGS, READ_HANGS, SYNC, WRITE, WRITE_SHORT, Plan,
                    expect_clean_ending, expect_no_invention, expect_sound, faulty_file_system,
                    short_and_long, some_of, sweep)
from footprint import descriptors
from harness import (HERE, RINGSIDE, STRACE, Worker, finish, program, run, spawn, state_of,
                     wait_until)
from traces import ENOUGH, MAIN, TRACE, Recorder, Trace, user_part

RELEASED = HERE / "released/format-1.trace"
EIO = "Input/output error"


def limited(kind, soft, hard=None):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (soft, hard or soft))}


@pytest.mark.parametrize("command", ["record", "snapshot"])
def test_first_close_fails(command):
    worker = Worker(program())
    result = run(*STRACE, "-f", "-o", "/dev/null", "--seccomp-bpf", "--trace=close",
                 "--inject=close:error=EIO:when=1", "-P", os.path.abspath("out"), RINGSIDE, command,
                 "-o", "out", "-p", worker.pid, *["-q", "-d", "0.1"] * (command == "record"),
                 status=1)
    expect_clean_ending(result, EIO)


@pytest.mark.parametrize("command", ["record", "snapshot", "export", "dump"])
def test_write_stops_at_the_size_limit(command):
    worker = Worker(program())
    arguments = {"record": ["-q", "-d", "0.1", "-p", worker.pid, "-o", "out"],
                 "snapshot": ["-p", worker.pid, "-o", "out"],
                 "export": ["--format=html", RELEASED, "-o", "out"], "dump": [RELEASED]}[command]
    with open("printed", "w") as printed:
        result = run(RINGSIDE, command, *arguments, stdout=printed, status=1,
                     **limited(resource.RLIMIT_FSIZE, 1300))
    expect_clean_ending(result, "File too large")
    assert command != "export" or not Path("out").exists()
    worker.burn(1)


class Writers:
    """Each writes faulty/out, or files in it, and returns the result of the step that ended it."""

    def __init__(self):
        self.prefix = faulty_file_system()
        self.worker = Worker(program())
        self.daemon = Daemon(prefix=self.prefix)

    def ringside(self, *arguments):
        return run(*self.prefix, RINGSIDE, *arguments, status=None)

    def ctl(self, *arguments):
        return self.daemon.ctl(*arguments, prefix=self.prefix, status=None)

    def record(self):
        result = self.ringside("record", "-q", "-o", "faulty/out", "sh", "-c", "./app 60; echo end")
        assert result.stdout in ("end\n", "" if result.returncode else None)
        return result

    def snapshot(self):
        return self.ringside("snapshot", "-p", self.worker.pid, "-o", "faulty/out")

    def export(self):
        return self.ringside("export", "--format=html", RELEASED, "-o", "faulty/out")

    def recording(self, *options):
        started = self.ctl("start", "one", "-p", self.worker.pid, "-o", "faulty/out", *options)
        if started.returncode:
            return started
        self.worker.burn(40)
        self.ctl("flush", "one")
        return self.ctl("stop", "one")

    def rotation(self):
        return self.recording("--rotate=1h")

    def save(self):
        self.daemon.start("kept", "-p", self.worker.pid, "--keep=1m")
        self.worker.burn(40)
        result = self.ctl("save", "kept", "-o", "faulty/out")
        self.daemon.ctl("stop", "kept")
        return result


@pytest.mark.faults
@pytest.mark.parametrize("name", ["record", "snapshot", "export", "recording", "rotation", "save"])
def test_each_write_sync_and_close_fails(name):
    plan = Plan.create()
    writers = Writers()
    write = getattr(writers, name)
    out = Path("real/out")

    def attempt(case):
        run("sh", "-c", "rm -rf real/out*")
        plan.fail(*case)
        result = write()
        plan.relent()
        outcome = expect_clean_ending(result, EIO)
        traces = [*out.iterdir()] if out.is_dir() else [out] if out.exists() else []
        if case[0] == WRITE_SHORT or not plan.failed:
            assert outcome == "done" and traces
        elif name != "rotation" or case[0] == WRITE:
            # Rotation also syncs its folder, and closes what it has synced, as a matter of form.
            assert outcome == "refused", "the failure went unnoticed"
        if name == "export":
            assert out.read_bytes() == page if outcome == "done" else not traces
        else:
            for path in traces:
                expect_sound(path, closed=outcome == "done")
        writers.worker.burn(1)
        return outcome

    cases = [(WRITE_SHORT, 1, True)]
    for operation in WRITE, SYNC, CLOSE:
        run("sh", "-c", "rm -rf real/out*")
        plan.fail(operation, 0)
        assert write().returncode == 0
        # A close of our own file after the one that was checked has nothing more to tell.
        total = min(plan.seen, 1) if operation == CLOSE else plan.seen
        cases += [(operation, number, lasts) for number in some_of(total, 12)
                  for lasts in (False, True)]
    page = out.read_bytes() if name == "export" else None
    sweep(f"writes of {name}", cases, attempt)
    assert not writers.daemon.status()["recordings"]
    writers.daemon.quit()


TOO_FEW = "[Tt]oo many open files"


def descriptor_limits(most, highest):
    return [3 + number for number in some_of(highest - 3, most)] + [highest + 40]


@pytest.mark.parametrize("command", ["record", "snapshot", "report"])
@short_and_long("most", 2, 1000)
def test_few_descriptors(command, most):
    worker = Worker(program())
    arguments, highest = {
        "record": (["-q", "--off-cpu", "sh", "-c", "./app 40; echo end"], 90 + 4 * os.cpu_count()),
        "snapshot": (["-p", worker.pid, "-o", TRACE], 50), "report": ([RELEASED], 8)}[command]

    def attempt(limit):
        Path(TRACE).unlink(missing_ok=True)
        result = run(RINGSIDE, command, *arguments, status=None,
                     **limited(resource.RLIMIT_NOFILE, limit))
        outcome = expect_clean_ending(result, TOO_FEW)
        assert limit <= highest or (outcome, result.stderr) == ("done", "")
        worker.burn(1)
        if command != "report":
            trace = expect_sound(TRACE, closed=outcome == "done")
        if command == "record" and outcome == "done":
            assert result.stdout == "end\n"
            assert result.stderr or trace.within("crunch"), "no names, and no word of it"
        return "warned" if outcome == "done" and result.stderr else outcome

    sweep(f"descriptors for {command}", descriptor_limits(most, highest), attempt)


def test_low_soft_limit_is_raised_but_not_for_the_command():
    result = run(RINGSIDE, "record", "-q", "sh", "-c", f"ulimit -n; exec {program()} 100",
                 **limited(resource.RLIMIT_NOFILE, 12, 1000))
    assert (result.stdout, result.stderr) == ("12\n", "")
    Trace().check().expect_work()


@short_and_long("most", 3, 1000)
def test_daemon_runs_out_of_descriptors(daemon, most):
    worker = Worker(program())
    soft, hard = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)

    def attempt(spare):
        for path in Path().glob("*.trace"):
            path.unlink()
        limit = len(descriptors(daemon.pid)) + spare
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (limit, hard))
        results = []
        for verb in ["start", "one", "--off-cpu"], ["snapshot"], ["suspend"]:
            results.append(daemon.ctl(*verb, "-p", worker.pid, "--timeout=2s", status=None))
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (soft, hard))
        daemon.ask("resume", pid=worker.pid)
        worker.burn(20)
        stopped = daemon.ask("stop", name="one")["ok"]
        outcomes = [expect_clean_ending(result, TOO_FEW) for result in results]
        assert stopped == (outcomes[0] == "done")
        expect_sound("one.trace", closed=stopped)
        return "refused" if "refused" in outcomes else "done"

    sweep("descriptors for the daemon", [number + 1 for number in some_of(80, most)], attempt)
    assert state_of(worker.pid) == "S" and attempt(200) == "done"


@pytest.mark.faults
@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("operation", [OPEN_HANGS, READ_HANGS], ids=["open", "read"])
def test_mapped_file_on_a_file_system_that_hangs(operation, when):
    plan = Plan.create()
    prefix = faulty_file_system()
    app = program(main="many_mappings.c")
    run("cp", app, "real/copy")
    worker = Worker(*prefix, app)
    worker.burn("open faulty/copy")
    plan.fail(operation, 1, lasts=True)
    if when == "before":
        worker.burn("file up 1")
    recorder = Recorder("-p", worker.pid, "--ring-size=256K")
    try:
        if when == "during":
            worker.burn("file up 1")
        wait_until(lambda: plan.failed, "the recorder to touch the file")
        worker.burn(1500)
        recorder.wait_for("crunch")
        if operation == OPEN_HANGS:  # else the program could not read its code either
            worker.burn("visit 20")
            recorder.wait_for("file unreadable")
    finally:
        plan.relent()
    wait_until(lambda: worker.burn("visit 100") or recorder.has_written('"roam"'), "its names")
    recorder.process.send_signal(signal.SIGINT)
    assert re.match(r"ringside: warning: the file system of \S+/copy does not answer",
                    finish(recorder.process).stderr)
    trace = Trace().check()
    assert len(trace.within("crunch")) > 1000
    assert not sum(cpu["queue_full"] for cpu in trace.info["cpus"])
    trace.expect_work()
    trace.expect(f"{MAIN};visit", "roam", at_least=ENOUGH)


@pytest.mark.faults
def test_trace_is_closed_while_a_file_system_hangs():
    plan = Plan.create()
    prefix = faulty_file_system()
    run("cp", program(main="many_mappings.c"), "real/copy")
    worker = Worker(*prefix, "./app")
    worker.burn("open faulty/copy")
    recorder = spawn(RINGSIDE, "record", "-p", worker.pid, "-d", 2)
    plan.fail(OPEN_HANGS, 1, lasts=True)
    try:
        worker.burn("file up 1")
        wait_until(lambda: worker.burn(50) or recorder.poll() is not None or
                   re.search(r"Closed +yes", run(RINGSIDE, "info", status=None).stdout), "the end")
        assert plan.failed
    finally:
        plan.relent()
    finish(recorder)
    expect_no_invention(map(user_part, Trace().check().samples))
