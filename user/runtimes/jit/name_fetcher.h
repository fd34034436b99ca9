/*
 * Fetches the names of one process's generated code in a long job of the pool, so that a runtime
 * that stalls holds up no other. The job runs only while the process is being sampled.
 *
 * A sample can reach its trace before its code's name has come. Naming it then waits, but never
 * past a fixed time after the sample, and not for a source that has failed since it last worked.
 *
 * A name that has come may be outdated by one that has not. So while a process is reusing
 * addresses the fetcher is *wary*: it refreshes more often, and each sample waits for a refresh
 * that covers its time. Where none can, and the address has changed hands before, the name says
 * that it is uncertain.
 *
 * A counted reference. Any thread may use it.
 */
#pragma once

#include "base/text.h"
#include "runtimes/file.h"
#include "runtimes/jit/code_map.h"
#include "runtimes/target.h"

struct name_fetcher;

/* What a source of names works with, in the fetcher's job. */
struct name_fetch {
    struct runtime_shared *shared;
    const struct process_handle *process;
    struct runtime_file file; /* the runtime's, or the jitdump; may be empty */
    int cancel;
    struct code_sink names;
    uint64_t known_until; /* anything new has come about since then; 0 at first */
    uint64_t rest;        /* the source may set how long to leave the process alone */
    /* The source may lower this to the time from which the process holds entries in a buffer. */
    uint64_t flushed_until;
    /* For a source that `relists`. See relisting.h. */
    bool must_list;     /* it is to give all its names again */
    bool has_gap;       /* the source sets this when it finds that names were dropped */
    uint64_t listed_at; /* the source sets this, after each listing, to when that began */
    void *state;        /* the source's own; NULL at first */
};

struct name_source {
    /* Fetches what is new. -EAGAIN: there is more to come at once. A `problem` is told once. */
    int (*refresh)(struct name_fetch *fetch, struct error *problem);
    void (*close)(void *state);
    uint64_t interval;      /* between refreshes that nobody asked for */
    uint64_t wary_interval; /* the least that it shrinks to */
    uint64_t lifetime;      /* how long a name is believed without a refresh */
    uint64_t lag;           /* how long the runtime may sit on a new name */

    bool relists; /* it may drop names, and can be asked for all of them again */
    bool streams; /* it must be refreshed even while nothing is sampled */
};

/*
 * Takes its own references to the target, which must be opened, and the file. NULL without memory.
 */
struct name_fetcher *name_fetcher_create(struct runtime_shared *shared,
                                         struct runtime_target *target,
                                         const struct name_source *source,
                                         struct runtime_file file);
/* Fetches no more, and lets go of the process and the file. Names that have come stay. */
void name_fetcher_finish(struct name_fetcher *fetcher);
/* Finishes it, and drops the creator's reference. Accepts NULL. */
void name_fetcher_dismiss(struct name_fetcher *fetcher);

/* Notes that the process is being sampled, and starts the job if need be. */
void name_fetcher_touch(struct name_fetcher *fetcher);
/* Rises whenever code has taken the place of other code. */
uint64_t name_fetcher_replacements(const struct name_fetcher *fetcher);

/* A module that stands for `real` in this process, and takes its names from the fetcher. */
struct module *name_fetcher_module(struct name_fetcher *fetcher, const struct module *real,
                                   uint64_t bias, const char *language);
