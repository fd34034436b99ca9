/*
 * What a profile for a compiler is made of: the CPU samples by stack, with source lines. Compilers
 * accept a profile that matches nothing in silence, so this also tells the user which code is
 * covered, and why the rest is not. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "export/export.h"

struct training_compiler {
    const char *needs_lines;    /* the rest of a sentence about a file that has no debug info */
    const char *needs_build_id; /* how to get one */
    /* NULL if the compiler can use this real function's frame; else the rest of such a sentence. */
    const char *(*refuse)(const struct location_module *module, const struct location_frame *frame);
};

struct training_amount {
    uint64_t samples;
    uint64_t weight;
};

struct training {
    ARRAY(struct training_amount)
    by_path; /* one for each of the locations' paths, as a whole stack */
};

/* Whether the format's stream must be opened with lines that are `for_compiler`. */
bool training_is_needed(const struct export_format *format);

/* Reads the job's stream to its end. Fails, with the job's error, if no sample can be used. */
int training_collect(struct training *training, struct export_job *job,
                     const struct training_compiler *compiler);
void training_deinit(struct training *training);
