#include "analysis/coverage.h"

#include <errno.h>

#include "analysis/names.h"
#include "base/text.h"

/* A process that leaves the target gets its last records just after the move. */
#define LEAVING_NS (5 * NS_PER_MS)
/* A process is still sampled for a while after its exit is reported. */
#define EXITING_NS (100 * NS_PER_MS)
/* A bound for what a hostile file could otherwise make slow. */
#define MAX_MOVES_IN_A_WAIT 64

struct scan {
    struct coverage *coverage;
    struct coverage_phase
        phase;       /* the settings in force; its start is 0 while nothing is sampled */
    uint64_t target; /* a hash */
    uint64_t start;
    uint64_t now;
    uint64_t first_activity; /* the earliest time that a sample, a wait or a task is of */
    uint64_t past_activity;  /* just after the last sample, or creation or end of a task */
    uint64_t first_rundown_end;
    bool in_rundown;
    bool lists_target; /* the rundown is of a new target, so its processes were in it all along */
    bool is_paused;
    bool is_stopped;
    uint64_t samples;
    uint64_t lost;
    bool failed;
};

void coverage_deinit(struct coverage *coverage)
{
    array_free(&coverage->phases);
    array_free(&coverage->stays);
    map_deinit(&coverage->latest);
}

static uint64_t hash_of(struct trace_bytes text)
{
    return text.size ? names_hash(text.data, text.size) : 0;
}

static void end_phase(struct scan *scan)
{
    struct coverage_phase phase = scan->phase;
    scan->phase.time.start = 0;
    phase.time.end = MAX(scan->now, scan->past_activity);
    if (phase.time.start && !stretch_is_empty(phase.time))
        scan->failed |= array_push(&scan->coverage->phases, phase) != 0;
}

static void change_settings(struct scan *scan, const struct trace_settings *settings)
{
    end_phase(scan);
    struct coverage_phase *phase = &scan->phase;
    phase->target += hash_of(settings->target) != scan->target;
    scan->target = hash_of(settings->target);
    phase->off_cpu = settings->off_cpu;
    phase->async = settings->async;
}

/* NULL if the PID has none under the present target. */
static void take_events(struct coverage_phase *phase, const struct trace_measures *measures)
{
    memset(phase->events, 0, sizeof(phase->events));
    array_for_each(measure, measures) {
        if (measure->sum != TRACE_SUM_WEIGHTS)
            continue;
        double rate = measure->frequency ? (double)measure->frequency
                                         : (double)NS_PER_SECOND / (double)MAX(measure->period, 1);
        phase->events[measure->event] =
            (struct coverage_event){true, hash_of(trace_text(measure->event_name)), rate};
    }
}

static struct coverage_stay *current_stay(const struct scan *scan, uint64_t pid)
{
    const struct coverage *coverage = scan->coverage;
    struct coverage_stay *stay = coverage_stay(coverage, map_get(&coverage->latest, pid));
    return stay && stay->target == scan->phase.target ? stay : NULL;
}

static void begin_stay(struct scan *scan, uint64_t pid, struct coverage_stay stay)
{
    struct coverage *coverage = scan->coverage;
    struct coverage_stay *earlier = current_stay(scan, pid);
    if (earlier)
        earlier->time.end = MIN(earlier->time.end, stay.time.start);
    stay.time.end = UINT64_MAX;
    stay.target = scan->phase.target;
    stay.earlier = (uint32_t)map_get(&coverage->latest, pid);
    scan->failed |= array_push(&coverage->stays, stay) ||
                    map_put(&coverage->latest, pid, coverage->stays.count);
}

/* The process was being watched for all of `time`. */
static void prove(struct scan *scan, uint64_t pid, struct stretch time, bool by_wait)
{
    struct coverage_stay *stay = current_stay(scan, pid);
    if (!stay) {
        begin_stay(scan, pid,
                   (struct coverage_stay){.time.start = time.start, .last_proof = scan->now});
        return;
    }
    /* Only its main thread has exited. */
    if (time.end > stay->time.end)
        stay->time.end = UINT64_MAX;
    for (int i = 0; i < MAX_MOVES_IN_A_WAIT && stay->cause == COVERAGE_MOVE; i++) {
        uint64_t end = MIN(time.end, stay->time.end);
        if (end > stay->time.start + LEAVING_NS) {
            stay->only_waits = by_wait && (stay->only_waits || !stay->last_proof);
            stay->last_proof = MAX(stay->last_proof, end);
        }
        if (time.start + LEAVING_NS >= stay->time.start)
            return;
        stay = coverage_stay(scan->coverage, stay->earlier);
    }
    stay->last_proof = MAX(stay->last_proof, MIN(time.end, stay->time.end));
    if (stay->cause == COVERAGE_FOUND)
        stay->time.start = MIN(stay->time.start, time.start);
}

static void take_instant(struct scan *scan, uint64_t pid, const struct trace_record *record)
{
    uint64_t time = scan->now - MIN(record->late, scan->now);
    prove(scan, pid, (struct stretch){time, time}, false);
    scan->first_activity = MIN(scan->first_activity, scan->now);
    scan->past_activity = scan->now + 1;
}

static void take_stretch(struct scan *scan, uint64_t pid, const struct trace_record *record)
{
    struct stretch time = stretch_of(record);
    prove(scan, pid, time, true);
    scan->first_activity = MIN(scan->first_activity, time.start);
}

