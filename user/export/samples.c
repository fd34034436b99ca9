#include "export/samples.h"

#include <errno.h>

#include "base/cleanup.h"

void samples_deinit(struct samples *samples)
{
    array_free(&samples->all);
    free(samples->values);
    owners_deinit(&samples->owners);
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

/* An exec need not rename a thread: a wrapper script often has the name of its program. */
static struct sample *sample_now(struct samples *samples, uint32_t thread, uint32_t path,
                                 enum sample_state state, uint32_t column)
{
    const struct stream *stream = samples->job->stream;
    size_t program = stream->processes.items[stream->threads.items[thread].process].program;
    return sample_of(samples, (struct sample_key){thread, path, (uint16_t)state, (uint16_t)column,
                                                  (uint32_t)program});
}

static void add_wait(struct samples *samples, struct locations *locations,
                     const struct stream_event *event, enum sample_state state)
{
    uint64_t length = stream_span_length(state ? event->runnable : event->blocked);
    if (!length)
        return;
    uint32_t path = locations_path(locations, event->record.wait.stack);
    sample_now(samples, event->thread, path, state, MEASURE_MAIN_COLUMN)->sums.waited += length;
}

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
    while (b) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static void add_event(struct samples *samples, struct locations *locations,
                      const struct stream_event *event)
{
    if (event->record.type == TRACE_SAMPLE) {
        uint32_t path = locations_path(locations, event->record.sample.stack);
        struct sample *sample = sample_now(samples, event->thread, path, STATE_NONE, event->column);
        uint64_t weight = event->record.sample.weight;
        uint64_t *unit = &samples->units[event->column];
        if (weight != *unit)
            *unit = common_divisor(weight, *unit);
        sample->sums.samples++;
        sample->sums.weight += weight;
        sample->sums.wall_weight += event->with_waits ? weight : 0;
    } else if (event->record.type == TRACE_WAIT) {
        add_wait(samples, locations, event, STATE_NONE);
        add_wait(samples, locations, event, STATE_RUNNABLE);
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
        *(entry->sums.wall_weight ? &left->time : &left->unsampled) += entry->sums.running;
        left->weight += entry->sums.wall_weight;
    }
    array_for_each(sample, &samples->all) {
        struct left *left = &threads[sample->key.owner];
        uint64_t share = measure_share(left->time, sample->sums.wall_weight, left->weight);
        sample->sums.running += share;
        left->time -= share;
        left->weight -= sample->sums.wall_weight;
    }
    for (uint32_t thread = 0; thread < profile->threads.count; thread++)
        if (threads[thread].unsampled)
            sample_of(samples, (struct sample_key){.owner = thread, .state = STATE_NEVER_SAMPLED})
                ->sums.running = threads[thread].unsampled;
}

/*
 * Works out each measure, after which the samples of different events at one stack can be joined.
 */
static int fill_values(struct samples *samples)
{
    const struct measure_list *measures = &samples->job->profile.measures;
    samples->values = calloc(samples->all.count * measures->count + 1, sizeof(*samples->values));
    if (!samples->values)
        return -ENOMEM;
    struct sample_value *next = samples->values;
    array_for_each(sample, &samples->all) {
        sample->values = next;
        array_for_each(measure, measures)
            *next++ =
                (struct sample_value){measure_value(measure, sample->key.column, &sample->sums),
                                      measure_samples(measure, sample->key.column, &sample->sums)};
        sample->key.column = 0;
    }
    return 0;
}

static void join(struct sample *sum, const struct sample *more, size_t measures)
{
    sum->sums.samples += more->sums.samples;
    if (!sum->values) {
        sum->values = more->values;
        return;
    }
    for (size_t i = 0; i < measures; i++) {
        sum->values[i].amount += more->values[i].amount;
        sum->values[i].count += more->values[i].count;
    }
}

/* In place. Samples whose keys have become equal are joined, and unwanted ones go. */
static void add_again(struct samples *samples)
{
    size_t count = samples->all.count;
    samples->all.count = 0;
    map_deinit(&samples->index);
    for (size_t i = 0; i < count; i++) {
        struct sample old = samples->all.items[i];
        if (!samples_is_written(samples, &old))
            continue;
        join(sample_of(samples, old.key), &old, samples->job->profile.measures.count);
    }
}

/* The roots stay, so that a deep stack keeps its place in a flame graph. */
static void limit_depth(struct samples *samples, const struct locations *locations, size_t limit)
{
    struct reach {
        size_t depth;
        uint32_t kept; /* the path, or as much of it as leaves room for one more frame */
    };
    AUTO_FREE struct reach *reach = calloc(locations->paths.count, sizeof(*reach));
    samples->failed |= !reach;
    if (samples->failed)
        return;
    for (uint32_t path = 1; path < locations->paths.count; path++) {
        struct reach parent = reach[locations->paths.items[path].parent];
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
    for (size_t i = 0; i < job->profile.measures.count; i++) {
        const struct measure *measure = &job->profile.measures.items[i];
        if (export_has_measure(job, measure) && measure->total)
            most = MAX(most, (double)sample->values[i].amount / (double)measure->total);
    }
    return most;
}

static int compare_samples(const void *left, const void *right, void *job)
{
    const struct sample *a = left;
    const struct sample *b = right;
    int order = COMPARE(importance(b, job), importance(a, job));
    return order ? order : memcmp(&a->key, &b->key, sizeof(a->key));
}

int samples_limit_count(struct samples *samples, size_t limit)
{
    if (samples->all.count <= limit)
        return 0;
    qsort_r(samples->all.items, samples->all.count, sizeof(struct sample), compare_samples,
            samples->job);
    CLEANUP(map_deinit) struct map groups = {0};
    size_t kept = samples->all.count;
    while (kept > 0 && kept + groups.count > limit && groups.count <= (limit + 1) / 2)
        if (map_put(&groups, samples_group(samples, &samples->all.items[--kept]), true))
            return -ENOMEM;
    bool by_group = groups.count <= (limit + 1) / 2;
    for (size_t i = by_group ? kept : limit - 1; i < samples->all.count; i++) {
        struct sample *sample = &samples->all.items[i];
        sample->key = (struct sample_key){.owner = by_group ? samples_group(samples, sample) : 0,
                                          .state = STATE_TRUNCATED};
    }
    add_again(samples);
    return samples->failed ? -ENOMEM : 0;
}

struct grouping {
    const struct samples *samples;
    uint64_t *weights; /* by owner, for those that are groups */
};

static int compare_by_group(const void *left, const void *right, void *context)
{
    const struct grouping *grouping = context;
    const struct sample *a = left;
    const struct sample *b = right;
    uint32_t a_group = samples_group(grouping->samples, a);
    uint32_t b_group = samples_group(grouping->samples, b);
    if (a_group != b_group)
        return COMPARE(grouping->weights[b_group], grouping->weights[a_group])
                   ?: COMPARE(a_group, b_group);
    return COMPARE(a->key.path, b->key.path) ?: memcmp(&a->key, &b->key, sizeof(a->key));
}

int samples_sort_by_group(struct samples *samples)
{
    AUTO_FREE uint64_t *weights = calloc(samples->owners.all.count, sizeof(*weights));
    if (!weights)
        return -ENOMEM;
    array_for_each(sample, &samples->all)
        weights[samples_group(samples, sample)] +=
            samples_value(samples, sample, samples->job->measure).amount;
    if (samples->all.count)
        qsort_r(samples->all.items, samples->all.count, sizeof(struct sample), compare_by_group,
                &(struct grouping){samples, weights});
    return 0;
}

size_t samples_count_group(const struct samples *samples, const struct sample *first,
                           const struct sample *end)
{
    const struct sample *at = first;
    while (at < end && samples_group(samples, at) == samples_group(samples, first))
        at++;
    return (size_t)(at - first);
}

bool samples_halve_stack(const struct samples *samples, struct sample *sample)
{
    const struct locations *locations = &samples->job->stream->locations;
    size_t depth = locations_depth(locations, sample->key.path);
    for (size_t cut = 0; cut < (depth + 1) / 2; cut++)
        sample->key.path = locations->paths.items[sample->key.path].parent;
    if (depth)
        sample->key.state = STATE_TRUNCATED;
    return depth;
}

/* The kernel's own threads execute no file, and all their stacks start in the kernel. */
static bool *find_user_frames(const struct samples *samples, const struct locations *locations)
{
    bool *by_thread = calloc(samples->job->profile.threads.count + 1, sizeof(*by_thread));
    for (size_t i = 0; by_thread && i < samples->all.count; i++) {
        struct sample_key key = samples->all.items[i].key;
        if (key.path && !by_thread[key.owner])
            by_thread[key.owner] = locations_root(locations, key.path)->kind != TRACE_FRAME_KERNEL;
    }
    return by_thread;
}

static void replace_threads_by_owners(struct samples *samples, struct locations *locations)
{
    AUTO_FREE bool *has_user_frames = find_user_frames(samples, locations);
    CLEANUP(map_deinit) struct map known = {0};
    samples->failed |= !has_user_frames;
    for (size_t i = 0; i < samples->all.count && !samples->failed && !locations->failed; i++) {
        struct sample_key *key = &samples->all.items[i].key;
        uint64_t pair = names_pair(key->owner, key->program);
        uint64_t found = map_get(&known, pair);
        if (!found) {
            struct owner_clues clues = {key->program, has_user_frames[key->owner]};
            found = owners_add(&samples->owners, key->owner, clues) + 1ull;
            samples->failed = map_put(&known, pair, found);
        }
        key->owner = (uint32_t)found - 1;
        key->program = 0;
    }
}

int samples_collect(struct samples *samples, struct export_job *job, enum owner_keys keys)
{
    struct locations *locations = &job->stream->locations;
    struct stream_event event;
    int status;
    samples->job = job;
    job->stream->filter.split_by = "";
    job->stream->filter.all_measures = job->stream->filter.all_events = !job->options.one_measure;
    while ((status = export_next(job, &event)) == 1)
        add_event(samples, locations, &event);
    if (status)
        return status;
    if (summary_has_waits(&job->profile.summary))
        share_out_running_time(samples, &job->profile);
    owners_init(&samples->owners, job, keys);
    replace_threads_by_owners(samples, locations);
    if (samples->failed || locations->failed || fill_values(samples))
        return -ENOMEM;

    const struct export_options *options = &job->options;
    if (options->max_depth)
        limit_depth(samples, locations, options->max_depth);
    add_again(samples);
    if (samples->failed ||
        (options->max_samples && samples_limit_count(samples, options->max_samples)))
        return -ENOMEM;
    return 0;
}

struct samples_span samples_span(const struct profile *profile)
{
    const struct summary *summary = &profile->summary;
    struct summary_range covered = summary_covered(summary);
    return (struct samples_span){
        .utc = summary_utc(summary, summary->first_time + summary->range.from),
        .duration = covered.to - covered.from};
}

uint64_t samples_period(const struct measure *measure)
{
    if (measure->period && !measure->rate_changes)
        return measure->period;
    return measure->total / MAX(measure->samples, 1);
}
