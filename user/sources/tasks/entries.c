#include "sources/tasks/entries.h"

_Static_assert((unsigned)TASK_FAILED == (unsigned)TRACE_TASK_FAILED &&
                   (unsigned)TASK_CANCELLED == (unsigned)TRACE_TASK_CANCELLED,
               "an outcome is written as it is");

/* Writes the definitions that the record needs. The record borrows its text. */
static void make_record(struct interner *interner, uint64_t time, const struct task_news *news,
                        struct trace_record *record)
{
    uint64_t kind = interner_task_kind(interner, news->names.kind);
    bool runs = news->type == TASK_NEWS_LISTED && news->tid;
    uint64_t stack = interner_task_stack(interner, news->names.stack, !runs);
    struct trace_bytes labels = task_labels_bytes(news->names.labels);
    record->time = time;
    record->late = 0;
    switch ((enum task_news_type)news->type) {
    case TASK_NEWS_CREATED:
        record->type = TRACE_TASK;
        record->task = (struct trace_task){news->pid, news->tid, kind, news->task, news->parent};
        break;
    case TASK_NEWS_SPAN:
        record->type = TRACE_TASK_SPAN;
        record->task_span = (struct trace_task_span){
            news->pid, news->tid, kind, stack, labels, news->task, news->waited, news->running};
        break;
    case TASK_NEWS_ENDED:
        record->type = TRACE_TASK_END;
        record->task_end = (struct trace_task_end){
            news->pid, news->tid, kind, news->outcome, labels, news->task, news->duration};
        break;
    case TASK_NEWS_LISTED:
        record->type = TRACE_SNAPSHOT_TASK;
        record->snapshot_task = (struct trace_snapshot_task){
            news->pid, news->tid, kind, stack, labels, news->task, .age = news->age};
        break;
    case TASK_NEWS_COUNTS:
        record->type = TRACE_TASK_EVENTS;
        record->task_events = (struct trace_task_events){news->pid, news->tid, news->counts.events,
                                                         news->counts.lost, news->forgotten};
        break;
    }
}

static void write_news(struct encoder *encoder, const struct entry *entry)
{
    if (!encoder_is_writing(encoder))
        return;
    struct trace_record record;
    make_record(encoder_interner(encoder), entry->time, entry->values, &record);
    encoder_put(encoder, &record);
}

static void release_news(const void *values)
{
    task_names_release(((const struct task_news *)values)->names);
}

static const struct entry_type task_entry = {
    .name = "tasks",
    .values_size = sizeof(struct task_news),
    .write = write_news,
    .release_values = release_news,
};

void task_entry_put(struct queue *queue, uint64_t time, const struct task_news *news,
                    enum queue_priority priority)
{
    struct task_news *queued =
        queue_put_entry(queue, time, &task_entry, task_labels_size(news->names.labels), priority);
    if (!queued)
        return;
    *queued = *news;
    task_names_hold(news->names);
}
