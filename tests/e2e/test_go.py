"""Go's own tables, and its switches of stack."""
import json
import math
import re
from pathlib import Path

import pytest

from harness import finish, ringside, spawn
from languages.go import go, go_variables
from runtimes import Service, conda, expect_share, stacks_of

STRIPPED = "-ldflags=-s -w"
slow = pytest.mark.runtimes
versions = pytest.mark.parametrize("package", [None, pytest.param("go", marks=slow)])
INTO_C = r"main\._Cfunc_\w+;runtime\.cgocall;runtime\.asmcgocall"


def walked(trace, function):
    """A copy has only one of the two stacks, so the first few samples stop at the switch."""
    samples = trace.within(function)
    assert all(sample["incomplete"] or "main.outer" in sample["stack"] for sample in samples)
    return stacks_of(sample for sample in samples if sample["unwinder"] == 1)


@versions
@pytest.mark.parametrize("mode, leaf, chain", [
    pytest.param("c", "c_crunch", rf"main\.toC;{INTO_C};c_work;c_crunch", marks=slow),
    ("callback", "main.crunch", rf"main\.throughC;{INTO_C};c_relay;callback;crosscall2;"
     r"runtime\.cgocallback;.*;main\.callback;main\.work;main\.crunch"),
    pytest.param("clock", "time.now", r"main\.clock;time\.Now;(time\.runtimeNow;)?time\.now",
                 marks=slow),
    ("switch", "runtime.Stack.func1",
     r"main\.dump;(runtime\.Stack;)?runtime\.systemstack;runtime\.Stack\.func1"),
])
def test_switch_of_stacks(package, mode, leaf, chain):
    language = go(package)
    expect_share(walked(Service(language, mode, 400).record(), leaf), f"{language.outer};{chain}")


@slow
@pytest.mark.parametrize("package", [None, "go"])
@pytest.mark.parametrize("cgo", [False, True])
@pytest.mark.parametrize("flags", [(), (STRIPPED,), ("-buildmode=pie", STRIPPED)])
def test_ways_to_link(package, cgo, flags):
    language = go(package, *flags, cgo=cgo)
    Service(language, "work", 300).record().expect(rf"{language.outer};main\.work", "main.crunch")


@versions
def test_snapshot_of_a_call_into_c(package):
    language = go(package)
    service = Service(language, "c-nap", 1000).go("napping")
    threads = json.loads(ringside("snapshot", "--json", "-p", service.pid).stdout)["threads"]
    chain = (rf"{language.outer};main\.napInC;main\._Cfunc_c_nap;"
             r"(runtime\.cgocall;)?runtime\.asmcgocall;c_nap")
    assert any(re.match(chain, stack) for stack in stacks_of(threads)), stacks_of(threads)


def expect_parked_below_c(text):
    """The frames of C are on the thread's own stack, and so only the thread has them."""
    stacks = stacks_of(json.loads(text)["tasks"])
    chain = (r"runtime\.goexit;.*;main\.outer;main\.parkBelowC;main\._Cfunc_c_relay;"
             r"runtime\.cgocall;(runtime\.asmcgocall;)?runtime\.systemstack_switch;"
             r"runtime\.cgocallback;.*;main\.callback;")
    assert any(re.match(chain, stack) for stack in stacks), stacks


@versions
def test_goroutine_that_is_parked_in_a_callback(package):
    service = Service(go(package), "c-park", 1000).go("napping")
    expect_parked_below_c(ringside("snapshot", "--tasks", "--json", "-p", service.pid).stdout)


@slow
def test_unknown_version_warns_once_and_guesses_nothing():
    program = (go(None, STRIPPED).files / "chain").read_bytes()
    changed, count = re.subn(rb"[\xf0\xf1](?=\xff\xff\xff\0\0\x01\x08)", b"\xf7", program)
    assert count == 1
    Path("future").write_bytes(changed)
    Path("future").chmod(0o755)
    # The runtime checks its table too, and dies having run a little.
    done = ringside("record", "-q", "-F", 20000, "sh", "-c",
                    "for i in 1 2 3 4 5 6 7 8; do ./future work 1 2>/dev/null; done", status=None)
    assert done.stderr.count("unknown version of Go") == 1
    assert "runtime." not in ringside("export", "--format=folded").stdout


@slow
def test_agrees_with_the_profile_of_go_itself():
    service = Service(go("go", cgo=False), "split", 6000, "own.pprof")
    trace = service.record()
    # Its first run compiles the tool.
    top = finish(spawn(conda("go") / "bin/go", "tool", "pprof", "-top", "-cum",
                       "-sample_index=samples", "app/own.pprof",
                       env={**go_variables(), "CGO_ENABLED": "0"}), timeout=600).stdout
    theirs = {line.split()[-1]: int(line.split()[3])
              for line in top.splitlines() if " main." in line}
    total = theirs["main.outer"]
    for name in "main.heavy", "main.light", "main.crunch":
        ours = len(trace.within(name)) / len(trace.within("main.outer"))
        assert abs(theirs[name] / total - ours) < 4 * math.sqrt(0.25 / total), (name, ours, theirs)
