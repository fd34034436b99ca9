/* pprof's profile.proto, in gzip: a sample for each thread, stack and state, with every measure. */
#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "export/export.h"
#include "export/gzip.h"
#include "export/protobuf.h"

/* clang-format off */
enum { PROFILE_SAMPLE_TYPE = 1, PROFILE_SAMPLE, PROFILE_MAPPING, PROFILE_LOCATION, PROFILE_FUNCTION,
       PROFILE_STRING, PROFILE_TIME = 9, PROFILE_DURATION, PROFILE_PERIOD_TYPE, PROFILE_PERIOD,
       PROFILE_COMMENT, PROFILE_DEFAULT_TYPE };
enum { VALUE_TYPE = 1, VALUE_UNIT };
enum { SAMPLE_LOCATIONS = 1, SAMPLE_VALUES, SAMPLE_LABEL };
enum { LABEL_KEY = 1, LABEL_TEXT, LABEL_NUMBER };
enum { MAPPING_ID = 1, MAPPING_LIMIT = 3, MAPPING_FILE = 5, MAPPING_BUILD_ID, MAPPING_HAS_FUNCTIONS,
       MAPPING_HAS_FILES, MAPPING_HAS_LINES, MAPPING_HAS_INLINED };
enum { LOCATION_ID = 1, LOCATION_MAPPING, LOCATION_ADDRESS, LOCATION_LINE };
enum { LINE_FUNCTION = 1, LINE_NUMBER };
enum { FUNCTION_ID = 1, FUNCTION_NAME, FUNCTION_FILE = 4 };
/* clang-format on */

/* A leaf that stands for a state. Its location's id follows those of the places. */
enum state {
    STATE_NONE,
    STATE_RUNNABLE,
    STATE_NEVER_SAMPLED,
    STATE_COUNT,
};

static const char *const state_names[STATE_COUNT] = {"", "[waiting for a CPU]",
                                                     "[running, never sampled]"};

struct sample_key {
    uint32_t thread;
    uint32_t path;
    uint32_t state;
};

struct sample {
    struct sample_key key;
    uint64_t count;
    uint64_t value[MEASURE_COUNT];
};

struct pprof {
    const struct profile *profile;
    struct places *places;
    struct gzip gzip;
    ARRAY(struct sample) samples;
    struct map sample_index;
    /* Each gives an id. */
    struct map strings;
    struct map functions;
    ARRAY(size_t) string_offsets; /* of the places' text, by id less one */
    bool has_state[STATE_COUNT];
    struct sample discarded; /* stands in after a failure */
    bool failed;
};

static void pprof_deinit(struct pprof *pprof)
{
    gzip_deinit(&pprof->gzip);
    array_free(&pprof->samples);
    array_free(&pprof->string_offsets);
    map_deinit(&pprof->sample_index);
    map_deinit(&pprof->strings);
    map_deinit(&pprof->functions);
}

static struct sample *sample_of(struct pprof *pprof, struct sample_key key)
{
    pprof->has_state[key.state] = true;
    uint64_t hash = names_hash(&key, sizeof(key));
    uint32_t index = INTERN(pprof->failed, &pprof->sample_index, hash, &pprof->samples,
                            (struct sample){.key = key});
    return pprof->failed ? &pprof->discarded : &pprof->samples.items[index];
}

static void add_wait(struct pprof *pprof, const struct stream_event *event, struct stream_span span,
                     enum state state)
{
    if (!stream_span_length(span))
        return;
    uint32_t path = places_path(pprof->places, event->record.wait.stack);
    struct sample *sample = sample_of(pprof, (struct sample_key){event->thread, path, state});
    sample->value[MEASURE_OFF_CPU] += stream_span_length(span);
    sample->value[MEASURE_WALL] += stream_span_length(span);
}

static void add_event(struct pprof *pprof, const struct stream_event *event)
{
    if (event->record.type == TRACE_SAMPLE) {
        uint32_t path = places_path(pprof->places, event->record.sample.stack);
        struct sample *sample =
            sample_of(pprof, (struct sample_key){event->thread, path, STATE_NONE});
        sample->count++;
        sample->value[MEASURE_CPU] += event->record.sample.weight;
    } else if (event->record.type == TRACE_WAIT) {
        add_wait(pprof, event, event->blocked, STATE_NONE);
        add_wait(pprof, event, event->runnable, STATE_RUNNABLE);
    }
}

