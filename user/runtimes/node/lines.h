/*
 * Where the lines of V8's scripts end. V8 works that out only when it needs to, so a worker reads
 * each script's source once. The dispatch thread's.
 */
#pragma once

#include "runtimes/runtime.h"

struct node_script_place {
    uint64_t address; /* of the Script, which may have moved since; 0 for a builtin */
    uint32_t type;    /* a Script's instance type */
    uint32_t id;
    int32_t line_offset;
};

/* The line of a position in the script's source; 0 if it is unknown. May wait for a worker. */
uint32_t node_find_line(struct runtime_instance *instance, struct node_script_place script,
                        uint32_t position, uint64_t time);
