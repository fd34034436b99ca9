/*
 * The generated code of one process: how to step through it, and the modules that give its names.
 * Zeroed is not begun. The dispatch thread's.
 */
#pragma once

#include "abi/record.h"
#include "runtimes/code_pages.h"
#include "runtimes/runtime.h"

struct generated_code {
    struct runtime_instance *instance; /* borrowed: who generates it; NULL until it is begun */
    struct name_fetcher *fetcher;      /* NULL if the runtime's version is unknown */
    uint64_t jitdump;                  /* the serial of the one that the process maps, or 0 */
    bool follows_jitdump;
    enum runtime_stepping stepping;
    struct code_pages pages;
    struct map named_modules; /* by the mapped module and its bias */
    uint64_t replacements;    /* the fetcher's count, as of the last stack */
    uint64_t unmapped_at;     /* the latest that a stack event has told of */
};

/* Makes first contact. Never waits. Returns false if it is to be tried again with a later frame. */
bool generated_code_begin(struct generated_code *code, struct runtime_instance *instance,
                          struct runtime_file jitdump, pid_t tid);
/* Leaves it zeroed. Names that have come stay with the stacks that have them. */
void generated_code_deinit(struct generated_code *code);

void generated_code_begin_stack(struct generated_code *code, const struct rs_stack_event *event);
/* Lets go of the module's file, if names were being read from that. */
void generated_code_note_unmapped(struct generated_code *code, const struct module *module);
/* Drops modules if there are too many, and returns the bytes that it holds. */
size_t generated_code_sweep(struct generated_code *code);

/* The module that names the frame, borrowed until the next sweep. May change the address. */
struct module *generated_code_module(struct generated_code *code, struct generated_frame *frame);
