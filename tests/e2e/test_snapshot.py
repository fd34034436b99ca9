"""A snapshot shows every thread at one instant, and leaves the process as it was."""
import fcntl
import json
import os
import re
import signal
from collections import Counter
from pathlib import Path

import pytest

from crowd import Crowd, is_free, named, snapshot, states, with_wakers
from harness import (RINGSIDE, STRACE, after_mounting, cc, finish, library, need, only_child,
                     ringside, run, spawn, wait_until)
from traces import CANCELLABLE, MAIN, THREAD, Trace, user_part


def path_of(thread):
    return ";".join(user_part(thread))


def test_sleepers_are_read_in_place():
    def outside_system_calls():
        """A thread that has lost its CPU inside one is read in place, as a sleeper is."""
        taken = snapshot(crowd.pid)
        return None if "getrusage" in path_of(named(taken, "busy")[0]) else taken

    crowd = Crowd("epoll", 200, asleep=201)
    crowd.expect_running()
    taken = wait_until(outside_system_calls, "the busy thread's own code")
    assert taken["pid"] == crowd.pid and taken["exact"] and taken["paused_ns"] > 0
    assert len(named(taken, "idle")) == 200
    for thread in named(taken, "idle"):
        assert (thread["state"], thread["syscall"]) == ("sleeping", "epoll_wait")
        assert re.fullmatch(f"{THREAD};idle;wait_for_events;epoll_wait{CANCELLABLE}",
                            path_of(thread))
        assert any("epoll" in frame and frame.endswith("_[k]") for frame in thread["stack"])
    [busy] = named(taken, "busy")
    assert (busy["state"], busy["syscall"]) == ("running", None)
    assert re.match(f"{THREAD};busy", ";".join(busy["stack"]))
    assert busy["stack"] == user_part(busy)
    crowd.expect_running()
    assert crowd.counts()["interrupted"] == 0


def test_nothing_is_stopped_if_nothing_runs():
    crowd = Crowd("quiet", 3, asleep=4)
    assert snapshot(crowd.pid)["paused_ns"] == 0


def test_a_librarys_symbols_are_read_once_for_all_frames():
    need("strace")
    crowd = Crowd("epoll", 20, asleep=21)
    run(*STRACE, "-f", "-e", "trace=openat", "-e", "status=successful", "-o", "calls",
        RINGSIDE, "snapshot", "-p", crowd.pid)
    opened = Counter(re.findall(r'"(/usr/lib/debug/[^"]*)"', Path("calls").read_text()))
    # libc's is looked at once for unwind data, and once for symbols.
    assert 1 <= max(opened.values()) <= 2


def test_stacks_agree_with_gdb():
    need("gdb")
    # Without debug files gdb adds no inlined or tail-call frames, and has the symbols that we have.
    hidden = after_mounting("mount -t tmpfs none /usr/lib/debug")
    crowd = Crowd("epoll", 200, asleep=201, prefix=hidden)
    taken = json.loads(run(*hidden, RINGSIDE, "snapshot", "--json", "-p", crowd.pid).stdout)
    text = run(*hidden, "timeout", "-s", "KILL", 80, "gdb", "-nx", "-batch", "-p", crowd.pid,
               "-iex", "set debuginfod enabled off", "-ex", "set backtrace past-main",
               "-ex", "thread apply all bt").stdout
    theirs = {int(tid): re.findall(r"^#\d+ +(?:0x\w+ in )?(\S+)", frames, re.M)[::-1]
              for tid, frames in re.findall(r"^Thread .*LWP (\d+).*\n((?:#.*\n)+)", text, re.M)}
    ours = {thread["tid"]: [re.sub(r".*\+0x.*", "??", name) for name in user_part(thread)]
            for thread in taken["threads"]}
    [busy] = named(taken, "busy")
    assert ours.pop(busy["tid"])[:3] == theirs.pop(busy["tid"])[:3]
    assert len(ours) == 201 and ours == theirs


@pytest.mark.parametrize("without", ["", "process-iterator"], ids=["full", "basic"])
def test_sleepers_that_keep_waking_are_not_stopped(without, monkeypatch):
    monkeypatch.setenv("RINGSIDE_WITHOUT", without)
    # The basic tier passes over other processes' threads too.
    spawn(cc("others", "crowd.c"), "quiet", 5000 if without else 0).stdout.readline()
    crowd = Crowd("epoll", 0, wakers=2000)
    for _ in range(3):
        taken = snapshot(crowd.pid)
        assert taken["exact"] and len(taken["threads"]) == 2002
        for thread in named(taken, "waker"):
            assert re.match(f"{THREAD};waker", path_of(thread))
    assert not named(snapshot(crowd.pid), "interrupted")


