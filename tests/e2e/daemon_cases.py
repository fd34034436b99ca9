"""Loads, outputs and clocks that several of the daemon's tests use."""
import contextlib
import fcntl
import os
import re
import time
from collections import namedtuple
from pathlib import Path

from harness import HERE, Worker, cc, program
from traces import MAIN

FOREVER = 3_600_000
TANGLE = f"{MAIN};work(;left|;right){{40}}"
SECOND = 10**9

# When a request was sent and when its reply came, on the traces' clock.
Moment = namedtuple("Moment", "asked answered")


def documented_codes():
    manual = (HERE.parent.parent / "docs/daemon.md").read_text().partition("## Errors")[2]
    return set(re.findall(r"`([a-z-]+)`", "".join(re.findall(r"^\| `[^|]+", manual, re.M))))


def timed_run(action):
    asked = time.monotonic_ns()
    action()
    return Moment(asked, time.monotonic_ns())


def timed(daemon, verb, **members):
    return timed_run(lambda: daemon.request(verb, **members))


def true_time(record):
    return record["time"] - record.get("late", 0)


def between(records, start, end):
    return [record for record in records if start < true_time(record) < end]


def identities(*traces):
    """The samples, in a form that compares across traces."""
    return sorted((true_time(sample), sample["cpu"], sample["tid"], sample["weight"],
                   sample["stack"]) for trace in traces for sample in trace.samples)


def pids(records):
    return {record["pid"] for record in records}


def worker(leaf="crunch"):
    return Worker(program(output=leaf, leaf=leaf))


def worker_beside(daemon, leaf="crunch"):
    """A worker in the daemon's own PID namespace. Its `pid` is the one that it has there."""
    inside = Worker(*daemon.inside, "sh", "-c",
                    f"echo $$ >pid; exec {program(output=leaf, leaf=leaf)}")
    inside.pid = int(Path("pid").read_text())
    return inside


def tangled_worker(*more):
    """Its samples compress badly, so they soon fill whatever they go into."""
    return Worker(cc("tangle", "main.c", "tangle.c", *more))


def busy(idle):
    idle.begin(FOREVER)
    return idle


def favour(pid):
    """Gives a process nearly all of a CPU, however busy the machine is."""
    os.setpriority(os.PRIO_PROCESS, pid, -20)
    with contextlib.suppress(FileNotFoundError):
        Path(f"/proc/{pid}/autogroup").write_text("-20")


def burn_until(idle, condition, what):
    for _ in range(600):
        idle.burn(100)
        if condition():
            return
    raise AssertionError(f"gave up waiting for {what}")


class Fifo:
    """An output of one page, which is read only when the test says so."""

    def __init__(self, path="fifo"):
        os.mkfifo(path)
        self.path = path
        self.reader = open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)
        fcntl.fcntl(self.reader, fcntl.F_SETPIPE_SZ, 4096)

    def clog(self):
        """Leaves no room for even one byte. The trace in it is spoilt."""
        with open(os.open(self.path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as writer:
            while writer.write(b"\0"):
                pass

    def drain(self):
        """Reads until the writer has closed it."""
        os.set_blocking(self.reader.fileno(), True)
        with self.reader:
            return self.reader.readall()
