"""Traces that cover the same time: each process's time counts once."""
import os
import random
import shutil
from collections import Counter

import pytest

from export_readers import Perfetto, Pprof
from harness import Worker, program, ringside
from traces import Recorder, Trace
from written import MS, ORIGIN, Written, folded, tables

UTC = 1_800_000_000_000 * MS


def begin(start, *pids, step=0, cgroup="/app", **options):
    """A trace from this millisecond on, whose rundown finds these processes."""
    trace = Written(origin=ORIGIN + start * MS, **{"host": "here", **options})
    trace.event("clock", monotonic=trace.now, utc=UTC + (start + step) * MS)
    return run_down(trace, "start", pids or [10], cgroup)


def run_down(trace, reason, pids, cgroup="/app"):
    trace.event("rundown", reason=reason)
    for pid in pids:
        trace.event("process", pid=pid, command="app", cgroup=cgroup)
    trace.event("rundown", reason=reason, end=True, complete=True)
    return trace


def both(trace, count, *pids):
    """These processes all run for this many milliseconds."""
    for _ in range(count):
        for pid in pids:
            trace.sample(f"p{pid}", tid=pid).idle(-1)
        trace.idle(1)
    return trace


def by_process(*arguments):
    rows = tables("--by=process", *arguments)["By process"]
    return sorted((int(row.split()[2]), int(row.split()[1])) for row in rows)


def test_every_reader_counts_once_and_says_so():
    for name, start in ("a", 0), ("b", 60):
        trace = begin(start).sample("main", 100)
        trace.event("counters", cpu=0, taken=100)
        trace.save(f"{name}.trace")
    result = ringside("report", ".")
    assert result.stderr == "" and result.stdout.splitlines()[1:3] == [
        "160 samples of cpu-clock over 0.16 s in 2 files; 0 lost, 0 incomplete",
        "Left out, since the traces overlap: 40 samples"]
    info = Trace(".").info
    assert [info[key] for key in ("taken", "samples", "repeated_samples")] == [160, 160, 40]
    assert "40 samples, since the traces overlap" in ringside("info", ".").stdout
    result = ringside("export", "--format=folded", ".")
    assert result.stdout == "app;main 160\n" and "overlap: 40 samples" in result.stderr
    assert "160 samples" in ringside("diff", ".", "a.trace").stdout
    assert len(Trace(".").samples) == 200
    assert folded("--from=50ms", "--to=110ms", ".") == {"app;main": 60}


def test_a_copy_is_named():
    begin(0).sample("main", 100).save("a.trace")
    shutil.copy("a.trace", "b.trace")
    result = ringside("report", ".", "a.trace")
    assert "100 samples" in result.stdout and "overlap: 2 copied files" in result.stdout
    assert "./b.trace is left out, since it is a copy of a.trace" in result.stderr


def test_what_only_one_trace_covers_is_kept():
    both(begin(0, 10, target="10"), 100, 10).save("a")
    both(begin(50, 10, 20, target="10,20"), 100, 10, 20).save("b")
    assert by_process("a", "b") == [(10, 150), (20, 100)]


def test_a_process_that_was_watched_and_not_sampled_gets_no_more_from_another():
    """Otherwise two recordings of a build would give each short process twice its chance."""
    for name, lucky in ("a", 21), ("b", 22):
        trace = begin(0, target=name)
        for pid in 21, 22:
            trace.event("fork", pid=pid, tid=pid, parent=10, parent_tid=10)
            trace.sample("cc", count=int(pid == lucky), tid=pid).idle(pid != lucky)
        trace.save(name)
    assert by_process("a", "b") == [(21, 1)]


def test_a_process_that_is_shared_out_is_one_process():
    for name, start, rest in ("a", 0, 10), ("b", 10, 80):
        trace = begin(start).idle(20 - start)
        trace.event("fork", pid=20, tid=20, parent=10, parent_tid=10)
        trace.event("process", pid=20, command="sh")
        trace.sample("main", 10, tid=20)
        trace.event("exec", pid=20, name="cc")
        trace.event("process", pid=20, command="cc a.c")
        trace.thread(20, 20, "cc").sample("main", rest, tid=20).save(name)
    assert tables("--by=process", "a", "b")["By process"] == ["100.00% 90 20 cc cc a.c"]


