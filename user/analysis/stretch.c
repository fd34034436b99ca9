#include "analysis/stretch.h"

static struct stretch ending_at(uint64_t end, uint64_t length)
{
    return (struct stretch){end - MIN(length, end), end};
}

static uint64_t length_within(struct stretch a, struct stretch b)
{
    struct stretch common = stretch_common(a, b);
    return common.end - common.start;
}

struct wait_parts {
    struct stretch running;
    struct stretch blocked;
    struct stretch runnable;
};

static struct wait_parts parts_of(const struct trace_record *record)
{
    struct wait_parts parts;
    parts.runnable =
        ending_at(ending_at(record->time, record->wait.age).start, record->wait.runnable);
    parts.blocked = ending_at(parts.runnable.start, record->wait.blocked);
    parts.running = ending_at(parts.blocked.start, record->wait.running);
    return parts;
}

struct stretch stretch_of(const struct trace_record *record)
{
    if (record->type == TRACE_TASK_SPAN) {
        struct stretch running = ending_at(record->time, record->task_span.running);
        return (struct stretch){ending_at(running.start, record->task_span.waited).start,
                                running.end};
    }
    struct wait_parts parts = parts_of(record);
    return (struct stretch){parts.running.start, parts.runnable.end};
}

void stretch_cut(struct trace_record *record, struct stretch part)
{
    if (record->type == TRACE_TASK_SPAN) {
        struct trace_task_span *span = &record->task_span;
        span->running = length_within(ending_at(record->time, span->running), part);
        span->waited = part.end - part.start - span->running;
        record->time = part.end;
        return;
    }
    struct trace_wait *wait = &record->wait;
    struct wait_parts parts = parts_of(record);
    wait->running = length_within(parts.running, part);
    wait->blocked = length_within(parts.blocked, part);
    wait->runnable = length_within(parts.runnable, part);
    wait->age = record->time - part.end;
    uint64_t woken = MAX(parts.blocked.end, parts.running.start + 1);
    if (woken <= part.start || woken > part.end)
        wait->count = 0;
}
