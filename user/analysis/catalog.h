/*
 * The traces that several files and folders stand for, in order of time and on one clock. Each is
 * opened only for its first chunk and its footer, unless it is compressed or has no footer. Zeroed
 * is empty. One thread at a time.
 */
#pragma once

#include "analysis/clock_map.h"
#include "trace/reader.h"

/* Files, and folders of traces. One path alone may be a pipe, or "-". Borrowed. */
struct trace_paths {
    const char *const *items;
    size_t count;
    struct read_limits *limits; /* for all of them together; NULL for no limits */
};

#define TRACE_PATH(path) ((struct trace_paths){(const char *const[]){path}, 1, NULL})

struct catalog_file {
    char *path;
    bool named;          /* by the user, and not found in a folder */
    bool left_out;       /* since it is a copy of another */
    bool overlaps;       /* another, in time */
    bool closed;         /* so `totals` holds */
    bool is_unfinished;  /* a file in a folder that its daemon has not closed */
    bool was_read_whole; /* so that `clock_steps` is sure */
    bool clock_steps;
    bool off_cpu;
    bool async;
    uint32_t boot;  /* the same for files of one boot and PID namespace; 0 for the first file's */
    uint64_t shift; /* added to its times, modulo 2^64, gives those of the first file's clock */
    uint64_t start; /* `start` and `end` are on the first file's clock */
    uint64_t end;
    uint64_t utc_offset; /* at its start, for its own times; 0 if unknown */
    struct trace_totals totals;

    /* The rest is private. Texts are held as hashes, and 0 is an empty one. */
    uint64_t size;
    uint64_t host;
    uint64_t boot_id;
    uint64_t pid_namespace;
    uint32_t clock; /* the same for files of one boot */
    uint64_t recording;
    uint64_t subject; /* the target and the event */
    bool rotated;
};

struct catalog_options {
    bool with_unfinished; /* also the files in folders that a daemon has not closed */
};

struct catalog {
    struct catalog_options options;
    ARRAY(struct catalog_file) files;
    uint32_t boots;
    size_t unreadable; /* files that are not here for a fault, or could not be read to their end */
    size_t warnings;
};

/* Whether this is one trace, which is read with no catalog. */
bool catalog_is_needless(struct trace_paths paths);

/*
 * As trace_reader_switch, for a file that is to be read again: refuses a pipe with -ESPIPE. An
 * unfinished file is followed to its final name.
 */
int catalog_open_file(struct trace_reader *reader, const char *path, struct error *error);

/*
 * Uses the reader for each file. Warns of those that are not read, and fails only if none is left.
 */
int catalog_init(struct catalog *catalog, struct trace_paths paths, struct catalog_options options,
                 struct trace_reader *reader, struct error *error);
void catalog_deinit(struct catalog *catalog);
/* Removes the files for which `is_needless` holds. The others keep their times. */
void catalog_remove(struct catalog *catalog,
                    bool (*is_needless)(const struct catalog_file *file, const void *context),
                    const void *context);

/* The file's times, as if its clock was never stepped. */
static inline struct clock_span catalog_span_of(const struct catalog_file *file)
{
    return (struct clock_span){file->start, file->end,
                               file->utc_offset ? file->utc_offset - file->shift : 0};
}

bool catalog_is_of_recording(const struct catalog_file *file, const char *name);
bool catalog_is_of_host(const struct catalog_file *file, const char *name);

/* Whether the two could both have some process's time. */
static inline bool catalog_overlaps(const struct catalog_file *a, const struct catalog_file *b)
{
    return !a->left_out && !b->left_out && a->boot == b->boot && a->start < b->end &&
           b->start < a->end;
}

/* Of two that overlap: whether one is a save or a stream of the recording that wrote the other. */
bool catalog_is_same_recording(const struct catalog_file *a, const struct catalog_file *b);
/* Whether two traces' times can be of one fork. Each recorder gets a notice of its own. */
bool catalog_is_same_moment(uint64_t a, uint64_t b);

/* Warns of a file, unless that was done too often already. */
void catalog_warn(struct catalog *catalog, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Warns of a file that could not be opened, which is a fault unless retention took it. */
void catalog_give_up(struct catalog *catalog, const struct catalog_file *file, int code,
                     const struct error *cause);
