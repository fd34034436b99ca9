/*
 * What every runtime's walk is made of. A walk is compiled twice from one source: into BPF, for the
 * current thread (bpf/core/runtime.h), and into the recorder, for a thread that sleeps and for the
 * tests (user/runtimes/host_walker.h). All that it reads may be garbage.
 *
 * The walk of a runtime NAME has:
 *
 *     struct NAME_walk { struct walker walker; struct rs_NAME layout; ... };
 *     WALKER_INLINE void NAME_begin(struct NAME_walk *walk);  the two members are set, and no other
 *     WALKER_INLINE bool NAME_turn(struct NAME_walk *walk);   returns true once the walk is over
 *
 * DEFINE_WALKER(NAME, MAX_TURNS) then makes that into a function on either side.
 *
 * The verifier goes through NAME_turn many times, so it only picks a step. A step is a function
 * `bool step(struct NAME_walk *)`, declared with WALKER_STEP and called with WALKER_CALL, which the
 * verifier checks once. A step may not call another: the chain of calls would be too long.
 *
 * A walk that ends early sets `stop`. One that runs out of turns is RS_STOP_TOO_DEEP.
 */
#pragma once

#include <stdbool.h>

#include "abi/hash.h"
#include "abi/record.h"

#define WALKER_OBJECT_SIZE 512u /* the most that one load reads */
#define WALKER_NOTE_WORDS 1280u
#define WALKER_MAX_PART 8192u
#define WALKER_TURNS_A_CALL 8
/* Code is described again after this long, in case the recorder had to drop the note. */
#define WALKER_NOTED_NS 2000000000ull

/*
 * A part of a note is a word with its size, and then its bytes up to a whole word. BPF cannot read
 * a page that is not resident, and then sets this bit and gives the address in place of the bytes.
 */
#define WALKER_PART_UNREAD (1ull << 63)

struct walker {
    __u64 image; /* as in rs_stack_event; mix it into every id and key */
    __u64 thread_pointer;
    __u64 tid;     /* unlike the thread pointer, a later thread does not get it at once */
    __u32 scratch; /* BPF's index of the scratch that this lies in */
    __u32 kind;    /* enum rs_frame_kind */
    __u32 stop;    /* enum rs_stop; RS_STOP_WHOLE at first */
    __u32 count;   /* of words so far */
    __u32 room;    /* for words */
    __u32 anchor;  /* how many words there were once the open group had its anchor; or 0 */
    __u32 native;  /* the native frame that the next address is tried against */
    __u32 note_words;
    __u64 is_over;
    __u8 object[WALKER_OBJECT_SIZE + 8];
    struct rs_runtime_note note;
    __u64 note_body[WALKER_NOTE_WORDS + 1];
};

#define WALKER_INLINE static inline __attribute__((always_inline))

#ifdef __bpf__
#include "core/verifier.h"

#define WALKER_WORLD WALKER_INLINE
/* The place of the one walk that is going on in this scratch, or NULL. */
WALKER_WORLD void *walk_of(__u32 index);
/* The least of the two, in a form that the verifier can follow. For an index into an array. */
#define walker_at_most(value, limit) at_most(value, limit)
#define WALKER_STEP(name, step)                    \
    GLOBAL int step##_of_scratch(__u32 index)      \
    {                                              \
        struct name##_walk *walk = walk_of(index); \
        return walk && step(walk);                 \
    }
#define WALKER_CALL(walk, step) step##_of_scratch((walk)->walker.scratch)
#else
#define WALKER_WORLD
#define walker_at_most(value, limit) ((__u64)(value) < (limit) ? (__u64)(value) : (__u64)(limit))
#define WALKER_STEP(name, step)
#define WALKER_CALL(walk, step) step(walk)
#endif

/* The world: BPF and the recorder each define these. */

/* Reads the target's memory. `size` must be a constant or come from walker_at_most. */
WALKER_WORLD bool walker_read(struct walker *walker, void *out, __u64 size, __u64 address);
/* A register of the thread as it left user space, by its RS_REG_ number. */
WALKER_WORLD __u64 walker_register(struct walker *walker, __u32 number);
/* Sets the word of this number, which is at most `count` and less than `room`. */
WALKER_WORLD void walker_put(struct walker *walker, __u32 number, __u64 word);
/* How many native frames have been found. None, for a thread that sleeps. */
WALKER_WORLD __u32 walker_native_count(struct walker *walker);
/* Whether they reach the root, or as far as a stack may. If not, the recorder unwinds again. */
WALKER_WORLD bool walker_native_is_whole(struct walker *walker);
/* An address inside a native frame's running or calling instruction. */
WALKER_WORLD __u64 walker_native_address(struct walker *walker, __u32 native);
/* The low half of that frame's stack pointer. */
WALKER_WORLD __u32 walker_native_sp(struct walker *walker, __u32 native);
/* A lossy cache, which all walkers and CPUs share. Gives 0 for a key that it lacks. */
WALKER_WORLD __u64 walker_recall(struct walker *walker, __u64 key);
WALKER_WORLD void walker_remember(struct walker *walker, __u64 key, __u64 value);
/* Whether the recorder may lack the note of this id. */
WALKER_WORLD bool walker_needs_note(struct walker *walker, __u64 id);
/* Sends the note in hand, which reaches the runtime's `take_note` before the stack does. */
WALKER_WORLD void walker_send_note(struct walker *walker, __u64 id);

