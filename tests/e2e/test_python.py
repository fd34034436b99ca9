"""CPython's frames: their lines, their place among the native ones, and their limits."""
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from harness import finish, ringside, spawn, wait_until
from languages.python import EVALUATE, PACKAGES, between, calls, minor_of, python
from runtimes import (SOURCES, Language, Service, busiest_thread, conda, expect_share,
                      record_each_instruction, stacks_of)
from traces import describe, record

slow = pytest.mark.runtimes


@pytest.fixture(params=[None, *(pytest.param(package, marks=slow) for package in PACKAGES)])
def package(request):
    return request.param


@pytest.fixture
def language(package):
    return python(package)


def line_of(marker):
    lines = (SOURCES / "chain.py").read_text().splitlines()
    return 1 + next(number for number, line in enumerate(lines) if marker in line)


def with_python(trace, function):
    """A name may lack its class."""
    ending = re.compile(rf";(\w+\.)?{function}_\[j\](;|$)")
    return [stack for stack in stacks_of(trace.samples) if ending.search(stack)]


def places_of(trace):
    """The Python frames, as (name without class, file, first line, line)."""
    strings = {string["id"]: string["text"] for string in trace.of_type("string")}
    return {(strings[frame["name"]].split(".")[-1], strings[frame["file"]], frame["function"],
             frame["line"]) for frame in trace.of_type("frame") if frame["kind"] == 5}


@pytest.mark.parametrize("unwind", ["auto", pytest.param("user", marks=slow)])
def test_threads_lines_and_native_frames_between(package, language, unwind):
    """`compress` runs without the interpreter's lock."""
    trace = Service(language, "sort,work,compress,größe", 300).record(f"--unwind={unwind}")
    thread = (rf"_*clone3?;.*;{EVALUATE};{calls(package, 'Thread._bootstrap')};.*"
              rf"{calls(package, 'Thread.run')};(.*;)?outer_\[j\]{between(package)}")
    expect_share(with_python(trace, "sort"),
                 rf"{language.outer};{calls(package, 'Shop.sort')}(;[^;[]+)+;{EVALUATE};"
                 r"crunch_\[j\]")
    expect_share(with_python(trace, "work"), f"{thread};{language.work}")
    expect_share(with_python(trace, "compress"),
                 f"{thread};{calls(package, 'Shop.compress')};.*deflate", 0.8)
    expect_share(with_python(trace, "計算"), f"{thread};{calls(package, 'Shop.größe', '計算')}")

    places = places_of(trace)
    assert ("work", "/mnt/chain.py", line_of("def work"), line_of("# working")) in places
    assert ("crunch", "/mnt/chain.py", line_of("def crunch"), line_of("# crunching")) in places
    assert all(line_of("def crunch") <= line <= line_of("return total")
               for name, _, _, line in places if name == "crunch")
    assert f"chain.py:{line_of('# crunching')}" in ringside("report", "--lines").stdout


@slow
def test_code_that_is_freed_never_lends_its_name(package, language):
    trace = Service(language, "churn", 400).record()
    for name in "first", "other":
        expect_share(with_python(trace, f"{name}_leaf"),
                     f".*;{calls(package, '<module>', name, f'{name}_leaf')}", 1, 50)


def test_copies_of_code_at_one_address_keep_their_own_names_and_files(package, language):
    trace = Service(language, "rename", 400).record()
    for i, leaf in enumerate(["first_leaf", "other_leaf"]):
        expect_share(with_python(trace, f"{leaf}_\\[j\\];(.*;)?crunch"),
                     f".*;{calls(package, f'(generated_step_{i}|call)', leaf)}", 1, 50)
    files = {(name, file) for name, file, _, _ in places_of(trace) if "generated" in name + file}
    assert files == {
        ("generated_step_0", "/mnt/chain.py"), ("generated_step_1", "/mnt/chain.py"),
        ("call", "generated_file_0"), ("call", "generated_file_1")}


def test_workers_that_were_forked_before_the_recording(package, language):
    """Each makes code of its own, at the same address and with the same serial number."""
    service = Service(language, "prefork", 300, confined=True)
    trace = service.record()
    for name in "first", "other":
        expect_share(with_python(trace, f"{name}_leaf_\\[j\\];(.*;)?crunch"),
                     f"_start;.*;{calls(package, 'main', 'outer', name, f'{name}_leaf')}", 1, 100)
    assert service.warnings == ""


def test_line_far_into_a_long_function(language):
    trace = Service(language, "lengthy", 300).record()
    assert ("long", "<string>", 1, 6003) in places_of(trace)


def expect_brief_calls(package, language, stacks, share):
    expect_share(stacks,
                 rf"{language.outer};{calls(package, 'Shop.callback')}((;[^;[]+)+;"
                 rf"{EVALUATE};relay_\[j\]({between(package)};echo_\[j\])?)?(;[^;[]+)*$"
                 rf"|{language.outer.removesuffix(between(package))}(;[^;[]+)*$", share, 500)
    # Only the innermost call of the interpreter may have no frame.
    misplaced = [stack for stack in stacks if re.search(rf"{EVALUATE};[^;[]+;.*_\[j\]", stack)]
    assert not misplaced, describe(misplaced)


