/* Keeps what the walker's notes tell of V8's functions and code, and names frames by that. */
#pragma once

#include "abi/runtimes/node/layout.h"
#include "runtimes/runtime.h"

#define NODE_LANGUAGE "v8js"
#define NODE_ANONYMOUS "{anonymous}"

/* An instance's state: the tables of the code whose notes are coming in. The dispatch thread's. */
struct node_state {
    uint64_t id;
    uint64_t notes;
    bool lacks_part; /* so none of the tables but that of the functions counts */
    struct buffer tables[RS_NODE_TABLES];
};

void node_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time);
size_t node_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                       struct code_address *frames);
/* Frees the state's tables. */
void node_drop_tables(struct runtime_instance *instance);
