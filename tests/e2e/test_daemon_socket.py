"""The control socket and its protocol, and the daemon's own options."""
import contextlib
import fcntl
import json
import os
import random
import re
import signal
import socket
import stat
import threading
import time
from pathlib import Path

import pytest

from daemon_cases import SECOND, documented_codes, worker, worker_beside
from daemons import OWN_PIDS, Daemon, read_reply
from footprint import descriptors
from harness import HERE, RINGSIDE, after_mounting, ringside, run, wait_until
from traces import Trace

LIMIT = 64 << 10
NOBODY = {"user": 65534, "group": 65534}


def answer_to(daemon, data):
    with daemon.connect() as connection:
        # The daemon need not read all of a request that it refuses.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.sendall(data)
        return read_reply(connection)


def is_hung_up(connection):
    connection.setblocking(False)
    try:
        while connection.recv(4096):
            pass
    except BlockingIOError:
        return False
    except ConnectionResetError:
        pass
    return True


def with_variables(**variables):
    return {**os.environ, **{f"RINGSIDE_{name}": str(value) for name, value in variables.items()}}


@pytest.fixture
def confined():
    """A daemon and its one neighbour's PID: a request taken amiss can reach nothing else."""
    with Daemon(prefix=OWN_PIDS) as daemon:
        neighbour = worker_beside(daemon)
        yield daemon, neighbour.pid
        neighbour.process.communicate()


def test_a_reply_is_one_line_and_then_the_end(daemon):
    with daemon.connect() as connection:
        for byte in b'{"version":1,"verb":"status"}\n':
            connection.sendall(bytes([byte]))
        connection.shutdown(socket.SHUT_WR)
        [line] = connection.makefile().readlines()
    assert json.loads(line).items() >= {"version": 1, "ok": True}.items()
    refused = daemon.ask("stop", name="mail")
    assert refused.items() >= {"version": 1, "ok": False, "code": "no-such-recording"}.items()
    assert "mail" in refused["message"]
    assert daemon.ask("status", version=2)["code"] == "unsupported-version"
    assert daemon.ask("later", version=2, more=1)["code"] == "unsupported-version"


def test_garbled_requests(daemon):
    chance = random.Random(int(os.environ.get("RINGSIDE_SEED", 1)))
    whole = b'{"version":1,"verb":"status"}'
    for data in [b"", b"status", b"[]", b"1", b"null", b"{}", b'{"version":1}', whole + b"x",
                 b'{"version":1,"verb":"\xff"}', b'{"version":1,"verb":"status\\u0000"}',
                 whole + b"\0", b"[" * 50000, b"GET / HTTP/1.1\r",
                 b'{"version":1,"verb":"' + "é".encode() * 20000 + b'"}',
                 b'{"version":1,"verb":"x' + "é".encode() * 20000 + b'"}',
                 *(whole[:cut] for cut in range(len(whole))),
                 *(chance.randbytes(chance.randrange(200)) for _ in range(50))]:
        assert answer_to(daemon, data + b"\n")["code"] == "bad-request", data[:80]


def test_members_that_make_no_sense(confined):
    daemon, pid = confined
    wrong = [{"verb": 1}, {"verb": "dance"}, {"verb": "status", "colour": 1},
             {"verb": "status", "timeout": -1}, {"verb": "status", "timeout": 86401 * SECOND},
             {"verb": "stop"}, {"verb": "suspend"}, {"verb": "start", "name": "web"},
             {"verb": "suspend", "pid": pid, "lease": 0}, {"verb": "detach", "expect": "1s"},
             {"verb": "set", "name": "running", "options": {"keep": SECOND}},
             {"verb": "stream", "name": "running", "every": -1}]
    wrong += [{"verb": "resume", "pid": value} for value in (0, -1, 1.5, "1", 2**32 + pid)]
    wrong += [{"verb": "start", "name": name, "options": {"pids": [pid]}}
              for name in ("", "a/b", "..", "a b", "é", "x" * 65, 7)]
    wrong += [{"verb": "start", "name": "web", "options": options} for options in (
        [], {}, {"pids": []}, {"pids": pid}, {"pids": [str(pid)]}, {"pids": [2**32 + pid]},
        *({"pids": [pid], **more} for more in (
            {"frequncy": 99}, {"frequency": "99"}, {"frequency": 0}, {"frequency": -1},
            {"frequency": 2**32 + 99}, {"frequency": 99, "period": 1000}, {"event": "luck"},
            {"async_events": "tasks,"}, {"async_events": 1},
            {"unwind": "guess"}, {"off_cpu": 1}, {"off_cpu": True, "event": "page-faults"},
            {"cgroup": "/no/such/cgroup"}, {"output": "relative.trace"}, {"memory": 1},
            {"rotate": SECOND}, {"save_above": 50}, {"duration": -1}, {"uid": -2})))]
    daemon.start("running", "-p", pid)
    accepted = [(request, reply) for request in wrong
                if (reply := daemon.ask(**request)).get("code") != "bad-request"]
    assert accepted == []
    assert [each["name"] for each in daemon.status()["recordings"]] == ["running"]
    daemon.request("start", name="Az09_-".ljust(64, "x"), options={"pids": [pid]})


