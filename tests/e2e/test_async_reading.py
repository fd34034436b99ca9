"""Reports and exports of async tasks, from traces whose every number is known."""
from pathlib import Path

import pytest

from harness import ringside
from traces import Trace

pytest.importorskip("xxhash")
pytest.importorskip("zstandard")

import trace_format  # noqa: E402
from export_readers import Otlp, Perfetto, Pprof, names  # noqa: E402
from written import MS, ORIGIN, Written, folded, tables  # noqa: E402

QUERY = "serve_[a];query_[a]"
WAIT = f"{QUERY};[await db.cc 7]_[a]"
RUN = f"run;{QUERY};parse"


class Tasks(Written):
    def __init__(self, **start):
        super().__init__(**{"async": True, **start})
        self.thread(10, 10, "main").thread(10, 11, "worker")

    def stack(self, text):
        parent = 0
        for word in filter(None, text.split(";")):
            logical = word.endswith("_[a]")
            frame = self.define("frame", kind=3 * logical,
                                module=self.define("module", path="[async]" if logical else "/app"),
                                name=self.define("string", text=word.removesuffix("_[a]")))
            parent = self.define("stack", parent=parent, frames=trace_format.uleb(frame))
        return parent

    def tell(self, record, task, kind, tid=11, **values):
        self.event(record, **self.who(tid), task=task, kind=self.define("string", text=kind),
                   **values)

    def request(self, task, waited, running, labels="", outcome=0):
        self.tell("task", task, "serve", tid=10, parent=1)
        self.idle(waited)
        for _ in range(running):
            self.idle(1).event("sample", **self.who(11), stack=self.stack(RUN), weight=MS,
                               task=task, task_kind=self.define("string", text="serve"),
                               labels=labels)
        self.tell("task_span", task, "serve", stack=self.stack(WAIT), labels=labels,
                  waited=waited * MS, running=running * MS)
        self.tell("task_end", task, "serve", outcome=outcome, labels=labels,
                  duration=(waited + running) * MS)


@pytest.fixture
def server():
    """A hundred requests wait 1 to 100 ms and run 2. Their parent waits all the while."""
    trace = Tasks()
    trace.tell("task", 1, "listen", tid=10)
    for number in range(1, 101):
        route = "/orders" if number % 4 == 0 else "/users"
        trace.request(number + 1, number, 2, f"route={route}\nid={number}",
                      outcome={1: 1, 2: 2, 3: 2}.get(number, 0))
    trace.sample("main;idle", 50, tid=10)
    trace.tell("task_span", 1, "listen", stack=trace.stack("listen_[a]"), waited=9000 * MS)
    trace.event("task_events", pid=10, tid=11, events=400)
    trace.save()


def test_tasks_by_kind(server):
    assert tables("--tasks")["Tasks by kind"] == [
        "100 1 2 200ms 5.05s 52.0ms 101ms 102ms serve", "1 0 0 0 5.30s - - - listen"]
    assert tables("--tasks", "--where", "route=/orders")["Tasks by kind"] == [
        "25 0 0 50.0ms 1.30s 54.0ms 102ms 102ms serve"]
    assert tables("--tasks", "--to=8ms")["Tasks by kind"][0].startswith("3 1 1 4.00ms 4.00ms ")


def test_filters_of_stacks_apply_to_tasks(server):
    running = RUN.split(";")[-1]
    assert tables("--tasks", "--ignore=listen")["Tasks by kind"] == [
        "100 1 2 200ms 5.05s 52.0ms 101ms 102ms serve"]
    assert tables("--tasks", "--callers", running)[f"Tasks by kind, in stacks with {running}"] == [
        "100 1 2 200ms 0 52.0ms 101ms 102ms serve"]


def test_labels_filter_and_group(server):
    assert tables("--by", "label:route")["By label"] == [
        "60.00% 150 route=/users", "20.00% 50 route=/orders", "20.00% 50 [none]"]
    both = tables("--by", "label,thread", "-n", 0)
    assert "0.80% 2 route=/orders id=8" in both["By label"] and len(both["By label"]) == 101
    assert both["By thread"] == ["80.00% 200 10 11 worker", "20.00% 50 10 10 main"]
    assert folded("--where", "route") == {f"worker;{RUN}": 200}
    assert folded("--where", "route=/users", "--where", "id=7") == {f"worker;{RUN}": 2}
    assert folded("--where", "route=/user") == {}
    assert "--where" in ringside("report", "--where", "=x", status=2).stderr


