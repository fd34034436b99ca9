"""`record --async`, on the examples and on programs that misbehave."""
import json
import re
import signal
from collections import Counter
from pathlib import Path

import pytest

from async_tasks import (LIBRARY, ROOT, Tasks, colours, example, expect_colours, let_run, logical,
                         tasks_program)
from daemons import OWN_PIDS
from harness import (CFLAGS, RINGSIDE, WORKLOADS, cc, finish, only_child, ringside, run, spawn,
                     wait_until)
from test_targets import cgroup, join  # noqa: F401
from traces import ENOUGH, MAIN, Recorder, describe, record

CHAIN = ["serve", "handle_request", "query_database"]
# A Rust async function that was not inlined keeps its own frame, after its logical one. With Rust
# 1.63, that frame is the wrapper's into which its body is inlined.
RIGHT = re.compile(r".*;serve_\[a];handle_request_\[a];query_database_\[a];"
                   r"(futures::query_database::[^;]*;|<[\w:]*GenFuture<T> as [\w:]*>::poll;"
                   r"|run_query;)?parse_rows")
OWN_FRAME = re.compile(rf"(?:futures::)?({'|'.join(CHAIN)})(?:::{{|$)")


def is_right(sample):
    """Whether a sample in an example's task has the logical stack that its other frames imply."""
    stack, names = sample["stack"], logical(sample)
    if "parse_rows" in stack:
        return bool(RIGHT.fullmatch(";".join(stack[:stack.index("parse_rows") + 1])))
    if sample["task_kind"] not in CHAIN:
        return names[-1:] == [sample["task_kind"]]
    implied = {match[1] for match in map(OWN_FRAME.match, stack) if match} | {sample["task_kind"]}
    return names == CHAIN[:len(names)] and implied <= set(names)


def of_process(trace, pid):
    return [sample for sample in trace.samples if sample["pid"] == pid]


def interrupt(recorder):
    """For a trace with too many records to check each one."""
    recorder.process.send_signal(signal.SIGINT)
    finish(recorder.process)


def without_spans():
    dump = run("sh", "-c", '"$0" dump | grep -v task_span', RINGSIDE).stdout
    return [json.loads(line) for line in dump.splitlines()]


def record_orders(orders, *arguments, **options):
    Path("orders").write_text(orders.replace(", ", "\n") + "\n")
    with open("orders") as file:
        return record(*arguments, stdin=file, **options)


@pytest.mark.parametrize("name, failing, cancelled", [
    ("coroutines", None, "watch_deadline"), ("libuv", "handle_request", "prefetch"),
    ("futures", "serve", "watch_deadline")])
def test_examples_with_a_recorder_that_attaches_late(name, failing, cancelled):
    target = spawn(example(name), 600)
    let_run(target.pid, 0.03)
    recorder = Recorder("--async", "-F", 2000, "-p", target.pid)
    let_run(target.pid, 0.3)
    wait_until(lambda: ringside("dump", status=None).stdout.count('"parse_rows"') > 1000, "samples")
    trace = recorder.stop()

    paths = trace.paths_to("parse_rows")
    assert sum(bool(RIGHT.fullmatch(path)) for path in paths) >= 0.99 * len(paths), describe(paths)
    inside = [sample for sample in trace.samples
              if sample["task"] or "parse_rows" in sample["stack"]]
    wrong = [";".join(sample["stack"]) for sample in inside if not is_right(sample)]
    assert len(wrong) <= len(inside) / 100, describe(wrong)
    assert all(logical(sample) == CHAIN[:len(logical(sample))] for sample in inside
               if sample["task_kind"] in CHAIN)
    routes = Counter(sample["labels"].get("route") for sample in trace.within("parse_rows"))
    assert 0.15 < routes["/orders"] / len(paths) < 0.35 and routes[None] <= len(paths) / 100

    threads = {}
    for span in trace.of_type("task_span"):
        threads.setdefault(span["task"], set()).update({span["tid"]} - {0})
    assert any(len(tids) > 1 for tids in threads.values())
    endings = {(end["kind"], end["outcome"]) for end in trace.of_type("task_end")}
    assert (cancelled, 2) in endings and (not failing or (failing, 1) in endings)
    assert trace.info["task_events_lost"] == 0
    waits = ringside("export", "--format=folded", "--measure=off-cpu").stdout
    assert re.search(rf"^\[tasks];{'_.a.;'.join(CHAIN)}_.a.;\[await {name}\.\w+:\d+]", waits, re.M)


@pytest.mark.parametrize("compiler, level", [
    ("g++", "-O0"), pytest.param("clang++", "-O2", marks=pytest.mark.more_async)])