static void take_process(struct scan *scan, const struct trace_process *process)
{
    uint64_t cgroup = hash_of(process->cgroup);
    struct coverage_stay *stay = current_stay(scan, process->pid);
    if (stay && stay->cgroup && cgroup && stay->cgroup != cgroup)
        begin_stay(scan, process->pid,
                   (struct coverage_stay){.time.start = scan->now, .cause = COVERAGE_MOVE});
    if (!stay || scan->in_rundown)
        prove(scan, process->pid, (struct stretch){scan->lists_target ? 0 : scan->now, scan->now},
              false);
    stay = current_stay(scan, process->pid);
    if (stay && cgroup)
        stay->cgroup = cgroup;
}

static void take_fork(struct scan *scan, const struct trace_fork *fork)
{
    if (fork->pid != fork->tid)
        return;
    const struct coverage_stay *parent = current_stay(scan, fork->parent);
    begin_stay(scan, fork->pid,
               (struct coverage_stay){.time.start = scan->now,
                                      .cause = COVERAGE_FORK,
                                      .last_proof = parent && !parent->last_proof ? 0 : scan->now,
                                      .cgroup = parent ? parent->cgroup : 0});
}

/* From then on the PID may be another process's, which this trace need not be watching. */
static void take_exit(const struct scan *scan, const struct trace_exit *exit)
{
    struct coverage_stay *stay = exit->pid == exit->tid ? current_stay(scan, exit->pid) : NULL;
    if (stay)
        stay->time.end = scan->now + EXITING_NS;
}

static void take_rundown(struct scan *scan, const struct trace_rundown *rundown)
{
    /* A save has the first rundown of each of the traces that it was spliced from. */
    bool is_first = trace_text_is(rundown->reason, "start") && !scan->first_rundown_end;
    scan->in_rundown = !rundown->end;
    scan->lists_target = !rundown->end && (is_first || trace_text_is(rundown->reason, "settings"));
    if (is_first && rundown->end)
        scan->first_rundown_end = scan->now;
}

static void take_start(struct scan *scan, const struct trace_start *start)
{
    change_settings(scan, &(struct trace_settings){.target = start->target,
                                                   .off_cpu = start->off_cpu,
                                                   .async = start->async});
}

static void take_record(struct scan *scan, const struct trace_record *record)
{
    switch (record->type) {
    case TRACE_SAMPLE:
        scan->samples++;
        take_instant(scan, record->sample.pid, record);
        break;
    case TRACE_LOST:
        scan->lost += record->lost.count;
        break;
    case TRACE_TASK:
        take_instant(scan, record->task.pid, record);
        break;
    case TRACE_TASK_END:
        take_instant(scan, record->task_end.pid, record);
        break;
    case TRACE_WAIT:
        take_stretch(scan, record->wait.pid, record);
        break;
    case TRACE_TASK_SPAN:
        take_stretch(scan, record->task_span.pid, record);
        break;
    case TRACE_PROCESS:
        take_process(scan, &record->process);
        break;
    case TRACE_FORK:
        take_fork(scan, &record->fork);
        break;
    case TRACE_EXIT:
        take_exit(scan, &record->exit);
        break;
    case TRACE_RUNDOWN:
        take_rundown(scan, &record->rundown);
        break;
    case TRACE_START:
        take_start(scan, &record->start);
        break;
    case TRACE_SETTINGS:
        change_settings(scan, &record->settings);
        break;
    case TRACE_PAUSE:
    case TRACE_UNPAUSE:
        end_phase(scan);
        scan->is_paused = record->type == TRACE_PAUSE;
        break;
    case TRACE_STOP:
        end_phase(scan);
        scan->is_stopped = true;
        break;
    case TRACE_GAP:
        end_phase(scan);
        scan->in_rundown = scan->lists_target = false;
        for (size_t i = 0; record->gap.settings && i < TRACE_MAX_EVENTS; i++)
            scan->phase.events[i].name = 0;
        break;
    default:
        break;
    }
}

static void finish(struct scan *scan)
{
    end_phase(scan);
    struct coverage *coverage = scan->coverage;
    double kept = ((double)scan->samples + 1) / ((double)scan->samples + (double)scan->lost + 1);
    array_for_each(phase, &coverage->phases)
        for (size_t i = 0; i < TRACE_MAX_EVENTS; i++)
            phase->events[i].rate *= kept;
    /* A new recording samples after its first rundown, and a rotated file from its start. */
    struct coverage_phase *first = coverage->phases.items;
    if (first && first->time.start == scan->start &&
        scan->first_activity >= scan->first_rundown_end)
        first->time.start = MAX(first->time.start, scan->first_rundown_end);
}

int coverage_load(struct coverage *coverage, const struct catalog_file *file,
                  struct trace_reader *reader)
{
    struct error ignored;
    int status = trace_reader_switch(reader, file->path, &ignored);
    if (status)
        return status == -ENOMEM ? status : 0;
    struct scan scan = {.coverage = coverage, .start = file->start, .first_activity = UINT64_MAX};
    struct trace_record record;
    while (!scan.failed && (status = trace_reader_next(reader, &record, &ignored)) == 1) {
        if (record.time) {
            record.time += file->shift;
            scan.now = record.time;
        }
        take_record(&scan, &record);
        if (trace_declares_measures(record.type))
            take_events(&scan.phase, trace_reader_measures(reader));
        if (record.time && !scan.phase.time.start && !scan.is_paused && !scan.is_stopped)
            scan.phase.time.start = scan.now;
    }
    finish(&scan);
    const struct trace_progress *progress = trace_reader_progress(reader);
    coverage->is_whole = progress->ending == TRACE_CLOSED;
    return scan.failed || status == -ENOMEM ? -ENOMEM : 0;
}
