/*
 * A trace's samples, added up by thread and by path of functions. Its memory follows the distinct
 * stacks, not the samples. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "analysis/tasks.h"
#include "analysis/timeline.h"

/* Text is held as offsets for profile_text. */
struct profile_function {
    size_t label;
    size_t module;
    size_t source; /* the module's path, if that is a source file */
    size_t file;   /* with lines: the first source file in which it was seen */
    size_t path;   /* this and `build_id` are of the first module in which it was seen */
    size_t build_id;
    size_t language;
    size_t place; /* with `parts_namesakes`: its module and first line, if that tells it apart */
    uint32_t first_line; /* with `parts_namesakes`, for a function of a source file */
    enum trace_frame_kind kind;
    bool inlined;
    bool is_library; /* of the system, a runtime or an installed package */
    bool is_unnamed; /* its label is only an address */
};

/* A path from a root. Node 0 is the empty path, and a parent always comes before its children. */
struct profile_node {
    uint32_t parent;
    uint32_t function;
    uint32_t depth; /* at most TRACE_MAX_DEPTH */
};

struct profile_thread {
    uint64_t pid;
    uint64_t tid;
    size_t name;      /* a renamed thread is another entry; equal names have equal offsets */
    size_t program;   /* the name of what its process then ran */
    uint32_t process; /* the entry with the cgroup that it ran in */
    struct stream_labels labels;
    struct stream_outside outside;
};

#define PROFILE_SITE_CALLERS 3

/* A place in a function. Line 0 of a profile is that of no stack. */
struct profile_line {
    size_t file; /* this and `number` are 0 if unknown */
    uint64_t number;
    uint32_t function;
    uint32_t call; /* for a wait: the library's function that blocks, or 0 */
    uint32_t callers[PROFILE_SITE_CALLERS]; /* for a wait: the nearest first, and then 0 */
};

struct profile_entry {
    uint32_t thread;
    uint32_t node;
    uint32_t line;   /* of a sample's leaf or a wait's site, or from `number_stack` */
    uint32_t column; /* of its samples' event */
    struct sums sums;
    double squares; /* of the samples' weights */
};

enum profile_waker {
    WAKER_INTERRUPT = -1,
    WAKER_UNKNOWN = -2,
};

/* The blocks of one thread at one node that one waker ended. */
struct profile_wakeup {
    uint32_t thread;
    uint32_t node;
    uint64_t pair; /* a key that those of the same two threads share */
    int64_t waker; /* a thread, or an enum profile_waker */
    uint64_t count;
    uint64_t blocked; /* nanoseconds */
};

struct profile {
    /* Set these before loading, for more than the sums. */
    bool by_line;             /* splits the entries by their lines */
    bool with_wait_sites;     /* does that for waits alone, as wait_site.h finds them */
    bool parts_namesakes;     /* a source file's functions of one name are several */
    bool with_wakeups;        /* fills `wakeups` */
    bool with_tasks;          /* fills `tasks` */
    bool with_heading;        /* the caller says itself what was left out as a repeat */
    struct timeline timeline; /* set its limits */
    /* In place of `by_line`: splits the entries by the number that this gives their whole stack. */
    uint32_t (*number_stack)(void *context, uint64_t stack);
    void *number_context;

    struct summary summary;
    struct buffer text;
    ARRAY(struct profile_function) functions;
    ARRAY(struct profile_node) nodes;
    ARRAY(struct stream_process) processes; /* with offsets for profile_text */
    ARRAY(struct profile_thread) threads;   /* as the stream numbers them; some have no entries */
    ARRAY(struct profile_line) lines;
    ARRAY(struct profile_entry) entries;
    ARRAY(struct profile_wakeup) wakeups;
    ARRAY(struct stream_label) labels; /* with offsets for profile_text */
    struct task_kinds tasks;
    struct measure_list
        measures;           /* all that are on offer; whole only with the filter's `all_measures` */
    size_t chosen;          /* the filter's measure, as an index in `measures` */
    struct measure measure; /* a copy of the chosen one */
    struct measure shown;   /* a copy of the one that has the shown event's weights */
    int measure_status;     /* as from choice_check */
    struct error measure_error;
    struct buffer omissions; /* as from choice_explain_omissions */
    struct buffer too_late;  /* a sentence, if the filter's range is after the trace's end */
};

int profile_load(struct profile *profile, struct trace_paths paths,
                 const struct profile_filter *filter, struct error *error);
void profile_deinit(struct profile *profile);

/*
 * What profile_load does, for a caller that reads the stream itself: create; add every event;
 * finish, which moves the stream's summary to the profile; destroy. Before it is finished, a
 * profile has only its text, functions and nodes. Errors are -ENOMEM.
 */
struct profile_builder;

int profile_builder_create(struct profile *profile, struct stream *stream,
                           struct profile_builder **result);
int profile_builder_add(struct profile_builder *builder, const struct stream_event *event);
/* The node of a stack of the event that was read last; 0 after a failure. */
uint32_t profile_builder_node(struct profile_builder *builder, uint64_t stack);
/* The function of a frame of a location, by their indexes in the stream's locations. */
uint32_t profile_builder_function(struct profile_builder *builder, uint32_t location,
                                  uint32_t frame);
/* Appends the entries so far to `other`, and starts them again. Not for use with a timeline. */
int profile_builder_move_entries(struct profile_builder *builder, struct profile *other);
/* Adds the processes, threads and labels that are new, as they are now. Finishing does that too. */
int profile_builder_name_threads(struct profile_builder *builder);
int profile_builder_finish(struct profile_builder *builder);
void profile_builder_destroy(struct profile_builder *builder);
/* For the builder: lists the measures of a stream that has ended, and later sets their totals. */
int profile_take_measures(struct profile *profile, const struct stream *stream);
void profile_add_up_measures(struct profile *profile);
/* For the builder: fills in `too_late`, once the summary is the profile's. */
int profile_check_range(struct profile *profile);
/* For the builder: gives each cell its part of its entry's running time, by its samples' weight. */
void profile_share_out_over_time(struct profile *profile);

static inline const char *profile_text(const struct profile *profile, size_t offset)
{
    return (const char *)profile->text.data + offset;
}

struct profile_amount {
    uint64_t value;
    uint64_t samples;
    double squares;
};

/* An entry's value in the profile's measure. */
static inline uint64_t profile_value(const struct profile *profile,
                                     const struct profile_entry *entry)
{
    return measure_value(&profile->measure, entry->column, &entry->sums);
}

/* Adds what an entry has of the profile's measure. */
void profile_add_amount(const struct profile *profile, const struct profile_entry *entry,
                        struct profile_amount *amount);

/* What each node has as a leaf, over all threads. The caller frees it. NULL if memory ran out. */
struct profile_amount *profile_sum_by_node(const struct profile *profile);

/* Whether any of its time was spent in a container other than the one that reads it. */
bool profile_has_containers(const struct profile *profile);

/* Warns of what is left out: repeats, other events, or the time in which waits were off. */
void profile_warn_of_omissions(const struct profile *profile);

/* If several events were sampled at once: appends the names of all measures but the chosen one. */
bool profile_put_other_measures(const struct profile *profile, struct buffer *out);

/* Why a measure might have a total of 0, in a sentence. */
const char *profile_explain_empty(const struct profile *profile, const struct measure *measure);
