"""Stacks stay true while a return probe, or the throwing of an exception, rewrites them."""
import re

import pytest

from harness import CFLAGS, WORKLOADS, run
from judge import (ONCE_THE_KERNEL_WALKS, PLACES, build, calls, chain, expect_naps, sampled,
                   snapshot_of_sleepers)
from traces import CANCELLABLE, MAIN

# For each scene of probed.c, the functions from work()'s callee to the leaf.
PROBED = {
    "one": ["one", "crunch"],
    "nested": ["nested", "unprobed", "one", "crunch"],
    "recursive": ["recursive", *["recurse"] * 20, "crunch"],
}
# The kernel's page, which has the trampoline and copies of the instructions under its breakpoints.
KERNELS_PAGE = r"\[(?:uprobes|anon)[^;]*"
NAP = rf"{PLACES['thread']};work;sleeper;\w*nanosleep;\w*clock_nanosleep[^;]*{CANCELLABLE}"


def probed(scene):
    return build("probed.c", f"-DSCENE={scene}")


def expect_probed(scene, *options, place="main", ms=200, **share):
    stacks = sampled(probed(scene), *options, place=place, ms=ms)
    # A sample in a probe's own handler is for test_frequent_return_probe.
    stacks.events = [event for event in stacks.events if "crunch" in event["stack"]]
    stacks.expect(PLACES[place], chain(*PROBED[scene]), "crunch", **share)


@pytest.mark.parametrize("scene, place", [*((scene, "main") for scene in PROBED),
                                          ("nested", "thread")])
def test_return_probe(unwind, scene, place):
    expect_probed(scene, unwind, place=place)


def test_the_kernel_walks_past_return_probes():
    expect_probed("nested", place="deep", ms=1500, share=ONCE_THE_KERNEL_WALKS)


def test_frequent_return_probe(unwind):
    # Any stack may stop while the kernel changes the frame, but none may be wrong.
    stacks = sampled(probed("frequent"), unwind, ms=500)
    stacks.expect(MAIN, calls("frequent", chain("brief", KERNELS_PAGE), KERNELS_PAGE),
                  f"frequent|brief|{KERNELS_PAGE}", share=0)


def test_waits_below_a_return_probe(unwind):
    expect_naps(probed("sleeper"), unwind, NAP)


def test_snapshot_below_a_return_probe():
    _, sleeper = snapshot_of_sleepers(probed("sleeper"))
    assert re.fullmatch(NAP, sleeper), sleeper


def whole_function(frame):
    """gcc moves the code that throws and catches out of the way, under a name of its own."""
    return frame.removesuffix(".cold")


@pytest.mark.parametrize("compiler, unwinder", [(["g++"], "libgcc_s"),
                                                (["clang++", "-stdlib=libc++"], "libunwind")],
                         ids=["libgcc", "libunwind"])
def test_exceptions(unwind, compiler, unwinder):
    run("gcc", *CFLAGS, "-c", WORKLOADS / "judged.c")
    # Named first, LLVM's unwinder is used in place of libgcc's.
    run(*compiler, "-O2", "-pthread", WORKLOADS / "throws.cc", "judged.o", "-Wl,-z,now",
        "-o", "app", *["-lunwind"] * (unwinder == "libunwind"))
    bindings = run("env", "LD_DEBUG=bindings", "./app", "main", 1).stderr
    assert re.search(rf" to \S*/{unwinder}\.so\S* .*`_Unwind_RaiseException'", bindings)
    # While a handler is being installed, the frames that it will drop may be there or be gone.
    runtime = r"(?!(?:_start|main|work|catcher|cleaner|passer|thrower|clean_up)\b)[^;]+"
    runtime = f"{runtime}(?:;{runtime})*"
    below = calls("catcher", runtime, calls("cleaner", runtime, "clean_up", calls(
        "passer", calls("thrower", f"(?=__cxa_){runtime}"))))
    sampled("./app", unwind, "-F", 4999, ms=1000, name=whole_function).expect(
        MAIN, below, "_Unwind_RaiseException", share=0.995, at_least=1000)
