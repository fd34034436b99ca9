"""Unusual frames and stacks are walked whole or marked, and no caller is skipped or invented."""
import re
from pathlib import Path

import pytest

from harness import cc, program
from traces import ENOUGH, INCOMPLETE, MAIN, THREAD, record, user_part

FRAME_POINTERS = "-fno-omit-frame-pointer"
BEYOND_COPY = r"\[incomplete: beyond stack copy\]"


def shaped(unwind, *arguments):
    return record(unwind, program("-fno-align-functions", main="stacks.c"), *arguments)


def test_both_unwinders_do_their_part(unwind):
    trace = record(unwind, program(), 600)
    trace.expect_work()
    assert (trace.info["kernel_share"] > 0.5) == unwind.endswith("auto")


@pytest.mark.parametrize("shape, callers", [
    ("signal", f"{MAIN};signalled;_*kill;[^;]+;on_signal"),
    ("trap", f"{MAIN};trapped;[^;]+;on_signal"),
    ("realigned", f"{MAIN};realigned;spill"),
    ("context", "[^;]*start_context[^;]*;coroutine"),
], ids=["signal", "trap", "realigned", "context"])
def test_shape(unwind, shape, callers):
    shaped(unwind, shape, 200).expect(f"{callers};work")


def test_alternate_signal_stack(unwind):
    # A copy holds one stack, so only the kernel's walk can go on into the other.
    shaped(unwind, "altstack", 600).expect(
        f"{MAIN};signalled;_*kill;[^;]+;on_signal;work",
        or_else=f"{INCOMPLETE};(_*kill;)?[^;]+;on_signal;work",
        share=0.9 if unwind.endswith("auto") else 0)


def test_threads(unwind):
    trace = shaped(unwind, "threads", 150)
    trace.expect(f"{THREAD};thread_main;work")
    names = {thread["tid"]: thread["name"] for thread in trace.of_type("thread")}
    assert {names[sample["tid"]] for sample in trace.within("crunch")} == {"left", "right"}


def test_call_is_the_last_instruction(unwind):
    app = cc("app", "main.c", "noreturn.c", "-fno-toplevel-reorder", "-fno-reorder-functions",
             "-falign-functions=1")
    record(unwind, app, 150).expect_work()


def test_deep_stack(unwind):
    trace = shaped(unwind, "recurse", 800, 1000)
    cut = f"{BEYOND_COPY}(;recurse)+;work"
    if unwind.endswith("auto"):
        trace.expect(f"{MAIN}(;recurse){{1000}};work", or_else=cut, share=0.9)
    else:
        trace.expect(cut)


def test_more_frames_than_the_limit():
    shaped("--unwind=auto", "recurse", 600, 1500).expect(
        r"\[incomplete: too deep\](;recurse){1000,1022};work",
        or_else=f"{BEYOND_COPY}(;recurse)+;work", share=0.9)


@pytest.mark.parametrize("size", [100_000, 3 << 20])
def test_huge_frame(unwind, size):
    trace = record(unwind, program(f"-DLOCALS={size}"), 600)
    if unwind.endswith("auto"):
        trace.expect(f"{MAIN};work", or_else=f"{BEYOND_COPY};work", share=0.9)
    else:
        trace.expect(f"{BEYOND_COPY};work")


# With frame pointers in the callers, a blind step would succeed, and skip work().
@pytest.mark.parametrize("callers", ["-fomit-frame-pointer", FRAME_POINTERS])
@pytest.mark.parametrize("routine, whole", [("frameless", 0.95), ("pushes", 0.95),
                                            ("framed", 0.95), ("stale", 0), ("hollow", 0.95),
                                            ("hollow_aligned", 0)])
def test_assembly_without_cfi(unwind, routine, whole, callers):
    app = cc("app", "main.c", "assembly_caller.c", "no_cfi.S", f"-DROUTINE={routine}", callers)
    record(unwind, app, 150).expect(f"{MAIN};work", routine, or_else=INCOMPLETE, share=whole)


@pytest.mark.parametrize("algorithm", ["sha1", "sha256", "sha512", "sha3-256", "aes-256-gcm",
                                       "chacha20-poly1305", "modexp"])
def test_openssl_assembly(unwind, algorithm):
    trace = record(unwind, cc("app", "crypto.c", "-lcrypto"), algorithm, 300)
    trace.expect(MAIN, "exercise")
    for sample in trace.samples:
        stack = ";".join(user_part(sample))
        assert sample["incomplete"] or re.match(r"$|_start|_dl_start_user", stack), stack
    assert trace.info["incomplete"] <= 0.05 * len(trace.samples), trace.info["incomplete_reasons"]


def test_frame_pointer_mode():
    trace = record("--unwind=fp", program(FRAME_POINTERS, main="stacks.c"), "recurse", 200, 20)
    leaves = [sample for sample in trace.samples if sample["stack"][-1] == "crunch"]
    assert len(leaves) >= ENOUGH
    for sample in leaves:
        assert sample["stack"][-23:] == ["main", *["recurse"] * 20, "work", "crunch"]


def test_kernel_frames_are_named_and_follow_user_frames(unwind):
    trace = record(unwind, cc("app", "main.c", "calls.c", "-DCALL=getppid()"), 200)
    known = {line.split()[2] for line in Path("/proc/kallsyms").read_text().splitlines()}
    inside = [s for s in trace.within("work") if s["stack"][-1].endswith("_[k]")]
    assert len(inside) >= ENOUGH
    trace.expect(MAIN, "work")
    for sample in inside:
        kernel = sample["stack"][len(user_part(sample)):]
        assert all(name.endswith("_[k]") and name[:-4] in known for name in kernel), kernel


def test_work_in_step_with_the_sampling_rate():
    trace = record("-F", 1000, cc("app", "main.c", "periodic.c"), 2000)
    minor, major = len(trace.within("minor")), len(trace.within("major"))
    assert 0.13 < minor / (minor + major) < 0.27


def test_every_page_fault_from_exec_to_exit_has_a_whole_stack():
    trace = record("-e", "page-faults", "-c", 1, "sh", "-c", "ls -l / >/dev/null; ls -l /usr >log")
    assert trace.within("_fini")
    assert set(trace.info["incomplete_reasons"]) <= {"stack unreadable"}
