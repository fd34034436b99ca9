"""The Perfetto export in Perfetto's own trace processor. `scripts/test readers` installs that."""
import re
import signal
from collections import Counter
from pathlib import Path

import pytest

import export_cases as cases
from async_tasks import example
from export_cases import HOSTILE, MS, ORIGIN, expect_as_reported
from export_readers import Perfetto
from harness import Worker, cc, finish, program, ringside, run, wait_until
from trace_processor import TraceProcessor
from traces import Trace, record
from written import Written

pytestmark = pytest.mark.readers


def load(*options, lost=0):
    """Checks that the trace processor has all that the file has, and no complaint."""
    ringside("export", "-o", "out.pftrace", *options)
    written, processor = Perfetto("out.pftrace"), TraceProcessor("out.pftrace")
    # Before v53, it counts each stack on a slice as an unknown field.
    stacks = sum(packet.track_event.HasField("callstack_iid") for packet in written.packets)
    expected = {"unknown_extension_fields": stacks, "perf_cpu_lost_records": lost}
    assert processor.complaints() == {name: count for name, count in expected.items() if count}
    events = [*written.slices.values(), *written.instants.values()]
    assert Counter(processor.rows("select name, ts, ts + dur from slice")) == Counter(
        event[:3] for track in events for event in track)
    assert Counter(processor.rows(
        "select (select ts from slice where id = slice_out), "
        "(select ts from slice where id = slice_in) from flow")) == Counter(
        (ends[0][1], ends[1][1]) for ends in written.flows.values() if len(ends) == 2)
    return processor


def load_recording(*paths):
    """Also checks the samples against `report`."""
    trace = Trace(*paths)
    processor = load(*paths, lost=trace.info["lost"])
    samples = processor.samples()
    assert len(samples) == trace.info["samples"]
    expect_as_reported(samples, *paths)
    return processor


def test_samples():
    app = program()
    trace = record("sh", "-c", f"{app} 200 & {app} 100; head -c 100M /dev/urandom >/dev/null; wait")
    processor = load_recording()
    assert sum(weight for weight, _ in processor.samples()) == sum(
        sample["weight"] for sample in trace.samples)
    assert Counter(processor.rows(
        "select ts, cpu, pid, tid from perf_sample join thread using (utid) "
        "join process using (upid)")) == Counter(
        (each["time"], each["cpu"], each["pid"], each["tid"]) for each in trace.samples)
    modules = dict(processor.rows("select name, build_id from stack_profile_mapping"))
    assert modules[str(Path(app).resolve())] in run("readelf", "-n", app).stdout.split()
    assert "/kernel" in modules
    clock = trace.of_type("clock")[0]
    assert processor.value(f"select to_realtime({clock['monotonic']})") == clock["utc"]


def test_inlined_frames():
    record(cc("app", "main.c", "inlined.c", "-g"), 200)
    expect_as_reported(load("--lines").samples(), "--lines")


def test_another_event():
    record("-e", "page-faults", "sh", "-c", "for i in 1 2 3 4 5 6 7 8; do sleep 0; done")
    assert load_recording().rows("select distinct name from perf_counter_track") == [
        ("page-faults",)]


def test_waits():
    app = program()
    record("--off-cpu", "sh", "-c", f"{app} 100; sleep 0.05; {app} 100")
    processor = load_recording()
    assert processor.value(
        "include perfetto module slices.with_context; select max(dur) from thread_slice where "
        "name like '%nanosleep' and thread_name = 'sleep' and process_name = 'sleep'") > 40 * MS
    assert processor.value("select count(*) from flow")


