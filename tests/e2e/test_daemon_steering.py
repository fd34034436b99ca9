"""`pause`, `unpause` and `set` take effect at one point, which the trace marks."""
import os
import random
import time

import pytest

from daemon_cases import between, busy, identities, pids, timed, true_time, worker
from footprint import cpu_time
from harness import Worker, cc, program, spawn, wait_until
from traces import MAIN, Trace


def around_settings(trace):
    """The samples before the trace's one `settings` record, that record, and the samples after."""
    [mark] = trace.of_type("settings")
    at = trace.records.index(mark)
    before, after = ([record for record in part if record["type"] == "sample"]
                     for part in (trace.records[:at], trace.records[at:]))
    return before, mark, after


def test_two_hundred_pauses_under_load(daemon):
    chance = random.Random(int(os.environ.get("RINGSIDE_SEED", 1)))
    targets = ",".join(str(busy(worker(leaf)).pid) for leaf in ("alpha", "omega"))
    daemon.start("fitful", "-p", targets, "-F", 5000)
    daemon.start("steady", "-p", targets)
    pauses = []
    for _ in range(200):
        time.sleep(chance.uniform(0, 0.004))
        paused = timed(daemon, "pause", name="fitful")
        counts = daemon.recording("fitful")
        assert counts["state"] == "paused"
        assert counts["taken"] == counts["samples"] + counts["lost"]
        time.sleep(chance.uniform(0, 0.004))
        pauses.append((paused, timed(daemon, "unpause", name="fitful"), counts["samples"]))
    fitful, steady = daemon.stop("fitful"), daemon.stop("steady")

    fitful.expect_work("alpha", "omega")
    marks = [record for record in fitful.records if record["type"] in ("pause", "unpause")]
    assert [mark["type"] for mark in marks] == ["pause", "unpause"] * 200
    assert len({mark["number"] for mark in marks}) == 200
    meanwhile = 0
    for (paused, unpaused, count), pause, unpause in zip(pauses, marks[::2], marks[1::2]):
        assert pause["number"] == unpause["number"]
        assert paused.asked < pause["time"] < paused.answered
        assert unpaused.asked < unpause["time"] < unpaused.answered
        assert not between(fitful.samples, pause["time"], unpause["time"])
        assert len(between(fitful.samples, 0, paused.answered)) == count
        meanwhile += bool(between(steady.samples, pause["time"], unpause["time"]))
    assert meanwhile > 50 and not steady.of_type("pause")
    assert fitful.info["lost"] == steady.info["lost"] == 0


def test_pause_writes_all_earlier_samples_and_may_be_repeated(daemon):
    target = worker()
    daemon.start("web", "-p", target.pid)
    daemon.ctl("unpause", "web")
    target.burn(100)
    daemon.ctl("pause", "web")
    written = identities(Trace("web.trace"))
    daemon.ctl("pause", "web")
    target.burn(100)
    daemon.ctl("flush", "web")
    trace = daemon.stop("web")
    trace.expect_work()
    assert identities(trace) == written
    assert len(trace.of_type("pause")) == 1 and not trace.of_type("unpause")


def test_what_starts_during_a_pause_has_its_names(daemon):
    shell = spawn("sh", "-c", f"read line; {program()}; true")
    daemon.start("web", "-p", shell.pid)
    daemon.ctl("pause", "web")
    print("\n50", file=shell.stdin, flush=True)
    assert shell.stdout.readline() == "done\n"
    daemon.ctl("unpause", "web")
    print(150, file=shell.stdin, flush=True)
    assert shell.stdout.readline() == "done\n"
    trace = daemon.stop("web")
    trace.expect_work()
    [child] = pids(trace.within("crunch"))
    assert (child, "app") in {(thread["tid"], thread["name"]) for thread in trace.of_type("thread")}


def test_set_the_rate(daemon):
    target = busy(worker())
    daemon.start("web", "-p", target.pid, "-F", 500)
    daemon.start("other", "-p", target.pid, "-F", 500)
    daemon.wait_for("web", lambda web: web["taken"] > 50, "samples")
    changed = timed(daemon, "set", name="web", options={"frequency": 4000})
    start, taken = cpu_time(target.pid), daemon.recording("web")["taken"]
    wait_until(lambda: cpu_time(target.pid) > start + 300e6, "the target to work")
    now = daemon.recording("web")
    assert now["frequency"] == 4000 and now["taken"] - taken > 600
    before, mark, after = around_settings(daemon.stop("web"))
    assert changed.asked < mark["time"] < changed.answered
    assert (mark["frequency"], mark["event"], mark["unwind"]) == (4000, "cpu-clock", "auto")
    other = daemon.stop("other")
    assert not other.of_type("settings")
    for samples, rate in (before, 500), (after, 4000), (other.samples, 500):
        assert samples and all(abs(sample["weight"] * rate / 1e9 - 1) < 0.05 for sample in samples)


