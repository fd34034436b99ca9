"""Perl's frames: each way into a sub, a real program against `caller`, and what is not known."""
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import cc, finish, ringside, run, spawn, state_of, wait_until
from languages.perl import DEBIAN, LOOP, OTHERS
from runtimes import SOURCES, conda
from shares import expect_same_shares, expect_whole_and_named, runtime_names
from traces import Recorder, describe, record, user_part

slow = pytest.mark.runtimes
SCRIPT = SOURCES / "scenes.pl"
ROOT = "| <main> repeat"
# From the root to `crunch`, without `main::`, and with a bar for each native frame of the loop.
SCENES = {
    "sort_block": "| <sort>",
    "sort_call": "| <sort>",
    "sort_sub": "| by_price",
    "tie_fetch": "| Tied::FETCH",
    "tie_eval": "| Tied::FETCH after_eval | | by_price",
    "overloaded": "| Price::__ANON__",
    "autoloaded": "Price::AUTOLOAD",
    "destroyed": "| Guard::DESTROY",
    "signalled": "| by_price",
    "warned": "| by_price",
    "callback": "| __ANON__",
    "evaluated": "<eval>",
    "compiled": "<eval> | BEGIN",
    "matched": "| <regex>",
    "jumped": "by_price",
    "unicode": "größe 計算",
    "lexical": "hidden",
    "required": "<require>",
    "formatted": "NOTHING",
}
TWINS = ["first", "other"]


@pytest.fixture(params=[*DEBIAN, *(pytest.param(name, marks=slow) for name in OTHERS)])
def perl(request):
    return "/usr/bin/perl" if request.param in DEBIAN else conda(request.param) / "bin/perl"


def start(*command):
    process = spawn(*command)
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    return process


def record_started(process, *options):
    recorder = Recorder("-q", "-p", process.pid, *options)
    print(file=process.stdin, flush=True)
    finish(process)
    return recorder.finish()


def play(perl, *scenes, ms=40, options=()):
    return record_started(start(perl, SCRIPT, ms, *scenes), *options)


def outline(sample):
    return " ".join("|" if name == LOOP else name.removesuffix("_[j]").removeprefix("main::")
                    for name in user_part(sample)
                    if name == LOOP or name.endswith("_[j]") or name.startswith("[incomplete"))


def ways_to_crunch(trace):
    return {outline(sample).removesuffix(" crunch") for sample in trace.within("main::crunch_[j]")}


def line_of(text):
    return next(n for n, line in enumerate(SCRIPT.read_text().split("\n"), 1) if text in line)


@pytest.mark.parametrize("unwind", ["auto", pytest.param("user", marks=slow)])
def test_each_way_into_a_sub(perl, unwind):
    expected = {f"{ROOT} {scene} {rest}" for scene, rest in SCENES.items()}
    expected |= {"| END repeat by_price"}
    newer = []
    minor = int(run(perl, "-e", "print $^V->{version}[1]").stdout)
    if minor >= 36:
        newer.append("deferred")
        expected.add(f"{ROOT} deferred | <defer>")
    if minor >= 38:
        newer.append("method")
        expected.add(f"{ROOT} method_of Cart::sum")
    trace = play(perl, *SCENES, *newer, "ended", options=[f"--unwind={unwind}"])
    assert ways_to_crunch(trace) == expected


def test_files_and_lines(perl):
    trace = play(perl, "lexical", "required", "evaluated", "generated", "sort_call")
    strings = {string["id"]: string["text"] for string in trace.of_type("string")}
    places = {(strings[frame["name"]], re.sub(r"eval \d+", "eval", strings[frame["file"]]),
               frame["line"]) for frame in trace.of_type("frame") if frame["kind"] == 5}
    assert places >= {("main::crunch", str(SCRIPT), line_of("# crunching")),
                      ("main::lexical", str(SCRIPT), line_of("# calling")),
                      ("hidden", str(SCRIPT), line_of("my sub hidden")),
                      ("<sort>", str(SCRIPT), line_of("sub sort_call")),
                      ("<main>", str(SCRIPT), line_of("main->can($scene)")),
                      ("<require>", "./part.pl", 2), ("<eval>", "(eval)", 1),
                      ("main::generated", "page.html", 700)}
    assert {line for name, _, line in places if name == "main::crunch"} <= {
        0, *range(line_of("sub crunch"), line_of("return $total") + 1)}


def test_the_work_of_sorting_is_not_its_blocks(perl):
    """The block's context stays on Perl's stack from the first comparison to the last."""
    outlines = [outline(sample) for sample in play(perl, "sort_only", ms=300).samples]
    assert outlines.count(f"{ROOT} sort_only") > 10, describe(outlines)
    assert {each for each in outlines if "<sort>" in each} == {f"{ROOT} sort_only | <sort>"}


