"""Stacks stay true while a return probe, or the throwing of an exception, rewrites them."""
import re
from pathlib import Path

import pytest

from harness import CFLAGS, RINGSIDE, WORKLOADS, run, spawn, wait_until
from judge import (NEARLY_ALL, ONCE_THE_KERNEL_WALKS, PLACES, build, calls, chain, expect_naps,
                   sampled, snapshot_of_sleepers)
from traces import CANCELLABLE, ENOUGH, MAIN, THREAD, Trace, describe, user_part

# For each scene of probed.c, the functions from work()'s callee to the leaf.
PROBED = {
    "one": ["one", "crunch"],
    "nested": ["nested", "unprobed", "one", "crunch"],
    "recursive": ["recursive", *["recurse"] * 20, "crunch"],
}
# The kernel's page, which has the trampoline and copies of the instructions under its breakpoints.
KERNELS_PAGE = r"\[(?:uprobes|anon)[^;]*"
# clock_nanosleep returns its error, so it does without the wrapper that sets errno.
NAP = (rf"{PLACES['thread']};work;sleeper;\w*nanosleep;\w*clock_nanosleep[^;]*"
       + CANCELLABLE.removeprefix(";__syscall_cancel"))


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


FROM_A_COPY = 2
# For scenes of probed_edges.c, the functions from work()'s callee to the leaf.
EDGES = {
    "chained": ["chained", "landing", "crunch"],
    "stale": ["stale", "catcher", "crunch"],
    "forked": ["forked", "forker", "crunch"],
    "large": ["large", "holder", "awkward", "landing", "crunch"],
}


def edge(scene, *flags):
    return build("probed_edges.c", f"-DSCENE={scene}", *flags)


def crunching(stacks):
    stacks.events = [event for event in stacks.events if "crunch" in event["stack"]]
    return stacks


@pytest.mark.parametrize("scene", ["chained", "stale", "forked"])
def test_return_probes_that_do_not_nest_plainly(unwind, scene):
    crunching(sampled(edge(scene), unwind)).expect(MAIN, chain(*EDGES[scene]), "crunch")


def test_return_probes_in_a_paged_copy():
    stacks = crunching(sampled(edge("large"), "--unwind=auto", ms=400))
    stacks.expect(MAIN, chain(*EDGES["large"]), "crunch", share=ONCE_THE_KERNEL_WALKS)
    assert all(event["unwinder"] == FROM_A_COPY for event in stacks.events)


@pytest.mark.parametrize("scene", ["chained", "stale"])
def test_frame_pointers_lead_past_return_probes(scene):
    stacks = crunching(sampled(edge(scene, "-fno-omit-frame-pointer"), "--unwind=fp"))
    paths = [stacks.path_of(event) for event in stacks.events]
    true = [path for path in paths if path.endswith(";".join([";main;work", *EDGES[scene]]))]
    assert len(true) >= max(ENOUGH, NEARLY_ALL * len(paths)), describe(paths)


@pytest.mark.parametrize("scene", ["entries", "plain"])
def test_samples_while_the_kernel_handles_probes(unwind, scene):
    brief = "pushes|pushes_far|reserves|rests|rests_long"
    below = chain("entries", brief) if scene == "entries" else chain("plain", "entries", brief)
    sampled(edge(scene), unwind, "-F", 4999, ms=500).expect(MAIN, below, brief, share=0.8)


def test_probes_on_calls_and_returns(unwind):
    sampled(edge("branches"), unwind, "-F", 9999, ms=1000).expect(
        MAIN, chain("branches", "calls_near|calls_far", "callee"), "calls_far", share=0.97)


def test_a_threads_first_probe():
    run(RINGSIDE, "record", "-F", 9999, "--", edge("newcomers"), "main", 500)
    paths = [";".join(user_part(event)) for event in Trace().check().samples
             if user_part(event)[-1:] == ["pushes"]]
    wrong = [path for path in paths if not re.fullmatch(f"{THREAD};newcomer;pushes", path)]
    assert paths and not wrong, describe(paths)


