/*
 * Turns the words of Python frames into code addresses. Each source file is a module, which all
 * processes share and which keeps its functions' names for as long as any stack refers to it.
 *
 * Both structs start zeroed, and the owner sets `shared`. One thread at a time; the modules may be
 * used from any.
 */
#pragma once

#include "abi/frames.h"
#include "base/cursor.h"
#include "model/module.h"
#include "runtimes/shared.h"

struct python_sources {
    struct runtime_shared *shared; /* borrowed */
    struct map modules;            /* by a hash of the path */
};

/* Of one process. */
struct python_codes {
    struct map by_id;
    size_t charged;
};

void python_sources_deinit(struct python_sources *sources);
void python_sources_sweep(struct python_sources *sources);

/* Takes records of struct rs_python_code, back to back. */
void python_codes_add(struct python_codes *codes, struct python_sources *sources, struct cursor in,
                      uint64_t time);
/* Forgets code that was last used before this time. */
void python_codes_forget(struct python_codes *codes, struct python_sources *sources,
                         uint64_t before);

/* Returns a borrowed module; or NULL for a frame that Python's own tracebacks leave out. */
struct module *python_codes_place(struct python_codes *codes, struct python_sources *sources,
                                  const uint64_t *frame, uint64_t time, uint64_t *address);

/* The line of an instruction, by the table of Python 3.11 and later; `first` if it has none. */
uint32_t python_find_line(struct cursor table, uint32_t first, uint32_t instruction);