def test_other_kinds_of_coroutine(compiler, level):
    flags = [flag for flag in CFLAGS if "reorder" not in flag]
    run(compiler, *flags, "-std=c++20", level, WORKLOADS / "coroutine_kinds.cc", *LIBRARY,
        "-o", "app")
    trace = record("--async", "./app")
    outer = rf"{MAIN};(consume;)?consume_\[a]"
    for leaf in ("in_consumer", "after_transform", "after_refusal", "after_throw", "after_child",
                 "after_catch"):
        trace.expect(outer, leaf, at_least=10)
    trace.expect(rf"{outer};child_\[a]", "in_child", at_least=10)
    trace.expect(rf"{MAIN};.*;produce_\[a]", "in_generator", at_least=10)
    parent, child = trace.of_type("task")
    assert (parent["kind"], child["kind"]) == ("consume", "produce")
    assert child["parent"] == parent["task"]
    assert [end["outcome"] for end in trace.of_type("task_end")] == [2, 0]


@pytest.mark.more_async
def test_coroutines_that_outlive_their_awaiters():
    run("g++", "-std=c++20", "-g", "-Wall", "-Wextra", "-Werror", "-fsanitize=address",
        WORKLOADS / "coroutine_orphans.cc", *LIBRARY, "-o", "app")
    run("./app")
    trace = record("--async", "./app")
    for leaf, stack, labels in (("in_orphan", ["middle", "inner"], {}),
                                ("in_impatient", ["outer"], {"outer": "x" * 40})):
        seen = [(logical(sample), sample["labels"]) for sample in trace.within(leaf)]
        assert len(seen) >= 10 and seen.count((stack, labels)) >= 0.99 * len(seen), seen


@pytest.mark.more_async
def test_other_kinds_of_libuv_request():
    example("libuv")
    trace = record("--async", cc("app", "requests.c", *LIBRARY, "-luv"))
    trace.expect(rf"{MAIN};uv_run;.*resolve_.a.;make_key_.a.;send_key_.a.;hang_up_.a.",
                 "on_shutdown", at_least=10)
    assert [(end["kind"], end["outcome"]) for end in trace.of_type("task_end")] == [
        ("resolve", 0), ("make_key", 0), ("send_key", 0), ("too_late", 1), ("hang_up", 0)]


def test_a_command_from_its_first_task_through_a_fork_to_a_crash():
    trace = record_orders("work 100, fork 100, block 30, crash", "--async", "--off-cpu",
                          "--user=nobody", tasks_program(), status=128 + signal.SIGSEGV)
    [fork] = trace.of_type("fork")
    for pid in fork["parent"], fork["pid"]:
        expect_colours(of_process(trace, pid))
    assert [task["kind"] for task in trace.of_type("task")] == [
        "red", "blue", "red", "blue", "sleeper", "last_words"]
    [wait] = [wait for wait in trace.of_type("wait") if "in_sleep" in wait["stack"] and
              wait["blocked"] > 20e6]
    assert logical(wait) == ["sleeper"] and wait["labels"] == {"pool": "io"}
    assert trace.info["late"] == 0


def test_a_target_in_other_namespaces():
    prefix = *OWN_PIDS, "--time", "--monotonic=9999"
    wrapper = Tasks(prefix, fresh=True)
    recorder = Recorder("--async", "-p", only_child(wrapper.pid))
    wrapper.do("work 30")
    recorder.wait_for('"type":"task_span"')
    wrapper.do("work 100")
    trace = recorder.stop()
    expect_colours(sample for sample in trace.samples
                   if sample["time"] > trace.of_type("task_end")[0]["time"])

    # A command's first events are by its own clock.
    trace = record_orders("work 100", "--async", *prefix, "./tasks")
    expect_colours(trace.samples)
    assert all(100e6 < end["duration"] < 90e9 for end in trace.of_type("task_end"))


@pytest.mark.more_async
@pytest.mark.parametrize("cgroup", ["v2"], indirect=True)
def test_a_target_that_joins_the_cgroup(cgroup):  # noqa: F811
    member, joiner, outsider = Tasks(), Tasks(), Tasks()
    join(cgroup, member)
    recorder = Recorder("--async", "--cgroup", cgroup)
    join(cgroup, joiner)
    wait_until(lambda: joiner.do("work 5") or '"task_span"' in ringside("dump", status=None).stdout,
               "the joiner's tasks")
    for target in member, joiner, outsider:
        target.do("work 60")
    trace = recorder.stop()
    expect_colours(of_process(trace, member.pid))
    expect_colours(of_process(trace, joiner.pid)[-40:])
    assert {task["pid"] for task in trace.of_type("task")} == {member.pid, joiner.pid}


