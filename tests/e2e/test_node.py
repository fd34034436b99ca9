"""V8's frames: their names and lines in each tier, their threads, and a real program's profile."""
import bisect
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pytest

from harness import cc, children_of, finish, ringside, run, spawn
from languages.node import VERSIONS, frames, node
from runtimes import (SOURCES, Service, busiest_thread, command_of, expect_share,
                      record_each_instruction, stacks_of)
from shares import expect_same_shares, expect_whole_and_named, runtime_names
from traces import Recorder, user_part

slow = pytest.mark.runtimes
versions = pytest.mark.parametrize(
    "package", [None, *(pytest.param(package, marks=slow) for package in VERSIONS)])
# Any number of frames that are not JavaScript's.
NATIVE = r"(?:;[^;]*[^];])*"
MAIN_THREAD = "_start;.*;node::Start;.*"
MAIN_FUNCTIONS = ["executeCommandLine", "createProgram", "parseSourceFile", "parseList",
                  "bindSourceFile", "checkSourceFile", "checkInterfaceDeclaration",
                  "checkTypeRelatedTo", "checkSignatureDeclaration"]
WITH_MAGLEV = ["node-23", "node-24", "node-25", "node"]
# By tier: the flags, and the calls after which that tier runs the code.
AT_ONCE = "--no-concurrent-recompilation"
TIERS = {
    "interpreter": (["--no-opt", "--no-maglev", "--no-sparkplug"], 100),
    "sparkplug": (["--no-opt", "--no-maglev", "--always-sparkplug"], 100),
    "maglev": (["--maglev", "--no-turbofan", AT_ONCE], 50000),
    "turbofan": (["--no-maglev", AT_ONCE], 50000),
}


def output_of(package, *arguments):
    return run(*command_of(replace(node(package), command=node(package).command[:1]),
                           *arguments)).stdout


def places_in(trace):
    """The name, file, first line and line of each of JavaScript's frames that has a name."""
    strings = {string["id"]: string["text"] for string in trace.of_type("string")}
    return {(strings[frame["name"]], strings[frame["file"]], frame["function"], frame["line"])
            for frame in trace.of_type("frame") if frame["name"] and frame["file"]}


def stacks_with(trace, function):
    within = re.compile(f"(^|;){frames(function)}(;|$)")
    return [stack for stack in stacks_of(trace.samples) if within.search(stack)]


def line_of(marker):
    lines = (SOURCES / "scenes.js").read_text().splitlines()
    return 1 + next(number for number, line in enumerate(lines) if marker in line)


def scenes(package, *flags):
    return node(package, *flags, script="scenes.js")


def expect_own_backtrace(snapshot, backtrace, is_inlined, has_all_lines=True):
    """Compares what `snapshot --json` and parked.js have printed."""
    theirs = json.loads(backtrace)
    [stack] = [thread["frames"] for thread in json.loads(snapshot)["threads"]
               if thread["stack"][0] == "_start"]
    ours = [frame for frame in reversed(stack) if frame["function"].endswith(("_[i]", "_[j]"))
            and frame["file"] != "[builtin]"]
    ours = ours[[frame["function"] for frame in ours].index("park_[j]") + 1:]
    assert [(frame["function"][:-4], frame["file"]) for frame in ours] == [
        (name or "{anonymous}", unquote((path or "[eval]").removeprefix("file://")))
        for name, path, _ in theirs[1:]]
    lines = [(frame["line"], line) for frame, (_, _, line) in zip(ours, theirs[1:])
             if frame["line"] or has_all_lines]
    assert len(lines) > 10 and all(line == their_line for line, their_line in lines), lines
    assert {name for name, *_ in theirs} >= {"Shop", "get price", "größe", "価格", "𠮷", "wide",
                                             "Shop.inferred", "evaluated", "imported", "crowded"}
    assert any(frame["function"].endswith("_[i]") for frame in ours) == is_inlined


@pytest.mark.parametrize("package, tier, discard", [
    pytest.param(package, tier, discard, marks=slow if package else ())
    for tier, (_, turns) in TIERS.items() for discard in ["keep", "discard"][:1 + (turns > 100)]
    for package in (WITH_MAGLEV if tier == "maglev" else [None, *VERSIONS])])
def test_snapshot_agrees_with_v8s_own_backtrace(package, tier, discard):
    flags, turns = TIERS[tier]
    if output_of(package, "--version") < "v20":
        flags = [flag for flag in flags if flag != "--no-maglev"]
    process = spawn(*command_of(node(package, *flags, script="parked.js"), turns, discard))
    theirs = process.stdout.readline()
    assert theirs, process.stderr.read()
    expect_own_backtrace(ringside("snapshot", "--json", "-p", process.pid).stdout, theirs,
                         is_inlined=turns > 100,
                         has_all_lines=tier != "maglev" or package not in ("node-23", "node-24"))


