/*
 * Reads the stream that .NET's EventPipe sends (nettrace, versions 4 and 5), as it arrives, a block
 * at a time. Zeroed is new. One thread at a time.
 */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/map.h"

enum nettrace_provider {
    NETTRACE_OTHER,
    NETTRACE_RUNTIME,
    NETTRACE_RUNDOWN,
    NETTRACE_TASKS,
};

#define NETTRACE_RUNTIME_NAME "Microsoft-Windows-DotNETRuntime"
#define NETTRACE_TASKS_NAME "System.Threading.Tasks.TplEventSource"

struct nettrace_event {
    enum nettrace_provider provider;
    uint32_t id;
    uint64_t thread;      /* as the process knows it */
    uint64_t time;        /* on the process's monotonic clock */
    bool is_sorted;       /* none that follows is earlier */
    uint32_t lost_before; /* events of its thread that the runtime dropped */
    struct cursor payload;
};

struct nettrace {
    struct buffer pending;
    uint64_t position;    /* of `pending` in the stream */
    struct map kinds;     /* from a metadata id to its provider and event */
    struct map sequences; /* by thread: the number of its last event */
    bool ended;
};

void nettrace_deinit(struct nettrace *stream);

/* Returns -EBADMSG once the stream makes no sense. */
int nettrace_feed(struct nettrace *stream, const void *data, size_t size,
                  void (*take)(void *context, const struct nettrace_event *event), void *context);

/* Appends a terminated UTF-16 string of a payload as UTF-8. `out` may be NULL. */
void nettrace_take_text(struct cursor *in, struct buffer *out);
