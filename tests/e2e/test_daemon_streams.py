"""Each reader of `stream` gets a whole trace of its own, and can harm only that."""
import fcntl
import os
import socket
import time
from pathlib import Path

import pytest

from daemon_cases import (SECOND, TANGLE, burn_until, busy, identities, pids, tangled_worker,
                          worker)
from daemons import read_reply
from footprint import descriptors, thread_count
from harness import RINGSIDE, Worker, cc, finish, ringside, spawn, wait_until
from traces import MAIN, Trace

TRAILER = b"RSIDEEND"


def join(daemon, name, **members):
    connection = daemon.send("stream", name=name, **members)
    reply = read_reply(connection)
    assert reply["ok"], reply
    assert connection.recv(1, socket.MSG_PEEK)
    return connection


def read_all(connection):
    with connection, connection.makefile("rb") as source:
        return source.read()


def as_trace(data, path="stream.trace"):
    Path(path).write_bytes(data)
    return Trace(path).check()


def sockets(daemon):
    return {name for name in descriptors(daemon.pid) if name.startswith("socket:")}


def wait_for_readers(daemon, name, count):
    daemon.wait_for(name, lambda each: len(each["streams"]) == count, f"{count} readers")


def test_a_late_reader_gets_its_own_rundown(daemon):
    target = worker()
    daemon.start("web", "-p", target.pid)
    early = daemon.stream("web", path="early.trace")
    target.burn(100)
    daemon.ctl("set", "web", "-F", 2000)
    joined = time.monotonic_ns()
    late = daemon.stream("web", path="late.trace")
    target.burn(100)
    own = daemon.stop("web")
    early, late = early.finish(), late.finish()

    late.expect_work()
    assert late.info["frequency"] == 2000 and late.records[0]["time"] > joined
    assert identities(late) == [sample for sample in identities(own) if sample[0] > joined]
    assert identities(early) == identities(own)
    head = late.records[:late.records.index(late.samples[0])]
    assert [record["complete"] for record in head if record.get("end")] == [True]
    assert os.path.abspath("crunch") in {record.get("path") for record in head}
    assert {"clock", "process", "thread"} <= {record["type"] for record in head}


def test_a_stream_ends_whole_and_the_recording_goes_on(daemon):
    target = busy(worker())
    daemon.start("web", "-p", target.pid)
    interrupted = daemon.stream("web", path="interrupted.trace")
    by_protocol = join(daemon, "web")
    piped = spawn("bash", "-o", "pipefail", "-c", '"$0" ctl --socket "$1" stream web -d 500ms |'
                  '"$0" report -', RINGSIDE, daemon.path)
    assert "crunch" in finish(piped).stdout
    interrupted.interrupt().expect_work()
    by_protocol.sendall(b"\n")
    as_trace(read_all(by_protocol)).expect_work()
    wait_for_readers(daemon, "web", 0)
    assert daemon.recording("web")["state"] == "running"


def test_a_stream_that_starts_during_a_pause_says_so(daemon):
    target = worker()
    daemon.start("web", "-p", target.pid)
    daemon.ctl("pause", "web")
    stream = daemon.stream("web")
    target.burn(50)
    daemon.ctl("unpause", "web")
    target.burn(100)
    trace = stream.interrupt()
    trace.expect_work()
    [pause], [unpause] = trace.of_type("pause"), trace.of_type("unpause")
    assert pause["number"] == unpause["number"] and unpause["time"] <= trace.samples[0]["time"]


