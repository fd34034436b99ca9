"""-p takes a server's whole tree of processes, or with --no-inherit only those that it names."""
import os
import re

import pytest

from daemons import Daemon
from harness import RINGSIDE, Worker, children_of, finish, program, ringside, run, spawn, wait_until
from test_targets import busy_neighbour, pids
from traces import Recorder, Trace, record


def master(worker_prefix="", prefix=()):
    """A shell with a busy child and grandchild. It runs `late` for each line of its input."""
    for leaf in "child", "grandchild", "late":
        program(output=leaf, leaf=leaf)
    shell = spawn(*prefix, "sh", "-c", f"""
        {worker_prefix} ./child 60000 &
        sh -c '{worker_prefix} ./grandchild 60000; true' &
        while read line; do ./late 150 --password=secret; echo done; done""")
    wait_until(lambda: len(children_of(shell.pid)) == 2 and children_of(children_of(shell.pid)[1]),
               "the workers")
    return shell


def run_late(shell):
    print(file=shell.stdin, flush=True)
    assert shell.stdout.readline() == "done\n"


def leaves(trace):
    return {leaf for leaf in ("child", "grandchild", "late", "bystander") if trace.within(leaf)}


def test_old_and_new_descendants():
    shell = master()
    busy_neighbour()
    recorder = Recorder("-p", shell.pid)
    run_late(shell)
    trace = recorder.stop()
    trace.expect_work("child", "grandchild", "late")
    assert leaves(trace) == {"child", "grandchild", "late"}


def test_workers_pinned_where_their_master_is_not():
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    shell = master(f"taskset -c {cpus[1]}", ["taskset", "-c", cpus[0]])
    record("-p", shell.pid, "-d", "1s").expect_work("child", "grandchild")


def test_no_inherit_gives_the_named_processes_alone():
    shell = master()
    child = children_of(shell.pid)[0]
    recorder = Recorder("-p", f"{shell.pid},{child}", "--no-inherit")
    run_late(shell)
    trace = recorder.stop()
    assert leaves(trace) == {"child"}
    assert {event["pid"] for event in trace.records if "pid" in event} <= {shell.pid, child}


def test_no_inherit_with_a_command():
    program(output="late", leaf="late")
    trace = record("--no-inherit", "sh", "-c", f"./late 100; exec {program()} 150")
    trace.expect_work()
    assert not trace.within("late")


def test_no_inherit_needs_processes():
    assert "--no-inherit" in ringside("record", "-a", "--no-inherit", status=2).stderr


def test_recordings_of_a_daemon_inherit_apart(daemon):
    shell = master()
    daemon.ctl("start", "tree", "-p", shell.pid)
    daemon.ctl("start", "alone", "-p", shell.pid, "--no-inherit")
    run_late(shell)
    daemon.ctl("stop", "tree")
    daemon.ctl("stop", "alone")
    assert leaves(Trace("tree.trace").check()) == {"child", "grandchild", "late"}
    assert pids(Trace("alone.trace").check().samples) <= {shell.pid}


def test_a_daemon_takes_unquoted_lists():
    first, second = (Worker(program()) for _ in range(2))
    with Daemon("-p", first.pid, second.pid) as daemon:
        daemon.ctl("start", "-p", first.pid, second.pid, "other")
        assert {recording["target"] for recording in daemon.status()["recordings"]} == {
            f"process {first.pid},{second.pid}"}
        assert "one process" in daemon.ctl("snapshot", "-p", f"{first.pid} {second.pid}",
                                           status=2).stderr


def test_the_recorder_leaves_itself_out():
    result = run("sh", "-c", f'{program()} 600 & "$0" record -q -p $$ -d 0.5 & echo $!; wait',
                 RINGSIDE)
    trace = Trace().check()
    trace.expect_work()
    assert int(result.stdout) not in pids(trace.samples) | pids(trace.of_type("process"))


def test_lists_as_tools_print_them():
    first, second = (Worker(program(output=f"app-{os.getpid()}")) for _ in range(2))
    both = f"{first.pid},{second.pid}"
    listings = [run(*tool).stdout for tool in (["pidof", f"app-{os.getpid()}"],
                                               ["pgrep", "-x", f"app-{os.getpid()}"],
                                               ["ps", "-o", "pid", "-p", both])]
    for words in [*([text] for text in listings), listings[0].split(),
                  [f"{first.pid},", second.pid], [first.pid, "-p", both]]:
        target = record("-d", "10ms", "-p", *words).info["target"]
        assert sorted(map(int, re.findall(r"\d+", target))) == sorted([first.pid, second.pid])
    assert "no PID" in ringside("record", "-p", "", status=2).stderr
    for command in ["snapshot"], ["suspend", "-d", "1ms"], ["doctor"]:
        finish(spawn(RINGSIDE, *command, "-p", f"  {first.pid}\n"))
        assert "one process" in ringside(*command, "-p", listings[1], status=2).stderr
