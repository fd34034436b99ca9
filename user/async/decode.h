/*
 * Turns the bytes of libringside's rings (abi/async.h) into task events. The bytes are a private
 * copy, and nothing in them is trusted. One thread at a time.
 */
#pragma once

#include "async/event.h"
#include "base/cursor.h"

/* For all threads of a process. Zeroed, but for the descriptor and the frames' limit, is empty. */
struct async_names {
    int fd; /* borrowed */
    struct task_frames frames;
    struct map sites;     /* by id: a frame with no caller, borrowed from `frames` */
    unsigned reads_left;  /* of the file, until the owner allows more */
    unsigned frames_left; /* to decode, likewise */
};

void async_names_deinit(struct async_names *names);
void async_names_sweep(struct async_names *names);

/* For one thread. Zeroed, it passes over everything up to a reset. */
struct async_decoder {
    bool in_step;
    bool cycles;
    uint64_t time; /* of the last event: in cycles, or on the program's clock */
    uint64_t task;
    uint64_t running;
    uint64_t dispatch;
    struct task_frame *stack; /* a reference */
};

/* Puts it out of step. Also its deinit. */
void async_decoder_clear(struct async_decoder *decoder);

enum async_decoded {
    ASYNC_EVENT,   /* the result has references, and no pid or tid yet */
    ASYNC_UNKNOWN, /* an event of a later release */
    ASYNC_RESET,
    ASYNC_OVERFLOW, /* it is now out of step */
    ASYNC_PASSED,   /* it was out of step */
    ASYNC_BAD,      /* or there was no room for its names. It is now out of step */
};

enum async_decoded async_decode(struct async_decoder *decoder, struct async_names *names,
                                uint8_t id, struct cursor fields, struct task_event *event);
