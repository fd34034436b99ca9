"""32-bit x86 programs, which are always unwound from a copy of the stack."""
import json
import platform
import re

import pytest

from harness import Worker, cc, program, ringside, state_of, wait_until
from traces import ENOUGH, GLIBC, MAIN, Recorder, record, user_part

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 runs them")
# gcc-multilib would only add a link to these headers, and it conflicts with cross compilers.
M32 = ["-m32", "-idirafter", "/usr/include/x86_64-linux-gnu"]
NO_DATA = ["-fno-asynchronous-unwind-tables"]
FRAME_POINTERS = [*NO_DATA, "-fno-omit-frame-pointer"]
# The 32-bit C library has no debug file here, so its inner functions have no names.
LIBC = r"libc\.so\.6\+0x[0-9a-f]+"
THREAD = rf"(?:{LIBC}|_*clone3?);(?:{LIBC}|start_thread)"
# From 2.41, a cancellation point calls inner functions, and with several threads bypasses the vDSO.
if GLIBC >= (2, 41):
    ALONE, AMONG_THREADS = f"(?:{LIBC};){{3}}__kernel_vsyscall", f"{LIBC};{LIBC}"
else:
    ALONE = AMONG_THREADS = "__kernel_vsyscall"


@pytest.mark.parametrize("flags", [[], ["-no-pie", "-static"], [*NO_DATA, "-g", "-gz"],
                                   FRAME_POINTERS, [*FRAME_POINTERS, "-O0"]],
                         ids=["eh_frame", "static", "debug_frame", "frame-pointers", "unoptimised"])
def test_whole_named_stacks(flags):
    record(program(*M32, *flags), 150).expect_work()


@pytest.mark.parametrize("mode", ["user", "fp"])
def test_other_modes(mode):
    record(f"--unwind={mode}", program(*M32, *FRAME_POINTERS), 150).expect_work()


@pytest.mark.parametrize("flags", [[], FRAME_POINTERS], ids=["eh_frame", "frame-pointers"])
def test_signals_threads_and_depth(flags):
    app = program(*M32, *flags, main="stacks.c")
    trace = record("sh", "-c", f"{app} signal 150; {app} threads 100; {app} recurse 150 100")
    paths = trace.paths_to("crunch")
    shapes = [f"{MAIN};signalled;kill;__kernel_vsyscall;__kernel_sigreturn;on_signal",
              f"{THREAD};thread_main", f"{MAIN}(;recurse){{100}}"]
    trace.expect(f"(?:{'|'.join(shapes)});work")
    for shape in shapes:
        assert sum(bool(re.match(shape, path)) for path in paths) >= ENOUGH


def test_a_reason_where_there_is_no_way_on():
    trace = record(program(*M32, *NO_DATA), 150)
    trace.expect(r"\[incomplete: no unwind data\]")


def test_no_c_library():
    trace = record(cc("app", "i386.S", "-m32", "-nostdlib", "-static"))
    assert sum(user_part(sample) == ["_start"] for sample in trace.samples) >= max(
        ENOUGH, 0.9 * len(trace.samples))


def test_waits():
    trace = record("--off-cpu", cc("game", "ping_pong.c", *M32, *FRAME_POINTERS), 5, 1)
    naps = [";".join(user_part(wait)) for wait in trace.of_type("wait")
            if "nap" in wait["stack"] and wait["blocked"]]
    assert len(naps) == 5
    assert all(re.fullmatch(f"{THREAD};ping;nap;usleep;.*;{AMONG_THREADS}", nap) for nap in naps)


def test_snapshot_and_attach():
    def stack():
        [thread] = json.loads(ringside("snapshot", "--json", "-p", worker.pid).stdout)["threads"]
        return ";".join(user_part(thread))

    worker = Worker(program(*M32, *FRAME_POINTERS))
    wait_until(lambda: state_of(worker.pid) == "S", "it to read")
    reading = f"{MAIN};.*fgets;.*read;{ALONE}"
    assert re.fullmatch(reading, stack())
    recorder = Recorder("--off-cpu", "-p", worker.pid)
    worker.burn(150)
    trace = recorder.stop()
    trace.expect_work()
    assert re.fullmatch(reading, ";".join(user_part(trace.of_type("wait")[0])))
    worker.begin(60000)
    wait_until(lambda: re.match(f"{MAIN};work;crunch", stack()), "a snapshot of its work")
