/*
 * Steps through YJIT's code, which has no unwind data. All of it runs in one native frame, however
 * many of Ruby's frames that has. Zeroed is empty. The dispatch thread's.
 */
#pragma once

#include "runtimes/code_pages.h"
#include "runtimes/runtime.h"
#include "unwind/flow/flow.h"

#define YJIT_PAGE 4096

struct yjit {
    struct code_pages pages;
    uint64_t start; /* of its code, once that has been recognised */
};

/* False leaves the frame to the common ways through generated code. */
bool yjit_step(struct yjit *yjit, struct runtime_instance *instance, struct generated_frame frame,
               bool interrupted, struct cfi_row *row);

/* The architecture's part. */

/* Whether generated code with this first page is YJIT's, and needs yjit_find_row. */
bool yjit_starts_with(struct cursor code);
/* The row's range is code that is known to share it, and may be empty. */
bool yjit_find_row(const struct flow_code *code, uint64_t pc, bool interrupted,
                   struct cfi_row *row);
