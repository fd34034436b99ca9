/* The off-CPU source: the waits of targets' threads. Its BPF side is in bpf/sources/offcpu/. */
#include <errno.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "sources/measures.h"
#include "sources/offcpu/entries.h"
#include "sources/offcpu/sleepers.h"
#include "sources/offcpu/wait_stacks.h"
#include "sources/offcpu/windows.h"

struct offcpu_state {
    const struct plugin_host *host;

    /* The control thread's. */
    struct wait_windows windows;
    uint32_t wanting;   /* bit set of the slots whose settings ask for waits */
    struct buffer edge; /* records, from read_edge until push_edge */

    /* The dispatch thread's. */
    struct wait_stacks stacks[RS_SLOTS];
    uint32_t has_had_waits; /* bit set of slots, since each one's last reset */
    struct map remapped;    /* the PIDs that have mapped code or made an exec since the sweep */
};

struct sleepers_message {
    uint8_t type;
    uint8_t slot;
    struct sleepers *sleepers; /* owned */
};

static int create(const struct plugin_host *host, void **self)
{
    struct offcpu_state *state = calloc(1, sizeof(*state));
    if (!state)
        return -ENOMEM;
    state->host = host;
    state->windows.kernel = host->resources->kernel;
    *self = state;
    return 0;
}

static void destroy(void *self)
{
    struct offcpu_state *state = self;
    map_deinit(&state->remapped);
    free(state);
}

static void take_wait(struct offcpu_state *state, struct dispatch *dispatch,
                      const struct rs_stack_event *event)
{
    const struct rs_record *header = &event->header;
    const struct rs_wait *wait = stack_event_values(event);
    struct wait_stacks *stacks = &state->stacks[header->slot];
    /* Its frames were walked when the wait began, so they say nothing of today's unwind table. */
    struct user_stack *stack = dispatch_finish_stack(dispatch, event, false);
    if (event->stop == RS_STOP_SENT_EARLIER)
        wait_stacks_get(stacks, header->tid, wait, stack);
    /* Waits that were added together may have been in any task. */
    uint64_t start = wait->count > 1 ? 0 : wait->end - wait->runnable - wait->blocked;
    dispatch_amend_stack(dispatch, header, start, stack);
    for_each_bit(output, dispatch_outputs(dispatch, 1u << header->slot))
        wait_entry_put(dispatch_queue(dispatch, output), dispatch_time(dispatch), event, stack);
    state->has_had_waits |= 1u << header->slot;
    if (wait->exited)
        wait_stacks_drop_thread(stacks, header->tid);
}

static void take_record(void *self, struct dispatch *dispatch, const struct rs_record *record)
{
    struct offcpu_state *state = self;
    const struct rs_stack_event *event = (const void *)record;
    if (record->type == RS_RECORD_WAIT) {
        take_wait(state, dispatch, event);
        return;
    }
    const struct rs_wait_stack *values = stack_event_values(event);
    struct wait_stack_key key = {record->pid, record->tid, (unsigned)values->way,
                                 .time = record->time};
    wait_stacks_put(&state->stacks[record->slot], &key,
                    dispatch_finish_stack(dispatch, event, true));
}

struct sleeper_taker {
    struct dispatch *dispatch;
    struct wait_stacks *stacks;
    unsigned slot;
};

static void take_sleeper(void *context, struct sleeper *sleeper, uint64_t copied_at)
{
    const struct sleeper_taker *taker = context;
    struct wait_stack_key key = {sleeper->thread.pid, sleeper->thread.tid, .copied_at = copied_at};
    wait_stacks_put(taker->stacks, &key,
                    dispatch_finish_sleeper(taker->dispatch, taker->slot, sleeper));
}

static void take_message(void *self, struct dispatch *dispatch, const void *item)
{
    struct offcpu_state *state = self;
    const struct sleepers_message *message = item;
    sleepers_take(message->sleepers, take_sleeper,
                  &(struct sleeper_taker){dispatch, &state->stacks[message->slot], message->slot});
}

static void on_slot_reset(void *self, struct dispatch *dispatch, unsigned slot)
{
    struct offcpu_state *state = self;
    wait_stacks_clear(&state->stacks[slot]);
    for_each_bit(output, dispatch_outputs(dispatch, state->has_had_waits & 1u << slot))
        wait_entry_put_reset(dispatch_queue(dispatch, output), dispatch_time(dispatch));
    state->has_had_waits &= ~(1u << slot);
}

static void on_unmapped(void *self, pid_t pid, const struct module *module)
{
    struct offcpu_state *state = self;
    for (unsigned slot = 0; slot < RS_SLOTS; slot++)
        wait_stacks_drop_module(&state->stacks[slot], (uint32_t)pid, module);
}

static bool keeps_stacks(const struct offcpu_state *state)
{
    for (unsigned slot = 0; slot < RS_SLOTS; slot++)
        if (state->stacks[slot].by_way.count)
            return true;
    return false;
}

static void on_notice(void *self, struct dispatch *dispatch __attribute__((unused)),
                      const struct process *process, const struct sideband_event *event,
                      const struct module *module)
{
    struct offcpu_state *state = self;
    if ((module || event->kind == SIDEBAND_EXEC) && keeps_stacks(state))
        (void)map_put(&state->remapped, (uint64_t)process->pid, true);
}

