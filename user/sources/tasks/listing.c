#include "sources/tasks/listing.h"

#include <inttypes.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"

/* As JSON, a task takes the daemon about a kilobyte. */
#define MAX_IN_JSON 10000
#define MAX_GROUPS 200

struct task_listing *task_listing_create(void)
{
    struct task_listing *listing = calloc(1, sizeof(*listing));
    if (listing)
        listing->references = 1;
    return listing;
}

void task_listing_release(struct task_listing *listing)
{
    if (!listing || atomic_fetch_sub(&listing->references, 1) != 1)
        return;
    array_for_each(task, &listing->tasks)
        task_names_release(task->names);
    array_free(&listing->tasks);
    free(listing);
}

void task_listing_add(struct task_listing *listing, const struct task_news *task)
{
    if (array_push(&listing->tasks, *task) == 0)
        task_names_hold(task->names);
}

static void put_name(struct buffer *out, const char *name)
{
    text_put_escaped(out, name, strlen(name));
}

static json_t *text_json(const char *text, size_t size, const char *suffix)
{
    CLEANUP(buffer_deinit) struct buffer out = {0};
    text_put_escaped(&out, text, size);
    buffer_put_text(&out, suffix);
    return json_string(buffer_text(&out));
}

static json_t *name_json(const char *name, const char *suffix)
{
    return text_json(name, strlen(name), suffix);
}

static json_t *labels_json(const struct task_labels *labels)
{
    json_t *object = json_object();
    const char *end = labels ? labels->text + labels->size : NULL;
    for (const char *line = labels ? labels->text : NULL, *stop; line < end; line = stop + 1) {
        stop = memchr(line, '\n', (size_t)(end - line)) ?: end;
        const char *equals = memchr(line, '=', (size_t)(stop - line));
        json_t *key = equals ? text_json(line, (size_t)(equals - line), "") : NULL;
        if (key)
            json_object_set_new(object, json_string_value(key),
                                text_json(equals + 1, (size_t)(stop - equals - 1), ""));
        json_decref(key);
    }
    return object;
}

static json_t *task_json(const struct task_news *task)
{
    const struct task_frame *top = task->names.stack;
    json_t *stack = json_array();
    for (const struct task_frame *frame = top; frame; frame = frame->caller)
        json_array_insert_new(stack, 0, name_json(frame->function, "_[a]"));
    char line[16];
    snprintf(line, sizeof(line), ":%u", top ? top->line : 0);
    return json_pack(
        "{s:I, s:o, s:s, s:o?, s:I, s:o, s:o?, s:o}", "id", (json_int_t)task->task, "kind",
        name_json(task->names.kind ? task->names.kind->function : "", ""), "state",
        task->tid ? "running" : "waiting", "tid", task->tid ? json_integer(task->tid) : NULL,
        "age_ns", (json_int_t)task->age, "labels", labels_json(task->names.labels), "await",
        !task->tid && top && top->line ? name_json(top->file, line) : NULL, "stack", stack);
}

/* Those that run, and then those that have waited longest. */
static int compare_ages(const void *left, const void *right)
{
    const struct task_news *a = left;
    const struct task_news *b = right;
    if (!a->tid != !b->tid)
        return a->tid ? -1 : 1;
    return a->age != b->age ? COMPARE(b->age, a->age) : COMPARE(a->task, b->task);
}

void task_listing_put_json(struct task_listing *listing, json_t *snapshot)
{
    array_sort(&listing->tasks, compare_ages);
    /* The snapshot may have the parked tasks of the process's runtimes already. */
    if (!json_object_get(snapshot, "tasks"))
        json_object_set_new(snapshot, "tasks", json_array());
    json_t *tasks = json_object_get(snapshot, "tasks");
    for (size_t i = 0; i < MIN(listing->tasks.count, MAX_IN_JSON); i++)
        json_array_append_new(tasks, task_json(&listing->tasks.items[i]));
    json_int_t parked = json_integer_value(json_object_get(snapshot, "task_count"));
    json_object_set_new(snapshot, "task_count",
                        json_integer(parked + (json_int_t)listing->tasks.count));
}

static int compare_places(const struct task_news *a, const struct task_news *b)
{
    uint64_t first = a->names.stack ? a->names.stack->path : 0;
    uint64_t second = b->names.stack ? b->names.stack->path : 0;
    return a->tid != b->tid ? COMPARE(a->tid, b->tid) : COMPARE(first, second);
}

static int compare_tasks(const void *left, const void *right)
{
    int order = compare_places(left, right);
    return order ? order : compare_ages(left, right);
}

struct group {
    const struct task_news *oldest;
    size_t count;
};

/* As with threads, the unusual come first. */
static int compare_groups(const void *left, const void *right)
{
    const struct group *a = left;
    const struct group *b = right;
    return a->count != b->count ? COMPARE(a->count, b->count) : compare_ages(a->oldest, b->oldest);
}

static void put_group(struct buffer *out, const struct group *group)
{
    const struct task_news *task = group->oldest;
    buffer_printf(out, "\n%s task%s ", text_count(group->count).text, group->count == 1 ? "" : "s");
    if (task->tid)
        buffer_printf(out, "running on thread %u", task->tid);
    else
        buffer_put_text(out, "waiting");
    buffer_printf(out, "%s for %.3f s: #%" PRIu64 "\n", group->count == 1 ? "" : ", the longest",
                  (double)task->age / NS_PER_SECOND, task->task);
    for (const struct task_frame *frame = task->names.stack; frame; frame = frame->caller) {
        buffer_put_text(out, "    ");
        put_name(out, frame->function);
        buffer_put_text(out, frame->line ? "_[a] at " : "_[a]");
        put_name(out, frame->file);
        if (frame->line)
            buffer_printf(out, ":%u", frame->line);
        buffer_put_text(out, "\n");
    }
}

void task_listing_put_text(struct task_listing *listing, struct buffer *out)
{
    array_sort(&listing->tasks, compare_tasks);
    AUTO_FREE struct group *groups = calloc(listing->tasks.count + 1, sizeof(*groups));
    out->failed |= !groups;
    if (!groups)
        return;
    size_t count = 0;
    array_for_each(task, &listing->tasks) {
        if (count == 0 || compare_places(groups[count - 1].oldest, task))
            groups[count++].oldest = task;
        groups[count - 1].count++;
    }
    qsort(groups, count, sizeof(*groups), compare_groups);
    /* The largest are shown too. */
    for (size_t i = 0; i < count; i++) {
        if (i == MAX_GROUPS / 2 && count > MAX_GROUPS) {
            buffer_printf(out, "\n%s more groups of tasks\n", text_count(count - MAX_GROUPS).text);
            i = count - MAX_GROUPS / 2;
        }
        put_group(out, &groups[i]);
    }
}
