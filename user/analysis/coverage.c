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

struct survey {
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

size_t coverage_bytes(const struct coverage *coverage)
{
    return array_bytes(&coverage->phases) + array_bytes(&coverage->stays) +
           map_bytes(&coverage->latest);
}

static uint64_t hash_of(struct trace_bytes text)
{
    return text.size ? names_hash(text.data, text.size) : 0;
}

static void end_phase(struct survey *survey)
{
    struct coverage_phase phase = survey->phase;
    survey->phase.time.start = 0;
    phase.time.end = MAX(survey->now, survey->past_activity);
    if (phase.time.start && !stretch_is_empty(phase.time))
        survey->failed |= array_push(&survey->coverage->phases, phase) != 0;
}

static void change_settings(struct survey *survey, const struct trace_settings *settings)
{
    end_phase(survey);
    struct coverage_phase *phase = &survey->phase;
    phase->target += hash_of(settings->target) != survey->target;
    survey->target = hash_of(settings->target);
    phase->event = hash_of(settings->event);
    phase->rate = settings->frequency ? (double)settings->frequency
                                      : (double)NS_PER_SECOND / (double)MAX(settings->period, 1);
    phase->off_cpu = settings->off_cpu;
    phase->async = settings->async;
}

/* NULL if the PID has none under the present target. */
static struct coverage_stay *current_stay(const struct survey *survey, uint64_t pid)
{
    const struct coverage *coverage = survey->coverage;
    struct coverage_stay *stay = coverage_stay(coverage, map_get(&coverage->latest, pid));
    return stay && stay->target == survey->phase.target ? stay : NULL;
}

static void begin_stay(struct survey *survey, uint64_t pid, struct coverage_stay stay)
{
    struct coverage *coverage = survey->coverage;
    struct coverage_stay *earlier = current_stay(survey, pid);
    if (earlier)
        earlier->time.end = MIN(earlier->time.end, stay.time.start);
    stay.time.end = UINT64_MAX;
    stay.target = survey->phase.target;
    stay.earlier = (uint32_t)map_get(&coverage->latest, pid);
    survey->failed |= array_push(&coverage->stays, stay) ||
                      map_put(&coverage->latest, pid, coverage->stays.count);
}

/* The process was being watched for all of `time`. */
static void prove(struct survey *survey, uint64_t pid, struct stretch time, bool by_wait)
{
    struct coverage_stay *stay = current_stay(survey, pid);
    if (!stay) {
        begin_stay(survey, pid,
                   (struct coverage_stay){.time.start = time.start, .last_proof = survey->now});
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
        stay = coverage_stay(survey->coverage, stay->earlier);
    }
    stay->last_proof = MAX(stay->last_proof, MIN(time.end, stay->time.end));
    if (stay->cause == COVERAGE_FOUND)
        stay->time.start = MIN(stay->time.start, time.start);
}

static void take_instant(struct survey *survey, uint64_t pid, const struct trace_record *record)
{
    uint64_t time = survey->now - MIN(record->late, survey->now);
    prove(survey, pid, (struct stretch){time, time}, false);
    survey->first_activity = MIN(survey->first_activity, survey->now);
    survey->past_activity = survey->now + 1;
}

static void take_stretch(struct survey *survey, uint64_t pid, const struct trace_record *record)
{
    struct stretch time = stretch_of(record);
    prove(survey, pid, time, true);
    survey->first_activity = MIN(survey->first_activity, time.start);
}

static void take_process(struct survey *survey, const struct trace_process *process)
{
    uint64_t cgroup = hash_of(process->cgroup);
    struct coverage_stay *stay = current_stay(survey, process->pid);
    if (stay && stay->cgroup && cgroup && stay->cgroup != cgroup)
        begin_stay(survey, process->pid,
                   (struct coverage_stay){.time.start = survey->now, .cause = COVERAGE_MOVE});
    if (!stay || survey->in_rundown)
        prove(survey, process->pid,
              (struct stretch){survey->lists_target ? 0 : survey->now, survey->now}, false);
    stay = current_stay(survey, process->pid);
    if (stay && cgroup)
        stay->cgroup = cgroup;
}

static void take_fork(struct survey *survey, const struct trace_fork *fork)
{
    if (fork->pid != fork->tid)
        return;
    const struct coverage_stay *parent = current_stay(survey, fork->parent);
    begin_stay(survey, fork->pid,
               (struct coverage_stay){.time.start = survey->now,
                                      .cause = COVERAGE_FORK,
                                      .last_proof = parent && !parent->last_proof ? 0 : survey->now,
                                      .cgroup = parent ? parent->cgroup : 0});
}

/* From then on the PID may be another process's, which this trace need not be watching. */
static void take_exit(const struct survey *survey, const struct trace_exit *exit)
{
    struct coverage_stay *stay = exit->pid == exit->tid ? current_stay(survey, exit->pid) : NULL;
    if (stay)
        stay->time.end = survey->now + EXITING_NS;
}

static void take_rundown(struct survey *survey, const struct trace_rundown *rundown)
{
    /* A save has the first rundown of each of the traces that it was spliced from. */
    bool is_first = trace_text_is(rundown->reason, "start") && !survey->first_rundown_end;
    survey->in_rundown = !rundown->end;
    survey->lists_target =
        !rundown->end && (is_first || trace_text_is(rundown->reason, "settings"));
    if (is_first && rundown->end)
        survey->first_rundown_end = survey->now;
}

static void take_start(struct survey *survey, const struct trace_start *start)
{
    change_settings(survey, &(struct trace_settings){.event = start->event,
                                                     .frequency = start->frequency,
                                                     .period = start->period,
                                                     .target = start->target,
                                                     .off_cpu = start->off_cpu,
                                                     .async = start->async});
}

static void take_record(struct survey *survey, const struct trace_record *record)
{
    switch (record->type) {
    case TRACE_SAMPLE:
        survey->samples++;
        take_instant(survey, record->sample.pid, record);
        break;
    case TRACE_LOST:
        survey->lost += record->lost.count;
        break;
    case TRACE_TASK:
        take_instant(survey, record->task.pid, record);
        break;
    case TRACE_TASK_END:
        take_instant(survey, record->task_end.pid, record);
        break;
    case TRACE_WAIT:
        take_stretch(survey, record->wait.pid, record);
        break;
    case TRACE_TASK_SPAN:
        take_stretch(survey, record->task_span.pid, record);
        break;
    case TRACE_PROCESS:
        take_process(survey, &record->process);
        break;
    case TRACE_FORK:
        take_fork(survey, &record->fork);
        break;
    case TRACE_EXIT:
        take_exit(survey, &record->exit);
        break;
    case TRACE_RUNDOWN:
        take_rundown(survey, &record->rundown);
        break;
    case TRACE_START:
        take_start(survey, &record->start);
        break;
    case TRACE_SETTINGS:
        change_settings(survey, &record->settings);
        break;
    case TRACE_PAUSE:
    case TRACE_UNPAUSE:
        end_phase(survey);
        survey->is_paused = record->type == TRACE_PAUSE;
        break;
    case TRACE_STOP:
        end_phase(survey);
        survey->is_stopped = true;
        break;
    case TRACE_GAP:
        end_phase(survey);
        survey->in_rundown = survey->lists_target = false;
        if (record->gap.settings)
            survey->phase.event = 0;
        break;
    default:
        break;
    }
}

static void finish(struct survey *survey)
{
    end_phase(survey);
    struct coverage *coverage = survey->coverage;
    array_for_each(phase, &coverage->phases)
        phase->rate *=
            ((double)survey->samples + 1) / ((double)survey->samples + (double)survey->lost + 1);
    /* A new recording samples after its first rundown, and a rotated file from its start. */
    struct coverage_phase *first = coverage->phases.items;
    if (first && first->time.start == survey->start &&
        survey->first_activity >= survey->first_rundown_end)
        first->time.start = MAX(first->time.start, survey->first_rundown_end);
}

int coverage_load(struct coverage *coverage, const struct catalog_file *file,
                  struct trace_reader *reader)
{
    struct error ignored;
    int status = trace_reader_switch(reader, file->path, &ignored);
    if (status)
        return status == -ENOMEM ? status : 0;
    struct survey survey = {
        .coverage = coverage, .start = file->start, .first_activity = UINT64_MAX};
    struct trace_record record;
    while (!survey.failed && (status = trace_reader_next(reader, &record, &ignored)) == 1) {
        if (record.time) {
            record.time += file->shift;
            survey.now = record.time;
        }
        take_record(&survey, &record);
        if (record.time && !survey.phase.time.start && !survey.is_paused && !survey.is_stopped)
            survey.phase.time.start = survey.now;
    }
    finish(&survey);
    const struct trace_progress *progress = trace_reader_progress(reader);
    coverage->is_whole = progress->ending == TRACE_CLOSED;
    return survey.failed || status == -ENOMEM ? -ENOMEM : 0;
}
