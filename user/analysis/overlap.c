#include "analysis/overlap.h"

#include <errno.h>

#include "analysis/claims.h"
#include "analysis/names.h"

struct scanned_file {
    struct coverage coverage;
    bool is_loaded;
};

/* What was left out of one CPU's samples in the current file. */
struct cpu_repeats {
    uint64_t samples;
    uint64_t lost;
};

struct overlap {
    const struct catalog *catalog;
    struct summary *summary;
    struct trace_reader *reader; /* for the coverages */
    struct scanned_file *files;  /* as the catalog's files */
    struct map marks;            /* deaths and snapshots: the index of the first file, plus one */

    /* The members below are of the current file. */
    size_t index;
    ARRAY(struct rival) rivals;
    ARRAY(struct claims) claims;
    struct map claims_by_pid;
    ARRAY(struct cpu_repeats) cpus;
    struct map cpu_index;
    bool repeats_samples;  /* the last one was left out */
    bool repeats_snapshot; /* the last one was left out */
    struct trace_record being_cut;
    struct stretch rest; /* of `being_cut` */
    const struct claims *rest_claims;
};

int overlap_create(const struct catalog *catalog, struct summary *summary,
                   struct read_limits *limits, struct overlap **result)
{
    struct overlap *overlap = calloc(1, sizeof(*overlap));
    if (!overlap)
        return -ENOMEM;
    *overlap = (struct overlap){.catalog = catalog, .summary = summary};
    overlap->files = calloc(catalog->files.count, sizeof(*overlap->files));
    if (!overlap->files || trace_reader_create(limits, &overlap->reader)) {
        overlap_destroy(overlap);
        return -ENOMEM;
    }
    *result = overlap;
    return 0;
}

static void forget_file(struct overlap *overlap)
{
    array_free(&overlap->rivals);
    array_for_each(claims, &overlap->claims)
        claims_deinit(claims);
    array_free(&overlap->claims);
    map_deinit(&overlap->claims_by_pid);
    array_free(&overlap->cpus);
    map_deinit(&overlap->cpu_index);
    overlap->rest = (struct stretch){0};
}

void overlap_destroy(struct overlap *overlap)
{
    if (!overlap)
        return;
    forget_file(overlap);
    for (size_t i = 0; overlap->files && i < overlap->catalog->files.count; i++)
        coverage_deinit(&overlap->files[i].coverage);
    free(overlap->files);
    map_deinit(&overlap->marks);
    trace_reader_close(overlap->reader);
    free(overlap);
}

static int load(struct overlap *overlap, size_t index)
{
    struct scanned_file *scanned = &overlap->files[index];
    if (scanned->is_loaded)
        return 0;
    scanned->is_loaded = true;
    return coverage_load(&scanned->coverage, &overlap->catalog->files.items[index],
                         overlap->reader);
}

static void unload(struct overlap *overlap, size_t index)
{
    struct scanned_file *scanned = &overlap->files[index];
    if (!scanned->is_loaded)
        return;
    coverage_deinit(&scanned->coverage);
    scanned->is_loaded = false;
}

static int add_rival(struct overlap *overlap, size_t index)
{
    const struct catalog_file *file = &overlap->catalog->files.items[overlap->index];
    const struct catalog_file *other = &overlap->catalog->files.items[index];
    struct summary *summary = overlap->summary;
    if (other->closed && !summary_range_meets(summary, other->start, other->end))
        return 0;
    struct rival rival = {&overlap->files[index].coverage, other < file};
    if (rival.is_earlier && catalog_is_same_recording(file, other))
        summary->file.repeats_until = MAX(summary->file.repeats_until, other->end);
    if (load(overlap, index))
        return -ENOMEM;
    return array_push(&overlap->rivals, rival);
}