/* Reading. */

/* Reads into `object`. */
WALKER_INLINE bool walker_load(struct walker *walker, __u64 address, __u64 size)
{
    return walker_read(walker, walker->object, walker_at_most(size, WALKER_OBJECT_SIZE), address);
}

/* The word at this offset of the last load. Cast it for a narrower field. */
WALKER_INLINE __u64 walker_field(const struct walker *walker, __u64 offset)
{
    const void *at = &walker->object[walker_at_most(offset, WALKER_OBJECT_SIZE)];
#ifdef __bpf__
    return load_word(at);
#else
    __u64 word;
    __builtin_memcpy(&word, at, sizeof(word));
    return word;
#endif
}

/* 0 if it cannot be read. It replaces the first word of `object`. */
WALKER_INLINE __u64 walker_word_at(struct walker *walker, __u64 address)
{
    return walker_load(walker, address, 8) ? walker_field(walker, 0) : 0;
}

/* Frames, as abi/frames.h has them. */

/* Whether there is room for an anchor and a frame of this many words. If not, sets `stop`. */
WALKER_INLINE bool walker_has_room(struct walker *walker, __u32 words)
{
    if (walker->count + 1 + words > walker->room)
        walker->stop = RS_STOP_TOO_DEEP;
    return walker->count + 1 + words <= walker->room;
}

/* After walker_has_room. */
WALKER_INLINE void walker_emit(struct walker *walker, __u64 word)
{
    walker_put(walker, walker->count++, word);
}

/* Starts a group unless one is open. Its frames are dropped unless it is closed. */
WALKER_INLINE void walker_open_group(struct walker *walker)
{
    if (walker->anchor)
        return;
    walker_emit(walker, RS_ANCHOR_UNPLACED);
    walker->anchor = walker->count;
}

/* Gives the open group, if there is one, its anchor. */
WALKER_INLINE void walker_close_group(struct walker *walker, __u64 anchor)
{
    if (walker->anchor)
        walker_put(walker, walker->anchor - 1, anchor);
    walker->anchor = 0;
}

/*
 * One step of the search for the native frame whose stack memory holds the address. Returns true
 * once `native` is the number for RS_ANCHOR. The search only goes towards the root.
 */
WALKER_INLINE bool walker_seek_native(struct walker *walker, __u64 address)
{
    if (walker->native + 1 >= walker_native_count(walker))
        return true;
    __u32 sp = walker_native_sp(walker, walker->native);
    if ((__u32)address - sp < walker_native_sp(walker, walker->native + 1) - sp)
        return true;
    walker->native++;
    return false;
}

/* Notes: words and parts, which runtimes/notes.h reads. What does not fit is cut short. */

WALKER_INLINE void walker_begin_note(struct walker *walker)
{
    walker->note_words = 0;
}

WALKER_INLINE void walker_note_word(struct walker *walker, __u64 word)
{
    __u64 at = walker_at_most(walker->note_words, WALKER_NOTE_WORDS - 1);
    walker->note_body[at] = word;
    walker->note_words = (__u32)at + 1;
}

/* Adds up to WALKER_MAX_PART bytes of the target's memory. */
WALKER_INLINE void walker_note_part(struct walker *walker, __u64 address, __u64 size)
{
    __u64 at = walker_at_most(walker->note_words, WALKER_NOTE_WORDS - 2);
    __u64 room = (WALKER_NOTE_WORDS - 1 - at) * 8;
    size = walker_at_most(size < room ? size : room, WALKER_MAX_PART);
    __u64 *part = &walker->note_body[at];
    part[0] = size;
    walker->note_words = (__u32)(at + 1 + (size + 7) / 8);
    if (size == 0 || walker_read(walker, &part[1], size, address))
        return;
    part[0] |= WALKER_PART_UNREAD;
    part[1] = address;
    walker->note_words = (__u32)at + 2;
}
