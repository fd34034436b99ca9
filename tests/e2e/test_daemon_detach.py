"""`detach` leaves nothing in the kernel, and `attach` starts again."""
import os
import re
import time
from pathlib import Path

import pytest

from crowd import Crowd
from daemon_cases import Fifo, busy, worker
from daemons import Daemon, finished_traces, read_reply
from footprint import bpf_objects, descriptors, is_loaded, mapped_size, thread_count
from harness import program, spawn, wait_until
from traces import Trace


def holdings(daemon):
    """The daemon may not yet have closed the last request's connection."""
    names = descriptors(daemon.pid)
    return (sum(name.startswith("socket:") for name in names), thread_count(daemon.pid),
            [name for name in names if not name.startswith("socket:")])


def kernel_descriptors(daemon):
    """The kinds of BPF and perf descriptor that it has. A file's path may hold the same words."""
    return {name for name in descriptors(daemon.pid)
            if re.match(r"anon_inode:.*(bpf|btf|perf_event)", name)}


def expect_nothing_in_the_kernel(daemon, objects):
    assert not bpf_objects(daemon.pid)
    assert not kernel_descriptors(daemon)
    assert mapped_size(daemon.pid, "bpf-map") == mapped_size(daemon.pid, "[perf_event]") == 0
    # The kernel frees them after a grace period.
    wait_until(lambda: not any(is_loaded(*each) for each in objects), "BPF objects to go")


def cycle(daemon, rounds):
    churn = spawn("sh", "-c", f"while :; do {program()} 2; done")
    targets = [busy(worker("alpha")).pid, churn.pid]
    seen, baseline = set(), None
    for _ in range(rounds):
        for name, off_cpu in ("cpu", False), ("waits", True):
            daemon.request("start", name=name, options={
                "pids": targets, "frequency": 3000, "off_cpu": off_cpu,
                "output": os.path.abspath(f"{name}.trace")})
        stream = daemon.send("stream", name="cpu")
        assert read_reply(stream)["ok"]
        daemon.wait_for("cpu", lambda each: each["taken"] > 60, "samples")
        objects = bpf_objects(daemon.pid)
        assert {kind for kind, number in objects if is_loaded(kind, number)} == {
            "prog", "map", "link"}
        assert not objects & seen
        assert kernel_descriptors(daemon) >= {
            "anon_inode:bpf-prog", "anon_inode:bpf-map", "anon_inode:[perf_event]"}
        seen |= objects

        daemon.request("detach")
        assert not bpf_objects(daemon.pid) and daemon.status()["state"] == "detached"
        with stream, stream.makefile("rb") as source:
            assert source.read().endswith(b"RSIDEEND")
        assert Trace("cpu.trace").check().samples and Trace("waits.trace").check().of_type("wait")
        sockets, threads, others = holdings(daemon)
        baseline = baseline or (sockets, threads, len(others))
        assert len(others) == baseline[2], others
        wait_until(lambda: all(now <= first for now, first in zip(holdings(daemon), baseline[:2])),
                   "as few sockets and threads as after the first detach")
        daemon.request("attach")
    seen |= bpf_objects(daemon.pid)
    daemon.ctl("detach")
    expect_nothing_in_the_kernel(daemon, seen)
    assert daemon.status()["memory"]["kernel"] == 0


def test_cycles_under_load_leak_nothing(daemon):
    cycle(daemon, 3)


@pytest.mark.soak
def test_a_hundred_cycles_under_load_leak_nothing(daemon):
    cycle(daemon, 100)


def test_a_detached_daemon_refuses_work_until_it_is_attached(daemon):
    target = worker()
    objects = bpf_objects(daemon.pid)
    asked = time.monotonic()
    daemon.ctl("detach", "--expect=300ms")
    assert time.monotonic() - asked >= 0.3
    expect_nothing_in_the_kernel(daemon, objects)
    assert "detached" in daemon.ctl("status").stdout
    for verb in ["detach"], ["start", "web", "-p", target.pid], ["snapshot", "-p", target.pid], [
            "suspend", "-p", target.pid]:
        assert daemon.refusal(*verb) == "detached"
    daemon.ctl("attach")
    daemon.start("web", "-p", target.pid)
    target.burn(100)
    daemon.stop("web").expect_work()
    daemon.ctl("detach")


def test_attach_starts_the_daemons_own_recording_again():
    target = worker()
    with Daemon("-p", target.pid, "--rotate=1h") as daemon:
        for verb in "attach", None:
            daemon.wait_for("main", lambda main: main["state"] == "running", "its recording")
            target.burn(100)
            daemon.ctl("detach")
            if verb:
                daemon.ctl(verb)
    first, second = finished_traces("main", "*")
    first.expect_work()
    second.expect_work()


def test_a_held_process_is_in_the_way(daemon):
    crowd = Crowd("quiet", 1)
    daemon.start("web", "-p", crowd.pid)
    daemon.ctl("suspend", "-p", crowd.pid)
    assert daemon.refusal("detach") == "holding-process"
    assert daemon.status()["state"] == "active" and daemon.recording("web")["state"] == "running"
    daemon.ctl("resume", "-p", crowd.pid)
    daemon.ctl("detach")
    Trace("web.trace").check()


@pytest.mark.parametrize("way_out", ["stop", "room"])
def test_a_detach_that_times_out_frees_nothing(daemon, way_out):
    target, fifo = worker(), Fifo()
    daemon.start("stalled", "-p", target.pid, "-o", fifo.path)
    daemon.start("sound", "-p", target.pid)
    fifo.clog()
    target.burn(100)
    objects = {each for each in bpf_objects(daemon.pid) if each[0] != "link"}
    assert daemon.refusal("detach", "--timeout=300ms") == "timeout"
    assert daemon.status()["state"] == "detaching"
    assert objects <= bpf_objects(daemon.pid)
    for verb in ["detach"], ["attach"], ["start", "web", "-p", target.pid]:
        assert daemon.refusal(*verb) == "already-detaching"
    wait_until(lambda: Path("sound.trace").read_bytes().endswith(b"RSIDEEND"), "the other trace")
    Trace("sound.trace").check().expect_work()
    if way_out == "stop":
        assert daemon.refusal("stop", "stalled", "--timeout=100ms") == "timeout"
    else:
        assert fifo.drain().endswith(b"RSIDEEND")
    daemon.wait_for_state("detached")
    expect_nothing_in_the_kernel(daemon, objects)
    daemon.ctl("attach")


def test_while_it_is_initializing(daemon):
    target = worker()

    def caught_initializing():
        daemon.request("detach")
        with daemon.send("attach") as attaching:
            wait_until(lambda: daemon.status()["state"] != "detached", "it to begin")
            replies = [daemon.ask("attach"), daemon.ask("detach")]
            caught = all(reply.get("code") == "initializing" for reply in replies)
            if caught:
                daemon.request("start", name="web", options={
                    "pids": [target.pid], "output": os.path.abspath("web.trace")})
            assert read_reply(attaching)["ok"]
        if replies[1]["ok"]:
            daemon.request("attach")
        return caught

    wait_until(caught_initializing, "a request to arrive while the programs load")
    target.burn(100)
    daemon.stop("web").expect_work()
