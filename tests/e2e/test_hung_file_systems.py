"""A file system that hangs, or a process that is stuck on one, holds up nothing else."""
import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

import footprint
from daemons import OWN_PIDS, Daemon
from harness import (RINGSIDE, Worker, after_mounting, cc, finish, only_child, program, run, spawn,
                     state_of, wait_until)
from services import Server
from traces import Trace

# The file system hangs until the test ends, so any limit tells an exit from a hang.
EXIT_LIMIT = 8
STALL = r"warning: (the file system of \S+|process \d+) does not answer"


@pytest.fixture(autouse=True)
def no_leak_check(monkeypatch):
    """LeakSanitizer cannot see what a stuck worker holds, since its stack is another process's."""
    monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")


def inner_pid(pid):
    return int(re.findall(r"NSpid:.*\t(\d+)\n", Path(f"/proc/{pid}/status").read_text())[0])


def workers_of(pid):
    """The process that has Ringside's workers."""
    [child] = footprint.workers_of(pid)
    return child


class Share:
    """The folder `real`, seen at `share` through workloads/hung_fs.c, in namespaces of its own."""

    def __init__(self):
        for name in "real", "share":
            Path(name).mkdir()
        server = cc("hung_fs", "hung_fs.c", "-D_FILE_OFFSET_BITS=64", "-lfuse3")
        process = spawn(*OWN_PIDS, server, "real", "share")
        assert process.stdout.readline() == "mounted\n", process.stderr.read()
        self.inside = ("nsenter", f"--target={only_child(process.pid)}", "--pid", "--mount",
                       "env", f"--chdir={Path.cwd()}")
        self.app = program()
        # A file that is fresh would be copied whole as soon as it is opened.
        os.utime(program(output="real/spared", leaf="remote"), (1, 1))
        Path("real/data").write_bytes(bytes(1 << 20))

    def hang(self, call):
        Path(f"real/hang-{call}").touch()

    def await_hang(self):
        wait_until(Path("real/hung").exists, "a call to hang")

    def recover(self):
        for flag in Path("real").glob("hang-*"):
            flag.unlink()

    def start(self, path):
        worker = Worker(*self.inside, path)
        worker.pid = only_child(worker.pid)
        return worker

    def daemon(self):
        return Daemon("-a", "-F", 499, "-o", "all.trace", prefix=self.inside)


@pytest.fixture
def share(folder):
    if not os.path.exists("/dev/fuse"):
        pytest.skip("there is no FUSE")
    mounted = Share()
    yield mounted
    mounted.recover()


def dump(path):
    return run(RINGSIDE, "dump", path, status=None).stdout


def has_open(pid, name):
    return any(target.endswith(name) for target in footprint.descriptors(pid))


def hang_before_opening(call):
    def hang(share):
        daemon = share.daemon()
        share.hang(call)
        share.start("share/spared").burn(200)
        return daemon
    return hang


def open_remote(share):
    """Returns a daemon that has opened the program of a victim, which it has not yet sampled."""
    victim = share.start("share/spared")
    wait_until(lambda: state_of(victim.pid) == "S", "the victim to sleep")
    daemon = share.daemon()
    wait_until(lambda: '"end":true' in dump("all.trace"), "the rundown")
    assert has_open(daemon.pid, "share/spared")
    return daemon, victim


def hang_after_opening(call):
    def hang(share):
        daemon, victim = open_remote(share)
        share.hang(call)
        victim.burn(200)
        return daemon
    return hang


def hang_at_close(share):
    daemon, victim = open_remote(share)
    share.hang("flush")
    finish(victim.process)
    return daemon


def get_stuck(how, call):
    def hang(share):
        daemon = share.daemon()
        victim = spawn(*share.inside, cc("stuck", "gets_stuck.c"), how, "share/data")
        assert victim.stdout.readline() == "ready\n"
        share.hang(call)
        print(file=victim.stdin, flush=True)
        share.await_hang()
        stack = Path(f"/proc/{only_child(victim.pid)}/stack")
        wait_until(lambda: "fuse" in stack.read_text(), "its main thread to get stuck")
        # Its rundown has to read the stuck process.
        daemon.spawn_ctl("start", "late", "-a", "-F", 99, "-o", "late.trace")
        return daemon
    return hang


