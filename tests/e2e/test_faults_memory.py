"""An allocation fails, or all do from then on. Ringside goes on truthfully, or says so and ends."""
import contextlib
import json
import os
import re
from pathlib import Path

import pytest

from daemons import Daemon
from faults import (ALLOCATE, Plan, expect_clean_ending, expect_no_invention, expect_sound,
                    failing_allocator, short_and_long, some_of, sweep)
from harness import HERE, RINGSIDE, Worker, finish, program, ringside, spawn, state_of
from traces import TRACE, user_part

RELEASED = HERE / "released/format-1.trace"
READERS = [["info"], ["info", "--json"], ["dump"], ["report"], ["report", "--measure=wall"],
           ["report", "--json", "--processes", "--by=command,function,sym", "--focus=a|e"],
           ["diff", RELEASED],
           *(["export", f"--format={name}"]
             for name in ("folded", "pprof", "html", "perfetto", "perf-script", "otlp"))]
# The second is what the C library says when it has no memory for a thread.
MEMORY = "memory|Resource temporarily unavailable"
GAVE_UP = "ringside: out of memory; what was written so far is not the whole result\n"
once_or_for_good = pytest.mark.parametrize("lasts", [False, True], ids=["once", "for-good"])


@pytest.fixture
def plan():
    return Plan.create()


def count_paths(plan, action):
    plan.fail(ALLOCATE, 0)
    result = action()
    assert plan.seen
    return plan.seen, result


@short_and_long("most", 4, 10_000)
def test_reading_commands_are_right_or_refuse(plan, most):
    environment = failing_allocator()

    def read(arguments):
        return ringside(*arguments, RELEASED, env=environment, status=None,
                        errors="surrogateescape")

    known = [(arguments, *count_paths(plan, lambda: read(arguments))) for arguments in READERS]

    def attempt(case):
        (arguments, _, clean), number, lasts = known[case[1]], *case[2:]
        plan.fail(ALLOCATE, number, lasts)
        result = read(arguments)
        assert clean.returncode == 0
        assert result.returncode or result.stdout == clean.stdout, "other output, with status 0"
        return expect_clean_ending(result, MEMORY)

    sweep("reading", [(arguments[:2], index, number, lasts)
                      for index, (arguments, total, _) in enumerate(known)
                      for number in some_of(total, most) for lasts in (False, True)], attempt)


@once_or_for_good
@short_and_long("most", 2, 150)
def test_record(plan, most, lasts):
    environment = failing_allocator()
    app = program()

    def record():
        Path(TRACE).unlink(missing_ok=True)
        process = spawn(RINGSIDE, "record", "-q", "--off-cpu", "--memory=64M", "sh", "-c",
                        f"echo began; {app} 40 && echo ended", env=environment)
        return finish(process, status=None, timeout=30)

    def attempt(number):
        plan.fail(ALLOCATE, number, lasts)
        result = record()
        assert result.stdout in ("began\nended\n", "" if result.returncode else None)
        if result.returncode == 126:
            assert result.stderr == "ringside: cannot run sh: Cannot allocate memory\n"
            return "refused"
        # It may also run out while it cleans up after the first refusal.
        if lasts and re.match(f"ringside: cannot .*\n{GAVE_UP}$", result.stderr):
            result.stderr = result.stderr.removesuffix(GAVE_UP)
        outcome = expect_clean_ending(result, MEMORY)
        expect_sound(TRACE, closed=result.returncode == 0)
        return outcome

    total, _ = count_paths(plan, record)
    sweep(f"record, of {total}", some_of(total, most), attempt)


@once_or_for_good
@short_and_long("most", 3, 150)
def test_snapshot(plan, most, lasts):
    environment = failing_allocator()
    worker = Worker(program())
    worker.begin(3_600_000)
    os.setpriority(os.PRIO_PROCESS, worker.pid, 19)

    def snapshot():
        Path(TRACE).unlink(missing_ok=True)
        return ringside("snapshot", "--json", "-p", worker.pid, "-o", TRACE, env=environment,
                        status=None)

    def attempt(number):
        plan.fail(ALLOCATE, number, lasts)
        result = snapshot()
        assert state_of(worker.pid) == "R"
        outcome = expect_clean_ending(result, MEMORY)
        expect_sound(TRACE, closed=result.returncode == 0)
        if result.returncode == 0:
            [thread] = json.loads(result.stdout)["threads"]
            assert thread["tid"] == worker.pid and thread["name"] == "app" and thread["stack"]
            expect_no_invention([user_part(thread)])
        return outcome

    total, _ = count_paths(plan, snapshot)
    sweep(f"snapshot, of {total}", some_of(total, most), attempt)


def use_daemon(daemon, worker):
    """Returns the verbs that succeeded."""
    done = []
    for verb in (["start", "one", "-p", worker.pid, "--keep=1m", "-o", "one.trace"],
                 ["set", "one", "-F", 500], ["status", "--json"], ["suspend", "-p", worker.pid],
                 ["resume", "-p", worker.pid], ["save", "one", "-o", "saved.trace"],
                 ["stop", "one"]):
        result = finish(daemon.spawn_ctl(*verb), status=None, timeout=30)
        if expect_clean_ending(result) == "done":
            done.append(verb[0])
        if verb[0] in ("start", "set"):
            worker.burn(15)
    return done


@once_or_for_good
@short_and_long("most", 2, 150)
def test_daemon(plan, most, lasts):
    """It serves again once there is memory. Only if there is none for seconds may it exit."""
    environment = failing_allocator()
    worker = Worker(program())
    daemons = [Daemon("--memory=64M", env=environment)]

    def attempt(number):
        plan.relent()
        for path in Path().glob("*.trace"):
            path.unlink()
        if daemons[-1].process.poll() is not None:
            daemons.append(Daemon("--memory=64M", env=environment))
        daemon = daemons[-1]
        plan.fail(ALLOCATE, number, lasts)
        done = use_daemon(daemon, worker)
        plan.relent()
        with contextlib.suppress(OSError):
            daemon.ask("resume", pid=worker.pid)
            daemon.ask("stop", name="one")
        worker.burn(1)
        expect_sound("one.trace", closed="stop" in done and "start" in done)
        expect_sound("saved.trace", closed="save" in done)
        if daemon.process.poll() is not None:
            last_line = daemon.log.read_text().splitlines()[-1:]
            assert lasts and daemon.process.returncode == 1 and "memory" in str(last_line), \
                f"status {daemon.process.returncode}: {last_line}"
            return "exited"
        status = daemon.status()
        assert status["state"] == "active" and not status["recordings"] and not status["holds"]
        return "done" if len(done) == 7 else "refused"

    total, done = count_paths(plan, lambda: use_daemon(daemons[0], worker))
    assert len(done) == 7
    sweep(f"daemon, of {total}", some_of(total, most), attempt)
    if daemons[-1].process.poll() is None:
        assert len(use_daemon(daemons[-1], worker)) == 7
        daemons[-1].quit()
