/*
 * What happened to a recording on the way: pauses, changes of its settings, deaths of its targets
 * and snapshots. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "trace/records.h"

/* Of each kind; later ones are only counted. */
#define MARKS_LISTED 10

enum mark_kind {
    MARK_PAUSE,
    MARK_CHANGE,
    MARK_DEATH,
    MARK_SNAPSHOT,
    MARK_KIND_COUNT,
};

struct mark {
    enum mark_kind kind;
    uint64_t time;
    uint64_t length;       /* of a pause */
    char *text;            /* from marks_describe; NULL for a pause */
    unsigned other_events; /* that the text of a change names after the first */
};

struct marks {
    ARRAY(struct mark) listed;
    uint64_t counts[MARK_KIND_COUNT];
    uint64_t paused; /* nanoseconds */
};

void marks_deinit(struct marks *marks);

/* Takes a settings, killed or snapshot record. Errors are -ENOMEM, here and below. */
int marks_add(struct marks *marks, const struct trace_record *record);
/* Takes a measure record. If it declares a further event of the last change, that names it too. */
int marks_add_event(struct marks *marks, const struct trace_record *record);
/* With `goes_on`, this is more of the last pause, which a new file cut in two. */
int marks_add_pause(struct marks *marks, uint64_t start, uint64_t end, bool goes_on);

/* Appends what such a record says, escaped: "process 12 died of SIGSEGV". */
void marks_describe(const struct trace_record *record, struct buffer *out);
/* Appends "2 pauses (1.50 s), 1 change of settings"; or nothing, if there are no marks. */
void marks_sum_up(const struct marks *marks, struct buffer *out);