@versions
def test_samples_of_each_kind_of_code(package):
    service = Service(scenes(package), "branches,matching,assembly,resuming", 400, confined=True)
    trace = service.record()
    assert service.warnings == ""
    start = f"{MAIN_THREAD};{frames('main', 'repeat')}"
    expected = {
        "left": frames("branches", "choose", "left"),
        "right": frames("branches", "choose", "right"),
        "back": rf"{frames('assembly')}(;[^;]+)+;{frames('back')}",
        "produce": (f"{frames('resuming')}.*JsonStringify.*;{frames('toJSON')}"
                    f"(;{frames('next')})?{NATIVE};{frames('produce')}"),
    }
    for function, pattern in expected.items():
        expect_share(stacks_with(trace, function), f"{start};{pattern}", 0.95, 20)
    expect_share(stacks_with(trace, "RegExp"),
                 f"{start};{frames('matching')}(;{frames('test')})?{NATIVE};{frames('RegExp')}")
    in_assembly = [stack for stack in busiest_thread(trace) if re.search(r"\[anon][^;]*$", stack)]
    expect_share(in_assembly, f"{start};{frames('assembly')}", 0.9, 20)

    # One does three times the work of the other, in one piece of machine code.
    left, right = (stacks_with(trace, name) for name in ("left", "right"))
    assert len(right) > 1.5 * len(left)
    assert sum(stack.endswith(";right_[i];crunch_[i]") for stack in right) > len(right) / 4
    assert places_in(trace) >= {
        (name, "/mnt/scenes.js", line_of(f"function {name}("), line_of(f"// {marker}"))
        for name, marker in [("crunch", "crunching"), ("left", "going left"),
                             ("choose", "choosing left"), ("choose", "choosing right")]}


@versions
@pytest.mark.parametrize("flag", ["--always-sparkplug", pytest.param("--no-sparkplug", marks=slow)])
def test_no_instruction_of_a_call_skips_a_caller(package, flag):
    process = Service(node(package, "--max-optimized-bytecode-size=0", flag,
                           *["--no-maglev"] * (package in WITH_MAGLEV), script="brief.js"), "")
    stacks = busiest_thread(record_each_instruction(process.pid))
    chains = [runtime_names(stack.split(";")) for stack in stacks if "[incomplete" not in stack]
    assert len(chains) > max(0.95 * len(stacks), 500)
    called = {tuple(name for name in chain[chain.index("main"):] if name != "[node]+0x0")
              for chain in chains}
    assert called == {("main", "outer", "middle", "inner")[:depth] for depth in range(1, 5)}


@versions
def test_worker_threads_and_a_worker_that_was_forked_before(package):
    service = Service(scenes(package), "threads,cluster", 200, confined=True)
    [worker] = children_of(service.pid)
    recorder = Recorder("-p", f"{service.pid},{worker}")
    service.go()
    trace = recorder.stop()
    for name in "inThread", "inOtherThread":
        expect_share(stacks_with(trace, name), f"_*clone3?;.*;{frames(name)}", 0.95, 50)
        assert len({sample["tid"] for sample in trace.within(f"{name}_[j]")}) == 1
    expect_share(stacks_with(trace, "inWorker"),
                 f"{MAIN_THREAD};{frames('serve', 'repeat', 'inWorker')}", 0.95, 50)


@versions
def test_code_that_is_freed_or_moved_never_lends_its_name(package):
    language = scenes(package, "--expose-gc", "--compact-on-every-full-gc")
    trace = Service(language, "churn", 1500).record("-F", 2000)
    stacks = [user_part(sample) for sample in trace.samples]
    for name, other in ("first", "other"), ("other", "first"):
        own = [names for names in map(runtime_names, stacks) if f"{name}Outer" in names]
        assert len(own) > 200 and any(f"{name}Inner" in names for names in own)
        assert not [names for names in own if any(each.startswith(other) for each in names)]
        assert {(file, line) for function, file, line, _ in places_in(trace)
                if function == f"{name}Inner"} <= {(f"{name}.js", 3), (f"{name}.js", 0)}
    # The recorder may need the instructions of a leaf, and here they are often gone by then.
    expect_whole_and_named(stacks, whole=0.8)


@versions
def test_tsc_is_whole_and_named(package):
    service = Service(node(package, script="compile.js"), "", confined=True)
    expect_whole_and_named([user_part(sample) for sample in service.record().samples])
    assert service.warnings == ""


