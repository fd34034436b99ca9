"""What a profiler costs while it samples the `paths` workload, each of the two on its own CPU."""
import ctypes
import os
import re
import signal
import time
from dataclasses import dataclass
from pathlib import Path

SETTLING_SECONDS = 1.5


@dataclass
class Costs:
    """Times are in nanoseconds."""
    interrupted: int  # as the workload saw it
    bpf: int = 0  # part of that; 0 unless the kernel's statistics are on
    steady: int = 0  # the profiler's CPU time while the workload ran
    whole: int = 0  # and from its start to its end
    memory: int = 0


def sum_of(field, pid):
    """Adds a field over the process's BPF programs or maps, each once."""
    texts = (path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir())
    found = {match.group(0): text for text in texts
             if "link_id" not in text and (match := re.search(r"(prog|map)_id:\s+\d+", text))}
    return sum(int(value) for text in found.values()
               for value in re.findall(rf"^{field}:\s+(\d+)", text, re.MULTILINE))


def workers_of(pid):
    """Ringside's workers are in a child, which shares its memory."""
    return [int(child) for path in Path(f"/proc/{pid}/task").glob("*/children")
            for child in path.read_text().split()
            if Path(f"/proc/{child}/comm").read_text() == "rs-workers\n"]


def cpu_nanoseconds(pid):
    """By each process's clock, which keeps the time of threads that have ended."""
    total = 0
    for each in pid, *workers_of(pid):
        clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(each, ctypes.byref(clock)) == 0
        total += time.clock_gettime_ns(clock.value)
    return total


def peak_bytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def cpu_to_the_end(process):
    """Waits for it, and returns the nanoseconds that it and its children took."""
    usage = os.wait4(process.pid, 0)[2]
    process.returncode = 0
    return int((usage.ru_utime + usage.ru_stime) * 1e9)


def compile_paths(rig, output, *flags):
    return rig.compile(output, "bench/programs/paths.c", rig.root / "tests/e2e/workloads/main.c",
                       *flags)


def on_cpu(index):
    return ["taskset", "-c", sorted(os.sched_getaffinity(0))[index]]


def work(target, seconds):
    print(int(seconds * 1000), file=target.stdin, flush=True)
    return int(target.stdout.readline().split()[0])


def measure(rig, seconds, workload, *profiler):
    """The profiler's last argument will be the workload's PID."""
    with rig.started(*on_cpu(-1), workload) as target:
        if not profiler:
            return Costs(work(target, seconds))
        time.sleep(0.1)
        with rig.started(*on_cpu(0), *profiler, target.pid) as process:
            time.sleep(SETTLING_SECONDS)
            before = cpu_nanoseconds(process.pid)
            costs = Costs(work(target, seconds))
            time.sleep(0.2)
            costs.steady = cpu_nanoseconds(process.pid) - before
            costs.bpf = sum_of("run_time_ns", process.pid)
            costs.memory = peak_bytes(process.pid) + sum_of("memlock", process.pid)
            process.send_signal(signal.SIGINT)
            costs.whole = cpu_to_the_end(process)
            return costs
