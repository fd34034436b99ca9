"""
Programs with much code and a stack far larger than one record. Until the kernel has their tables,
their stacks are whole only if a copy reaches the root.
"""
import re

import pytest

from harness import Worker, cc, stopped
from traces import MAIN, THREAD, Recorder, record

BEYOND_COPY = r"\[incomplete: beyond stack copy\]"
FROM_COPY = 2
# An emulated machine takes a quarter of the samples that a real one does.
FEW = 5


def large_program(functions=100):
    return cc("app", "large_stack.c", "many_functions.S", f"-DCOUNT={functions}")


def callers(root, depth):
    return f"{root};begin(;descend){{{depth}}};bottom"


def copied(trace):
    return [sample for sample in trace.within("wander") if sample["unwinder"] == FROM_COPY]


@pytest.fixture(params=["full", "basic"])
def tier(request, monkeypatch):
    if request.param == "basic":
        monkeypatch.setenv("RINGSIDE_WITHOUT", "loop")


@pytest.mark.parametrize("place, root, depth, size",
                         [("main", MAIN, 400, 800), ("thread", THREAD, 3, 100_000)],
                         ids=["recursion", "big-frames"])
def test_many_short_runs(place, root, depth, size):
    runs = 30
    command = f"{large_program(100_000)} {place} {depth} {size} 30"
    trace = record("sh", "-c", f"for run in $(seq {runs}); do {command}; done")
    assert trace.info["lost"] == 0
    trace.expect(callers(root, depth), "wander", or_else=f"{BEYOND_COPY}(;descend)*(;bottom)?")
    # Each process begins with no table. Only a recorder that is kept from running costs a stack.
    copies = copied(trace)
    assert len(copies) >= runs
    assert sum(sample["incomplete"] for sample in copies) <= len(copies) // 10


def work_with_no_table(depth, size):
    """Attaches, and keeps the recorder from making a table or emptying its rings meanwhile."""
    worker = Worker(large_program(), "main", depth, size)
    recorder = Recorder("--ring-size=2M", "-p", worker.pid)
    with stopped(recorder.process.pid):
        worker.burn(40)
    trace = recorder.stop()
    assert trace.info["lost"] == 0
    assert copied(trace) == trace.within("wander")
    return trace


@pytest.mark.usefixtures("tier")
def test_copies_share_the_pages_that_have_not_changed():
    work_with_no_table(4, 80_000).expect(callers(MAIN, 4), "wander", at_least=FEW)


def test_a_stack_larger_than_the_ring_is_marked_and_costs_no_sample():
    work_with_no_table(30, 100_000).expect(f"{BEYOND_COPY}(;descend)+;bottom", "wander",
                                           at_least=FEW)


@pytest.mark.usefixtures("tier")
def test_the_first_wait():
    trace = record("--off-cpu", large_program(), "wait", 4, 80_000, 100)
    stacks = [";".join(wait["stack"]) for wait in trace.of_type("wait") if "doze" in wait["stack"]]
    assert stacks
    for stack in stacks:
        assert re.match(f"{callers(MAIN, 4)};doze", stack)