def test_the_size_limit(daemon):
    request = b'{"version":1,"verb":"status"}'
    assert answer_to(daemon, request.ljust(LIMIT - 1) + b"\n")["ok"]
    for data in request.ljust(LIMIT + 1) + b"\n", b" " * (8 << 20):
        assert answer_to(daemon, data)["code"] == "bad-request"
    assert daemon.status()["state"] == "active"


def test_silent_clients_block_nobody_and_are_dropped(daemon):
    before = len(descriptors(daemon.pid))
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(daemon.connect()) for _ in range(200)]
        began = time.monotonic()
        dribbler = stack.enter_context(daemon.connect())
        silent[-1].sendall(b'{"version":1,')
        daemon.ctl("status")
        assert is_hung_up(silent[0]) and not is_hung_up(silent[-1])
        assert len(descriptors(daemon.pid)) <= before + 128

        def dribbler_is_dropped():
            with contextlib.suppress(BrokenPipeError):
                dribbler.send(b" ")
            return is_hung_up(dribbler)

        wait_until(dribbler_is_dropped, "the daemon to hang up")
        assert 5 <= time.monotonic() - began < 15
        wait_until(lambda: all(map(is_hung_up, silent)), "the daemon to hang up on all")


def test_clients_that_leave_before_their_replies(daemon):
    target = worker()
    daemon.start("web", "-p", target.pid, "--keep=1m", "-o", "web.trace")
    for verb in ["flush", "rundown", "stream", "save", "pause", "unpause"] * 5:
        daemon.send(verb, name="web").close()
    daemon.send("snapshot", pid=target.pid).close()
    daemon.ctl("flush", "web")
    daemon.ctl("unpause", "web")
    target.burn(100)
    daemon.stop("web").expect_work()


def test_other_users_are_refused():
    run("cp", RINGSIDE, "ringside")
    with Daemon(umask=0) as daemon:
        assert stat.S_IMODE(daemon.path.stat().st_mode) == 0o600
        # With the second mode, only the check of the peer is left.
        for mode in 0o600, 0o666:
            daemon.path.chmod(mode)
            refused = run("./ringside", "ctl", "--socket", daemon.path, "quit", status=1, **NOBODY)
            assert re.fullmatch(r"(ringside: )?not-allowed: .*\n", refused.stderr)
        assert daemon.status()["state"] == "active"


def test_a_stale_socket_is_replaced_and_a_live_one_is_not(daemon):
    def expect_refusal(path):
        [line] = ringside("daemon", "--socket", path, status=1).stderr.splitlines()
        assert str(path) in line

    expect_refusal(daemon.path)
    daemon.process.send_signal(signal.SIGSTOP)
    expect_refusal(daemon.path)
    assert daemon.refusal("status", "--timeout=100ms") == "timeout"
    daemon.process.send_signal(signal.SIGCONT)
    assert daemon.status()["pid"] == daemon.pid

    Path("file").write_text("precious")
    os.symlink("file", "link")
    os.mkdir("folder")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("another.sock")
        server.listen()
        for path in "file", "link", "folder", "another.sock":
            inode = os.lstat(path).st_ino
            expect_refusal(path)
            assert os.lstat(path).st_ino == inode
    assert Path("link").read_text() == "precious"
    expect_refusal("absent/ctl.sock")

    daemon.kill()
    assert daemon.path.exists() and daemon.refusal("status") == "no-daemon"
    with Daemon() as successor:
        assert successor.status()["pid"] == successor.process.pid
    assert daemon.refusal("status") == "no-daemon"


