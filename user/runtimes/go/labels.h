/* Go's pprof labels, from its walker's notes to a stack. The dispatch thread's. */
#pragma once

#include "runtimes/runtime.h"

/* An instance's state: the set that was used last. */
struct go_labels {
    uint64_t id;
    struct task_labels *last; /* a reference; NULL if there is none */
};

/* These two are the table's. */
void go_labels_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time);
void go_labels_detach(struct runtime_instance *instance);

/* NULL if no note has told of this id. The result lasts until the next call. */
struct task_labels *go_labels_find(struct runtime_instance *instance, uint64_t id, uint64_t time);
