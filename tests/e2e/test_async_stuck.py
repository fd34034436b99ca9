"""A program with async tasks that is stuck under its memory's lock holds up no other recording."""
import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from async_tasks import LIBRARY, Tasks, expect_colours
from daemons import Daemon
from harness import cc, only_child, spawn, state_of, stopped, wait_until
from test_hung_file_systems import (expect_exit, inner_pid, no_leak_check, share,  # noqa: F401
                                    stuck_threads)

# The file system hangs until the test ends, so any limit tells an answer from a hang.
TIMEOUT = "--timeout=20s"


class Victim:
    """A shell that, at `launch`, becomes a program with task buffers."""

    def __init__(self, share):  # noqa: F811
        self.share = share
        program = cc("stuck", "gets_stuck.c", "first_task.c", *LIBRARY)
        self.process = spawn(*share.inside, "sh", "-c", 'echo; read line; exec "$@"', "-", program,
                             "lock", "share/data")
        self.process.stdout.readline()
        self.pid = only_child(self.process.pid)

    def launch(self):
        print(file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "ready\n"

    def get_stuck(self):
        self.share.hang("read")
        print(file=self.process.stdin, flush=True)
        self.share.await_hang()
        wait_until(self._has_waiting_writer, "a thread to wait for the memory's lock")

    def _has_waiting_writer(self):
        with contextlib.suppress(FileNotFoundError):
            return any(re.search("mmap|munmap", stack.read_text())
                       for stack in Path(f"/proc/{self.pid}/task").glob("*/stack"))


def switched_on_later(daemon, victim):
    """The control thread comes upon it."""
    victim.launch()
    daemon.start("victim", "-p", inner_pid(victim.pid))
    daemon.ctl("flush", "victim")
    victim.get_stuck()
    daemon.ctl(TIMEOUT, "set", "victim", "--async")


def start_unseen(daemon, victim, *target):
    daemon.start("victim", "--async", *target)
    with stopped(daemon.pid):
        victim.launch()
        victim.get_stuck()
        # nsenter stops itself when its child is stopped.
        wait_until(lambda: state_of(daemon.process.pid) == "T", "nsenter to stop")
    daemon.process.send_signal(signal.SIGCONT)


def new_and_named(daemon, victim):
    """The drain thread comes upon it."""
    start_unseen(daemon, victim, "-p", inner_pid(victim.pid))


def new_among_all(daemon, victim):
    """The dispatch thread comes upon it."""
    start_unseen(daemon, victim, "-a")


@pytest.mark.parametrize("meet", [switched_on_later, new_and_named, new_among_all])
def test_others_are_recorded_and_the_daemon_exits(share, meet):  # noqa: F811
    daemon = Daemon(prefix=share.inside)
    healthy = Tasks(share.inside)
    try:
        meet(daemon, Victim(share))
        daemon.ctl(TIMEOUT, "start", "other", "--async", "-p", inner_pid(only_child(healthy.pid)))
        healthy.do("work 100")
        daemon.ctl(TIMEOUT, "flush", "other")
    except AssertionError as error:
        pytest.fail(f"{error}\n{stuck_threads(daemon.pid)}", pytrace=False)
    trace = daemon.stop("other")
    expect_colours(trace.samples)
    assert [task["kind"] for task in trace.of_type("task")] == ["red", "blue"]
    os.kill(daemon.pid, signal.SIGTERM)
    expect_exit(daemon.process, daemon.pid, 0)
