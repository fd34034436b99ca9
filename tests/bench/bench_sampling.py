"""What a sample costs at 10 kHz, beside the timer alone, a frame-pointer profiler and perf."""
import json
from functools import partial
from pathlib import Path

from costs import compile_paths, measure

RATE = 10000
SECONDS = 10
ROUNDS = 3


def build_baseline(rig):
    flags = rig.call("make", "-s", "-C", rig.root, "print-bpf-flags").split()
    rig.call("clang", *flags, "-c", "tests/bench/programs/baseline.bpf.c",
             "-o", Path("baseline.bpf.o").resolve(), cwd=rig.root)
    return rig.compile("baseline", "bench/programs/baseline.c", "-lbpf")


def a_sample(nanoseconds):
    return nanoseconds / (RATE * SECONDS) / 1000


def ratios(ours, theirs):
    return [mine / other for mine, other in zip(ours, theirs)]


def against_the_baseline(rig, runs):
    ours, theirs = runs["ringside"], runs["frame pointers in BPF"]
    rig.median("BPF time a sample", [a_sample(run.bpf) for run in ours], "us")
    rig.median("recorder time a sample", [a_sample(run.steady) for run in ours], "us")
    rig.median("  with its start and its end", [a_sample(run.whole) for run in ours], "us")
    rig.median("the baseline, in all", [a_sample(run.bpf + run.whole) for run in theirs], "us")
    rig.median("BPF and recorder, against it", ratios([run.bpf + run.steady for run in ours],
                                                      [run.bpf + run.steady for run in theirs]),
               "x", at_most=1.5)
    rig.median("  with their starts and ends", ratios([run.bpf + run.whole for run in ours],
                                                      [run.bpf + run.whole for run in theirs]),
               "x", at_most=1.5)
    rig.median("recorder's peak memory and its maps", [run.memory / 2**20 for run in ours], "MiB",
               at_most=64)


def against_perf(rig, runs):
    idle = runs.pop("nothing")
    added = {name: [a_sample(run.interrupted - alone.interrupted + run.whole)
                    for run, alone in zip(each, idle)] for name, each in runs.items()}
    for name, values in added.items():
        rig.median(f"whole added CPU: {name}", values, "us")
    rig.median("  ringside, against perf -g", ratios(added["ringside"], added["perf -g"]), "x",
               at_most=1)


def run(rig):
    once = partial(measure, rig, SECONDS)
    plain = compile_paths(rig, "plain", "-fomit-frame-pointer")
    framed = compile_paths(rig, "framed", "-fno-omit-frame-pointer")
    baseline = build_baseline(rig)
    perf = [*rig.perf, "record", "-e", "cpu-clock", "-F", RATE, "-o", "perf.data"]
    with rig.started(baseline, "statistics"):
        runs = rig.interleave(ROUNDS, **{
            "nothing": partial(once, plain),
            "the timer alone": partial(once, plain, baseline, "do_nothing"),
            "frame pointers in BPF": partial(once, framed, baseline, "on_sample"),
            "ringside": partial(once, plain, rig.ringside, "record", "-F", RATE, "-p"),
            "perf -g": partial(once, framed, *perf, "-g", "-p"),
            "perf DWARF": partial(once, plain, *perf, "--call-graph", "dwarf", "-p"),
            "perf DWARF -z": partial(once, plain, *perf, "--call-graph", "dwarf", "-z", "-p"),
        })
    info = json.loads(rig.call(rig.ringside, "info", "--json"))
    stacks = rig.call(rig.ringside, "export", "--format", "folded").splitlines()
    rig.figure("lost", info["lost"], at_most=0,
               detail=f"of {info['samples']} samples with {len(stacks)} different stacks")
    against_the_baseline(rig, runs)
    against_perf(rig, runs)
