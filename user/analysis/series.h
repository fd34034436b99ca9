/*
 * The records of one trace, or of a catalog's traces one after another, and their summary. Each
 * file begins with its own start record, and its definitions are a new generation. Times are on the
 * first file's clock. Where files overlap, times go back, and what another file has too is left
 * out. One thread at a time.
 */
#pragma once

#include "analysis/catalog.h"
#include "analysis/range.h"
#include "analysis/summary.h"

/* What may be left unread of a closed trace, by its index, when there is a range of time. */
enum series_skip {
    SERIES_SKIP_FILES,   /* only whole files, since each stands alone */
    SERIES_SKIP_BEFORE,  /* processes may then lack their names and cgroups, and wakers their names
                          */
    SERIES_SKIP_OUTSIDE, /* waits may then be missing too, since each is written when it ends */
};

struct series_options {
    struct wanted_range range;
    enum series_skip skip;
    bool verbatim; /* leaves each file's times as they are, and keeps what others have too */
};

struct series {
    struct trace_reader *reader;
    struct catalog catalog;     /* empty for a single trace */
    struct summary_range range; /* as in the summary, which a profile takes away at the end */
    uint32_t boot;              /* of the current file, as in the catalog */
    uint64_t file_end;          /* of the current file; 0 for a single trace */
    bool overlaps;              /* the current file does another, so that records may be left out */

    /* The rest is private. */
    struct summary *summary;
    struct series_options options;
    struct read_limits *limits;
    struct overlap *overlap; /* NULL until a file needs it */
    size_t next;             /* in the catalog */
    uint64_t shift;
    struct trace_outline outline; /* if `partial` */
    bool partial;                 /* the current file is read by its index */
    bool needless;                /* and is outside the range */
    bool may_skip; /* the index is to be used, once the start's measures have been read */
    bool may_jump; /* not in a daemon's file, whose settings can change anywhere */
    bool in_file;
    bool ended;
};

/*
 * The summary is borrowed, and zeroed. A range that is not plain is found here, with the errors of
 * wanted_range_resolve. Call series_deinit after a failure too.
 */
int series_init(struct series *series, struct trace_paths paths,
                const struct series_options *options, struct summary *summary, struct error *error);
/* As series_init, for an open file or pipe, which it takes over. The range must be plain. */
int series_adopt(struct series *series, int fd, const struct series_options *options,
                 struct summary *summary, struct error *error);
void series_deinit(struct series *series);

/*
 * Returns 1 and a record that is valid until the next call, or an error, or 0 at the end, when the
 * summary is complete. A fault in one of several files is a warning, and shows in the summary.
 */
int series_next(struct series *series, struct trace_record *record, struct error *error);

/* Whether none of this file of the catalog is needed. */
bool series_is_outside_range(const struct series *series, const struct catalog_file *file);

/* Reads everything, for the summary alone. */
int series_summarize(struct summary *summary, struct trace_paths paths, struct error *error);
