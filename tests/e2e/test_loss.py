"""Under pressure the trace stays in order, counts what it lost, and is right afterwards."""
import fcntl
import os
import re
import time
from pathlib import Path

import pytest

from counters import expect_all_counted, kernel_counters, let_sleep
from harness import (RINGSIDE, Worker, cc, children_of, finish, library, program, spawn, stopped,
                     wait_until)
from traces import INCOMPLETE, MAIN, Recorder, Trace, user_part


def test_recorder_stopped_with_small_rings(unwind):
    workers = [Worker(program(output=leaf, leaf=leaf)) for leaf in ("alpha", "omega")]
    recorder = Recorder(unwind, "-F", 5000, "--ring-size=128K",
                        *(f"--pid={worker.pid}" for worker in workers))

    def burn(ms):
        for worker in workers:
            worker.begin(ms)
        for worker in workers:
            worker.wait()

    burn(200)
    with stopped(recorder.process.pid):
        burn(1000)
    burn(400)
    let_sleep(*workers)
    counters = kernel_counters(recorder.process.pid)
    trace = recorder.stop()
    assert sum(cpu["ring_full"] for cpu in trace.info["cpus"]) > 1000
    trace.expect_work("alpha", "omega")
    first_gap = trace.of_type("lost")[0]["time"]
    assert sum(sample["time"] > first_gap for sample in trace.samples) > 200
    expect_all_counted([trace], counters)


def test_loss_at_the_very_end_is_counted():
    worker = Worker(program())
    recorder = Recorder("-F", 5000, "--ring-size=128K", "-p", worker.pid)
    with stopped(recorder.process.pid):
        worker.burn(800)
        finish(worker.process)
        counters = kernel_counters(recorder.process.pid)
    trace = recorder.finish()
    assert trace.info["lost"] > 1000
    expect_all_counted([trace], counters)


def start_swapper(ms=200):
    libraries = library("a.so", leaf="alpha"), library("b.so", "-DLOCALS=112", leaf="omega")
    return spawn("sh", "-c", 'read line; exec "$@"', "-", cc("swap", "flood.c"), ms, *libraries)


def advance(swapper):
    print(file=swapper.stdin, flush=True)
    return swapper.stdout.readline()


def test_lost_mapping_events_give_no_wrong_names(unwind):
    swapper = start_swapper()
    recorder = Recorder(unwind, "-p", swapper.pid)
    assert advance(swapper) == "done\n"
    recorder.wait_for("alpha")
    with stopped(recorder.process.pid):
        assert advance(swapper) == "done\n"
    advance(swapper)
    trace = recorder.finish()
    assert trace.of_type("lost_events")
    assert "loss" in {rundown["reason"] for rundown in trace.of_type("rundown")}
    cut = f"{INCOMPLETE}(;work)?"
    trace.expect(f"{MAIN};call_first;work", "alpha", or_else=cut, share=0.9)
    trace.expect(f"{MAIN};call_second;work", "omega", or_else=cut, share=0.5)
    assert trace.within("alpha")[-1]["time"] < trace.within("call_second")[0]["time"]
    # Even with no callers to betray it, the old name must not outlast the old library.
    assert len(trace.within("alpha")) < 1.5 * 200


def test_a_target_that_swaps_code_unseen_and_ends_is_marked():
    swapper = start_swapper(100)
    recorder = Recorder("-p", swapper.pid)
    assert advance(swapper) == "done\n"
    recorder.wait_for("alpha")
    with stopped(recorder.process.pid):
        assert advance(swapper) == "done\n"
        swapped = time.monotonic_ns()
        advance(swapper)
        finish(swapper)
    later = [user_part(sample) for sample in recorder.finish().samples if sample["time"] > swapped]
    stacks = [stack for stack in later if stack]
    assert len(stacks) > 300
    assert {stack[0] for stack in stacks} == {"[incomplete: mappings unknown]"}
    assert not [stack for stack in stacks if "alpha" in stack]


def test_a_strangers_flood_costs_a_target_that_ends_nothing():
    if b"\0mm_lock_seq\0" not in Path("/sys/kernel/btf/vmlinux").read_bytes():
        pytest.skip("the kernel does not count changes of mappings")
    worker, stranger = Worker(program()), start_swapper(1)
    recorder = Recorder("-e", "cpu-clock", "--off-cpu", "-p", worker.pid)
    worker.burn(100)
    recorder.wait_for("crunch")
    with stopped(recorder.process.pid):
        assert advance(stranger) == advance(stranger) == "done\n"
        flooded = time.monotonic_ns()
        for _ in range(10):
            worker.burn(10)
            let_sleep(worker)
        finish(worker.process)
    trace = recorder.finish()
    assert trace.of_type("lost_events")[0]["time"] < flooded
    assert sum(sample["time"] > flooded for sample in trace.within("crunch")) > 50
    trace.expect_work()
    reads = [wait for wait in trace.of_type("wait") if wait["time"] > flooded and wait["blocked"]]
    assert sum(bool(re.match(f"{MAIN};.*fgets", ";".join(wait["stack"]))) for wait in reads) >= 10


def niceness(pid):
    return {(path / "comm").read_text().strip(): os.getpriority(os.PRIO_PROCESS, int(path.name))
            for path in Path(f"/proc/{pid}/task").iterdir()}


@pytest.mark.parametrize("chosen, drain", [(0, -10), (5, 5)])
def test_only_the_drain_thread_is_favoured(chosen, drain):
    recorder = spawn("nice", "-n", chosen - os.nice(0), RINGSIDE, "record", "--",
                     "sh", "-c", "nice; read line; true")
    assert recorder.stdout.readline() == f"{chosen}\n"
    wait_until(lambda: niceness(recorder.pid)["rs-drain"] == drain, "the drain thread to start")
    others = [(name, value) for pid in [recorder.pid, *children_of(recorder.pid)]
              for name, value in niceness(pid).items() if name != "rs-drain"]
    assert {value for _, value in others} == {chosen}, others
    finish(recorder)


def test_stalled_reader_costs_samples_and_never_holds_the_target():
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    script = f"{cc('app', 'main.c', 'tangle.c')} 6000 && touch finished"
    recorder = spawn(RINGSIDE, "record", "-F", 20000, "--memory=16M", "-o", "-", "sh", "-c", script,
                     stdout=writing)
    os.close(writing)
    with open(reading, "rb") as pipe:
        wait_until(lambda: Path("finished").exists() or recorder.poll(), "the target to finish")
        Path("ringside.trace").write_bytes(pipe.read())
    finish(recorder)
    trace = Trace().check()
    assert sum(cpu["queue_full"] for cpu in trace.info["cpus"]) > 0
    trace.expect(f"{MAIN};work(;left|;right){{40}}")
