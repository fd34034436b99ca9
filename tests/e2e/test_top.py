"""`ringside top`, in a tmux server of the test's own."""
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from harness import RINGSIDE, Worker, need, only_child, program, ringside, run, state_of, wait_until

FOREVER = 600_000


class Screen:
    """Runs top under a shell, which then shows its exit status and the terminal's settings."""

    def __init__(self, *arguments):
        script = (f"stty -g >before; {shlex.join(map(str, [RINGSIDE, 'top', *arguments]))}; "
                  "status=$?; stty -g >after; echo status $status; exec cat")
        self.tmux("new-session", "-d", "-x", 90, "-y", 20, "sh", "-c", f"trap : INT; {script}")

    @staticmethod
    def tmux(*arguments):
        return run("tmux", "-u", "-S", "tmux", "-f", "/dev/null", *arguments).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def text(self):
        return self.tmux("capture-pane", "-p")

    def expect(self, pattern):
        try:
            return wait_until(lambda: re.search(pattern, self.text(), re.M), pattern)
        except AssertionError:
            pytest.fail(f"no {pattern} in\n{self.text()}")

    def expect_exit(self, status):
        assert self.expect(r"status (\d+)")[1] == str(status), self.text()
        assert Path("before").read_text() == Path("after").read_text()
        assert self.tmux("display", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"

    def processes(self):
        """Top, and its recorder."""
        top = only_child(int(self.tmux("display", "-p", "#{pane_pid}")))
        return top, only_child(top)


@pytest.fixture(autouse=True)
def server(folder, monkeypatch):
    need("tmux")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    yield
    subprocess.run(["tmux", "-S", folder / "tmux", "kill-server"], capture_output=True)


def busy(**options):
    worker = Worker(program(**options))
    worker.begin(FOREVER)
    return worker


def test_of_two_events_it_shows_the_clock():
    screen = Screen("-p", busy().pid, "-epage-faults", "-ecpu-clock")
    screen.expect(r"samples of cpu-clock in .*\nBy self time\n.*Function\n.* crunch$")


def test_functions_callers_and_keys():
    screen = Screen("-p", busy().pid)
    screen.expect(r"By self time\n.*Function\n *[\d.]+% +[\d.]+% +[\d,]+  app +crunch$")
    screen.press("Enter")
    screen.expect(r"Callers of crunch\n.*\n.* crunch\n.* └─work\n.*   └─main$")
    screen.press("Down", "Enter")
    screen.expect(r"Callers of work\n.*\n.* work\n.* └─main$")
    screen.press("Left", "BSpace", "s")
    screen.expect(r"By total time\n(.*\n)+.* main$")
    screen.press("/", "WORK", "Enter")
    screen.expect(r"matching /WORK\n.*\n.* work$")
    assert "crunch" not in screen.text()
    screen.press("Escape")
    screen.expect(r"By total time\n")
    screen.tmux("resize-window", "-x", 44, "-y", 8)
    screen.expect(r"\Aringside top.*\n.*…\n(.*\n){5}Enter callers.*…\n\Z")
    screen.press("q")
    screen.expect_exit(0)


def test_it_follows_the_recent_past_unless_paused():
    first, second = Worker(program(leaf="alpha")), Worker(program(output="other", leaf="omega"))
    screen = Screen("-p", f"{first.pid},{second.pid}", "--window=1s")
    screen.expect("the target is idle|Waiting for")
    first.begin(FOREVER)
    screen.expect("alpha")
    screen.press("p")
    frozen = screen.expect(r"\(paused\).*\n.*\n((?:.*\n)+)")[1]
    first.process.kill()
    second.burn(1200)
    assert frozen in screen.text()
    screen.press("p")
    second.begin(FOREVER)
    screen.expect("omega")
    assert "alpha" not in screen.text()
    second.process.send_signal(signal.SIGSTOP)
    screen.expect("the target is idle")
    second.process.kill()
    screen.expect_exit(0)
    assert "targets ended" in screen.text()


def test_it_takes_the_filters_of_report():
    first, second = busy(leaf="alpha"), busy(output="other", leaf="omega")
    screen = Screen("-p", f"{first.pid},{second.pid}", "--thread=[ao]*", "--ignore=^al")
    screen.expect(r"\(other\) +--thread '\[ao\]\*' --ignore '\^al'\n(.*\n)+.* omega$")
    assert "alpha" not in screen.text()
    second.process.kill()
    screen.press("z")
    screen.expect("No recent sample passes the filters")


def test_hostile_names_stay_text():
    program()
    run("objcopy", "--redefine-sym", "crunch=\x1b[2J\x1b]0;owned\x07%s\udcff", "app")
    worker = Worker("./app")
    worker.begin(FOREVER)
    screen = Screen("-p", worker.pid)
    screen.expect(re.escape(r"\x1b[2J\x1b]0;owned\x07%s\xff"))
    assert "owned" not in screen.tmux("display", "-p", "#{pane_title}")
    screen.press("C-c")
    screen.expect_exit(0)


def test_the_recorder_does_not_outlive_it():
    screen = Screen("-p", Worker(program()).pid)
    screen.expect("ringside top: process")
    top, recorder = screen.processes()
    os.kill(top, signal.SIGKILL)

    def ended():
        try:
            return state_of(recorder) == "Z"
        except OSError:
            return True

    wait_until(ended, "the recorder's end")


def test_a_dead_recorder_is_reported():
    screen = Screen("-p", Worker(program()).pid)
    screen.expect("ringside top: process")
    os.kill(screen.processes()[1], signal.SIGKILL)
    screen.expect_exit(1)
    assert "the recorder was ended by a signal" in screen.text()


@pytest.mark.parametrize("arguments, status, message", [
    (["-p", 2**31 - 2], 1, "2147483646"), (["-p", 2**31 - 2, "-F", 0], 2, "-F must be from 1"),
    ([], 2, "nothing to watch")])
def test_errors_are_left_on_the_screen(arguments, status, message):
    screen = Screen(*arguments)
    screen.expect_exit(status)
    assert message in screen.text() and screen.text().count("ringside:") == 1


def test_it_needs_a_terminal():
    assert "needs a terminal" in ringside("top", "-p", os.getpid(), status=2).stderr