int overlap_begin_file(struct overlap *overlap, const struct catalog_file *file)
{
    const struct catalog *catalog = overlap->catalog;
    forget_file(overlap);
    overlap->index = (size_t)(file - catalog->files.items);
    for (size_t i = 0; i < catalog->files.count && catalog->files.items[i].start <= file->end;
         i++) {
        const struct catalog_file *other = &catalog->files.items[i];
        if (other < file && other->end <= file->start)
            unload(overlap, i);
        else if (other != file && catalog_overlaps(file, other) && add_rival(overlap, i))
            return -ENOMEM;
    }
    overlap->repeats_samples = overlap->summary->file.repeats_until != 0;
    overlap->repeats_snapshot = false;
    return load(overlap, overlap->index);
}

/* Valid until the next call. NULL after a failure. */
static const struct claims *claims_of(struct overlap *overlap, uint64_t pid)
{
    size_t known = overlap->claims.count;
    bool failed = false;
    uint32_t index =
        INTERN(failed, &overlap->claims_by_pid, pid, &overlap->claims, (struct claims){0});
    if (failed)
        return NULL;
    struct claims *claims = &overlap->claims.items[index];
    if (index < known)
        return claims;
    const struct coverage *own = &overlap->files[overlap->index].coverage;
    array_for_each(rival, &overlap->rivals)
        if (claims_add(claims, pid, own, *rival))
            return NULL;
    claims_finish(claims, own);
    return claims;
}

/* Returns 0, as for any record that is left out, or an error. */
static int leave_out_of_cpu(struct overlap *overlap, uint64_t cpu, uint64_t samples, uint64_t lost)
{
    bool failed = false;
    uint32_t index =
        INTERN(failed, &overlap->cpu_index, cpu, &overlap->cpus, (struct cpu_repeats){0});
    if (failed)
        return -ENOMEM;
    overlap->cpus.items[index].samples += samples;
    overlap->cpus.items[index].lost += lost;
    return 0;
}

static int take_sample(struct overlap *overlap, const struct trace_record *record)
{
    const struct claims *claims = claims_of(overlap, record->sample.pid);
    if (!claims)
        return -ENOMEM;
    struct summary *summary = overlap->summary;
    summary->file.others_have_waits = claims_have(claims, CLAIM_ANY_WAITS, record->time);
    uint64_t event = record->sample.event;
    overlap->repeats_samples =
        event < TRACE_MAX_EVENTS &&
        claims_have(claims, (enum claim_kind)(CLAIM_SAMPLES + event), record->time);
    if (!overlap->repeats_samples)
        return 1;
    summary->repeats.samples += summary_covers(summary, record->time);
    return leave_out_of_cpu(overlap, record->sample.cpu, 1, 0);
}

/* So that what was taken is still what was written and lost. */
static void correct_counters(const struct overlap *overlap, struct trace_counters *counters)
{
    uint64_t found = map_get(&overlap->cpu_index, counters->cpu);
    if (!found)
        return;
    const struct cpu_repeats *repeats = &overlap->cpus.items[found - 1];
    uint64_t in_ring = MIN(repeats->lost, counters->ring_full);
    counters->taken -= MIN(repeats->samples + repeats->lost, counters->taken);
    counters->ring_full -= in_ring;
    counters->queue_full -= MIN(repeats->lost - in_ring, counters->queue_full);
}

static int take_task_instant(struct overlap *overlap, uint64_t pid, uint64_t time)
{
    const struct claims *claims = claims_of(overlap, pid);
    return claims ? !claims_have(claims, CLAIM_TASKS, time) : -ENOMEM;
}

/* Nanoseconds of waiting in the part of a wait or a span that the range has. */
static uint64_t waiting_in(const struct overlap *overlap, struct stretch part)
{
    const struct summary *summary = overlap->summary;
    struct stretch range = {MAX(summary->first_time + summary->range.from, summary->file.start),
                            summary->range.to ? summary->first_time + summary->range.to
                                              : UINT64_MAX};
    part = stretch_common(part, range);
    if (stretch_is_empty(part))
        return 0;
    struct trace_record record = overlap->being_cut;
    stretch_cut(&record, part);
    return record.type == TRACE_WAIT ? record.wait.blocked + record.wait.runnable
                                     : record.task_span.waited;
}

