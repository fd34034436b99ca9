"""Very large and very busy targets are named correctly, within the memory budget."""
import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from daemons import OWN_PIDS, Daemon
from faults import expect_no_invention, short_and_long
from footprint import cpu_time, map_memory, peak_resident_size
from harness import Worker, cc, finish, program, run, spawn, wait_until
from traces import ENOUGH, MAIN, Recorder, user_part

MIB = 2**20
BUDGET = 256 * MIB


def stop_within_budget(recorder, what):
    pid = recorder.process.pid
    maps, cost = map_memory(pid), [0, 0]

    def has_ended():
        with contextlib.suppress(OSError, TypeError, AssertionError):
            cost[:] = peak_resident_size(pid), cpu_time(pid)
        return recorder.process.poll() is not None

    has_ended()
    recorder.process.send_signal(signal.SIGINT)
    wait_until(has_ended, "the recorder to end")
    trace = recorder.finish()
    print(f"\n{what}: {(cost[0] + maps) / MIB:.0f} MiB, {cost[1] / 1e9:.2f} s of CPU, "
          f"{trace.info['lost']} lost and {trace.info['incomplete']} incomplete of "
          f"{trace.info['taken']}")
    assert 0 < cost[0] <= BUDGET - maps
    return trace


MAPPINGS = [(when, kind, order, count) for count in (6_000, 60_000) for when in ("before", "during")
            for kind, order in [("data", "down"), ("anonymous", "down"), ("file", "down"),
                                ("file", "up"), ("file", "shuffled")]
            if when == "during" or order == "down"]


@pytest.mark.parametrize("when, kind, order, count", [
    pytest.param(*case, marks=[] if case == ("during", "file", "down", 6_000) else
                 pytest.mark.faults) for case in MAPPINGS])
def test_many_mappings(when, kind, order, count):
    worker = Worker(program(main="many_mappings.c"))
    if when == "before":
        worker.burn(f"{kind} {order} {count}")
    recorder = Recorder("-p", worker.pid)
    if when == "during":
        worker.burn(f"{kind} {order} {count}")
    assert Path(f"/proc/{worker.pid}/maps").read_text().count("\n") > count
    # Notices may have been lost, and stacks are whole again once /proc has been read.
    wait_until(lambda: worker.burn(50) or recorder.has_written('"main","work","crunch"'), "a stack")
    worker.burn(150)
    if kind == "file":
        worker.burn("visit 300")
    trace = stop_within_budget(recorder, f"{count} {kind} mappings, {order}, {when}")
    expect_no_invention(map(user_part, trace.samples))
    assert sum("main" in sample["stack"] for sample in trace.within("crunch")) > 100
    if kind == "file":
        trace.expect(f"{MAIN};visit", "roam", at_least=200)


def generate(functions, padding):
    """A program whose work goes through three of many functions, with padding between them."""
    chain = [1, functions // 2, functions - 1]
    lines = [".text"]
    for number in range(functions):
        name = f"generated_function_{number}"
        if number in chain:
            lines += [f".skip {padding // 3}", f'.include "link{chain.index(number)}.s"', ".text"]
        else:
            lines += [f".type {name}, %function\n{name}: .cfi_startproc\nnop",
                      ".cfi_adjust_cfa_offset 16\nnop\n.cfi_adjust_cfa_offset -16\nnop",
                      f".cfi_endproc\n.size {name}, . - {name}"]
    names = [f"generated_function_{number}" for number in chain]
    for index, (name, callee) in enumerate(zip(names, [*names[1:], "work"])):
        Path("link.c").write_text(f"void {callee}(int); void {name}(int ms) {{ {callee}(ms); }}")
        cc(f"link{index}.s", os.path.abspath("link.c"), "-S")
        text = Path(f"link{index}.s").read_text()
        Path(f"link{index}.s").write_text(re.sub(r"\.L(\w+)", rf".L{index}_\1", text))
    Path("many.s").write_text("\n".join(lines) + "\n")
    cc("main.o", "main.c", "-c", f"-Dwork={names[0]}")
    return names


@pytest.mark.parametrize("functions, padding, build_id", [
    (5_000, MIB, "none"),
    *(pytest.param(*case, marks=pytest.mark.faults) for case in [
        (500_000, 0, "sha1"), (100, 1024 * MIB, "0x0123456789abcdef"), (100, 1024 * MIB, "none")])])
def test_large_program(functions, padding, build_id):
    names = generate(functions, padding)
    finish(spawn("gcc", "-c", "many.s"), timeout=600)
    app = cc("app", "main.o", "many.o", "work.c", "-DLEAF=crunch", f"-Wl,--build-id={build_id}")
    assert os.path.getsize(app) > padding
    worker = Worker(app)
    for unwind in "auto", "user":
        recorder = Recorder("-p", worker.pid, f"--unwind={unwind}")
        worker.burn(1000 if functions > 5_000 or padding > MIB else 150)
        recorder.wait_for("crunch")
        trace = stop_within_budget(
            recorder, f"{functions} functions, {padding // MIB} MiB, id {build_id}, {unwind}")
        trace.expect(";".join([MAIN, *names, "work"]))
        os.unlink(trace.path)


@pytest.mark.parametrize("target", ["all", "command"])
@short_and_long("count", 1_000, 40_000)
def test_fork_storm(target, count):
    storm = cc("storm", "storm.c"), count, 30, program()
    with Daemon(prefix=OWN_PIDS) as daemon:
        if target == "all":
            daemon.start("storm", "-a")
            result = run(*daemon.inside, *storm)
        else:
            result = daemon.ctl("start", "storm", "--", *storm, prefix=daemon.inside)
        forks = sum(map(int, result.stdout.split()))
        trace = daemon.stop("storm")
        memory = peak_resident_size(daemon.pid) + map_memory(daemon.pid)
    print(f"\n{forks} forks, {target}: {memory / MIB:.0f} MiB, {trace.info['lost']} lost and "
          f"{trace.info['incomplete']} incomplete of {trace.info['taken']}")
    assert memory <= BUDGET
    expect_no_invention(map(user_part, trace.samples))
    whole = [path for path in trace.paths_to("crunch") if re.fullmatch(f"{MAIN};work;crunch", path)]
    assert len(whole) >= ENOUGH
    seen = sum(fork["pid"] == fork["tid"] for fork in trace.of_type("fork"))
    assert seen >= forks or trace.of_type("lost_events")
