"""--off-cpu: each wait's stack, length and waker, and totals that add up to each thread's life."""
import json
import re
import signal
import time
from collections import Counter

import pytest

from crowd import Crowd
from harness import RINGSIDE, Worker, cc, finish, program, ringside, spawn, wait_until
from traces import MAIN, THREAD, Recorder, Trace, record, user_part


def folded(measure, *options):
    lines = ringside("export", "--format", "folded", "--measure", measure, *options).stdout
    return {path: int(value) * 1000
            for path, value in (line.rsplit(" ", 1) for line in lines.splitlines())}


def time_in(measure, pattern, *options):
    return sum(ns for path, ns in folded(measure, *options).items() if re.search(pattern, path))


def lives(trace):
    """Each thread's life within the recording, from the side band and not from the waits."""
    [stop] = trace.of_type("stop")
    start = next(r["time"] for r in trace.of_type("rundown") if r["end"])
    births = {r["tid"]: r["time"] for r in trace.of_type("fork")}
    deaths = {r["tid"]: r["time"] for r in trace.of_type("exit")}
    tids = {r["tid"] for r in trace.of_type("thread")} | set(births)
    return {tid: min(deaths.get(tid, stop["time"]), stop["time"]) - births.get(tid, start)
            for tid in tids}


def expect_lives_add_up(trace):
    totals = Counter()
    for wait in trace.of_type("wait"):
        totals[wait["tid"]] += wait["running"] + wait["blocked"] + wait["runnable"]
    expected = lives(trace)
    assert expected
    for tid, life in expected.items():
        assert totals[tid] == pytest.approx(life, rel=0.02), tid
    for tid in sorted(expected)[-4:]:
        wall = time_in("wall", "", "--thread", tid, trace.path)
        assert wall == pytest.approx(expected[tid], rel=0.02)


def ping_pong(*options, rounds, nap_every, depth=0, prefix=(), escorted=False):
    process = spawn(RINGSIDE, "record", "--off-cpu", *options, "--", *prefix,
                    cc("game", "ping_pong.c"), rounds, nap_every, depth, *["escorted"] * escorted)
    times = json.loads(finish(process).stdout)
    return Trace().check(), times


@pytest.mark.parametrize("mode", ["auto", "user"])
def test_each_wait_has_its_stack_length_and_waker(mode):
    # A kernel may run no BPF program in a foreign thread, and so hide a timer that fires there.
    trace, times = ping_pong(f"--unwind={mode}", rounds=40, nap_every=1, escorted=True)
    tids = {thread["name"]: thread["tid"] for thread in trace.of_type("thread")}
    blocks = [wait for wait in trace.of_type("wait") if wait["blocked"]]
    naps = [wait for wait in blocks if "nap" in wait["stack"]]
    assert len(naps) == 40
    for wait in naps:
        assert re.match(f"{THREAD};ping;nap;", ";".join(wait["stack"]))
        assert any("nanosleep" in name and name.endswith("_[k]") for name in wait["stack"])
        assert wait["count"] == 1 and wait["interrupt"] and wait["waker_tid"] == 0
    assert time_in("off-cpu", ";nap;") == pytest.approx(times["napping"], rel=0.02)
    served = [wait for wait in blocks if wait["tid"] == tids["pong"] and "receive" in wait["stack"]]
    assert len(served) >= 30
    assert {(wait["waker_tid"], wait["interrupt"]) for wait in served} == {(tids["ping"], False)}
    expect_lives_add_up(trace)


@pytest.mark.parametrize("prefix", [(), ("taskset", "-c", "0")])
def test_a_storm_is_summed_and_rare_long_waits_stay_exact(prefix):
    trace, times = ping_pong(rounds=150000, nap_every=15000, prefix=prefix)
    waits = trace.of_type("wait")
    assert sum(wait["count"] for wait in waits) > 150000
    assert len(waits) < 30000 * (1 + times["playing"] / 3e9)
    assert len([w for w in waits if "nap" in w["stack"] and w["count"] == 1 and w["blocked"]]) == 10
    assert time_in("off-cpu", ";nap;") == pytest.approx(times["napping"], rel=0.05)
    marked = {path: ns for path, ns in folded("off-cpu").items() if "[incomplete" in path}
    assert sum(marked.values()) < 0.02 * times["playing"], marked
    expect_lives_add_up(trace)


def test_every_sleep_that_the_kernel_counts_is_a_wait():
    process = spawn(RINGSIDE, "record", "--off-cpu", "--", cc("dozer", "dozer.c"), 8000)
    sleeps = int(finish(process).stdout)
    waits = [w for w in Trace().check().of_type("wait") if w["blocked"] and "doze" in w["stack"]]
    assert sum(wait["count"] for wait in waits) == sleeps > 7000
    assert len({tuple(wait["stack"]) for wait in waits}) == 1


