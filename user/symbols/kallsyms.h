/*
 * Names of kernel code: the kernel proper, modules and BPF programs. The kernel is asked for each
 * address, since reading its whole list takes a tenth of a second and megabytes. Any thread.
 */
#pragma once

#include "base/buffer.h"

struct kernel_module {
    const char *name;
    uint64_t size;
};

struct kernel_name {
    uint64_t start;
    char module[64]; /* "[kernel]", "[bpf]" or a module's name in brackets */
};

struct kallsyms_source {
    void *context;
    /* Gives "NAME+0xOFFSET/0xSIZE [MODULE]", as printk's %pS does. One call at a time. */
    const char *(*describe)(void *context, uint64_t address);
};

struct kallsyms;

/* `procfs` is borrowed. */
int kallsyms_create(int procfs, struct kallsyms_source source, struct kallsyms **result);
void kallsyms_destroy(struct kallsyms *kallsyms);

/* For code that may be gone before it is named, such as a BPF program. Never waits for a lookup. */
void kallsyms_add(struct kallsyms *kallsyms, uint64_t start, uint64_t end, const char *name);

/* Appends the function's name and returns true if it is known. Warns once if names are hidden. */
bool kallsyms_find(struct kallsyms *kallsyms, uint64_t address, struct kernel_name *found,
                   struct buffer *name);

/* How many frames of a stack, from its leaf, are a BPF program's and its tracepoint's. */
size_t kallsyms_count_tracer_frames(struct kallsyms *kallsyms, const uint64_t *frames,
                                    size_t count);

/* Whether this process is shown the kernel's addresses. If not, no name is asked for. */
bool kallsyms_visible(int procfs);

/*
 * Takes the next line from the text of /proc/modules, which it changes. Returns false at the end.
 */
bool kallsyms_next_module(char **text, struct kernel_module *module);
