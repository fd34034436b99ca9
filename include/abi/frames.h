/*
 * The user frames of a stack event. A frame is one to four words. The top byte of its first word
 * has its kind and its length, so a list can be read, or cut short, without knowing any runtime.
 *
 * The native frames come first. Then comes a group for each call of an interpreter: an anchor,
 * which says what native frame that call is, and the frames that the call runs.
 *
 *     native, native, ... | anchor, runtime, runtime, ... | anchor, runtime, ...
 */
#pragma once

#include <linux/types.h>

#include "abi/runtimes/registry.h"

#define RS_FRAME_KIND_OF(name) RS_FRAME_##name,

enum rs_frame_kind {
    RS_FRAME_NATIVE, /* its value is an address in the running or the calling instruction */
    RS_FRAME_ANCHOR,
    RS_EACH_WALKED_RUNTIME(RS_FRAME_KIND_OF) RS_FRAME_KINDS
};

#define RS_FRAME_VALUE_BITS 56
#define RS_FRAME_MAX_VALUE ((1ull << RS_FRAME_VALUE_BITS) - 1)
#define RS_FRAME_MAX_WORDS 4

_Static_assert(RS_FRAME_KINDS <= 64, "a frame has six bits for its kind");

#define RS_FRAME(kind, words, value) \
    ((__u64)(kind) << 58 | (__u64)((words) - 1) << RS_FRAME_VALUE_BITS | (value))
#define RS_FRAME_KIND(word) ((word) >> 58)
#define RS_FRAME_WORDS(word) (((word) >> RS_FRAME_VALUE_BITS & 3) + 1)
#define RS_FRAME_VALUE(word) ((word) & RS_FRAME_MAX_VALUE)

/* A return address may be forged. No process has code at one that would pass for another kind. */
#define RS_NATIVE_FRAME(address) ((address) >> RS_FRAME_VALUE_BITS ? RS_FRAME_MAX_VALUE : (address))

/*
 * `address` is in the stack memory of the native frame, and only its low half is kept. `native` is
 * that frame's number, or the last frame's if the walk did not get that far.
 */
#define RS_ANCHOR(native, address) \
    RS_FRAME(RS_FRAME_ANCHOR, 1, (__u64)(native) << 32 | (__u32)(address))
#define RS_ANCHOR_NATIVE(word) ((word) >> 32 & 0xffff)
#define RS_ANCHOR_ADDRESS(word) ((__u32)(word))
/*
 * The walk broke off before it found the group's native frame. With no frames, it says that the
 * next group may be nearer the leaf than the last.
 */
#define RS_ANCHOR_UNPLACED RS_ANCHOR(0xffff, 0)
/*
 * For an interpreter that leaves no address on the stack: its groups belong, one each, under the
 * native frames of its loop. Such a group may be empty.
 */
#define RS_ANCHOR_IN_LOOP(kind) RS_ANCHOR(0xfffe, kind)
/* Added to an RS_ANCHOR_IN_LOOP: the group is left out if a whole stack has no loop for it. */
#define RS_ANCHOR_NEEDS_LOOP (1ull << 55)
/*
 * Added to each RS_ANCHOR_IN_LOOP of a walk: a stack with loops to spare lacks their frames, and is
 * marked. The spare loops are the outermost, as above a greenlet, or else the innermost.
 */
#define RS_ANCHOR_MAY_LACK_OUTER (1ull << 52)
#define RS_ANCHOR_MAY_LACK_INNER (1ull << 51)
/* The group has no native frame, and comes before all of them, at the root. */
#define RS_ANCHOR_AT_ROOT RS_ANCHOR(0xfffd, 0)
/* The group belongs to the first native frame, which may have no stack memory. */
#define RS_ANCHOR_AT_LEAF RS_ANCHOR(0xfffc, 0)
/*
 * Added to an RS_ANCHOR: each frame takes the place of one native frame, from that one outwards. A
 * frame is left out if that native frame is not of the runtime's loop, or has been replaced.
 */
#define RS_ANCHOR_REPLACES (1ull << 48)
/*
 * Added to an RS_ANCHOR: the whole group takes the place of the native frame of that very number.
 */
#define RS_ANCHOR_STANDS_FOR (1ull << 54)
