#include "analysis/tasks.h"

void task_kinds_deinit(struct task_kinds *kinds)
{
    array_for_each(kind, &kinds->kinds)
        array_free(&kind->durations);
    array_free(&kinds->kinds);
    buffer_deinit(&kinds->text);
    map_deinit(&kinds->names);
    map_deinit(&kinds->by_name);
    map_deinit(&kinds->by_id);
    map_deinit(&kinds->live);
    array_free(&kinds->parts);
    map_deinit(&kinds->part_index);
}

static uint64_t key_of(const struct stream *stream, uint64_t pid, uint64_t task)
{
    uint64_t identity[] = {stream->series.boot, pid, task};
    return names_hash(identity, sizeof(identity));
}

/* The index in `kinds` for a string's id. Each id's text is looked at once. 0 after a failure. */
static uint32_t kind_of(struct task_kinds *kinds, const struct trace_definitions *definitions,
                        uint64_t id)
{
    if (kinds->generation != definitions->generation)
        map_deinit(&kinds->by_id);
    kinds->generation = definitions->generation;
    uint64_t known = map_get(&kinds->by_id, id);
    if (known)
        return (uint32_t)known - 1;
    const char *text = trace_definitions_text(definitions, definitions->strings.items[id]);
    size_t name = names_intern(&kinds->text, &kinds->names, *text ? text : "[unknown]");
    uint32_t index = INTERN(kinds->failed, &kinds->by_name, name, &kinds->kinds,
                            (struct task_kind){.name = name});
    kinds->failed |= map_put(&kinds->by_id, id, index + 1ull) != 0;
    return index;
}

/* Counts the task if it is new. NULL after a failure. */
static struct task_kind *meet(struct task_kinds *kinds, const struct stream *stream, uint64_t pid,
                              uint64_t task, uint64_t kind)
{
    uint32_t index = kind_of(kinds, stream->locations.definitions, kind);
    uint64_t key = key_of(stream, pid, task);
    bool is_new = !map_get(&kinds->live, key);
    kinds->failed |= kinds->text.failed || (is_new && map_put(&kinds->live, key, 1));
    if (kinds->failed)
        return NULL;
    kinds->kinds.items[index].count += is_new;
    return &kinds->kinds.items[index];
}

static void add_end(struct task_kinds *kinds, const struct stream *stream,
                    const struct trace_task_end *end)
{
    /* An end has no stack, so it goes with what the task did before. */
    if (filter_names_stacks(&stream->filter) &&
        !map_get(&kinds->live, key_of(stream, end->pid, end->task)))
        return;
    struct task_kind *kind = meet(kinds, stream, end->pid, end->task, end->kind);
    /* An overlapping file may yet give an earlier part of the task's life. */
    if (!stream->series.overlaps)
        map_remove(&kinds->live, key_of(stream, end->pid, end->task));
    if (!kind)
        return;
    kind->failed += end->outcome == TRACE_TASK_FAILED;
    kind->cancelled += end->outcome == TRACE_TASK_CANCELLED;
    kinds->failed |= end->duration && array_push(&kind->durations, end->duration);
}

static void add_time(struct task_kinds *kinds, struct task_kind *kind, uint32_t node, uint64_t cpu,
                     uint64_t waiting)
{
    kind->cpu += cpu;
    kind->waiting += waiting;
    uint64_t key = names_pair((uint32_t)kind->name, node);
    uint32_t index = INTERN(kinds->failed, &kinds->part_index, key, &kinds->parts,
                            (struct task_part){.kind = kind->name, .node = node});
    if (kinds->failed)
        return;
    kinds->parts.items[index].cpu += cpu;
    kinds->parts.items[index].waiting += waiting;
}

void task_kinds_add(struct task_kinds *kinds, const struct stream *stream,
                    const struct stream_event *event, uint32_t node)
{
    const struct trace_record *record = &event->record;
    const struct trace_sample *sample = &record->sample;
    struct task_kind *kind;
    if (record->type == TRACE_TASK) {
        meet(kinds, stream, record->task.pid, record->task.task, record->task.kind);
    } else if (record->type == TRACE_TASK_END) {
        add_end(kinds, stream, &record->task_end);
    } else if (record->type == TRACE_SAMPLE && event->column == MEASURE_MAIN_COLUMN &&
               sample->task) {
        if ((kind = meet(kinds, stream, sample->pid, sample->task, sample->task_kind)))
            add_time(kinds, kind, node, sample->weight, 0);
    } else if (record->type == TRACE_WAIT && event->span.task) {
        if ((kind = meet(kinds, stream, event->span.pid, event->span.task, event->span.kind)))
            add_time(kinds, kind, node, 0, stream_span_length(event->blocked));
    }
}

static int compare_durations(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static int compare_kinds(const void *left, const void *right)
{
    const struct task_kind *a = left;
    const struct task_kind *b = right;
    if (a->cpu != b->cpu)
        return COMPARE(b->cpu, a->cpu);
    return a->waiting != b->waiting ? COMPARE(b->waiting, a->waiting) : COMPARE(a->name, b->name);
}

void task_kinds_finish(struct task_kinds *kinds)
{
    array_for_each(kind, &kinds->kinds)
        array_sort(&kind->durations, compare_durations);
    array_sort(&kinds->kinds, compare_kinds);
}

uint64_t task_kind_percentile(const struct task_kind *kind, unsigned percent)
{
    return kind->durations.items[MAX(howmany(kind->durations.count * percent, 100), 1) - 1];
}