/* The profile has each thread's running time. Here it is shared out again, over finer stacks. */
static void share_out_running_time(struct pprof *pprof)
{
    const struct profile *profile = pprof->profile;
    struct left {
        uint64_t time;
        uint64_t weight;
    };
    AUTO_FREE struct left *threads = calloc(profile->threads.count + 1, sizeof(*threads));
    pprof->failed |= !threads;
    if (pprof->failed)
        return;
    array_for_each(entry, &profile->entries) {
        threads[entry->thread].time += entry->value[MEASURE_WALL] - entry->value[MEASURE_OFF_CPU];
        threads[entry->thread].weight += entry->value[MEASURE_CPU];
    }
    array_for_each(sample, &pprof->samples) {
        struct left *left = &threads[sample->key.thread];
        uint64_t share = measure_share(left->time, sample->value[MEASURE_CPU], left->weight);
        sample->value[MEASURE_WALL] += share;
        left->time -= share;
        left->weight -= sample->value[MEASURE_CPU];
    }
    for (uint32_t thread = 0; thread < profile->threads.count; thread++)
        if (threads[thread].time)
            sample_of(pprof, (struct sample_key){thread, 0, STATE_NEVER_SAMPLED})
                ->value[MEASURE_WALL] = threads[thread].time;
}

static void put_offset(struct pprof *pprof, unsigned field, size_t offset)
{
    if (offset)
        protobuf_number(
            &pprof->gzip.pending, field,
            INTERN(pprof->failed, &pprof->strings, offset, &pprof->string_offsets, offset) + 1ull);
}

static void put_string(struct pprof *pprof, unsigned field, const char *text)
{
    put_offset(pprof, field, places_intern(pprof->places, text));
}

static const char *type_name(const struct summary *summary, enum measure measure)
{
    return measure != MEASURE_CPU || export_is_timed(summary) ? measure_name(measure)
                                                              : summary->event;
}

static void put_type(struct pprof *pprof, unsigned field, const char *name, bool timed)
{
    size_t type = protobuf_begin(&pprof->gzip.pending, field);
    put_string(pprof, VALUE_TYPE, name);
    put_string(pprof, VALUE_UNIT, timed ? "nanoseconds" : "count");
    protobuf_end(&pprof->gzip.pending, type);
}

static enum measure measure_limit(const struct pprof *pprof)
{
    return pprof->profile->summary.off_cpu ? MEASURE_COUNT : MEASURE_OFF_CPU;
}

static void put_heading(struct pprof *pprof, const struct export_job *job)
{
    struct buffer *out = &pprof->gzip.pending;
    const struct summary *summary = &pprof->profile->summary;
    bool timed = export_is_timed(summary);
    put_type(pprof, PROFILE_SAMPLE_TYPE, "samples", false);
    for (enum measure measure = 0; measure < measure_limit(pprof); measure++)
        put_type(pprof, PROFILE_SAMPLE_TYPE, type_name(summary, measure),
                 timed || measure != MEASURE_CPU);
    put_string(pprof, PROFILE_DEFAULT_TYPE, type_name(summary, job->measure));
    put_type(pprof, PROFILE_PERIOD_TYPE, type_name(summary, MEASURE_CPU), timed);
    uint64_t mean = pprof->profile->total[MEASURE_CPU] / MAX(pprof->profile->samples, 1);
    protobuf_number(out, PROFILE_PERIOD, summary->period ? summary->period : mean);

    const struct profile_filter *filter = &job->stream->filter;
    uint64_t length = summary->last_time - summary->first_time;
    uint64_t end = filter->to ? MIN(filter->to, length) : length;
    if (summary->utc_offset)
        protobuf_number(out, PROFILE_TIME,
                        summary->utc_offset + summary->first_time + filter->from);
    protobuf_number(out, PROFILE_DURATION, end - MIN(end, filter->from));

    CLEANUP(buffer_deinit) struct buffer comment = {0};
    buffer_printf(&comment, "Ringside: %s; %s samples, %s lost, %s incomplete",
                  summary->target ? summary->target : "", text_count(summary->totals.samples).text,
                  text_count(summary->totals.lost).text,
                  text_count(summary->totals.incomplete).text);
    put_string(pprof, PROFILE_COMMENT, buffer_text(&comment));
}

