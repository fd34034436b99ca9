"""report, export, info and dump agree with each other, under each filter."""
import os
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import RINGSIDE, program, ringside, run
from traces import TRACE, Trace, record

COMMANDS = [["report"], ["export", "--format=folded"], ["info"], ["info", "--json"], ["dump"]]


@pytest.fixture
def trace():
    """Two programs in turn, both deleted before the trace is read."""
    program(output="first", leaf="alpha")
    program(output="second", leaf="omega")
    made = record("sh", "-c", "./first 200; ./second 100")
    os.unlink("first")
    os.unlink("second")
    return made


def folded(*filters):
    """Samples by stack, less the thread's name."""
    counts = Counter()
    for line in ringside("export", "--format=folded", *filters).stdout.splitlines():
        stack, value = line.rsplit(" ", 1)
        counts[tuple(stack.split(";")[1:])] += int(value)
    return counts


def counted(samples):
    return Counter(tuple(sample["stack"]) for sample in samples)


def test_folded_has_every_sample(trace):
    assert folded() == counted(trace.samples)
    ringside("export", "--format=folded", "-o", "out")
    assert re.search(r"^first;_start;.*;main;work;alpha \d+$", Path("out").read_text(), re.M)


def test_report_ranks_by_self_and_total(trace):
    by_self, by_total = (
        {row[4]: row for row in re.findall(r"([\d.]+)% +([\d.]+)% +([\d,]+)  (\S+) +(.+)", table)}
        for table in ringside("report", "--limit=0").stdout.split("By total time"))
    assert list(by_self)[:2] == ["alpha", "omega"]
    own = sum(sample["stack"][-1] == "alpha" for sample in trace.samples)
    assert by_self["alpha"][2:4] == (str(own), "first")
    assert float(by_self["alpha"][0]) == pytest.approx(100 * own / len(trace.samples), abs=0.01)
    assert int(by_total["omega"][2]) == len(trace.within("omega"))


def test_report_counts_a_recursive_function_once():
    trace = record(program(main="stacks.c"), "recurse", 100, 10)
    total = ringside("report", "--limit=0").stdout.split("By total time")[1]
    assert re.search(rf"% +{len(trace.within('recurse'))}  app +recurse$", total, re.M)


def test_filters_by_process_and_thread(trace):
    pid = trace.within("omega")[0]["pid"]
    expected = counted(sample for sample in trace.samples if sample["pid"] == pid)
    assert folded("--pid", pid) == folded("--thread", pid) == expected
    assert {"alpha", "omega"} & set().union(*folded("--thread=second")) == {"omega"}
    report = ringside("report", "--pid", pid).stdout
    assert "omega" in report and "alpha" not in report


def test_filters_by_time(trace):
    gap = (trace.within("alpha")[-1]["time"] + trace.within("omega")[0]["time"]) // 2
    middle = f"{(gap - trace.of_type('start')[0]['time']) / 1e9:.6f}"
    early, late = folded("--to", middle), folded("--from", middle)
    assert early + late == counted(trace.samples)
    assert "omega" not in set().union(*early) and "alpha" not in set().union(*late)


def test_standard_input(trace):
    for command in COMMANDS:
        piped = run("sh", "-c", f'cat {trace.path} | "$@" -', "-", RINGSIDE, *command)
        assert piped.stdout == ringside(*command).stdout != ""


def test_output_that_cannot_be_written(trace):
    with open("/dev/full", "w") as full:
        for command in COMMANDS:
            result = ringside(*command, trace.path, stdout=full, status=1)
            assert re.fullmatch("ringside: .*No space.*\n", result.stderr)


def test_recording_to_standard_output():
    with open(TRACE, "wb") as file:
        result = ringside("record", "-o", "-", "sh", "-c", f"echo hello; {program()} 150",
                          stdout=file)
    assert result.stderr.startswith("hello\n")
    Trace().check().expect_work()
