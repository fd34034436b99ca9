"""Builds and steers programs that tell of their async tasks, and checks their stacks."""
import functools
import os
from pathlib import Path

import pytest

from harness import BUILD, cc, run, spawn, wait_until
from traces import ENOUGH, describe

ROOT = BUILD.parent
LIBRARY = f"-I{ROOT}/include", str(BUILD / "libringside.a")


@functools.cache
def _make_examples():
    run("make", "-C", ROOT, "examples")


def example(name):
    _make_examples()
    if not (BUILD / "examples" / name).exists():
        pytest.skip(f"`make examples` did not build {name}")
    return BUILD / "examples" / name


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def let_run(pid, seconds):
    end = cpu_seconds(pid) + seconds
    wait_until(lambda: cpu_seconds(pid) >= end, f"{seconds} s of CPU time")


@functools.cache
def _compile_tasks():
    return Path(cc("tasks", "tasks.c", *LIBRARY)).read_bytes()


def tasks_program():
    program = _compile_tasks()
    if not Path("tasks").exists():
        Path("tasks").write_bytes(program)
        Path("tasks").chmod(0o755)
    return "./tasks"


class Tasks:
    """A running workloads/tasks.c, which has made its buffers unless it is `fresh`."""

    def __init__(self, prefix=(), fresh=False):
        self.process = spawn(*prefix, tasks_program())
        self.pid = self.process.pid
        self.do("wake" if fresh else "work 0")

    def begin(self, order):
        print(order, file=self.process.stdin, flush=True)

    def wait(self):
        assert self.process.stdout.readline() == "done\n"

    def do(self, *orders):
        for order in orders:
            self.begin(order)
            self.wait()


def logical(sample):
    return [name.removesuffix("_[a]") for name in sample["stack"] if name.endswith("_[a]")]


def colours(samples):
    """How many samples in `work` and `flood` have their task, and how many have none."""
    right, none, wrong = 0, 0, []
    for sample in samples:
        stack = sample["stack"]
        for colour in "red", "blue":
            if f"in_{colour}" not in stack:
                continue
            callers = stack[:stack.index(f"in_{colour}")][-2:]
            if callers == ["take_turns", f"{colour}_[a]"] and sample["task_kind"] == colour:
                right += 1
            elif not sample["task"] and not logical(sample) or sample["incomplete"]:
                none += 1
            else:
                wrong.append(";".join(stack))
    assert not wrong, describe(wrong)
    return right, none


def expect_colours(samples):
    right, none = colours(samples)
    assert right >= ENOUGH and none <= right / 100, (right, none)
