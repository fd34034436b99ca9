"""The daemon's holds end with their leases, whatever happens to it; its snapshots are recorded."""
import json
import os
import signal
import time

import pytest

from crowd import Crowd, is_free, named, states
from daemon_cases import SECOND, worker
from daemons import Daemon
from footprint import bpf_objects, cpu_time
from harness import RINGSIDE, spawn, wait_until


def is_held(crowd):
    return set(states(crowd.pid)) == {"t"}


def wait_for_no_holds(daemon):
    wait_until(lambda: not daemon.status()["holds"], "the hold to be forgotten")


def test_suspend_and_resume(daemon):
    crowd, other = Crowd("epoll", 3), Crowd("tick", 1)
    assert daemon.refusal("resume", "-p", crowd.pid) == "not-suspended"
    daemon.ctl("suspend", "-p", crowd.pid)
    assert daemon.request("suspend", pid=other.pid, lease=3600 * SECOND)["threads"] == 2
    assert is_held(crowd) and is_held(other)
    holds = {hold["pid"]: hold for hold in daemon.status()["holds"]}
    assert holds[crowd.pid]["threads"] == 5
    assert 20 * SECOND < holds[crowd.pid]["lease_left_ns"] < 30 * SECOND
    assert holds[other.pid]["lease_left_ns"] > 3500 * SECOND
    for tid in os.listdir(f"/proc/{crowd.pid}/task"):
        assert daemon.refusal("suspend", "-p", tid) == "already-suspended"
    daemon.ctl("resume", "-p", crowd.pid)
    assert is_free(crowd.pid) and is_held(other)
    assert daemon.refusal("resume", "-p", crowd.pid) == "not-suspended"
    crowd.expect_running()


def test_the_lease_ends_a_hold(daemon):
    crowd = Crowd("epoll", 2)
    asked = time.monotonic()
    daemon.ctl("suspend", "-p", crowd.pid, "-d", "500ms")
    crowd.expect_running()
    assert 0.5 <= time.monotonic() - asked < 20
    wait_for_no_holds(daemon)
    assert daemon.refusal("resume", "-p", crowd.pid) == "not-suspended"
    daemon.ctl("suspend", "-p", crowd.pid)


def test_the_lease_ends_a_hold_of_a_stopped_daemon(daemon):
    crowd = Crowd("epoll", 2)
    daemon.request("suspend", pid=crowd.pid, lease=SECOND)
    os.killpg(daemon.pid, signal.SIGSTOP)
    assert is_held(crowd)
    crowd.expect_running()
    os.killpg(daemon.pid, signal.SIGCONT)
    wait_for_no_holds(daemon)


def test_a_killed_daemon_lets_go_at_once(daemon):
    crowd = Crowd("epoll", 2)
    daemon.ctl("suspend", "-p", crowd.pid, "-d", "1h")
    assert is_held(crowd)
    daemon.kill()
    crowd.expect_running()


@pytest.mark.soak
def test_the_default_lease_lasts_thirty_seconds(daemon):
    crowd = Crowd("tick", 1)
    asked = time.monotonic()
    daemon.ctl("suspend", "-p", crowd.pid)
    crowd.expect_running()
    assert 30 <= time.monotonic() - asked < 35


def test_a_hold_keeps_none_of_the_daemons_descriptors_open(daemon):
    daemon.start("web", "-p", worker().pid)
    stream = daemon.stream("web")
    daemon.ctl("suspend", "-p", Crowd("quiet", 1).pid, "-d", "1h")
    daemon.ctl("stop", "web")
    stream.finish()


@pytest.mark.skipif("TESTED_DAEMON" in os.environ,
                    reason="TSan runs no signal handler in the child of a threaded process")
def test_a_held_process_that_is_killed_is_forgotten(daemon):
    crowd = Crowd("epoll", 2)
    daemon.ctl("suspend", "-p", crowd.pid, "-d", "1h")
    crowd.process.kill()
    assert crowd.process.wait(20) == -signal.SIGKILL
    wait_for_no_holds(daemon)
    daemon.ctl("detach")


