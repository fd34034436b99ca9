"""Beside programs whose tables are far larger than --memory, the recorder stays within it."""
import os
import platform
import re
import shutil
from pathlib import Path

import pytest

from crowd import Crowd
from daemons import OWN_PIDS, Daemon
from footprint import map_memory, mapped_size, peak_resident_size
from harness import RINGSIDE, Worker, cc, need_real_allocator, run, spawn, wait_until
from traces import MAIN, Recorder, Trace

MIB = 2**20
BUDGET = 24 * MIB
PROGRAMS = 8
FUNCTIONS = 60_000

# Calls the first function in the array that is its argument, and passes on the rest.
BODY = {
    "x86_64": "sub $24,%rsp; .cfi_def_cfa_offset 32; mov (%rdi),%rax; add $8,%rdi; call *%rax;"
              "add $24,%rsp; .cfi_def_cfa_offset 8; ret",
    "aarch64": "str x30,[sp,-32]!; .cfi_def_cfa_offset 32; .cfi_offset 30,-32; ldr x1,[x0],8;"
               "blr x1; ldr x30,[sp],32; .cfi_def_cfa_offset 0; .cfi_restore 30; ret",
}[platform.machine()]


def large_program():
    step = FUNCTIONS // 4
    names = (f"far_{i // step}" if i % step == step // 2 else f"{'a_long_name_' * 6}{i}"
             for i in range(FUNCTIONS))
    Path("large.s").write_text("".join(
        f".globl {name}; .type {name},@function; {name}: .cfi_startproc; {BODY}; .cfi_endproc;"
        f".size {name},.-{name}\n" for name in names))
    return cc("large", "spread.c", "work.c", "large.s", "-DLEAF=crunch", "-Wl,-z,noexecstack")


def true_peak(pid):
    """Maps and perf buffers count at their size, and not again as resident pages."""
    resident = re.findall(r"anon_inode:(?:bpf-map|\[perf_event\])\n(?:.*\n)*?Rss:\s+(\d+)",
                          Path(f"/proc/{pid}/smaps").read_text())
    return (peak_resident_size(pid) - 1024 * sum(map(int, resident)) + map_memory(pid) +
            mapped_size(pid, "[perf_event]"))


def test_many_large_programs_have_whole_named_stacks_within_a_small_budget():
    need_real_allocator()
    original = large_program()
    assert PROGRAMS * os.path.getsize(original) > 2 * BUDGET
    workers = []
    for number in range(PROGRAMS):
        copy = shutil.copy(original, f"./large{number}")
        # A size of its own makes it another binary.
        os.truncate(copy, os.path.getsize(copy) + number)
        workers.append(Worker(copy))
    recorder = Recorder("-p", ",".join(str(worker.pid) for worker in workers), "--memory", BUDGET)
    for worker in workers:
        worker.burn(150)
    recorder.wait_for(f'"pid":{workers[-1].pid},"tid":{workers[-1].pid},"cpu"')
    peak = true_peak(recorder.process.pid)
    trace = recorder.stop()

    assert peak <= BUDGET
    assert trace.info["lost"] == 0
    trace.expect(f"{MAIN};far_0;far_1;far_2;far_3;arrive;work")
    assert {sample["pid"] for sample in trace.within("crunch")} == {w.pid for w in workers}
    assert trace.info["incomplete"] <= trace.info["samples"] / 100
    assert trace.info["finished_in_kernel"] > trace.info["samples"] / 2


def test_the_daemons_peak_is_true_and_within_a_sidecars_budget():
    need_real_allocator()
    if not shutil.which("java") or not shutil.which("node"):
        pytest.skip("needs java and node")
    Path("Busy.java").write_text("""public class Busy { public static void main(String[] words) {
        for (long i = 0; ; i++) String.format("%d", i); } }""")
    with Daemon("-a", "-F", 99, "--keep=5m", "--memory=32M", "-o", "all.trace",
                prefix=OWN_PIDS) as daemon:
        inside = *daemon.inside, "--mount", "env", f"--chdir={Path.cwd()}"
        spawn(*inside, "java", "Busy.java")
        spawn(*inside, "node", "-e", "for (;;) JSON.parse(JSON.stringify(process.versions))")
        wait_until(lambda: "Formatter" in run(RINGSIDE, "dump", "all.trace", status=None).stdout,
                   "the JVM's names")
        before = true_peak(daemon.pid)
        memory = daemon.status()["memory"]
        after = true_peak(daemon.pid)
        assert before - MIB <= memory["peak"] <= after + MIB
        assert memory["kernel"] < memory["used"] <= memory["peak"] <= 32 * MIB
    assert Trace("all.trace").info["lost"] == 0


def test_snapshots_keep_the_daemon_within_a_sidecars_budget():
    need_real_allocator()
    crowds = [Crowd("epoll", 2, wakers=wakers) for wakers in (0, 100)]
    with Daemon("-p", crowds[0].pid, "--keep=5m", "--memory=32M") as daemon:
        before = true_peak(daemon.pid)
        for crowd in crowds:
            assert "wait_for_events" in daemon.ctl("snapshot", "-p", crowd.pid).stdout
        assert true_peak(daemon.pid) <= min(before + MIB, 32 * MIB)
