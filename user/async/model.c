#include "async/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/cleanup.h"

/* Tasks that run inside one another on a thread. */
#define MAX_NESTING 64
/* With its entry in a map that is half full. */
#define TASK_BYTES (sizeof(struct task) + 2 * sizeof(struct map_entry))

/* Leaves the old reference in the event, to be released with the rest. */
#define EXCHANGE(ours, given)           \
    ({                                  \
        __typeof__(ours) old_ = (ours); \
        (ours) = (given);               \
        (given) = old_;                 \
    })

struct task {
    uint64_t id;
    uint64_t created; /* 0 if that was not seen */
    uint64_t since;   /* its wait or its run began */
    uint64_t told;    /* news has covered its time up to here */
    struct task_names names;
    struct task_frame *waited_at; /* while it runs: the stack of the wait before */
    struct task_dispatch dispatch;
    struct runner *runner; /* NULL while it waits */
    struct task *outer;
    uint32_t gaps; /* the process's, when it began to wait */
};

struct runner {
    uint32_t tid;
    uint32_t nesting;
    struct task *running; /* the innermost */
    uint64_t since;
    struct task_labels *labels;
    struct task_labels *joined; /* those and the task's, once a sample has asked */
};

struct task_process {
    struct task_model *model;
    uint32_t pid;
    uint32_t gaps;
    uint32_t gaps_swept;
    uint64_t forgotten;
    size_t bytes;
    struct map tasks;
    struct map runners;
};

static void charge(struct task_process *process, size_t bytes)
{
    process->bytes += bytes;
    process->model->bytes += bytes;
}

static bool is_crowded(const struct task_process *process)
{
    const struct task_model *model = process->model;
    return model->bytes > model->limit && process->bytes > model->limit / model->processes.count;
}

static void tell(const struct task_process *process, uint64_t time, struct task_news news)
{
    news.pid = process->pid;
    news.tid = news.tid & TASK_UNKNOWN_THREAD ? 0 : news.tid;
    process->model->tell(process->model->context, time, &news);
}

/* Its events may have been among those lost. */
static bool is_unsure(const struct task_process *process, const struct task *task)
{
    return !task->runner && task->gaps != process->gaps;
}

static void settle(const struct task_process *process, struct task *task, uint64_t time)
{
    struct task_news news = {.type = TASK_NEWS_SPAN, .task = task->id, .names = task->names};
    if (task->runner) {
        uint64_t start = task->since > task->told ? task->since : task->told;
        news.tid = task->runner->tid;
        news.waited = start - task->told;
        news.running = time - start;
        news.names.stack = news.waited ? task->waited_at : NULL;
    } else if (!is_unsure(process, task)) {
        news.waited = time - task->told;
    }
    task->told = time;
    if (news.waited || news.running)
        tell(process, time, news);
}

static void note_change(struct runner *runner, uint64_t time)
{
    runner->since = time;
    task_labels_release(TAKE(runner->joined));
}

static void stop_running(const struct task_process *process, struct task *task, uint64_t time)
{
    struct runner *runner = task->runner;
    settle(process, task, time);
    struct task **link = &runner->running;
    while (*link != task)
        link = &(*link)->outer;
    *link = task->outer;
    runner->nesting--;
    note_change(runner, time);
    task_frame_release(TAKE(task->waited_at));
    task->runner = NULL;
    task->since = time;
    task->gaps = process->gaps;
}

static void free_task(struct task_process *process, struct task *task)
{
    charge(process, -(TASK_BYTES + task_labels_size(task->names.labels)));
    task_names_release(task->names);
    task_frame_release(task->waited_at);
    free(task);
}

static void remove_task(struct task_process *process, struct task *task, uint64_t time)
{
    if (task->runner)
        stop_running(process, task, time);
    map_remove(&process->tasks, task->id);
    free_task(process, task);
}

static struct task *add_task(struct task_process *process, uint64_t id, uint64_t time)
{
    struct task *task = malloc(sizeof(*task));
    if (!task || map_put_pointer(&process->tasks, id, task)) {
        free(task);
        return NULL;
    }
    *task = (struct task){.id = id, .since = time, .told = time, .gaps = process->gaps};
    charge(process, TASK_BYTES);
    return task;
}

/* Those inside `kept` stopped without saying where, so they are forgotten. */
static void unnest(struct task_process *process, struct runner *runner, const struct task *kept,
                   uint64_t time)
{
    while (runner->running != kept)
        remove_task(process, runner->running, time);
}

static void set_labels(struct task_process *process, struct task *task, struct task_event *event,
                       uint64_t time)
{
    const struct task_labels *old = task->names.labels;
    const struct task_labels *new = event->names.labels;
    if (old && new ? old->size == new->size &&memcmp(old->text, new->text, old->size) == 0
                   : old == new)
        return;
    if (task->runner) {
        settle(process, task, time);
        note_change(task->runner, time);
    }
    charge(process, task_labels_size(new) - task_labels_size(old));
    EXCHANGE(task->names.labels, event->names.labels);
}

