"""However a program was linked, its stacks are whole and named."""
import itertools
from pathlib import Path

import pytest

from harness import cc, library, need, program, run
from traces import MAIN, record

LINKERS = ["bfd", "gold", "lld", "mold"]
KINDS = ["-pie", "-no-pie", "-static", "-static-pie"]


def use(linker):
    need(f"ld.{linker}")
    return f"-fuse-ld={linker}"


@pytest.mark.parametrize("linker, kind", [
    pair for pair in itertools.product(LINKERS, KINDS)
    if pair != ("gold", "-static-pie")  # gold cannot link one
])
def test_program(unwind, linker, kind):
    record(unwind, program(use(linker), "-fPIE", kind), 150).expect_work()


@pytest.mark.parametrize("linker", LINKERS)
def test_library(unwind, linker):
    app = cc("app", "main.c", library("libwork.so", use(linker)))
    record(unwind, app, 150).expect_work()


@pytest.mark.parametrize("flags", [
    "-no-pie -Wl,-Ttext-segment=0x6a5b0000",
    "-no-pie -Wl,-Ttext=0x512340",
    "-no-pie -DDISTANT -Wl,--section-start=.distant=0x9000000",
    "-pie -Wl,-z,max-page-size=0x200000",
    "-pie -Wl,-z,noseparate-code",
    "-pie -Wl,--no-eh-frame-hdr",
    "-pie -Wl,--build-id=none",
    "-pie -fuse-ld=lld -Wl,--image-base=0x7654000",
    "-pie -fuse-ld=lld -Wl,--no-rosegment",
])
def test_layout(unwind, flags):
    record(unwind, program(*flags.split()), 150).expect_work()


def test_library_linked_at_a_high_address(unwind):
    app = cc("app", "main.c", library("libwork.so", "-Wl,-Ttext-segment=0x3400000000"))
    record(unwind, app, 150).expect_work()


def test_started_through_the_loader(unwind):
    loader = next(line.split()[0] for line in run("ldd", program()).stdout.splitlines()
                  if Path(line.split()[0]).name.startswith("ld-"))
    record(unwind, loader, "./app", 150).expect_work()


@pytest.mark.parametrize("flags", [
    "-Wl,-z,lazy",
    "-Wl,-z,now",
    "-fcf-protection=full -Wl,-z,ibtplt",
    "-fcf-protection=full -Wl,-z,ibtplt,-z,now",
    "-fuse-ld=gold",
    "-fuse-ld=lld",
    "-fuse-ld=lld -fcf-protection=full -Wl,-z,force-ibt",
    "-fuse-ld=mold",
])
def test_plt_stub(unwind, flags):
    app = cc("app", "main.c", "calls.c", "-fno-builtin", "-DCALL=labs(turn)", *flags.split())
    # How often an interrupt lands on a stub's one or two instructions is up to the processor, so
    # record until enough have. Every recording is checked in full.
    hits = 0
    for _ in range(30):
        trace = record(unwind, "-F", 5000, app, 250)
        trace.expect(MAIN, "work")
        trace.expect(f"{MAIN};work", "labs@plt", at_least=0)
        hits += len(trace.within("labs@plt"))
        if hits >= 5:
            break
    assert hits >= 5
