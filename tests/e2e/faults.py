"""Makes operations fail, and checks what has to hold whatever failed."""
import ctypes
import mmap
import os
import random
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import cc, need_real_allocator, ringside, spawn
from traces import INCOMPLETE, Trace, describe, user_part

# As in workloads/plan.h.
ALLOCATE, WRITE, WRITE_SHORT, SYNC, CLOSE, OPEN_HANGS, READ_HANGS = range(1, 8)
TOLD = re.compile(r"ringside: (warning: |[\d,]+ samples, ).*\n")


def short_and_long(name, short, long):
    """The first value is for the default suites, and the second for `scripts/test faults`."""
    return pytest.mark.parametrize(name, [short, pytest.param(long, marks=pytest.mark.faults)])


def some_of(total, most):
    """Numbers from 1 to the total: all of them, or a seeded choice."""
    chance = random.Random(int(os.environ.get("RINGSIDE_SEED", 1)))
    return sorted(chance.sample(range(1, total + 1), min(most, total)))


class Plan(ctypes.Structure):
    _fields_ = [(name, ctypes.c_long)
                for name in ("operation", "first", "lasts", "round", "seen", "failed")]

    @classmethod
    def create(cls):
        with open("plan", "w+b") as file:
            file.truncate(ctypes.sizeof(cls))
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))

    def fail(self, operation, first, lasts=False):
        """With `first` 0, operations are only counted."""
        self.operation = 0
        self.first, self.lasts, self.seen, self.failed = first, lasts, 0, 0
        self.round += 1
        self.operation = operation

    def relent(self):
        self.operation = 0


def failing_allocator():
    """The environment for a program whose allocations follow the plan."""
    need_real_allocator()
    library = cc("failing_malloc.so", "failing_malloc.c", "-shared", "-fPIC")
    return {**os.environ, "LD_PRELOAD": os.path.abspath(library),
            "FAULT_PLAN": os.path.abspath("plan")}


def faulty_file_system():
    """Returns a prefix for commands that see the folder `real` at `faulty`, through the plan."""
    if not os.path.exists("/dev/fuse"):
        pytest.skip("there is no FUSE")
    for name in "real", "faulty":
        Path(name).mkdir(exist_ok=True)
    server = cc("faulty_fs", "faulty_fs.c", "-D_FILE_OFFSET_BITS=64", "-lfuse3")
    process = spawn("unshare", "--mount", "--propagation=private", server, "plan", "real", "faulty")
    assert process.stdout.readline() == "mounted\n", process.stderr.read()
    return "nsenter", f"--target={process.pid}", "--mount", "env", f"--chdir={Path.cwd()}"


def sweep(name, tries, attempt):
    """Makes every attempt before it fails. Prints how many ended in each way, for the docs."""
    outcomes, failures = Counter(), []
    witness = Path("failed.txt")
    for each in tries:
        witness.write_text("")
        try:
            outcomes[attempt(each)] += 1
        except (AssertionError, subprocess.TimeoutExpired) as failure:
            # For addr2line.
            calls = re.findall(r"([^/\n]+)\((\S*)\)", witness.read_text())[1:]
            where = " ".join(f"{name}:{place}" for name, place in calls)
            failures.append(f"at {each}: {str(failure)[:400]}\n    called from {where}")
    print(f"\n{name}: {dict(outcomes)}")
    if failures:
        pytest.fail("\n".join([f"{len(failures)} went wrong", *failures]), pytrace=False)
    assert outcomes


def expect_clean_ending(result, cause=""):
    """Success, or failure with one line that matches the cause. Warnings may come with either."""
    errors = TOLD.sub("", result.stderr)
    failure = 2 if result.args[1:2] == ["diff"] else 1
    wanted = {0: "", failure: rf"(?=.*({cause}))(ringside|[a-z-]+): .+\n"}.get(result.returncode)
    assert wanted is not None and re.fullmatch(wanted, errors), \
        f"status {result.returncode}: {result.stderr}"
    return "refused" if result.returncode else "done"


def expect_no_invention(stacks, chain=("main", "work", "crunch")):
    """Stacks through the chain may lack names, or be cut and say so, but have no wrong frame."""
    truth = ["_start", r"__libc_start_main\w*", r"__libc_start_call_main", *chain]
    frames = [rf"(?:{name}|[^;]*0x[0-9a-f]+)" for name in truth]
    for name in chain[1:]:
        upto = frames[:truth.index(name)]
        cut = "|".join("".join(f"{frame};" for frame in upto[at:]) for at in range(len(upto) + 1))
        right = re.compile(rf"(?:{';'.join(upto)};|{INCOMPLETE};(?:{cut})){name}")
        paths = [";".join(stack[:stack.index(name) + 1]) for stack in stacks if name in stack]
        wrong = [path for path in paths if not right.fullmatch(path)]
        assert not wrong, describe(wrong)


def expect_sound(path, closed):
    """After a failure, the trace may be missing, or end early; what it has must be true."""
    trace = Trace(path)
    if not closed and (not os.path.exists(path) or os.path.getsize(path) <= len("RINGSIDE") + 4):
        return None
    if closed or trace.info["closed"]:
        trace.check()
    expect_no_invention([user_part(sample) for sample in trace.samples])
    ringside("report", path)
    return trace
