/* What the files of PHP's table share. Each function runs where runtimes/runtime.h says. */
#pragma once

#include "runtimes/runtime.h"

/* With the file's own addresses. */
struct php_facts {
    struct rs_php layout;
    uint64_t cold_loop; /* an address in the part of execute_ex that is kept apart; or 0 */
};

struct php_state {
    /* The stack in hand was taken in the JIT's code, and its first PHP frame is still to come. */
    bool is_leaf_compiled;
};

static inline const struct php_facts *php_facts_of(struct runtime_file file)
{
    return file.finding->facts;
}

/* layout.c */
bool php_detect(const struct file_scan *scan, struct runtime_finding *finding);
/* By a build id, such as "API20220829,NTS". Sets only the offsets. */
int php_choose_layout(const char *build, const char *path, struct rs_php *layout,
                      struct error *problem);

/* loop.c */
void php_study_loop(const struct file_scan *scan, struct runtime_finding *finding);
void php_gather_loop(struct runtime_instance *instance, const struct process *process,
                     struct code_address *frames, size_t count);

/* functions.c */
void php_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time);
size_t php_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                      struct code_address *frames);
