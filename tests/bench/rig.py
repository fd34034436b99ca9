"""Runs the benchmarks. Each bench_NAME.py has a `run(rig)`, called in an empty folder."""
import contextlib
import importlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


class Rig:
    root = ROOT
    ringside = os.path.abspath(os.environ.get("RINGSIDE", ROOT / "build" / "ringside"))
    # perf would otherwise fill ~/.debug.
    perf = ["perf", "--buildid-dir", "perf-cache"]

    def __init__(self):
        self.missed = 0
        self.part = ""

    def chosen(self, parts):
        """Those of a benchmark's parts that are to run: all, or the one after the colon."""
        if self.part and self.part not in parts:
            sys.exit(f"no part '{self.part}'; there are: {' '.join(parts)}")
        return [self.part] if self.part else list(parts)

    @staticmethod
    def call(*command, **options):
        done = subprocess.run([str(word) for word in command], text=True, errors="replace",
                              **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE,
                                 "stderr": subprocess.PIPE, "timeout": 600, **options})
        if done.returncode:
            raise RuntimeError(f"{command} exited with {done.returncode}: {done.stderr}")
        return done.stdout

    @staticmethod
    @contextlib.contextmanager
    def started(*command):
        with subprocess.Popen([str(word) for word in command], text=True, stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            try:
                yield process
            finally:
                process.kill()

    def compile(self, output, source, *flags):
        """`source` is relative to tests/."""
        self.call("gcc", "-O2", "-pthread", "-D_GNU_SOURCE", "-fno-optimize-sibling-calls",
                  ROOT / "tests" / source, *flags, "-o", output)
        return f"./{output}"

    def seconds(self, *command, runs=3):
        """The median time that the command takes."""
        def once():
            start = time.monotonic()
            self.call(*command, stdout=subprocess.DEVNULL)
            return time.monotonic() - start

        return statistics.median(once() for _ in range(runs))

    def build(self, tool):
        """One of the programs of bench.mk."""
        self.call("make", "-C", ROOT, f"build/{tool}")
        return ROOT / "build" / tool

    @staticmethod
    def interleave(rounds, **ways):
        """Calls each in turn, that many times, so that a busy minute falls on all alike."""
        results = {name: [] for name in ways}
        for _ in range(rounds):
            for name, way in ways.items():
                results[name].append(way())
        return results

    def median(self, name, values, unit="", **target):
        values = sorted(values)
        self.figure(name, statistics.median(values), unit, **target,
                    detail=f"from {values[0]:.3g} to {values[-1]:.3g}")

    def figure(self, name, value, unit="", at_most=None, at_least=None, detail=""):
        met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
        target = (f"<= {at_most:.4g}" if at_most is not None else
                  f">= {at_least:.4g}" if at_least is not None else "")
        verdict = ("ok" if met else "MISSED") if target else ""
        self.missed += not met
        print(f"{name:<44}{value:>10.4g} {unit:<7}{target:<10}{verdict:<8}{detail}", flush=True)

    def ratio(self, name, ours, peers, unit, at_most=None, peer="perf"):
        self.figure(name, ours / peers, "x", at_most,
                    detail=f"{ours:.4g} against {peers:.4g} {unit} for {peer}")


def main():
    known = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
    names = sys.argv[1:] or known
    wanted = {re.sub("^(programs|runtimes):.+", r"\1", name) for name in names}
    if wanted - set(known) or os.geteuid():
        print(f"usage: sudo scripts/bench [NAME...], of: {' '.join(known)} programs:PROGRAM "
              "runtimes:RUNTIME",
              file=sys.stderr)
        return 2
    rig = Rig()
    for name in names:
        print(f"== {name}", flush=True)
        module, _, rig.part = name.partition(":")
        with tempfile.TemporaryDirectory(prefix="ringside-") as folder:
            os.chdir(folder)
            importlib.import_module(f"bench_{module}").run(rig)
            os.chdir(ROOT)
    print(f"{rig.missed} targets missed")
    return 1 if rig.missed else 0


if __name__ == "__main__":
    sys.exit(main())
