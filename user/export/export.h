/*
 * The formats that a trace can be written in: one file each, and one line in EACH_FORMAT. A
 * format's function takes events from export_next for as long as it wants them, and writes to
 * `out`; the caller checks `out` for errors. One thread at a time.
 */
#pragma once

#include <stdio.h>

#include "analysis/changes.h"
#include "analysis/profile.h"
#include "analysis/programs.h"
#include "base/budget.h"

struct export_label {
    const char *key;
    const char *value;
};

/* Who a pprof or OTLP profile is for, which decides its labels and the names of its types. */
enum export_audience {
    EXPORT_FILE,
    EXPORT_SERVED,  /* over HTTP, to a person or a scraper */
    EXPORT_SCRAPED, /* by a scraper that is known to hand it to Pyroscope */
    EXPORT_PUSHED,
};

/* Zeroed is safe to pass on. */
struct export_options {
    bool arguments; /* of commands, which can hold passwords; else only programs are named */
    bool source;    /* the page has the text around the lines that ran */
    const char *const *source_folders; /* borrowed; as in source_text_options */
    size_t source_folder_count;

    /* The rest is what a store of profiles may ask for. Only formats `for_stores` heed it. */
    enum export_audience audience;
    const struct export_label *labels; /* borrowed; the keys differ, and replace our own */
    size_t label_count;
    /* 0 for no limit. What is cut keeps its value, under a `[truncated]` frame. */
    size_t max_depth;
    size_t max_samples;
    size_t max_size;            /* of pprof, uncompressed */
    bool one_measure;           /* only the job's, under a name that has no `-` */
    bool needs_measure_at_once; /* does not wait for a change of settings to bring it */
};

/* The caller sets `stream`, `error`, `options` and `budget`, and zeroes the rest. */
struct export_job {
    struct stream *stream;         /* borrowed; its filter names the measure */
    const struct measure *measure; /* the stream's; once that is read, one of the profile's */
    struct error *error;
    struct export_options options;
    struct budget *budget; /* shared with other jobs, or NULL. Past it, a job fails with -E2BIG */
    size_t charged;
    size_t format_bytes;    /* what the format holds besides the profile, to be charged with it */
    unsigned shortages;     /* their count when it began */
    struct profile profile; /* of the events read; whole once export_next has returned 0 */
    struct profile_builder *builder;
    struct programs programs;
    bool has_measure; /* the trace was found to declare it */
    bool read_failed; /* and `error` says why */
};

struct export_format {
    const char *name;
    const char *endings[3]; /* of file names */
    bool binary;
    bool for_stores;
    int (*write)(struct export_job *job, FILE *out);
};

/* NULL, and an error that lists the known ones, if there is no such format. */
const struct export_format *export_find_format(const char *name, struct error *error);
/* As export_find_format, by how a file's name ends. */
const struct export_format *export_format_of_file(const char *path, struct error *error);

/* Runs the format's function, and fills in the job's error if it fails. */
int export_write(const struct export_format *format, struct export_job *job, FILE *out);
/*
 * What export_write does before and after that function, for a caller that reads the job itself.
 * export_end takes the status so far, even that of export_begin, and returns the final one.
 */
int export_begin(struct export_job *job);
int export_end(struct export_job *job, int status);
void export_job_deinit(struct export_job *job);

/* Returns 1 and an event, or 0 at the end, or an error. Do not call it again after those. */
int export_next(struct export_job *job, struct stream_event *event);
/* For formats that need only the profile. */
int export_read_all(struct export_job *job);

/* Appends a recording's target, which is escaped, with as much of a command as the job may show. */
void export_put_target(const struct export_job *job, const char *target, struct buffer *out);

/* Whether a format that can hold several measures should have this one. Call after reading. */
bool export_has_measure(const struct export_job *job, const struct measure *measure);

/* Some stores make each `.` in a key a `_`, so those two are the same. */
bool export_is_same_key(const char *left, const char *right);
/* The value that the job's options give a key, or NULL. */
const char *export_label_value(const struct export_job *job, const char *key);

/* Whether a store will make a series of each set of labels. */
static inline bool export_is_for_series(const struct export_job *job)
{
    return job->options.audience == EXPORT_SCRAPED || job->options.audience == EXPORT_PUSHED;
}

/* Appends the measure's type name, with `dash` for each `-`. */
void export_put_type_name(const struct measure *measure, char dash, struct buffer *out);

/* The function, its name, whether it is binary, whether it is for stores, and its endings. */
#define EACH_FORMAT(X)                                                                       \
    X(export_folded, "folded", false, false, ".folded", ".collapsed")                        \
    X(export_html, "html", false, false, ".html", ".htm")                                    \
    X(export_pprof, "pprof", true, true, ".pb.gz", ".pprof")                                 \
    X(export_perfetto, "perfetto", true, false, ".pftrace", ".perfetto-trace", ".perfetto")  \
    X(export_perf_script, "perf-script", false, false, ".perf", ".perf-script", ".perf.txt") \
    X(export_go_pgo, "go-pgo", true, false, ".pgo")                                          \
    X(export_llvm_sample, "llvm-sample", false, false, ".afdo")                              \
    X(export_otlp, "otlp", true, true, ".otlp")

#define FORMAT_DECLARATION(write, ...) int write(struct export_job *job, FILE *out);
EACH_FORMAT(FORMAT_DECLARATION)

/* A page with a red and blue flame graph of how each path changed. Fails with -ENOMEM. */
int export_html_diff(const struct side sides[2], const struct changes *changes,
                     const struct export_options *options, FILE *out);
