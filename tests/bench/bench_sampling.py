"""What a sample costs at 10 kHz, against the least that a frame-pointer profiler could do."""
import json
import re
import signal
import time
from pathlib import Path

MILLISECONDS = 10000


def sum_of(field, pid):
    """Adds a field over the process's BPF programs or maps, each once."""
    texts = (path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir())
    found = {match.group(0): text for text in texts
             if "link_id" not in text and (match := re.search(r"(prog|map)_id:\s+\d+", text))}
    return sum(int(value) for text in found.values()
               for value in re.findall(rf"^{field}:\s+(\d+)", text, re.MULTILINE))


def cpu_nanoseconds(pid):
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def profile(rig, workload, *profiler):
    """Returns the BPF time, the CPU time from the profiler's start, its memory and its output."""
    with rig.started(workload) as target, rig.started(*profiler, target.pid) as process:
        time.sleep(0.7)
        print(MILLISECONDS, file=target.stdin, flush=True)
        target.stdout.readline()
        time.sleep(0.2)
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int(re.search(r"VmHWM:\s+(\d+)", status).group(1)) * 1024
        costs = sum_of("run_time_ns", process.pid), cpu_nanoseconds(process.pid)
        memory = peak + sum_of("memlock", process.pid)
        process.send_signal(signal.SIGINT)
        return *costs, memory, process.communicate()[0]


def run(rig):
    sources = "bench/programs/paths.c", rig.root / "tests/e2e/workloads/main.c"
    plain = rig.compile("plain", *sources, "-fomit-frame-pointer")
    framed = rig.compile("framed", *sources, "-fno-omit-frame-pointer")
    baseline = rig.compile("baseline", "bench/programs/baseline.c", "-lbpf")
    flags = rig.call("make", "-s", "-C", rig.root, "print-bpf-flags").split()
    rig.call("clang", *flags, "-c", "tests/bench/programs/baseline.bpf.c",
             "-o", Path("baseline.bpf.o").resolve(), cwd=rig.root)

    with rig.started(baseline, "statistics"):
        their_bpf, their_cpu, _, count = profile(rig, framed, baseline)
        bpf, cpu, memory, _ = profile(rig, plain, rig.ringside, "record", "-F", 10000, "-p")
    info = json.loads(rig.call(rig.ringside, "info", "--json"))
    stacks = rig.call(rig.ringside, "export", "--format", "folded").splitlines()
    samples = info["samples"]
    rig.figure("lost", info["lost"], at_most=0,
               detail=f"of {samples} samples with {len(stacks)} different stacks")
    rig.figure("BPF time a sample", bpf / samples / 1000, "us")
    rig.figure("recorder CPU time a sample, with start-up", cpu / samples / 1000, "us")
    rig.ratio("both", (bpf + cpu) / samples / 1000, (their_bpf + their_cpu) / int(count) / 1000,
              "us", at_most=3, peer="frame pointers")
    rig.figure("recorder's peak memory and its maps", memory / 2**20, "MiB", at_most=64)
