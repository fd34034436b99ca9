"""The perf-script and folded exports, on what their readers would drop or misread."""
from collections import Counter
from dataclasses import replace

import pytest

import runtimes
from export_cases import MS, Made, expect_as_reported, report, server
from export_readers import names
from languages.node import node
from harness import cc, ringside
from test_export import perf_script, periods
from traces import record
from written import folded

# Each name as the target has it, and as perf-script must.
FUNCTIONS = {
    "(anonymous) /app/a.js:1:36": "{anonymous} /app/a.js:1:36",
    "(anonymous namespace)::sort": "{anonymous namespace}::sort",
    "v8::(anonymous namespace)::sort": "v8::(anonymous namespace)::sort",
    "render /app/(shop)/page.js:1:2": "render /app/{shop}/page.js:1:2",
    "main::{lambda(int)#1}::operator()": "main::{lambda{int}#1}::operator()",
    "std::function<void (int)>::swap": "std::function<void {int}>::swap",
    "Handle::operator->": "Handle::operator→",
    "net/http.(*Client).Do": "net/http.(*Client).Do",
    "void Shop.sell(int)": "void Shop.sell(int)",
    "StubRoutines (2)": "StubRoutines {2}",
    "app+0x41f0": "app+0x41f0",
    " (indented)": "\\x20{indented}",
    "(": "{",
    "smile :-)": "smile :-}",
}
THREADS = {"#1": "\\x231", " indented": "\\x20indented", "{w}": "\\x7bw}", "x": "x ", "é": "é ",
           "pool 1 thread 2": "pool_1 thread_2", "io 3/4": "io_3/4", "at 1.5: b:": "at_1.5: b:",
           "a;b": "a:b", "GC Thread#0": "GC Thread#0", "12": "12", "kworker/0:1": "kworker/0:1"}


def awkward():
    """Each function has its own number of samples, in a module with a space and parentheses."""
    made, start = Made(module="/opt/my app (x86)/app"), 0
    for count, name in enumerate(FUNCTIONS, 1):
        made.run(start, count, ["main", name])
        start += count
    made.run(start, 15, [])
    made.finish(start + 15)


def test_functions_and_modules():
    awkward()
    events = perf_script()
    assert Counter(stack[-1].name for _, stack in events) == {
        "[no stack]": 15, **{name: count for count, name in enumerate(FUNCTIONS.values(), 1)}}
    assert events[0][1][0].module == "/opt/my\\x20app\\x20\\x28x86\\x29/app"


def awkward_threads():
    made = Made()
    for tid, name in enumerate(THREADS, 11):
        made.name(10, tid, name)
        made.run(tid, 1, "main", tid=tid)
    made.finish(100)


def test_threads():
    awkward_threads()
    assert [heading["thread"] for heading, _ in perf_script("--arguments")] == [*THREADS.values()]


def test_no_name_starts_with_a_parenthesis_though_the_trace_has_some():
    awkward()
    assert {"{anonymous namespace}::sort", "{anonymous} /app/a.js:1:36"} <= report().keys()
    assert not any(";(" in stack for stack in folded())


@pytest.mark.parametrize("options", [[], ["--lines"]], ids=" ".join)
def test_an_anonymous_namespace(options):
    record(cc("app", "anonymous.cc", "-g"))
    assert "{anonymous namespace}::churn" in report(*options)
    expect_as_reported(periods(perf_script(*options)), *options)


def test_an_anonymous_function_of_javascript():
    script = "(() => { while (process.cpuUsage().user < 500_000); })()"
    ringside("record", *runtimes.command_of(replace(node(), command=["node"]), "-e", script))
    frames = {frame for _, stack in perf_script() for frame in stack}
    modules = {frame.module for frame in frames if frame.name == "{anonymous}"}
    # FlameGraph would take [eval] for a module of the kernel.
    assert any(module.startswith("/tmp/perf-") for module in modules)
    assert not any(module.startswith("[") for module in modules)


def test_wall_is_one_kind_of_event_with_a_long_wait_at_both_its_ends():
    server()
    events = perf_script("--measure=wall", "--thread=server")
    assert {heading["event"] for heading, _ in events} == {"wall-clock"}
    assert [(heading["time"], int(heading["period"]) / MS, stack[-1].name)
            for heading, stack in events[499:]] == [
        ("1.499500", 1, "parse"), ("1.500000", 240, "schedule"), ("1.979999", 240, "schedule"),
        ("1.980000", 10, "[waiting for a CPU]"), ("1.999999", 10, "[waiting for a CPU]")]


def test_waits_are_in_the_order_of_their_starts():
    made = Made(off_cpu=True)
    made.waited(10, "main;read", blocked=2)
    made.waited(20, "main;poll", running=1, blocked=15, count=4)
    made.finish(20)
    assert [names(stack)[-1] for _, stack in perf_script("--measure=off-cpu")] == ["poll", "read"]


def numbered():
    """100 samples, of which 50 have a stack that would end in a number."""
    made = Made()
    made.name(10, 11, "worker 7")
    made.run(0, 50, "main", tid=11)
    made.run(50, 30, "main;stub 1.5", tid=11)
    made.run(80, 20, [], tid=11)
    made.finish(100)


def test_no_folded_line_ends_in_two_numbers():
    numbered()
    assert folded() == {"worker 7;main": 50, "worker 7;main;stub_1.5": 30, "worker_7": 20}
