#include "export/samples.h"

#include <errno.h>

#include "base/cleanup.h"

void samples_deinit(struct samples *samples)
{
    array_free(&samples->all);
    map_deinit(&samples->index);
}

const char *samples_state_name(enum sample_state state)
{
    static const char *const names[STATE_COUNT] = {"", "[waiting for a CPU]",
                                                   "[running, never sampled]", "[truncated]"};
    return names[state];
}

static struct sample *sample_of(struct samples *samples, struct sample_key key)
{
    uint64_t hash = names_hash(&key, sizeof(key));
    uint32_t index =
        INTERN(samples->failed, &samples->index, hash, &samples->all, (struct sample){.key = key});
    return samples->failed ? &samples->discarded : &samples->all.items[index];
}

static void add_wait(struct samples *samples, struct places *places,
                     const struct stream_event *event, enum sample_state state)
{
    uint64_t length = stream_span_length(state ? event->runnable : event->blocked);
    if (!length)
        return;
    uint32_t path = places_path(places, event->record.wait.stack);
    struct sample *sample =
        sample_of(samples, (struct sample_key){event->thread, path, state, OWNER_THREAD});
    sample->value[MEASURE_OFF_CPU] += length;
    sample->value[MEASURE_WALL] += length;
}

static void add_event(struct samples *samples, struct places *places,
                      const struct stream_event *event)
{
    if (event->record.type == TRACE_SAMPLE) {
        uint32_t path = places_path(places, event->record.sample.stack);
        struct sample *sample =
            sample_of(samples, (struct sample_key){.thread = event->thread, .path = path});
        sample->count++;
        sample->value[MEASURE_CPU] += event->record.sample.weight;
        sample->wall_weight += event->with_waits ? event->record.sample.weight : 0;
    } else if (event->record.type == TRACE_WAIT) {
        add_wait(samples, places, event, STATE_NONE);
        add_wait(samples, places, event, STATE_RUNNABLE);
    }
}

/* The profile has each thread's running time. Here it is shared out again, over finer stacks. */
static void share_out_running_time(struct samples *samples, const struct profile *profile)
{
    struct left {
        uint64_t time;
        uint64_t weight;
        uint64_t unsampled;
    };
    AUTO_FREE struct left *threads = calloc(profile->threads.count + 1, sizeof(*threads));
    samples->failed |= !threads;
    if (samples->failed)
        return;
    array_for_each(entry, &profile->entries) {
        struct left *left = &threads[entry->thread];
        *(entry->wall_weight ? &left->time : &left->unsampled) +=
            entry->value[MEASURE_WALL] - entry->value[MEASURE_OFF_CPU];
        left->weight += entry->wall_weight;
    }
    array_for_each(sample, &samples->all) {
        struct left *left = &threads[sample->key.thread];
        uint64_t share = measure_share(left->time, sample->wall_weight, left->weight);
        sample->value[MEASURE_WALL] += share;
        left->time -= share;
        left->weight -= sample->wall_weight;
    }
    for (uint32_t thread = 0; thread < profile->threads.count; thread++)
        if (threads[thread].unsampled)
            sample_of(samples, (struct sample_key){.thread = thread, .state = STATE_NEVER_SAMPLED})
                ->value[MEASURE_WALL] = threads[thread].unsampled;
}

/* In place. Samples whose keys have become equal are joined, and unwanted ones go. */
static void add_again(struct samples *samples, const struct export_job *job)
{
    size_t count = samples->all.count;
    samples->all.count = 0;
    map_deinit(&samples->index);
    for (size_t i = 0; i < count; i++) {
        struct sample old = samples->all.items[i];
        if (job->options.one_measure && !old.value[job->measure])
            continue;
        struct sample *sum = sample_of(samples, old.key);
        sum->count += old.count;
        for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
            sum->value[measure] += old.value[measure];
    }
}

