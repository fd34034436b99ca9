"""Many sources, CPUs, processes and stacks, a large library, and a long recording."""
import contextlib
import glob
import json
import signal
import time
from functools import partial

from costs import compile_paths, cpu_nanoseconds, cpu_to_the_end, measure, on_cpu, work

ROUNDS = 3
SIMULATED_SECONDS = 10


def tenfold(rig, name, runs, value, at_most=10):
    rig.median(name, [value(many) / value(few) for few, many in zip(runs["few"], runs["many"])],
               "x", at_most=at_most)


def merging(rig):
    def rate(sources):
        return float(rig.call(rig.build("merge_records"), sources)) / 1e6

    runs = rig.interleave(5, few=partial(rate, 8), many=partial(rate, 256))
    rig.median("merge: records a second from 8 sources", runs["few"], "million", at_least=20)
    rig.median("  from 256", runs["many"], "million")
    rig.median("  against 8", [many / few for few, many in zip(runs["few"], runs["many"])], "x",
               at_least=1 / 3)


def many_cpus(rig, workload):
    """All of the recorder's threads share one CPU."""
    record = [*on_cpu(0), rig.build("many_cpus"), "record", "-p"]
    with rig.started(*on_cpu(-1), workload) as target, rig.started(*record, target.pid) as recorder:
        work(target, 6)  # for the samples that the simulated CPUs repeat
        start, before = time.monotonic(), cpu_nanoseconds(recorder.pid)
        work(target, SIMULATED_SECONDS)
        share = (cpu_nanoseconds(recorder.pid) - before) / 1e9 / (time.monotonic() - start)
        recorder.send_signal(signal.SIGINT)
        recorder.wait()
    info = json.loads(rig.call(rig.ringside, "info", "--json"))
    rig.figure("256 CPUs at 999 Hz: samples", info["samples"] / 1e6, "million",
               at_least=256 * 999 * SIMULATED_SECONDS / 1e6)
    rig.figure("  lost", info["lost"], at_most=0)
    rig.figure("  the recorder's share of one CPU", share * 100, "%", at_most=100)


def attach(rig, pids):
    """Returns the seconds to the first sample, and the recorder's CPU time."""
    start = time.monotonic()
    with rig.started(rig.ringside, "record", "-d", 0.3, "-p", ",".join(map(str, pids))) as recorder:
        cpu = cpu_to_the_end(recorder)
    records = map(json.loads, rig.call(rig.ringside, "dump").splitlines())
    return next(each["time"] for each in records if each["type"] == "sample") / 1e9 - start, cpu


def many_processes(rig, workload):
    with contextlib.ExitStack() as stack:
        targets = [stack.enter_context(rig.started(workload)) for _ in range(500)]
        print(60000, file=targets[0].stdin, flush=True)
        pids = [target.pid for target in targets]
        runs = rig.interleave(5, few=partial(attach, rig, pids[:50]),
                              many=partial(attach, rig, pids))
    rig.median("500 processes: to the first sample", [run[0] for run in runs["many"]], "s",
               at_most=0.5)
    tenfold(rig, "ten times the processes: CPU time", runs, lambda run: run[1])


def large_library(rig):
    library = max(glob.glob("/usr/lib/*/libLLVM*.so.1*"))
    runs = [rig.call(rig.build("compile_table"), library).split() for _ in range(5)]
    rig.median("libLLVM: building its table", [float(run[0]) for run in runs], "s", at_most=0.3)
    rows, size = map(int, runs[0][1:])
    rig.figure("  a row", size / rows, "bytes", at_most=8, detail=f"{rows} rows")


def longer_and_wider(rig, workload):
    def once(seconds, program):
        return measure(rig, seconds, program, rig.ringside, "record", "-F", 10000, "-p")

    runs = rig.interleave(ROUNDS, few=partial(once, 4, workload), many=partial(once, 40, workload))
    tenfold(rig, "ten times the duration: CPU time", runs, lambda run: run.whole)
    tenfold(rig, "  memory", runs, lambda run: run.memory, at_most=1.02)
    wide = compile_paths(rig, "wide", "-DPATHS=40960")
    runs = rig.interleave(ROUNDS, few=partial(once, 8, workload), many=partial(once, 8, wide))
    tenfold(rig, "ten times the stacks: CPU time", runs, lambda run: run.whole)


def run(rig):
    workload = compile_paths(rig, "paths")
    merging(rig)
    many_cpus(rig, workload)
    many_processes(rig, workload)
    large_library(rig)
    longer_and_wider(rig, workload)
