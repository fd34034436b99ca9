#include "snapshot/report.h"

#include <inttypes.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "snapshot/report_stack.h"
#include "snapshot/report_tasks.h"

#define MAX_LISTED 12

static json_t *thread_json(const struct snapshot *snapshot, const struct snapshot_thread *thread)
{
    json_t *mutex =
        thread->mutex
            ? json_pack("{s:o, s:i, s:b}", "address", json_sprintf("0x%" PRIx64, thread->mutex),
                        "holder", thread->holder_tid, "holder_found", thread->holder != NULL)
            : NULL;
    return json_pack("{s:i, s:s, s:s, s:s?, s:o?, s:o, s:o}", "tid", thread->tid, "name",
                     thread->name, "state", thread->state, "syscall",
                     *thread->system_call ? thread->system_call : NULL, "mutex", mutex, "stack",
                     report_stack_labels(snapshot, thread->stack), "frames",
                     report_stack_frames(snapshot, thread->stack));
}

static const struct snapshot_thread *first_in_deadlock(const struct snapshot *snapshot,
                                                       unsigned deadlock)
{
    const struct snapshot_thread *thread = snapshot->threads.items;
    while (thread->deadlock != deadlock)
        thread++;
    return thread;
}

json_t *snapshot_json(const struct snapshot *snapshot)
{
    json_t *threads = json_array();
    array_for_each(thread, &snapshot->threads)
        json_array_append_new(threads, thread_json(snapshot, thread));
    json_t *deadlocks = json_array();
    for (unsigned deadlock = 1; deadlock <= snapshot->deadlocks; deadlock++) {
        json_t *cycle = json_array();
        const struct snapshot_thread *first = first_in_deadlock(snapshot, deadlock);
        for (const struct snapshot_thread *at = first; at;
             at = at->holder == first ? NULL : at->holder)
            json_array_append_new(cycle, json_integer(at->tid));
        json_array_append_new(deadlocks, cycle);
    }
    json_t *all = json_pack("{s:i, s:s, s:I, s:b, s:o, s:o}", "pid", snapshot->pid, "command",
                            snapshot->command, "paused_ns", (json_int_t)snapshot->paused, "exact",
                            snapshot->exact, "deadlocks", deadlocks, "threads", threads);
    if (snapshot->lists_tasks)
        report_tasks_put_json(all, snapshot);
    return all;
}

static int compare_activity(const struct snapshot_thread *a, const struct snapshot_thread *b)
{
    int order = strcmp(a->state, b->state);
    order = order ? order : strcmp(a->system_call, b->system_call);
    order = order ? order : COMPARE(a->mutex, b->mutex);
    return order ? order : COMPARE(a->stack, b->stack);
}

static int compare_threads(const void *left, const void *right)
{
    const struct snapshot_thread *a = *(const struct snapshot_thread *const *)left;
    const struct snapshot_thread *b = *(const struct snapshot_thread *const *)right;
    int order = compare_activity(a, b);
    return order ? order : COMPARE(a->tid, b->tid);
}

struct group {
    const struct snapshot_thread **threads;
    size_t count;
};

/* The unusual threads are the interesting ones, so small groups come first. */
static int compare_groups(const void *left, const void *right)
{
    const struct group *a = left;
    const struct group *b = right;
    return a->count != b->count ? COMPARE(a->count, b->count)
                                : COMPARE(a->threads[0]->tid, b->threads[0]->tid);
}

static void put_mutex(struct buffer *out, const struct snapshot_thread *thread)
{
    buffer_printf(out, "mutex 0x%" PRIx64 ", held by %d", thread->mutex, thread->holder_tid);
    if (thread->holder)
        buffer_printf(out, " \"%s\"\n", thread->holder->name);
    else
        buffer_put_text(out, ", which has exited or is in another process\n");
}

static void put_group(struct buffer *out, const struct snapshot *snapshot,
                      const struct group *group)
{
    const struct snapshot_thread *first = group->threads[0];
    buffer_printf(out, "\n%s thread%s %s%s%s:", text_count(group->count).text,
                  group->count == 1 ? "" : "s", first->state, *first->system_call ? " in " : "",
                  first->system_call);
    for (size_t i = 0; i < MIN(group->count, MAX_LISTED); i++)
        buffer_printf(out, "%s %d \"%s\"", i ? "," : "", group->threads[i]->tid,
                      group->threads[i]->name);
    if (group->count > MAX_LISTED)
        buffer_printf(out, " and %s more", text_count(group->count - MAX_LISTED).text);
    buffer_put_text(out, "\n");
    if (first->mutex) {
        buffer_put_text(out, "  waiting for ");
        put_mutex(out, first);
    }
    report_stack_put_text(out, snapshot, first->stack);
}

static void put_groups(struct buffer *out, const struct snapshot *snapshot)
{
    size_t count = snapshot->threads.count;
    AUTO_FREE const struct snapshot_thread **sorted = calloc(count, sizeof(void *));
    AUTO_FREE struct group *groups = calloc(count, sizeof(*groups));
    if (!sorted || !groups) {
        out->failed = true;
        return;
    }
    for (size_t i = 0; i < count; i++)
        sorted[i] = &snapshot->threads.items[i];
    qsort(sorted, count, sizeof(void *), compare_threads);
    size_t group_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || compare_activity(sorted[i - 1], sorted[i]))
            groups[group_count++].threads = &sorted[i];
        groups[group_count - 1].count++;
    }
    qsort(groups, group_count, sizeof(*groups), compare_groups);
    for (size_t i = 0; i < group_count; i++)
        put_group(out, snapshot, &groups[i]);
}

void snapshot_put_text(struct buffer *out, const struct snapshot *snapshot)
{
    buffer_printf(out, "Process %d: %s\n%s thread%s; ", snapshot->pid, snapshot->command,
                  text_count(snapshot->threads.count).text,
                  snapshot->threads.count == 1 ? "" : "s");
    if (snapshot->paused)
        buffer_printf(out, "those that were running were paused for %.2f ms.\n",
                      (double)snapshot->paused / NS_PER_MS);
    else
        buffer_put_text(out, "none had to be paused.\n");
    for (unsigned deadlock = 1; deadlock <= snapshot->deadlocks; deadlock++) {
        buffer_put_text(out, "\nDEADLOCK\n");
        const struct snapshot_thread *first = first_in_deadlock(snapshot, deadlock);
        for (const struct snapshot_thread *at = first; at;
             at = at->holder == first ? NULL : at->holder) {
            buffer_printf(out, "  %d \"%s\" waits for ", at->tid, at->name);
            put_mutex(out, at);
        }
    }
    put_groups(out, snapshot);
    if (snapshot->lists_tasks)
        report_tasks_put_text(out, snapshot);
}
