/* What the files of CRuby's table share. No state. */
#pragma once

#include "runtimes/runtime.h"

/* The native functions that run Ruby's frames, at the file's own addresses. */
struct ruby_functions {
    struct address_range exec;      /* rb_vm_exec: one call for each group of frames */
    struct address_range exec_cold; /* what the compiler has moved out of it; may be empty */
    struct address_range core;      /* vm_exec_core, the loop over instructions */
};

struct ruby_facts {
    struct rs_ruby layout; /* without the file's bias */
    struct ruby_functions functions;
};

extern const struct runtime ruby_runtime;

/* On a worker. */
bool ruby_detect(const struct file_scan *scan, struct runtime_finding *finding);
bool ruby_find_functions(const struct file_scan *scan, struct ruby_functions *functions);
/* Where a release such as "3.4.1" keeps things, without addresses; or NULL. */
const struct rs_ruby *ruby_layout_of(const char *version);

/* On the dispatch thread. */
void ruby_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time);
size_t ruby_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                       struct code_address *frames);
