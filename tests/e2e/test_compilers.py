"""
Each compiler's BPF on each kernel: compilers remove different checks, and verifiers differ in which
they need. Part of this runs every day, and the whole table in the kernels suite.
"""
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

import compilers
import qemu
from crowd import named, with_wakers
from harness import STRACE, cc, program, run
from traces import MAIN

TIERS = {"ringside.bpf.o": "", "ringside-basic.bpf.o": "loop"}
KERNEL_NAME_LENGTH = 15
# Enough for a snapshot to watch the scheduler.
WAKERS = 70
# A fifth of the kernel's limit. One verifier can need several times as many steps as another.
MOST_VERIFIED = 200_000
# 6.1 is the oldest verifier of the full tier, and 5.10 of the basic.
EVERYDAY = {("oldest",), ("19",), ("oldest", "6.1", "full"), ("19", "5.10", "basic")}
# The kernels between 5.10 and 6.1 get the basic tier, so the verifiers on both sides must take it.
GUESTS = [(series, tier) for series in qemu.VERIFIERS
          for tier in (["basic"] if series == "5.10" else ["full", "basic"])]


def case(*values):
    return pytest.param(*values, marks=[] if values in EVERYDAY else [pytest.mark.kernels])


def programs_in(bpf_object):
    """Its functions, but for those in .text, which are only called."""
    symbols = run("objdump", "--syms", bpf_object).stdout
    return Counter(name[:KERNEL_NAME_LENGTH] for section, name in
                   re.findall(r" F (\S+)\s+\w+ (\w+)$", symbols, re.M) if section != ".text")


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("compiler", map(case, compilers.NAMES))
def test_doctor_loads_every_program(monkeypatch, compiler, tier):
    built = compilers.build(compiler)
    monkeypatch.setenv("RINGSIDE_WITHOUT", TIERS[tier])
    run(*STRACE, "-o", "calls", "-e", "trace=bpf", "--successful-only", built, "doctor")
    wanted = programs_in(built.parent / "bpf" / tier)
    loaded = re.findall(r'BPF_PROG_LOAD.* prog_name="(\w+)"', Path("calls").read_text())
    assert "on_sample" in wanted and not wanted - Counter(loaded)


def expect_room_in_the_verifier(fdinfo):
    """`fdinfo` is that of a recorder's descriptors. Linux has the count since 5.16."""
    counts = [int(count) for count in re.findall(r"^verified_insns:\s+(\d+)", fdinfo, re.M)]
    assert counts and max(counts) <= MOST_VERIFIED, counts


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("compiler", map(case, compilers.NAMES))
def test_programs_stay_far_from_the_limit_of_the_verifier(monkeypatch, compiler, tier):
    built = compilers.build(compiler)
    monkeypatch.setenv("RINGSIDE_WITHOUT", TIERS[tier])
    shown = run(built, "record", "--off-cpu", "sh", "-c", "cat /proc/$PPID/fdinfo/*; true")
    expect_room_in_the_verifier(shown.stdout)


def expect_everything(results, name):
    trace = qemu.load(results, name)
    trace.expect_work("omega")
    assert any(sample["unwinder"] == 1 for sample in trace.within("omega"))
    trace.expect(r"_start;.*;<module>_\[j\];outer_\[j\];.*;_PyEval_EvalFrameDefault", "crunch_[j]")
    naps = [wait["stack"] for wait in trace.of_type("wait") if "nap" in wait["stack"]
            and wait["blocked"]]
    assert len(naps) == 20 and all("hrtimer_nanosleep_[k]" in stack for stack in naps)
    assert any("doze_[j]" in wait["stack"] and wait["blocked"] for wait in trace.of_type("wait"))
    assert "/moved" in {process["cgroup"] for process in trace.of_type("process")}
    taken = json.loads((results / name / "snapshot.json").read_text())
    assert taken["exact"] and len(named(taken, "waker")) == WAKERS
    assert re.match(f"{MAIN};work;alpha", ";".join(taken["threads"][0]["stack"]))
    doctor = (results / name / "doctor.txt").read_text()
    assert re.search("^ok +snapshots$", doctor, re.M)
    return re.search(r"^ok +(\w+) tier", doctor, re.M)[1]


@pytest.mark.parametrize("compiler, series, tier", [case(compiler, *guest) for guest in GUESTS
                                                    for compiler in compilers.NAMES])
def test_samples_waits_python_and_snapshot(compiler, series, tier):
    shutil.copy(compilers.build(compiler), "ringside")
    programs = ["./ringside", program(*with_wakers(WAKERS), output="alpha", leaf="alpha"),
                program(output="omega", leaf="omega"), cc("game", "ping_pong.c"), *qemu.python(),
                shutil.which("capsh")]
    is_forced = tier == "basic" and series != "5.10"
    results = qemu.boot(series, "short", programs, "-smp", 1, *qemu.OWN_CLOCK,
                        options="RINGSIDE_WITHOUT=loop" if is_forced else "")
    assert expect_everything(results, "look") == tier
    if not is_forced:
        qemu.load(results, "confined")
    if series != "5.10":
        expect_room_in_the_verifier((results / "look/fdinfo").read_text())