static void on_created(struct task_process *process, const struct runner *runner, struct task *task,
                       struct task_event *event, uint64_t time)
{
    tell(process, time,
         (struct task_news){.type = TASK_NEWS_CREATED,
                            .tid = event->tid,
                            .task = event->task,
                            .names.kind = event->names.kind,
                            .parent = runner->running ? runner->running->id : 0});
    if (task)
        remove_task(process, task, time);
    task = is_crowded(process) ? NULL : add_task(process, event->task, time);
    process->forgotten += !task;
    if (!task)
        return;
    task->created = time;
    EXCHANGE(task->names.kind, event->names.kind);
    EXCHANGE(task->names.stack, event->names.stack);
}

static void on_resumed(struct task_process *process, struct runner *runner, struct task *task,
                       struct task_event *event, uint64_t time)
{
    if (task && task->runner && task->runner != runner)
        stop_running(process, task, time);
    task = task ? task : add_task(process, event->task, time);
    if (task && task->runner)
        unnest(process, runner, task, time);
    else if (!task || runner->nesting == MAX_NESTING)
        unnest(process, runner, NULL, time);
    if (!task)
        return;
    EXCHANGE(task->names.kind, event->names.kind);
    set_labels(process, task, event, time);
    if (!task->runner) {
        task->told = is_unsure(process, task) ? time : task->told;
        task->since = time;
        task->waited_at = TAKE(task->names.stack);
        task->outer = runner->running;
        task->runner = runner;
        runner->running = task;
        runner->nesting++;
    }
    EXCHANGE(task->names.stack, event->names.stack);
    task->dispatch = event->dispatch;
    note_change(runner, time);
}

static void on_suspended(struct task_process *process, struct task *task, struct task_event *event,
                         uint64_t time)
{
    stop_running(process, task, time);
    EXCHANGE(task->names.stack, event->names.stack);
    if (is_crowded(process)) {
        process->forgotten++;
        remove_task(process, task, time);
    }
}

static void on_completed(struct task_process *process, struct task *task,
                         const struct task_event *event, uint64_t time)
{
    if (task)
        settle(process, task, time);
    uint64_t created = task ? task->created : 0;
    tell(process, time,
         (struct task_news){
             .type = TASK_NEWS_ENDED,
             .outcome = event->outcome,
             .tid = event->tid,
             .task = event->task,
             .names = {.kind = event->names.kind, .labels = task ? task->names.labels : NULL},
             .duration = created ? time - created + (time == created) : 0});
    if (task)
        remove_task(process, task, time);
}

static void apply_to_task(struct task_process *process, struct runner *runner,
                          struct task_event *event, uint64_t time)
{
    struct task *task = runner->running && runner->running->id == event->task
                            ? runner->running
                            : map_get_pointer(&process->tasks, event->task);
    bool runs_here = task && task->runner == runner;
    if (event->type == TASK_CREATED) {
        on_created(process, runner, task, event, time);
    } else if (event->type == TASK_RESUMED) {
        on_resumed(process, runner, task, event, time);
    } else if (event->type == TASK_COMPLETED) {
        on_completed(process, task, event, time);
    } else if (event->type == TASK_SUSPENDED && runs_here) {
        on_suspended(process, task, event, time);
    } else if (event->type == TASK_MOVED && runs_here) {
        EXCHANGE(task->names.stack, event->names.stack);
        task->dispatch.top = event->dispatch.top;
        runner->since = time;
    } else if (event->type == TASK_LABELLED && task && (task->runner || !is_crowded(process))) {
        set_labels(process, task, event, time);
    }
}

static void free_runner(struct runner *runner)
{
    task_labels_release(runner->labels);
    task_labels_release(runner->joined);
    free(runner);
}

static void free_process(struct task_process *process)
{
    map_for_each(entry, &process->tasks)
        free_task(process, entry->pointer);
    map_for_each(entry, &process->runners)
        free_runner(entry->pointer);
    map_deinit(&process->tasks);
    map_deinit(&process->runners);
    free(process);
}

void task_model_deinit(struct task_model *model)
{
    map_for_each(entry, &model->processes)
        free_process(entry->pointer);
    map_deinit(&model->processes);
}

void task_model_settle(struct task_model *model, uint64_t time, uint32_t pid)
{
    struct task_process *process = map_get_pointer(&model->processes, pid);
    if (!process)
        return;
    map_for_each(entry, &process->tasks)
        settle(process, entry->pointer, time);
    if (process->forgotten)
        tell(process, time,
             (struct task_news){.type = TASK_NEWS_COUNTS, .forgotten = process->forgotten});
    process->forgotten = 0;
}