def test_a_sub_in_a_freed_subs_place_has_its_own_name(perl):
    callers = [f"{ROOT} redefined define <eval>", f"{ROOT} renamed",
               "| repeat __ANON__ define <eval>"]
    assert ways_to_crunch(play(perl, "redefined", "renamed", "brief_threads", ms=250)) == {
        f"{caller} Brief::{name} {name}_leaf" for caller in callers for name in TWINS}


@pytest.mark.parametrize("scene, root", [("threads", "| repeat"), ("workers", ROOT)])
def test_each_thread_and_worker_has_its_own_frames(perl, scene, root):
    samples = play(perl, scene, ms=150).within("main::crunch_[j]")
    seen = {(sample["tid"], outline(sample)) for sample in samples}
    assert sorted(text for _, text in seen) == [f"{root} {name}_leaf crunch" for name in TWINS]
    assert len({tid for tid, _ in seen}) == 2


def test_sleeping_threads(perl):
    process = start(perl, SCRIPT, 0, "sleepers")
    print(file=process.stdin, flush=True)
    expected = ["| <main> | Tied::FETCH __ANON__", "| __ANON__ | <sort>"]

    def are_asleep():
        threads = json.loads(ringside("snapshot", "--json", "-p", process.pid).stdout)["threads"]
        return sorted(map(outline, threads)) == expected and all(
            state_of(thread["tid"]) == "S" for thread in threads)

    wait_until(are_asleep, "both threads' stacks in a snapshot")
    waits = record("--off-cpu", "-p", process.pid, "-d", "0.2").of_type("wait")
    assert sorted({outline(wait) for wait in waits}) == expected


@pytest.mark.parametrize("call", ["guarded", "bare"])
def test_embedded_perl_is_only_on_the_thread_that_runs_it(call):
    flags = run("/usr/bin/perl", "-MExtUtils::Embed", "-e", "ccopts").stdout.split()
    version = run("/usr/bin/perl", "-e", "printf '%vd', $^V").stdout
    cc("host", "runtimes/embeds_perl.c", *flags, "-pthread", f"-l:libperl.so.{version}")
    trace = record_started(start("./host", call))
    assert ways_to_crunch(trace) == {"| handle"}
    assert {outline(sample) for sample in trace.within("only_c")} == {""}


def test_pod2man_agrees_with_caller(perl):
    library = Path(run(perl, "-MConfig", "-e", "print $Config{privlibexp}").stdout)
    pages = [word for page in sorted(library.glob("Math/Big*.pm")) * 8
             for word in (page, os.devnull)]
    trace = record("-F", 1999, "--", perl, f"-I{SOURCES}", "-MCallerSampler",
                   Path(perl).with_name("pod2man"), *pages)
    stacks = [user_part(sample) for sample in trace.samples]
    ours = [runtime_names(stack) for stack in stacks
            if "<main>_[j]" in stack and "Perl_despatch_signals" not in stack]
    theirs = [[name for name in line.split() if name != "(eval)"]
              for line in Path("callers.txt").read_text().splitlines()]
    # The first milliseconds, before the recorder has met the process, are marked.
    first = next(n for n, stack in enumerate(stacks) if runtime_names(stack))
    expect_whole_and_named(stacks[first:])
    assert len(expect_same_shares(ours, theirs)) >= 8


def with_version(minor):
    """A copy of Debian's perl that gives another version in its exported variable."""
    symbols = run("nm", "-D", "/usr/bin/perl").stdout
    shutil.copy("/usr/bin/perl", "perl")
    with open("perl", "r+b") as file:
        # In this segment, addresses and offsets are the same.
        file.seek(int(re.search(r"(\w+) R PL_version\b", symbols)[1], 16))
        file.write(bytes([minor]))
    return "./perl"


@pytest.mark.parametrize("minor, problem", [(98, "unknown version of Perl"),
                                            (37, "unknown version of Perl"),
                                            (32, "unknown build of Perl 5.32")])
def test_unknown_perl_gets_one_warning_and_no_guess(minor, problem):
    process = start(with_version(minor), SCRIPT, 100, "lexical")
    assert problem in ringside("doctor", "-p", process.pid).stdout
    recorder = Recorder("-q", "-p", process.pid)
    print(file=process.stdin, flush=True)
    [warning] = recorder.process.stderr.read().splitlines()
    assert problem in warning
    assert {outline(sample) for sample in recorder.finish().samples} <= {"|", ""}


def test_brief_scripts_cause_no_warning():
    result = ringside("record", "-q", "sh", "-c", "for i in $(seq 30); do perl -Mstrict -e 1; done",
                      stdin=subprocess.DEVNULL)
    assert result.stderr == ""
