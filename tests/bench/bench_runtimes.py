"""The CPU time that a sample of Python costs, against py-spy's with native frames."""
import json
import re
import signal
import time
from pathlib import Path

from costs import cpu_nanoseconds, sum_of

RATE = 199
MILLISECONDS = 20000


def profile(rig, *profiler):
    """Returns the profiler's BPF and CPU time, start-up included."""
    script = rig.root / "tests/e2e/workloads/runtimes/chain.py"
    with rig.started("/usr/bin/python3", script, "sort", MILLISECONDS) as target:
        target.stdout.readline()
        with rig.started(*profiler, target.pid) as process:
            time.sleep(0.7)
            print(file=target.stdin, flush=True)
            target.stdout.readline()
            cost = cpu_nanoseconds(process.pid)
            if profiler[0] == rig.ringside:
                cost += sum_of("run_time_ns", process.pid)
            process.send_signal(signal.SIGINT)
            process.communicate()
            return cost


def run(rig):
    spy = rig.root / "build/runtimes/py-spy/bin/py-spy"
    if not spy.exists():
        rig.call("micromamba", "create", "-y", "-q", "-p", spy.parents[1], "-c", "conda-forge",
                 "py-spy")
    baseline = rig.compile("baseline", "bench/programs/baseline.c", "-lbpf")
    with rig.started(baseline, "statistics"):
        ours = profile(rig, rig.ringside, "record", "-F", RATE, "-p")
    samples = json.loads(rig.call(rig.ringside, "info", "--json"))["samples"]
    theirs = profile(rig, spy, "record", "--native", "--rate", RATE, "--format", "raw", "--output",
                     "spy.folded", "--pid")
    counts = re.findall(r" (\d+)$", Path("spy.folded").read_text(), re.MULTILINE)
    rig.ratio("Python: CPU time a sample", ours / samples / 1000,
              theirs / sum(map(int, counts)) / 1000,
              "us", at_most=1, peer="py-spy --native")
