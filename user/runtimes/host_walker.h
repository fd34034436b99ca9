/*
 * The recorder's side of abi/runtimes/walker.h: runs a runtime's walk on a thread that is not
 * running. It reads the target's memory on the caller's thread, so it belongs on a worker. One
 * thread at a time.
 *
 * DEFINE_WALKER(NAME, MAX_TURNS) gives NAME_walk_thread, with which a table's `read_thread` is one
 * call. Its `close_reader` is then host_walker_close.
 */
#pragma once

#include <errno.h>

#include "abi/runtimes/walker.h"
#include "runtimes/runtime.h"

/* For the threads of one process. */
struct host_walker {
    struct map memos;
    struct map noted; /* the ids whose notes the thread in hand has */
    struct thread_reading *reading;
    size_t words_start; /* the bytes that other runtimes have in the reading's words */
    _Alignas(16) uint8_t walk[];
};

/* Makes `*state` if it is NULL. Returns the walk, of which only the walker is set; or NULL. */
void *host_walker_begin(void **state, size_t walk_size, enum rs_frame_kind kind,
                        struct thread_reading *reading);
void host_walker_finish(struct walker *walker);
void host_walker_close(void *state);

#define DEFINE_WALKER(name, max_turns)                                                 \
    static inline int name##_walk_thread(void **state, const struct rs_##name *layout, \
                                         struct thread_reading *reading)               \
    {                                                                                  \
        struct name##_walk *walk =                                                     \
            host_walker_begin(state, sizeof(*walk), RS_FRAME_##name, reading);         \
        if (!walk)                                                                     \
            return -ENOMEM;                                                            \
        walk->layout = *layout;                                                        \
        name##_begin(walk);                                                            \
        for (size_t turn = 0; turn < (max_turns) && !walk->walker.is_over; turn++)     \
            walk->walker.is_over = name##_turn(walk);                                  \
        host_walker_finish(&walk->walker);                                             \
        return 0;                                                                      \
    }
