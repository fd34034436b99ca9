"""A wait keeps the stack that it began with, so BPF has to know of the interpreter by then."""
import re
import signal
import time
from collections import Counter
from pathlib import Path

from daemons import Daemon
from harness import spawn, state_of, wait_until
from languages.python import python
from runtimes import Service, expect_share, stacks_of
from test_targets import cgroups, join  # noqa: F401
from traces import Recorder, record

PYTHON = "/usr/bin/python3", "-S"
# So seldom that no sample tells the recorder of the process.
HARDLY_SAMPLED = "--off-cpu", "-F", 1
PRELUDE = """
import os, time
def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end: pass
def doze(): time.sleep(0.2)
"""
DOZING = r"_start;.*;<module>_\[j\];doze_\[j\];.*nanosleep"


def script(text):
    Path("script.py").write_text(PRELUDE + text)
    return *PYTHON, "script.py"


def sleeps(trace):
    return [wait for wait in trace.of_type("wait")
            if wait["blocked"] and "nanosleep" in "".join(wait["stack"])]


def test_child_that_blocks_straight_after_the_fork():
    trace = record(*HARDLY_SAMPLED, "--", *script("""
spin(0.3)
for _ in range(4):
    if not os.fork(): doze(); os._exit(0)
for _ in range(4): os.wait()
"""))
    expect_share(stacks_of(sleeps(trace)), DOZING, 1, 4)


def test_program_whose_first_wait_is_its_sleep():
    trace = record(*HARDLY_SAMPLED, "--", *script("spin(0.3); doze()"))
    expect_share(stacks_of(sleeps(trace)), DOZING, 1, 1)


def test_brief_deep_waits_keep_their_innermost_frames():
    trace = record("--off-cpu", "--", *script("""
for i in range(12): exec(f"def site{i}(): time.sleep(0.00005)")
def down(n):
    if n: return down(n - 1)
    for _ in range(120):
        for i in range(12): globals()[f"site{i}"]()
spin(0.3)
down(120)
"""))
    kinds = Counter()
    for stack in stacks_of(sleeps(trace)):
        assert re.search(r"(;down_\[j\]){40};site\d+_\[j\];.*nanosleep", stack), stack
        kinds[stack.split(";")[0], stack.count(";down_[j]") == 121] += 1
    assert set(kinds) == {("_start", True), ("[incomplete: too many switches]", False)}


def test_stacks_from_before_the_recorder_could_look_say_so():
    """The recorder is stopped while the program starts, forks and begins to sleep."""
    shell = spawn("sh", "-c", 'read go; exec "$@"', "-", *script("""
child = os.fork()
spin(0.05); doze()
if child: os.wait(); print("slept", flush=True)
else: os._exit(0)
input(); spin(0.3); doze(); print("slept", flush=True); input()
"""))
    recorder = Recorder("--off-cpu", "-F", 199, "-p", shell.pid)
    recorder.process.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: state_of(recorder.process.pid) == "T", "the recorder to stop")
        print(file=shell.stdin, flush=True)
        assert shell.stdout.readline() == "slept\n"
    finally:
        recorder.process.send_signal(signal.SIGCONT)
    recorder.wait_for("nanosleep")
    print(file=shell.stdin, flush=True)
    assert shell.stdout.readline() == "slept\n"
    trace = recorder.stop()
    *early, late = stacks_of(sleeps(trace))
    marked = r"\[incomplete: not captured\];_start;[^[]*;_PyEval_EvalFrameDefault"
    expect_share(early, marked, 1, 2)
    expect_share([late], DOZING, 1, 1)
    bare = [stack for stack in stacks_of(trace.samples)
            if "_PyEval_EvalFrameDefault;" in stack and "_[j]" not in stack]
    expect_share(bare, r"\[incomplete: [^;]*", 1, 1)


def expect_frames_in_a_long_sleep(service, stop):
    """`stop` ends the recording, and returns its trace."""
    # Nothing shows that the recorder has read a process that has sent it no stack.
    time.sleep(0.5)
    print(file=service.process.stdin, flush=True)
    wait_until(lambda: "nanosleep" in Path(f"/proc/{service.pid}/wchan").read_text(), "its sleep")
    expect_share(stacks_of(sleeps(stop())), r"_start;.*;outer_\[j\];Shop\.hang_\[j\]", 1, 1)


def test_new_target_of_a_running_recording():
    service = Service(python(), "hang", 1000)
    with Daemon() as daemon:
        daemon.start("web", "-p", spawn("cat").pid, *HARDLY_SAMPLED)
        daemon.ctl("set", "web", "-p", service.pid)
        expect_frames_in_a_long_sleep(service, lambda: daemon.stop("web"))


def test_process_that_joins_the_cgroup(cgroups):  # noqa: F811
    service = Service(python(), "hang", 1000)
    recorder = Recorder("--cgroup", cgroups, *HARDLY_SAMPLED)
    join(cgroups, service)
    expect_frames_in_a_long_sleep(service, recorder.stop)
