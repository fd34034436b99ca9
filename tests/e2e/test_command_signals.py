"""A recorded command gets each signal once, however it was sent, and decides when it all ends."""
import contextlib
import ctypes
import fcntl
import os
import re
import select
import signal
import termios
import time
from pathlib import Path
from signal import SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGRTMIN, SIGTERM, SIGTSTP, SIGUSR1

import pytest

from harness import (PATIENCE, RINGSIDE, Worker, after_mounting, cc, children_of, finish, need,
                     only_child, program, run, spawn, state_of, wait_until)
from traces import Trace

# The workload leaves job control alone, and ends at SIGRTMAX.
CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, SIGTSTP, SIGCONT,
                                             signal.SIGRTMAX})


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def tree_of(pid):
    return [pid, *(each for child in children_of(pid) for each in tree_of(child))]


def next_line(process):
    """Unbuffered, so that a signal which never comes is a failure rather than a hang."""
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([process.stdout], [], [], PATIENCE)[0], "gave up waiting for a line"
        byte = os.read(process.stdout.fileno(), 1)
        assert byte, process.stderr.read()
        line += byte
    return line.decode()


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        os.set_blocking(self.master, False)
        self.screen = b""
        self.options = {"stdin": self.slave,
                        "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}

    def type(self, keys):
        os.write(self.master, keys.encode())

    def wait_for(self, pattern):
        def shows():
            with contextlib.suppress(BlockingIOError):
                self.screen += os.read(self.master, 65536)
            return re.search(pattern.encode(), self.screen)

        found = wait_until(shows, pattern)
        self.screen = self.screen[found.end():]
        return found


@pytest.fixture
def terminal():
    opened = Terminal()
    yield opened
    for fd in opened.master, opened.slave:
        with contextlib.suppress(OSError):
            os.close(fd)


@pytest.fixture
def shell(terminal):
    """An interactive bash on a terminal."""
    spawn("bash", "--norc", "--noediting", "+o", "history", "-i", stdout=terminal.slave,
          stderr=terminal.slave, **terminal.options)
    return terminal


class Recorded:
    """workloads/signals.c, running under `record`."""

    def __init__(self, *arguments, prefix=(), **options):
        self.process = spawn(*prefix, RINGSIDE, "record", "-q", cc("signals", "signals.c"),
                             *arguments, **options)
        self.pid = int(next_line(self.process))
        self.recorder = parent_of(self.pid)

    def expect(self, number, value=0):
        assert next_line(self.process).split() == [str(int(number)), str(value)]

    def finish(self, status=7):
        """Signals are passed on in order, so one too many would come before this last one."""
        os.kill(self.recorder, signal.SIGRTMAX)
        result = finish(self.process, status)
        assert result.stdout == result.stderr == ""
        assert Trace().check().info["stop_reason"] == "command ended"


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["recorder", "group"])
def test_every_signal_arrives_once(send):
    recorded = Recorded()
    for number in CATCHABLE:
        send(recorded.recorder, number)
    arrived = [int(next_line(recorded.process).split()[0]) for _ in CATCHABLE]
    assert sorted(arrived) == CATCHABLE
    recorded.finish()


def test_signals_to_the_group_and_to_the_recorder_in_turn():
    recorded = Recorded()
    for send in os.kill, os.killpg:
        send(recorded.recorder, SIGUSR1)
        recorded.expect(SIGUSR1)
    # By the time that another signal is passed on, the group's has been dealt with.
    for number in SIGHUP, SIGUSR1:
        os.kill(recorded.recorder, number)
        recorded.expect(number)
    recorded.finish()


def test_real_time_signals_keep_their_count_order_and_values():
    recorded = Recorded()
    for value in range(1, 51):
        assert ctypes.CDLL(None).sigqueue(recorded.recorder, SIGRTMIN, ctypes.c_void_p(value)) == 0
    for value in range(1, 51):
        recorded.expect(SIGRTMIN, value)
    recorded.finish()


