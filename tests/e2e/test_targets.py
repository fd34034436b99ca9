"""Every target is recorded, and nothing else is."""
import os
import pwd
import re
import time
from pathlib import Path

import pytest

from harness import (RINGSIDE, Worker, cc, end_processes, finish, program, ringside, run, spawn,
                     wait_until)
from traces import MAIN, THREAD, Recorder, Trace, record


def pids(samples):
    return {sample["pid"] for sample in samples}


def busy_neighbour():
    neighbour = Worker(program(output="neighbour", leaf="bystander"))
    neighbour.begin(60_000)
    return neighbour


def test_command_with_children_and_orphans():
    program(output="child", leaf="alpha")
    program(output="orphan", leaf="omega")
    neighbour = busy_neighbour()
    trace = record("sh", "-c", "(./orphan 150 &) | cat; sh -c './child 150; true'")
    trace.expect_work("alpha", "omega")
    assert neighbour.pid not in pids(trace.samples)
    assert {"child", "orphan"} <= {event["name"] for event in trace.of_type("exec")}
    assert pids(trace.within("alpha")) <= pids(trace.of_type("fork")) & pids(trace.of_type("exit"))


def test_several_pids_until_they_end():
    workers = [Worker(program(output=leaf, leaf=leaf)) for leaf in ("alpha", "omega")]
    busy_neighbour()
    recorder = Recorder("-p", ",".join(str(worker.pid) for worker in workers))
    for worker in workers:
        worker.burn(150)
        finish(worker.process)
    trace = recorder.finish()
    trace.expect_work("alpha", "omega")
    assert pids(trace.samples) == {worker.pid for worker in workers}
    assert trace.info["stop_reason"] == "targets ended"


def test_pid_takes_in_new_children():
    shell = spawn("sh", "-c", f"read line; {program()} 150; true")
    recorder = Recorder("-p", shell.pid)
    shell.communicate("\n")
    recorder.finish().expect_work()


def test_thread_id_stands_for_its_process():
    target = spawn(program(main="stacks.c"), "threads", 60_000)
    tasks = Path(f"/proc/{target.pid}/task")
    wait_until(lambda: len(os.listdir(tasks)) == 3, "the threads")
    threads = {int(name) for name in os.listdir(tasks)} - {target.pid}
    trace = record("-p", max(threads), "-d", "800ms")
    trace.expect(f"{THREAD};thread_main;work")
    assert pids(trace.samples) == {target.pid}
    assert {sample["tid"] for sample in trace.within("crunch")} == threads
    assert trace.info["stop_reason"] == "time was up" and target.poll() is None


@pytest.mark.parametrize("moved_by", ["itself", "another"])
def test_target_changes_its_affinity(moved_by):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    pinned = ["taskset", "-c", cpus[0]]
    if moved_by == "itself":
        trace = record("taskset", "-c", cpus[1], program(), 800, prefix=pinned)
    else:
        worker = Worker(*pinned, program())
        recorder = Recorder("-p", worker.pid)
        os.sched_setaffinity(worker.pid, {cpus[1]})
        worker.burn(800)
        trace = recorder.stop()
    trace.expect(f"{MAIN};work", at_least=400)
    assert {sample["cpu"] for sample in trace.within("crunch")} == {cpus[1]}


def test_child_starts_on_a_cpu_that_has_no_timer():
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    trace = record("/usr/bin/python3", "-c", f"""if True:
        import ctypes, os, time
        os.sched_setaffinity(0, {cpus})
        child = os.fork()
        os.sched_setaffinity(0, [ctypes.CDLL(None).sched_getcpu()])
        if child == 0:
            while time.thread_time() < 0.4:
                pass
        else:
            while not os.waitpid(-1, os.WNOHANG)[0]:
                pass""", prefix=["taskset", "-c", cpus[0]])
    [child] = trace.of_type("fork")
    assert sum(sample["pid"] == child["pid"] for sample in trace.samples) > 250


def mount_of(kind):
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, path, filesystem, options = line.split()[:4]
        if {"v2": filesystem == "cgroup2",
            "v1": filesystem == "cgroup" and "pids" in options.split(","),
                "v1-named": filesystem == "cgroup" and "name=" in options}[kind]:
            return Path(path)
    return None


def find_hierarchy(kind):
    return mount_of(kind) or pytest.skip(f"no {kind} cgroup hierarchy is mounted")


