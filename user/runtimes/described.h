/*
 * What a walker's notes have told of one process's code, by the ids that its frames have. It is
 * charged to the runtimes' share, and gives up what has not been used lately when that is tight.
 * The walker tells of code again while it runs.
 *
 * The owner sets `shared`, and zeroes the rest. The dispatch thread's.
 */
#pragma once

#include "runtimes/source_files.h"

struct described {
    struct runtime_shared *shared; /* borrowed */
    struct map by_id;
    size_t charged;
};

struct description {
    struct source_function function; /* with a reference to its file, if it has one */
    uint64_t used_at;
    /* For the runtime to remember its last search for a line. UINT64_MAX and 0 at first. */
    uint64_t last_position;
    uint32_t last_line;
    uint32_t size;
    _Alignas(8) uint8_t bytes[]; /* the runtime's own, such as a table of lines */
};

void described_deinit(struct described *described);
void described_sweep(struct described *described, uint64_t now);

/* Whether described_add would take this id. Warns if not. Ask before adding a source function. */
bool described_has_room(struct described *described, uint64_t id);
/* Replaces any earlier one, and copies the bytes. NULL without room or memory. */
struct description *described_add(struct described *described, uint64_t id,
                                  struct source_function function, const void *bytes, size_t size,
                                  uint64_t time);

/* NULL if there is none. It lasts until the next sweep, or the next note of this id. */
static inline struct description *described_find(struct described *described, uint64_t id,
                                                 uint64_t time)
{
    struct description *description = map_get_pointer(&described->by_id, id);
    if (description)
        description->used_at = time;
    return description;
}
