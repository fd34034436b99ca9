"""How fast a large trace is reported, and in how much memory."""
import os
import subprocess

SAMPLES = 10_000_000
STACKS = 100_000


def generate(rig, path, samples=SAMPLES, stacks=STACKS):
    rig.call("make", "-C", rig.root, "build/generate_trace")
    rig.call(rig.root / "build/generate_trace", path, samples, stacks)
    return path


def peak_mib(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return usage.ru_maxrss / 1024


def run(rig):
    report = [rig.ringside, "report"]
    large, short = generate(rig, "large.trace"), generate(rig, "short.trace", SAMPLES // 10)
    for view in [], ["--tree"]:
        rig.figure(f"{' '.join(['report', *view])}: samples a second",
                   SAMPLES / rig.seconds(*report, *view, large) / 1e6, "million", at_least=5)
    peak, fewer = peak_mib(*report, large), peak_mib(*report, short)
    rig.figure("report: memory for ten times the samples", peak / fewer, "x", at_most=1.1,
               detail=f"{peak:.1f} against {fewer:.1f} MiB")
    rig.figure("report: memory for a tenth of the stacks",
               peak_mib(*report, generate(rig, "narrow.trace", stacks=STACKS // 10)), "MiB")
