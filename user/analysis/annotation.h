/*
 * One function's part of a profile, by line and by address. Code that was inlined into the function
 * counts as its own, at the line of the call. A stack counts once in each total, however deep its
 * recursion. Text is held as offsets for locations_text. One thread at a time.
 */
#pragma once

#include "analysis/profile.h"

/* In the profile's measure. */
struct annotation_weight {
    uint64_t self;
    uint64_t total;
    uint64_t samples; /* behind the total */
    size_t counted;   /* private: the last entry that it has, plus one */
};

struct annotation_line {
    size_t file;
    uint32_t line;     /* 0 if it is unknown */
    size_t function;   /* the name of the one that it is in */
    uint32_t location; /* any that has it */
    struct annotation_weight weight;
};

struct annotation_lines {
    ARRAY(struct annotation_line) heaviest_first;
};

/* An address inside a running or calling instruction. */
struct annotation_spot {
    uint32_t location;
    uint32_t depth; /* of the function, among the location's frames; not 0 if it is inlined */
    uint64_t function;
    uint64_t address;
    size_t callee; /* the name of the heaviest; 0 unless it outweighs the self time */
    uint64_t callee_value;
    struct annotation_weight weight;
};

/* One definition, with all the copies that the compiler made of it in a module. */
struct annotated {
    size_t name; /* without a suffix such as `.isra.0` */
    uint32_t module;
    enum trace_frame_kind kind;
    uint32_t start_line; /* 0 if it is unknown */
    uint64_t symbol; /* where the first native copy that is no part and not inlined starts, or 0 */
    size_t file;     /* of that copy */
    struct annotation_weight weight;
    struct annotation_lines lines;
    struct annotation_lines inlined_lines; /* the innermost, of what was inlined into it */
    ARRAY(struct annotation_spot) spots;   /* by function and address */
};

/* Zeroed is empty. */
struct annotation {
    ARRAY(struct annotated) functions; /* that share the name, heaviest first */
};

/* For a profile's `number_stack`, which annotation_init needs. The context is the locations. */
uint32_t annotation_number_stack(void *locations, uint64_t stack);

/*
 * Finds the functions with this label, with their inlined copies and their parts such as `.cold`.
 * The label may also be MODULE+0xSTART. There may be none. Returns 0 or -ENOMEM.
 */
int annotation_init(struct annotation *annotation, const struct profile *profile,
                    struct locations *locations, const char *label);
void annotation_deinit(struct annotation *annotation);

static inline void annotation_add_weight(struct annotation_weight *sum,
                                         const struct annotation_weight *more)
{
    sum->self += more->self;
    sum->total += more->total;
    sum->samples += more->samples;
}