def test_the_higher_rate_is_taken():
    slow = begin(0, frequency=100)
    for _ in range(20):
        slow.sample("slow", weight=10 * MS).idle(9)
    slow.save("a")
    begin(50, frequency=1000).sample("fast", 100).save("b")
    ringside("export", "-o", "out.pb.gz", "a", "b")
    assert Pprof("out.pb.gz").total("cpu") == 200 * MS
    assert sorted(row.split()[2::2] for row in tables("a", "b")["By self time"]) == [
        ["10", "slow"], ["100", "fast"]]


def test_a_trace_that_lost_samples_gives_way():
    lossy = begin(0)
    for _ in range(10):
        lossy.sample("main").idle(9).event("lost", cpu=0, count=9)
    lossy.event("counters", cpu=0, taken=100, ring_full=90)
    lossy.save("a", lost=90)
    whole = begin(0).sample("main", 100)
    whole.event("counters", cpu=0, taken=100)
    whole.save("b")
    info = Trace(gather("a", "b")).info
    assert [info[key] for key in ("taken", "samples", "lost")] == [100, 100, 0]
    assert info["cpus"] == [{"cpu": 0, "taken": 100, "ring_full": 0, "queue_full": 0}]


def gather(*paths):
    os.mkdir("all")
    for path in paths:
        shutil.copy(path, "all")
    return "all"


def test_another_event_is_no_repeat():
    begin(0).sample("main", 100).save("a")
    begin(0, event="page-faults").sample("main", 100, weight=1).save("b")
    assert Trace(gather("a", "b")).info["events"] == {"cpu-clock": 100, "page-faults": 100}


def test_waits_come_from_the_trace_that_has_them():
    begin(0).sample("work", 40).idle(60).save("a")
    waits = begin(0, off_cpu=True).sample("work", 40).idle(60)
    waits.wait("sleep", running=40, blocked=60).save("b")
    assert folded("a", "b") == {"app;work": 40}
    assert folded("--measure=wall", "a", "b") == {"app;work": 40_000, "app;sleep": 60_000}
    assert ringside("report", "--measure=wall", "a", "b").stderr == ""


def test_a_wait_is_cut_round_what_another_trace_has():
    for name, start in ("a", 0), ("b", 10):
        trace = begin(start, off_cpu=True).idle(30 - start).wait("sleep", blocked=30 - start)
        if name == "a":
            trace.event("pause", number=1)
            trace.idle(20).event("unpause", number=1)
            trace.idle(20).wait("sleep", blocked=20)
        else:
            trace.idle(70).wait("sleep", blocked=60, runnable=10, waker=20)
        trace.save(name)
    assert folded("--measure=off-cpu", "a", "b") == {
        "app;sleep": 90_000, "app;sleep;[waiting for a CPU]_[k]": 10_000}
    assert "overlap: 0.040 s of waits" in ringside("report", "--measure=wall", "a", "b").stdout
    assert "44.44% 40 1 app (20) app (10)" in tables("--by=waker", "a", "b")["By waker"]
    ringside("export", "-o", "out.pftrace", "a", "b")
    assert [each.name for each in Perfetto("out.pftrace").instants[10]] == ["woken"]


def test_tasks_count_once():
    for name, start, end in ("a", 0, 50), ("b", 10, 100):
        trace = begin(start, **{"async": True}).idle(20 - start)
        fields = {"pid": 10, "tid": 10, "kind": trace.define("string", text="request")}
        for task in 1, 2:
            trace.event("task", task=task, **fields)
        trace.idle(10).event("task_span", task=1, stack=trace.stack("get"), waited=10 * MS,
                             **fields)
        trace.event("task_end", task=1, duration=10 * MS, **fields)
        trace.idle(end - 30).event("task_span", task=2, stack=trace.stack("put"),
                                   waited=(end - 20) * MS, **fields)
        trace.save(name)
    assert folded("--measure=off-cpu", "a", "b") == {"[tasks];get": 10_000, "[tasks];put": 80_000}
    assert tables("--tasks", "a", "b")["Tasks by kind"] == tables("--tasks", "b")["Tasks by kind"]


