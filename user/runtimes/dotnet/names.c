/* .NET's names: a session that reports each new method, and a rundown of those from before it. */
#include <errno.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/dotnet/dotnet.h"
#include "runtimes/dotnet/event_pipe.h"

#define KEYWORD_LOADER 0x8
#define KEYWORD_JIT 0x10
#define KEYWORD_PRECOMPILED 0x2000000000
#define METHOD_LOADED 143
#define METHOD_AT_RUNDOWN 144
#define PRECOMPILED_FOUND 159
#define BUFFER_MIB 16
#define READING_NS (50 * NS_PER_MS)
#define STARTING_REST_NS (20 * NS_PER_MS)
#define MAX_STARTING_TRIES 25
/* An event's own time is believed only if it is this recent: its clock may have an offset. */
#define MAX_EVENT_AGE_NS (10 * NS_PER_SECOND)

struct method_session {
    struct name_fetch *fetch;
    struct event_pipe methods;
    struct buffer name;
    unsigned tries;
};

static void take_method(void *context, const struct nettrace_event *event)
{
    struct method_session *session = context;
    session->fetch->has_gap |= event->lost_before != 0;
    bool is_precompiled = event->id == PRECOMPILED_FOUND;
    bool is_new =
        event->provider == NETTRACE_RUNTIME && (event->id == METHOD_LOADED || is_precompiled);
    if (!is_new && (event->provider != NETTRACE_RUNDOWN || event->id != METHOD_AT_RUNDOWN))
        return;
    struct cursor in = event->payload;
    /* What only a rundown tells of may have come at any time since the rundown before. */
    struct code_entry entry = {.time =
                                   is_new ? session->fetch->known_until : session->fetch->listed_at,
                               .latest = clock_now()};
    cursor_take(&in, 8);
    if (!is_precompiled) {
        cursor_take(&in, 8);
        entry.start = cursor_fixed(&in, 8);
        entry.size = cursor_fixed(&in, 4);
        cursor_take(&in, 8);
    }
    session->name.size = 0;
    nettrace_take_text(&in, &session->name);
    buffer_put(&session->name, ".", session->name.size > 0);
    nettrace_take_text(&in, &session->name);
    if (is_precompiled) {
        nettrace_take_text(&in, NULL);
        entry.start = cursor_fixed(&in, 8);
        entry.size = 1; /* it has none, so such frames are looked up by their start */
    }
    entry.name = buffer_text(&session->name);
    entry.length = strlen(entry.name);
    if (is_new && clock_now() - event->time < MAX_EVENT_AGE_NS)
        entry.time = entry.latest = event->time;
    /* A search for precompiled code is reported even if it finds none. */
    if (!in.failed && entry.start)
        session->fetch->names.add(session->fetch->names.context, &entry);
}

static int start_session(struct method_session *session, struct event_pipe *pipe, bool rundown)
{
    struct event_pipe_options options = {.provider = NETTRACE_RUNTIME_NAME,
                                         .keywords =
                                             KEYWORD_LOADER | KEYWORD_JIT | KEYWORD_PRECOMPILED,
                                         .buffer_mib = BUFFER_MIB,
                                         .rundown = rundown,
                                         .cancel = session->fetch->cancel,
                                         .take = take_method,
                                         .context = session};
    return event_pipe_start(pipe, session->fetch->process, &options);
}

static int run_down(struct method_session *session)
{
    uint64_t start = clock_now();
    CLEANUP(event_pipe_close) struct event_pipe rundown = EVENT_PIPE_EMPTY;
    int status = start_session(session, &rundown, true);
    if (status == 0)
        status = event_pipe_stop(&rundown);
    session->fetch->listed_at = start;
    return status;
}

/* The session starts before the rundown, so that no method falls between them. */
static int begin(struct method_session *session)
{
    int status = start_session(session, &session->methods, false);
    if (status)
        return status;
    return run_down(session);
}

static int refresh(struct name_fetch *fetch, struct error *problem)
{
    if (!fetch->state) {
        fetch->state = malloc(sizeof(struct method_session));
        if (!fetch->state)
            return -ENOMEM;
        *(struct method_session *)fetch->state =
            (struct method_session){.fetch = fetch, .methods = EVENT_PIPE_EMPTY};
    }
    struct method_session *session = fetch->state;
    int status = 0;
    if (session->methods.fd < 0)
        status = begin(session);
    else if (fetch->must_list)
        status = run_down(session);
    if (status == 0) {
        status = event_pipe_read(&session->methods, clock_now() + READING_NS);
        if (status == -ETIMEDOUT)
            return 0;
    }
    event_pipe_close(&session->methods);
    /* A runtime that is shutting down ends its sessions, and removes its socket. */
    if (status == 0 || status == -ECONNRESET || fetch->known_until)
        return -ECONNRESET;
    fetch->rest = STARTING_REST_NS;
    if (status != -ENOENT || session->tries == MAX_STARTING_TRIES)
        return event_pipe_explain(status, problem);
    session->tries++;
    return -EAGAIN;
}

static void close_session(void *state)
{
    struct method_session *session = state;
    event_pipe_close(&session->methods);
    buffer_deinit(&session->name);
    free(session);
}

static void ignore_event(void *context, const struct nettrace_event *event)
{
    (void)context;
    (void)event;
}

int dotnet_check(const struct process_handle *process, struct runtime_file file,
                 struct error *problem)
{
    (void)file;
    CLEANUP(event_pipe_close) struct event_pipe trial = EVENT_PIPE_EMPTY;
    /* No provider has this name, so it shows only whether the runtime will talk. */
    int status = event_pipe_start(
        &trial, process,
        &(struct event_pipe_options){
            .provider = "Ringside", .buffer_mib = 1, .cancel = -1, .take = ignore_event});
    if (status == 0)
        status = event_pipe_stop(&trial);
    return status ? event_pipe_explain(status, problem) : 0;
}

const struct name_source dotnet_names = {.refresh = refresh,
                                         .close = close_session,
                                         .lifetime = 2 * NS_PER_SECOND,
                                         .lag = NS_PER_SECOND,
                                         .relists = true,
                                         .streams = true};