/* The roots stay, so that a deep stack keeps its place in a flame graph. */
static void limit_depth(struct samples *samples, const struct places *places, size_t limit)
{
    struct reach {
        size_t depth;
        uint32_t kept; /* the path, or as much of it as leaves room for one more frame */
    };
    AUTO_FREE struct reach *reach = calloc(places->paths.count, sizeof(*reach));
    samples->failed |= !reach;
    if (samples->failed)
        return;
    for (uint32_t path = 1; path < places->paths.count; path++) {
        struct reach parent = reach[places->paths.items[path].parent];
        reach[path] =
            (struct reach){parent.depth + 1, parent.depth + 1 < limit ? path : parent.kept};
    }
    array_for_each(sample, &samples->all) {
        if (reach[sample->key.path].depth + (sample->key.state != STATE_NONE) <= limit)
            continue;
        sample->key.path = reach[sample->key.path].kept;
        sample->key.state = STATE_TRUNCATED;
    }
}

/* A sample's largest share of any measure that is written. */
static double importance(const struct sample *sample, const struct export_job *job)
{
    double most = 0;
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
        if (export_has_measure(job, measure) && job->profile.total[measure])
            most = MAX(most, (double)sample->value[measure] / (double)job->profile.total[measure]);
    return most;
}

static int compare_samples(const void *left, const void *right, void *job)
{
    const struct sample *a = left;
    const struct sample *b = right;
    int order = COMPARE(importance(b, job), importance(a, job));
    return order ? order : memcmp(&a->key, &b->key, sizeof(a->key));
}

/* Gives the first thread that was asked about, of those that run in the same place. */
static uint32_t first_neighbour(struct samples *samples, struct map *firsts,
                                const struct profile *profile, uint32_t thread)
{
    const size_t *home = profile->processes.items[profile->threads.items[thread].process].home;
    uint64_t key = names_hash(home, HOME_COUNT * sizeof(*home));
    uint64_t first = map_get(firsts, key);
    if (!first)
        samples->failed |= map_put(firsts, key, thread + 1ull) != 0;
    return first ? (uint32_t)first - 1 : thread;
}

/* The lightest are joined: by container, unless that would take over half of the room. */
static void limit_count(struct samples *samples, struct export_job *job)
{
    size_t limit = job->options.max_samples;
    qsort_r(samples->all.items, samples->all.count, sizeof(struct sample), compare_samples, job);
    CLEANUP(map_deinit) struct map firsts = {0};
    size_t kept = samples->all.count;
    while (kept > 0 && kept + firsts.count > limit && firsts.count <= (limit + 1) / 2)
        first_neighbour(samples, &firsts, &job->profile, samples->all.items[--kept].key.thread);
    bool by_container = firsts.count <= (limit + 1) / 2;
    for (size_t i = by_container ? kept : limit - 1; i < samples->all.count; i++) {
        struct sample_key *key = &samples->all.items[i].key;
        *key = (struct sample_key){
            .thread =
                by_container ? first_neighbour(samples, &firsts, &job->profile, key->thread) : 0,
            .state = STATE_TRUNCATED,
            .owner = by_container ? OWNER_CONTAINER : OWNER_NONE};
    }
    add_again(samples, job);
}

/* Each is written with its whole stack and all its labels, and OTLP keeps the stacks in memory. */
static void pay_for_writing(const struct samples *samples, const struct export_job *job)
{
    struct places *places = &job->stream->places;
    for (size_t i = 0; places->allowance && !places->failed && i < samples->all.count; i++) {
        struct sample_key key = samples->all.items[i].key;
        uint64_t depth = 0;
        for (uint32_t path = key.path; path; path = places->paths.items[path].parent)
            depth++;
        places_spend(places, ALLOWANCE_MEMORY, sizeof(struct sample) + 2 * depth);
        struct sample_label labels[SAMPLES_MAX_LABELS];
        for (size_t k = samples_labels(&job->profile, key, labels); k-- > 0;)
            places_spend(places, ALLOWANCE_WORK,
                         strlen(labels[k].otlp_key) + trace_text(labels[k].text).size);
    }
}

