#include "recording/rundown_job.h"

#include <errno.h>
#include <linux/capability.h>

#include "base/cleanup.h"
#include "base/map.h"
#include "os/clock.h"
#include "os/file.h"
#include "rundown/rundown.h"

/* For all of one rundown's waits for room together. */
#define PATIENCE_NS (3 * NS_PER_SECOND)
#define POLL_NS (2 * NS_PER_MS)
#define STEP_NS (10 * NS_PER_MS)
/* About as long as a small process takes to read. */
#define READING_POLL_NS 100000
/* So many readings are under way at once, beside older ones, whose processes may be stuck. */
#define FRESH_READINGS 8
#define FRESH_NS (10 * NS_PER_MS)

static const char *const reasons[] = {[RUNDOWN_START] = "start",
                                      [RUNDOWN_LOSS] = "loss",
                                      [RUNDOWN_REQUEST] = "request",
                                      [RUNDOWN_SETTINGS] = "settings",
                                      [RUNDOWN_STOP] = "stop"};

static const struct engine_resources *resources_of(const struct rundown_job *job)
{
    return engine_resources(job->slot->engine);
}

/* Until its exec, the command is a copy of the recorder, whose mappings are of no interest. */
static struct process_facts *describe_unstarted(int procfs, pid_t pid)
{
    struct process_facts *facts = calloc(1, sizeof(*facts));
    if (facts)
        *facts = (struct process_facts){
            .pid = pid, .parent = getpid(), .cgroup = rundown_read_cgroup(procfs, pid)};
    return facts;
}

static void send_next_process(struct rundown_job *job)
{
    const struct engine_resources *resources = resources_of(job);
    struct engine *engine = job->slot->engine;
    pid_t pid = job->list.pids.items[job->next++];
    if (array_reserve(&job->readings, 1)) {
        job->is_complete = false;
        return;
    }
    struct process_facts *facts =
        job->is_unstarted ? describe_unstarted(resources->procfs, pid) : NULL;
    /* Stamped before it is read, so that any notice of a change during the read comes after it. */
    uint64_t time = engine_hold(engine);
    struct process_reading *reading =
        job->is_unstarted ? NULL : process_reading_order(resources->modules, pid);
    if (reading)
        job->readings.items[job->readings.count++] =
            (struct rundown_reading){pid, time, process_reading_hold(reading)};
    struct message *message =
        engine_push(engine, time, MESSAGE_PROCESS, job->slot->number, job->output, 0);
    message->process.reading = reading;
    message->process.facts = facts;
    engine_release(engine);
    job->is_complete &= reading || facts;
}

/* Whether the rundown is complete without a process that could not be read. */
static bool can_do_without(const struct rundown_job *job, pid_t pid, int status)
{
    /* A pod's first process only sleeps, and AppArmor may hide it. */
    bool is_sandbox = pid == 1 && resources_of(job)->is_in_pod;
    return status == -ESRCH || (status == -EACCES && is_sandbox);
}

static void collect_readings(struct rundown_job *job)
{
    size_t kept = 0;
    for (size_t i = 0; i < job->readings.count; i++) {
        struct rundown_reading pending = job->readings.items[i];
        int status = process_reading_status(pending.reading);
        if (status == -EINPROGRESS) {
            job->readings.items[kept++] = pending;
            continue;
        }
        process_reading_release(pending.reading);
        if (status == 0 || can_do_without(job, pending.pid, status))
            continue;
        job->is_complete = false;
        job->forbidden += status == -EACCES;
    }
    job->readings.count = kept;
}

static void send_kernel_modules(const struct rundown_job *job)
{
    CLEANUP(buffer_deinit) struct buffer contents = {0};
    if (file_load(resources_of(job)->procfs, "modules", &contents) || !*buffer_text(&contents))
        return;
    struct kernel_module module;
    for (char *text = (char *)contents.data; kallsyms_next_module(&text, &module);) {
        struct trace_record record = {.type = TRACE_KERNEL_MODULE,
                                      .kernel_module = {trace_text(module.name), module.size}};
        engine_send_record(job->slot->engine, job->output, &record);
    }
}

static void send_marker(const struct rundown_job *job, bool end)
{
    struct trace_rundown marker = {trace_text(reasons[job->reason]), end, end && job->is_complete};
    engine_send_record(job->slot->engine, job->output,
                       &(struct trace_record){.type = TRACE_RUNDOWN, .rundown = marker});
}

static const char *remedy_for_forbidden(void)
{
    if (!procfs_has_capability(CAP_SYS_PTRACE))
        return "grant CAP_SYS_PTRACE";
    if (!containers_in_kubernetes())
        return "see whether AppArmor or SELinux confines Ringside";
    return "in the container's securityContext, which is also a value of the chart, set "
           "`appArmorProfile: {type: Unconfined}` or `seLinuxOptions: {type: spc_t}`";
}

