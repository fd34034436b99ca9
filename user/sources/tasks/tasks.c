#include "sources/tasks/tasks.h"

#include "async/marker.h"
#include "base/cleanup.h"
#include "base/shares.h"
#include "os/thread.h"
#include "sources/tasks/entries.h"

/* Past this much news between two flushes, a process gives way to the others in a queue. */
#define MUCH_NEWS 10000

struct audience {
    uint32_t slots;
    uint64_t news;
};

static void tell_slots(const struct tasks *tasks, uint32_t slots, const struct task_news *news,
                       enum queue_priority priority)
{
    uint64_t time = dispatch_time(tasks->dispatch);
    for_each_bit(output, dispatch_outputs(tasks->dispatch, slots))
        task_entry_put(dispatch_queue(tasks->dispatch, output), time, news, priority);
}

static void tell(void *context, uint64_t time, const struct task_news *news)
{
    struct tasks *tasks = context;
    struct audience *audience = map_get_pointer(&tasks->audiences, news->pid);
    (void)time;
    if (!audience)
        return;
    enum queue_priority share = ++audience->news > MUCH_NEWS ? QUEUE_HALF : QUEUE_MOST;
    tell_slots(tasks, audience->slots, news,
               tasks->settling || news->type == TASK_NEWS_COUNTS ? QUEUE_BEYOND : share);
}

void tasks_init(struct tasks *tasks, const struct plugin_host *host, struct task_feed *feed)
{
    *tasks = (struct tasks){
        .host = host,
        .feed = feed,
        .model = {.tell = tell,
                  .context = tasks,
                  .limit = share_allowance(host->resources->budget, SHARE_TASKS, 0)}};
}

void tasks_deinit(struct tasks *tasks)
{
    task_model_deinit(&tasks->model);
    map_for_each(entry, &tasks->audiences)
        free(entry->pointer);
    map_deinit(&tasks->audiences);
    map_deinit(&tasks->strangers);
}

static void settle(struct tasks *tasks, uint32_t pid)
{
    tasks->settling = true;
    task_model_settle(&tasks->model, dispatch_time(tasks->dispatch), pid);
    tasks->settling = false;
}

static void end_process(struct tasks *tasks, uint32_t pid)
{
    settle(tasks, pid);
    task_model_apply(&tasks->model, dispatch_time(tasks->dispatch),
                     &(struct task_event){.type = TASK_PROCESS_ENDED, .pid = pid});
}

void tasks_direct(struct tasks *tasks, uint32_t pid, uint32_t slots)
{
    (slots ? settle : end_process)(tasks, pid);
    struct audience *audience = map_get_pointer(&tasks->audiences, pid);
    map_remove(&tasks->audiences, pid);
    audience = audience ? audience : calloc(1, sizeof(*audience));
    if (audience)
        audience->slots = slots;
    if (!audience || !slots || map_put_pointer(&tasks->audiences, pid, audience))
        free(audience);
}

void tasks_apply(struct tasks *tasks, const struct task_event *event)
{
    if (map_get(&tasks->audiences, event->pid))
        task_model_apply(&tasks->model, dispatch_time(tasks->dispatch), event);
    else
        task_names_release(event->names);
}

void tasks_reset_slot(struct tasks *tasks, unsigned slot)
{
    tasks->slots &= ~(1u << slot);
    map_deinit(&tasks->strangers);
}

void tasks_look_at(const struct tasks *tasks, const struct process *process, uint32_t slots)
{
    if (!process->exited_at)
        task_feed_look(tasks->feed, process, slots, dispatch_time(tasks->dispatch));
}

void tasks_notice(struct tasks *tasks, const struct process *process,
                  const struct sideband_event *event, const struct module *module)
{
    if (event->kind == SIDEBAND_EXEC || (event->kind == SIDEBAND_EXIT && process->exited_at)) {
        if (map_get(&tasks->audiences, (uint64_t)event->pid))
            end_process(tasks, (uint32_t)event->pid);
        task_feed_forget(tasks->feed, event->pid,
                         dispatch_time(tasks->dispatch) - dispatch_lateness(tasks->dispatch));
    } else if (module && async_is_marker(module->path)) {
        /* The drain thread knew only of the recordings that name their targets. */
        uint32_t slots = dispatch_broad_slots_with(tasks->dispatch, process);
        if (slots)
            tasks_look_at(tasks, process, slots);
    }
}

