"""Several recordings on one set of BPF programs, each with its own settings and its own fate."""
import json
import os
import re
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

from crowd import Crowd, is_free
from daemon_cases import (FOREVER, SECOND, TANGLE, Fifo, burn_until, busy, favour, identities,
                          pids, tangled_worker, worker, worker_beside)
from daemons import OWN_PIDS, Daemon, finished_traces
from footprint import bpf_objects, cpu_time, is_loaded, resident_size
from harness import Worker, cc, finish, program, ringside, run, spawn, wait_until
from test_targets import cgroup, join  # noqa: F401
from test_loss import advance, start_swapper
from traces import MAIN, Trace


def test_two_rates_give_the_same_profile(daemon):
    target = Worker(cc("app", "main.c", "periodic.c"))
    favour(target.pid)
    for rate in 99, 999:
        daemon.start(f"at-{rate}", "-p", target.pid, "-F", rate)
    before = cpu_time(target.pid)
    target.burn(4000)
    seconds = (cpu_time(target.pid) - before) / SECOND
    shares = []
    for rate in 99, 999:
        trace = daemon.stop(f"at-{rate}")
        assert trace.info["frequency"] == rate and trace.info["lost"] == 0
        assert len(trace.samples) / seconds == pytest.approx(rate, rel=0.05)
        weight = sum(sample["weight"] for sample in trace.samples)
        assert weight / SECOND == pytest.approx(seconds, rel=0.05)
        trace.expect_work("minor", "major")
        shares.append([len(trace.within(leaf)) / len(trace.samples) for leaf in ("minor", "major")])
    assert shares[0] == pytest.approx(shares[1], abs=0.05)
    assert shares[1] == pytest.approx([0.2, 0.8], abs=0.03)


def test_each_has_its_own_targets_event_and_output(daemon):
    alpha, omega = worker("alpha"), worker("omega")
    shell = spawn("sh", "-c", f"read line; {cc('faults', 'faults.c')} 5000")
    daemon.start("first", "-p", alpha.pid, "--unwind=user", "--memory=4M")
    daemon.start("second", "-p", omega.pid, "-o", "other.trace")
    daemon.start("both", "-p", f"{alpha.pid},{omega.pid}")
    daemon.start("faults", "-p", shell.pid, "-e", "page-faults", "-c", 10)
    alpha.burn(150)
    shell.communicate("\n")
    first = daemon.stop("first")
    omega.burn(150)
    daemon.ctl("stop", "second")
    second, both, faults = Trace("other.trace").check(), daemon.stop("both"), daemon.stop("faults")

    first.expect_work("alpha")
    second.expect_work("omega")
    both.expect_work("alpha", "omega")
    faults.expect(MAIN, "touch")
    assert not faults.within("alpha") and not both.within("touch")
    assert sum(sample["weight"] for sample in faults.within("touch")) == pytest.approx(
        5000, abs=20 * os.cpu_count())
    assert {sample["unwinder"] for sample in first.within("alpha")} == {2}
    assert 1 in {sample["unwinder"] for sample in both.within("alpha")}
    # Not even the name of another recording's target may show.
    for trace, own in (first, alpha), (second, omega):
        assert pids(record for record in trace.records if "pid" in record) == {own.pid}
    assert first.of_type("start")[0]["recording"] == "first"


def test_sixteen_share_the_programs_and_a_seventeenth_is_refused(daemon):
    def programs():
        return {number for kind, number in bpf_objects(daemon.pid) if kind == "prog"}

    target, names = worker(), [f"r{number}" for number in range(16)]
    daemon.start(names[0], "-p", target.pid)
    shared = programs()
    for name in names[1:]:
        daemon.start(name, "-p", target.pid)
    assert shared and programs() == shared
    assert daemon.refusal("start", "extra", "-p", target.pid) == "too-many"
    assert not Path("extra.trace").exists()
    target.burn(200)
    traces = [daemon.stop(names[3])]
    # It takes the place of the one that stopped, and none of that one's counts or targets.
    successor = worker("omega")
    daemon.start("extra", "-p", successor.pid)
    target.burn(50)
    successor.burn(100)
    traces += [daemon.stop(name) for name in names if name != names[3]]
    for trace in traces:
        trace.expect_work()
        assert trace.info["lost"] == 0
    extra = daemon.stop("extra")
    extra.expect_work("omega")
    assert pids(extra.samples) == {successor.pid} and extra.info["lost"] == 0


