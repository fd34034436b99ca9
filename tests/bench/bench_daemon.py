"""What a daemon that is left on costs: its share of one CPU at 99 Hz, with two CPUs busy."""
import contextlib
import os
import time

from costs import sum_of
from daemons import Daemon
from footprint import cpu_time

WARM_UP, SECONDS = 3, 30


def measure(daemon):
    """Returns the daemon's share and its BPF programs', in percent, and the samples a second."""
    def totals():
        taken = sum(each["taken"] for each in daemon.status()["recordings"])
        return time.monotonic_ns(), cpu_time(daemon.pid), sum_of("run_time_ns", daemon.pid), taken

    time.sleep(WARM_UP)
    before = totals()
    time.sleep(SECONDS)
    elapsed, cpu, bpf, taken = (now - then for now, then in zip(totals(), before))
    return 100 * cpu / elapsed, 100 * bpf / elapsed, taken / elapsed * 1e9


def run(rig):
    workload = rig.compile("paths", "bench/programs/paths.c",
                           rig.root / "tests/e2e/workloads/main.c", "-fomit-frame-pointer")
    baseline = rig.compile("baseline", "bench/programs/baseline.c", "-lbpf")
    with Daemon() as daemon, rig.started(baseline, "statistics"), contextlib.ExitStack() as stack:
        rig.figure("with no recording", measure(daemon)[0], "% CPU")
        targets = [stack.enter_context(rig.started("taskset", "-c", cpu, workload, 3_600_000))
                   for cpu in sorted(os.sched_getaffinity(0))[:2]]
        for name, options in ("to a file", []), ("with --keep and --rotate",
                                                 ["--keep=5m", "--rotate=10s"]):
            daemon.start("web", "-F", 99, *(f"--pid={target.pid}" for target in targets), *options)
            cpu, bpf, rate = measure(daemon)
            rig.figure(f"99 Hz {name}", cpu, "% CPU", at_most=0.5,
                       detail=f"and {bpf:.2g}% in BPF")
            rig.figure("  samples a second", rate, at_least=0.95 * 2 * 99)
            daemon.ctl("stop", "web")
