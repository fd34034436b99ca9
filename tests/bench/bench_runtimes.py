"""
What a sample of 50 frames costs in each runtime, BPF and recorder together: against a native one
and, for Python and Ruby, against their own profilers.
"""
import json
import os
import re
import signal
import statistics
import time
from functools import partial
from pathlib import Path

from costs import cpu_nanoseconds, on_cpu, sum_of
from harness import end_processes
from languages import all_versions
from runtimes import Language, Service, new_folder

RATE = 10000
# At which a profiler that reads from outside still keeps up.
PEERS_RATE = 199
FRAMES = 50
# Each workload has about this many frames of its own above and below those that it is asked for.
OWN_FRAMES = 5
WARM_SECONDS, SECONDS, PEERS_SECONDS = 2, 3, 20
ROUNDS = 3
# Its options, and the most that a sample may cost against one of its own.
PEERS = {"python": ("py-spy", ["--native", "--format", "raw", "--output"], 1),
         "ruby": ("rbspy", ["--silent", "--raw-file=raw", "--format=collapsed", "--file"], 0.2)}


def start(rig, language):
    """It is warm, and has the last CPU to itself. It chose its threads for all of them."""
    service = Service(language, "deep", 600_000, FRAMES - OWN_FRAMES)
    print(file=service.process.stdin, flush=True)
    time.sleep(WARM_SECONDS)
    rig.call("taskset", "-a", "-p", "-c", on_cpu(-1)[-1], service.pid)
    return service


def spent(process):
    return cpu_nanoseconds(process.pid) + sum_of("run_time_ns", process.pid)


def steady_cost(rig, language):
    """Microseconds a sample, once the recorder has met the code."""
    pid = start(rig, language).pid
    with rig.started(*on_cpu(0), rig.ringside, "record", "-F", RATE, "-p", pid) as process:
        time.sleep(WARM_SECONDS)
        before, worked = spent(process), cpu_nanoseconds(pid)
        time.sleep(SECONDS)
        cost, worked = spent(process) - before, cpu_nanoseconds(pid) - worked
        process.send_signal(signal.SIGINT)
        process.communicate()
    end_processes()
    info = json.loads(rig.call(rig.ringside, "info", "--json"))
    if info["lost"] + info["incomplete"] > info["samples"] / 100:
        raise RuntimeError(f"the samples of {language.command} were not whole: {info}")
    return cost / (worked / 1e9 * RATE) / 1000


def whole_cost(rig, language, *profiler):
    """Nanoseconds, start-up included."""
    pid = start(rig, language).pid
    with rig.started(*on_cpu(0), *profiler, pid) as process:
        time.sleep(PEERS_SECONDS)
        cost = spent(process)
        process.send_signal(signal.SIGINT)
        process.communicate()
    end_processes()
    return cost


def compare_with_peer(rig, name, language):
    peer, options, at_most = PEERS[name]
    program = rig.root / f"build/runtimes/{peer}/bin/{peer}"
    if not program.exists():
        rig.call("micromamba", "create", "-y", "-q", "-p", program.parents[1], "-c", "conda-forge",
                 peer)
    ours = whole_cost(rig, language, rig.ringside, "record", "-F", PEERS_RATE, "-p")
    samples = json.loads(rig.call(rig.ringside, "info", "--json"))["samples"]
    theirs = whole_cost(rig, language, "env", f"HOME={os.getcwd()}", program, "record", "--rate",
                        PEERS_RATE, *options, "peer.folded", "--pid")
    counts = re.findall(r" (\d+)$", Path("peer.folded").read_text(), re.MULTILINE)
    rig.ratio(f"{name}: a sample, start-up included", ours / samples / 1000,
              theirs / sum(map(int, counts)) / 1000, "us", at_most=at_most, peer=peer)


def run(rig):
    starts = all_versions("DEBIAN")
    native = Language(["./deep"], new_folder(rig.compile("deep", "bench/programs/deep.c")),
                      "", "", "")
    baseline = rig.compile("baseline", "bench/programs/baseline.c", "-lbpf")
    with rig.started(baseline, "statistics"):
        for name in rig.chosen(starts):
            language = starts[name]()
            costs = rig.interleave(ROUNDS, native=partial(steady_cost, rig, native),
                                   own=partial(steady_cost, rig, language))
            rig.ratio(f"{name}: a sample of {FRAMES} frames", statistics.median(costs["own"]),
                      statistics.median(costs["native"]), "us", at_most=3, peer="a native one")
            if name in PEERS:
                compare_with_peer(rig, name, language)
