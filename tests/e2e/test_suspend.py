"""A hold stops every thread, loses no signal, and ends however Ringside does."""
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from crowd import Crowd, is_free, named, snapshot, states, thread_statuses
from harness import HERE, RINGSIDE, cc, children_of, finish, need, ringside, run, spawn, wait_until


def suspend(pid, *options):
    process = spawn(RINGSIDE, "suspend", "-p", pid, *options)
    process.said = process.stderr.readline()
    assert process.said.startswith("Suspended"), process.said
    return process


def resume(process, status=0):
    process.send_signal(signal.SIGINT)
    return finish(process, status)


def refusal(*arguments):
    [line] = ringside(*arguments, status=1).stderr.splitlines()
    return line.removeprefix("ringside: ")


def cpu_time(pid):
    return {path: path.read_text().split()[0]
            for path in Path(f"/proc/{pid}/task").glob("*/schedstat")}


@pytest.mark.parametrize("scene, count", [("epoll", 20), ("churn", 4), ("tick", 20),
                                          ("orphans", 2), ("epoll", 5000)])
def test_every_thread_is_held_and_then_goes_on(scene, count):
    crowd = Crowd(scene, count)
    for _ in range(10 if scene == "churn" else 1):
        holding = suspend(crowd.pid)
        assert set(states(crowd.pid)) - {"Z"} == {"t"}
        time.sleep(0.02)
        before = cpu_time(crowd.pid)
        time.sleep(0.05)
        assert cpu_time(crowd.pid) == before
        assert resume(holding).stderr.startswith("Resumed")
        assert is_free(crowd.pid)
    crowd.expect_running()


def test_a_duration_ends_it_and_the_parent_sees_nothing():
    crowd = Crowd("epoll", 1)
    crowd.counts()
    ringside("suspend", "-p", crowd.pid, "-d", "300ms")
    assert os.waitid(os.P_PID, crowd.pid, os.WSTOPPED | os.WCONTINUED | os.WNOHANG) is None
    assert wait_until(lambda: crowd.counts()["longest_stop"], "the stop to be noticed") >= 300e6


def test_the_manual_lists_the_calls_that_a_hold_interrupts():
    interrupted = {"epoll_wait", "semop", "sigwaitinfo", "io_getevents", "io_uring_enter",
                   "SO_RCVTIMEO"}
    calls = interrupted | {"read", "futex", "poll", "select", "nanosleep"}
    manual = (HERE.parent.parent / "docs/waiting.md").read_text()
    listed = "".join(line for line in manual.splitlines() if line.startswith("- `"))
    assert {call for call in calls if f"`{call}`" in listed} == interrupted

    process = spawn("unshare", "--ipc", cc("blocking", "blocking.c"), *calls)
    asleep = ["S"] * (len(calls) + 1)
    wait_until(lambda: states(process.pid) == asleep, "the threads to block")
    ringside("suspend", "-p", process.pid, "-d", "10ms")
    wait_until(lambda: states(process.pid) == asleep, "the threads to block again")
    assert set(finish(process).stdout.split()) == interrupted


def test_a_thread_in_vfork_is_held_when_it_returns():
    crowd = Crowd("vfork", 1)
    wait_until(lambda: "D" in states(crowd.pid), "the vfork")
    holding = suspend(crowd.pid)
    assert "1 in the kernel" in holding.said
    [child] = " ".join(path.read_text() for path
                       in Path(f"/proc/{crowd.pid}/task").glob("*/children")).split()
    os.kill(int(child), signal.SIGKILL)
    wait_until(lambda: set(states(crowd.pid)) == {"t"}, "the thread to stop")
    resume(holding)
    crowd.expect_running()


@pytest.mark.parametrize("before, meanwhile, stays_stopped", [
    ([signal.SIGSTOP], [], True),
    ([signal.SIGSTOP], [signal.SIGCONT], False),
    ([], [signal.SIGSTOP], True),
    ([], [signal.SIGSTOP, signal.SIGCONT], False),
])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_job_control(before, meanwhile, stays_stopped, ending):
    crowd = Crowd("epoll", 2)
    for number in before:
        crowd.process.send_signal(number)
        wait_until(lambda: set(states(crowd.pid)) == {"T"}, "the stop")
    holding = suspend(crowd.pid)
    for number in meanwhile:
        crowd.process.send_signal(number)
    time.sleep(0.05)
    assert set(states(crowd.pid)) == {"t"}
    holding.send_signal(ending)
    finish(holding, status=None)
    if stays_stopped:
        wait_until(lambda: set(thread_statuses(crowd.pid).values()) == {("T", 0)}, "the stop")
        crowd.process.send_signal(signal.SIGCONT)
    crowd.expect_running()


@pytest.mark.parametrize("options", [[], ["-d", "500ms"]])
def test_the_lease_ends_a_hold_whose_owner_is_stopped(options):
    crowd = Crowd("epoll", 2)
    holding = suspend(crowd.pid, *options)
    os.killpg(holding.pid, signal.SIGSTOP)
    crowd.expect_running()
    os.killpg(holding.pid, signal.SIGCONT)
    done = finish(holding, status=0 if options else 1)
    assert options or done.stderr.startswith("ringside: not-suspended:")


