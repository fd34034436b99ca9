/* News of async tasks on its way through an output's queue. The dispatch thread puts it. */
#pragma once

#include "async/model.h"
#include "output/queue.h"

/* Takes its own references to the names. */
void task_entry_put(struct queue *queue, uint64_t time, const struct task_news *news,
                    enum queue_priority priority);