def read_profile(path):
    """V8's samples, as their times in nanoseconds and their stacks."""
    profile = json.loads(Path(path).read_text())
    stacks = {profile["nodes"][0]["id"]: []}
    for entry in profile["nodes"]:
        stack = stacks[entry["id"]] = [*stacks[entry["id"]], entry["callFrame"]["functionName"]]
        stacks.update((child, stack) for child in entry.get("children", []))
    samples, time = [], profile["startTime"]
    for number, delta in zip(profile["samples"], profile["timeDeltas"]):
        time += delta
        samples.append((1000 * time, stacks[number]))
    return sorted(samples)


@versions
def test_tsc_agrees_with_v8s_own_profile(package):
    service = Service(node(package, "--cpu-prof", "--cpu-prof-name=own.json", script="compile.js"),
                      "")
    trace = service.record()
    service.process.communicate("\n")
    own = read_profile("app/own.json")
    # V8 samples by the clock, so it would also count the time spent waiting for a CPU. It gives
    # no stack to its collector, and none where it cannot walk.
    ours, theirs = [], []
    for sample in trace.samples:
        time, stack = own[bisect.bisect(own, (sample["time"],)) - 1]
        if (sample["tid"] == service.pid and 0 <= sample["time"] - time < 2e6
                and not stack[-1].startswith("(")):
            ours.append(runtime_names(user_part(sample)))
            theirs.append(stack)
    expect_same_shares(ours, theirs, MAIN_FUNCTIONS)


@versions
@pytest.mark.parametrize("flags", [
    ["--perf-basic-prof-only-functions", "--interpreted-frames-native-stack"],
    pytest.param(["--perf-basic-prof"], marks=slow), pytest.param(["--perf-prof"], marks=slow),
    pytest.param(["--jitless"], marks=slow)], ids=lambda flags: flags[0])
def test_flags_change_no_stack(package, flags):
    language = node(package, *flags)
    service = Service(language, "work", 400)
    expect_share(busiest_thread(service.record()), f"{language.outer};{language.work}", 0.95)
    assert service.warnings == ""


def patched(symbol, value):
    """A copy of the file that holds V8, in which an exported number has another value."""
    program = shutil.which("node")
    library = re.search(r"(libnode\S*) => (\S+)", finish(spawn("ldd", program)).stdout)
    name, path = library.groups() if library else ("node", program)
    [address] = [int(line.split()[0], 16) for line in run("nm", "-D", path).stdout.splitlines()
                 if line.endswith(f" {symbol}")]
    [offset] = [int(offset, 16) + address - int(start, 16) for offset, start, size in re.findall(
        r"LOAD +(\S+) (\S+) \S+ (\S+)", run("readelf", "-lW", path).stdout)
        if 0 <= address - int(start, 16) < int(size, 16)]
    shutil.copytree(node().files, "future")
    with open(shutil.copy(path, f"future/{name}"), "r+b") as file:
        file.seek(offset)
        original = int.from_bytes(file.read(4), "little")
        file.seek(offset)
        file.write(value.to_bytes(4, "little"))
    # V8 would refuse its own snapshot, so the process gets the true value back.
    Path("mend.c").write_text(f"extern int {symbol};\n__attribute__((constructor)) "
                              f"static void mend(void) {{ {symbol} = {original}; }}\n")
    cc("future/mend.so", "-shared", "-fPIC", str(Path("mend.c").absolute()))
    return replace(node(), files=Path("future"), command=["node" if library else "./node",
                                                          "chain.js"],
                   variables={"LD_LIBRARY_PATH": "/mnt", "LD_PRELOAD": "/mnt/mend.so"})


@slow
@pytest.mark.parametrize("symbol, value, complaint", [
    ("_ZN2v88internal7Version6major_E", 99, r"has V8 99\.\d+, so its JavaScript has no names"),
    ("v8dbg_TaggedSize", 4, "as Electron's is not")], ids=["version", "compressed-pointers"])
def test_unknown_version_warns_once_and_guesses_nothing(symbol, value, complaint):
    service = Service(patched(symbol, value), "work", 300)
    stacks = busiest_thread(service.record())
    expect_share(stacks, rf"{MAIN_THREAD};\[anon]\S+", 0.9)
    assert not re.search(r"_\[[ij]\]", "".join(stacks))
    assert re.fullmatch(rf"ringside: warning: .*{complaint}.*\n", service.warnings)
    assert re.search(complaint, ringside("doctor", "-p", service.pid).stdout)