@pytest.mark.parametrize("scene", ["churn", "jit"])
def test_new_threads_and_changing_code_disturb_no_sleeper(scene):
    crowd = Crowd(scene, 2, wakers=2000)
    for _ in range(4):
        taken = snapshot(crowd.pid)
        assert taken["exact"] and not named(taken, "interrupted")
        assert all(re.match(f"{THREAD};waker", path_of(thread)) for thread in named(taken, "waker"))


def test_a_thread_that_is_stopped_as_it_enters_a_wait_gets_no_eintr():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    process = spawn(cc("app", "impatient.c"))
    assert process.stdout.readline() == "ready\n"
    for _ in range(8):
        wait_until(lambda: snapshot(process.pid)["paused_ns"], "a thread that has to be stopped")
    wait_until(lambda: is_free(process.pid), "the release")
    assert process.poll() is None, process.stderr.read()


@pytest.mark.parametrize("wakers, without", [(0, ""), (500, ""), (500, "process-iterator")])
def test_a_token_is_seen_with_exactly_one_thread(wakers, without, monkeypatch):
    monkeypatch.setenv("RINGSIDE_WITHOUT", without)
    players = 8
    crowd = Crowd("token", players, wakers=wakers)
    seen = set()
    for _ in range(40):
        taken = snapshot(crowd.pid)
        assert taken["exact"]
        stacks = [named(taken, f"player {i}")[0]["stack"] for i in range(players)]
        inside = [i for i in range(players) if "turn" in stacks[i]]
        [holder] = [i for i in inside if "giving" not in stacks[i]] or inside
        assert set(inside) <= {holder, (holder - 1) % players}
        seen.add(holder)
    assert len(seen) > 1
    crowd.expect_running()


def stuck_threads(kind, *prefix):
    process = spawn(*prefix, cc("locks", "locks.c"), kind)
    assert process.stdout.readline() == "ready\n"
    pid = process.pid
    if prefix:
        pid = only_child(pid)
    wait_until(lambda: states(pid) == ["S"] * 8, "the threads to get stuck")
    return pid


def expect_locks(taken):
    by_name = {thread["name"]: thread for thread in taken["threads"]}
    ring = [by_name[f"ring {i}"]["tid"] for i in range(3)]
    assert taken["deadlocks"] == [ring]
    for name, holder in ("ring 0", 1), ("ring 1", 2), ("ring 2", 0), ("queued", 0):
        assert by_name[name]["syscall"] == "futex"
        assert by_name[name]["mutex"]["holder"] == ring[holder]
    assert by_name["left"]["mutex"]["holder_found"] is False
    assert [by_name[name]["mutex"] for name in ("signalled", "posted", "joiner")] == [None] * 3


@pytest.mark.parametrize("kind", ["plain", "timed", "recursive", "robust", "inherit"])
def test_mutex_holders_and_deadlock(kind):
    pid = stuck_threads(kind)
    expect_locks(snapshot(pid))
    text = ringside("snapshot", "-p", pid).stdout
    assert text.count("DEADLOCK") == 1
    assert re.search(r'"ring 2" waits for mutex 0x\w+, held by \d+ "ring 0"', text)


def test_a_deadlock_among_many_threads():
    process = spawn(cc("locks", "locks.c", *with_wakers(1000)), "plain")
    assert process.stdout.readline() == "ready\n"
    wait_until(lambda: states(process.pid) == ["S"] * 1008, "the threads to get stuck")
    expect_locks(snapshot(process.pid))


def test_mutex_holders_in_another_pid_namespace():
    expect_locks(snapshot(stuck_threads("plain", "unshare", "--pid", "--fork", "--kill-child")))


def test_equal_stacks_are_grouped():
    text = ringside("snapshot", "-p", Crowd("quiet", 50, asleep=51).pid).stdout
    assert "50 threads sleeping in epoll_wait" in text and text.count("wait_for_events") == 1


def test_trace_is_read_by_the_exporters():
    taken = snapshot(Crowd("quiet", 5, asleep=6).pid, "-o", "threads")
    trace = Trace("threads").check()
    assert [(s["tid"], s["stack"]) for s in trace.samples] == [
        (thread["tid"], thread["stack"]) for thread in taken["threads"]]
    folded = ringside("export", "--format", "folded", "threads").stdout
    assert re.search(rf"^idle;{THREAD};idle;wait_for_events;.* 5$", folded, re.M)
    assert os.stat("threads").st_mode & 0o777 == 0o600


def test_a_deep_stack_is_whole():
    [thread] = named(snapshot(Crowd("deep", 1, asleep=2).pid), "idle")
    assert re.match(f"{THREAD};deep;(descend;){{900}}idle", path_of(thread))


