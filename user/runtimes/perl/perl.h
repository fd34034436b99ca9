/* Perl 5: what its file says, and the names of its frames. The table says where each part runs. */
#pragma once

#include "runtimes/runtime.h"

struct perl_facts {
    struct rs_perl layout; /* with the file's own addresses */
    /* The loop that a build for debugging uses in place of the finding's. */
    uint64_t debug_loop_start;
    uint64_t debug_loop_end;
};

extern const struct runtime perl_runtime;

/* Where an interpreter of release 5.`minor` keeps things, without any address. False if unknown. */
bool perl_layout_of_version(unsigned minor, struct rs_perl *layout);
bool perl_detect(const struct file_scan *scan, struct runtime_finding *finding);
/* With the addresses of the file's process. */
struct rs_perl perl_layout(struct runtime_file file);

void perl_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time);
size_t perl_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                       struct code_address *frames);
