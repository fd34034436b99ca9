/*
 * Logical stacks for libuv requests. Declare the request with the type below, and wrap its
 * callback:
 *
 *     ringside_uv_fs_t read;
 *     uv_fs_read(loop, &read.request, ..., RINGSIDE_UV(fs, &read, "load_page", on_read));
 *
 * Each request is a task. Its stack is that of the request whose callback made it, and then its own
 * name; a name that is there already takes the stack back to that point, so loops do not grow it.
 * The callback may free or reuse the request. Threading is that of the requests themselves.
 *
 * The types are fs, write, connect, shutdown, udp_send, getaddrinfo, getnameinfo, random and work.
 */
#ifndef RINGSIDE_UV_H
#define RINGSIDE_UV_H

#include <uv.h>

#include "async.h"

/* A deeper request takes the place of the one before it. */
#define RINGSIDE_UV_DEPTH 16

struct ringside_uv_trace {
    struct ringside_task task;
    uint32_t depth;
    struct ringside_frame frames[RINGSIDE_UV_DEPTH];
};

/* Weak, so that all files that include this share one. */
__attribute__((weak)) __thread struct ringside_uv_trace *ringside_uv_running_;

static inline struct ringside_frame *ringside_uv_top_(struct ringside_uv_trace *trace)
{
    return &trace->frames[trace->depth - 1];
}

static inline void ringside_uv_push_(struct ringside_uv_trace *trace, const char *name,
                                     const char *file, uint32_t line)
{
    const struct ringside_frame *caller = trace->depth ? ringside_uv_top_(trace) : NULL;
    ringside_frame_init(&trace->frames[trace->depth++], caller, name);
    ringside_frame_await(ringside_uv_top_(trace), file, line);
}

static inline void ringside_uv_begin_(struct ringside_uv_trace *trace, const char *name,
                                      const char *file, uint32_t line)
{
    const struct ringside_uv_trace *issuer = ringside_uv_running_;
    trace->depth = 0;
    for (uint32_t i = 0; issuer && i < issuer->depth && i < RINGSIDE_UV_DEPTH - 1; i++) {
        const struct ringside_frame *frame = &issuer->frames[i];
        if (__builtin_strcmp(frame->function, name) == 0)
            break;
        ringside_uv_push_(trace, frame->function, frame->file, frame->line);
    }
    ringside_uv_push_(trace, name, file, line);
    ringside_task_create(&trace->task, name, ringside_uv_top_(trace));
    if (issuer && issuer->task.label_count)
        ringside_task_label(&trace->task, issuer->task.labels, issuer->task.label_count);
}

/* A callback runs on a copy, since its request may be gone before it returns. */
struct ringside_uv_call_ {
    struct ringside_uv_trace trace;
    struct ringside_uv_trace *outer;
};

static inline void ringside_uv_enter_(struct ringside_uv_call_ *call,
                                      const struct ringside_uv_trace *trace, const void *dispatch)
{
    call->trace.task = trace->task;
    call->trace.depth = 0;
    for (uint32_t i = 0; i < trace->depth; i++)
        ringside_uv_push_(&call->trace, trace->frames[i].function, trace->frames[i].file,
                          trace->frames[i].line);
    call->outer = ringside_uv_running_;
    ringside_uv_running_ = &call->trace;
    ringside_task_resume(&call->trace.task, ringside_uv_top_(&call->trace), dispatch);
}

static inline void ringside_uv_end_(struct ringside_uv_trace *trace, ssize_t status)
{
    enum ringside_outcome outcome = status < 0 ? RINGSIDE_FAILED : RINGSIDE_DONE;
    if (status == UV_ECANCELED || status == UV_EAI_CANCELED)
        outcome = RINGSIDE_CANCELLED;
    ringside_task_complete(&trace->task, outcome);
}

/* Wrap a call that may refuse its request, which would else seem to wait for ever. */
static inline int ringside_uv_submitted(struct ringside_uv_trace *trace, int status)
{
    if (status < 0)
        ringside_uv_end_(trace, status);
    return status;
}

/*
 * In a traced callback: labels for the rest of it, and for the requests that it goes on to make.
 * They are borrowed until all of those have ended, or until the next such call.
 */