def test_waits_are_by_await_point(server):
    waits = {f"[tasks];{WAIT}": 5050_000, "[tasks];listen_[a]": 5300_000}
    assert folded("--measure=off-cpu") == waits
    assert folded("--measure=wall") == {**waits, f"worker;{RUN}": 200_000, "main;main;idle": 50_000}
    assert folded("--measure=off-cpu", "--waits=threads") == {}
    assert folded("--measure=off-cpu", "--where=id=7") == {f"[tasks];{WAIT}": 7000}


def test_waits_of_threads_and_of_tasks_can_be_told_apart():
    trace = Tasks(off_cpu=True)
    trace.request(2, 5, 1)
    trace.wait("run;epoll_wait", tid=11, blocked=5, running=1).save()
    of_tasks, of_threads = {f"[tasks];{WAIT}": 5000}, {"worker;run;epoll_wait": 5000}
    assert folded("--measure=off-cpu") == {**of_tasks, **of_threads}
    assert folded("--measure=off-cpu", "--waits=threads") == of_threads
    assert folded("--measure=wall", "--waits=tasks") == {**of_tasks, f"worker;{RUN}": 1000}


def test_pprof_carries_labels(server):
    ringside("export", "--format=pprof", "-o", "out")
    profile = Pprof("out")
    assert profile.total("cpu", route="/orders") == 50 * MS
    assert profile.total("off-cpu", id="7") == 7 * MS
    assert profile.total("wall") == (5050 + 5300 + 250) * MS
    (_, stack), *_ = profile.stacks("cpu", route="/users", thread="worker")
    assert names(stack) == ["run", "serve", "query", "parse"]


def test_the_other_exports_have_logical_frames(server):
    script = ringside("export", "--format=perf-script", "--measure=wall").stdout
    assert script.count(" query+0x0 ([async])") == 300 and script.count("[tasks] 10/0 ") == 101
    ringside("export", "--format=otlp", "-o", "out")
    assert Otlp("out").total("cpu", route="/orders") == 50 * MS


def test_losses_are_pointed_out():
    trace = Tasks()
    trace.request(2, 5, 1)
    trace.event("task_events", pid=10, tid=11, events=4, lost=7)
    trace.event("lost_events", what="tasks", count=9)
    trace.save()
    warnings = ringside("report", "--tasks").stderr
    assert "7 events of async tasks" in warnings and "9 records of async tasks" in warnings
    assert (Trace().info["task_events"], Trace().info["task_events_lost"]) == (4, 7)


def test_perfetto_has_a_track_and_a_flow_for_each_task(server):
    ringside("export", "--format=perfetto", "-o", "out")
    trace = Perfetto("out")
    waiting, running = trace.slices["serve #3"]
    assert (waiting.name, waiting.start, waiting.end) == (
        "waiting in query", ORIGIN + 3 * MS, ORIGIN + 5 * MS)
    assert (running.name, running.end) == ("running", ORIGIN + 7 * MS)
    assert running.arguments == {"tid": 11}
    assert [each.name for each in trace.instants["serve #3"]] == ["cancelled"]
    assert [("listen #1", waiting.start), ("serve #3", running.start)] in trace.flows.values()
    assert len(trace.flows) == 101


def test_dump_agrees_with_an_independent_reader(server):
    chunks = trace_format.read_trace(Path(Trace().path).read_bytes())
    assert [record for _, records in chunks for record in records] == Trace().records
    assert Trace().of_type("task_span")[0]["labels"] == {"route": "/users", "id": "1"}


def test_bad_input_and_traces_without_tasks():
    trace = Tasks()
    trace.event("task_end", pid=10, task=1, kind=99)
    trace.save()
    assert "damaged" in ringside("report", "--tasks", status=1).stderr
    Written().sample("main").save()
    assert "--async" in ringside("report", "--tasks", status=1).stderr