/* The entry for a key, which is made, zeroed, if there is none. NULL without memory. */
static void *find_or_add(struct map *map, uint64_t key, size_t size)
{
    void *found = map_get_pointer(map, key);
    if (found)
        return found;
    AUTO_FREE void *made = calloc(1, size);
    return made && map_put_pointer(map, key, made) == 0 ? TAKE(made) : NULL;
}

static void apply_to_thread(struct task_process *process, struct task_event *event, uint64_t time)
{
    struct runner *runner = find_or_add(&process->runners, event->tid, sizeof(*runner));
    if (!runner) {
        process->gaps++;
        return;
    }
    runner->tid = event->tid;
    if (event->type == TASK_THREAD_LABELLED) {
        EXCHANGE(runner->labels, event->names.labels);
        note_change(runner, time);
    } else if (event->type == TASK_THREAD_GAP || event->type == TASK_THREAD_ENDED) {
        unnest(process, runner, NULL, time);
        map_remove(&process->runners, event->tid);
        free_runner(runner);
        process->gaps += event->type == TASK_THREAD_GAP;
    } else {
        apply_to_task(process, runner, event, time);
    }
}

void task_model_apply(struct task_model *model, uint64_t time, const struct task_event *given)
{
    struct task_event event = *given;
    struct task_process *process = find_or_add(&model->processes, event.pid, sizeof(*process));
    if (process) {
        process->model = model;
        process->pid = event.pid;
    }
    if (process && event.type == TASK_PROCESS_ENDED) {
        task_model_settle(model, time, event.pid);
        map_remove(&model->processes, event.pid);
        free_process(process);
    } else if (process && event.type == TASK_THREAD_COUNTS) {
        tell(
            process, time,
            (struct task_news){.type = TASK_NEWS_COUNTS, .tid = event.tid, .counts = event.counts});
    } else if (process) {
        apply_to_thread(process, &event, time);
    }
    task_names_release(event.names);
}

static bool drop_if_unsure(struct map_entry *entry, void *process)
{
    if (!is_unsure(process, entry->pointer))
        return false;
    free_task(process, entry->pointer);
    return true;
}

void task_model_sweep(struct task_model *model)
{
    map_for_each(entry, &model->processes) {
        struct task_process *process = entry->pointer;
        if (process->gaps_swept != process->gaps)
            map_remove_if(&process->tasks, drop_if_unsure, process);
        process->gaps_swept = process->gaps;
    }
}

static size_t length_to(const char *start, const char *end, char stop)
{
    const char *found = memchr(start, stop, (size_t)(end - start));
    return (size_t)((found ? found : end) - start);
}

static bool has_key(const struct task_labels *labels, const char *key, size_t size)
{
    const char *end = labels->text + labels->size;
    for (const char *line = labels->text; line < end; line += length_to(line, end, '\n') + 1)
        if (length_to(line, end, '=') == size && memcmp(line, key, size) == 0)
            return true;
    return false;
}

static struct task_labels *join_labels(const struct task_labels *first,
                                       const struct task_labels *second)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    buffer_put(&text, first->text, first->size);
    const char *end = second->text + second->size;
    for (const char *line = second->text; line < end; line += length_to(line, end, '\n') + 1) {
        if (has_key(first, line, length_to(line, end, '=')))
            continue;
        buffer_put(&text, "\n", 1);
        buffer_put(&text, line, length_to(line, end, '\n'));
    }
    return text.failed ? NULL : task_labels_create(text.data, text.size);
}

static struct task_view view_of(const struct task *task)
{
    return (struct task_view){.task = task->id,
                              .tid = task->runner ? task->runner->tid : 0,
                              .since = task->since,
                              .names = task->names,
                              .dispatch = task->dispatch};
}

struct task_view task_model_thread(struct task_model *model, uint32_t pid, uint32_t tid)
{
    const struct task_process *process = map_get_pointer(&model->processes, pid);
    struct runner *runner = process ? map_get_pointer(&process->runners, tid) : NULL;
    if (!runner)
        return (struct task_view){0};
    struct task_view view = runner->running ? view_of(runner->running) : (struct task_view){0};
    view.since = runner->since;
    if (view.names.labels && runner->labels && !runner->joined)
        runner->joined = join_labels(view.names.labels, runner->labels);
    if (runner->labels)
        view.names.labels = view.names.labels ? runner->joined : runner->labels;
    return view;
}

void task_model_visit(const struct task_model *model, uint32_t pid,
                      void (*visit)(void *context, const struct task_view *view), void *context)
{
    const struct task_process *process = map_get_pointer(&model->processes, pid);
    if (!process)
        return;
    map_for_each(entry, &process->tasks) {
        struct task_view view = view_of(entry->pointer);
        if (!is_unsure(process, entry->pointer))
            visit(context, &view);
    }
}