@pytest.mark.parametrize("arguments", [[], ["apart"]], ids=["together", "apart"])
def test_each_way_of_sending(terminal, arguments):
    recorded = Recorded(*arguments, **terminal.options)
    for key, number in ("\x03", SIGINT), ("\x1c", SIGQUIT):
        terminal.type(key)
        recorded.expect(number)
    os.killpg(recorded.recorder, SIGHUP)
    recorded.expect(SIGHUP)
    # As systemd does, and as those that begin with the children do.
    for number, order in (SIGTERM, 1), (SIGUSR1, -1):
        for pid in tree_of(recorded.recorder)[::order]:
            os.kill(pid, number)
        recorded.expect(number)
    recorded.finish()


@pytest.mark.parametrize("finder", [
    "pgrep -s $0 ringside", "pgrep -s $0 -f 'ringside record'", "pgrep -s $0 -f signals$",
    "pidof ringside | tr ' ' '\\n' | grep -Fx \"$(pgrep -s $0)\""])
def test_processes_that_are_picked_by_name(finder):
    need("pgrep")
    recorded = Recorded()
    for pid in run("sh", "-c", finder, recorded.recorder).stdout.split():
        os.kill(int(pid), SIGTERM)
    recorded.expect(SIGTERM)
    recorded.finish()


@pytest.mark.parametrize("options", [[], ["--foreground"]])
def test_timeout(options):
    recorded = Recorded(prefix=["timeout", *options, "1h"])
    recorded.process.send_signal(signal.SIGALRM)
    recorded.expect(SIGTERM)
    recorded.finish(124)


def test_hang_up_reaches_only_the_leader_of_the_session(terminal):
    recorded = Recorded(**terminal.options)
    os.close(terminal.master)
    terminal.master = -1
    recorded.expect(SIGHUP)
    recorded.finish()


@pytest.mark.parametrize("setting", ["use_pty", "!use_pty"])
def test_sudo(terminal, setting):
    need("sudo")
    Path("sudoers").write_text(f"Defaults {setting}, !fqdn, !use_netgroups\nroot ALL=(ALL) ALL\n")
    process = spawn(*after_mounting("mount --bind sudoers /etc/sudoers"), "sudo", RINGSIDE,
                    "record", "-q", cc("signals", "signals.c"), stdout=terminal.slave,
                    stderr=terminal.slave, **terminal.options)
    recorder = parent_of(int(terminal.wait_for(r"(?m)^(\d+)\r")[1]))
    assert (parent_of(recorder) == process.pid) == (setting == "!use_pty")

    def expect(number):
        assert int(terminal.wait_for(r"(\d+) 0\r")[1]) == number

    terminal.type("\x03")
    expect(SIGINT)
    process.terminate()
    expect(SIGTERM)
    os.killpg(process.pid, SIGHUP)
    expect(SIGHUP)
    # With a terminal of its own, sudo sends each copy to the whole group, recorded or not.
    for pid in tree_of(recorder if setting == "use_pty" else process.pid)[::-1]:
        os.kill(pid, SIGUSR1)
    expect(SIGUSR1)
    process.send_signal(signal.SIGUSR2)
    expect(signal.SIGUSR2)
    os.kill(recorder, signal.SIGRTMAX)
    finish(process, 7)
    Trace().check()


def test_signal_to_the_parent_does_not_come_back():
    process = spawn(RINGSIDE, "record", "sh", "-c",
                    f"kill -USR1 $PPID; exec {cc('signals', 'signals.c')}")
    next_line(process)
    process.send_signal(signal.SIGRTMAX)
    assert finish(process, 7).stdout == ""


def test_recording_goes_on_after_a_signal_that_the_command_survives():
    worker = Worker(RINGSIDE, "record", "env", "--ignore-signal=INT,TERM", program())
    for number in SIGINT, SIGTERM:
        os.killpg(worker.pid, number)
    worker.burn(150)
    finish(worker.process)
    Trace().check().expect_work()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_signals_are_passed_on_whatever_befalls_the_witness(number):
    recorded = Recorded()
    [witness] = set(children_of(recorded.recorder)) - {recorded.pid}
    os.kill(witness, number)
    recorded.process.terminate()
    recorded.expect(SIGTERM)
    recorded.finish()


def test_witness_goes_with_a_killed_recorder():
    recorded = Recorded()
    os.kill(recorded.recorder, signal.SIGKILL)
    os.kill(recorded.pid, signal.SIGRTMAX)
    # It has our pipes open for as long as it lives.
    finish(recorded.process, -signal.SIGKILL)