HANGS = {
    "open": hang_before_opening("open"),
    "getattr": hang_before_opening("getattr"),
    "read": hang_before_opening("read"),
    "getattr after open": hang_after_opening("getattr"),
    "read after open": hang_after_opening("read"),
    "close": hang_at_close,
    "exec": get_stuck("exec", "flush"),
    "memory lock": get_stuck("lock", "read"),
}


def expect_exit(process, pid, status):
    """Its pipes must close too, which `communicate` waits for."""
    try:
        return finish(process, status, timeout=EXIT_LIMIT)
    except subprocess.TimeoutExpired:
        pytest.fail("it did not exit:\n" + stuck_threads(pid), pytrace=False)


def stuck_threads(pid):
    stacks = {task: (task / "stack").read_text() for task in Path(f"/proc/{pid}/task").glob("*")}
    return "".join((task / "comm").read_text() + stack for task, stack in stacks.items()
                   if re.search("fuse|folio|rwsem|proc_", stack))


@pytest.mark.parametrize("how", HANGS)
def test_daemon_goes_on_and_exits(share, how):
    daemon = HANGS[how](share)
    share.await_hang()
    try:
        # Some kernels close files for an exec without a lock, so nothing of ours need stall.
        if how != "exec":
            wait_until(lambda: re.search(STALL, daemon.log.read_text()), "the stall to be logged")
        # Its file is new to the daemon, and on the file system of a stuck process's own program.
        healthy = share.start(share.app)
        daemon.start("other", "-p", inner_pid(healthy.pid), "-o", "other.trace")
        healthy.burn(300)
        daemon.wait_for("other", lambda other: other["samples"] >= 100, "the recording to grow")
    except (AssertionError, subprocess.TimeoutExpired, TimeoutError) as failure:
        pytest.fail(f"{failure}\n" + stuck_threads(daemon.pid), pytrace=False)
    assert daemon.ctl("status").stdout
    os.kill(daemon.pid, signal.SIGTERM)
    expect_exit(daemon.process, daemon.pid, 0)
    Trace("other.trace").check().expect_work()
    Trace("all.trace").check().expect_work()


def test_names_come_once_the_file_system_answers(share):
    daemon, victim = open_remote(share)
    with daemon:
        share.hang("read")
        victim.burn(300)
        wait_until(lambda: re.search(STALL, daemon.log.read_text()), "the stall to be logged")
        wait_until(lambda: '"spared+' in dump("all.trace"), "frames with no names")
        share.recover()
        wait_until(lambda: "answers again" in daemon.log.read_text(), "the recovery")
        victim.burn(1500)
    leaves = [sample["stack"] for sample in Trace("all.trace").check().samples
              if any(frame == "remote" or frame.startswith("spared+") for frame in sample["stack"])]
    assert len(leaves) > 200
    assert sum("remote" in stack for stack in leaves[-100:]) > 90


def test_many_stuck_processes_take_no_longer_than_one(share):
    waiter = cc("waiter", "maps_a_page.c")
    victims = [spawn(*share.inside, waiter, "share/data", *["touch"] * (i == 0)) for i in range(49)]
    assert all(victim.stdout.readline() == "ready\n" for victim in victims)
    daemon = share.daemon()
    wait_until(lambda: '"end":true' in dump("all.trace"), "the rundown")
    share.hang("read")
    print(file=victims[0].stdin, flush=True)
    share.await_hang()
    for victim in victims[1:]:
        print(file=victim.stdin, flush=True)
    for victim in victims[1:]:
        wait_until(lambda: state_of(only_child(victim.pid)) == "D", "a process to get stuck")
    os.kill(daemon.pid, signal.SIGTERM)
    expect_exit(daemon.process, daemon.pid, 0)
    last = Trace("all.trace").check().of_type("rundown")[-1]
    assert last["end"] and not last["complete"]


def start_record(share):
    process = spawn(*share.inside, RINGSIDE, "record", "-a", "-o", "all.trace")
    wait_until(lambda: '"end":true' in dump("all.trace"), "the rundown")
    return process, only_child(process.pid)


@pytest.mark.parametrize("victim, number", [("ringside", signal.SIGTERM),
                                            ("ringside", signal.SIGKILL),
                                            ("workers", signal.SIGKILL),
                                            ("process group", signal.SIGKILL)])
