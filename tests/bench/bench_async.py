"""What libringside's hooks cost, against a clock read and a uprobe; and a flood of events."""
import json
import resource

RATE = 2_000_000
SECONDS = 5
MIXES = "requests", "switches"


def numbers(text):
    return [float(word) for word in text.split()]


def costs(rig, program):
    [uprobe] = numbers(rig.call(program, "uprobe"))
    for mix in MIXES:
        idle, _ = numbers(rig.call(program, "cost", mix))
        rig.figure(f"{mix}: a hook with no recorder", idle, "ns", at_most=2)
        event, clock = numbers(rig.call(rig.ringside, "record", "--async", "-F", 99, "--",
                                        program, "cost", mix))
        # A hook that finds its ring full is cheaper.
        assert json.loads(rig.call(rig.ringside, "info", "--json"))["task_events_lost"] == 0
        rig.figure(f"{mix}: an event, less a clock read", event - clock, "ns", at_most=15,
                   detail=f"{event:.4g} less {clock:.4g} ns")
        rig.ratio(f"{mix}: an event, against a uprobe", event, uprobe, "ns", 1 / 30, "a uprobe")


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def flood(rig, program, mix):
    before = cpu_of_children()
    made, rate = numbers(rig.call(rig.ringside, "record", "--async", "--",
                                  program, "flood", mix, RATE, SECONDS))
    cpu = cpu_of_children() - before
    info = json.loads(rig.call(rig.ringside, "info", "--json"))
    rig.figure(f"{mix}: events a second", rate, at_least=RATE * 0.995)
    rig.figure(f"{mix}: events lost", max(made - info["task_events"], 0) + info["lost_events"],
               at_most=0, detail=f"of {made:.0f}")
    rig.figure(f"{mix}: on disk", info["bytes"] / made, "bytes", at_most=6)
    rig.figure(f"{mix}: CPU time of both sides", cpu / made * 1e9, "ns")


def run(rig):
    program = rig.compile("tasks", "bench/programs/tasks.c", f"-I{rig.root}/include",
                          rig.root / "build/libringside.a")
    costs(rig, program)
    for mix in MIXES:
        flood(rig, program, mix)
