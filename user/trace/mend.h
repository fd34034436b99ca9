/*
 * Makes the records after a gap usable. Ids are counted, not written, so lost definitions would
 * shift all later ones; the recap of the next chunk says by how much. From there to the next reset,
 * each of the file's ids is replaced: by ours for the same definition, or by that of a stand-in.
 *
 *     in the file    main=1  (lost: 2, 3)  work=4        main;(3);work
 *     handed on      main=1  [damaged]=2   work=3        main;[damaged];work
 *
 * Zeroed changes nothing. One thread at a time.
 */
#pragma once

#include "trace/definitions.h"

#define MEND_TABLES (TRACE_STACK + 1) /* by the type of a definition */
#define MEND_STAND_INS 5

/* The file's ids from `start` on are ours from `ours` on; or were lost, if that is 0. */
struct mend_run {
    uint64_t start;
    uint64_t ours;
};

struct mend {
    bool active;
    ARRAY(struct mend_run) runs[MEND_TABLES];
    uint64_t stand_in[MEND_TABLES];
    struct buffer frames;
};

/* Also for a reset. */
void mend_deinit(struct mend *mend);

/*
 * `reset` is the number of the last reset chunk that was read. Returns how
 * many definitions it has put in `stand_ins`, to be applied before the next record; or -ENOMEM.
 */
int mend_gap(struct mend *mend, struct trace_definitions *definitions, uint64_t reset,
             const struct trace_recap *recap, struct trace_record *stand_ins);

/* Replaces the record's ids. Fails with -ENOMEM. */
int mend_record(struct mend *mend, struct trace_record *record);
