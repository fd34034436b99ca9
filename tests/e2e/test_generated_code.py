"""Code in anonymous memory has its true callers, whether or not it keeps a frame pointer."""
import re

import pytest

from judge import ONCE_THE_KERNEL_WALKS, PLACES, VARIANTS, build, calls, chain, sampled
from traces import MAIN

FRAME_POINTERS = "-fno-omit-frame-pointer"
SLOTS = {0x70: "first", 0x71: "second", 0x72: "third"}
# For each scene of emitter.c, the functions from work()'s callee to the leaf.
SCENES = {
    "run_leaf": ["first"],
    "run_frameless": ["first"],
    "run_briefly": ["first"],
    "frameless_calls_c": ["first", "callback"],
    "framed_calls_c": ["first", "callback"],
    "frameless_between_framed": ["first", "second", "third"],
    "framed_between_frameless": ["first", "second", "third"],
}
# A profiler may be unable to tell which code ran in the moments around a change.
AROUND_CHANGES = 0.9


def slot_of(frame):
    match = re.fullmatch(r"\[anon\]\+0x(\w+)", frame)
    return SLOTS.get(int(match[1], 16) >> 20, frame) if match else frame


def expect_emitted(stacks, functions, place="main", **share):
    stacks.expect(PLACES[place], f"{chain(*functions)}|install(;.*)?", functions[-1], **share)


def emitting(scene, callers, *options, **how):
    app = build("emitter.c", "emitted.S", f"-DSCENE={scene}", callers)
    return sampled(app, *options, name=slot_of, **how)


# With frame pointers in the callers, a blind step succeeds, and skips work().
@pytest.mark.parametrize("mode, chained", VARIANTS, ids=["auto", "auto-chained", "user-chained"])
@pytest.mark.parametrize("scene", SCENES)
def test_scene(scene, mode, chained):
    callers = FRAME_POINTERS if chained else "-fomit-frame-pointer"
    expect_emitted(emitting(scene, callers, mode), SCENES[scene])


@pytest.mark.parametrize("scene", ["rewrite", "map_again"])
def test_code_that_is_replaced_by_code_with_another_frame(unwind, scene):
    expect_emitted(emitting(scene, FRAME_POINTERS, unwind, ms=900), ["first"], share=AROUND_CHANGES)


def test_code_that_is_costly_to_follow_does_not_hold_up_the_recorder():
    # Unbounded, each of these samples would take seconds of reading.
    app = build("page_hops.c", FRAME_POINTERS)
    stacks = sampled(app, name=lambda frame: frame.split("+")[0], ms=500)
    stacks.expect(MAIN, r"\[anon\]", r"\[anon\]", share=0)


@pytest.mark.parametrize("scene", ["framed_calls_c", "run_frameless"])
def test_the_kernel_walks_through_it(scene):
    expect_emitted(emitting(scene, FRAME_POINTERS, place="deep", ms=1500), SCENES[scene], "deep",
                   share=ONCE_THE_KERNEL_WALKS)


def test_pcre2(unwind):
    generated = r"\[anon\][^;]*"
    # The library's own frame holds the matcher's stack. The matcher has subroutines.
    sampled(build("matches.c", "-lpcre2-8", FRAME_POINTERS), unwind, ms=500).expect(
        MAIN, calls("pcre2_jit_match_8", chain(r"libpcre2[^;]*", generated, generated)), generated)
