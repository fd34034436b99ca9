"""Runs workloads/crowd.c, and looks at its threads through /proc."""
import json
import re
from pathlib import Path

from harness import cc, ringside, spawn, wait_until


def thread_statuses(pid):
    """Each thread's state letter and tracer."""
    statuses = {}
    for path in Path(f"/proc/{pid}/task").glob("*/status"):
        try:
            text = path.read_text(errors="replace")
        except (FileNotFoundError, ProcessLookupError):
            continue
        state, tracer = re.search(r"^State:\s(.).*^TracerPid:\s(\d+)", text, re.M | re.S).groups()
        statuses[int(path.parent.name)] = state, int(tracer)
    return statuses


def states(pid):
    return [state for state, _ in thread_statuses(pid).values()]


def is_free(pid):
    return all(state not in "tT" and not tracer for state, tracer in thread_statuses(pid).values())


def snapshot(pid, *options):
    return json.loads(ringside("snapshot", "--json", "-p", pid, *options).stdout)


def named(taken, name):
    return [thread for thread in taken["threads"] if thread["name"] == name]


def with_wakers(count):
    """Compiler arguments that give a workload this many threads that wake now and then."""
    return ["wakers.c", f"-DWAKERS={count}"] if count else []


class Crowd:
    def __init__(self, scene, count, asleep=0, prefix=(), wakers=0):
        self.process = spawn(*prefix, cc("crowd", "crowd.c", *with_wakers(wakers)), scene, count)
        self.pid = self.process.pid
        assert self.process.stdout.readline() == "ready\n"
        wait_until(lambda: states(self.pid).count("S") >= asleep, "the threads to sleep")

    def counts(self):
        print(file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def expect_running(self):
        wait_until(lambda: is_free(self.pid), "every thread to be released")
        before = self.counts()["progress"]
        wait_until(lambda: self.counts()["progress"] > before, "the threads to go on")