def test_ctl_becomes_the_command(daemon):
    script = f"echo $$; {program()} 150; exit 7"
    process = daemon.spawn_ctl("start", "job", "--", "sh", "-c", script)
    assert int(finish(process, 7).stdout) == process.pid
    daemon.wait_for("job", lambda job: job["state"] == "ended", "the recording to end")
    Trace("job.trace").check().expect_work()
    assert daemon.ctl("start", "other", "--user=nobody", "--", "id", "-un").stdout == "nobody\n"
    daemon.ctl("start", "absent", "--", "./absent", status=127)


def test_an_ended_recording_stays_until_its_name_is_used_again(daemon):
    brief, lasting = worker("alpha"), worker("omega")
    daemon.start("web", "-p", brief.pid)
    daemon.start("timed", "-p", lasting.pid, "-d", "200ms")
    assert daemon.refusal("start", "web", "-p", lasting.pid) == "name-taken"
    brief.burn(100)
    finish(brief.process)
    for name, reason in ("web", "targets ended"), ("timed", "time was up"):
        ended = daemon.wait_for(name, lambda each: each["state"] == "ended", f"{name} to end")
        trace = Trace(f"{name}.trace").check()
        assert ended["reason"] == trace.info["stop_reason"] == reason
        assert ended["samples"] == ended["taken"] == len(trace.samples)
        assert ended["bytes"] == os.path.getsize(trace.path)
    for verb, *options in ["pause"], ["unpause"], ["rundown"], ["stream"], ["set", "-F", 99]:
        assert daemon.refusal(verb, "web", *options) == "ended"
    daemon.ctl("stop", "timed")
    daemon.start("web", "-p", lasting.pid)
    assert [each["name"] for each in daemon.status()["recordings"]] == ["web"]
    lasting.burn(100)
    daemon.stop("web").expect_work("omega")
    Trace("web.trace.old").check().expect_work("alpha")


def test_ended_recordings_free_their_places(daemon):
    target = worker()
    for number in range(20):
        daemon.request("start", name=f"r{number}",
                       options={"pids": [target.pid], "duration": 10**6, "keep": SECOND,
                                "memory": 4 << 20})
        daemon.wait_for(f"r{number}", lambda each: each["state"] == "ended", "it to end")


@pytest.mark.parametrize("verb, options", [
    ("stop", []), ("pause", []), ("unpause", []), ("flush", []), ("rundown", []), ("stream", []),
    ("set", ["-F", 99]), ("save", ["-o", "saved.trace"])])
def test_no_such_recording(daemon, verb, options):
    assert daemon.refusal(verb, "absent", *options) == "no-such-recording"
    assert not Path("saved.trace").exists()


def test_a_start_that_fails_leaves_nothing(daemon):
    target = worker()
    ringside("record", "-o", "web.trace", "true")
    earlier = Path("web.trace").read_bytes()
    assert daemon.refusal("start", "web", "-p", f"{target.pid},{2**31 - 1}") == "no-such-process"
    assert daemon.refusal("start", "web", "--cgroup", "/no/such/cgroup") == "failed"
    assert daemon.refusal("start", "web", "-p", target.pid, "-o", "absent/web.trace") == "failed"
    assert daemon.refusal("start", "web", "-p", target.pid, "--memory=1G") in ("bad-request",
                                                                               "failed")
    assert daemon.status()["recordings"] == [] and Path("web.trace").read_bytes() == earlier
    other = worker("omega")
    daemon.start("web", "-p", other.pid)
    target.burn(50)
    other.burn(100)
    assert pids(daemon.stop("web").samples) == {other.pid}


