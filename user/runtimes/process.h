/*
 * A runtime process: one program in one process that has an interpreter or generated code, with an
 * instance of each of its runtimes. The dispatch thread's.
 */
#pragma once

#include "kernel/kernel.h"
#include "runtimes/detect.h"
#include "runtimes/generated.h"

/* What the runtime processes of one recorder share. */
struct runtime_host {
    struct runtime_shared *shared;
    struct kernel *kernel; /* may be NULL */
    struct source_files sources;
};

struct attached_runtime {
    struct runtime_instance instance; /* with a reference to its file's module */
    struct attached_runtime *next;
    bool has_frames; /* in the stack in hand */
};

struct runtime_process {
    struct runtime_host *host;
    pid_t pid;
    uint64_t image;         /* as in rs_stack_event; 0 if it had ended before it was met */
    uint64_t asked_at;      /* when the kernel was asked for the image; 0 if a record gave it */
    uint64_t seen_at;       /* the time of its latest stack */
    uint64_t ended_at;      /* 0 while the program runs */
    uint64_t configured_at; /* when BPF learnt of its runtimes; 0 if never; UINT64_MAX if refused */
    size_t charged;
    struct attached_runtime *attached; /* a list */
    struct generated_code generated;
};

/* NULL without memory. */
struct runtime_process *runtime_process_create(struct runtime_host *host, pid_t pid,
                                               uint64_t image);
void runtime_process_destroy(struct runtime_process *process);

/* Finds or makes the instance, and gives it the file if it has none. NULL without memory. */
struct attached_runtime *runtime_process_attach(struct runtime_process *process,
                                                const struct runtime *runtime,
                                                struct runtime_file file);
/* Attaches the runtimes that have a walker, and tells BPF if there is anything new. */
void runtime_process_attach_walked(struct runtime_process *process,
                                   const struct runtime_files *files);
/* The runtime that steps through the generated code at this address, or NULL. May wait. */
struct runtime_instance *runtime_process_find_stepper(struct runtime_process *process,
                                                      uint64_t address);
/* Detaches the runtimes whose files are not among these mappings. */
void runtime_process_confirm(struct runtime_process *process, const struct mapping *mappings,
                             size_t count);
void runtime_process_note_unmapped(struct runtime_process *process, const struct module *module);

/* Whether a child that was forked at this time needs runtime_process_inherit. */
bool runtime_process_must_hand_on(const struct runtime_process *parent, uint64_t time);
void runtime_process_inherit(struct runtime_process *child, const struct runtime_process *parent);

void runtime_process_sweep(struct runtime_process *process, uint64_t now);
