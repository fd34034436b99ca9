"""What a snapshot costs its target, against gdb; and what --off-cpu costs, against perf."""
import json
import statistics
import time
from pathlib import Path

RUNS = 5
ROUND_TRIPS = 100000


def disturbance(rig, crowd, command):
    """Returns the EINTRs caused, the busy thread's longest stall, and the command's own time."""
    with rig.started(*crowd) as target:
        def ask():
            print(file=target.stdin, flush=True)
            return json.loads(target.stdout.readline())

        target.stdout.readline()
        time.sleep(0.2)
        ask()
        seconds = rig.seconds(*command, target.pid, runs=1)
        time.sleep(0.1)
        seen = ask()
        names = [path.read_text() for path in Path(f"/proc/{target.pid}/task").glob("*/comm")]
        return (seen["interrupted"] + names.count("interrupted\n"), seen["longest_stop"] / 1e6,
                seconds)


def snapshots(rig, label, crowd, stall_share):
    tools = {
        "ours": [rig.ringside, "snapshot", "-p"],
        "gdb": ["timeout", "-s", "KILL", 300, "gdb", "-nx", "-batch", "-ex", "thread apply all bt",
                "-iex", "set debuginfod enabled off", "-p"],
    }
    runs = {name: [disturbance(rig, crowd, command) for _ in range(RUNS)]
            for name, command in tools.items()}
    ours, gdb = ([statistics.median(column) for column in zip(*runs[name])] for name in tools)
    rig.figure(f"{label}: EINTRs", max(run[0] for run in runs["ours"]), at_most=0,
               detail=f"against {gdb[0]} for gdb")
    rig.ratio(f"{label}: the busy thread's stall", ours[1], gdb[1], "ms", stall_share, "gdb")
    rig.ratio(f"{label}: time in all", ours[2], gdb[2], "s", 1, "gdb")


def ping_pong(rig):
    # On one CPU, so that the time is the switches' own and not that of waking an idle CPU.
    game = ["taskset", "-c", 0, rig.compile("ping_pong", "e2e/workloads/ping_pong.c"), ROUND_TRIPS]
    tools = [[], [rig.ringside, "record", "--off-cpu", "--"],
             [*rig.perf, "record", "-e", "context-switches", "-c", 1, "--call-graph", "dwarf",
              "-o", "/dev/null", "--"]]
    runs = [[json.loads(rig.call(*tool, *game))["playing"] / ROUND_TRIPS / 1000 for tool in tools]
            for _ in range(RUNS)]
    alone, ours, perf = (statistics.median(column) for column in zip(*runs))
    rig.figure("ping-pong: a round trip alone", alone, "us")
    rig.ratio("ping-pong: time added by --off-cpu", ours - alone, perf - alone, "us", 1 / 2)


def run(rig):
    source = "e2e/workloads/crowd.c"
    snapshots(rig, "200 asleep", [rig.compile("crowd", source), "epoll", 200], 1 / 50)
    waking = rig.compile("waking", source, rig.root / "tests/e2e/workloads/wakers.c")
    snapshots(rig, "2,000 waking", [waking, "epoll", 0], 1 / 100)
    ping_pong(rig)
