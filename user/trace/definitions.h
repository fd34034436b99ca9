/*
 * The strings, modules, frames and stacks that a trace has defined so far, by id.
 *
 * Every id in here, and in a record that trace_definitions_apply accepted, is valid; id 0 is an
 * empty entry in each table. All text is escaped, and safe to print. One thread at a time.
 */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "trace/records.h"

/* Deeper than any stack that a recorder writes. */
#define TRACE_MAX_DEPTH 4096

struct trace_module_entry {
    size_t path;     /* these are offsets for trace_definitions_text */
    size_t raw_path; /* the one text that is not escaped: for opening, never for showing */
    size_t name;     /* the last part of the path */
    size_t build_id;
    size_t go_build_id;
};

struct trace_node {
    uint32_t parent;
    uint32_t frame;
    uint32_t depth;
    uint32_t root; /* the outermost frame */
};

struct trace_definitions {
    uint64_t generation; /* changes when the ids start again */
    struct buffer text;
    ARRAY(size_t) strings;
    ARRAY(struct trace_module_entry) modules;
    ARRAY(struct trace_frame) frames;
    ARRAY(struct trace_node) stacks;
};

int trace_definitions_reset(struct trace_definitions *definitions);
void trace_definitions_deinit(struct trace_definitions *definitions);

/* Adds a definition, or checks another record's ids. Returns -EBADMSG for an id not yet defined. */
int trace_definitions_apply(struct trace_definitions *definitions,
                            const struct trace_record *record);

static inline size_t trace_definitions_bytes(const struct trace_definitions *definitions)
{
    return definitions->text.size + definitions->strings.count * sizeof(size_t) +
           definitions->modules.count * sizeof(struct trace_module_entry) +
           definitions->frames.count * sizeof(struct trace_frame) +
           definitions->stacks.count * sizeof(struct trace_node);
}

/* Of one type of definition, with id 0. So it is also the next id. */
uint64_t trace_definitions_count(const struct trace_definitions *definitions, enum trace_type type);

/* Where an event has the id of a task's kind, and that of a stack. Either may be NULL. */
struct trace_references {
    uint64_t *kind;
    uint64_t *stack;
};

static inline struct trace_references trace_references_of(const struct trace_record *record)
{
    struct trace_record *own = (struct trace_record *)record;
    switch (record->type) {
    case TRACE_SAMPLE:
        return (struct trace_references){&own->sample.task_kind, &own->sample.stack};
    case TRACE_WAIT:
        return (struct trace_references){NULL, &own->wait.stack};
    case TRACE_SNAPSHOT_THREAD:
        return (struct trace_references){NULL, &own->snapshot_thread.stack};
    case TRACE_TASK:
        return (struct trace_references){&own->task.kind, NULL};
    case TRACE_TASK_SPAN:
        return (struct trace_references){&own->task_span.kind, &own->task_span.stack};
    case TRACE_TASK_END:
        return (struct trace_references){&own->task_end.kind, NULL};
    case TRACE_SNAPSHOT_TASK:
        return (struct trace_references){&own->snapshot_task.kind, &own->snapshot_task.stack};
    default:
        return (struct trace_references){0};
    }
}

static inline const char *trace_definitions_text(const struct trace_definitions *definitions,
                                                 size_t offset)
{
    return (const char *)definitions->text.data + offset;
}

/*
 * Flame graph tools drop a frame whose name starts with `(`. So the name that `text` has from
 * `start` on gets braces there, as in `{anonymous namespace}::parse`.
 */
void trace_brace_name(struct buffer *text, size_t start);
/* Appends a frame's label without its suffix. */
void trace_frame_name(const struct trace_definitions *definitions, uint32_t frame,
                      struct buffer *out);
/* What ends the label of a frame of this kind, unless it is inlined. */
const char *trace_kind_suffix(uint64_t kind);
/* Appends a frame's name as users see it, such as `main`, `schedule_[k]` or `xz+0x41f0`. */
void trace_frame_label(const struct trace_definitions *definitions, uint32_t frame,
                       struct buffer *out);

const struct trace_frame *trace_stack_root(const struct trace_definitions *definitions,
                                           uint64_t stack);
/* Fills `frames`, which has room for TRACE_MAX_DEPTH, root first. Returns how many. */
size_t trace_stack_frames(const struct trace_definitions *definitions, uint64_t stack,
                          uint32_t *frames);
