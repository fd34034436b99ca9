/*
 * Keeps the kernel's unwind tables in step with the processes. A process's table has only the
 * mappings that were sampled since it last unmapped code, so it never lists code that is gone.
 *
 * Rows belong to a binary, and serve every process that maps it. A large binary gets them a piece
 * at a time, as samples land there; one that keeps missing gets them all, if there is plenty of
 * room. When there is none, rows that were not used lately are dropped. Meanwhile samples arrive as
 * copies, which is slower and as right.
 *
 * One thread at a time.
 */
#pragma once

#include "kernel/kernel.h"
#include "model/binary.h"
#include "model/process.h"

struct retired_extent {
    struct extents *from;
    struct extent extent;
    uint64_t at;
};

struct tables {
    struct kernel *kernel;
    struct extents rows;
    struct extents mappings;
    uint32_t row_capacity;
    uint32_t mapping_capacity;
    ARRAY(struct retired_extent) retired; /* a walk may still be reading these */
    struct process *published;            /* the first of those that have a table in the kernel */
    uint64_t make_room_at;                /* no rows are dropped before this time */
    uint32_t last_id;
    bool warned;
};

int tables_init(struct tables *tables, struct kernel *kernel, const struct kernel_options *sizes);
void tables_deinit(struct tables *tables);

/*
 * Whether the process's table has, or is about to get, the rows for this address of the process.
 * If so, they count as used. `known` starts empty for each stack, and keeps the range round the
 * last address that was covered, since the next frame is most often there too.
 */
bool tables_cover(const struct mapping *mapping, uint64_t address, struct address_range *known);

/* As rs_mapping.to_place, for a mapping whose module has a binary. */
static inline uint64_t tables_to_place(const struct mapping *mapping)
{
    return rs_file_space(mapping->module->binary->identity) - mapping->bias;
}

/* For a frame at an address that the table does not cover yet. */
void tables_note_frame(struct tables *tables, struct process *process, struct mapping *mapping,
                       uint64_t address, uint64_t now);
/* Publishes the process's table if it is outdated. */
void tables_update(struct tables *tables, struct process *process);
void tables_remove(struct tables *tables, struct process *process);

/* Takes back the room of replaced tables and of binaries that are no longer used. */
void tables_sweep(struct tables *tables, struct binary_cache *binaries);
