/* What dispatch.c and dispatch_services.c share. The dispatch thread's. */
#pragma once

#include "engine/process_table.h"

struct dispatch {
    struct engine *engine;
    struct routes routes;
    uint32_t source; /* where in the merge the item in hand came from: for a ring, its CPU */
    struct binary_cache binaries;
    struct tables tables;
    struct stack_pages pages;
    struct process_table processes;
    struct runtimes *runtimes; /* NULL if they are to be left alone */
    struct user_stack stack;
};
