"""However a recording ends, its trace can be read and nothing is left behind."""
import contextlib
import fcntl
import os
import re
import signal
import stat
import termios
from pathlib import Path

import pytest

from footprint import bpf_objects, is_loaded
from harness import (RINGSIDE, Worker, after_mounting, cc, finish, program, ringside, run, spawn,
                     state_of, wait_until)
from traces import MAIN, TRACE, Recorder, Trace, record


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT,
                                    signal.SIGUSR1])
def test_signal_closes_the_trace_and_spares_the_process(number):
    worker = Worker(program())
    recorder = Recorder("-p", worker.pid)
    worker.burn(150)
    recorder.process.send_signal(number)
    recorder.finish().expect_work()
    worker.burn(1)


def test_sigterm_reaches_the_command():
    recorder = Recorder(program(), 60_000)
    recorder.wait_for("crunch")
    recorder.process.terminate()
    assert recorder.finish(128 + signal.SIGTERM).info["stop_reason"] == "interrupted"


def test_terminal_shows_progress_until_ctrl_c():
    master, slave = os.openpty()
    worker = Worker(program())
    worker.begin(60_000)
    process = spawn(RINGSIDE, "record", "-p", worker.pid, stdin=slave, stdout=slave, stderr=slave,
                    preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    os.close(slave)
    os.set_blocking(master, False)
    screen = bytearray()

    def shows(pattern):
        with contextlib.suppress(OSError):
            screen.extend(os.read(master, 65536))
        return re.search(pattern, screen)

    wait_until(lambda: shows(rb"Recording: [\d.]+ s, [1-9][\d,]{2,} samples, 0 lost.*\r"),
               "the progress line")
    os.write(master, b"\x03")
    wait_until(lambda: shows(rb"Next: .* report"), "the summary")
    finish(process)
    os.close(master)
    Trace().check().expect_work()


def test_a_command_has_the_terminal_to_itself():
    master, slave = os.openpty()
    run(RINGSIDE, "record", "sh", "-c", "printf 'Sure? '; sleep 1; echo yes", stdin=slave,
        stdout=slave, stderr=slave, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    assert os.read(master, 65536).startswith(b"Sure? yes\r\n")
    os.close(master)
    os.close(slave)


def test_sigkill_leaves_a_readable_trace_and_nothing_else():
    worker = Worker(program())
    recorder = Recorder("-p", worker.pid)
    worker.burn(200)
    wait_until(lambda: len(Trace().within("crunch")) > 100, "a chunk of samples")
    objects = bpf_objects(recorder.process.pid)
    assert {"prog", "map"} <= {kind for kind, number in objects if is_loaded(kind, number)}
    recorder.process.kill()
    finish(recorder.process, -signal.SIGKILL)

    wait_until(lambda: not any(is_loaded(*each) for each in objects), "BPF objects to go")
    assert state_of(worker.pid) == "S"
    worker.burn(1)
    os.unlink("app")
    trace = Trace()
    assert not trace.info["closed"] and not trace.info["damaged"]
    trace.expect_work()


def test_command_outlives_a_killed_recorder():
    recorder = Recorder("sh", "-c", "read line; echo $line")
    recorder.process.kill()
    recorder.process.wait()
    assert recorder.process.communicate("alive\n")[0] == "alive\n"


def test_full_disk():
    Path("small").mkdir()
    worker = Worker(cc("app", "main.c", "tangle.c"))
    worker.begin(600_000)
    result = run(*after_mounting("mount -t tmpfs -o size=128k none small"), "sh", "-c",
                 f'"$@"; status=$?; cp small/t {TRACE}; exit $status', "-",
                 RINGSIDE, "record", "-F", 3000, "-o", "small/t", "-p", worker.pid, status=1)
    assert re.fullmatch(r"ringside: cannot write small/t: No space left.*\n", result.stderr)
    trace = Trace()
    assert not trace.info["closed"]
    trace.expect(f"{MAIN};work(;left|;right){{40}}")


def test_reader_of_the_pipe_goes_away():
    worker = Worker(program())
    worker.begin(600_000)
    recorder = spawn(RINGSIDE, "record", "-o", "-", "-p", worker.pid)
    assert os.read(recorder.stdout.fileno(), 8) == b"RINGSIDE"
    recorder.stdout.close()
    assert recorder.wait(60) == 1
    assert re.fullmatch(r"ringside: .*Broken pipe.*\n", recorder.stderr.read())


@pytest.mark.parametrize("script, status", [("true", 0), ("exit 42", 42), ("kill -USR1 $$", 138)])
def test_exit_status_is_the_commands(script, status):
    assert record("sh", "-c", script, status=status).info["stop_reason"] == "command ended"


def test_duration_ends_the_command():
    trace = record("-d", "0.3", "sleep", 600)
    assert trace.info["stop_reason"] == "time was up"
    assert not Path(f"/proc/{trace.of_type('exec')[0]['pid']}").exists()


@pytest.mark.parametrize("setting", [
    [], ["env", "--ignore-signal=HUP,INT,CHLD,PIPE,XFSZ,TSTP", "--block-signal=USR1,TERM"],
    ["sh", "-c", 'ulimit -Sn 500; ulimit -Sl 64; exec "$@" <&- 7</dev/null', "-"]],
    ids=["plain", "signals", "descriptors"])
def test_command_inherits_nothing_of_the_recorder(setting):
    for probe in (["ls", "/proc/self/fd"],
                  ["grep", "-hE", "^(SigBlk|SigIgn|Max [^p])", "/proc/self/status",
                   "/proc/self/limits"]):
        assert run(*setting, RINGSIDE, "record", *probe).stdout == run(*setting, *probe).stdout


@pytest.mark.parametrize("user, shown", [
    ("54321", "54321 54321 /"), ("54321:4321", "54321 4321 /"), ("root:4321", "0 4321 /root"),
    ("54321:root", "54321 0 /"), ("65534:", "65534 65534 /nonexistent")])
def test_user_and_group_need_no_entry(user, shown):
    probe = ["sh", "-c", "echo $(id -u) $(id -G) $HOME"]
    assert ringside("record", "--user", user, *probe, extra_groups=[7]).stdout == f"{shown}\n"


@pytest.mark.parametrize("user, cause", [("root:absent", "no group 'absent'"),
                                         ("4294967295", "no user"), ("0:4294967295", "no group")])
def test_unknown_user_or_group(user, cause):
    assert cause in ringside("record", "--user", user, "true", status=1).stderr


def test_summary():
    result = ringside("record", program(), 100)
    assert result.stdout == ""
    assert re.fullmatch(rf"ringside: {Trace().info['samples']} samples, 0 lost, \d+ incomplete; "
                        r"wrote [\d.]+ \w+ to ringside.trace\nNext: \S+ report\n", result.stderr)
    assert ringside("record", "-q", "true").stderr == ""


def test_earlier_trace_is_kept():
    record("true")
    earlier = Path(TRACE).read_bytes()
    ringside("record", "./absent", status=127)
    assert Path(TRACE).read_bytes() == earlier
    record("true")
    assert Path(f"{TRACE}.old").read_bytes() == earlier != Path(TRACE).read_bytes()


def test_trace_is_private_to_the_user_who_ran_sudo():
    record("true", env={**os.environ, "SUDO_UID": "4321", "SUDO_GID": "8765"}, umask=0)
    status = os.stat(TRACE)
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o600, 4321, 8765)
    run("cp", RINGSIDE, "ringside")
    assert "samples" in run("./ringside", "info", "--json", user=4321, group=8765).stdout
