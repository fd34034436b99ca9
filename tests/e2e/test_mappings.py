"""A sample is read against the code that was mapped at its time."""
import os
import re
from pathlib import Path

import pytest

from harness import (Worker, after_mounting, cc, library, program, ringside, spawn, state_of,
                     wait_until)
from traces import INCOMPLETE, MAIN, THREAD, Recorder, record

BIGGER = "-DLOCALS=112"


def plugins():
    return [library("first.so", leaf="alpha"), library("second.so", BIGGER, leaf="omega")]


def freestanding():
    return [cc(f"{leaf}.so", "freestanding.c", "-shared", "-nostdlib", "-fPIC", f"-DLEAF={leaf}",
               f"-DLOCALS={size}", f"-Wl,-e,{leaf}")
            for leaf, size in [("alpha", 200), ("omega", 400)]]


@pytest.mark.parametrize("how, turns, ms", [("reload", 8, 50), ("reload", 200, 2),
                                            ("memfd", 2, 200)])
def test_plugins(unwind, how, turns, ms):
    trace = record(unwind, cc("app", "plugins.c"), how, turns, ms, *plugins())
    for caller, leaf in ("call_first", "alpha"), ("call_second", "omega"):
        trace.expect(f"{MAIN};{caller};work", leaf, or_else=f"{INCOMPLETE}(;work)?", share=0.95)


@pytest.mark.parametrize("how", ["fixed", "onto", "away"])
def test_code_mapped_by_hand(unwind, how):
    trace = record(unwind, cc("app", "remap.c"), how, 300, *freestanding())
    trace.expect(f"{MAIN};call_first", "alpha")
    trace.expect(f"{MAIN};call_second", "omega", or_else=INCOMPLETE, share=0.9)


def test_generated_code_with_frame_pointers(unwind):
    trace = record(unwind, program(main="generated.c"), 200)
    trace.expect(rf"{MAIN};enter;[^;]*\+0x[0-9a-f]+(_\[j\])?;work")


def test_fork_then_exec_at_the_same_addresses(unwind):
    parent = program("-no-pie", main="forks.c", leaf="alpha")
    trace = record(unwind, parent, 150, program("-no-pie", BIGGER, output="next", leaf="omega"))
    trace.expect_work("alpha", "omega")
    assert trace.within("alpha")[-1]["time"] < trace.within("omega")[0]["time"]


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_file_rewritten_in_place(unwind, build_id):
    program(f"-Wl,--build-id={build_id}", leaf="alpha")
    program(f"-Wl,--build-id={build_id}", BIGGER, output="next", leaf="omega")
    trace = record(unwind, "sh", "-c", "./app 200 && dd if=next of=app conv=notrunc && ./app 200")
    trace.expect_work("alpha", "omega")
    assert not {s["pid"] for s in trace.within("alpha")} & {s["pid"] for s in trace.within("omega")}


@pytest.mark.parametrize("fate", ["replaced", "deleted"])
def test_file_gone_before_attaching(unwind, fate):
    worker = Worker(program("-no-pie"))
    if fate == "replaced":
        os.replace(program("-no-pie", output="next", leaf="decoy"), "app")
    else:
        os.unlink("app")
    recorder = Recorder(unwind, "-p", worker.pid)
    worker.burn(150)
    recorder.stop().expect_work()


def test_path_means_another_file_in_the_targets_mount_namespace(unwind):
    for name, leaf in ("inside", "crunch"), ("outside", "decoy"):
        Path(name).mkdir()
        program(output=f"{name}/app", leaf=leaf)
    trace = record(unwind, *after_mounting("mount --bind inside outside"), "outside/app", 250)
    trace.expect_work()
    assert not trace.within("decoy")


def test_chroot(unwind):
    Path("jail").mkdir()
    program("-static", output="jail/app")
    record(unwind, "chroot", "jail", "/app", 250).expect_work()


def test_main_thread_has_exited(unwind):
    target = spawn(program(main="stacks.c"), "leaderless", 150)
    wait_until(lambda: state_of(target.pid) == "Z", "the main thread to exit")
    recorder = Recorder(unwind, "-p", target.pid)
    print(file=target.stdin, flush=True)
    recorder.finish().expect(f"{THREAD};survivor;work")


def test_short_lived_processes(unwind):
    trace = record(unwind, "sh", "-c", f"for i in $(seq 120); do {program()} 3; done")
    trace.expect_work()
    assert len({sample["pid"] for sample in trace.within("crunch")}) >= 90


def test_vdso(unwind):
    app = cc("app", "main.c", "calls.c", "-DCALL=nanoseconds(CLOCK_MONOTONIC)")
    trace = record(unwind, app, 200)
    trace.expect(MAIN, "work")
    assert len(trace.within("work")) >= 0.9 * len(trace.samples)
    assert re.search(r"\[vdso\] +\w*clock_gettime$", ringside("report").stdout, re.M)


def test_the_old_programs_registers_are_not_named_in_the_new_one():
    plain = cc("plain", "relay.c", "-static")
    padded = cc("padded", "relay.c", "-static", "-DPADDED")
    trace = record("-F", 10000, "-d", "1.5", plain, padded)
    assert len(trace.of_type("exec")) > 100 and not trace.within("never_called")