def test_set_the_target_forgets_the_old_ones_children(daemon):
    program(output="child", leaf="alpha")
    dropped = worker("dropped")
    omega = worker("omega")
    gate = Worker("sh", "-c", "read line; echo done; read line; ./child; true")
    daemon.start("web", "-p", f"{gate.pid},{dropped.pid}")
    gate.begin(0)
    gate.burn(100)
    daemon.ctl("set", "web", "-p", f"{omega.pid},{gate.pid}", "--no-inherit")
    assert str(omega.pid) in daemon.recording("web")["target"]
    gate.burn(100)
    omega.burn(100)
    dropped.burn(100)
    trace = daemon.stop("web")
    trace.expect_work("alpha", "omega")
    before, mark, after = around_settings(trace)
    assert str(omega.pid) in mark["target"] and omega.pid in pids(trace.of_type("process"))
    assert omega.pid not in pids(before) and pids(after) == {omega.pid}


def test_set_the_target_takes_in_the_new_ones_children(daemon):
    program(output="child", leaf="alpha")
    gate = Worker("sh", "-c", "./child; true")
    old = worker("omega")
    daemon.start("web", "-p", old.pid, "--no-inherit")
    daemon.ctl("set", "web", "-p", gate.pid)
    gate.burn(100)
    daemon.stop("web").expect_work("alpha")


def test_the_recording_ends_with_its_new_target(daemon):
    old, new = worker("alpha"), worker("omega")
    daemon.start("web", "-p", old.pid)
    daemon.ctl("set", "web", "-p", new.pid)
    old.process.communicate()
    new.burn(100)
    assert daemon.recording("web")["state"] == "running"
    new.process.communicate()
    daemon.wait_for("web", lambda web: web["state"] == "ended", "the recording to end")
    Trace("web.trace").check().expect_work("omega")


def test_set_the_event_and_its_period(daemon):
    cc("faults", "faults.c")
    shell = Worker("sh", "-c",
                   f"while read n; do {program()} $n; ./faults ${{n}}1; echo done; done")
    daemon.start("web", "-p", shell.pid)
    shell.burn(100)
    daemon.ctl("set", "web", "-e", "page-faults", "-c", 10)
    shell.burn(200)
    assert daemon.recording("web").items() >= {"event": "page-faults", "period": 10}.items()
    before, mark, after = around_settings(daemon.stop("web"))
    assert (mark["event"], mark["period"]) == ("page-faults", 10)
    assert all(sample["weight"] > 900_000 for sample in before)
    assert {sample["weight"] for sample in after} == {10}
    assert sum("crunch" in sample["stack"] for sample in before) > 30
    assert sum("touch" in sample["stack"] for sample in after) == pytest.approx(
        200, abs=2 * os.cpu_count())


def test_set_the_unwinder(daemon):
    target = worker()
    daemon.start("web", "-p", target.pid)
    target.burn(200)
    daemon.ctl("set", "web", "--unwind=user")
    target.burn(100)
    trace = daemon.stop("web")
    trace.expect_work()
    before, mark, after = around_settings(trace)
    assert (mark["unwind"], mark["frequency"]) == ("user", 999)
    assert 1 in {sample["unwinder"] for sample in before}
    assert {sample["unwinder"] for sample in after} == {2}


def test_set_leaves_a_pause_in_force(daemon):
    target = worker()
    daemon.start("web", "-p", target.pid, "-F", 99)
    daemon.ctl("pause", "web")
    daemon.ctl("set", "web", "-F", 2000)
    assert daemon.recording("web")["state"] == "paused"
    target.burn(50)
    resumed = timed(daemon, "unpause", name="web")
    target.burn(100)
    trace = daemon.stop("web")
    trace.expect(f"{MAIN};work", at_least=100)
    assert true_time(trace.within("crunch")[0]) > resumed.asked


def test_a_set_that_fails_changes_nothing(daemon):
    target, other = worker(), worker("omega")
    daemon.start("web", "-p", target.pid, "--off-cpu")
    settings = "state", "target", "event", "frequency", "period", "unwind", "off_cpu"
    before = daemon.recording("web")
    for options, code in [(["-F", 99, "-p", f"{other.pid},{2**31 - 1}"], "no-such-process"),
                          (["--unwind=fp", "--cgroup", "/no/such/cgroup"], "failed"),
                          (["-p", other.pid, "-e", "page-faults"], "bad-request")]:
        assert daemon.refusal("set", "web", *options) == code
        after = daemon.recording("web")
        assert [after[key] for key in settings] == [before[key] for key in settings]
    other.burn(50)
    target.burn(150)
    trace = daemon.stop("web")
    trace.expect_work()
    assert not trace.of_type("settings") and pids(trace.samples) == {target.pid}
    assert pids(trace.of_type("wait")) == {target.pid}
    assert all(abs(sample["weight"] * 999 / 1e9 - 1) < 0.05 for sample in trace.samples)