def test_every_gives_whole_traces_back_to_back(daemon):
    target = worker()
    daemon.start("web", "-p", target.pid)
    connection = join(daemon, "web", every=SECOND // 4)
    target.burn(700)
    own = daemon.stop("web")
    *parts, rest = read_all(connection).split(TRAILER)
    assert len(parts) >= 3 and rest == b""
    traces = [as_trace(part + TRAILER, f"{number}.trace") for number, part in enumerate(parts)]
    assert identities(*traces) == identities(own)
    traces[1].expect(f"{MAIN};work", at_least=1)


def test_a_stopped_reader_loses_only_its_own_samples(daemon):
    target = tangled_worker("sprawl.c")
    daemon.start("web", "-p", target.pid, "-F", 5000, "--memory=4M")
    # A rundown of this target is enough to fill the socket.
    stopped = join(daemon, "web")
    keen = daemon.stream("web", path="keen.trace")

    def stopped_reader():
        """Lets the others catch up first, so that a busy machine costs them nothing."""
        written = daemon.request("flush", name="web", timeout=60 * SECOND)["recording"]["samples"]
        return daemon.wait_for("web", lambda web: web["streams"][1]["samples"] >= written,
                               "the keen reader")["streams"][0]

    stopped_reader()
    burn_until(target, lambda: stopped_reader()["lost"], "the reader's queue to fill")
    for verb in "pause", "unpause", "flush":
        daemon.ctl(verb, "web")
    with stopped, open("stopped.trace", "wb") as output:
        stopped.setblocking(True)
        copier = spawn("cat", stdin=stopped, stdout=output)
    resumed = time.monotonic_ns()
    daemon.wait_for("web", lambda web: web["streams"][0]["samples"] + web["streams"][0]["lost"]
                    > 0.8 * web["taken"], "the reader to catch up")
    target.burn(100)
    daemon.ctl("stop", "web")
    finish(copier)
    finish(keen.process)
    stopped, keen, own = Trace("stopped.trace").check(), Trace(keen.path), Trace("web.trace")
    assert own.info["lost"] == keen.info["lost"] == 0 < stopped.info["lost"]
    assert own.info["samples"] == keen.info["samples"] == stopped.info["taken"]
    stopped.expect(TANGLE)
    assert stopped.samples[-1]["time"] > resumed


@pytest.mark.parametrize("reader_is", ["stalled", "a held target"])
def test_stop_with_a_stalled_reader_and_a_rundown_larger_than_the_pipe(daemon, reader_is):
    target = Worker(cc("app", "main.c", "work.c", "sprawl.c", "-DLEAF=crunch"))
    reading, writing = os.pipe()
    room = (fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
            + int(Path("/proc/sys/net/core/wmem_default").read_text()))
    reader = daemon.spawn_ctl("stream", "web", stdout=writing,
                              prefix=["sh", "-c", 'read line; exec "$@"', "-"])
    os.close(writing)
    held = reader_is == "a held target"
    daemon.start("web", "-p", target.pid, *["-p", reader.pid] * held)
    others = sockets(daemon)
    print(file=reader.stdin, flush=True)
    with open(reading, "rb", buffering=0) as pipe:
        assert pipe.read(8) == b"RINGSIDE"
        [connection] = sockets(daemon) - others
        if held:
            daemon.ctl("suspend", "-p", reader.pid)
        target.burn(100)
        daemon.ctl("rundown", "web")
        daemon.ctl("stop", "web", "--timeout=10s")
        assert not daemon.status()["recordings"]
        trace = Trace("web.trace").check()
        trace.expect_work()
        assert trace.info["rundown_complete"] and trace.info["bytes"] > 1.5 * room
        wait_until(lambda: connection not in sockets(daemon), "the reader to be cut off")
        if held:
            daemon.ctl("resume", "-p", reader.pid)
        assert not pipe.readall().endswith(TRAILER)
    assert len(finish(reader, status=1).stderr.splitlines()) == 1


def test_a_reader_that_is_itself_the_target(daemon):
    with open("stream.trace", "wb") as output:
        reader = daemon.spawn_ctl("stream", "web", "-d", "300ms", stdout=output,
                                  prefix=["sh", "-c", 'read line; exec "$@"', "-"])
    daemon.start("web", "-p", reader.pid, "--off-cpu")
    reader.communicate("\n")
    assert reader.returncode == 0
    assert pids(Trace("stream.trace").check().of_type("wait")) == {reader.pid}
    daemon.stop("web")


def test_thirty_two_readers_and_those_that_vanish(daemon):
    target = worker()
    daemon.start("web", "-p", target.pid)
    target.burn(50)
    daemon.ctl("flush", "web")
    before = len(descriptors(daemon.pid)), thread_count(daemon.pid)
    connections = [join(daemon, "web") for _ in range(32)]
    assert daemon.refusal("stream", "web") == "too-many"
    target.burn(100)
    last = connections.pop()
    for connection in connections:
        connection.close()
    wait_for_readers(daemon, "web", 1)
    last.sendall(b"\n")
    as_trace(read_all(last)).expect_work()
    wait_until(lambda: len(descriptors(daemon.pid)) <= before[0]
               and thread_count(daemon.pid) <= before[1], "the readers to be forgotten")
    assert daemon.stop("web").info["lost"] == 0


def test_a_stream_that_a_dying_daemon_cuts_short_is_readable(daemon):
    daemon.start("web", "-p", busy(worker()).pid)
    stream = daemon.stream("web")
    wait_until(lambda: "crunch" in ringside("dump", stream.path).stdout, "a chunk of samples")
    daemon.kill()
    assert len(finish(stream.process, status=1).stderr.splitlines()) == 1
    assert not Trace(stream.path).info["closed"] and Trace(stream.path).within("crunch")
