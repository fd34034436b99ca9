"""Runs a daemon on a socket in the test's folder, and steers it with `ctl` or the protocol."""
import contextlib
import json
import os
import re
import signal
import socket
import struct
from pathlib import Path

from harness import PATIENCE, RINGSIDE, finish, spawn, wait_until
from traces import Trace

# Under TSan only the daemon is of interest, and its clients would take most of the time.
PROGRAM = os.environ.get("TESTED_DAEMON", RINGSIDE)
# A prefix for a daemon that records with -a. `Daemon.inside` starts its targets.
OWN_PIDS = "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"


def finished_traces(folder, pattern="*.trace"):
    """The traces that have their final names, oldest first, each checked."""
    return [Trace(path).check() for path in sorted(Path(folder).glob(pattern))]


def read_reply(connection):
    """Reads one line and no more, since a trace may follow. None if the daemon hung up."""
    line = b""
    while not line.endswith(b"\n"):
        ahead = connection.recv(65536, socket.MSG_PEEK)
        if not ahead:
            return None
        line += connection.recv(ahead.find(b"\n") + 1 or len(ahead))
    return json.loads(line)


class Daemon:
    """
    It has reached the state `until` when the constructor returns. At the end of a `with` block it
    must quit with status 0, which is also how a sanitizer's findings fail a test.
    """

    def __init__(self, *options, prefix=(), path="ctl.sock", until="active", **spawning):
        self.folder = Path.cwd()
        self.path = self.folder / path
        self.log = self.folder / f"{path}.log"
        with self.log.open("w") as log:
            self.process = spawn(*prefix, PROGRAM, "daemon", "--socket", self.path, *options,
                                 **{"stderr": log, **spawning})
        # Behind a prefix, the daemon need not be the process that was started.
        with wait_until(self._listening, "the daemon's socket") as connection:
            self.pid, _, _ = struct.unpack(
                "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if until:
            self.wait_for_state(until)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            print(self.log.read_text())
        elif self.process.returncode is None:
            self.quit()

    def _listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return self.connect()

    @property
    def inside(self):
        """A prefix that runs a command in the daemon's PID namespace."""
        return "nsenter", f"--target={self.pid}", "--pid"

    def connect(self):
        with contextlib.ExitStack() as undo:
            connection = undo.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(str(self.path))
            connection.settimeout(PATIENCE)
            undo.pop_all()
        return connection

    def send(self, verb, **members):
        """Returns the connection, with the reply still to be read."""
        connection = self.connect()
        connection.sendall(json.dumps({"version": 1, "verb": verb, **members}).encode() + b"\n")
        return connection

    def ask(self, verb, **members):
        with self.send(verb, **members) as connection:
            return read_reply(connection)

    def request(self, verb, **members):
        """As `ask`, but it must succeed."""
        reply = self.ask(verb, **members)
        assert reply and reply["ok"], f"{verb}: {reply}"
        return reply

    def spawn_ctl(self, *arguments, prefix=(), **options):
        return spawn(*prefix, RINGSIDE, "ctl", "--socket", self.path, *arguments, **options)

    def ctl(self, *arguments, status=0, **options):
        return finish(self.spawn_ctl(*arguments, **options), status)

    def refusal(self, *arguments, **options):
        """The code at the start of the one line that `ctl` fails with."""
        message = self.ctl(*arguments, status=1, **options).stderr
        line = re.fullmatch(r"(?:ringside: )?([a-z-]+): .+\n", message)
        assert line, message
        return line[1]

    def status(self):
        return self.request("status")["status"]

    def recording(self, name):
        [found] = [each for each in self.status()["recordings"] if each["name"] == name]
        return found

    def wait_for_state(self, state):
        def reached():
            status = self.status()
            assert state != "active" or not status["fault"], status["fault"]
            return status["state"] == state

        wait_until(reached, f"the daemon to be {state}")

    def wait_for(self, name, condition, what):
        """Returns the recording's status, once the condition holds of it."""
        def met():
            recording = self.recording(name)
            return recording if condition(recording) else None

        return wait_until(met, what)

    def start(self, name, *options):
        self.ctl("start", name, *options)

    def stop(self, name):
        """For a recording that writes NAME.trace, which it returns."""
        self.ctl("stop", name)
        return Trace(f"{name}.trace").check()

    def save(self, name, *options, path="saved.trace"):
        self.ctl("save", name, *options, "-o", path)
        return Trace(path).check()

    def stream(self, name, *options, path="stream.trace"):
        return Stream(self, name, options, path)

    def quit(self):
        self.ctl("quit")
        self.finish()

    def finish(self, status=0):
        finish(self.process, status=None)
        assert self.process.returncode == status, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.finish(-signal.SIGKILL)


class Stream:
    """`ctl stream` into a file. It has joined the recording when the constructor returns."""

    def __init__(self, daemon, name, options, path):
        self.path = Path(path)
        with self.path.open("wb") as output:
            self.process = daemon.spawn_ctl("stream", name, *options, stdout=output)
        wait_until(self._has_rundown, "the stream's rundown")

    def _has_rundown(self):
        assert not self.process.poll(), self.process.stderr.read()
        return '"end":true' in finish(spawn(RINGSIDE, "dump", self.path), status=None).stdout

    def finish(self):
        finish(self.process)
        return Trace(self.path).check()

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.finish()
