/*
 * Whose samples they are, in pprof and OTLP: each distinct set of labels, kept once. A store makes
 * a series of each set, so for a store they are fewer, and within its limits. An owner's *group* is
 * the owner that has only the labels of its container. Text is held as offsets for locations_text.
 * Zeroed is empty. One thread at a time.
 */
#pragma once

#include "export/export.h"

enum owner_keys {
    OWNER_KEYS_PPROF,
    OWNER_KEYS_OTLP,
};

struct owner_label {
    size_t key;
    size_t text; /* 0 for a number */
    uint64_t number;
};

/* Owner 0 has no labels. */
struct owner {
    uint32_t first; /* in `labels`; those of its group come first */
    uint32_t count;
    uint32_t group;
    size_t service; /* of a group that is pushed; else 0 */
};

struct owners {
    ARRAY(struct owner) all;
    ARRAY(struct owner_label) labels;
    size_t host;        /* 0 if the traces are of several */
    size_t refused_key; /* that of some label for which a store has no room; or 0 */

    /* The rest is private. */
    struct export_job *job;
    enum owner_keys keys;
    struct map index;
    struct map named; /* by a container's id: one of its processes that has its name, plus one */
};

/* What samples showed of their thread. */
struct owner_clues {
    size_t program; /* that its process was executing; 0 if unknown */
    bool has_user_frames;
};

/*
 * The job is borrowed, and has read its stream. A failure of any call fails the stream's locations.
 */
void owners_init(struct owners *owners, struct export_job *job, enum owner_keys keys);
void owners_deinit(struct owners *owners);

/* Returns the index of the owner of a thread of the job's profile. */
uint32_t owners_add(struct owners *owners, uint32_t thread, struct owner_clues clues);