void tasks_sweep(struct tasks *tasks)
{
    /* A stranger may be a process that has joined a cgroup. */
    map_for_each(entry, &tasks->strangers) {
        const struct process *process = dispatch_find_process(tasks->dispatch, (pid_t)entry->key);
        if (process)
            tasks_look_at(tasks, process, (uint32_t)entry->value);
    }
    map_deinit(&tasks->strangers);
    map_for_each(entry, &tasks->audiences)
        ((struct audience *)entry->pointer)->news = 0;
    task_model_sweep(&tasks->model);
    budget_adjust(tasks->host->resources->budget, &tasks->charged, tasks->model.bytes);
    tasks->model.limit =
        share_allowance(tasks->host->resources->budget, SHARE_TASKS, tasks->charged);
}

/* The first frame from `start` on that a call returns to at this address; 0 if there is none. */
static size_t find_return(const struct process *process, const struct user_stack *stack,
                          size_t start, uint64_t address)
{
    const struct mapping *mapping = process_find_mapping(process, address - 1);
    for (size_t i = start; mapping && i < stack->count; i++)
        if (stack->frames[i].module == mapping->module &&
            stack->frames[i].address == address - 1 - mapping->bias)
            return i;
    return 0;
}

/* Takes out the frames that the logical ones replace. Returns false if the stack has none. */
static bool make_way(const struct process *process, struct task_dispatch dispatch,
                     struct user_stack *stack)
{
    if (!dispatch.root && !dispatch.top) {
        stack->task.callees = stack->count;
        return true;
    }
    size_t top = process ? find_return(process, stack, 1, dispatch.top) : 0;
    size_t root = process ? find_return(process, stack, MAX(top, 1), dispatch.root) : 0;
    top = top ? top : root;
    root = root ? root : top;
    if (!top)
        return false;
    memmove(&stack->frames[top - 1], &stack->frames[root],
            (stack->count - root) * sizeof(stack->frames[0]));
    stack->count -= root - top + 1;
    stack->task.callees = top - 1;
    return true;
}

void tasks_join(struct tasks *tasks, const struct rs_record *record, uint64_t time,
                struct user_stack *stack)
{
    uint32_t bit = 1u << record->slot;
    if (!(tasks->slots & bit))
        return;
    const struct audience *audience = map_get_pointer(&tasks->audiences, record->pid);
    if (!audience || !(audience->slots & bit)) {
        (void)map_put(&tasks->strangers, record->pid,
                      map_get(&tasks->strangers, record->pid) | bit);
        return;
    }
    struct task_view view = task_model_thread(&tasks->model, record->pid, record->tid);
    if (view.since > time)
        return;
    /* A runtime's own labels stay, unless the task or the thread has some. */
    if (!view.names.labels)
        view.names.labels = stack->task.names.labels;
    stack->task = (struct stack_task){.id = view.task, .names = view.names};
    const struct process *process = dispatch_find_process(tasks->dispatch, (pid_t)record->pid);
    if (view.names.stack && !make_way(process, view.dispatch, stack))
        stack->task.names.stack = NULL;
}

void tasks_settle(struct tasks *tasks, uint32_t slots)
{
    map_for_each(entry, &tasks->audiences)
        if (((const struct audience *)entry->pointer)->slots & slots)
            settle(tasks, (uint32_t)entry->key);
}

struct lister {
    const struct tasks *tasks;
    uint32_t slots;
    uint32_t pid;
    struct task_listing *listing;
};

static void list_task(void *context, const struct task_view *view)
{
    const struct lister *lister = context;
    struct task_news news = {.type = TASK_NEWS_LISTED,
                             .pid = lister->pid,
                             .tid = view->tid & TASK_UNKNOWN_THREAD ? 0 : view->tid,
                             .task = view->task,
                             .names = view->names,
                             .age = dispatch_time(lister->tasks->dispatch) - view->since};
    tell_slots(lister->tasks, lister->slots, &news, QUEUE_BEYOND);
    if (lister->listing)
        task_listing_add(lister->listing, &news);
}

void tasks_list(struct tasks *tasks, uint32_t slots, uint32_t pid, struct task_listing *listing)
{
    const struct audience *audience = map_get_pointer(&tasks->audiences, pid);
    if (audience && audience->slots & slots)
        task_model_visit(&tasks->model, pid, list_task,
                         &(struct lister){tasks, slots, pid, listing});
    if (!listing)
        return;
    listing->done = true;
    task_listing_release(listing);
    wakeup_ring(tasks->host->resources->wakeup);
}
