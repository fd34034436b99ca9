/* The readers of one recording's `stream`, each with an output of its own. The control thread's. */
#pragma once

#include "control/protocol.h"
#include "recording/recording.h"

/* Once its recording is ending, a reader that takes nothing for this long is cut off. */
#define READER_PATIENCE_NS (2 * NS_PER_SECOND)
#define READER_CHECK_NS (100 * NS_PER_MS)

struct reader_options {
    int socket;        /* taken over; whoever services the readers must be woken by it */
    uint64_t duration; /* 0 for no end */
    uint64_t every;    /* 0 for one trace */
    size_t memory;
};

struct reader {
    struct output *output;
    int socket;
    uint64_t end;
};

/* Zeroed is empty. */
struct readers {
    ARRAY(struct reader) list;
};

/* After a failure, the reader sees its socket close. */
void readers_add(struct readers *readers, struct recording *recording,
                 const struct reader_options *options);
/* Returns when to call it again. `closing_since` is 0 until the recording is stopped. */
uint64_t readers_service(struct readers *readers, struct recording *recording,
                         uint64_t closing_since);
void readers_abandon(struct readers *readers);
/* The readers' outputs are destroyed with the recording, and not here. */
void readers_deinit(struct readers *readers);

json_t *readers_status(const struct readers *readers);
