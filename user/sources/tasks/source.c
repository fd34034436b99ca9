/* The source of async tasks. feed.h brings events into the merge, and tasks.h takes them out. */
#include "sources/tasks/source.h"

#include <errno.h>

#include "async/marker.h"
#include "sources/measures.h"
#include "sources/tasks/tasks.h"

struct tasks_state {
    const struct plugin_host *host;
    struct task_feed *feed;
    unsigned groups[RS_SLOTS]; /* the control thread's: what each slot's settings ask for, or 0 */
    struct tasks tasks;        /* the dispatch thread's */
};

static int create(const struct plugin_host *host, void **self)
{
    struct tasks_state *state = calloc(1, sizeof(*state));
    if (!state)
        return -ENOMEM;
    int status = task_feed_create(host, &state->feed);
    if (status) {
        free(state);
        return status;
    }
    state->host = host;
    tasks_init(&state->tasks, host, state->feed);
    *self = state;
    return 0;
}

static void destroy(void *self)
{
    struct tasks_state *state = self;
    tasks_deinit(&state->tasks);
    task_feed_destroy(state->feed);
    free(state);
}

/* A marker is taken as soon as it is seen, since its program may already be writing events. */
static void on_sideband(void *self, const struct sideband_event *event)
{
    struct tasks_state *state = self;
    const struct procfs_mapping *mapping = &event->mapping;
    if (event->kind != SIDEBAND_MAPPING || !async_is_marker(mapping->path))
        return;
    uint32_t slots = kernel_target_slots(state->host->resources->kernel, event->pid);
    struct task_offer offer = {
        .marker = {event->pid, event->tid, mapping->start, mapping->end, mapping->inode},
        .slots = slots,
        .time = event->time,
        .just_made = true};
    task_feed_offer(state->feed, &offer);
}

static uint64_t drain(void *self, uint64_t now, uint64_t watermark)
{
    return task_feed_drain(((struct tasks_state *)self)->feed, now, watermark);
}

static struct tasks *tasks_at(void *self, struct dispatch *dispatch)
{
    struct tasks *tasks = &((struct tasks_state *)self)->tasks;
    tasks->dispatch = dispatch;
    return tasks;
}

static void take_message(void *self, struct dispatch *dispatch, const void *item)
{
    struct tasks *tasks = tasks_at(self, dispatch);
    const struct task_message *message = item;
    switch (message->kind) {
    case TASK_MESSAGE_EVENT:
        tasks_apply(tasks, &message->event);
        break;
    case TASK_MESSAGE_AUDIENCE:
        tasks_direct(tasks, message->event.pid, message->slots);
        break;
    case TASK_MESSAGE_ENABLE:
        tasks->slots |= message->slots;
        break;
    case TASK_MESSAGE_EDGE:
        tasks_settle(tasks, message->slots);
        break;
    case TASK_MESSAGE_LIST:
        tasks_list(tasks, message->slots, message->list.pid, message->list.listing);
        break;
    }
}

static void on_slot_reset(void *self, struct dispatch *dispatch, unsigned slot)
{
    tasks_reset_slot(tasks_at(self, dispatch), slot);
}

static void on_notice(void *self, struct dispatch *dispatch, const struct process *process,
                      const struct sideband_event *event, const struct module *module)
{
    tasks_notice(tasks_at(self, dispatch), process, event, module);
}

static void on_rundown(void *self, struct dispatch *dispatch, unsigned slot,
                       const struct process *process)
{
    tasks_look_at(tasks_at(self, dispatch), process, 1u << slot);
}

static void amend_stack(void *self, struct dispatch *dispatch, const struct rs_record *record,
                        uint64_t since, struct user_stack *stack)
{
    tasks_join(tasks_at(self, dispatch), record, since, stack);
}

static void sweep(void *self, struct dispatch *dispatch)
{
    tasks_sweep(tasks_at(self, dispatch));
}

static void declare_measures(const struct source_settings *settings, struct declared_measures *list)
{
    if (settings->tasks.enabled)
        measures_add_waits(list);
}

static void conclude(void *self, const struct source_request *request, bool is_accepted)
{
    struct tasks_state *state = self;
    const struct tasks_settings *settings = &request->settings->tasks;
    if (!is_accepted)
        return;
    state->groups[request->slot] = settings->enabled ? tasks_settings_groups(settings) : 0;
    if (request->is_new_target)
        task_feed_clear_slot(state->feed, request->slot);
}

static struct task_message *push(const struct tasks_state *state, uint64_t time,
                                 enum task_message_kind kind, unsigned slot)
{
    struct task_message *message = engine_push_item(state->host->engine, time, sizeof(*message));
    *message = (struct task_message){
        .type = state->host->message_type, .kind = (uint8_t)kind, .slots = 1u << slot};
    return message;
}

static void enable(void *self, unsigned slot)
{
    struct tasks_state *state = self;
    if (!state->groups[slot])
        return;
    push(state, engine_hold(state->host->engine), TASK_MESSAGE_ENABLE, slot);
    engine_release(state->host->engine);
    task_feed_switch(state->feed, slot, state->groups[slot]);
}

static void push_edge(void *self, unsigned slot, uint64_t time)
{
    const struct tasks_state *state = self;
    if (state->groups[slot])
        push(state, time, TASK_MESSAGE_EDGE, slot);
}

static void disable(void *self, unsigned slot)
{
    task_feed_switch(((struct tasks_state *)self)->feed, slot, 0);
}

static void release(void *self, unsigned slot)
{
    task_feed_clear_slot(((struct tasks_state *)self)->feed, slot);
}

void tasks_source_list(void *self, unsigned slot, pid_t pid, struct task_listing *listing)
{
    const struct tasks_state *state = self;
    if (listing)
        listing->references++;
    struct task_message *message =
        push(state, engine_hold(state->host->engine), TASK_MESSAGE_LIST, slot);
    message->list.pid = (uint32_t)pid;
    message->list.listing = listing;
    engine_release(state->host->engine);
}

const struct source tasks_source = {
    .plugin =
        {
            .create = create,
            .destroy = destroy,
            .on_sideband = on_sideband,
            .drain = drain,
            .take_message = take_message,
            .on_slot_reset = on_slot_reset,
            .on_notice = on_notice,
            .on_rundown = on_rundown,
            .amend_stack = amend_stack,
            .sweep = sweep,
        },
    .declare_measures = declare_measures,
    .conclude = conclude,
    .enable = enable,
    .push_edge = push_edge,
    .disable = disable,
    .release = release,
};