def own_cgroup(kind, folder):
    """For a fixture: a new cgroup, which is removed with all that is below it."""
    top = find_hierarchy(kind) / folder.name
    top.mkdir()
    yield top
    end_processes()
    for path, _, _ in os.walk(top, topdown=False):
        # cgroup.procs is empty sooner, while the last threads are still on their way out.
        wait_until(lambda: kind != "v2" or "populated 0" in Path(path, "cgroup.events").read_text(),
                   "the cgroup to empty")
        os.rmdir(path)


# A new v1 hierarchy would change every process on the host, so only those that it has are used.
# test_cgroup_versions.py has both kinds in a guest.
@pytest.fixture(params=[*filter(mount_of, ["v1", "v1-named"]), "v2"])
def cgroup(request, folder):
    yield from own_cgroup(request.param, folder)


@pytest.fixture
def cgroups(folder):
    yield from own_cgroup("v2", folder)


def join(cgroup, worker):
    cgroup.mkdir(parents=True, exist_ok=True)
    (cgroup / "cgroup.procs").write_text(str(worker.pid))


def test_cgroup(cgroup):
    member, nested, joiner, sibling = (Worker(program(output=leaf, leaf=leaf))
                                       for leaf in ("member", "nested", "joiner", "sibling"))
    join(cgroup / "watched", member)
    join(cgroup / "watched/a/b", nested)
    join(cgroup / "watched-not", sibling)
    recorder = Recorder("--cgroup", cgroup / "watched")
    join(cgroup / "watched/later", joiner)
    for worker in member, nested, joiner, sibling:
        worker.burn(150)
    trace = recorder.stop()
    trace.expect_work("member", "nested", "joiner")
    assert pids(trace.samples) == {member.pid, nested.pid, joiner.pid}


def test_waits_count_only_while_inside_the_cgroup(cgroup):
    leaver, mover, joiner = (Worker(program()) for _ in range(3))
    join(cgroup / "watched", leaver)
    join(cgroup / "watched/a", mover)
    recorder = Recorder("--off-cpu", "--cgroup", cgroup / "watched")
    before = time.monotonic_ns()
    join(cgroup / "outside", leaver)
    join(cgroup / "watched/b", mover)
    join(cgroup / "watched", joiner)
    after = time.monotonic_ns()
    leaver.burn(50)
    time.sleep(0.3)
    trace = recorder.stop()
    [stop] = trace.of_type("stop")

    def span(worker):
        [wait] = [wait for wait in trace.of_type("wait") if wait["pid"] == worker.pid]
        return wait["time"] - wait["age"] - wait["blocked"], wait["time"] - wait["age"]

    assert span(leaver)[0] < before < span(leaver)[1] < after
    assert span(mover)[0] < before and span(mover)[1] == pytest.approx(stop["time"], abs=50e6)
    assert before < span(joiner)[0] < after and span(joiner)[1] == span(mover)[1]


def record_all(script, own_proc=True):
    """Runs the script beside `record -a`, in a new PID namespace where the recorder is PID 2."""
    return run("unshare", "--pid", "--fork", "--kill-child", *["--mount-proc"] * own_proc,
               "sh", "-ec", f"""
        "$0" record -q -a & recorder=$!
        until "$0" dump 2>/dev/null | grep -q end.:true; do kill -0 $recorder; sleep 0.1; done
        {script}
        kill -TERM $recorder
        wait $recorder""", RINGSIDE)


def test_a_process_that_is_forked_during_the_rundown_is_in_it():
    """The rundown's first reading starts the workers' process, whose parent is not yet known."""
    run("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec",
        '"$0" record -q -a --off-cpu -d 0.5; true', RINGSIDE)
    trace = Trace().check()
    began = next(each["time"] for each in trace.of_type("rundown") if each["end"])
    [workers] = {each["pid"] for each in trace.of_type("thread") if each["name"] == "rs-workers"}
    assert workers in {each["pid"] for each in trace.of_type("mapping") if each["time"] < began}
    stacks = [wait["stack"] for wait in trace.of_type("wait") if wait["pid"] == workers]
    assert stacks and not any("[incomplete: mappings unknown]" in stack for stack in stacks)


