"""What goes wrong only with bad timing, after a long time, or with an unlucky command."""
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from daemon_cases import SECOND, Fifo, between, burn_until, pids, tangled_worker, timed_run, worker
from daemons import finished_traces
from harness import finish, ringside, spawn, wait_until
from test_targets import cgroup, join  # noqa: F401
from traces import Trace

EXITING_THREADS = """
import threading, time
go = threading.Event()
def live(seconds):
    go.wait()
    time.sleep(seconds)
for i in range(500):
    threading.Thread(target=live, args=[0.2 + i * 0.002]).start()
print(flush=True)
input()
go.set()
"""


def wait_for_files(daemon, name, more):
    def enough(recording):
        assert recording["state"] == "running", recording
        return recording["files"] >= before + more

    before = daemon.recording(name)["files"]
    daemon.wait_for(name, enough, "more files")


def test_a_thread_that_exits_at_a_seam_is_counted_once(daemon):
    target = spawn(sys.executable, "-c", EXITING_THREADS)
    target.stdout.readline()
    daemon.start("web", "-p", target.pid, "--off-cpu", "--memory=64M")
    # Each of its seams lists the threads for every outlet.
    with daemon.send("stream", name="web", every=SECOND // 10) as stream:
        stream.setblocking(True)
        reader = spawn("cat", stdin=stream, stdout=subprocess.DEVNULL)
    target.stdin.write("\n")
    finish(target)
    trace = daemon.stop("web")
    finish(reader)
    totals = Counter()
    for wait in trace.of_type("wait"):
        totals[wait["tid"]] += wait["running"] + wait["blocked"] + wait["runnable"]
    exits = trace.of_type("exit")
    assert len(exits) > 500
    for record in exits:
        assert totals[record["tid"]] < record["time"] - trace.records[0]["time"] + 0.05 * SECOND


def test_a_size_below_that_of_the_rundown_makes_no_flood_of_files(daemon):
    daemon.start("web", "-p", worker().pid, "--rotate-size=1K")
    wait_for_files(daemon, "web", 2)
    daemon.ctl("stop", "web")
    for trace in finished_traces("web")[:-1]:
        assert trace.of_type("stop")[0]["time"] - trace.records[0]["time"] >= SECOND / 2


def test_rundowns_that_outlast_their_files_leave_requests_a_turn(daemon):
    sleepers = spawn("sh", "-c", "read go; for i in $(seq 1000); do sleep 100 & done; echo; wait")
    daemon.start("web", "-p", sleepers.pid, "--rotate=100ms", "--retain=1s")
    print(file=sleepers.stdin, flush=True)
    sleepers.stdout.readline()
    wait_for_files(daemon, "web", 2)
    daemon.ctl("flush", "web", "--timeout=30s")


@pytest.mark.parametrize("what", ["files", "folder"])
def test_making_room_by_hand_does_not_end_a_recording(daemon, what):
    target = worker()
    daemon.start("web", "-p", target.pid, "--rotate=300ms")

    def removed():
        try:
            if what == "folder":
                shutil.rmtree("web")
                return True
            return [path.unlink() for path in Path("web").glob("*.part")]
        except OSError:
            return False

    wait_until(removed, "the unfinished file to be removed")
    wait_for_files(daemon, "web", 2)
    target.burn(100)
    daemon.ctl("stop", "web")
    assert any(trace.within("crunch") for trace in finished_traces("web"))


def test_a_cgroup_that_is_made_again_is_followed(daemon, cgroup):  # noqa: F811
    alpha, omega = worker("alpha"), worker("omega")
    join(cgroup / "service", alpha)
    daemon.start("web", "--cgroup", cgroup / "service")
    alpha.burn(100)
    finish(alpha.process)
    (cgroup / "service").rmdir()
    join(cgroup / "service", omega)

    def followed():
        daemon.request("flush", name="web")
        return '"type":"settings"' in ringside("dump", "web.trace", status=None).stdout

    wait_until(followed, "the new cgroup to be found")
    omega.burn(100)
    trace = daemon.stop("web")
    trace.expect_work("alpha", "omega")
    assert pids(trace.samples) == {alpha.pid, omega.pid}
    assert len(trace.of_type("settings")) == 1


@pytest.mark.parametrize("verb", ["save", "stream"])
def test_a_live_trace_is_not_moved_aside(daemon, verb):
    target = worker()
    daemon.start("web", "-p", target.pid, "--keep=1m", "-o", "web.trace")
    limit = ["-d", "10ms"] if verb == "stream" else []
    assert daemon.refusal(verb, "web", *limit, "-o", "web.trace") == "failed"
    assert not os.path.exists("web.trace.old")
    assert daemon.stop("web").of_type("stop")[0]["reason"] == "stopped"


def test_outputs_that_cannot_be_what_was_meant(daemon):
    target = worker()
    for path in "/dev/stdout", "/dev/fd/63", "/proc/self/fd/1":
        assert "ctl stream" in daemon.ctl("start", "web", "-p", target.pid, "-o", path,
                                          status=2).stderr
    Path("file").touch()
    for folder in "no/such", "file":
        assert daemon.refusal("start", "web", "-p", target.pid, "--keep=1m",
                              "--save-dir", folder) == "failed"
    daemon.start("web", "-p", target.pid, "--keep=1m", "--save-dir=later")
    assert "ringside export" in daemon.ctl("start", "page", "-p", target.pid, "-o", "web.html",
                                           status=2).stderr
    assert not os.path.exists("web.html")


def test_the_seams_of_another_outlet_do_not_pile_up_behind_a_stalled_one(daemon):
    target, fifo = tangled_worker(), Fifo()
    daemon.start("web", "-p", target.pid, "-F", 5000, "--memory=2M", "--keep=1s", "-o", fifo.path)
    burn_until(target, lambda: daemon.recording("web")["lost"] > 2000, "the queue to fill")

    def save_often():
        for _ in range(30):
            with daemon.send("save", name="web", last=1) as connection:
                assert connection.makefile("rb").read().endswith(b"RSIDEEND")

    saves = timed_run(save_often)
    stopping = daemon.spawn_ctl("stop", "web", "--timeout=60s")
    Path("web.trace").write_bytes(fifo.drain())
    finish(stopping)
    assert len(between(Trace("web.trace").check().of_type("counters"), *saves)) < 30