def test_the_lengths_of_waits_and_losses():
    cases.server()
    processor = load(lost=7)
    expect_as_reported(processor.samples())
    # That is the total of off-cpu.
    assert processor.value(
        "select sum(iif(name like 'running%', ifnull(extract_arg(arg_set_id, 'debug.blocked_ns') "
        "+ extract_arg(arg_set_id, 'debug.runnable_ns'), 0), dur)) from slice") == 1100 * MS
    assert processor.rows("select track.name, ts from slice join track on track.id = track_id "
                          "where slice.name = 'lost'") == [("Lost samples", ORIGIN + 600 * MS)]


@pytest.mark.parametrize("options", [[], ["--off-cpu"]], ids=" ".join)
def test_async_tasks(options):
    trace = record("--async", *options, example("coroutines"), 0.3)
    processor = load_recording()
    tasks = processor.rows("select track.name, pid from process_track track join process "
                           "using (upid) where track.name like '% #%'")
    assert set(tasks) >= {(f"{task['kind']} #{task['task']}", task["pid"])
                          for task in trace.of_type("task_end")} > set()
    assert processor.value("select count(*) from flow join slice on slice.id = slice_out "
                           "where name = 'creates serve'")


def test_a_daemon(daemon):
    worker = Worker(program())
    daemon.start("web", "-p", worker.pid, "--off-cpu", "-o", "all", "--rotate=1s", "--keep=1m")

    def has_rotated():
        worker.burn(100)
        return len(list(Path("all").glob("*.trace"))) >= 2

    wait_until(has_rotated, "two finished files")
    daemon.ctl("pause", "web")
    daemon.ctl("unpause", "web")
    daemon.ctl("set", "web", "-F", 499)
    daemon.ctl("snapshot", "-p", worker.pid)
    worker.burn(100)
    daemon.ctl("save", "web", "-o", "all/slow.trace")
    worker.process.send_signal(signal.SIGABRT)
    finish(worker.process, -signal.SIGABRT)
    daemon.ctl("stop", "web")
    processor = load_recording("all")
    assert processor.rows(f"select name from process where pid = {worker.pid}") == [("app",)]
    shown = "\n".join(name for name, in processor.rows("select name from slice"))
    for name in "paused", "changed to ", "snapshot: ", f"process {worker.pid} died of SIGABRT":
        assert re.search(f"^{name}", shown, re.M)


def processes(*options):
    return load(*options).rows("select pid, name, cmdline from process where pid order by upid")


def test_names_and_command_lines():
    trace = Written()
    trace.thread(10, 10, "sh").sample("main")
    trace.event("exec", pid=10, name="my app")
    trace.thread(10, 10, "my app").sample("main")
    trace.event("process", pid=10, command="./server --password=x")
    trace.event("fork", pid=20, tid=20, parent=1, parent_tid=1)
    trace.thread(20, 20, "first").sample("main", tid=20)
    trace.event("fork", pid=20, tid=20, parent=1, parent_tid=1)
    trace.thread(20, 20, "second").sample("main", 2, tid=20).save()
    reused = [(20, "first", "first"), (20, "second", "second")]
    assert processes() == [(10, "my app", "my app "), *reused]
    assert processes("--arguments") == [(10, "./server", "./server --password=x"), *reused]
    assert load().rows("select thread.name, process.name, count(*) from perf_sample join thread "
                       "using (utid) join process using (upid) group by utid") == [
        ("my app", "my app", 2), ("first", "first", 1), ("second", "second", 2)]


def test_hostile_names():
    cases.hostile()
    processor = load("--arguments")
    assert Counter(name for _, [name] in processor.samples()) == dict.fromkeys(HOSTILE.values(), 10)
    assert processor.rows("select thread.name, process.name from thread join process using (upid) "
                          "where tid order by tid") == [(name, name) for name in HOSTILE.values()]


def test_traces_of_the_same_time():
    Written().sample("main;parse", 30).save("a.trace")
    Written(origin=ORIGIN + MS // 2).sample("main;hash", 20, tid=20, weight=3 * MS).save("b.trace")
    expect_as_reported(load("a.trace", "b.trace").samples(), "a.trace", "b.trace")