static inline void ringside_uv_label(const struct ringside_label *labels, size_t count)
{
    if (ringside_uv_running_)
        ringside_task_label(&ringside_uv_running_->task, labels, count);
}

/* Evaluates to the callback for libuv. `name` is a literal. */
#define RINGSIDE_UV(type, traced, name, callback) \
    ringside_uv_##type##_(traced, name, __FILE__, __LINE__, callback)

/* NOLINTBEGIN(bugprone-macro-parentheses): lists of parameters and arguments are passed whole. */
#define RINGSIDE_UV_DEFINE_(type, callback_type, parameters, arguments, result)              \
    typedef struct {                                                                         \
        uv_##type##_t request;                                                               \
        callback_type callback;                                                              \
        uv_work_cb work;                                                                     \
        struct ringside_uv_trace trace;                                                      \
    } ringside_uv_##type##_t;                                                                \
                                                                                             \
    static inline void ringside_uv_on_##type##_ parameters                                   \
    {                                                                                        \
        ringside_uv_##type##_t *traced = (ringside_uv_##type##_t *)request;                  \
        ssize_t outcome = result;                                                            \
        struct ringside_uv_call_ call;                                                       \
        ringside_uv_enter_(&call, &traced->trace, RINGSIDE_DISPATCH);                        \
        if (traced->callback)                                                                \
            traced->callback arguments;                                                      \
        ringside_uv_running_ = call.outer;                                                   \
        ringside_uv_end_(&call.trace, outcome);                                              \
    }                                                                                        \
                                                                                             \
    static inline callback_type ringside_uv_##type##_(ringside_uv_##type##_t *traced,        \
                                                      const char *name, const char *file,    \
                                                      uint32_t line, callback_type callback) \
    {                                                                                        \
        traced->callback = callback;                                                         \
        ringside_uv_begin_(&traced->trace, name, file, line);                                \
        return ringside_uv_on_##type##_;                                                     \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
RINGSIDE_UV_DEFINE_(fs, uv_fs_cb, (uv_fs_t *request), (request), request->result)
RINGSIDE_UV_DEFINE_(write, uv_write_cb, (uv_write_t *request, int status), (request, status), status)
RINGSIDE_UV_DEFINE_(connect, uv_connect_cb, (uv_connect_t *request, int status),
                    (request, status), status)
RINGSIDE_UV_DEFINE_(shutdown, uv_shutdown_cb, (uv_shutdown_t *request, int status),
                    (request, status), status)
RINGSIDE_UV_DEFINE_(udp_send, uv_udp_send_cb, (uv_udp_send_t *request, int status),
                    (request, status), status)
RINGSIDE_UV_DEFINE_(getaddrinfo, uv_getaddrinfo_cb,
                    (uv_getaddrinfo_t *request, int status, struct addrinfo *found),
                    (request, status, found), status)
RINGSIDE_UV_DEFINE_(getnameinfo, uv_getnameinfo_cb,
                    (uv_getnameinfo_t *request, int status, const char *host, const char *service),
                    (request, status, host, service), status)
RINGSIDE_UV_DEFINE_(random, uv_random_cb,
                    (uv_random_t *request, int status, void *bytes, size_t size),
                    (request, status, bytes, size), status)
RINGSIDE_UV_DEFINE_(work, uv_after_work_cb, (uv_work_t *request, int status),
                    (request, status), status)
/* clang-format on */

static inline void ringside_uv_on_pool_(uv_work_t *request)
{
    ringside_uv_work_t *traced = (ringside_uv_work_t *)request;
    struct ringside_uv_trace *trace = &traced->trace;
    ringside_uv_running_ = trace;
    ringside_task_resume(&trace->task, ringside_uv_top_(trace), RINGSIDE_DISPATCH);
    traced->work(request);
    ringside_task_suspend(&trace->task, ringside_uv_top_(trace));
    ringside_uv_running_ = NULL;
}

/* In place of uv_queue_work: the task runs on a thread of the pool, and then on the loop's. */
#define ringside_uv_queue_work(loop, traced, name, on_pool, after)                             \
    ((traced)->work = (on_pool), uv_queue_work(loop, &(traced)->request, ringside_uv_on_pool_, \
                                               RINGSIDE_UV(work, traced, name, after)))

#endif
