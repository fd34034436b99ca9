"""CPython's frames: their lines, their place among the native ones, and their limits."""
import json
import math
import re
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest

from harness import finish, ringside, spawn
from languages.python import python
from runtimes import SOURCES, Language, Service, busiest_thread, conda, expect_share, stacks_of

slow = pytest.mark.runtimes
EVALUATE = r"_PyEval_EvalFrameDefault[^;]*"


@pytest.fixture(params=[None,
                        *(pytest.param(f"python-3.{minor}", marks=slow) for minor in (12, 13, 14))])
def language(request):
    return python(request.param)


def line_of(marker):
    lines = (SOURCES / "chain.py").read_text().splitlines()
    return 1 + next(number for number, line in enumerate(lines) if marker in line)


def with_python(trace, function):
    return stacks_of(trace.within(f"{function}_[j]"))


@pytest.mark.parametrize("unwind", ["auto", pytest.param("user", marks=slow)])
def test_threads_lines_and_native_frames_between(language, unwind):
    """`compress` runs without the interpreter's lock."""
    trace = Service(language, "sort,work,compress,größe", 300).record(f"--unwind={unwind}")
    thread = (rf"_*clone3?;.*;{EVALUATE};Thread\._bootstrap_\[j\];"
              r".*Thread\.run_\[j\];(.*;)?outer_\[j\]")
    expect_share(with_python(trace, "Shop.sort"),
                 rf"{language.outer};Shop\.sort_\[j\](;[^;[]+)+;{EVALUATE};crunch_\[j\]")
    expect_share(with_python(trace, "Shop.work"), rf"{thread};Shop\.work_\[j\];crunch_\[j\]")
    expect_share(with_python(trace, "Shop.compress"), rf"{thread};Shop\.compress_\[j\];.*deflate",
                 0.8)
    expect_share(with_python(trace, "計算"), rf"{thread};Shop\.größe_\[j\];計算_\[j\]")

    strings = {string["id"]: string["text"] for string in trace.of_type("string")}
    places = {(strings[frame["name"]], strings[frame["file"]], frame["function"], frame["line"])
              for frame in trace.of_type("frame") if frame["kind"] == 5}
    assert ("Shop.work", "/mnt/chain.py", line_of("def work"), line_of("# working")) in places
    assert ("crunch", "/mnt/chain.py", line_of("def crunch"), line_of("# crunching")) in places
    assert all(line_of("def crunch") <= line <= line_of("return total")
               for name, _, _, line in places if name == "crunch")
    assert f"chain.py:{line_of('# crunching')}" in ringside("report", "--lines").stdout


@slow
def test_code_that_is_freed_never_lends_its_name(language):
    trace = Service(language, "churn", 400).record()
    for name in "first", "other":
        expect_share(with_python(trace, f"{name}_leaf"),
                     rf"{language.outer};.*;<module>_\[j\];{name}_\[j\];{name}_leaf_\[j\]", 1, 50)


@slow
def test_deep_stack_is_cut_and_says_so(language):
    trace = Service(language, "recurse", 300).record("-F", 499)
    expect_share(with_python(trace, "crunch"),
                 r"\[incomplete: too deep\](;Shop\.recurse_\[j\]){900,};crunch_\[j\]", 1, 30)


def test_thread_that_slept_before_the_recording(language):
    service = Service(language, "nap,hang,hang", 1000).go("napping")
    ringside("record", "-q", "--off-cpu", "-d", "0.2", "-p", service.pid)
    folded = ringside("export", "--format=folded", "--measure=off-cpu").stdout
    assert re.search(r"clone3?;.*;outer_\[j\];Shop\.hang_\[j\];.*clock_nanosleep", folded)
    threads = json.loads(ringside("snapshot", "--json", "-p", service.pid).stdout)["threads"]
    assert sum("Shop.hang_[j]" in thread["stack"] for thread in threads) == 2


def test_unknown_version_warns_once_and_guesses_nothing():
    known = python()
    program = Path(known.command[0]).read_bytes()
    version = int(finish(spawn(known.command[0], "-c", "import sys; print(sys.hexversion)")).stdout)
    shutil.copytree(known.files, "future")
    Path("future/python").write_bytes(
        program.replace(version.to_bytes(8, "little"), (0x036300f0).to_bytes(8, "little")))
    Path("future/python").chmod(0o755)
    service = Service(Language(["./python", *known.command[1:]], Path("future"), "", "", ""),
                      "work", 200)
    expect_share(busiest_thread(service.record()), rf"_start;[^[]*;{EVALUATE}(;[^[]*)?$")
    assert re.fullmatch(r"ringside: warning: .* unknown version of Python.*\n", service.warnings)
    assert "unknown version of Python" in ringside("doctor", "-p", service.pid).stdout


@slow
def test_agrees_with_py_spy(language):
    service = Service(language, "split", 5000)
    spy = spawn(conda("py-spy") / "bin/py-spy", "record", "--pid", service.pid, "--rate", 200,
                "--format", "raw", "--function", "--output", "spy.folded")
    assert "Sampling" in spy.stdout.readline()
    trace = service.record()
    spy.send_signal(signal.SIGINT)
    finish(spy)
    theirs = Counter()
    for line in Path("spy.folded").read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        theirs[";".join(frame.split()[0] for frame in stack.split(";") if frame)] += int(count)
    ours = Counter(";".join(re.findall(r"([\w<>]+)_\[j\]", stack))
                   for stack in busiest_thread(trace))
    total = sum(count for stack, count in theirs.items() if "outer" in stack)
    assert total > 200
    for middle in "heavy", "light":
        stack = f"<module>;main;outer;split;{middle};crunch"
        assert abs(theirs[stack] / total - ours[stack] / ours.total()) < 4 * math.sqrt(0.25 / total)
