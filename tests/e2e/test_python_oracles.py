"""A profile of Python's own library agrees with those of other profilers, from the same run."""
import json
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from harness import finish, ringside, spawn
from languages.python import PACKAGES, interpreter, minor_of, python
from runtimes import SOURCES, Service, conda, new_folder
from shares import expect_same_shares, expect_whole_and_named, runtime_names
from traces import user_part

slow = pytest.mark.runtimes
# py-spy samples by the clock, so on a busy machine it sees one stack several times in a row.
CLOCK_SLACK = 0.03
# It writes a line for each sample, until it gets SIGINT. It goes by the target's CPU time, and
# stops the target, since the unwinder would fail most often on the stacks that change fastest.
REMOTE_SAMPLER = """
import os, signal, sys, time
if sys.version_info >= (3, 14):
    from _remote_debugging import RemoteUnwinder
    unwinder = RemoteUnwinder(int(sys.argv[1]), all_threads=True)
    def sample():
        [first] = unwinder.get_stack_trace()
        return [frame.funcname for frame in getattr(first, "threads", [first])[0].frame_info]
else:
    from _testexternalinspection import get_stack_trace
    def sample(): return get_stack_trace(int(sys.argv[1]))
def read(name):
    with open(f"/proc/{sys.argv[1]}/{name}") as file: return file.read().split()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("Sampling", flush=True)
with open("theirs.folded", "w") as out:
    due = int(read("schedstat")[0])
    while not signal.sigtimedwait([signal.SIGINT], 0.002):
        if int(read("schedstat")[0]) < due: continue
        os.kill(int(sys.argv[1]), signal.SIGSTOP)
        while read("stat")[2] != "T": time.sleep(0.0002)
        try: print(";".join(reversed(sample())), 1, file=out)
        except Exception: pass
        due = int(read("schedstat")[0]) + 5_000_000
        os.kill(int(sys.argv[1]), signal.SIGCONT)
"""


def start(package, mode, ms, **variables):
    language = python(package)
    return Service(replace(language, command=[*language.command[:-1], "library_tools.py"],
                           files=new_folder(SOURCES / "library_tools.py"), variables=variables),
                   mode, ms)


def at_work(stacks):
    """The stacks that are inside the tools, with names that lack their class."""
    return [[name.split(".")[-1] for name in stack] for stack in stacks if "use_tools" in stack]


def judge(trace, theirs, slack, has_jit=False, only_leaves=False):
    """The JIT's own code has no names. Its samples have the function that it was made from."""
    stacks = [[name for name in user_part(sample) if not (has_jit and name.startswith("[anon"))]
              for sample in trace.samples]
    print(expect_whole_and_named(stacks))
    if only_leaves:
        expect_same_shares([names[-1:] for names in map(runtime_names, stacks)],
                           [names[-1:] for names in theirs], least_share=0.02)
        return
    shares = expect_same_shares(at_work(map(runtime_names, stacks)), at_work(theirs), slack=slack)
    assert {"unparse", "pformat", "dump"} <= set(shares)
    print(len(shares), max(abs(ours - other) for ours, other in shares.values()))


@pytest.mark.parametrize("package", [None, *(pytest.param(name, marks=slow) for name in PACKAGES)])
def test_agrees_with_a_signal_handler(package):
    """A handler runs only at a call or a jump, and so often just inside the next function."""
    trace = start(package, "itself", 2000).record()
    judge(trace, json.loads(Path("app/own.json").read_text()), 0.02)


def sampled_by(service, sampler):
    assert "Sampling" in sampler.stdout.readline(), sampler.stderr.read()
    trace = service.record()
    sampler.send_signal(signal.SIGINT)
    finish(sampler, None)
    theirs = []
    for line in Path("theirs.folded").read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        theirs += [[frame.split()[0] for frame in stack.split(";") if frame]] * int(count)
    return trace, theirs


@slow
@pytest.mark.parametrize("package", [None, *(f"python-3.{minor}" for minor in (9, 10, 12, 13, 14))])
def test_agrees_with_py_spy(package):
    service = start(package, "work", 4000)
    spy = spawn(conda("py-spy") / "bin/py-spy", "record", "--pid", service.pid, "--rate", 100,
                "--format", "raw", "--function", "--output", "theirs.folded")
    judge(*sampled_by(service, spy), CLOCK_SLACK)


@slow
@pytest.mark.parametrize("package, jit", [("python-3.13t", 0), ("python-3.14t", 0),
                                          ("python-3.15", 0), ("python-3.14", 1),
                                          ("python-3.15", 1)])
def test_agrees_with_the_remote_unwinder(package, jit):
    """That of 3.14 ends each stack at the innermost call from C."""
    service = start(package, "work", 4000, PYTHON_JIT=jit)
    # It looks for the interpreter's file by the path that the process has for it.
    sampler = spawn("nsenter", "--mount", "--target", service.pid, f"--wd={Path.cwd()}",
                    interpreter(package), "-c", REMOTE_SAMPLER, service.pid)
    judge(*sampled_by(service, sampler), 0, jit, only_leaves=minor_of(package) == 14)


@slow
@pytest.mark.parametrize("package", [None, "python-3.9", "python-3.10", "python-3.13"])
def test_snapshot_has_the_files_and_lines_of_py_spy(package):
    service = Service(python(package), "nap,hang", 1000).go("napping")
    ours = json.loads(ringside("snapshot", "--json", "-p", service.pid).stdout)["threads"]
    theirs = json.loads(finish(spawn(conda("py-spy") / "bin/py-spy", "dump", "--json", "--pid",
                                     service.pid)).stdout)
    assert sorted([(frame["file"], frame["line"]) for frame in thread["frames"]
                   if frame["function"].endswith("_[j]")] for thread in ours) == sorted(
        [(frame["filename"], frame["line"]) for frame in reversed(thread["frames"])]
        for thread in theirs)
