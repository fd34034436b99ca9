/*
 * Numbers stacks by the source lines of all their frames, so that a profile's entries can be split
 * by them and a line that calls gets the time of its callees. Frames that have no line are left
 * out, and a stack with none has the number 0. One thread at a time.
 */
#pragma once

#include "analysis/profile.h"

/* One line of one function. Site 0 is empty. */
struct line_site {
    uint32_t function; /* of the profile */
    uint32_t location; /* this and `frame` are the first at which it was seen, in the locations */
    uint32_t frame;
};

/* Path 0 is the empty one, and a parent always comes before its children. */
struct line_path {
    uint32_t parent;
    uint32_t site;
};

struct stack_lines {
    ARRAY(struct line_site) sites;
    ARRAY(struct line_path) paths; /* by a stack's number */
    bool failed;

    /* The rest is private. */
    struct locations *locations;
    struct profile_builder *builder;
    struct map site_index;
    struct map path_index;
    size_t frames_without;   /* how many of the locations' first frames are known to have no line */
    ARRAY(uint32_t) numbers; /* by the locations' path: its number, plus one */
};

/* Has the builder number its entries' stacks here, so `lines` must not move. All is borrowed. */
void stack_lines_init(struct stack_lines *lines, struct stream *stream,
                      struct profile_builder *builder, struct profile *profile);
void stack_lines_deinit(struct stack_lines *lines);
