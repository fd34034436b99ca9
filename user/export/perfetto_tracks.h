/*
 * Perfetto's tracks, and the slices and instants on them. Private to the Perfetto export. It
 * borrows the job. One thread at a time.
 */
#pragma once

#include "export/export.h"
#include "export/perfetto_packets.h"

enum {
    SLICE_BEGIN = 1,
    SLICE_END,
    INSTANT
};

struct perfetto {
    const struct export_job *job;
    struct stream *stream; /* the job's */
    struct perfetto_packets packets;
    struct map track_names; /* by track: the offsets of the texts last written, plus one */
    struct map track_ends;  /* by track: when its last slice ended */
    struct map weights;     /* by CPU: of its samples so far */
    struct map unstarted;   /* by track: tasks whose creation has a flow that has not ended */
    struct buffer name;
    uint64_t flows;
    uint64_t last_clock;
    uint64_t last_time;
    uint64_t last_sample; /* the time of the latest in this sequence of packets */
    uint64_t paused_at;   /* 0 while sampling */
    uint64_t snapshot_at; /* of the latest snapshot */
    uint64_t timebase;    /* a hash of the one last written */
};

struct argument {
    const char *name;
    uint64_t value;
};

struct track_event {
    unsigned type;
    uint64_t track;
    const char *name;
    uint32_t path;
    uint64_t flow;     /* that starts here */
    uint64_t flow_end; /* that ends here */
    struct argument arguments[4];
};

void perfetto_deinit(struct perfetto *perfetto);

void perfetto_remember(struct perfetto *perfetto, struct map *map, uint64_t key, uint64_t value);

/* Begins a packet that holds one message. */
size_t perfetto_begin_message(struct perfetto *perfetto, uint64_t time, unsigned field);

void perfetto_end_message(struct perfetto *perfetto, size_t mark);

uint64_t perfetto_shown_id(const struct perfetto *perfetto, uint64_t id);

uint64_t perfetto_track_of(struct perfetto *perfetto, uint32_t index);

void perfetto_put_event(struct perfetto *perfetto, uint64_t time, const struct track_event *event);

/* Slices that overlapped would be read as nested, so none starts before the last one's end. */
void perfetto_put_slice(struct perfetto *perfetto, struct stream_span span,
                        struct track_event slice);

uint64_t perfetto_named_track(struct perfetto *perfetto, uint64_t track, const char *name);

/* The track of the process that has this thread. */
uint64_t perfetto_process_track(struct perfetto *perfetto, uint32_t index);
/* Gives a process that has a track its command line, which can come after its last sample. */
void perfetto_update_process(struct perfetto *perfetto, uint64_t pid);
void perfetto_child_track(struct perfetto *perfetto, uint64_t track, uint64_t parent,
                          const char *name);

/* For a task's creation, span or end. */
void perfetto_put_task(struct perfetto *perfetto, const struct stream_event *event);