static void put_label(struct pprof *pprof, const char *key, size_t text, uint64_t number)
{
    if (!text && !number)
        return;
    size_t label = protobuf_begin(&pprof->gzip.pending, SAMPLE_LABEL);
    put_string(pprof, LABEL_KEY, key);
    if (text)
        put_string(pprof, LABEL_TEXT, profile_text(pprof->profile, text));
    else
        protobuf_number(&pprof->gzip.pending, LABEL_NUMBER, number);
    protobuf_end(&pprof->gzip.pending, label);
}

static void put_sample(struct pprof *pprof, const struct sample *sample)
{
    struct buffer *out = &pprof->gzip.pending;
    const struct place_path *paths = pprof->places->paths.items;
    size_t message = protobuf_begin(out, PROFILE_SAMPLE);
    size_t list = protobuf_begin(out, SAMPLE_LOCATIONS);
    if (sample->key.state)
        buffer_put_uleb(out, pprof->places->locations.count + sample->key.state);
    for (uint32_t path = sample->key.path; path; path = paths[path].parent)
        buffer_put_uleb(out, paths[path].location + 1ull);
    protobuf_end(out, list);

    list = protobuf_begin(out, SAMPLE_VALUES);
    buffer_put_uleb(out, sample->count);
    for (enum measure measure = 0; measure < measure_limit(pprof); measure++)
        buffer_put_uleb(out, sample->value[measure]);
    protobuf_end(out, list);

    const struct profile_thread *thread = &pprof->profile->threads.items[sample->key.thread];
    const struct stream_process *process = &pprof->profile->processes.items[thread->process];
    put_label(pprof, "process", process->name, 0);
    put_label(pprof, "thread", thread->name, 0);
    put_label(pprof, "cgroup", process->cgroup, 0);
    put_label(pprof, "pid", 0, thread->pid);
    put_label(pprof, "tid", 0, thread->tid);
    protobuf_end(out, message);
    gzip_drain(&pprof->gzip);
}

/* Writes the function if it is new, so no message may be open then. */
static uint64_t function_id(struct pprof *pprof, const struct place_frame *frame)
{
    uint64_t key = names_pair((uint32_t)frame->name, (uint32_t)frame->file);
    uint64_t id = map_get(&pprof->functions, key);
    if (id || pprof->failed)
        return id;
    id = pprof->functions.count + 1;
    pprof->failed = map_put(&pprof->functions, key, id);
    size_t function = protobuf_begin(&pprof->gzip.pending, PROFILE_FUNCTION);
    protobuf_number(&pprof->gzip.pending, FUNCTION_ID, id);
    put_offset(pprof, FUNCTION_NAME, frame->name);
    put_offset(pprof, FUNCTION_FILE, frame->file);
    protobuf_end(&pprof->gzip.pending, function);
    return id;
}

static void put_location(struct pprof *pprof, uint64_t id, const struct place_location *location,
                         const struct place_frame *frames)
{
    struct buffer *out = &pprof->gzip.pending;
    for (uint32_t i = 0; i < location->count; i++)
        function_id(pprof, &frames[i]);
    size_t message = protobuf_begin(out, PROFILE_LOCATION);
    protobuf_number(out, LOCATION_ID, id);
    protobuf_number(out, LOCATION_MAPPING, location->module);
    protobuf_number(out, LOCATION_ADDRESS, location->address);
    for (uint32_t i = location->count; i-- > 0;) {
        size_t line = protobuf_begin(out, LOCATION_LINE);
        protobuf_number(out, LINE_FUNCTION, function_id(pprof, &frames[i]));
        protobuf_number(out, LINE_NUMBER, frames[i].line);
        protobuf_end(out, line);
    }
    protobuf_end(out, message);
    gzip_drain(&pprof->gzip);
}