def test_a_hundred_thousand_live_tasks():
    target = Tasks()
    recorder = Recorder("--async", "-p", target.pid)
    target.do("park 100000")
    wait_until(lambda: '"task_events": 100000' in ringside("info", "--json", status=None).stdout,
               "the tasks")
    target.do("wake")
    interrupt(recorder)
    *_, row = ringside("report", "--tasks").stdout.splitlines()
    assert row.split()[0] == "100,000" and row.endswith("parked") and " - " not in row


def test_after_lost_events_there_is_no_stack_rather_than_a_wrong_one():
    target = Tasks()
    recorder = Recorder("--async", "-p", target.pid)
    target.do("work 50")
    recorder.process.send_signal(signal.SIGSTOP)
    target.do("flood 120")
    recorder.process.send_signal(signal.SIGCONT)
    wait_until(lambda: "lost" in ringside("report", status=None).stderr, "the loss")
    target.do("work 100")
    interrupt(recorder)
    records = without_spans()
    samples = [each for each in records if each["type"] == "sample"]
    right, none = colours(samples)
    assert right > ENOUGH and none > ENOUGH
    expect_colours(samples[-60:])
    assert {each["tid"] for each in records if each["type"] == "task_events" and each["lost"]} == {
        target.pid}


def test_garbage_and_a_flood_cost_only_their_own_process():
    good, vandal, flooder = Tasks(), Tasks(), Tasks()
    recorder = Recorder("--async", "--memory=32M", "-p", f"{good.pid},{vandal.pid},{flooder.pid}")
    vandal.do("work 0")
    for target, order in (good, "work"), (vandal, "scribble"), (flooder, "flood"):
        target.begin(f"{order} 120")
    for target in good, vandal, flooder:
        target.wait()
    interrupt(recorder)
    records = without_spans()
    samples = [each for each in records if each["type"] == "sample"]
    expect_colours(each for each in samples if each["pid"] == good.pid)
    colours(samples)
    assert sum("scribble" in each["stack"] for each in samples) > ENOUGH
    assert not any(each["type"] == "lost" for each in records)
    losers = {each["pid"] for each in records if each["type"] == "task_events" and each["lost"]}
    assert vandal.pid in losers and good.pid not in losers


@pytest.mark.more_async
def test_a_second_recorder_takes_over_from_one_that_is_killed():
    target = Tasks()
    first = Recorder("--async", "-p", target.pid)
    Path("ringside.trace").unlink()
    second = Recorder("--async", "-p", target.pid)
    assert "another recorder" in second.process.stderr.readline()
    first.process.kill()
    first.process.wait()
    wait_until(lambda: target.do("work 5") or '"task_span"' in ringside("dump", status=None).stdout,
               "the second recorder")
    target.do("work 100")
    expect_colours(second.stop().samples[-60:])


def test_only_some_groups_of_events():
    trace = record_orders("work 50, block 30", "--async-events=frames", "--off-cpu",
                          tasks_program())
    expect_colours(trace.samples)
    labels = [wait["labels"] for wait in trace.of_type("wait") if logical(wait) == ["sleeper"]]
    assert labels and not any(labels)
    assert "takes a list" in ringside("record", "--async-events=all", "true", status=2).stderr


def test_without_the_option_or_the_library():
    trace = record_orders("work 50", tasks_program())
    assert colours(trace.samples)[0] == 0 and not trace.of_type("task")
    assert "libringside" in ringside("record", "--async", "true").stderr


@pytest.mark.more_async
def test_the_installed_library(folder):
    run("make", "-C", ROOT, "install-sdk", f"PREFIX={folder}/usr")
    flags = run("pkg-config", "--cflags", "--libs", "ringside",
                env={"PKG_CONFIG_PATH": f"{folder}/usr/lib/pkgconfig"}).stdout.split()
    cc("shared", "tasks.c", *flags, f"-idirafter{ROOT}/include", f"-Wl,-rpath,{folder}/usr/lib")
    expect_colours(record_orders("work 100", "--async", "./shared").samples)

    exported = set(run("nm", "-D", "--defined-only", "-j", "usr/lib/libringside.so").stdout.split())
    declared = re.findall(r"^RINGSIDE_(?:API|HOOK) .*?(ringside_\w+)[(;]",
                          Path("usr/include/ringside/async.h").read_text(), re.M)
    assert exported == {f"{name}@@RINGSIDE_0.1" for name in declared} | {"RINGSIDE_0.1"}
    linked = run("nm", "-g", "--defined-only", "-j", "usr/lib/libringside.a").stdout.split()
    assert all(name.startswith("ringside_") or name.endswith(".o:") for name in linked)
    needed = re.findall(r"NEEDED.*\[(.*)]", run("readelf", "-d", "usr/lib/libringside.so").stdout)
    assert needed == ["libc.so.6"]
