#include "record/survey.h"

#include <errno.h>

#include "base/cleanup.h"
#include "kernel/threads.h"
#include "os/cgroup.h"
#include "os/clock.h"
#include "os/file.h"
#include "rundown/rundown.h"
#include "rundown/sleeper.h"

/* For all of one rundown's waits together. */
#define PATIENCE_NS (3 * NS_PER_SECOND)
#define MAX_SLEEPER_STACK MIB
#define ROOM_POLL_NS (2 * NS_PER_MS)

struct survey {
    struct engine *engine;
    const struct subscriber *subscriber;
    uint64_t waited;
    size_t forbidden;
};

static int list_targets(const struct survey *survey, const struct target *target,
                        enum survey_reason reason, struct pid_list *list)
{
    const struct engine *engine = survey->engine;
    if (target->scope == RS_SCOPE_CGROUP)
        return cgroup_list_processes(target->cgroup, list);
    if (target->scope != RS_SCOPE_ALL && reason == SURVEY_START) {
        array_for_each(pid, &target->named.pids)
            if (array_push(&list->pids, *pid))
                return -ENOMEM;
        return 0;
    }
    int status = procfs_list_processes(engine->procfs, list);
    size_t kept = 0;
    array_for_each(pid, &list->pids)
        if (target->scope == RS_SCOPE_ALL ||
            kernel_target_slots(engine->kernel, *pid) >> survey->subscriber->slot & 1)
            list->pids.items[kept++] = *pid;
    list->pids.count = kept;
    return status;
}

static bool wait_for_room(struct survey *survey)
{
    while (!merge_has_room(engine_control_source(survey->engine), sizeof(struct message)) ||
           !sink_has_room(survey->subscriber->sink)) {
        if (survey->waited > PATIENCE_NS)
            return false;
        clock_sleep(ROOM_POLL_NS);
        survey->waited += ROOM_POLL_NS;
    }
    return true;
}

/* Until its exec, the command is a copy of the recorder, whose mappings are of no interest. */
static int describe_unstarted(int procfs, pid_t pid, struct process_facts **facts)
{
    *facts = calloc(1, sizeof(**facts));
    if (*facts)
        **facts = (struct process_facts){
            .pid = pid, .parent = getpid(), .cgroup = rundown_read_cgroup(procfs, pid)};
    return *facts ? 0 : -ENOMEM;
}

static int send_process(struct survey *survey, pid_t pid, bool unstarted)
{
    struct engine *engine = survey->engine;
    struct process_facts *facts = NULL;
    /* Stamped before it is read, so that any notice of a change during the read comes after it. */
    uint64_t time = engine_hold(engine);
    int status = unstarted ? describe_unstarted(engine->procfs, pid, &facts)
                           : rundown_read_process(engine->procfs, engine->modules, pid, &facts);
    if (status == 0)
        engine_push(engine, time, MESSAGE_FACTS, survey->subscriber->slot, 0)->facts = facts;
    engine_release(engine);
    survey->forbidden += status == -EACCES;
    return status == -ESRCH ? 0 : status;
}

static void send_kernel_modules(const struct survey *survey)
{
    CLEANUP(buffer_deinit) struct buffer contents = {0};
    if (file_load(survey->engine->procfs, "modules", &contents) || !*buffer_text(&contents))
        return;
    struct kernel_module module;
    for (char *text = (char *)contents.data; kallsyms_next_module(&text, &module);) {
        struct trace_record record = {.type = TRACE_KERNEL_MODULE,
                                      .kernel_module = {trace_text(module.name), module.size}};
        engine_send_record(survey->engine, survey->subscriber->slot, &record);
    }
}