@pytest.mark.parametrize("own_proc", [True, False], ids=["own-proc", "outer-proc"])
def test_all_in_a_pid_namespace(own_proc):
    program(output="near", leaf="alpha")
    program(output="far", leaf="omega")
    busy_neighbour()
    result = record_all("""./near 200 & echo $!; wait $!
                           unshare --pid --fork --mount-proc ./far 200 & echo $!; wait $!""",
                        own_proc)
    near, unshare = map(int, result.stdout.split())
    trace = Trace().check()
    trace.expect_work("alpha", "omega")
    assert pids(trace.within("alpha")) == {near}
    # The nested program is 1 to itself.
    [far] = [fork["pid"] for fork in trace.of_type("fork") if fork["parent"] == unshare]
    assert pids(trace.within("omega")) == {far} and far > unshare
    assert not trace.within("bystander") and 0 not in pids(trace.samples)


def test_reused_pid_is_another_process():
    cc("with_pid", "with_pid.c")
    program("-no-pie", output="first", leaf="alpha")
    program("-no-pie", "-DLOCALS=112", output="second", leaf="omega")
    record_all("./with_pid 9000 ./first 200; ./with_pid 9000 ./second 200")
    trace = Trace().check()
    trace.expect_work("alpha", "omega")
    assert pids(trace.within("alpha")) == pids(trace.within("omega")) == {9000}
    assert trace.within("alpha")[-1]["time"] < trace.within("omega")[0]["time"]


def test_command_as_another_user():
    nobody = pwd.getpwnam("nobody")
    result = ringside("record", "--user=nobody", "sh", "-c", f"id -u; id -G; {program()} 150")
    assert result.stdout.split() == [str(nobody.pw_uid), str(nobody.pw_gid)]
    Trace().check().expect_work()


def test_page_faults():
    app = cc("app", "faults.c")
    preemptions = int(ringside("record", "-e", "page-faults", "-c", 10, app, 5000, "report").stdout)
    trace = Trace().check()
    trace.expect(MAIN, "touch")
    assert trace.info["event"] == "page-faults"
    # Each CPU may be part of the way through a period at either end. It counts the faults of every
    # process, so whatever runs in between moves the period too.
    slack = 20 * os.cpu_count() + 10 * preemptions
    assert abs(sum(sample["weight"] for sample in trace.within("touch")) - 5000) <= slack

    trace = record("-e", "page-faults", "-c", 1, "--ring-size=8M", app, 500)
    assert sum(sample["stack"][-1] == "touch" for sample in trace.samples) == 500


def test_hardware_event_works_or_says_why_not():
    has_pmu = re.search(r"^ok +hardware events", ringside("doctor").stdout, re.M)
    result = ringside("record", "-e", "cycles", program(), 300, status=0 if has_pmu else 1)
    if has_pmu:
        Trace().check().expect_work()
    else:
        assert re.fullmatch(r"ringside: .*cycles.*cpu-clock.*\n", result.stderr)


@pytest.mark.parametrize("frequency", [200, 4000])
def test_weights_add_up_to_cpu_time(frequency):
    trace = record("-F", frequency, program(), 500)
    assert 250e6 < sum(sample["weight"] for sample in trace.within("crunch")) < 1000e6
    assert all(abs(sample["weight"] * frequency / 1e9 - 1) < 0.05 for sample in trace.samples)


def test_rates_as_people_type_them():
    for typed, rate in ("1k", 1000), ("99Hz", 99), ("1,000", 1000):
        assert record("-F", typed, "true").info["frequency"] == rate


def test_command_line_of_a_program_started_meanwhile():
    trace = record("sh", "-c", f"{program()} 300; true")
    [pid] = pids(trace.within("crunch"))
    assert [p["command"] for p in trace.of_type("process") if p["pid"] == pid] == ["./app 300"]


@pytest.mark.parametrize("prefix", [(), ("unshare", "--pid", "--fork", "--kill-child")])
def test_threads_keep_their_ids_to_the_end_of_their_exit(prefix):
    trace = record("-F", 10000, "-d", "0.5", cc("crowd", "crowd.c"), "churn", 1, prefix=prefix,
                   stdin=spawn("sleep", 100).stdout)
    started = {record["tid"] for record in trace.of_type("fork") + trace.of_type("thread")[:1]}
    exiting = {sample["tid"] for sample in trace.within("do_exit_[k]")}
    assert exiting and exiting <= started | pids(trace.samples)