static void warn_of_forbidden(size_t count)
{
    log_warning("not allowed to read the mappings of %zu processes, so their stacks will be "
                "incomplete; %s",
                count, remedy_for_forbidden());
}

void rundown_job_begin(struct rundown_job *job, const struct slot *slot, uint64_t output,
                       struct queue *queue, enum rundown_reason reason)
{
    if (job->slot) {
        job->has_successor = true;
        job->next_reason = reason;
        return;
    }
    *job = (struct rundown_job){.slot = slot, .output = output, .queue = queue, .reason = reason};
    send_marker(job, false);
    job->is_complete = slot_list_targets(slot, &job->list) == 0;
    job->is_unstarted = slot->options.target->scope == RS_SCOPE_COMMAND && !slot->has_run;
}

static bool has_enough_readings(const struct rundown_job *job, uint64_t now)
{
    size_t count = job->readings.count;
    return count >= FRESH_READINGS &&
           now < job->readings.items[count - FRESH_READINGS].ordered_at + FRESH_NS;
}

/*
 * A child that was forked after the listing, and before its parent was read, has inherited nothing.
 * Its first sample would have it read, too late for that sample. Returns whether any was added.
 */
static bool list_newcomers(struct rundown_job *job)
{
    if (job->has_listed_again || job->is_unstarted || job->reason == RUNDOWN_STOP)
        return false;
    job->has_listed_again = true;
    CLEANUP(map_deinit) struct map listed = {0};
    CLEANUP(pid_list_deinit) struct pid_list now = {0};
    array_for_each(pid, &job->list.pids)
        job->is_complete &= map_put(&listed, (uint64_t)*pid, true) == 0;
    job->is_complete &= slot_list_targets(job->slot, &now) == 0;
    array_for_each(pid, &now.pids)
        if (!map_get(&listed, (uint64_t)*pid))
            job->is_complete &= array_push(&job->list.pids, *pid) == 0;
    return job->next < job->list.pids.count;
}

/* Returns when to go on, or UINT64_MAX if every process that can be sent has been read. */
static uint64_t send_processes(struct rundown_job *job)
{
    uint64_t start = clock_now();
    job->waited += job->blocked_since ? start - job->blocked_since : 0;
    job->blocked_since = 0;
    job->is_resting = false;
    for (bool has_given_up = false;;) {
        collect_readings(job);
        bool has_more = !has_given_up && (job->next < job->list.pids.count || list_newcomers(job));
        if (!has_more && job->readings.count == 0)
            return UINT64_MAX;
        uint64_t now = clock_now();
        if (now - start > STEP_NS)
            return start;
        /* Whatever is left may be stuck, so the control thread does not spin on it. */
        if (!has_more && now > job->readings.items[job->readings.count - 1].ordered_at + FRESH_NS) {
            job->is_resting = true;
            return now + POLL_NS;
        }
        if (!has_more || has_enough_readings(job, now)) {
            clock_sleep(READING_POLL_NS);
        } else if (engine_has_room(job->slot->engine) && queue_has_room(job->queue)) {
            send_next_process(job);
        } else if (job->waited > PATIENCE_NS) {
            has_given_up = true;
        } else {
            job->blocked_since = now;
            job->is_resting = true;
            return now + POLL_NS;
        }
    }
}

/* Returns when to go on, or UINT64_MAX if only the end is left to send. */
static uint64_t send_contents(struct rundown_job *job)
{
    uint64_t due = send_processes(job);
    if (due != UINT64_MAX)
        return due;
    if (job->reason != RUNDOWN_LOSS && queue_has_room(job->queue))
        send_kernel_modules(job);
    if (job->forbidden && !job->slot->has_run)
        warn_of_forbidden(job->forbidden);
    return UINT64_MAX;
}

uint64_t rundown_job_step(struct rundown_job *job)
{
    const struct slot *slot = job->slot;
    if (!slot)
        return UINT64_MAX;
    uint64_t due = job->awaits_start ? UINT64_MAX : send_contents(job);
    if (due != UINT64_MAX)
        return due;
    job->awaits_start = job->reason == RUNDOWN_START && !slot->has_run && !job->has_successor;
    job->is_resting = job->awaits_start;
    if (job->awaits_start)
        return UINT64_MAX;
    rundown_job_end(job);
    if (!job->has_successor)
        return UINT64_MAX;
    /* The output's patience is for both. */
    uint64_t waited = job->waited;
    rundown_job_begin(job, slot, job->output, job->queue, job->next_reason);
    job->waited = waited;
    return 0;
}

void rundown_job_end(struct rundown_job *job)
{
    if (!job->slot)
        return;
    collect_readings(job);
    job->is_complete &= job->next == job->list.pids.count && job->readings.count == 0;
    array_for_each(pending, &job->readings)
        process_reading_release(pending->reading);
    array_free(&job->readings);
    send_marker(job, true);
    pid_list_deinit(&job->list);
    job->slot = NULL;
}