def test_deep_stacks_stay_whole_in_a_storm():
    _, times = ping_pong(rounds=150000, nap_every=15000, depth=150, prefix=("taskset", "-c", "0"))
    assert time_in("off-cpu", f"{THREAD};(ping;){{151}}nap;") > 0.85 * times["napping"]
    assert time_in("off-cpu", r"^ping;\[incomplete") < 0.1 * time_in("off-cpu", "^ping;")


def test_a_sleep_that_never_began_does_not_count_as_a_wake_up():
    trace = record("--off-cpu", "-d", 1, cc("crowd", "crowd.c"), "fitful", 100,
                   stdin=spawn("sleep", 100).stdout)
    last = [wait for wait in trace.of_type("wait") if "wait_for_events" in wait["stack"]
            and any("epoll" in name and name.endswith("_[k]") for name in wait["stack"])]
    assert len({wait["tid"] for wait in last if wait["blocked"] and not wait["waker_tid"]}) == 100


def test_totals_survive_a_full_ring():
    game = spawn(cc("game", "ping_pong.c"), 10**9)
    recorder = Recorder("--off-cpu", "--ring-size", "16K", "-p", game.pid)
    recorder.process.send_signal(signal.SIGSTOP)
    time.sleep(0.7)
    recorder.process.send_signal(signal.SIGCONT)
    time.sleep(0.3)
    trace = recorder.stop()
    assert "waits" in [lost["what"] for lost in trace.of_type("lost_events")]
    assert time_in("off-cpu", r"\[incomplete: not captured\]") > 0
    expect_lives_add_up(trace)


@pytest.mark.parametrize("scene, count", [("epoll", 200), ("deep", 1), ("orphans", 2)])
def test_waits_that_outlast_the_recording_are_charged_for_the_overlap(scene, count):
    crowd = Crowd(scene, count, asleep=count + 1)
    trace = record("--off-cpu", "-p", crowd.pid, "-d", 1)
    path = f"^idle;{THREAD};(deep;(descend;){{900}})?idle;wait_for_events;epoll_wait;.*epoll"
    life = max(lives(trace).values())
    assert time_in("off-cpu", path) == pytest.approx(count * life, rel=0.02)
    assert time_in("wall", path, "--from", "0.25", "--to", "0.75") == pytest.approx(count * 0.5e9)
    assert crowd.counts()["interrupted"] == 0
    expect_lives_add_up(trace)


def test_a_wait_that_began_earlier_keeps_its_stack_when_it_ends():
    worker = Worker(program())
    recorder = Recorder("--off-cpu", "-p", worker.pid)
    worker.burn(300)
    trace = recorder.stop()
    first = trace.of_type("wait")[0]
    assert re.match(f"{MAIN};.*fgets", ";".join(user_part(first))) and first["blocked"] > 0
    assert time_in("wall", ";crunch") == pytest.approx(
        300e6 + time_in("off-cpu", ";crunch"), rel=0.25)
    expect_lives_add_up(trace)


def test_waiting_for_a_cpu_is_told_from_blocking():
    rivals = f"{program()} 500 & ./app 500; wait"
    trace = record("--off-cpu", "taskset", "-c", "0", "sh", "-c", rivals)
    starved = time_in("off-cpu", rf"{MAIN};work;crunch;.*\[waiting for a CPU\]_\[k\]$")
    assert starved > 500e6
    assert not any(w["blocked"] for w in trace.of_type("wait") if w["stack"][-1:] == ["crunch"])
    assert trace.info["runnable_ns"] >= starved * 0.99
    assert "crunch" in ringside("report", "--measure", "wall").stdout


def test_a_command_that_is_interrupted_keeps_its_last_waits():
    recorder = Recorder("--off-cpu", "--", cc("crowd", "crowd.c"), "quiet", 20)
    wait_until(lambda: recorder.process.stdout.readline() == "ready\n", "the threads")
    time.sleep(1)
    recorder.process.send_signal(signal.SIGINT)
    recorder.process.wait()
    expect_lives_add_up(Trace().check())
    assert time_in("off-cpu", "wait_for_events") > 20 * 0.9e9


def test_measures_need_waits_and_the_clock():
    record("true")
    assert "--off-cpu" in ringside("report", "--measure", "wall", status=1).stderr
    assert "cpu-clock" in ringside("record", "--off-cpu", "-e", "faults", "true", status=2).stderr
