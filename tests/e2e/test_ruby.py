"""CRuby's frames: their names and lines, their threads, and their place among the native ones."""
import json
import os
import re
import shutil
import signal
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from harness import finish, ringside, spawn
from languages.ruby import ruby
from runtimes import SOURCES, Service, busiest_thread, command_of, conda, expect_share, stacks_of
from shares import expect_same_shares, expect_whole_and_named, runtime_names
from traces import user_part

slow = pytest.mark.runtimes
OTHERS = ["ruby-3.2", "ruby-3.3", "ruby-3.4", "ruby-4.0"]
# One or more frames that are not Ruby's.
NATIVE = r"(?:;[^;]*[^];])+"
MAIN_METHODS = ["parse_files", "block in parse_files", "parse_file", "parse_statements",
                "parse_class", "generate", "render_template", "accept"]


def versions(packages):
    return pytest.mark.parametrize(
        "package", [None, *(pytest.param(package, marks=slow) for package in packages)])


def frames(*names):
    return ";".join(re.escape(f"{name}_[j]") for name in names)


IN_THREAD = frames("block (2 levels) in Object#main", "Object#toil", "Object#outer")


def places_in(trace):
    """The name, file, first line and line of each of Ruby's frames that has a name."""
    strings = {string["id"]: string["text"] for string in trace.of_type("string")}
    return {(strings[frame["name"]], strings[frame["file"]], frame["function"], frame["line"])
            for frame in trace.of_type("frame") if frame["kind"] == 5 and frame["name"]}


def stacks_in(trace, function):
    return stacks_of(trace.within(f"{function}_[j]"))


def crunching_in(trace, function):
    return [stack for stack in stacks_in(trace, function) if "Object#crunch_[j]" in stack]


def unqualified(name):
    """As backtraces have it before Ruby 3.4."""
    return re.sub(r"(?:\w+::)*[A-Z]\w*[#.](?=\S+$)", "", name)


def need_jit(package, flag):
    program = conda(package) / "bin/ruby" if package else "/usr/bin/ruby"
    if "JIT" not in finish(spawn(program, flag, "-v")).stdout:
        pytest.skip(f"this Ruby was built without {flag}")


def line_of(marker):
    lines = (SOURCES / "chain.rb").read_text().splitlines()
    return 1 + next(number for number, line in enumerate(lines) if marker in line)


@versions(OTHERS)
def test_each_thread_and_fiber_has_its_own_frames(package):
    language = ruby(package)
    trace = Service(language, "work,obey,blocks,late,rescuing,fiber", 150).record()
    thread = f"_*clone3?;.*;{IN_THREAD}"
    crunch = frames("Object#crunch")
    expected = {
        "Shop#work": f"{language.outer};{language.work}",
        "Trade::Rules#obey": f"{thread};" + frames(
            "Trade::Rules#obey", "Trade::Rules.look_up", "block in Trade::Rules#obey",
            "Object#crunch"),
        "Trade::Late.größe": f"{thread};{frames('Shop#late', 'Trade::Late.größe')};{crunch}",
        "Shop#rescuing": f"{thread};{frames('Shop#rescuing')};{crunch}",
        "Shop#blocks": (
            f"{thread};{frames('Shop#blocks', 'Array#map')}{NATIVE};rb_yield{NATIVE};"
            f"{frames('block in Shop#blocks', 'Enumerable#sort_by', 'Array#each')}{NATIVE};"
            f"rb_ary_each{NATIVE};{frames('block (2 levels) in Shop#blocks')};{crunch}"),
        "Shop#spin": (rf"[^[]*;{frames('block in Shop#fiber', 'Shop#spin', 'Kernel#loop')}"
                      f"(?:{NATIVE})?;{frames('block in Shop#spin')};{crunch}"),
    }
    for function, pattern in expected.items():
        expect_share(crunching_in(trace, function), pattern, 1, 50)

    places = places_in(trace)
    assert ("Shop#work", "chain.rb", line_of("def work"), line_of("# working")) in places
    assert ("Object#crunch", "chain.rb", line_of("def crunch"), line_of("# crunching")) in places
    assert line_of("# rescuing") in {line for name, _, _, line in places if name == "Shop#rescuing"}