@pytest.mark.parametrize("argument", ["", "apart"])
def test_ctrl_z_and_fg(shell, argument):
    shell.type(f"{RINGSIDE} record -q {cc('signals', 'signals.c')} {argument}\n")
    pid = int(shell.wait_for(r"(?m)(?:^|# )(\d+)\r")[1])
    for _ in range(2):
        shell.type("\x1a")
        shell.wait_for("Stopped")
        assert state_of(pid) == state_of(parent_of(pid)) == "T"
        shell.type("fg\n")
        wait_until(lambda: state_of(pid) != "T", "the command to go on")
        shell.type("\x03")
        shell.wait_for(f"{SIGINT:d} 0\r")
    os.kill(pid, signal.SIGRTMAX)
    shell.type("echo status $?\n")
    shell.wait_for("status 7")
    Trace().check()


def test_stopping_only_the_command_leaves_the_recorder_running():
    recorded = Recorded()
    os.kill(recorded.pid, signal.SIGSTOP)
    wait_until(lambda: state_of(recorded.pid) == "T", "the stop")
    recorded.process.send_signal(SIGUSR1)
    wait_until(lambda: re.search(r"ShdPnd:\s+0+200\n",
                                 Path(f"/proc/{recorded.pid}/status").read_text()), "the signal")
    os.kill(recorded.pid, SIGCONT)
    recorded.expect(SIGUSR1)
    recorded.finish()


def test_a_stop_signal_that_the_command_ignored_is_forgotten(shell):
    shell.type(f"{RINGSIDE} record -q sh -c 'trap \"\" TSTP; echo $$; read line; exit 7'\n")
    pid = int(shell.wait_for(r"(?m)(?:^|# )(\d+)\r")[1])
    shell.type("\x1a")
    time.sleep(4)  # twice what a command gets to obey it
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: state_of(pid) == "T", "the stop")
    time.sleep(0.5)
    os.kill(pid, SIGCONT)
    assert state_of(parent_of(pid)) != "T"
    shell.type("\necho status $?\n")
    shell.wait_for("status 7")


def test_ctrl_c_ends_a_loop(terminal):
    script = 'for turn in 1 2; do "$0" record -q sh -c "echo turn; exec sleep 600"; done'
    process = spawn("bash", "-c", script, RINGSIDE, **terminal.options)
    next_line(process)
    terminal.type("\x03")
    assert finish(process, -SIGINT).stdout == ""
    assert Trace().check().info["stop_reason"] == "interrupted"


def test_first_process_of_a_container():
    process = spawn("unshare", "--pid", "--fork", "--mount-proc", RINGSIDE, "record", "-q", "sh",
                    "-c", "(sleep 600 &); echo; exec sleep 600")
    next_line(process)
    recorder = only_child(process.pid)
    *_, orphan = children_of(recorder)
    os.kill(orphan, signal.SIGKILL)
    wait_until(lambda: orphan not in children_of(recorder), "the orphan to be reaped")
    os.kill(recorder, SIGINT)
    finish(process, 128 + SIGINT)
    Trace().check()


def test_first_process_can_be_ended_before_its_command_starts():
    os.mkfifo("unread")
    process = spawn("unshare", "--pid", "--fork", "--mount-proc", RINGSIDE, "record", "-o",
                    "unread", "echo", "began")
    [recorder] = wait_until(lambda: children_of(process.pid), "the recorder")
    wait_until(lambda: len(children_of(recorder)) == 2, "its children")
    os.kill(recorder, SIGTERM)
    assert finish(process, 128 + SIGTERM).stdout == ""


def test_stuck_output_is_given_up_only_after_the_command():
    os.mkfifo("stuck")
    pipe = os.open("stuck", os.O_RDWR | os.O_NONBLOCK)
    process = spawn(RINGSIDE, "record", "-o", "stuck", cc("signals", "signals.c"))
    pid = int(next_line(process))
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(pipe, b"x")
    for _ in range(2):
        process.send_signal(SIGINT)
        assert next_line(process) == f"{SIGINT:d} 0\n"
    os.kill(pid, signal.SIGRTMAX)
    wait_until(lambda: process.send_signal(SIGINT) or time.sleep(0.1) or process.poll(), "the end")
    assert "gave up waiting for the output" in finish(process, 1).stderr
    os.close(pipe)