def test_a_new_target_ends_what_a_trace_covers():
    changed = both(begin(0, 10), 40, 10).change(target="20")
    both(run_down(changed, "settings", [20]), 60, 20).save("a")
    both(begin(0, 10, 20), 100, 10, 20).save("b")
    both(begin(1, 10, 20), 99, 10, 20).save("c")
    for other, count in ("b", 100), ("c", 99):
        assert by_process("a", other) == [(10, 100), (20, count)]


@pytest.mark.parametrize("tells", [False, True])
def test_a_process_that_leaves_a_cgroup_is_not_covered_by_its_trace(tells):
    group = begin(0, target="cgroup /app").sample("main", 30)
    if tells:
        group.event("process", pid=10, cgroup="/other")
        group.idle(69).wait("sleep", blocked=99)
    group.idle(1 if tells else 70).save("a")
    process = begin(10).sample("main", 20)
    process.event("process", pid=10, cgroup="/other")
    process.sample("main", 70).save("b")
    assert tables("--by=container", "a", "b")["By container"] == [
        "70.00% 70 [none] /other", "30.00% 30 [none] /app"]


def test_the_last_wait_of_a_process_that_leaves_does_not_keep_it_covered():
    group = begin(0, target="cgroup /app", off_cpu=True).idle(30)
    group.event("process", pid=10, cgroup="/other")
    group.idle(1).wait("sleep", blocked=31).idle(39).event("process", pid=10, cgroup="/app")
    group.idle(30).wait("sleep", blocked=30).save("a")
    for name, start in ("b", 10), ("c", 5):
        process = begin(start, off_cpu=True).idle(30 - start)
        for cgroup, length in ("/other", 40), ("/app", 30):
            process.event("process", pid=10, cgroup=cgroup)
            process.idle(length)
        process.wait("sleep", blocked=100 - start).save(name)
    assert folded("--measure=off-cpu", "a", "b")["app;sleep"] == pytest.approx(100_000, abs=1000)
    assert folded("--measure=off-cpu", "b", "c") == {"app;sleep": 95_000}


def test_a_process_that_joins_a_cgroup_is_covered_from_then_on():
    run_down(begin(0, 1).idle(50).sample("main", 20), "start", [1, 10]).sample("main", 30).save("a")
    begin(10).sample("main", 90).save("b")
    assert by_process("a", "b") == [(10, 90)]


def test_a_pid_that_is_used_again_outside_a_target():
    begin(0).sample("first", 30).idle(70).save("a")
    second = begin(10, 1).idle(40)
    second.event("fork", pid=10, tid=10, parent=1, parent_tid=1)
    second.sample("second", 50).save("b")
    assert by_process("a", "b") == [(10, 30), (10, 50)]


@pytest.mark.parametrize("first, second, total", [
    ({"boot": "one"}, {"boot": "two"}, 200),
    ({"host": "here"}, {"host": "there"}, 200),
    ({"boot": "one", "pid_namespace": 1}, {"boot": "one", "pid_namespace": 2}, 200),
    ({"boot": "one", "pid_namespace": 1}, {}, 110),
    ({"boot": "one", "host": "pod-1"}, {"boot": "one", "host": "pod-2"}, 110),
    ({"boot": "one"}, {"boot": "one", "step": 5000}, 110),
])
def test_whose_pids_are_the_same(first, second, total):
    begin(0, **first).sample("main", 100).save("a")
    begin(10, **second).sample("main", 100).save("b")
    assert by_process("a", "b") == ([(10, 100)] * 2 if total == 200 else [(10, total)])