@versions(OTHERS)
def test_snapshot_agrees_with_rubys_own_backtraces(package):
    process = spawn(*command_of(ruby(package, script="parked.rb")))
    theirs = json.loads(process.stdout.readline())
    threads = json.loads(ringside("snapshot", "--json", "-p", process.pid).stdout)["threads"]
    threads = {str(thread["tid"]): thread for thread in threads}
    names = set()
    for tid, backtrace in theirs.items():
        assert not threads[tid]["stack"][0].startswith("[incomplete")
        ours = [{**frame, "function": frame["function"].removesuffix("_[j]")}
                for frame in threads[tid]["frames"] if frame["function"].endswith("_[j]")]
        names |= {frame["function"] for frame in ours}
        is_old = not any("#" in label for label, _, _ in backtrace)
        if is_old:
            backtrace = without_clauses(backtrace)
        assert [unqualified(frame["function"]) if is_old else frame["function"]
                for frame in ours] == [label for label, _, _ in backtrace]
        # Ruby gives its built-in methods the place of their caller.
        for frame, (_, path, line) in zip(ours, backtrace):
            if not re.match(r"\[ruby\]|<internal:", frame["file"] or "[ruby]"):
                assert (frame["file"], frame["line"]) == (path, line)
    assert names >= {"Outer::Mixin#mixed", "Outer::Mixin.of_module", "Outer::Front#wrapped",
                     "Outer::Inner#original", "block in Outer::Inner.of_class", "Outer::Inner#[]",
                     "block (2 levels) in Outer::Inner#escaped", "Outer::Pair#of_struct",
                     "of_object", "nameless", "<class:Body>", "Thread::Queue#pop", "Array#sort"}


def without_clauses(backtrace):
    """Since 3.4 a rescue or ensure clause stands for the frame that it is in."""
    result = []
    for label, path, line in backtrace:
        if re.match("(rescue|ensure) in ", label):
            label = result.pop()[0]
        result.append((label, path, line))
    return result


@versions(OTHERS)
@pytest.mark.parametrize("mode", ["workers", pytest.param("ractors", marks=slow)])
def test_forked_workers_and_ractors(package, mode):
    trace = Service(ruby(package), mode, 200, confined=True).record()
    for method, rest in ("Shop#work", ""), ("Trade::Rules#obey", ".*;"):
        expect_share(crunching_in(trace, method),
                     rf"[^[][^;]*;.*{frames(f'block (2 levels) in Shop#{mode}', 'Object#toil')};"
                     rf"{frames('Object#outer', method)};{rest}{frames('Object#crunch')}", 1, 50)


@slow
@pytest.mark.parametrize("package", OTHERS[1:])
def test_threads_that_share_a_native_thread(package):
    language = ruby(package, RUBY_MN_THREADS="1", RUBY_MAX_CPU="1")
    trace = Service(language, "work,obey,late", 600).record()
    assert {sample["tid"] for sample in trace.within("Shop#late_[j]")} & {
        sample["tid"] for sample in trace.within("Trade::Rules#obey_[j]")}
    for method in "Shop#late", "Trade::Rules#obey":
        expect_share(crunching_in(trace, method), f"co_start;[^[]*;{IN_THREAD};{frames(method)}",
                     1, 50)


@versions(OTHERS)
def test_code_that_is_freed_or_moved_never_lends_its_name(package):
    trace = Service(ruby(package, "--disable-gems"), "churn", 700).record("-F", 2000)
    for name in "first", "other":
        method = f"{name.title()}#{name}"
        expect_share(stacks_in(trace, f"Object#{name}_leaf"),
                     f"_start;.*;{frames('<main>', method, 'Array#map')}{NATIVE};"
                     f"{frames(f'block in {method}', f'Object#{name}_leaf')}", 1, 50)
        assert {file for function, file, _, _ in places_in(trace)
                if method in function} == {f"{name}.rb"}
    expect_whole_and_named([user_part(sample) for sample in trace.samples])


def documenting(trace):
    """The stacks of rdoc's own work, without those of the handler that samples it."""
    return [user_part(sample) for sample in trace.within("Object#document_[j]")
            if not any("start_sampling" in name for name in sample["stack"])]


