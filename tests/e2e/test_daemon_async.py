"""Async tasks in a daemon's recordings: each trace stands alone, and a snapshot lists them."""
import json
from pathlib import Path

import pytest

from async_tasks import Tasks, colours, example, expect_colours, let_run, logical
from daemons import OWN_PIDS, Daemon, finished_traces
from harness import ringside, spawn, wait_until

TASK_RECORDS = "task", "task_span", "task_end", "task_events"


def parked_spans(trace):
    return [span for span in trace.of_type("task_span") if span["kind"] == "parked"]


def test_rotated_files_saves_and_late_streams_stand_alone(daemon):
    target = Tasks()
    daemon.start("web", "--async", "-p", target.pid, "--rotate=300ms", "--keep=60s")
    target.do("park 1", "work 100")
    stream = daemon.stream("web")
    while len(list(Path("web").glob("*.trace"))) < 3:
        target.do("work 50")
    target.do("work 100")
    others = [stream.interrupt(), daemon.save("web")]
    daemon.ctl("stop", "web")

    files = finished_traces("web")
    expect_colours(sample for trace in files for sample in trace.samples)
    for trace in others:
        expect_colours(trace.samples)
    [created] = [task for trace in files for task in trace.of_type("task")
                 if task["kind"] == "parked"]
    for trace in files + others:
        [stop] = trace.of_type("stop")
        spans = parked_spans(trace)
        start = max(trace.records[0]["time"], created["time"])
        assert all(span["stack"] == ["parked_[a]", "[await jobs.c:7]_[a]"] for span in spans)
        if start < stop["time"] - 50e6:
            assert sum(span["waited"] for span in spans) == spans[-1]["time"] - start
    spans = [span for trace in files for span in parked_spans(trace)]
    assert sum(span["waited"] for span in spans) == spans[-1]["time"] - created["time"]


@pytest.mark.parametrize("company", [False, pytest.param(True, marks=pytest.mark.more_async)])
def test_nothing_is_recorded_while_paused_or_switched_off(daemon, company):
    target = Tasks()
    if company:
        daemon.start("other", "--async", "-p", target.pid)
    daemon.start("web", "-p", target.pid)
    target.do("work 50")
    for verb in "set --async", "pause", "unpause", "set --no-async":
        word, *options = verb.split()
        daemon.ctl(word, "web", *options)
        assert daemon.recording("web")["async"] == (verb != "set --no-async")
        target.do("work 60")
    trace = daemon.stop("web")

    stretches = [[]]
    for record in trace.records:
        if record["type"] in ("settings", "pause", "unpause"):
            stretches.append([])
        stretches[-1].append(record)
    for records, wanted in zip(stretches, [False, True, False, True, False], strict=True):
        samples = [record for record in records if record["type"] == "sample"]
        if wanted:
            expect_colours(samples)
            ended = [each["kind"] for each in records if each["type"] == "task_end"]
            assert ended == ["red", "blue"]
        else:
            assert colours(samples)[0] == 0
            assert not any(record["type"] in TASK_RECORDS for record in records)
    if company:
        assert len(daemon.stop("other").of_type("task_end")) == 10


@pytest.mark.more_async
def test_event_groups_are_switched_while_it_records(daemon):
    target = spawn(example("coroutines"), 600)
    daemon.start("web", "--async-events=tasks", "-p", target.pid)
    let_run(target.pid, 0.15)
    for groups in "frames", "labels":
        daemon.ctl("set", "web", "--async-events", groups)
        assert daemon.recording("web")["async_events"] == f"tasks,{groups}"
        let_run(target.pid, 0.15)
    stretches = [[]]
    for record in daemon.stop("web").records:
        if record["type"] == "settings":
            stretches.append([])
        elif record["type"] == "sample" and "parse_rows" in record["stack"] and record["task"]:
            stretches[-1].append((len(logical(record)), "route" in record["labels"]))
    assert [set(each) for each in stretches] == [{(1, False)}, {(3, False)}, {(1, True)}]


@pytest.mark.more_async
def test_a_new_target_replaces_the_old(daemon):
    old, new = Tasks(), Tasks()
    daemon.start("web", "--async", "-p", old.pid)
    daemon.ctl("set", "web", "-p", new.pid)
    old.do("work 10")
    new.do("work 60")
    trace = daemon.stop("web")
    expect_colours(trace.samples)
    assert {task["pid"] for task in trace.of_type("task")} == {new.pid}


@pytest.mark.more_async
def test_all_processes_includes_one_that_enters_and_is_never_sampled():
    with Daemon(prefix=OWN_PIDS) as daemon:
        daemon.start("all", "--async", "-a", "-e", "cpu-clock", "-c", 10**10)
        late = Tasks(daemon.inside)
        daemon.ctl("flush", "all")
        late.do("work 200")
        late.do("work 60")
        trace = daemon.stop("all")
    assert not trace.samples and trace.of_type("task_end")


@pytest.mark.more_async
def test_all_processes_includes_those_that_start_later():
    with Daemon(prefix=OWN_PIDS) as daemon:
        early = Tasks(daemon.inside)
        daemon.start("all", "--async", "-a")
        late = Tasks(daemon.inside)
        daemon.ctl("flush", "all")
        for target in early, late:
            target.do("work 60")
        trace = daemon.stop("all")
    expect_colours(trace.samples)
    assert len({end["pid"] for end in trace.of_type("task_end") if end["duration"] > 50e6}) == 2


def test_a_snapshot_lists_the_tasks(daemon):
    target = Tasks()
    daemon.start("plain", "-p", target.pid)
    assert "tasks" not in json.loads(daemon.ctl("snapshot", "-p", target.pid, "--json").stdout)
    daemon.start("web", "--async", "-p", target.pid)
    target.do("park 10020")
    target.begin("block 600000")
    wait_until(lambda: "nanosleep" in ringside("snapshot", "-p", target.pid).stdout, "the sleep")

    snapshot = json.loads(daemon.ctl("snapshot", "-p", target.pid, "--json").stdout)
    running, oldest, *_ = snapshot["tasks"]
    assert (snapshot["task_count"], len(snapshot["tasks"])) == (10021, 10000)
    assert {"kind": "sleeper", "state": "running", "tid": target.pid}.items() <= running.items()
    assert [oldest[key] for key in ("state", "stack", "await")] == [
        "waiting", ["parked_[a]"], "jobs.c:7"]
    text = daemon.ctl("snapshot", "-p", target.pid).stdout
    assert "\n10,020 tasks waiting, the longest for " in text and "parked_[a] at jobs.c:7\n" in text
    assert len(daemon.stop("web").of_type("snapshot_task")) == 2 * 10021
    assert not daemon.stop("plain").of_type("snapshot_task")