def test_files_are_in_ctls_folder_and_belong_to_the_user_who_ran_sudo(daemon):
    target = worker()
    os.mkdir("home")
    sudo = {"cwd": "home", "env": {**os.environ, "SUDO_UID": "4321", "SUDO_GID": "8765"}}
    daemon.ctl("start", "plain", "-p", target.pid, **sudo)
    daemon.ctl("start", "turning", "-p", target.pid, "--rotate=1h", "--keep=1m", **sudo)
    daemon.ctl("save", "turning", "-o", "saved.trace", **sudo)
    daemon.quit()
    [rotated] = Path("home/turning").glob("*.trace")
    for path in "home/plain.trace", "home/saved.trace", rotated:
        status = os.stat(path)
        assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o600, 4321, 8765)
    assert rotated.parent.stat().st_uid == 4321


def test_what_changed_while_the_daemon_was_idle(daemon):
    swapper = start_swapper(150)
    program("-no-pie", output="old", leaf="former")
    program("-no-pie", "-DLOCALS=112", output="new", leaf="latter")
    shell = Worker("sh", "-c", "read line; echo done; read line; ./old 100; echo done; read line;"
                   "exec ./new")

    daemon.start("before", "-p", f"{swapper.pid},{shell.pid}")
    advance(swapper)
    shell.burn(0)
    before = daemon.stop("before")
    before.expect(f"{MAIN};call_first;work", "alpha")
    before.expect_work("former")

    advance(swapper)
    shell.begin(0)
    wait_until(lambda: Path(f"/proc/{shell.pid}/comm").read_text() == "new\n", "the exec")
    newcomer = worker("newcomer")
    daemon.start("after", "-p", f"{swapper.pid},{shell.pid},{newcomer.pid}")
    advance(swapper)
    shell.burn(150)
    newcomer.burn(150)
    after = daemon.stop("after")
    after.expect(f"{MAIN};call_second;work", "omega")
    after.expect_work("latter", "newcomer")
    assert not after.within("alpha") and not after.within("former")
    assert "new" in {thread["name"] for thread in after.of_type("thread")}


def test_a_process_that_started_beside_another_recording(daemon):
    daemon.start("other", "-p", worker("alpha").pid)
    late = worker("omega")
    daemon.start("late", "-p", late.pid)
    late.burn(150)
    daemon.stop("late").expect_work("omega")


def test_children_follow_each_recording_of_their_parent(daemon):
    shell = Worker("sh", "-c", f"while read ms; do {program()} $ms; echo done; done")
    daemon.start("first", "-p", shell.pid)
    daemon.start("second", "-p", shell.pid)
    shell.burn(100)
    first = daemon.stop("first")
    shell.burn(100)
    assert len(pids(first.within("crunch"))) == 1
    second = daemon.stop("second")
    second.expect_work()
    assert len(pids(second.within("crunch"))) == 2


def test_two_cgroups(daemon, cgroup):  # noqa: F811
    alpha, omega = worker("alpha"), worker("omega")
    join(cgroup / "outer", alpha)
    (cgroup / "outer/inner").mkdir()
    daemon.start("outer", "--cgroup", cgroup / "outer")
    daemon.start("inner", "--cgroup", cgroup / "outer/inner")
    join(cgroup / "outer/inner", omega)
    alpha.burn(100)
    omega.burn(100)
    daemon.stop("outer").expect_work("alpha", "omega")
    inner = daemon.stop("inner")
    inner.expect_work("omega")
    assert pids(inner.samples) == {omega.pid}


def test_everything_beside_one_process():
    busy(worker("bystander"))
    with Daemon(prefix=OWN_PIDS) as daemon:
        earlier = worker_beside(daemon, "alpha")
        daemon.start("all", "-a")
        daemon.start("one", "-p", earlier.pid)
        earlier.burn(150)
        run(*daemon.inside, program(output="later", leaf="omega"), 150)
        everything, one = daemon.stop("all"), daemon.stop("one")
        finish(earlier.process)
    everything.expect_work("alpha", "omega")
    assert not everything.within("bystander")
    one.expect_work("alpha")
    assert pids(one.samples) == pids(everything.within("alpha")) == {earlier.pid}