@pytest.mark.parametrize("duration, status, says", [("1s", 0, "Resumed"),
                                                    ("60s", 1, "ringside: not-suspended:")])
def test_a_failed_renewal_is_an_error_only_if_the_hold_was_cut_short(duration, status, says):
    crowd = Crowd("epoll", 2)
    holding = suspend(crowd.pid, "-d", duration)
    for holder in children_of(holding.pid):
        os.kill(holder, signal.SIGSTOP)
    assert finish(holding, status).stderr.startswith(says)
    crowd.expect_running()


def test_a_held_process_can_be_snapshotted_but_not_held_again():
    crowd = Crowd("epoll", 2, asleep=3)
    holding = suspend(crowd.pid)
    assert refusal("suspend", "-p", crowd.pid).startswith("already-suspended:")
    taken = snapshot(crowd.pid)
    assert [thread["syscall"] for thread in named(taken, "idle")] == ["epoll_wait"] * 2
    assert "busy" in named(taken, "busy")[0]["stack"]
    assert set(states(crowd.pid)) == {"t"}
    resume(holding)


def test_a_debugger_is_named():
    need("gdb")
    crowd = Crowd("epoll", 2)
    spawn("timeout", "-s", "KILL", 80, "gdb", "-nx", "-batch", "-p", crowd.pid,
          "-iex", "set debuginfod enabled off", "-ex", "shell touch attached", "-ex", "continue")
    wait_until(lambda: Path("attached").exists() and "t" not in states(crowd.pid), "gdb to go on")

    def refused_snapshot():
        """One succeeds if it finds the busy thread preempted in a system call."""
        result = ringside("snapshot", "-p", crowd.pid, status=None)
        return result.returncode and result

    refused = wait_until(refused_snapshot, "a snapshot that has to stop a thread")
    assert refused.returncode == 1
    [message] = refused.stderr.splitlines()
    for line in refusal("suspend", "-p", crowd.pid), message.removeprefix("ringside: "):
        assert line.startswith("already-traced:") and "gdb" in line


@pytest.mark.parametrize("command", [["suspend", "-d", "1ms"], ["snapshot"]])
def test_a_process_whose_threads_keep_calling_exec(command):
    process = spawn(cc("crowd", "crowd.c"), "exec", 1, stdout=subprocess.DEVNULL)
    for _ in range(150 if "suspend" in command else 15):
        ringside(*command, "-p", process.pid)
    assert process.poll() is None and is_free(process.pid)


def test_a_target_that_is_killed_meanwhile():
    crowd = Crowd("epoll", 2)
    holding = suspend(crowd.pid)
    crowd.process.kill()
    assert finish(holding, status=1).stderr.startswith("ringside: no-such-process:")
    assert crowd.process.wait(10) == -signal.SIGKILL


@pytest.mark.parametrize("command", ["suspend", "snapshot"])
def test_refusals(command):
    zombie = spawn("true")
    wait_until(lambda: states(zombie.pid) == ["Z"], "its exit")
    assert refusal(command, "-p", zombie.pid).startswith("no-such-process:")
    assert refusal(command, "-p", 2**31 - 1).startswith("no-such-process:")
    itself = run("sh", "-c", f'exec "$0" {command} -p $$', RINGSIDE, status=1)
    assert "Ringside itself" in itself.stderr
    assert len(ringside(command, status=2).stderr.splitlines()) == 1
    unprivileged = run("setpriv", "--bounding-set=-all", "--inh-caps=-all", RINGSIDE, command,
                       "-p", Crowd("epoll", 1).pid, status=1)
    assert "sudo" in unprivileged.stderr and len(unprivileged.stderr.splitlines()) == 1


def holder_of(process):
    """Waits for the moment when Ringside is about to stop threads."""
    while process.poll() is None and not children_of(process.pid):
        pass


def kill_at_random(rounds):
    seed = int(os.environ.get("RINGSIDE_SEED", 1))
    print("seed", seed)
    chance = random.Random(seed)
    crowd = Crowd("epoll", 20)
    sent = caught_holding = 0
    for _ in range(rounds):
        command = chance.choice([["snapshot"], ["suspend", "-d", "3ms"]])
        process = subprocess.Popen([RINGSIDE, *command, "-p", str(crowd.pid)],
                                   stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        # Most of a run is loading and naming, so most kills are aimed at the hold itself.
        if chance.random() < 0.2:
            time.sleep(chance.uniform(0, 0.1))
        else:
            holder_of(process)
        until = time.monotonic() + chance.uniform(0, 0.004)
        while time.monotonic() < until:
            os.kill(crowd.pid, signal.SIGRTMIN)
            sent += 1
            time.sleep(0.0001)
        caught_holding += is_traced(crowd.pid)
        process.kill()
        process.wait()
        wait_until(lambda: is_free(crowd.pid), "every thread to be released")
    assert caught_holding > 0
    crowd.expect_running()
    wait_until(lambda: crowd.counts()["signals"] == sent, f"all {sent} signals")


def is_traced(pid):
    return "TracerPid:\t0" not in Path(f"/proc/{pid}/status").read_text()


def test_killed_at_random_moments():
    kill_at_random(80)


@pytest.mark.soak
def test_killed_at_a_thousand_random_moments():
    kill_at_random(1000)
