/* One EventPipe session, over a .NET process's diagnostics socket. One thread at a time. */
#pragma once

#include "base/error.h"
#include "os/process_root.h"
#include "runtimes/dotnet/nettrace.h"

struct event_pipe_options {
    const char *provider;
    uint64_t keywords;
    uint32_t buffer_mib; /* in the process; when that is full, it drops events */
    bool rundown;        /* at the stop */
    int cancel;
    void (*take)(void *context, const struct nettrace_event *event);
    void *context;
};

struct event_pipe {
    struct event_pipe_options options;
    const struct process_handle *process; /* borrowed */
    int fd;
    uint64_t id;
    struct nettrace stream;
};

#define EVENT_PIPE_EMPTY ((struct event_pipe){.fd = -1})

/* Says what a failure means, and the remedy. Returns the code. */
int event_pipe_explain(int code, struct error *problem);

/* Returns -ENOTSUP if the runtime is too old. Closing is safe after a failure. */
int event_pipe_start(struct event_pipe *pipe, const struct process_handle *process,
                     const struct event_pipe_options *options);
/* Asks for the end, if that has not come, and does not wait. */
void event_pipe_close(struct event_pipe *pipe);

/* Takes events until the deadline (-ETIMEDOUT) or the end (0). */
int event_pipe_read(struct event_pipe *pipe, uint64_t deadline);
/* Asks for the end, and takes events until it comes. */
int event_pipe_stop(struct event_pipe *pipe);
