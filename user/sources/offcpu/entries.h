/* Waits on their way through an output's queue. The dispatch thread puts them. */
#pragma once

#include "abi/sources/offcpu.h"
#include "output/queue.h"

/* `event` is an RS_RECORD_WAIT. */
void wait_entry_put(struct queue *queue, uint64_t time, const struct rs_stack_event *event,
                    const struct user_stack *stack);
/* The window has closed, so the output need not remember its threads' totals. */
void wait_entry_put_reset(struct queue *queue, uint64_t time);