void survey_run(struct engine *engine, const struct subscriber *subscriber,
                const struct target *target, enum survey_reason reason)
{
    static const char *const reasons[] = {
        [SURVEY_START] = "start", [SURVEY_LOSS] = "loss", [SURVEY_STOP] = "stop"};
    struct survey survey = {.engine = engine, .subscriber = subscriber};
    struct trace_record marker = {.type = TRACE_RUNDOWN,
                                  .rundown.reason = trace_text(reasons[reason])};
    engine_send_record(engine, subscriber->slot, &marker);

    CLEANUP(pid_list_deinit) struct pid_list list = {0};
    bool complete = list_targets(&survey, target, reason, &list) == 0;
    bool unstarted = target->scope == RS_SCOPE_COMMAND && reason == SURVEY_START;
    array_for_each(pid, &list.pids)
        complete &= wait_for_room(&survey) && send_process(&survey, *pid, unstarted) == 0;
    if (reason != SURVEY_LOSS)
        send_kernel_modules(&survey);
    if (survey.forbidden && reason == SURVEY_START)
        log_warning("not allowed to read the mappings of %zu processes, so their stacks will be "
                    "incomplete; grant CAP_SYS_PTRACE",
                    survey.forbidden);

    marker.rundown.end = true;
    marker.rundown.complete = complete;
    engine_send_record(engine, subscriber->slot, &marker);
}

static void send_ring_record(struct engine *engine, uint64_t time, const struct rs_sample *record,
                             size_t size)
{
    struct rs_sample *queued = merge_push_always(engine_control_source(engine), time, size);
    if (!queued)
        return;
    memcpy(queued, record, size);
    queued->time = time;
}

static void copy_sleepers(struct engine *engine, struct map *sleepers)
{
    CLEANUP(buffer_deinit) struct buffer listing = {0};
    kernel_list_threads(engine->kernel, 0, (struct rs_listing){.first_waits_only = true}, &listing);
    size_t bytes = 0;
    const struct rs_thread *thread;
    for (struct cursor in = cursor_over(listing.data, listing.size);
         (thread = kernel_next_thread(&in));) {
        bool wanted = thread->still && merge_has_room(engine_control_source(engine), bytes);
        AUTO_FREE struct sleeper *sleeper = wanted ? sleeper_copy(thread, MAX_SLEEPER_STACK) : NULL;
        if (sleeper && map_put_pointer(sleepers, thread->tid, sleeper) == 0)
            bytes += TAKE(sleeper)->size;
    }
}

void survey_first_waits(struct engine *engine, const struct subscriber *subscriber)
{
    /* Held throughout, so that each stack is dispatched before the end of its wait. */
    uint64_t time = engine_hold(engine);
    kernel_begin_waits(engine->kernel, time);
    CLEANUP(map_deinit) struct map sleepers = {0};
    copy_sleepers(engine, &sleepers);

    CLEANUP(buffer_deinit) struct buffer listing = {0};
    kernel_list_threads(engine->kernel, 0, (struct rs_listing){.first_waits_only = true}, &listing);
    const struct rs_thread *thread;
    for (struct cursor in = cursor_over(listing.data, listing.size);
         (thread = kernel_next_thread(&in));) {
        struct sleeper *sleeper = map_get_pointer(&sleepers, thread->tid);
        if (!sleeper || !sleeper_is_undisturbed(sleeper, thread))
            continue;
        sleeper->sample.kind = RS_RECORD_WAIT_STACK;
        sleeper->sample.slot = (uint8_t)subscriber->slot;
        send_ring_record(engine, time, &sleeper->sample, sleeper->size);
    }
    engine_release(engine);
    map_for_each(entry, &sleepers)
        free(entry->pointer);
}

void survey_last_waits(struct engine *engine)
{
    uint64_t time = engine_hold(engine);
    CLEANUP(buffer_deinit) struct buffer records = {0};
    int status = kernel_end_waits(engine->kernel, time, &records);
    if (status)
        log_warning("cannot list the waits that are still going on: %s", strerror(-status));
    /* Later than the records of any switch that was under way. */
    time = clock_now();
    for (struct cursor in = cursor_over(records.data, records.size);
         cursor_left(&in) >= sizeof(struct rs_sample);) {
        const struct rs_sample *record = (const void *)in.at;
        size_t size =
            (size_t)((const uint8_t *)sample_after_frames(record) - in.at) + sizeof(struct rs_wait);
        if (cursor_take(&in, size))
            send_ring_record(engine, time, record, size);
    }
    engine_release(engine);
}
