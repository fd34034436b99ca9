/*
 * Names of kernel code: the kernel proper, modules and BPF programs. The list is read at the first
 * lookup, and again when an address turns up in a module loaded since. Any thread.
 */
#pragma once

#include "base/budget.h"
#include "base/buffer.h"

struct kernel_module {
    const char *name;
    uint64_t start; /* 0 if addresses are hidden */
    uint64_t size;
};

struct kernel_name {
    uint64_t start;
    char module[64]; /* "[kernel]", "[bpf]" or a module's name in brackets */
};

struct kallsyms;

/* `procfs` is borrowed. */
int kallsyms_create(int procfs, struct budget *budget, struct kallsyms **result);
void kallsyms_destroy(struct kallsyms *kallsyms);

/* For code that appears while recording, such as a BPF program. Never waits for a lookup. */
void kallsyms_add(struct kallsyms *kallsyms, uint64_t start, uint64_t end, const char *name);

/* Appends the function's name and returns true if it is known. Warns once if names are hidden. */
bool kallsyms_find(struct kallsyms *kallsyms, uint64_t address, struct kernel_name *found,
                   struct buffer *name);

/* Whether this process is shown the kernel's addresses. */
bool kallsyms_visible(int procfs);

/* Takes the next line from the text of /proc/modules, which it changes. Returns false at the end.
 */
bool kallsyms_next_module(char **text, struct kernel_module *module);