def test_a_handler_on_a_signal_stack_has_its_callers():
    [thread] = named(snapshot(Crowd("handler", 1, asleep=2).pid), "idle")
    assert re.match(f"{THREAD};on_signal_stack;raise;.*;stuck_handler;idle", path_of(thread))


@pytest.mark.parametrize("wakers", [0, 100])
def test_a_library_that_keeps_being_swapped_has_its_own_names(wakers):
    libraries = [library(f"{leaf}.so", leaf=leaf) for leaf in ("alpha", "omega")]
    process = spawn(cc("app", "plugins.c", *with_wakers(wakers)), "reload", 10**9, 1, *libraries)
    stacks = [snapshot(process.pid)["threads"][0]["stack"] for _ in range(30)]
    pairs = {(stack[stack.index(leaf) - 2], leaf)
             for stack in stacks for leaf in ("alpha", "omega") if leaf in stack}
    assert pairs == {("call_first", "alpha"), ("call_second", "omega")}


def test_five_thousand_threads():
    crowd = Crowd("epoll", 5000, asleep=5001)
    taken = snapshot(crowd.pid)
    assert taken["exact"] and len({path_of(thread) for thread in named(taken, "idle")}) == 1
    assert len(taken["threads"]) == 5002 and crowd.counts()["interrupted"] == 0


@pytest.mark.parametrize("scene, count", [("churn", 3), ("tick", 50)])
@pytest.mark.parametrize("wakers", [0, 500])
def test_threads_that_never_keep_still(scene, count, wakers):
    crowd = Crowd(scene, count, wakers=wakers)
    for _ in range(8):
        taken = snapshot(crowd.pid)
        assert taken["exact"]
        own = [thread for thread in named(taken, scene) if scene in thread["stack"]]
        assert len(own) == count and all(re.match(THREAD, path_of(thread)) for thread in own)
    crowd.expect_running()


def test_maps_that_break_off_are_read_through_another_thread():
    """They do when the thread through which they are read exits."""
    need("strace")
    crowd = Crowd("epoll", 2, wakers=500)
    output = run(*STRACE, "-o", "calls", f"--trace-path=/proc/{crowd.pid}/maps", "--trace=read",
                 "--inject=read:error=ESRCH:when=8+8", RINGSIDE, "snapshot", "--json", "-p",
                 crowd.pid).stdout
    assert "INJECTED" in Path("calls").read_text()
    wakers = named(json.loads(output), "waker")
    assert len(wakers) == 500
    assert all(re.match(f"{THREAD};waker", path_of(thread)) for thread in wakers)


def test_exited_main_thread():
    crowd = Crowd("orphans", 2, asleep=3)
    wait_until(lambda: "Z" in states(crowd.pid), "the main thread to exit")
    taken = snapshot(crowd.pid)
    assert taken["threads"][0]["state"] == "zombie" and not user_part(taken["threads"][0])
    assert re.match(f"{THREAD};busy", path_of(named(taken, "busy")[0]))


def test_uninterruptible_sleep_in_vfork():
    crowd = Crowd("vfork", 1)
    wait_until(lambda: "D" in states(crowd.pid), "the vfork")
    [thread] = named(snapshot(crowd.pid), "vfork")
    assert (thread["state"], thread["syscall"]) == ("uninterruptible", "vfork")
    assert re.fullmatch(f"{THREAD};in_vfork;_*vfork", path_of(thread))


def test_a_stopped_process_stays_stopped():
    crowd = Crowd("epoll", 2)
    crowd.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: set(states(crowd.pid)) == {"T"}, "the stop")
    taken = snapshot(crowd.pid)
    assert {thread["state"] for thread in taken["threads"]} == {"stopped"}
    assert re.match(f"{MAIN};answer", path_of(taken["threads"][0]))
    assert set(states(crowd.pid)) == {"T"}


def test_hostile_thread_names():
    crowd = Crowd("names", 1, asleep=2)
    [thread] = named(snapshot(crowd.pid), r"a) R (b\x0a\x1b\xff")
    assert thread["state"] == "sleeping"
    assert "\033" not in ringside("snapshot", "-p", crowd.pid).stdout
    ringside("suspend", "-p", crowd.pid, "-d", "10ms")


def test_a_pipe_that_nobody_reads():
    crowd = Crowd("epoll", 200)
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    process = spawn(RINGSIDE, "snapshot", "--json", "-p", crowd.pid, stdout=writer)
    assert os.read(reader, 1) == b"{" and is_free(crowd.pid)
    assert finish(process, status=1).stderr.startswith("ringside: timeout: nothing read")
    os.close(reader)
    os.close(writer)
