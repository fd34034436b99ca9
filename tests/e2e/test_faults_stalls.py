"""A thread that every recording needs stands still. Each case takes over ten seconds."""
import contextlib
import ctypes
import os
import signal
import time
from pathlib import Path

import pytest

from harness import RINGSIDE, Worker, finish, program, spawn, wait_until
from services import Server
from traces import Trace

pytestmark = pytest.mark.faults

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000
STALL_SECONDS = 10


def thread_named(pid, name):
    return next((int(path.parent.name) for path in Path(f"/proc/{pid}/task").glob("*/comm")
                 if path.read_text() == name + "\n"), None)


@contextlib.contextmanager
def stopped(pid, name):
    def ptrace(request):
        assert ctypes.CDLL(None).ptrace(request, tid, None, None) == 0

    tid = wait_until(lambda: thread_named(pid, name), name)
    ptrace(PTRACE_SEIZE)
    ptrace(PTRACE_INTERRUPT)
    os.waitpid(tid, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH)


@pytest.mark.parametrize("thread", ["drain", "dispatch"])
def test_the_daemon_is_unhealthy_while_it_lasts(thread):
    what = f"the {thread} thread"
    worker = Worker(program())
    with Server("-p", worker.pid, "-o", "own.trace") as server:
        with stopped(server.pid, f"rs-{thread}"):
            time.sleep(STALL_SECONDS / 2)
            assert server.get("/healthz").status == 200
            wait_until(lambda: server.status()["stalls"], "the stall")
            time.sleep(2)
            [stall] = server.status()["stalls"]
            assert stall["what"] == what and stall["pipeline"]
            assert stall["duration_ns"] >= STALL_SECONDS * 1e9
            health = server.get("/healthz")
            assert health.status == 503 and what.encode() in health.body
            assert server.metrics()['ringside_stalls{kind="pipeline"}'] == 1
            assert f"{what}, so nothing is being recorded" in server.ctl("status").stdout
        server.wait_for_log(f"{what} makes progress again")
        assert server.get("/healthz").status == 200
        worker.burn(200)
    assert server.log.read_text().count("has made no progress") == 1
    Trace("own.trace").check().expect_work()


def test_record_logs_it():
    log = Path("log")
    with log.open("w") as output:
        process = spawn(RINGSIDE, "record", "-p", Worker(program()).pid, "-o", "own.trace",
                        stderr=output)
    wait_until(Path("own.trace").exists, "the recording")
    with stopped(process.pid, "rs-dispatch"):
        wait_until(lambda: "dispatch thread has made no progress" in log.read_text(), "the stall")
    wait_until(lambda: "dispatch thread makes progress again" in log.read_text(), "its end")
    process.send_signal(signal.SIGINT)
    finish(process)


def test_a_stop_of_the_whole_daemon_is_no_stall():
    with Server("-p", Worker(program()).pid) as server:
        # The drain thread must not get going before the daemon next looks at it.
        with stopped(server.pid, "rs-drain"):
            time.sleep(1.5)
            os.kill(server.pid, signal.SIGSTOP)
            time.sleep(STALL_SECONDS + 1)
            os.kill(server.pid, signal.SIGCONT)
            time.sleep(1.5)
            assert server.get("/healthz").status == 200
    assert "progress" not in server.log.read_text()
