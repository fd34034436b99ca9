"""The flags that record shares with perf. Whatever takes in every process has a PID namespace."""
import gzip
import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

from daemons import Daemon
from harness import RINGSIDE, Worker, finish, program, ringside, spawn, wait_until
from traces import ENOUGH, Recorder, Trace, record

ALONE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
NOBODY = ["setpriv", "--reuid=65534"]
MS = 1e6
# Each thread prints its id. The first ends when a line comes in.
THREADS = """
import hashlib, sys, threading, time
def work(is_over):
    print(f"{threading.get_native_id()}\\n", end="", flush=True)
    while not is_over.is_set():
        hashlib.sha256(bytes(1 << 20))
        time.sleep(0.002)
over = threading.Event()
for event in over, threading.Event(), threading.Event():
    threading.Thread(target=work, args=[event]).start()
    time.sleep(0.05)
sys.stdin.readline()
over.set()
"""


def two_cpus():
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    return cpus[:2]


def start_threads():
    process = spawn(sys.executable, "-c", THREADS)
    return process, [int(process.stdout.readline()) for _ in range(3)]


def target_of(trace):
    return trace.records[0]["target"]


def stop_of(trace):
    [stop] = trace.of_type("stop")
    return stop


def time_of(trace, field, **wanted):
    return sum(wait[field] for wait in trace.of_type("wait")
               if wanted.items() <= wait.items())


def pid_of(trace, command):
    [pid] = {each["pid"] for each in trace.of_type("process") if each["command"] == command}
    return pid


def test_a_command_after_a_target_only_times_it():
    worker = Worker(program())
    worker.begin(60000)
    trace = record("-p", worker.pid, "-g", "--call-graph", "dwarf,8192", "--", "sh", "-c",
                   "sleep 0.4; exit 3", status=3)
    trace.expect_work()
    assert {each["pid"] for each in trace.records if "pid" in each} == {worker.pid}
    assert target_of(trace) == f"process {worker.pid}"
    assert (stop_of(trace)["reason"], stop_of(trace)["status"]) == ("timing command ended", 3)
    assert stop_of(trace)["time"] - trace.records[0]["time"] > 400 * MS


def test_threads_alone_until_they_end():
    process, tids = start_threads()
    chosen = {tids[0], tids[2]}
    trace = record("-t", f"TID\n{tids[2]}\n{tids[0]}", "--off-cpu", "-d", "0.5")
    assert {each["tid"] for each in trace.samples} == chosen
    assert {each["tid"] for each in trace.of_type("wait")} == chosen
    assert target_of(trace) == f"thread {tids[2]},{tids[0]}"
    for tid in chosen:
        whole = sum(time_of(trace, kind, tid=tid) for kind in ("running", "blocked", "runnable"))
        assert whole == pytest.approx(trace.info["duration_ns"], rel=0.1)

    recorder = Recorder("--tid", tids[0], "--", "sleep", 600)
    print(file=process.stdin, flush=True)
    assert stop_of(recorder.finish())["reason"] == "targets ended"
    assert process.poll() is None


def test_a_user_from_the_moment_that_a_process_becomes_theirs():
    os.chmod(".", 0o755)
    program(output="theirs", leaf="theirs")
    program(output="ours", leaf="ours")
    script = f"""
        ./ours 60000 --password=secret &
        {' '.join(NOBODY)} sleep 600 &
        until grep -q ^sleep /proc/$!/comm; do :; done
        {RINGSIDE} record -u nobody --off-cpu -- sh -c 'sleep 0.5; exec "$@"' - \\
            {' '.join(NOBODY)} ./theirs 200"""
    finish(spawn(*ALONE, "sh", "-ec", script))
    trace = Trace().check()
    assert target_of(trace) == "all processes of user nobody"
    trace.expect_work("theirs")
    sleeper, theirs = pid_of(trace, "sleep 600"), pid_of(trace, "./theirs 200")
    assert {each["pid"] for each in trace.records if "pid" in each} == {sleeper, theirs}
    assert time_of(trace, "blocked", pid=sleeper) > 700 * MS
    assert time_of(trace, "blocked", pid=theirs) < 250 * MS
    assert time_of(trace, "running", pid=theirs) == pytest.approx(200 * MS, rel=0.5)


def test_cpus_keep_the_samples_and_the_waits_that_begin_there():
    first, second = two_cpus()
    script = f"""
import os, time
for cpu, length in ({first}, 0.1), ({second}, 0.2), ({first}, 0.1):
    os.sched_setaffinity(0, [cpu])
    end = time.process_time() + length
    while time.process_time() < end: pass
    time.sleep(2 * length)"""
    Path("moves.py").write_text(script)
    command = [sys.executable, "-S", "moves.py"]
    trace = record("-C", second, "--off-cpu", "--", "taskset", "-c", first, *command, prefix=ALONE)
    assert target_of(trace) == f"all processes on CPU {second}"
    assert {sample["cpu"] for sample in trace.samples} == {second}
    pid = pid_of(trace, " ".join(command))
    assert Counter(sample["pid"] for sample in trace.samples)[pid] > ENOUGH
    assert time_of(trace, "running", pid=pid) == pytest.approx(200 * MS, rel=0.4)
    assert time_of(trace, "blocked", pid=pid) == pytest.approx(400 * MS, rel=0.25)
    # An export cuts a command down to its program, and must not take this target for one.
    ringside("export", "-o", "profile.pb.gz")
    assert target_of(trace).encode() in gzip.decompress(Path("profile.pb.gz").read_bytes())