def test_refusals(daemon):
    for verb in "suspend", "resume", "snapshot":
        assert daemon.refusal(verb, "-p", 2**31 - 1) == "no-such-process"
    for verb in "suspend", "snapshot":
        assert daemon.refusal(verb, "-p", daemon.pid) == "failed"

    # It makes no system calls: a thread that strace has stopped at one can be read as it is.
    traced = spawn("sh", "-c", "echo; while :; do :; done")
    traced.stdout.readline()
    tracer = spawn("strace", "-f", "-e", "trace=none", "-p", traced.pid)
    assert "attached" in tracer.stderr.readline()
    attached = cpu_time(traced.pid)
    wait_until(lambda: cpu_time(traced.pid) > attached + 50e6, "strace to let it go on")
    for verb in "suspend", "snapshot":
        assert daemon.refusal(verb, "-p", traced.pid) == "already-traced"

    held = Crowd("quiet", 1)
    assert spawn(RINGSIDE, "suspend", "-p", held.pid).stderr.readline().startswith("Suspended")
    assert daemon.refusal("suspend", "-p", held.pid) == "already-suspended"
    assert daemon.status()["holds"] == []


@pytest.mark.parametrize("held", [False, True])
def test_a_snapshot_goes_into_the_recordings_that_cover_the_process(daemon, held):
    crowd = Crowd("epoll", 2, asleep=3)
    daemon.start("covering", "-p", crowd.pid)
    daemon.start("kept", "-p", crowd.pid, "--keep=1m")
    daemon.start("paused", "-p", crowd.pid)
    daemon.start("other", "-p", worker().pid)
    daemon.ctl("pause", "paused")
    if held:
        daemon.ctl("suspend", "-p", crowd.pid)
    taken = json.loads(daemon.ctl("snapshot", "-p", crowd.pid, "--json").stdout)
    assert is_held(crowd) if held else is_free(crowd.pid)
    assert taken["pid"] == crowd.pid and "busy" in named(taken, "busy")[0]["stack"]
    assert ["wait_for_events" in thread["stack"] for thread in named(taken, "idle")] == [True] * 2
    for trace in daemon.stop("covering"), daemon.save("kept"):
        [mark] = trace.of_type("snapshot")
        assert (mark["pid"], mark["threads"]) == (crowd.pid, 4)
        assert {thread["tid"]: (thread["name"], thread["stack"])
                for thread in trace.of_type("snapshot_thread")} == {
            thread["tid"]: (thread["name"], thread["stack"]) for thread in taken["threads"]}
    assert not daemon.stop("paused").of_type("snapshot") + daemon.stop("other").of_type("snapshot")


def test_with_a_small_budget_snapshots_take_turns_with_one_object():
    crowds = [Crowd("epoll", 2, asleep=3, wakers=wakers) for wakers in (100, 0, 200)]
    with Daemon("--memory=32M") as daemon:
        for _ in range(2):
            objects = bpf_objects(daemon.pid)
            asked = [daemon.spawn_ctl("snapshot", "-p", crowd.pid, "--json") for crowd in crowds]
            for crowd, client in zip(crowds, asked):
                taken = json.loads(client.communicate()[0])
                assert taken["pid"] == crowd.pid and taken["exact"]
                assert len(taken["threads"]) == len(states(crowd.pid))
                assert "busy" in named(taken, "busy")[0]["stack"]
                assert not named(taken, "interrupted")
            assert bpf_objects(daemon.pid) == objects
            daemon.ctl("detach")
            assert not bpf_objects(daemon.pid)
            daemon.ctl("attach")


def test_a_snapshot_needs_no_recording_and_disturbs_no_sleeper(daemon):
    crowd = Crowd("epoll", 20, asleep=21)
    assert "wait_for_events" in daemon.ctl("snapshot", "-p", crowd.pid).stdout
    assert crowd.counts()["interrupted"] == 0
