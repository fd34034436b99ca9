/*
 * Reads the notes that walkers send (abi/runtimes/walker.h), and the target's memory where a note
 * is not enough. The dispatch thread's.
 */
#pragma once

#include "base/cursor.h"
#include "runtimes/runtime.h"

/*
 * Calls `run` on a worker, with a copy of `data`, and copies that back. The data may not point to
 * anything that the caller frees. Returns false if the worker is overdue, with `data` as it was.
 * Each call is a wait for another thread, so remember what it gives.
 */
bool runtime_ask_worker(struct runtime_instance *instance,
                        void (*run)(const struct process_handle *process, void *data), void *data,
                        size_t size);
/* Replaces what `out` holds with the target's memory as it is now, by way of a worker. */
bool runtime_read_memory(struct runtime_instance *instance, uint64_t address, size_t size,
                         struct buffer *out);

/* What walker_note_word added. */
static inline uint64_t note_take_word(struct cursor *in)
{
    return cursor_fixed(in, sizeof(uint64_t));
}

/*
 * What walker_note_part added, which is in the note or else in `storage`. The result has failed if
 * the bytes cannot be had.
 */
struct cursor note_take_part(struct runtime_instance *instance, struct cursor *in,
                             struct buffer *storage);

/* A frame in this module, such as "[ruby]", for code of which no note has come. Gives 0 or 1. */
size_t runtime_unnamed_frame(struct runtime_instance *instance, const char *language,
                             const char *path, struct code_address *frame);