def expect_block_beneath_its_native_callers(stacks):
    block = "block in RDoc::RDoc#generate"
    expect_share([";".join(stack) for stack in stacks
                  if f"{block}_[j]" in stack and not stack[0].startswith("[incomplete")],
                 f"_start;.*;{frames('Dir.chdir')}{NATIVE};rb_(ec_)?ensure{NATIVE};{frames(block)}",
                 1)


def read_folded(path, rename):
    stacks = []
    for line in Path(path).read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        stacks += [[rename(name) for name in stack.split(";")]] * int(count)
    return [stack for stack in stacks if "document" in stack]


@versions(OTHERS)
def test_rdoc_agrees_with_rubys_own_samples(package):
    trace = Service(ruby(package, script="document.rb"), "sampled", 2000).record()
    expect_whole_and_named([user_part(sample) for sample in trace.samples])
    ours = [[unqualified(name) for name in runtime_names(stack)] for stack in documenting(trace)]
    expect_block_beneath_its_native_callers(documenting(trace))
    # Its counts are milliseconds, and it samples after three or more.
    theirs = read_folded("app/own.folded", unqualified)[::5]
    expect_same_shares(ours, theirs, MAIN_METHODS)


@slow
@pytest.mark.parametrize("package", [None, *OTHERS[:3]])
def test_rdoc_agrees_with_rbspy(package):
    service = Service(ruby(package, script="document.rb"), "plain", 4000)
    spy = spawn(conda("rbspy") / "bin/rbspy", "record", "--pid", service.pid, "--rate", 200,
                "--silent", "--on-cpu", "--format", "collapsed", "--file", "spy.folded",
                "--raw-file", "spy.raw")
    assert "recording" in spy.stderr.readline()
    # rbspy samples by the clock, so it would also count the time spent waiting for a CPU.
    for priority, pid in enumerate([service.pid, spy.pid], 1):
        for tid in os.listdir(f"/proc/{pid}/task"):
            with suppress(PermissionError, ProcessLookupError):
                os.sched_setscheduler(int(tid), os.SCHED_RR, os.sched_param(priority))
    trace = service.record()
    spy.send_signal(signal.SIGINT)
    finish(spy)
    ours = [[unqualified(name) for name in runtime_names(stack)] for stack in documenting(trace)]
    theirs = read_folded("spy.folded",
                         lambda name: unqualified(re.sub(r"( \[c function\])? - .*", "", name)))
    # From Ruby 3.3 rbspy loses most frames of one method, and shows calls that the source lacks.
    lost = "parse_statements" if package in OTHERS[1:] else None
    expect_same_shares(ours, theirs, [name for name in MAIN_METHODS if name != lost])


@slow
@pytest.mark.parametrize("package, flag", [
    *((package, "--yjit") for package in [None, *OTHERS[1:]]),
    ("ruby-3.4", "--yjit-perf=fp"), ("ruby-4.0", "--zjit")])
def test_rdoc_under_a_jit(package, flag):
    """Debian 13's Ruby has none."""
    need_jit(package, flag)
    trace = Service(ruby(package, flag, script="document.rb"), "plain", 1500).record()
    stacks = documenting(trace)
    compiled = [stack for stack in stacks if any(name.startswith("[anon]") for name in stack)]
    assert len(compiled) > len(stacks) / 4
    expect_whole_and_named([[name for name in stack if not name.startswith("[anon]")]
                            for stack in stacks])
    expect_block_beneath_its_native_callers(stacks)


def test_unknown_version_warns_once_and_guesses_nothing():
    known = ruby()
    version = finish(spawn(known.command[0], "-e", "print RUBY_VERSION")).stdout
    name, library = re.search(r"(libruby\S*) => (\S+)",
                              finish(spawn("ldd", known.command[0])).stdout).groups()
    shutil.copytree(known.files, "future")
    Path("future", name).write_bytes(Path(library).read_bytes().replace(
        f"ruby {version}".encode(), f"ruby 9{version[1:]}".encode()))
    service = Service(replace(known, files=Path("future"), variables={"LD_LIBRARY_PATH": "/mnt"}),
                      "work", 200)
    expect_share(busiest_thread(service.record()), r"_start;[^[]*;ruby_run_node;[^[]*$")
    assert re.fullmatch(r"ringside: warning: .* unknown version of Ruby.*\n", service.warnings)
    assert "unknown version of Ruby" in ringside("doctor", "-p", service.pid).stdout
