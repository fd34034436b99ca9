/* What the parts of a profile's builder share. One thread at a time. */
#pragma once

#include "analysis/profile.h"

#define BUILDER_BATCH_SIZE 64

/* A thread's time on a CPU, under all its names. */
struct running {
    uint32_t thread;
    uint64_t time;
    uint64_t unsampled;      /* more time, in which no sample could show where it ran */
    uint64_t weight;         /* of its samples */
    struct stream_span span; /* from when it first ran to when it last did */
};

/* A sample that is not added yet. */
struct batched {
    uint64_t time;
    uint64_t weight;
    uint64_t wall_weight;
    uint32_t thread;
    uint32_t stack;
    uint32_t line;
    uint32_t column;
    uint32_t node;
    uint32_t entry;
};

/* Each map gives an index, plus one. */
struct profile_builder {
    struct profile *profile;
    struct stream *stream;
    struct map texts;
    struct map copies; /* by an offset of the locations' text: that of the profile's */
    struct map functions;
    struct map nodes;
    struct map lines;
    struct map wait_lines; /* by the locations' path */
    struct map entries;
    struct map wakeups;
    struct map running_by_thread;
    ARRAY(struct running) running;
    struct running discarded;          /* stands in after a failure */
    ARRAY(uint32_t) function_of_frame; /* by the locations' index; 0 if not yet looked at */
    ARRAY(uint32_t) node_of_path;      /* by the locations' index */
    ARRAY(uint32_t) node_of_stack;     /* by the trace's id, until its next reset */
    ARRAY(bool) is_known; /* whether that has the stack; small enough to stay in the cache */
    uint64_t generation;
    struct batched batch[BUILDER_BATCH_SIZE];
    size_t batch_size;
    bool failed;
};

/* In builder_stacks.c. Each result is 0 after a failure. */
size_t builder_intern_text(struct profile_builder *builder, const char *text);
/* Takes an offset of the locations' text. */
size_t builder_copy_text(struct profile_builder *builder, size_t offset);
/* Fills in `node_of_stack`, which must have room for the stack. */
void builder_resolve_stack(struct profile_builder *builder, uint64_t stack);
/* A child of `parent` that stands for a state, not for code. */
uint32_t builder_state_node(struct profile_builder *builder, uint32_t parent, const char *label,
                            enum trace_frame_kind kind);
/* The `line` of an entry at a stack: for a sample, if the profile splits those; and for a block. */
uint32_t builder_line_of_sample(struct profile_builder *builder, uint64_t stack);
uint32_t builder_line_of_wait(struct profile_builder *builder, uint64_t stack);
/* At the end: gives each function of a source file as much of its place as tells it from others. */
void builder_name_source_files(struct profile_builder *builder);