def test_flush_writes_everything_so_far(daemon):
    target = worker()
    daemon.start("web", "-p", target.pid)
    written = []
    for _ in range(5):
        target.burn(30)
        moment = time.monotonic_ns()
        daemon.ctl("flush", "web")
        written.append((moment, identities(Trace("web.trace"))))
    whole = identities(daemon.stop("web"))
    for moment, samples in written:
        due = [sample for sample in whole if sample[0] < moment]
        assert due and samples[:len(due)] == due


def test_rundown_describes_the_targets_again_and_leaves_a_hold(daemon):
    crowd = Crowd("quiet", 3)
    daemon.start("web", "-p", crowd.pid)
    daemon.start("other", "-p", crowd.pid)
    daemon.ctl("suspend", "-p", crowd.pid)
    asked = time.monotonic_ns()
    daemon.ctl("rundown", "web")
    assert not is_free(crowd.pid)
    since = [record for record in Trace("web.trace").records if record.get("time", 0) > asked]
    marks = [record for record in since if record["type"] == "rundown"]
    assert [mark["end"] for mark in marks] == [False, True] and marks[1]["complete"]
    inside = since[since.index(marks[0]):since.index(marks[1])]
    assert len({record["tid"] for record in inside if record["type"] == "thread"}) == 4
    assert os.path.abspath("crowd") in {record.get("path") for record in inside}
    assert {mark["reason"] for mark in daemon.stop("other").of_type("rundown")} == {"start", "stop"}


def test_a_stalled_output_costs_only_its_own_samples(daemon):
    target, fifo = tangled_worker(), Fifo()
    daemon.start("stalled", "-p", target.pid, "-F", 5000, "--memory=2M", "-o", fifo.path)
    daemon.start("sound", "-p", target.pid)
    burn_until(target, lambda: daemon.recording("stalled")["lost"], "the queue to fill")
    assert daemon.refusal("flush", "stalled", "--timeout=200ms") == "timeout"
    daemon.ctl("flush", "sound")
    target.burn(100)
    sound = daemon.stop("sound")
    sound.expect(TANGLE)
    assert sound.info["lost"] == 0

    stopping = daemon.spawn_ctl("stop", "stalled", "--timeout=60s")
    Path("stalled.trace").write_bytes(fifo.drain())
    finish(stopping)
    stalled = Trace("stalled.trace").check()
    stalled.expect(TANGLE)
    assert stalled.info["lost"] > 0


@pytest.mark.soak
def test_the_memory_of_a_backlog_is_given_back(daemon):
    # Large samples that are all alike, so that writing them takes no memory.
    target, fifo = spawn(program(main="stacks.c"), "recurse", FOREVER, 1000), Fifo()
    daemon.start("web", "-p", target.pid, "-F", 2000, "--memory=40M", "-o", fifo.path)
    fifo.clog()
    before = resident_size(daemon.pid)
    wait_until(lambda: resident_size(daemon.pid) > before + (16 << 20), "the queue to grow")
    daemon.ask("pause", name="web", timeout=SECOND)
    peak = resident_size(daemon.pid)
    spawn("cat", fifo.path, stdout=subprocess.DEVNULL)
    daemon.ctl("flush", "web", "--timeout=60s")
    wait_until(lambda: resident_size(daemon.pid) < peak - (8 << 20), "the pages to be returned")


def test_stop_gives_up_a_stalled_output(daemon):
    target, fifo = worker(), Fifo()
    daemon.start("web", "-p", target.pid, "-o", fifo.path)
    fifo.clog()
    assert daemon.refusal("stop", "web", "--timeout=300ms") == "timeout"
    wait_until(lambda: not daemon.status()["recordings"], "it to be forgotten")
    assert not fifo.drain().endswith(b"RSIDEEND")


def test_a_fifo_without_a_reader_blocks_nobody(daemon):
    os.mkfifo("fifo")
    assert daemon.refusal("start", "web", "-p", worker().pid, "-o", "fifo") == "failed"


