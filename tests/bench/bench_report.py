"""How fast a large trace is reported, and in how much memory."""
import shutil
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


def five_minutes_of_a_day(rig):
    """They lie in two files. `perf` cannot be given such a day, so the peer is those two alone."""
    Path("day").mkdir()
    rig.call(rig.build("generate_trace"), "--day", "day")
    report = [rig.ringside, "report", "--from=14:27:30Z", "--to=14:32:30Z"]
    heading = rig.call(*report, "day").partition("\n\n")[0]
    assert f"{300 * 16 * 99:,} of {86400 * 16 * 99:,} samples" in heading, heading
    day = rig.seconds(*report, "day", runs=5)
    rig.figure("report: five minutes of a day", day, "s", at_most=1)
    two = rig.seconds(*report, *Path("day").glob("*T14[23]000Z-*"), runs=5)
    rig.ratio("report: the same, against its two files", day, two, "s", peer="those alone")
    rig.figure("export: the page of those five minutes",
               rig.seconds(rig.ringside, "export", *report[2:], "-o", "day.html", "day"), "s")
    shutil.rmtree("day")


def run(rig):
    five_minutes_of_a_day(rig)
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
