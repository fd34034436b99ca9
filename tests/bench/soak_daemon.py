"""Keeps a daemon busy for minutes, and fails unless what it holds is flat. See scripts/soak."""
import contextlib
import itertools
import os
import signal
import statistics
import sys
import tempfile
import time
from collections import namedtuple
from pathlib import Path

import footprint
from daemons import Daemon
from harness import cc, end_processes, finish, program, spawn
from rig import HERE, Rig
from traces import Trace

MIB = 1 << 20
BUDGET = 256 * MIB
PROCESSES_A_SECOND = 50
RETAINED = 8 * MIB
# Over the ten minutes between the quarters that are compared, this is 70 bytes a process.
FLAT = 2 * MIB

Reading = namedtuple("Reading", "memory resident maps rings descriptors threads")


def read(pid):
    # A ring that is mapped is also resident, so the sum errs on the high side.
    parts = (footprint.resident_size(pid), footprint.map_memory(pid),
             footprint.mapped_size(pid, "[perf_event]"))
    return Reading(sum(parts), *parts, len(footprint.descriptors(pid)), footprint.thread_count(pid))


def visits(daemon, resident):
    """What clients do, one thing at each step. Every round leaves the daemon as it found it."""
    def whole(path):
        assert Trace(path).info["closed"], path

    while True:
        reader = daemon.stream("host")
        stopped = daemon.stream("flight", path="stopped.trace")
        stopped.process.send_signal(signal.SIGSTOP)
        yield
        daemon.start("brief", "-p", resident, "--off-cpu")
        daemon.ctl("pause", "flight")
        daemon.ctl("unpause", "flight")
        yield
        daemon.ctl("suspend", "-p", resident, "-d", "100ms")
        daemon.ctl("snapshot", "-p", resident)
        daemon.ctl("set", "brief", "-F", 199)
        yield
        daemon.ctl("save", "flight", "--last=10s", "-o", "saved.trace")
        whole("saved.trace")
        daemon.stop("brief")
        yield
        reader.process.send_signal(signal.SIGINT)
        finish(reader.process)
        whole(reader.path)
        stopped.process.kill()
        finish(stopped.process, status=None)
        yield


def soak(daemon, seconds):
    """Returns a reading for each second, and the processes started a second."""
    resident = spawn(cc("game", "ping_pong.c"), 10**9, 5).pid
    retention = "--retain=2m", f"--retain-size={RETAINED}B"
    daemon.start("host", "-a", "-F", 99, "--off-cpu", "--rotate=10s", *retention)
    daemon.start("flight", "-a", "-F", 499, "--keep=1m", "--save-dir=saves", "--cool-down=30s",
                 *retention)
    churn = spawn(cc("churn", str(HERE / "programs/churn.c")), PROCESSES_A_SECOND, program())
    readings, began = [], time.monotonic()
    for second, _ in zip(itertools.count(1), visits(daemon, resident)):
        time.sleep(max(0, began + second - time.monotonic()))
        readings.append(now := read(daemon.pid))
        if second % 60 == 0:
            print(f"{second // 60:3} min: {now.memory / MIB:.1f} MiB = {now.resident / MIB:.1f} "
                  f"resident + {now.maps / MIB:.1f} maps + {now.rings / MIB:.1f} perf rings; "
                  f"{now.descriptors} descriptors, {now.threads} threads", flush=True)
        if time.monotonic() > began + seconds:
            break
    elapsed = time.monotonic() - began
    return readings, int(finish(churn).stdout) / elapsed


def judge(rig, readings, rate, status):
    def growth(field):
        """From the second quarter to the last. The first is for the caches to fill."""
        values, quarter = [getattr(each, field) for each in readings], len(readings) // 4
        return statistics.median(values[-quarter:]) - statistics.median(values[quarter:2 * quarter])

    rig.figure("new processes a second", rate, at_least=0.98 * PROCESSES_A_SECOND)
    rig.figure("peak memory, with maps and rings", max(each.memory for each in readings) / MIB,
               "MiB", at_most=BUDGET / MIB)
    rig.figure("its growth", growth("memory") / MIB, "MiB", at_most=FLAT / MIB)
    rig.figure("growth in descriptors", growth("descriptors"), at_most=8)
    rig.figure("growth in threads", growth("threads"), at_most=1)
    recordings = {each["name"]: each for each in status["recordings"]}
    for name in "host", "flight":
        each = recordings[name]
        assert each["state"] == "running", each
        rig.figure(f"samples that {name} lost", each["lost"], at_most=0,
                   detail=f"of {each['taken']}; {each['incomplete']} incomplete")
    rig.figure("files rotated", recordings["host"]["files"],
               at_least=recordings["host"]["elapsed_ns"] // 11e9)
    rig.figure("saves made unasked", recordings["flight"]["kept"]["saves"], at_least=1)
    for folder in "host", "saves":
        paths = list(Path(folder).iterdir())
        assert all(Trace(path).info["closed"] for path in paths)
        rig.figure(f"retained in {folder}/", sum(path.stat().st_size for path in paths) / MIB,
                   "MiB", at_most=RETAINED / MIB, detail=f"{len(paths)} files")


def main():
    if os.getpid() != 1:
        sys.exit("this records every process in its PID namespace: run scripts/soak")
    rig = Rig()
    with tempfile.TemporaryDirectory(prefix="ringside-") as folder, contextlib.ExitStack() as stack:
        os.chdir(folder)
        stack.callback(end_processes)
        with Daemon(f"--memory={BUDGET}") as daemon:
            readings, rate = soak(daemon, float(sys.argv[1]) * 60)
            status = daemon.status()
        judge(rig, readings, rate, status)
    print(f"{rig.missed} targets missed")
    return 1 if rig.missed else 0


if __name__ == "__main__":
    sys.exit(main())