def test_delay_comes_before_the_duration():
    trace = record("-D", 400, "-d", "0.3", "--off-cpu", "--", program(), 60000)
    [pause], [unpause] = trace.of_type("pause"), trace.of_type("unpause")
    assert 390 * MS < unpause["time"] - pause["time"] < 700 * MS
    assert stop_of(trace)["time"] - pause["time"] > 690 * MS
    assert min(sample["time"] for sample in trace.samples) > unpause["time"]
    assert time_of(trace, "running") <= stop_of(trace)["time"] - unpause["time"]
    trace.expect_work()


def test_a_command_that_ends_within_the_delay():
    result = ringside("record", "--delay=60000", "--", "true")
    assert "ended before its --delay" in result.stderr
    assert not Trace().check().samples


def test_the_highest_rate():
    limit = int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    trace = record("-F", "max", "--off-cpu", "--", "true")
    assert trace.records[0]["frequency"] == min(limit, 100000)


def test_user_code_and_the_kernel_apart():
    trace = record("-e", "task-clock:u,cpu-clock:k", "-e", "task-clock", "-F", 3000, "--", "dd",
                   "if=/dev/zero", "of=/dev/null", "bs=1", "count=500000")
    events = {each["event"]: each["event_name"] for each in trace.of_type("measure")}
    assert events == {0: "cpu-clock:u", 1: "cpu-clock:k", 2: "cpu-clock"}
    assert [each["event"] for each in trace.of_type("measure") if each["name"] == "cpu"] == [2]
    kinds = Counter((sample["event"], sample["stack"][-1].endswith("_[k]"))
                    for sample in trace.samples)
    assert set(kinds) == {(0, False), (1, True), (2, False), (2, True)}
    assert kinds[0, False] + kinds[1, True] == pytest.approx(kinds[2, False] + kinds[2, True],
                                                             rel=0.2)


@pytest.mark.parametrize("flags, status, message", [
    (["-t", "2147483647"], 1, "there is no thread 2147483647"),
    (["-t", "main"], 2, "-t takes thread ids"),
    (["-t", ",".join(map(str, range(1, 514)))], 2, "at most 512 threads"),
    (["-t", "1", "-p", "1"], 2, "only one of -p, -t"),
    (["-u", "no-such-user"], 2, "there is no user 'no-such-user'"),
    (["-u", "root", "-u", "nobody"], 2, "-u takes one user"),
    (["-C", "0-99999999"], 2, r"there is no CPU 99999999; the CPUs online are \d"),
    (["-C", "8000"], 2, "there is no CPU 8000"),
    (["-C", "1-0"], 2, "rising ranges"),
    (["-C", ""], 2, "given no CPU"),
    (["-D", "-1"], 2, "-D takes a time"),
    (["-e", "cpu-clock:pp"], 2, "takes the modifiers :u .* not ':pp'"),
    (["-e", "cpu-clock:u", "--off-cpu"], 2, "with no :u or :k"),
])
def test_wrong_input(flags, status, message):
    result = finish(spawn(*ALONE, RINGSIDE, "record", *flags, "--", "touch", "ran"), status)
    assert re.search(message, result.stderr)
    assert not os.listdir()


def test_the_daemon_takes_them_too():
    first, second = two_cpus()
    process, tids = start_threads()
    os.sched_setaffinity(tids[1], [first])
    daemon = Daemon()

    def change(*flags):
        daemon.ctl("set", "one", *flags)
        return daemon.recording("one")

    daemon.ctl("start", "one", "-t", tids[1], "-C", second, "-D", "1h")
    assert daemon.recording("one")["state"] == "paused"
    assert change("-D", 50)["target"] == f"thread {tids[1]} on CPU {second}"
    daemon.wait_for("one", lambda status: status["elapsed_ns"] > 500 * MS
                    and status["state"] == "running", "the end of the delay")
    assert change("-u", 0)["taken"] == 0
    assert change("--no-cpu")["target"] == f"thread {tids[1]} of user root"
    daemon.wait_for("one", lambda status: status["taken"] > 10, "samples")
    assert {sample["tid"] for sample in daemon.stop("one").samples} == {tids[1]}

    daemon.ctl("start", "two", "-p", process.pid, "--", "sleep", 0.2)
    wait_until(lambda: daemon.recording("two")["state"] == "ended", "the end")
    assert daemon.recording("two")["reason"] == "timing command ended"
    assert {each["pid"] for each in Trace("two.trace").check().samples} == {process.pid}
