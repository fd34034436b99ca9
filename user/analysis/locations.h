/*
 * The code locations that a trace's frames and stacks stand for, under indexes that last through
 * its resets. They are resolved when first asked for. Index 0 of each table is an empty entry, all
 * text is escaped, and any call may move the tables. One thread at a time.
 */
#pragma once

#include "analysis/frames.h"
#include "analysis/names.h"
#include "analysis/regions.h"
#include "symbols/lines.h"
#include "trace/definitions.h"
#include "trace/read_limits.h"

/* Text is held as offsets for locations_text. */
struct location_module {
    size_t path;
    size_t name;     /* the last part of the path */
    size_t build_id; /* hexadecimal */
    size_t go_build_id;
    enum lines_fault fault;            /* with lines */
    const struct extra_format *format; /* of its frames that are SOURCE_EXTRA_TABLE */
};

/* One function that is active at a location. */
struct location_frame {
    size_t label; /* as shown: `main`, `schedule_[k]`, `hash_[i]`, `xz+0x41f0` */
    size_t name;  /* the label without its suffix */
    size_t file;  /* "" and 0 where neither the trace nor debug info has them */
    uint32_t line;
    bool inlined;    /* into the frame before it */
    bool is_unnamed; /* its label is only an address */

    /* The rest is as in `struct source_frame`, and 0 without lines. */
    bool is_wrapper;
    uint8_t origin;
    uint32_t start_line;
    bool is_folded; /* several functions share the code, and the lines are those of any one */
};

/* What one frame of the trace resolves to, with the native ones that are inlined into it. */
struct location {
    enum trace_frame_kind kind;
    uint32_t module;
    size_t language;   /* as in docs/trace-format.md */
    uint64_t function; /* where its function starts, as in docs/trace-format.md */
    uint64_t address;  /* inside the running or calling instruction */
    uint32_t first;    /* in `frames`: the real function, then each one inlined into the last */
    uint32_t count;    /* 1, unless the trace or the lines have inlined functions */
};

/* A stack. Path 0 is the empty one, and a parent always comes before its children. */
struct location_path {
    uint32_t parent;
    uint32_t location;
};

struct location_names {
    size_t name;
    size_t label;
};

struct locations {
    struct buffer text;
    ARRAY(struct location_module) modules;
    ARRAY(struct location_frame) frames;
    ARRAY(struct location) all;
    ARRAY(struct location_path) paths;
    struct lines *lines;        /* NULL unless source lines are wanted */
    struct read_limits *limits; /* borrowed; NULL for no limits */
    struct regions regions;     /* the caller tells it of mappings */
    bool marks_inlined;         /* as in profile_filter; the caller sets it */
    enum frames_shown shown;    /* by paths; the caller sets it */
    bool failed;                /* memory ran out; what was returned since is 0 */

    /* The rest is private. */
    const struct trace_definitions *definitions;
    struct buffer scratch;
    struct map text_index;
    struct map module_index;
    struct map location_index;
    struct map path_index;
    uint64_t generation;
    struct map named_frames; /* by a name's id and a frame's kind: an index in `names`, plus one */
    ARRAY(struct location_names) names;
    ARRAY(uint32_t) location_of_frame;
    ARRAY(uint32_t) path_of_stack;
    ARRAY(uint32_t) shown_of_path; /* what is left of it, unless all frames are shown */
};

/* `lines` is NULL unless source lines are wanted. All are borrowed. */
int locations_init(struct locations *locations, const struct trace_definitions *definitions,
                   const struct lines_options *lines, struct read_limits *limits);
void locations_deinit(struct locations *locations);

/* These take the ids of the record that was read last. */
/* The location that a stack ends in. */
uint32_t locations_of_leaf(struct locations *locations, uint64_t stack);
/* A stack's path, with only the frames that are shown. */
uint32_t locations_path(struct locations *locations, uint64_t stack);

/*
 * For a caller that keeps a number for each stack id in `known`: fills `pending`, which has room
 * for TRACE_MAX_DEPTH, with `stack` and its callers up to the first that has one. Returns how many.
 */
size_t locations_unknown(const struct locations *locations, uint64_t stack, const uint32_t *known,
                         uint32_t *pending);
/* What is left of a stack without the location that it ends in. */
uint32_t locations_callers(const struct locations *locations, uint32_t stack);

/* How many locations a path has. */
static inline size_t locations_depth(const struct locations *locations, uint32_t path)
{
    size_t depth = 0;
    for (; path; path = locations->paths.items[path].parent)
        depth++;
    return depth;
}

/* The outermost location of a path. */
static inline const struct location *locations_root(const struct locations *locations,
                                                    uint32_t path)
{
    while (locations->paths.items[path].parent)
        path = locations->paths.items[path].parent;
    return &locations->all.items[locations->paths.items[path].location];
}

/* As lines_find, but what it costs is not counted against the limits. */
int locations_find_lines(const struct locations *locations, const struct lines_query *query,
                         const struct source_frame **frames);
/* For asking `lines` more about a location that has some. Valid until any other call. */
struct lines_query locations_query(const struct locations *locations,
                                   const struct location *location);

/* Keeps text that is already escaped, and returns its offset. */
size_t locations_intern(struct locations *locations, const char *text);
/* Escapes and keeps text as a record has it, and returns its offset. */
size_t locations_intern_raw(struct locations *locations, struct trace_bytes text);

static inline const char *locations_text(const struct locations *locations, size_t offset)
{
    return (const char *)locations->text.data + offset;
}
