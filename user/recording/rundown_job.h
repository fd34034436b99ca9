/*
 * A rundown for one output: lists the targets, reads each, and sends the facts through the merge
 * like any live event. It goes in short steps and never waits; if the output has had no room for
 * three seconds, the trace says that it is incomplete. Zeroed is idle. The control thread's.
 */
#pragma once

#include "recording/slot.h"

enum survey_reason {
    SURVEY_START,
    SURVEY_LOSS,
    SURVEY_REQUEST,
    SURVEY_SETTINGS,
    SURVEY_STOP,
};

struct survey {
    const struct capture *capture; /* NULL while it is idle */
    uint64_t output;
    struct queue *queue;
    enum survey_reason reason;
    struct pid_list list;
    size_t next;
    bool unstarted; /* the list is a command that has not been released */
    bool complete;
    size_t forbidden;
    uint64_t blocked_since;
    uint64_t waited;
    bool again;
    enum survey_reason next_reason;
};

/* If one is under way, this follows it. */
void survey_begin(struct survey *survey, const struct capture *capture, uint64_t output,
                  struct queue *queue, enum survey_reason reason);
/* Returns when it wants its next step: UINT64_MAX once it is idle. */
uint64_t survey_step(struct survey *survey);
void survey_end(struct survey *survey);
