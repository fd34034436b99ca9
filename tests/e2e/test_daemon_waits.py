"""Each thread's times add up to the span of each trace, whatever else the daemon does meanwhile."""
import os
import time
from collections import Counter

import pytest

from crowd import Crowd
from daemon_cases import SECOND, between, timed, timed_run, worker
from daemons import finished_traces
from harness import cc, spawn, wait_until
from traces import Trace

# A wait that is counted twice, or not at all, is wrong by several times this.
SLACK = 0.02 * SECOND


class Scene:
    """Threads that never wake, one that never sleeps, and two with brief waits and longer ones."""

    def __init__(self):
        self.crowd = Crowd("epoll", 1, asleep=2)
        game = spawn(cc("game", "ping_pong.c"), 10**9, 50)
        wait_until(lambda: len(os.listdir(f"/proc/{game.pid}/task")) == 4, "the players")
        self.pids = [self.crowd.pid, game.pid]
        self.tids = {int(tid) for pid in self.pids for tid in os.listdir(f"/proc/{pid}/task")}

    def start(self, daemon, name, **options):
        return timed(daemon, "start", name=name, options={
            "pids": self.pids, "off_cpu": True, "frequency": 99,
            "output": os.path.abspath(f"{name}.trace"), **options})

    def expect(self, traces, *spans):
        """Each span is the two requests between which the threads were recorded."""
        waits = [wait for trace in traces for wait in trace.of_type("wait")]
        totals = Counter()
        for wait in waits:
            totals[wait["tid"]] += length(wait)
        assert set(totals) == self.tids
        least = sum(end.asked - start.answered for start, end in spans)
        most = sum(end.answered - start.asked for start, end in spans)
        for tid, total in totals.items():
            assert least - SLACK < total < most + SLACK, (tid, totals)
        asleep = sum(wait["blocked"] for wait in waits if "wait_for_events" in wait["stack"])
        assert least - SLACK < asleep < most + SLACK
        assert any("nap" in wait["stack"] and wait["blocked"] for wait in waits)


def length(wait):
    return wait["running"] + wait["blocked"] + wait["runnable"]


@pytest.fixture
def scene():
    return Scene()


def test_two_recordings_of_one_process(daemon, scene):
    first_start = scene.start(daemon, "first")
    time.sleep(0.3)
    second_start = scene.start(daemon, "second")
    scene.start(daemon, "plain", off_cpu=False)
    time.sleep(0.4)
    first_stop = timed(daemon, "stop", name="first")
    time.sleep(0.3)
    second_stop = timed(daemon, "stop", name="second")
    scene.expect([Trace("first.trace").check()], (first_start, first_stop))
    scene.expect([Trace("second.trace").check()], (second_start, second_stop))
    assert not daemon.stop("plain").of_type("wait")


def test_a_later_recording_is_not_charged_for_the_time_between(daemon, scene):
    for name in "first", "second":
        start = scene.start(daemon, name)
        time.sleep(0.2)
        stop = timed(daemon, "stop", name=name)
        scene.expect([Trace(f"{name}.trace").check()], (start, stop))
        time.sleep(0.2)


@pytest.mark.parametrize("beside_another", [False, True])
def test_pauses_are_left_out(daemon, scene, beside_another):
    steady_start = beside_another and scene.start(daemon, "steady")
    moments = [scene.start(daemon, "web")]
    for verb in "pause", "unpause", "pause", "unpause", "stop":
        time.sleep(0.2)
        moments.append(timed(daemon, verb, name="web"))
    trace = Trace("web.trace").check()
    scene.expect([trace], *zip(moments[::2], moments[1::2]))
    for pause, unpause in zip(trace.of_type("pause"), trace.of_type("unpause"), strict=True):
        assert not between(trace.of_type("wait"), pause["time"], unpause["time"])
    if beside_another:
        steady_stop = timed(daemon, "stop", name="steady")
        scene.expect([Trace("steady.trace").check()], (steady_start, steady_stop))


def test_a_wait_is_split_between_files(daemon, scene):
    start = scene.start(daemon, "web", rotate=SECOND // 3, output=os.path.abspath("web"))
    daemon.wait_for("web", lambda web: web["files"] >= 2, "two seams")
    time.sleep(0.2)
    stop = timed(daemon, "stop", name="web")
    traces = finished_traces("web")
    scene.expect(traces, (start, stop))
    for trace, following in zip(traces[1:], traces[2:]):
        span = following.records[0]["time"] - trace.records[0]["time"]
        for tid in scene.tids:
            total = sum(length(wait) for wait in trace.of_type("wait") if wait["tid"] == tid)
            assert total == pytest.approx(span, abs=SLACK), tid


def test_a_save_has_the_waits_that_are_still_going_on(daemon, scene):
    start = scene.start(daemon, "web", keep=60 * SECOND)
    for _ in range(2):
        time.sleep(0.3)
        save = timed_run(lambda: daemon.ctl("save", "web", "-o", "saved.trace"))
        scene.expect([Trace("saved.trace").check()], (start, save))
    stop = timed(daemon, "stop", name="web")
    scene.expect([Trace("web.trace").check()], (start, stop))


def test_a_save_of_the_last_part_has_no_earlier_waiting(daemon, scene):
    scene.start(daemon, "web", keep=60 * SECOND)
    time.sleep(2.2)
    trace = daemon.save("web", "--last=500ms")
    [stop] = trace.of_type("stop")
    span = stop["time"] - trace.records[0]["time"]
    assert 0.5 * SECOND <= span < 2 * SECOND
    for tid in scene.tids:
        total = sum(length(wait) for wait in trace.of_type("wait") if wait["tid"] == tid)
        assert total == pytest.approx(span, abs=2 * SLACK), tid


def test_a_late_stream_has_only_its_own_time(daemon, scene):
    start = scene.start(daemon, "web")
    time.sleep(0.4)
    streams = []
    joined = timed_run(lambda: streams.append(daemon.stream("web")))
    time.sleep(0.4)
    left = timed_run(streams[0].interrupt)
    time.sleep(0.2)
    stop = timed(daemon, "stop", name="web")
    scene.expect([Trace("stream.trace")], (joined, left))
    scene.expect([Trace("web.trace").check()], (start, stop))


def test_set_turns_waits_on_and_off(daemon, scene):
    scene.start(daemon, "web", off_cpu=False)
    time.sleep(0.2)
    on = timed_run(lambda: daemon.ctl("set", "web", "--off-cpu"))
    time.sleep(0.2)
    daemon.ctl("set", "web", "-F", 199)
    time.sleep(0.2)
    off = timed_run(lambda: daemon.ctl("set", "web", "--no-off-cpu"))
    time.sleep(0.2)
    trace = daemon.stop("web")
    assert [mark["off_cpu"] for mark in trace.of_type("settings")] == [True, True, False]
    scene.expect([trace], (on, off))


def test_set_moves_waits_to_the_new_target(daemon, scene):
    start = scene.start(daemon, "web")
    time.sleep(0.3)
    other = worker()
    moved = timed(daemon, "set", name="web", options={"pids": [other.pid]})
    time.sleep(0.3)
    stop = timed(daemon, "stop", name="web")
    trace = Trace("web.trace").check()
    own = [wait for wait in trace.of_type("wait") if wait["pid"] == other.pid]
    assert (stop.asked - moved.answered - SLACK < sum(map(length, own))
            < stop.answered - moved.asked + SLACK)
    trace.records = [record for record in trace.records if record.get("pid") != other.pid]
    scene.expect([trace], (start, moved))
