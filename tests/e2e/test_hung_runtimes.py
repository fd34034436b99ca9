"""A runtime whose files hang costs only its own frames, and one that has gone keeps no mount."""
import contextlib
import os
import re
import shutil
import signal
from pathlib import Path

from daemons import Daemon
from harness import only_child, program, spawn, wait_until
from test_hung_file_systems import STALL, dump, expect_exit, inner_pid, share  # noqa: F401
from test_jit import MAP, Jit, append
from traces import Trace

SPINS = """
import sys, time
def remote():
    end = time.thread_time() + 0.3
    while time.thread_time() < end: sum(range(1000))
for line in sys.stdin: remote(); print("done", flush=True)
"""


def tell(process, command=""):
    print(command, file=process.stdin, flush=True)
    assert process.stdout.readline() == "done\n"


def test_interpreter_on_a_file_system_that_hangs(share):  # noqa: F811
    shutil.copy("/usr/bin/python3", "real/spared")
    os.utime("real/spared", (1, 1))
    with share.daemon() as daemon:
        share.hang("read")
        victim = spawn(*share.inside, "PYTHONHOME=/usr", "share/spared", "-Sc", SPINS)
        tell(victim)
        wait_until(lambda: re.search(STALL, daemon.log.read_text()), "the stall to be logged")
        tell(spawn(*share.inside, "/usr/bin/python3", "-Sc", SPINS.replace("remote", "local")))
        wait_until(lambda: "local_[j]" in dump("all.trace"), "the other's frames")
        assert "remote_[j]" not in dump("all.trace")
        share.recover()
        wait_until(lambda: tell(victim) or "remote_[j]" in dump("all.trace"), "its own frames")


def test_a_trace_starts_when_its_waits_do_though_a_runtime_holds_that_up(share):  # noqa: F811
    shutil.copy("/usr/bin/python3", "real/spared")
    os.utime("real/spared", (1, 1))
    healthy = share.start(share.app)
    with share.daemon() as daemon:
        share.hang("read")
        tell(spawn(*share.inside, "PYTHONHOME=/usr", "share/spared", "-Sc", SPINS))
        daemon.start("other", "--off-cpu", "-p", inner_pid(healthy.pid), "-o", "other.trace")
        share.recover()
    trace = Trace("other.trace")
    start = next(record["time"] for record in trace.of_type("rundown") if record["end"])
    [wait] = trace.of_type("wait")
    # It is held up for two seconds.
    assert 0 <= wait["time"] - wait["age"] - wait["blocked"] - start < 0.5e9


def test_perf_map_on_a_file_system_that_hangs(share):  # noqa: F811
    daemon = share.daemon()
    jit = program(main="jit.c", output="jit")
    victim = spawn(*share.inside, "unshare", "--mount", "sh", "-ec",
                   'exec 3<"$0"; mount --bind share /tmp; exec /proc/self/fd/3', jit)
    tell(victim)
    Path(f"real/perf-{inner_pid(only_child(victim.pid))}.map").write_text("7000000 8 first\n")
    share.hang("read")
    tell(victim, "run 0 100")
    share.await_hang()
    healthy = share.start(share.app)
    daemon.start("other", "-p", inner_pid(healthy.pid), "-o", "other.trace")
    healthy.burn(300)
    daemon.wait_for("other", lambda other: other["samples"] >= 100, "the recording to grow")
    os.kill(daemon.pid, signal.SIGTERM)
    expect_exit(daemon.process, daemon.pid, 0)
    Trace("other.trace").check().expect_work()
    Trace("all.trace").check()


def test_kept_stacks_hold_nothing_of_a_jit_that_has_ended():
    def held():
        targets = []
        for path in Path(f"/proc/{daemon.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.append(os.readlink(path))
        return [target for target in targets if re.search(rf"/{jit.pid}\b|perf-1\.map", target)]

    jit = Jit()
    append(MAP, b"7000000 8 first\n")
    with Daemon() as daemon:
        daemon.start("kept", "-p", jit.pid, "--keep=1m", "--off-cpu")
        jit.tell("run 0 100")
        wait_until(lambda: len(held()) >= 3, "its folder, memory and map to be open")
        jit.process.communicate()
        wait_until(lambda: not held(), "all to be closed")
        assert daemon.save("kept").within("first_[j]")
