/* Perl 5: what its file says, and the names of its frames. The table says where each part runs. */
#pragma once

#include "runtimes/runtime.h"

struct perl_facts {
    struct rs_perl layout;            /* with the file's own addresses */
    struct elf_export debug_loop;     /* a build for debugging runs it in place of the finding's */
    struct elf_export sub_callers[3]; /* the functions through which an op itself calls a sub */
    bool has_static_callbacks; /* XS code that runs blocks in the loop is linked into the file */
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