def test_longjmp_out_of_frequent_return_probes(unwind):
    libc = r"[^;]*(?:jmp|cleanup_upto)[^;]*"
    libc = f"{libc}(?:;{libc})*"
    leaper = calls("leaper", libc)
    below = calls("leaps", calls("from_left", libc, leaper), calls(
        "from_right", libc, calls("catch_and_return", libc, calls("leaper", leaper))))
    stacks = sampled(edge("leaps"), unwind, "-F", 4999, ms=500)
    # The C library's own jump is no matter of probes.
    stacks.events = [event for event in stacks.events if not re.search(libc, user_part(event)[-1])]
    stacks.expect(MAIN, below, "leaper", share=0.8)


def test_a_wait_that_began_earlier_below_a_return_probe():
    process = spawn(edge("dormant"), "main", 1)
    wait_until(lambda: "nanosleep" in Path(f"/proc/{process.pid}/wchan").read_text(), "its sleep")
    run(RINGSIDE, "record", "--off-cpu", "-d", "0.2", "-p", process.pid)
    [wait] = Trace().check().of_type("wait")
    assert re.match(f"{MAIN};work;dormant;sleep;", ";".join(user_part(wait))), wait["stack"]


def test_waits_below_a_return_probe(unwind):
    expect_naps(probed("sleeper"), unwind, NAP)


def test_snapshot_below_a_return_probe():
    _, sleeper = snapshot_of_sleepers(probed("sleeper"))
    assert re.fullmatch(NAP, sleeper), sleeper


def whole_function(frame):
    """gcc moves the code that throws and catches out of the way, under a name of its own."""
    return frame.removesuffix(".cold")


def frames_other_than(functions):
    frame = rf"(?!(?:_start|main|work|{functions})\b)[^;]+"
    return f"{frame}(?:;{frame})*"


@pytest.mark.parametrize("compiler, unwinder", [(["g++"], "libgcc_s"),
                                                (["g++", "-fno-omit-frame-pointer"], "libgcc_s"),
                                                (["clang++", "-stdlib=libc++"], "libunwind")],
                         ids=["libgcc", "libgcc-chained", "libunwind"])
def test_exceptions(unwind, compiler, unwinder):
    run("gcc", *CFLAGS, "-c", WORKLOADS / "judged.c")
    # Named first, LLVM's unwinder is used in place of libgcc's.
    run(*compiler, "-O2", "-pthread", WORKLOADS / "throws.cc", "judged.o", "-Wl,-z,now",
        "-o", "app", *["-lunwind"] * (unwinder == "libunwind"))
    bindings = run("env", "LD_DEBUG=bindings", "./app", "main", 1).stderr
    assert re.search(rf" to \S*/{unwinder}\.so\S* .*`_Unwind_RaiseException'", bindings)
    # While a handler is being installed, the frames that it will drop may be there or be gone.
    runtime = frames_other_than("catcher|cleaner|passer|thrower|clean_up")
    below = calls("catcher", runtime, calls("cleaner", runtime, "clean_up", calls(
        "passer", calls("thrower", f"(?=__cxa_){runtime}"))))
    sampled("./app", unwind, "-F", 4999, ms=1000, name=whole_function).expect(
        MAIN, below, "_Unwind_RaiseException", share=0.995, at_least=1000)


@pytest.mark.parametrize("scene, room, share", [
    ("stale", 1000, 0.99), ("stale", "variable", 0.8), ("recursive", 1000, 0.8)])
def test_a_frame_pointer_that_a_handler_has_overwritten_is_not_guessed(scene, room, share):
    run("gcc", *CFLAGS, "-c", WORKLOADS / "judged.c")
    run("g++", "-O2", "-fno-omit-frame-pointer", "-pthread", f"-DSCENE={scene}", f"-DROOM={room}",
        WORKLOADS / "throws_past.cc", "judged.o", "-Wl,-z,now", "-o", "app")
    runtime = frames_other_than("recursive|stale|relay|earlier|sized|thrower|clean_up")
    throwing = calls("sized", runtime, "clean_up", calls("thrower", f"(?=__cxa_){runtime}"))
    outer = calls("sized", "clean_up", calls("relay", runtime, throwing))
    scenes = {"recursive": calls("recursive", outer),
              "stale": calls("stale", runtime, chain("earlier", "sized", "clean_up"), throwing)}
    sampled("./app", "-F", 4999, ms=1000, name=whole_function).expect(
        MAIN, scenes[scene], "_Unwind_RaiseException", share=share, at_least=1000)