bool overlap_take_rest(struct overlap *overlap, struct trace_record *record)
{
    struct stretch rest = overlap->rest;
    if (stretch_is_empty(rest))
        return false;
    enum claim_kind kind = overlap->being_cut.type == TRACE_WAIT ? CLAIM_WAITS : CLAIM_TASKS;
    struct stretch part = claims_first_free(overlap->rest_claims, kind, rest);
    overlap->summary->repeats.waiting +=
        waiting_in(overlap, (struct stretch){rest.start, MIN(part.start, rest.end)});
    overlap->rest.start = stretch_is_empty(part) ? rest.end : part.end;
    if (stretch_is_empty(part))
        return false;
    *record = overlap->being_cut;
    stretch_cut(record, part);
    return true;
}

static int take_stretch(struct overlap *overlap, uint64_t pid, struct trace_record *record)
{
    overlap->rest_claims = claims_of(overlap, pid);
    if (!overlap->rest_claims)
        return -ENOMEM;
    overlap->being_cut = *record;
    overlap->rest = stretch_of(record);
    return stretch_is_empty(overlap->rest) || overlap_take_rest(overlap, record);
}

/* Keeps a death or a snapshot unless another file had it. */
static int take_mark(struct overlap *overlap, enum trace_type type, uint64_t pid, uint64_t detail)
{
    const struct catalog_file *files = overlap->catalog->files.items;
    uint64_t identity[] = {type, files[overlap->index].boot, pid, detail};
    uint64_t key = names_hash(identity, sizeof(identity));
    uint64_t first = map_get(&overlap->marks, key);
    if (first && first - 1 != overlap->index &&
        catalog_overlaps(&files[first - 1], &files[overlap->index]))
        return 0;
    if (map_put(&overlap->marks, key, overlap->index + 1))
        return -ENOMEM;
    return 1;
}

static int take_snapshot(struct overlap *overlap, const struct trace_snapshot *snapshot)
{
    int status = take_mark(overlap, TRACE_SNAPSHOT, snapshot->pid, snapshot->taken_at);
    overlap->repeats_snapshot = status == 0;
    return status;
}

int overlap_take(struct overlap *overlap, struct trace_record *record)
{
    switch (record->type) {
    case TRACE_SAMPLE:
        return take_sample(overlap, record);
    /* Nothing says whose samples were lost or throttled, so those go with the sample before. */
    case TRACE_LOST:
        return overlap->repeats_samples
                   ? leave_out_of_cpu(overlap, record->lost.cpu, 0, record->lost.count)
                   : 1;
    case TRACE_THROTTLED:
        return !overlap->repeats_samples;
    case TRACE_COUNTERS:
        correct_counters(overlap, &record->counters);
        return 1;
    case TRACE_WAIT:
        return take_stretch(overlap, record->wait.pid, record);
    case TRACE_TASK_SPAN:
        return take_stretch(overlap, record->task_span.pid, record);
    case TRACE_TASK:
        return take_task_instant(overlap, record->task.pid, record->time);
    case TRACE_TASK_END:
        return take_task_instant(overlap, record->task_end.pid, record->time);
    case TRACE_TASK_EVENTS:
        return take_task_instant(overlap, record->task_events.pid, record->time);
    case TRACE_KILLED:
        return take_mark(overlap, TRACE_KILLED, record->killed.pid, record->killed.signal);
    case TRACE_SNAPSHOT:
        return take_snapshot(overlap, &record->snapshot);
    case TRACE_SNAPSHOT_THREAD:
    case TRACE_SNAPSHOT_TASK:
        return !overlap->repeats_snapshot;
    default:
        return 1;
    }
}
