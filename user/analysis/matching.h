/*
 * Says which functions of two profiles are the same. Names match whatever their modules, since two
 * builds often have different file names; but a name that is in several source files goes by those.
 * An address matches only in the same build. What cannot be matched is joined, on both sides, into
 * one function for each module: `[unmatched in app]`. That is the frames with no name, and the
 * named ones that the other side may have among those. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "analysis/side.h"

/* Text is held as offsets for matching_text. */
struct matched_function {
    size_t label;
    size_t module;
    enum trace_frame_kind kind;
    bool is_joined; /* it stands for what cannot be matched */
};

struct matching {
    struct buffer text;
    ARRAY(struct matched_function) functions; /* 0 stands for the empty stack */
    uint32_t *function_of[2];                 /* by each side's own index */
};

/* `sides` are before and after. Fails with -ENOMEM; call matching_deinit then too. */
int matching_init(struct matching *matching, const struct side sides[2]);
void matching_deinit(struct matching *matching);

static inline const char *matching_text(const struct matching *matching, size_t offset)
{
    return (const char *)matching->text.data + offset;
}