/* A file also leaves a process by an exec, or under a new mapping. on_unmapped tells of neither. */
static void sweep(void *self, struct dispatch *dispatch)
{
    struct offcpu_state *state = self;
    if (!state->remapped.count)
        return;
    CLEANUP(mapped_files_deinit) struct mapped_files files = {0};
    map_for_each(entry, &state->remapped) {
        const struct process *process = dispatch_find_process(dispatch, (pid_t)entry->key);
        if (process)
            mapped_files_add(&files, process);
    }
    map_deinit(&state->remapped);
    for (unsigned slot = 0; slot < RS_SLOTS; slot++)
        wait_stacks_keep_mapped(&state->stacks[slot], &files);
}

static bool needs_programs(const struct source_settings *settings)
{
    return settings->offcpu.enabled;
}

static void declare_measures(const struct source_settings *settings, struct declared_measures *list)
{
    if (settings->offcpu.enabled)
        measures_add_waits(list);
}

static bool wants_waits(const struct offcpu_state *state, unsigned slot)
{
    return state->wanting >> slot & 1;
}

static int prepare(void *self, const struct source_request *request, struct error *error)
{
    struct offcpu_state *state = self;
    if (!request->settings->offcpu.enabled)
        return 0;
    int status = wait_windows_attach(&state->windows, request->slot);
    if (status == -EBUSY)
        return error_set(
            error, status,
            "too-many: without bpf_loop (the basic tier, for kernels before 6.1), only "
            "one recording can have --off-cpu; stop the other");
    return status ? error_system(error, status, "follow the scheduler") : 0;
}

static void release(void *self, unsigned slot)
{
    struct offcpu_state *state = self;
    state->wanting &= ~(1u << slot);
    wait_windows_detach(&state->windows, slot);
}

static void conclude(void *self, const struct source_request *request, bool is_accepted)
{
    struct offcpu_state *state = self;
    if (is_accepted ? request->settings->offcpu.enabled : wants_waits(state, request->slot))
        state->wanting |= 1u << request->slot;
    else
        release(state, request->slot);
}

static void enable(void *self, unsigned slot)
{
    struct offcpu_state *state = self;
    const struct plugin_host *host = state->host;
    if (!wants_waits(state, slot))
        return;
    /* Held until the copies are ordered, so that each is dispatched before the end of its wait. */
    uint64_t time = engine_hold(host->engine);
    wait_window_open(&state->windows, slot, time);
    struct sleepers_message message = {host->message_type, (uint8_t)slot,
                                       sleepers_order(host->resources, slot)};
    if (message.sleepers)
        memcpy(engine_push_item(host->engine, time, sizeof(message)), &message, sizeof(message));
    engine_release(host->engine);
}

static void warn_if_failed(int status)
{
    if (status)
        log_warning("cannot list the waits that are still going on: %s", strerror(-status));
}

static void read_edge(void *self, unsigned slot)
{
    struct offcpu_state *state = self;
    if (wants_waits(state, slot))
        warn_if_failed(wait_window_list(&state->windows, slot, &state->edge));
}

static void push_edge(void *self, unsigned slot __attribute__((unused)), uint64_t time)
{
    struct offcpu_state *state = self;
    struct cursor in = cursor_over(state->edge.data, state->edge.size);
    while (cursor_left(&in) >= sizeof(struct rs_record)) {
        const struct rs_record *record = (const void *)in.at;
        if (!cursor_take(&in, record->size))
            break;
        struct rs_record *queued = engine_push_item(state->host->engine, time, record->size);
        memcpy(queued, record, record->size);
        queued->time = time;
    }
    buffer_deinit(&state->edge);
}

static void disable(void *self, unsigned slot)
{
    struct offcpu_state *state = self;
    if (!wants_waits(state, slot))
        return;
    uint64_t end = engine_hold(state->host->engine);
    warn_if_failed(wait_window_end(&state->windows, slot, end, &state->edge));
    /* Later than the records of any switch that was under way. */
    push_edge(state, slot, clock_now());
    engine_release(state->host->engine);
}

static void take_losses(void *self, unsigned slot, const struct loss_report *report)
{
    struct offcpu_state *state = self;
    struct engine *engine = state->host->engine;
    uint64_t unaccounted = wait_window_take_unaccounted(&state->windows, slot);
    if (unaccounted)
        log_warning(
            "the waits of some threads were not recorded, for want of room; raise --memory");
    report->add(report->context, "threads", unaccounted);
    report->add(report->context, "waits",
                engine_take_dropped(engine, slot, RS_RECORD_WAIT) +
                    engine_take_dropped(engine, slot, RS_RECORD_WAIT_STACK));
}

static void close_window(void *self, unsigned slot)
{
    wait_window_close(&((struct offcpu_state *)self)->windows, slot);
}

const struct source offcpu_source = {
    .plugin =
        {
            .bpf = &wait_windows_part,
            .record_types = 1 << RS_RECORD_WAIT | 1 << RS_RECORD_WAIT_STACK,
            .create = create,
            .destroy = destroy,
            .take_record = take_record,
            .take_message = take_message,
            .on_slot_reset = on_slot_reset,
            .on_notice = on_notice,
            .on_unmapped = on_unmapped,
            .sweep = sweep,
        },
    .needs_programs = needs_programs,
    .declare_measures = declare_measures,
    .prepare = prepare,
    .conclude = conclude,
    .enable = enable,
    .read_edge = read_edge,
    .push_edge = push_edge,
    .take_losses = take_losses,
    .disable = disable,
    .close = close_window,
    .release = release,
};
