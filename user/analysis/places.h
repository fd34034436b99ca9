/*
 * The places in code that a trace's frames and stacks stand for, under indexes that last through
 * its resets. They are resolved when first asked for. Index 0 of each table is an empty entry, all
 * text is escaped, and any call may move the tables. One thread at a time.
 */
#pragma once

#include "analysis/names.h"
#include "symbols/lines.h"
#include "trace/allowance.h"
#include "trace/definitions.h"

/* Text is held as offsets for places_text. */
struct place_module {
    size_t path;
    size_t name;     /* the last part of the path */
    size_t build_id; /* hexadecimal */
    size_t go_build_id;
    enum lines_fault fault; /* with lines */
};

/* One function that is active at a location. */
struct place_frame {
    size_t label; /* as shown: `main`, `schedule_[k]`, `hash_[i]`, `xz+0x41f0` */
    size_t name;  /* the label without its suffix */
    size_t file;  /* "" and 0 without lines, or where there is no debug info */
    uint32_t line;
    bool inlined; /* into the frame before it */

    /* The rest is as in `struct source_frame`, and 0 without lines. */
    bool is_wrapper;
    uint8_t origin;
    uint32_t start_line;
};

/* What one frame of the trace resolves to. */
struct place_location {
    enum trace_frame_kind kind;
    uint32_t module;
    size_t language;   /* as in docs/trace-format.md */
    uint64_t function; /* where its function starts, as in docs/trace-format.md */
    uint64_t address;  /* inside the running or calling instruction */
    uint32_t first;    /* in `frames`: the real function, then each one inlined into the last */
    uint32_t count;    /* 1, without lines */
};

/* A stack. Path 0 is the empty one, and a parent always comes before its children. */
struct place_path {
    uint32_t parent;
    uint32_t location;
};

struct places {
    struct buffer text;
    ARRAY(struct place_module) modules;
    ARRAY(struct place_frame) frames;
    ARRAY(struct place_location) locations;
    ARRAY(struct place_path) paths;
    struct lines *lines;         /* NULL unless source lines are wanted */
    struct allowance *allowance; /* borrowed; NULL for no limits */
    bool failed;                 /* memory or the allowance ran out; what was returned since is 0 */

    /* The rest is private. */
    const struct trace_definitions *definitions;
    struct buffer scratch;
    struct map text_index;
    struct map module_index;
    struct map location_index;
    struct map path_index;
    uint64_t generation;
    ARRAY(uint32_t) location_of_frame;
    ARRAY(uint32_t) path_of_stack;
};

/* `lines` is NULL unless source lines are wanted. All are borrowed. */
int places_init(struct places *places, const struct trace_definitions *definitions,
                const struct lines_options *lines, struct allowance *allowance);
void places_deinit(struct places *places);

/* These take the ids of the record that was read last. */
uint32_t places_location(struct places *places, uint64_t frame);
uint32_t places_path(struct places *places, uint64_t stack);
/* Fills `locations`, which has room for TRACE_MAX_DEPTH, root first. Returns how many. */
size_t places_stack(struct places *places, uint64_t stack, uint32_t *locations);

/* How many locations a path has. */
static inline size_t places_depth(const struct places *places, uint32_t path)
{
    size_t depth = 0;
    for (; path; path = places->paths.items[path].parent)
        depth++;
    return depth;
}

/* The outermost location of a path. */
static inline const struct place_location *places_root(const struct places *places, uint32_t path)
{
    while (places->paths.items[path].parent)
        path = places->paths.items[path].parent;
    return &places->locations.items[places->paths.items[path].location];
}

/* For asking `lines` more about a location that has some. Valid until any other call. */
struct lines_query places_query(const struct places *places, const struct place_location *location);

/*
 * Whether some Go program has no start lines. Go refuses a profile only if no function at all has
 * one, and would otherwise misplace every call of that program in silence.
 */
bool places_lack_go_start_lines(const struct places *places);

/* For what is made of the places. Returns false, and fails them, if that is too much. */
static inline bool places_spend(struct places *places, enum allowance_meter meter, uint64_t amount)
{
    places->failed |= !allowance_spend(places->allowance, meter, amount);
    return !places->failed;
}

/* Keeps text that is already escaped, and returns its offset. */
size_t places_intern(struct places *places, const char *text);
/* The same for text as a record has it. */
size_t places_intern_raw(struct places *places, struct trace_bytes text);

static inline const char *places_text(const struct places *places, size_t offset)
{
    return (const char *)places->text.data + offset;
}
