/*
 * The .NET methods that one process's stacks have been in. A worker finds each once, together with
 * its code if a stack ends in it, so a stack of known methods needs no I/O. The dispatch thread's.
 */
#pragma once

#include "runtimes/dotnet/method_search.h"
#include "runtimes/lesson.h"

/* The most reads of the process's memory, for one stack, in search of new methods. */
#define METHOD_READS_A_STACK 4096

struct known_method {
    uint64_t start; /* as in `method` */
    struct dotnet_method method;
    struct method_code *code; /* owned; NULL until a stack has ended in the method */
    uint64_t taught_at;       /* when BPF last got rules for it; or 0 */
};

struct dotnet_methods {
    struct workers *workers;       /* borrowed, as is `target` */
    struct runtime_target *target; /* its owner opens it */
    struct method_layout layout;
    unsigned reads;                   /* the owner zeroes it for each stack */
    ARRAY(struct known_method) known; /* sorted */
    size_t code_bytes;
    struct method_job *overdue; /* no other job is started until this one has run */
};

void dotnet_methods_init(struct dotnet_methods *methods, struct workers *workers,
                         struct runtime_target *target, struct method_layout layout);
void dotnet_methods_deinit(struct dotnet_methods *methods);
/* For when code may have been replaced. */
void dotnet_methods_forget(struct dotnet_methods *methods);
size_t dotnet_methods_bytes(const struct dotnet_methods *methods);

/* NULL if it cannot be read now, or the stack's reads are used up. Valid until the next call. */
const struct dotnet_method *dotnet_methods_find(struct dotnet_methods *methods,
                                                struct generated_frame frame);
/* As a runtime's `step`. */
bool dotnet_methods_find_row(struct dotnet_methods *methods, struct generated_frame frame,
                             bool interrupted, struct cfi_row *row);
/* As a runtime's `teach`. */
bool dotnet_methods_teach(struct dotnet_methods *methods, struct generated_frame frame,
                          bool interrupted, struct code_lesson *lesson);
