"""Under pressure the trace stays in order, counts what it lost, and is right afterwards."""
import fcntl
import os
from pathlib import Path

from counters import expect_all_counted, kernel_counters, let_sleep
from harness import RINGSIDE, Worker, cc, finish, library, program, spawn, stopped, wait_until
from traces import INCOMPLETE, MAIN, Recorder, Trace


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


def test_lost_mapping_events_give_no_wrong_names(unwind):
    libraries = library("a.so", leaf="alpha"), library("b.so", "-DLOCALS=112", leaf="omega")
    gate = spawn("sh", "-c", 'read line; exec "$@"', "-", cc("app", "flood.c"), 200, *libraries)
    recorder = Recorder(unwind, "-p", gate.pid)

    def advance():
        print(file=gate.stdin, flush=True)
        return gate.stdout.readline()

    assert advance() == "done\n"
    recorder.wait_for("alpha")
    with stopped(recorder.process.pid):
        assert advance() == "done\n"
    advance()
    trace = recorder.finish()
    assert trace.of_type("lost_events")
    assert "loss" in {rundown["reason"] for rundown in trace.of_type("rundown")}
    cut = f"{INCOMPLETE}(;work)?"
    trace.expect(f"{MAIN};call_first;work", "alpha", or_else=cut, share=0.9)
    trace.expect(f"{MAIN};call_second;work", "omega", or_else=cut, share=0.5)
    assert trace.within("alpha")[-1]["time"] < trace.within("call_second")[0]["time"]
    # Even with no callers to betray it, the old name must not outlast the old library.
    assert len(trace.within("alpha")) < 1.5 * 200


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