def test_the_daemons_own_recording_takes_its_options_from_variables():
    target = worker()
    variables = with_variables(PID=target.pid, NAME="web", FREQ=99, MEMORY="128M", OFF_CPU=1,
                               RECORDING_MEMORY="6M", KEEP="1m", OUTPUT="own.trace", UNWIND="fp")
    with Daemon("--unwind=user", "-F", 499, env=variables) as daemon:
        web = daemon.wait_for("web", lambda each: each["state"] == "running", "its recording")
        assert web.items() >= {"frequency": 499, "unwind": "user", "off_cpu": True,
                               "memory": 6 << 20}.items()
        assert web["kept"]["limit_ns"] == 60 * SECOND
        assert daemon.status()["memory"]["budget"] == 128 << 20
        target.burn(200)
    Trace("own.trace").check().expect_work()


def test_a_target_on_the_command_line_replaces_that_of_a_variable():
    wanted, other = worker("alpha"), worker("omega")
    with Daemon("-p", wanted.pid, env=with_variables(PID=other.pid)) as daemon:
        assert re.findall(r"\d+", daemon.recording("main")["target"]) == [str(wanted.pid)]


@pytest.mark.parametrize("value", ["", "0", "no", "false"])
def test_a_variable_that_turns_a_flag_off(value):
    with Daemon("-p", worker().pid, env=with_variables(OFF_CPU=value)) as daemon:
        assert daemon.recording("main")["off_cpu"] is False


def test_variables_as_people_save_them():
    variables = with_variables(PID=f" {worker().pid}\r", NAME="web\r", FREQ="99 ", UNWIND="fp\r",
                               MEMORY="128Mi\r", OUTPUT="own.trace\r", KEEP="1h 30min", COUNT=" ",
                               OFF_CPU="Yes\r", ASYNC="off", NO_RUNTIMES="disabled", RETENTION="7d",
                               PORT="tcp://127.0.0.1:1", SERVICE_HOST="127.0.0.1")
    with Daemon(env=variables) as daemon:
        web = daemon.recording("web")
        assert web.items() >= {"frequency": 99, "unwind": "fp", "off_cpu": True, "async": False,
                               "output": os.path.abspath("own.trace")}.items()
        assert web["kept"]["limit_ns"] == 5400 * SECOND
        assert daemon.status()["memory"]["budget"] == 128 << 20
        ringside("ctl", "status", env=with_variables(SOCKET=f"{daemon.path}\r"))
    unknown = set(re.findall(r"(\w+) is the variable of no option", daemon.log.read_text()))
    assert unknown - set(os.environ) == {"RINGSIDE_RETENTION"}


def test_ctl_reads_only_the_sockets_variable(daemon):
    variables = with_variables(SOCKET=daemon.path, FREQ=99, JSON=1)
    # An empty /run, so that no other daemon could be reached in its place.
    run(*after_mounting("mount -t tmpfs none /run"), RINGSIDE, "ctl", "start", "web",
        "-p", worker().pid, env=variables)
    assert daemon.recording("web")["frequency"] == 999
    assert daemon.ctl("status", env={**variables, "RINGSIDE_SOCKET": "absent"}).stdout[0] != "{"


def test_wrong_usage(confined):
    daemon, pid = confined
    for arguments in [["dance"], ["stop"], ["stop", "a", "b"], ["start", "web"], ["set", "web"],
                      ["start", "a/b", "-p", pid], ["start", "web", "-p", pid, "-F", 0],
                      ["start", "web", "-p", pid, "--retain=1h"], ["save", "web"], ["suspend"],
                      ["start", "web", "-p", pid, "--save-above=50"], ["pause", "web", "--json"],
                      ["set", "web", "--keep=1m"], ["detach", "--expect=soon"]]:
        assert len(daemon.ctl(*arguments, status=2).stderr.splitlines()) == 1, arguments
    for arguments, variables in [(["--keep=1m"], {}), (["--memory=1K"], {}), (["extra"], {}),
                                 ([], {"MEMORY": "lots"}), ([], {"OFF_CPU": "maybe"})]:
        refused = ringside("daemon", "--socket=other.sock", *arguments, status=2,
                           env=with_variables(**variables))
        [line] = refused.stderr.splitlines()
        assert all(f"RINGSIDE_{name}" in line for name in variables)


def test_every_documented_error_code_has_a_test():
    codes = documented_codes()
    tests = "".join(path.read_text() for path in HERE.glob("test_daemon_*.py"))
    assert len(codes) >= 19
    assert [code for code in codes if not re.search(rf'== "{code}"|\?{code}: ', tests)] == []


def test_a_daemon_starts_while_the_workers_of_a_killed_one_still_have_its_lock():
    lock = os.open("ctl.sock.lock", os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)
    threading.Timer(0.2, os.close, [lock]).start()
    with Daemon() as daemon:
        assert daemon.status()["state"] == "active"