int samples_collect(struct samples *samples, struct export_job *job)
{
    struct places *places = &job->stream->places;
    struct stream_event event;
    int status;
    job->stream->filter.split_by = "";
    while ((status = export_next(job, &event)) == 1)
        add_event(samples, places, &event);
    if (status)
        return status;
    if (summary_has_waits(&job->profile.summary))
        share_out_running_time(samples, &job->profile);

    const struct export_options *options = &job->options;
    if (options->max_depth)
        limit_depth(samples, places, options->max_depth);
    if (options->max_depth || options->one_measure)
        add_again(samples, job);
    if (options->max_samples && samples->all.count > options->max_samples && !samples->failed)
        limit_count(samples, job);
    pay_for_writing(samples, job);
    return samples->failed || places->failed ? -ENOMEM : 0;
}

static bool is_taken(const struct sample_label *labels, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(labels[i].pprof_key, key) == 0 || strcmp(labels[i].otlp_key, key) == 0)
            return true;
    return false;
}

size_t samples_labels(const struct profile *profile, struct sample_key key,
                      struct sample_label *labels)
{
    const struct profile_thread *thread = &profile->threads.items[key.thread];
    const struct stream_process *process = &profile->processes.items[thread->process];
    /* The OTLP keys are from OpenTelemetry's semantic conventions. */
    const struct {
        const char *pprof_key;
        const char *otlp_key;
        enum sample_owner widest;
        size_t text;
        uint64_t number;
    } all[] = {
        {"process", "process.executable.name", OWNER_THREAD, process->name, 0},
        {"thread", "thread.name", OWNER_THREAD, thread->name, 0},
        {"cgroup", "process.linux.cgroup", OWNER_THREAD, process->cgroup, 0},
        {"pid", "process.pid", OWNER_THREAD, 0, thread->pid},
        {"tid", "thread.id", OWNER_THREAD, 0, thread->tid},
        {"container_id", "container.id", OWNER_CONTAINER, process->home[HOME_CONTAINER], 0},
        {"container", "k8s.container.name", OWNER_CONTAINER, process->home[HOME_CONTAINER_NAME], 0},
        {"pod", "k8s.pod.name", OWNER_CONTAINER, process->home[HOME_POD], 0},
        {"namespace", "k8s.namespace.name", OWNER_CONTAINER, process->home[HOME_NAMESPACE], 0},
        {"node", "k8s.node.name", OWNER_CONTAINER, process->home[HOME_NODE], 0},
    };
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (key.owner <= all[i].widest && (all[i].text || all[i].number))
            labels[count++] = (struct sample_label){
                all[i].pprof_key, all[i].otlp_key,
                all[i].text ? profile_text(profile, all[i].text) : NULL, all[i].number};
    for (uint32_t i = 0; key.owner == OWNER_THREAD && i < thread->labels.count; i++) {
        const struct stream_label *label = &profile->labels.items[thread->labels.first + i];
        const char *name = profile_text(profile, label->key);
        if (label->value && !is_taken(labels, count, name))
            labels[count++] =
                (struct sample_label){name, name, profile_text(profile, label->value), 0};
    }
    return count;
}

struct samples_span samples_span(const struct profile *profile)
{
    const struct summary *summary = &profile->summary;
    const struct summary_event *event = summary_shown_event(summary);
    uint64_t length = summary_duration(summary);
    uint64_t end = summary->range.to ? MIN(summary->range.to, length) : length;
    uint64_t mean = profile->total[MEASURE_CPU] / MAX(profile->samples, 1);
    return (struct samples_span){
        .utc = summary->utc_offset ? summary->utc_offset + summary->first_time + summary->range.from
                                   : 0,
        .duration = end - MIN(end, summary->range.from),
        .period = summary->period && !(event && event->rate_changes) ? summary->period : mean};
}
