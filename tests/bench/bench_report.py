"""How fast a large trace is reported, and in how much memory."""
from pathlib import Path

SAMPLES = 10_000_000
STACKS = 100_000


def generate(rig, path, samples=SAMPLES, stacks=STACKS):
    rig.call(rig.build("generate_trace"), path, samples, stacks)
    return path


def peak_mib(rig, *command):
    # Through GNU time: a direct child would start with this interpreter's own peak.
    rig.call("time", "--format=%M", "--output=peak", *command)
    return int(Path("peak").read_text()) / 1024


def run(rig):
    report = [rig.ringside, "report"]
    large, short = generate(rig, "large.trace"), generate(rig, "short.trace", SAMPLES // 10)
    for view in [], ["--tree"]:
        rig.figure(f"{' '.join(['report', *view])}: samples a second",
                   SAMPLES / rig.seconds(*report, *view, large) / 1e6, "million", at_least=5)
    peak, fewer = peak_mib(rig, *report, large), peak_mib(rig, *report, short)
    rig.figure("report: memory for ten times the samples", peak / fewer, "x", at_most=1.1,
               detail=f"{peak:.1f} against {fewer:.1f} MiB")
    narrow = generate(rig, "narrow.trace", stacks=STACKS // 10)
    rig.figure("report: memory for a tenth of the stacks", peak_mib(rig, *report, narrow), "MiB")
