/*
 * Fetches the names of one process's generated code, on a thread of its own, so that a runtime that
 * stalls holds up no other. The thread runs only while the process is being sampled.
 *
 * A sample can reach its trace before its code's name has come. Naming it then waits, but never
 * past a fixed time after the sample, and not for a source that has failed since it last worked.
 *
 * A name that has come may be outdated by one that has not. So while a process is reusing
 * addresses the agent is *wary*: it refreshes more often, and each sample waits for a refresh that
 * covers its time. Where none can, and the address has changed hands before, the name says that
 * it is uncertain.
 *
 * A counted reference. Any thread may use it.
 */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "model/module.h"
#include "runtimes/code_map.h"
#include "runtimes/commons.h"
#include "runtimes/subject.h"

struct agent;

/* What a source works with, on the agent's thread. */
struct inquiry {
    struct commons *commons;
    const struct subject *subject;
    struct module *module; /* of the runtime, or the jitdump; may be NULL */
    uint64_t bias;
    int cancel;
    struct code_sink names;
    uint64_t known_until; /* anything new has come about since then; 0 at first */
    uint64_t rest;        /* the source may set how long to leave the process alone */
    /* The source may lower this to the time from which the process holds entries in a buffer. */
    uint64_t flushed_until;
    void *state; /* the source's own; NULL at first */
};

struct name_source {
    /* Fetches what is new. -EAGAIN: there is more to come at once. A `problem` is told once. */
    int (*refresh)(struct inquiry *inquiry, struct error *problem);
    void (*close)(void *state);
    uint64_t interval;      /* between refreshes that nobody asked for */
    uint64_t wary_interval; /* the least that it shrinks to */
    uint64_t lifetime;      /* how long a name is believed without a refresh */
    uint64_t lag;           /* how long the runtime may sit on a new name */
    bool starts_wary;       /* a reuse could go unnoticed for long */
    bool streams;           /* it must be refreshed even while nothing is sampled */
};

/*
 * Takes its own copy of the subject, which its thread confirms by the landmark, and reference to
 * the module. NULL without memory.
 */
struct agent *agent_create(struct commons *commons, const struct subject *subject,
                           uint64_t landmark, const struct name_source *source,
                           struct module *module, uint64_t bias);
/* The creator's release, after which the thread soon ends. Names that have come stay. */
void agent_dismiss(struct agent *agent);

/* Notes that the process is being sampled, and starts the thread if need be. Never waits. */
void agent_touch(struct agent *agent);
/* Rises whenever code has taken the place of other code. */
uint64_t agent_replacements(const struct agent *agent);

/* A module that stands for `real` in this process, and takes its names from the agent. */
struct module *agent_module(struct agent *agent, const struct module *real, uint64_t bias,
                            const char *language);