@pytest.mark.parametrize("call", ["open", "flush"])
def test_record_leaves_nothing_behind(share, call, victim, number):
    """With `flush`, nothing hangs until the end itself closes the file."""
    process, pid = start_record(share)
    if call == "open":
        share.hang(call)
    share.start("share/spared").burn(100)
    if call == "open":
        share.await_hang()
    else:
        wait_until(lambda: '"remote"' in dump("all.trace"), "its names")
        share.hang(call)
    objects = footprint.bpf_objects(pid)
    assert objects
    aim = {"ringside": pid, "workers": workers_of(pid), "process group": -process.pid}[victim]
    os.kill(aim, number)
    expect_exit(process, pid, 0 if number == signal.SIGTERM else -number)
    wait_until(lambda: not any(footprint.is_loaded(*each) for each in objects), "BPF to unload")
    share.await_hang()
    if number == signal.SIGTERM:
        Trace("all.trace").check()


def test_names_come_once_it_answers_again(share):
    with share.daemon() as daemon:
        share.hang("open")
        victim = share.start("share/spared")
        victim.burn(100)
        wait_until(lambda: re.search(STALL, daemon.log.read_text()), "the stall to be logged")
        share.recover()
        wait_until(lambda: "share/spared answers again" in daemon.log.read_text(), "the recovery")
        victim.burn(600)
    Trace("all.trace").check().expect_work("remote")
    assert len(re.findall("does not answer|answers again", daemon.log.read_text())) == 2


def test_a_workers_stall_is_reported_and_is_no_ill_health(share):
    with Server("-a", prefix=share.inside) as server:
        assert server.status()["stalls"] == []
        share.hang("open")
        share.start("share/spared").burn(100)
        [stall] = wait_until(lambda: server.status()["stalls"], "the stall")
        assert stall["what"].endswith("share/spared") and not stall["pipeline"]
        assert stall["duration_ns"] >= 2e9
        assert re.search(r"^Stalled for .*share/spared$", server.ctl("status").stdout, re.M)
        health = server.get("/healthz")
        assert re.fullmatch(rb"ok\nstalled for \d+ s: .*share/spared\n", health.body)
        assert health.status == 200
        assert server.metrics()['ringside_stalls{kind="worker"}'] == 1
        share.recover()
        wait_until(lambda: not server.status()["stalls"], "the recovery")
        assert server.get("/healthz").body == b"ok\n"


@pytest.mark.parametrize("connections", [0, 56], ids=["few descriptors", "many descriptors"])
def test_suspend_and_resume_while_closes_hang(share, connections):
    daemon, _ = open_remote(share)
    with daemon, contextlib.ExitStack() as held:
        for _ in range(connections):
            held.enter_context(daemon.connect())
        healthy = share.start(share.app)
        share.hang("flush")
        daemon.request("suspend", pid=inner_pid(healthy.pid))
        assert state_of(healthy.pid) == "t"
        daemon.request("resume", pid=inner_pid(healthy.pid))
        healthy.burn(1)
        assert not Path("real/hung").exists()
        assert not daemon.ask("suspend", pid=inner_pid(workers_of(daemon.pid)))["ok"]
        share.recover()


def test_a_file_in_use_does_not_keep_its_first_users_root_mounted():
    """The first user has a root of its own, and shares only the program's mount with the second."""
    for name in "jail", "shared":
        Path(name).mkdir()
    program("-static", output="shared/app")
    holder = spawn(*after_mounting("mount -t tmpfs none jail; mkdir jail/shared;"
                                   "mount --bind shared jail/shared"),
                   "chroot", "jail", "/shared/app")
    first = f"/proc/{holder.pid}/root/shared/app"
    wait_until(lambda: os.path.exists(first) and state_of(holder.pid) == "S", "the first user")
    device = os.stat(f"/proc/{holder.pid}/root").st_dev
    # The same path, as the cache goes by that too.
    second = Worker("nsenter", f"--target={holder.pid}", "--mount", "--root", "/shared/app")

    def holds_root(pid):
        for path in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_dev == device:
                    return True
        return False

    with Daemon() as daemon:
        daemon.start("first", "-p", holder.pid, "-o", "first.trace")
        wait_until(lambda: holds_root(daemon.pid), "the root to be opened")
        daemon.start("second", "-p", second.pid, "-o", "second.trace")
        finish(holder)
        wait_until(lambda: not holds_root(daemon.pid), "the root to be closed")
        assert has_open(daemon.pid, "shared/app")
        second.burn(200)
        assert daemon.stop("second").within("crunch")
