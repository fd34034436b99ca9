/*
 * A Go program's unwind data. unwind.c goes through its functions, and each architecture's rows.c
 * reads their frames. The cfi owns what is made. One thread at a time.
 */
#pragma once

#include "base/buffer.h"
#include "runtimes/go/table.h"
#include "unwind/cfi.h"

/* Fills the CFI_EXTRA section and lists the functions that the cfi's range needs. */
int go_add_rows(struct cfi *cfi, const struct elf_file *file, const struct go_table *table);

/* As cfi_visit_rows. `row` has the function's start, and no rules. */
void go_visit_rows(const struct cfi *cfi, const struct cfi_function *function, struct cfi_row *row,
                   bool (*visit)(void *context, const struct cfi_row *row), void *context);

struct go_builder {
    struct cfi *cfi;
    const struct elf_file *file;
    struct buffer section;
    size_t scanned;   /* bytes of depths */
    size_t code_size; /* of the assembly that was read an instruction at a time */
};

/* What a function's stack depths say. */
struct go_frame {
    struct cursor depths; /* from its first depth to its last or beyond */
    size_t depths_size;   /* how much of that is its own */
    uint64_t size;        /* of the code that they cover */
    bool has_frame;
    uint64_t frame_from; /* the first offset past 0 at which a depth other than 0 starts, or 0 */
};

/* The architecture's part of go_add_rows. It may leave the function out. */
int go_add_function(struct go_builder *builder, const struct go_function *function,
                    const struct go_frame *frame);

/* Lists the function. In the section it has `head`, which is the architecture's, and its depths. */
int go_list_function(struct go_builder *builder, const struct go_function *function,
                     const struct go_frame *frame, const uint8_t *head, size_t head_size);

/* Whether it is runtime.NAME. */
bool go_is_named(const struct go_function *function, const char *name);