def test_brief_calls_from_c_have_whole_stacks(package, language):
    trace = Service(language, "callback", 400).record("-F", 4000)
    expect_brief_calls(package, language, busiest_thread(trace), 0.995)


@pytest.mark.parametrize("unwind", ["auto", pytest.param("user", marks=slow)])
def test_each_instruction_of_a_call_from_c_has_the_right_stack(package, language, unwind):
    service = Service(language, "callback", 600000)
    print(file=service.process.stdin, flush=True)
    wait_until(lambda: "callback" in ringside("snapshot", "-p", service.pid).stdout, "the calls")
    trace = record_each_instruction(service.pid, f"--unwind={unwind}")
    expect_brief_calls(package, language, busiest_thread(trace), 1)


@pytest.mark.parametrize("modes", ["enter", "work,enter"])
def test_sub_interpreter_goes_on_from_the_main_one(package, language, modes):
    """With two modes, the main thread makes the interpreter, and another thread runs it."""
    trace = Service(language, modes, 300).record("--off-cpu")
    # 3.9 does not say which thread runs a state that another has made.
    if modes == "enter" or minor_of(package) > 9:
        expect_share(with_python(trace, "inside"),
                     rf"[^[]*;.*;outer_\[j\]{between(package)};{calls(package, 'Shop.enter')}"
                     rf"(;[^;[]+)+;{EVALUATE};{calls(package, '<module>', 'inside')}", 0.98, 50)
    else:
        entered = [stack for stack in with_python(trace, "enter")
                   if len(re.findall(EVALUATE, stack.rpartition("enter_[j]")[2])) > 1]
        expect_share(entered, r"\[incomplete: not captured\]", 1, 50)
    stacks = stacks_of([*trace.samples, *trace.of_type("wait")])
    assert not [stack for stack in stacks if "inside" in stack and "enter_[j]" not in stack]


@slow
@pytest.mark.parametrize("starter", ["function", "module"])
def test_a_greenlet_of_3_9_has_its_frames_in_its_own_loops_and_is_marked(starter):
    trace = record(conda("greenlet-3.9") / "bin/python", SOURCES / "greenlets.py", starter)
    expect_share(with_python(trace, "crunch"),
                 rf"\[incomplete: not captured\];[^[]*;g\w+::\w+::g_initialstub;[^[]*;{EVALUATE};"
                 + calls("python-3.9", "task", "crunch") + rf"(;(?!{EVALUATE})[^;]+)*$", 0.98)


def expect_work_and_waits(language, outer, work, nap):
    trace = Service(language, "work", 600).record()
    expect_share(busiest_thread(trace), f"{outer};{work}")
    service = Service(language, "nap", 1000).go("napping")
    [thread] = json.loads(ringside("snapshot", "--json", "-p", service.pid).stdout)["threads"]
    expect_share(stacks_of([thread]), f"{outer};{nap}", 1, 1)
    return trace


@slow
@pytest.mark.parametrize("package", [name for name in PACKAGES if minor_of(name) >= 12])
def test_trampolines_for_perf_are_stepped_through(language):
    def through(*names):
        return ";".join(rf"(.*;)?py::{name}:[^;]*;{EVALUATE};{name}_\[j\]" for name in names)

    expect_work_and_waits(replace(language, variables={"PYTHONPERFSUPPORT": "1"}),
                          f"_start;{through('<module>', 'main', 'outer')}",
                          through("Shop.work", "crunch"), through("Shop.nap"))


@slow
@pytest.mark.parametrize("package", ["python-3.13", "python-3.14", "python-3.15"])
def test_compiled_traces_are_stepped_through(language):
    trace = expect_work_and_waits(replace(language, variables={"PYTHON_JIT": "1"}), language.outer,
                                  language.work, language.nap)
    assert sum("[anon]" in stack for stack in busiest_thread(trace)) > len(trace.samples) / 2


@slow
def test_deep_stack_is_cut_and_says_so(package, language):
    trace = Service(language, "recurse", 300).record("-F", 499)
    levels = 900 if minor_of(package) >= 11 else 200
    expect_share(with_python(trace, "crunch"),
                 rf"\[incomplete: too deep\](;[^;[]+)*"
                 rf"(;{calls(package, 'Shop.recurse')}{between(package)}){{{levels},}};"
                 r"crunch_\[j\]", 1, 30)


def test_thread_that_slept_before_the_recording(package, language):
    service = Service(language, "nap,hang,hang", 1000).go("napping")
    ringside("record", "-q", "--off-cpu", "-d", "0.2", "-p", service.pid)
    folded = ringside("export", "--format=folded", "--measure=off-cpu").stdout
    hanging = re.compile(rf"clone3?;.*;{calls(package, 'outer', 'Shop.hang')};.*(nanosleep|select)")
    assert hanging.search(folded)
    threads = json.loads(ringside("snapshot", "--json", "-p", service.pid).stdout)["threads"]
    assert sum(bool(hanging.search(stack)) for stack in stacks_of(threads)) == 2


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