def test_a_recordings_marks_count_once():
    for name, start, file in ("a", 0, "web-1.trace"), ("b", 10, ""):
        trace = begin(start, recording="web", file=file).idle(20 - start).change(period=2 * MS)
        trace.event("snapshot", pid=10, threads=0, taken_at=trace.now)
        trace.event("killed", pid=11, signal=9)
        trace.event("pause", number=1)
        trace.idle(30 + start).save(name)
    info = Trace(gather("a", "b")).info
    assert [info[key] for key in ("changes", "snapshots", "killed", "pauses", "paused_ns")] == [
        1, 1, 1, 1, 40 * MS]


def test_files_outside_a_range_are_not_read_to_find_repeats():
    for name, start in ("a", 0), ("b", 10), ("c", 200), ("d", 210):
        begin(start).sample("main", 100).save(f"{name}.trace")
    assert "110 of at most 310 samples" in ringside("report", "--from=200ms", ".").stdout


@pytest.mark.parametrize("round", range(8))
def test_any_traces_give_their_union(round):
    """Three processes that always run, and one that always sleeps."""
    chance = random.Random(f"{os.environ.get('RINGSIDE_SEED')} {round}")
    ran, slept = set(), set()
    for number in range(5):
        now, pids, off_cpu = chance.randrange(100), [10], chance.random() < 0.5
        trace = begin(now, 10, 40, off_cpu=off_cpu, frequency=chance.choice([999, 1000]))
        for phase in range(chance.randint(1, 4)):
            length = chance.randint(1, 30)
            both(trace, length, *pids)
            ran |= {(pid, now + each) for pid in pids for each in range(length)}
            if off_cpu:
                trace.wait("sleep", tid=40, blocked=length)
                slept |= set(range(now, now + length))
            now += length
            if chance.random() < 0.5:
                trace.event("pause", number=phase + 1)
                trace.idle(length).event("unpause", number=phase + 1)
                now += length
            else:
                pids, off_cpu = chance.sample([10, 20, 30], 2), chance.random() < 0.5
                trace.change(target=str(pids), off_cpu=off_cpu)
                run_down(trace, "settings", [*pids, 40])
        trace.save(f"{number}.trace")
    assert by_process(".") == sorted(Counter(pid for pid, _ in ran).items())
    assert Trace(".").info["blocked_ns"] == len(slept) * MS


def test_two_real_recordings_of_one_process():
    worker, other = Worker(program()), Worker("./app")
    recorders = []
    for folder, options in ("a", ["-p", worker.pid]), ("b", ["-p", f"{worker.pid},{other.pid}",
                                                             "--off-cpu", "-F", 499]):
        os.mkdir(folder)
        os.chdir(folder)
        recorders.append(Recorder(*options))
        os.chdir("..")
    worker.burn(200)
    other.burn(100)
    for folder, recorder in zip("ab", recorders):
        os.chdir(folder)
        recorder.stop()
        os.chdir("..")
    assert dict(by_process("a", "b")) == pytest.approx(
        {**dict(by_process("b")), **dict(by_process("a"))}, abs=2)
    assert sum(folded("--measure=wall", "a", "b").values()) == pytest.approx(
        sum(folded("--measure=wall", "b").values()), rel=0.001)
    [start] = Trace("a").of_type("start")
    assert start["boot"] == open("/proc/sys/kernel/random/boot_id").read().strip()
    assert start["pid_namespace"] == os.stat("/proc/self/ns/pid").st_ino


@pytest.mark.parametrize("lives_on, total", [(False, 505), (True, 10)])
def test_a_pid_is_free_once_its_process_has_ended(lives_on, total):
    build = begin(0)
    build.event("fork", pid=500, tid=500, parent=10, parent_tid=10)
    build.sample("compile", 5, tid=500).event("exit", pid=500, tid=500)
    build.idle(10000).sample("main", 5, tid=500 if lives_on else 10).save("a.trace")
    begin(5000, 500).sample("serve", 500, tid=500).save("b.trace")
    assert dict(by_process("."))[500] == total


def test_machines_that_were_restored_from_one_image():
    for host, step in ("one", 0), ("other", 60_000):
        begin(step, step=-step, host=host, boot="same").sample("main", 100).save(f"{host}.trace")
    assert Trace(".").info["samples"] == 200