static void put_locations(struct pprof *pprof)
{
    struct places *places = pprof->places;
    /* A stack can name frame 0, the empty one. */
    bool uses_empty = false;
    for (size_t path = 1; path < places->paths.count; path++)
        uses_empty |= places->paths.items[path].location == 0;
    for (size_t i = uses_empty ? 0 : 1; i < places->locations.count; i++)
        put_location(pprof, i + 1, &places->locations.items[i],
                     &places->frames.items[places->locations.items[i].first]);
    for (enum state state = STATE_RUNNABLE; state < STATE_COUNT; state++)
        if (pprof->has_state[state])
            put_location(pprof, places->locations.count + state,
                         &(struct place_location){.count = 1},
                         &(struct place_frame){.name = places_intern(places, state_names[state])});
}

/* Addresses are already the file's own, which pprof takes from a mapping that spans everything. */
static void put_mapping(struct pprof *pprof, uint32_t id, bool has_lines)
{
    struct buffer *out = &pprof->gzip.pending;
    size_t mapping = protobuf_begin(out, PROFILE_MAPPING);
    protobuf_number(out, MAPPING_ID, id);
    protobuf_number(out, MAPPING_LIMIT, UINT64_MAX);
    put_offset(pprof, MAPPING_FILE, pprof->places->modules.items[id].path);
    put_offset(pprof, MAPPING_BUILD_ID, pprof->places->modules.items[id].build_id);
    protobuf_number(out, MAPPING_HAS_FUNCTIONS, true);
    for (unsigned field = MAPPING_HAS_FILES; field <= MAPPING_HAS_INLINED; field++)
        protobuf_number(out, field, has_lines);
    protobuf_end(out, mapping);
}

/* pprof takes the first mapping for the program, so that is the file most often at a stack's root.
 */
static void put_mappings(struct pprof *pprof)
{
    const struct places *places = pprof->places;
    struct use {
        uint64_t roots;
        bool has_lines;
    };
    AUTO_FREE struct use *uses = calloc(places->modules.count, sizeof(*uses));
    pprof->failed |= !uses;
    if (pprof->failed || places->modules.count == 1)
        return;
    array_for_each(location, &places->locations)
        uses[location->module].has_lines |= places->frames.items[location->first].file != 0;
    array_for_each(sample, &pprof->samples) {
        const struct place_path *root = &places->paths.items[sample->key.path];
        while (root->parent)
            root = &places->paths.items[root->parent];
        uses[places->locations.items[root->location].module].roots += sample->count + 1;
    }
    uint32_t program = 1;
    uint64_t most = 0;
    for (uint32_t id = 1; id < places->modules.count; id++) {
        const char *name = places_text(places, places->modules.items[id].name);
        if (name[0] != '[' && !strstr(name, ".so") && uses[id].roots >= most) {
            program = id;
            most = uses[id].roots;
        }
    }
    put_mapping(pprof, program, uses[program].has_lines);
    for (uint32_t id = 1; id < places->modules.count; id++)
        if (id != program)
            put_mapping(pprof, id, uses[id].has_lines);
}

int export_pprof(struct export_job *job, FILE *out)
{
    CLEANUP(pprof_deinit)
    struct pprof pprof = {
        .profile = &job->profile, .places = &job->stream->places, .gzip.out = out};
    struct stream_event event;
    int status;
    while ((status = export_next(job, &event)) == 1)
        add_event(&pprof, &event);
    if (status)
        return status;
    if (job->profile.summary.off_cpu)
        share_out_running_time(&pprof);

    put_heading(&pprof, job);
    array_for_each(sample, &pprof.samples)
        put_sample(&pprof, sample);
    put_mappings(&pprof);
    put_locations(&pprof);
    if (pprof.failed || pprof.places->failed)
        return -ENOMEM;
    protobuf_text(&pprof.gzip.pending, PROFILE_STRING, "");
    array_for_each(offset, &pprof.string_offsets) {
        protobuf_text(&pprof.gzip.pending, PROFILE_STRING, places_text(pprof.places, *offset));
        gzip_drain(&pprof.gzip);
    }
    return gzip_finish(&pprof.gzip);
}
