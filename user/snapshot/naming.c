#include "snapshot/naming.h"

#include <errno.h>

#include "analysis/labels.h"
#include "analysis/names.h"

void snapshot_naming_deinit(struct snapshot_naming *naming)
{
    map_deinit(&naming->texts);
    map_deinit(&naming->stacks);
    map_deinit(&naming->stacks_by_id);
    map_deinit(&naming->groups);
    buffer_deinit(&naming->scratch);
}

static uint32_t keep(struct snapshot_naming *naming, const char *text)
{
    return (uint32_t)names_intern(&naming->snapshot->texts, &naming->texts, text);
}

static uint32_t keep_scratch(struct snapshot_naming *naming)
{
    uint32_t offset = keep(naming, buffer_text(&naming->scratch));
    naming->scratch.size = 0;
    return offset;
}

static uint32_t keep_string(struct snapshot_naming *naming, uint64_t id)
{
    const struct trace_definitions *definitions = naming->definitions;
    return keep(naming, trace_definitions_text(definitions, definitions->strings.items[id]));
}

static uint32_t keep_raw(struct snapshot_naming *naming, struct trace_bytes text)
{
    text_put_escaped(&naming->scratch, text.data, text.size);
    return keep_scratch(naming);
}

static uint32_t keep_labels(struct snapshot_naming *naming, struct trace_bytes labels)
{
    struct cursor in = cursor_over(labels.data, labels.size);
    for (struct label label; labels_next(&in, &label);) {
        text_put_escaped(&naming->scratch, label.key.data, label.key.size);
        buffer_put_text(&naming->scratch, "=");
        text_put_escaped(&naming->scratch, label.value.data, label.value.size);
        buffer_put_text(&naming->scratch, "\n");
    }
    return keep_scratch(naming);
}

static struct snapshot_frame name_frame(struct snapshot_naming *naming, uint32_t id)
{
    const struct trace_frame *frame = &naming->definitions->frames.items[id];
    trace_frame_label(naming->definitions, id, &naming->scratch);
    struct snapshot_frame named = {.label = keep_scratch(naming), .line = (uint32_t)frame->line};
    named.file = keep_string(naming, frame->file);
    return named;
}

static uint32_t find_stack(struct snapshot_naming *naming, uint64_t id)
{
    uint32_t ids[TRACE_MAX_DEPTH];
    size_t count = trace_stack_frames(naming->definitions, id, ids);
    struct snapshot_stack stack = {0};
    naming->failed |= array_reserve(&stack.frames, count) != 0;
    for (size_t i = 0; i < count && !naming->failed; i++)
        stack.frames.items[stack.frames.count++] = name_frame(naming, ids[i]);
    uint64_t key = names_hash(stack.frames.items, stack.frames.count * sizeof(*stack.frames.items));
    size_t known = naming->snapshot->stacks.count;
    uint32_t index = INTERN(naming->failed, &naming->stacks, key, &naming->snapshot->stacks, stack);
    if (naming->snapshot->stacks.count == known)
        array_free(&stack.frames);
    return index;
}

uint32_t snapshot_naming_stack(struct snapshot_naming *naming, uint64_t id)
{
    uint64_t key = names_pair((uint32_t)naming->definitions->generation, (uint32_t)id);
    uint64_t known = map_get(&naming->stacks_by_id, key);
    if (known)
        return (uint32_t)known - 1;
    uint32_t index = find_stack(naming, id);
    (void)map_put(&naming->stacks_by_id, key, index + 1ull);
    return index;
}

void snapshot_naming_add_task(struct snapshot_naming *naming,
                              const struct trace_snapshot_task *task)
{
    struct snapshot *snapshot = naming->snapshot;
    struct snapshot_task_group group = {.kind = keep_string(naming, task->kind)};
    group.state = keep_raw(naming, task->state);
    group.stack = snapshot_naming_stack(naming, task->stack);
    uint32_t identity[] = {group.kind, group.state, group.stack};
    uint32_t index = INTERN(naming->failed, &naming->groups, names_hash(identity, sizeof(identity)),
                            &snapshot->task_groups, group);
    if (naming->failed)
        return;
    struct snapshot_task kept = {.id = task->task, .name = keep_raw(naming, task->name)};
    kept.labels = keep_labels(naming, task->labels);
    naming->failed = array_push(&snapshot->task_groups.items[index].tasks, kept);
    snapshot->task_count++;
}

static int compare_tasks(const void *left, const void *right)
{
    const struct snapshot_task *a = left;
    const struct snapshot_task *b = right;
    return COMPARE(a->id, b->id);
}

/* The unusual tasks are the interesting ones, and the last that a report should leave out. */
static int compare_groups(const void *left, const void *right)
{
    const struct snapshot_task_group *a = left;
    const struct snapshot_task_group *b = right;
    return a->tasks.count != b->tasks.count ? COMPARE(a->tasks.count, b->tasks.count)
                                            : compare_tasks(a->tasks.items, b->tasks.items);
}

int snapshot_naming_finish(struct snapshot_naming *naming)
{
    struct snapshot *snapshot = naming->snapshot;
    keep(naming, "");
    if (naming->failed || naming->scratch.failed || snapshot->texts.failed)
        return -ENOMEM;
    array_for_each(group, &snapshot->task_groups)
        array_sort(&group->tasks, compare_tasks);
    array_sort(&snapshot->task_groups, compare_groups);
    return 0;
}
