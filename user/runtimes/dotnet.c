/* .NET's names: a session that reports each new method, and a rundown of those from before it. */
#include <errno.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/event_pipe.h"
#include "runtimes/managed.h"

#define KEYWORD_LOADER 0x8
#define KEYWORD_JIT 0x10
#define KEYWORD_PRECOMPILED 0x2000000000
#define METHOD_LOADED 143
#define METHOD_AT_RUNDOWN 144
#define PRECOMPILED_FOUND 159
#define BUFFER_MIB 16
#define READING_NS (50 * NS_PER_MS)
/* Rundowns that make up for lost events get at most a twentieth of the time. */
#define REST_FACTOR 19
#define STARTING_REST_NS (20 * NS_PER_MS)
#define MAX_STARTING_TRIES 25
/* An event's own time is believed only if it is this recent: its clock may have an offset. */
#define MAX_EVENT_AGE_NS (10 * NS_PER_SECOND)

struct watch {
    const struct inquiry *inquiry;
    struct event_pipe methods;
    struct buffer name;
    unsigned tries;
    bool has_gap;
    uint64_t next_rundown;
};

static void take_method(void *context, const struct nettrace_event *event)
{
    struct watch *watch = context;
    watch->has_gap |= event->lost_before != 0;
    bool is_precompiled = event->id == PRECOMPILED_FOUND;
    bool is_new =
        event->provider == NETTRACE_RUNTIME && (event->id == METHOD_LOADED || is_precompiled);
    if (!is_new && (event->provider != NETTRACE_RUNDOWN || event->id != METHOD_AT_RUNDOWN))
        return;
    struct cursor in = event->payload;
    struct code_entry entry = {.time = watch->inquiry->known_until, .latest = clock_now()};
    cursor_take(&in, 8);
    if (!is_precompiled) {
        cursor_take(&in, 8);
        entry.start = cursor_fixed(&in, 8);
        entry.size = cursor_fixed(&in, 4);
        cursor_take(&in, 8);
    }
    watch->name.size = 0;
    nettrace_take_text(&in, &watch->name);
    buffer_put(&watch->name, ".", watch->name.size > 0);
    nettrace_take_text(&in, &watch->name);
    if (is_precompiled) {
        nettrace_take_text(&in, NULL);
        entry.start = cursor_fixed(&in, 8);
        entry.size = 1; /* it has none, so such frames are looked up by their start */
    }
    entry.name = buffer_text(&watch->name);
    entry.length = strlen(entry.name);
    if (is_new && clock_now() - event->time < MAX_EVENT_AGE_NS)
        entry.time = entry.latest = event->time;
    if (!in.failed)
        watch->inquiry->names.add(watch->inquiry->names.context, &entry);
}

static int start_session(struct watch *watch, struct event_pipe *pipe, bool rundown)
{
    struct event_pipe_options options = {.provider = NETTRACE_RUNTIME_NAME,
                                         .keywords =
                                             KEYWORD_LOADER | KEYWORD_JIT | KEYWORD_PRECOMPILED,
                                         .buffer_mib = BUFFER_MIB,
                                         .rundown = rundown,
                                         .cancel = watch->inquiry->cancel,
                                         .take = take_method,
                                         .context = watch};
    return event_pipe_start(pipe, watch->inquiry->subject, &options);
}

static int run_down(struct watch *watch)
{
    uint64_t start = clock_now();
    watch->has_gap = false;
    CLEANUP(event_pipe_close) struct event_pipe rundown = EVENT_PIPE_EMPTY;
    int status = start_session(watch, &rundown, true);
    status = status ? status : event_pipe_stop(&rundown);
    uint64_t end = clock_now();
    watch->next_rundown = end + MAX(NS_PER_SECOND, (end - start) * REST_FACTOR);
    return status;
}

/* In this order, so that no method falls between the two. */
static int begin(struct watch *watch)
{
    int status = start_session(watch, &watch->methods, false);
    return status ? status : run_down(watch);
}

static int refresh(struct inquiry *inquiry, struct error *problem)
{
    if (!inquiry->state && (inquiry->state = malloc(sizeof(struct watch))))
        *(struct watch *)inquiry->state =
            (struct watch){.inquiry = inquiry, .methods = EVENT_PIPE_EMPTY};
    struct watch *watch = inquiry->state;
    if (!watch)
        return -ENOMEM;
    int status = watch->methods.fd < 0 ? begin(watch) : 0;
    if (status == 0 && watch->has_gap && clock_now() > watch->next_rundown)
        status = run_down(watch);
    if (status == 0) {
        status = event_pipe_read(&watch->methods, clock_now() + READING_NS);
        if (status == -ETIMEDOUT)
            return 0;
    }
    event_pipe_close(&watch->methods);
    /* A runtime that is shutting down ends its sessions, and removes its socket. */
    if (status == 0 || status == -ECONNRESET || inquiry->known_until)
        return -ECONNRESET;
    inquiry->rest = STARTING_REST_NS;
    return status == -ENOENT && watch->tries++ < MAX_STARTING_TRIES
               ? -EAGAIN
               : event_pipe_explain(status, problem);
}

static void close_watch(void *state)
{
    struct watch *watch = state;
    event_pipe_close(&watch->methods);
    buffer_deinit(&watch->name);
    free(watch);
}

static void ignore_event(void *context, const struct nettrace_event *event)
{
    (void)context;
    (void)event;
}

static int check(const struct subject *subject, struct library library, struct error *problem)
{
    struct managed_layout layout;
    if (managed_find_layout(library, &layout, problem))
        return -ENOTSUP;
    CLEANUP(event_pipe_close) struct event_pipe trial = EVENT_PIPE_EMPTY;
    /* No provider has this name, so it shows only whether the runtime will talk. */
    int status = event_pipe_start(
        &trial, subject,
        &(struct event_pipe_options){
            .provider = "Ringside", .buffer_mib = 1, .cancel = -1, .take = ignore_event});
    status = status ? status : event_pipe_stop(&trial);
    return status ? event_pipe_explain(status, problem) : 0;
}

static const struct name_source names = {.refresh = refresh,
                                         .close = close_watch,
                                         .lifetime = 2 * NS_PER_SECOND,
                                         .lag = NS_PER_SECOND,
                                         .streams = true};

static enum visit_unwinding unwinding(const struct subject *subject, struct library library,
                                      struct managed *managed, struct error *problem)
{
    managed->subject = subject;
    return managed_find_layout(library, &managed->layout, problem) ? VISIT_NO_WAY : VISIT_OWN_DATA;
}

/* Its jitdump lacks the precompiled methods. */
const struct runtime_kind dotnet_runtime = {.name = ".NET",
                                            .export = "g_dacTable",
                                            .check = check,
                                            .language = "dotnet",
                                            .names = &names,
                                            .unwinding = unwinding};