def test_a_failed_output_ends_only_its_recording(daemon):
    target, fifo = busy(worker()), Fifo()
    daemon.start("broken", "-p", target.pid, "-o", fifo.path)
    daemon.start("sound", "-p", target.pid)
    fifo.reader.close()
    failed = daemon.wait_for("broken", lambda each: each["state"] == "failed", "it to fail")
    assert "Broken pipe" in f"{failed['reason']} {failed['output_error']}"
    before = daemon.recording("sound")["samples"]
    daemon.wait_for("sound", lambda each: each["samples"] > before + 50, "more samples")
    daemon.stop("sound").expect_work()


def test_status(daemon):
    target = worker()
    daemon.start("web", "-p", target.pid, "-F", 499, "--memory=6M")
    daemon.start("flight", "-p", target.pid, "--keep=5m", "--off-cpu")
    daemon.start("plain", "-p", target.pid)
    target.burn(150)
    daemon.ctl("pause", "web")
    daemon.ctl("suspend", "-p", target.pid)
    status = json.loads(daemon.ctl("status", "--json").stdout)
    assert (status["state"], status["fault"], status["pid"]) == ("active", None, daemon.pid)
    assert status["version"] in ringside("--version").stdout
    assert 0 < status["cpu_ns"] <= cpu_time(daemon.pid) and status["uptime_ns"] > 150e6
    memory = status["memory"]
    assert 0 < memory["kernel"] <= memory["used"] <= memory["budget"] == 256 << 20
    assert memory["resident"] > 0
    web, flight, plain = map(daemon.recording, ["web", "flight", "plain"])
    samples = len(Trace("web.trace").samples)
    assert web.items() >= {
        "state": "paused", "reason": None, "event": "cpu-clock", "frequency": 499, "unwind": "auto",
        "off_cpu": False, "memory": 6 << 20, "taken": samples, "samples": samples, "lost": 0,
        "output": os.path.abspath("web.trace"), "bytes": os.path.getsize("web.trace"), "files": 0,
        "output_error": None, "kept": None, "streams": []}.items()
    assert str(target.pid) in web["target"] and 150e6 < web["elapsed_ns"]
    assert web["incomplete"] == sum(web["incomplete_by_reason"].values())
    assert (flight["memory"], plain["memory"]) == (32 << 20, 8 << 20)
    assert flight["output"] is None and flight["off_cpu"]
    assert flight["kept"].items() >= {"limit_ns": 300 * SECOND, "saves": 0, "last_save": None,
                                      "save_error": None}.items()
    text = daemon.ctl("status").stdout
    for pattern in "active", r"web\b.*paused", r"flight\b.*running", rf"\b{target.pid}\b":
        assert re.search(pattern, text)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, "quit"])
def test_an_ending_closes_everything_whole(daemon, ending):
    target, held = worker(), Crowd("epoll", 1)
    daemon.start("plain", "-p", target.pid, "--off-cpu")
    daemon.start("paused", "-p", target.pid)
    daemon.start("turning", "-p", target.pid, "--rotate=1h")
    stream = daemon.stream("plain")
    daemon.ctl("suspend", "-p", held.pid)
    silent = daemon.connect()
    objects = bpf_objects(daemon.pid)
    target.burn(100)
    daemon.ctl("pause", "paused")
    if ending == "quit":
        daemon.ctl("quit")
    else:
        daemon.process.send_signal(ending)
    daemon.finish()
    silent.close()
    assert is_free(held.pid) and not daemon.path.exists()
    [rotated] = finished_traces("turning", "*")
    assert rotated.path.suffix == ".trace"
    for trace in stream.finish(), rotated, Trace("plain.trace"), Trace("paused.trace"):
        trace.check().expect_work()
    wait_until(lambda: not any(is_loaded(*each) for each in objects), "BPF objects to go")


@pytest.mark.soak
def test_sigterm_gives_up_a_stalled_output(daemon):
    target, fifo = worker(), Fifo()
    daemon.start("stalled", "-p", target.pid, "-o", fifo.path)
    daemon.start("sound", "-p", target.pid)
    fifo.clog()
    target.burn(100)
    asked = time.monotonic()
    daemon.process.terminate()
    daemon.finish(status=1)
    assert 10 <= time.monotonic() - asked < 20
    assert f"timeout: {os.path.abspath(fifo.path)} " in daemon.log.read_text()
    Trace("sound.trace").check().expect_work()
