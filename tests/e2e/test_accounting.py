"""Samples and losses add up to BPF's counters, and to the kernel's own count of page faults."""
import fcntl
import os
import signal
import struct
import termios
from pathlib import Path

import pytest

from counters import Faulter, expect_all_counted, kernel_counters, total
from daemons import Daemon, finished_traces
from harness import RINGSIDE, finish, spawn, stopped, wait_until
from traces import TRACE, Trace

EACH_FAULT = "-e", "page-faults", "-c", 1


@pytest.fixture(params=["full tier", "basic tier"])
def tier(request, monkeypatch):
    if request.param == "basic tier":
        monkeypatch.setenv("RINGSIDE_WITHOUT", "loop")


@pytest.mark.parametrize("events", ["page-faults", "page-faults,minor-faults"])
def test_a_full_ring(tier, events):
    target = Faulter()
    with Daemon("--ring-size=128K") as daemon:
        daemon.start("web", "-p", target.pid, "-e", events, "-c", 1)
        before = target.faults
        target.fault(200)
        with stopped(daemon.pid):
            target.fault(12000)
        daemon.ctl("flush", "web")
        target.fault(200)
        # No sample follows these losses.
        with stopped(daemon.pid):
            target.fault(12000)
        daemon.ctl("pause", "web")
        counters, faults = kernel_counters(daemon.pid), target.faults - before
        trace = daemon.stop("web")
    assert total(counters, "dropped") > 1000
    assert len(trace.samples) + trace.info["lost"] == faults * len(events.split(","))
    expect_all_counted([trace], counters)
    assert set(trace.info["events"]) == set(events.split(","))


def test_rotation_in_the_middle_of_losses():
    target = Faulter()
    with Daemon("--ring-size=128K") as daemon:
        daemon.start("web", "-p", target.pid, *EACH_FAULT, "--rotate=100ms")
        before = target.faults
        for files in range(1, 5):
            with stopped(daemon.pid):
                target.fault(8000)
            # The cut comes while samples are being taken.
            while len(list(Path("web").glob("*.trace"))) < files:
                target.fault(40)
        daemon.ctl("pause", "web")
        counters, faults = kernel_counters(daemon.pid), target.faults - before
        daemon.ctl("stop", "web")
    traces = finished_traces("web")
    assert sum(trace.info["lost"] > 0 for trace in traces) > 1
    assert sum(len(trace.samples) + trace.info["lost"] for trace in traces) == faults
    expect_all_counted(traces, counters)


def test_two_recordings_and_a_pause_count_apart(daemon):
    target = Faulter()
    marks = [target.faults]
    options = "-p", target.pid, *EACH_FAULT
    for command in (("start", "first", *options), ("start", "second", *options),
                    ("pause", "first"), ("unpause", "first")):
        daemon.ctl(*command)
        target.fault(100 * len(marks))
        marks.append(target.faults)
    alone, both, paused, again = (later - earlier for earlier, later in zip(marks, marks[1:]))
    faults = {"first": alone + both + again, "second": both + paused + again}
    for slot, name in enumerate(faults):
        counters = kernel_counters(daemon.pid, slot)
        trace = daemon.stop(name)
        assert len(trace.samples) == faults[name]
        expect_all_counted([trace], counters)


def unread_bytes(pipe):
    return struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]


def test_a_full_queue():
    target = Faulter()
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    recorder = spawn(RINGSIDE, "record", "-p", target.pid, *EACH_FAULT, "--memory=16M", "-o", "-",
                     stdout=writing)
    os.close(writing)
    with open(reading, "rb") as pipe:
        # The header comes once BPF is loaded, and the timers are enabled some time after that.
        wait_until(lambda: unread_bytes(pipe), "the header")
        wait_until(lambda: target.fault(4) or
                   len(kernel_counters(recorder.pid)) == len(target.cpus), "samples on each CPU")
        unseen = target.faults - total(kernel_counters(recorder.pid))
        for _ in range(30):
            target.fault(4000)
        counters, faults = kernel_counters(recorder.pid), target.faults - unseen
        recorder.send_signal(signal.SIGINT)
        Path(TRACE).write_bytes(pipe.read())
    finish(recorder)
    trace = Trace().check()
    assert trace.info["lost"] > total(counters, "dropped") + 1000
    assert len(trace.samples) + trace.info["lost"] == faults
    expect_all_counted([trace], counters)
