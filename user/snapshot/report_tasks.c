#include "snapshot/report_tasks.h"

#include <inttypes.h>

#include "analysis/labels.h"
#include "base/cleanup.h"
#include "snapshot/report_stack.h"

#define MAX_LISTED 12
/* What jansson takes for an object and its members. */
#define JSON_OBJECT_BYTES 1024
/* The punctuation, indentation and members' names of a frame that is written as JSON. */
#define JSON_FRAME_BYTES 80
/* The daemon's reply has the text beside the JSON, and copies both as it writes them. */
#define TEXT_SHARES 8
#define NO_ROOM "no more fit in its share of memory"

static json_t *labels_json(const char *text)
{
    json_t *object = json_object();
    struct cursor in = cursor_over(text, strlen(text));
    for (struct label label; labels_next(&in, &label);) {
        AUTO_FREE char *key = strndup(label.key.data, label.key.size);
        json_object_set_new(object, key, json_stringn(label.value.data, label.value.size));
    }
    return object;
}

/* The tasks of a group share their stack's objects, but each has the stack written out. */
static size_t written_size(const struct snapshot *snapshot, uint32_t stack)
{
    size_t size = 0;
    array_for_each(frame, &snapshot->stacks.items[stack].frames)
        size += JSON_FRAME_BYTES + 2 * strlen(snapshot_text(snapshot, frame->label)) +
                strlen(snapshot_text(snapshot, frame->file));
    return size;
}

/* Returns false once `used` is beyond the snapshot's memory. */
static bool add_group(json_t *tasks, const struct snapshot *snapshot,
                      const struct snapshot_task_group *group, size_t *used)
{
    json_t *labels = report_stack_labels(snapshot, group->stack);
    json_t *frames = report_stack_frames(snapshot, group->stack);
    size_t each = JSON_OBJECT_BYTES + 2 * written_size(snapshot, group->stack);
    *used += json_array_size(frames) * JSON_OBJECT_BYTES;
    array_for_each(task, &group->tasks) {
        const char *own_labels = snapshot_text(snapshot, task->labels);
        *used += each + 4 * strlen(own_labels);
        if (*used > snapshot->memory)
            break;
        json_array_append_new(
            tasks, json_pack("{s:I, s:s, s:s?, s:s, s:o, s:O, s:O}", "id", (json_int_t)task->id,
                             "kind", snapshot_text(snapshot, group->kind), "name",
                             task->name ? snapshot_text(snapshot, task->name) : NULL, "state",
                             snapshot_text(snapshot, group->state), "labels",
                             labels_json(own_labels), "stack", labels, "frames", frames));
    }
    json_decref(labels);
    json_decref(frames);
    return *used <= snapshot->memory;
}

void report_tasks_put_json(json_t *object, const struct snapshot *snapshot)
{
    json_t *tasks = json_array();
    size_t used = 0;
    array_for_each(group, &snapshot->task_groups)
        if (!add_group(tasks, snapshot, group, &used))
            break;
    const char *cut = snapshot->tasks_cut.text;
    if (!*cut && json_array_size(tasks) < snapshot->task_count)
        cut = NO_ROOM " as JSON; the text and the trace have more";
    json_object_set_new(object, "task_count", json_integer((json_int_t)snapshot->task_count));
    json_object_set_new(object, "tasks_cut", *cut ? json_string(cut) : json_null());
    json_object_set_new(object, "tasks", tasks);
}

static void put_group(struct buffer *out, const struct snapshot *snapshot,
                      const struct snapshot_task_group *group)
{
    size_t count = group->tasks.count;
    buffer_printf(out, "\n%s %s%s [%s]:", text_count(count).text,
                  snapshot_text(snapshot, group->kind), count == 1 ? "" : "s",
                  snapshot_text(snapshot, group->state));
    for (size_t i = 0; i < MIN(count, MAX_LISTED); i++) {
        const struct snapshot_task *task = &group->tasks.items[i];
        if (task->name)
            buffer_printf(out, "%s \"%s\"", i ? "," : "", snapshot_text(snapshot, task->name));
        else
            buffer_printf(out, "%s %" PRIu64, i ? "," : "", task->id);
    }
    if (count > MAX_LISTED)
        buffer_printf(out, " and %s more", text_count(count - MAX_LISTED).text);
    buffer_put_text(out, "\n");
    report_stack_put_text(out, snapshot, group->stack);
}

void report_tasks_put_text(struct buffer *out, const struct snapshot *snapshot)
{
    buffer_printf(out, "\n%s task%s, read a moment after the threads.\n",
                  text_count(snapshot->task_count).text, snapshot->task_count == 1 ? "" : "s");
    if (*snapshot->tasks_cut.text)
        buffer_printf(out, "The list of tasks is cut short: %s.\n", snapshot->tasks_cut.text);
    size_t end = out->size + snapshot->memory / TEXT_SHARES;
    size_t left = snapshot->task_count;
    array_for_each(group, &snapshot->task_groups) {
        if (out->size > end) {
            buffer_printf(out, "\nThe last %s tasks are not shown: " NO_ROOM ".\n",
                          text_count(left).text);
            return;
        }
        put_group(out, snapshot, group);
        left -= group->tasks.count;
    }
}
