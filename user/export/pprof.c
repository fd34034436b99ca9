/* pprof's profile.proto, in gzip: a sample for each thread, stack and state, with every measure. */
#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "export/gzip.h"
#include "export/protobuf.h"
#include "export/samples.h"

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

struct pprof {
    const struct export_job *job;
    const struct profile *profile;
    struct places *places;
    struct gzip gzip;
    struct samples samples;
    /* Each gives an id. */
    struct map strings;
    struct map functions;
    ARRAY(size_t) string_offsets; /* of the places' text, by id less one */
    ARRAY(bool) is_used;          /* by a location's id less one; the states' follow the places' */
    bool failed;
};

static void pprof_deinit(struct pprof *pprof)
{
    gzip_deinit(&pprof->gzip);
    samples_deinit(&pprof->samples);
    array_free(&pprof->string_offsets);
    array_free(&pprof->is_used);
    map_deinit(&pprof->strings);
    map_deinit(&pprof->functions);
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

static void put_type(struct pprof *pprof, unsigned field, const char *name, bool timed)
{
    size_t type = protobuf_begin(&pprof->gzip.pending, field);
    put_string(pprof, VALUE_TYPE, name);
    put_string(pprof, VALUE_UNIT, timed ? "nanoseconds" : "count");
    protobuf_end(&pprof->gzip.pending, type);
}

static void put_measure(struct pprof *pprof, unsigned field, enum measure measure)
{
    const struct summary *summary = &pprof->profile->summary;
    CLEANUP(buffer_deinit) struct buffer name = {0};
    export_put_type_name(summary, measure, pprof->job->options.one_measure ? '_' : '-', &name);
    if (field == PROFILE_DEFAULT_TYPE)
        put_string(pprof, field, buffer_text(&name));
    else
        put_type(pprof, field, buffer_text(&name),
                 measure != MEASURE_CPU || export_is_timed(summary));
    pprof->failed |= name.failed;
}

static void put_heading(struct pprof *pprof)
{
    const struct export_job *job = pprof->job;
    struct buffer *out = &pprof->gzip.pending;
    const struct summary *summary = &pprof->profile->summary;
    if (export_has_measure(job, MEASURE_CPU))
        put_type(pprof, PROFILE_SAMPLE_TYPE, "samples", false);
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
        if (export_has_measure(job, measure))
            put_measure(pprof, PROFILE_SAMPLE_TYPE, measure);
    put_measure(pprof, PROFILE_DEFAULT_TYPE, job->measure);
    put_measure(pprof, PROFILE_PERIOD_TYPE, MEASURE_CPU);
    struct samples_span span = samples_span(pprof->profile);
    protobuf_number(out, PROFILE_PERIOD, span.period);
    if (span.utc)
        protobuf_number(out, PROFILE_TIME, span.utc);
    protobuf_number(out, PROFILE_DURATION, span.duration);

    CLEANUP(buffer_deinit) struct buffer comment = {0};
    buffer_put_text(&comment, "Ringside: ");
    export_put_target(job, summary->target, &comment);
    buffer_printf(&comment, "; %s samples, %s lost, %s incomplete",
                  text_count(summary->totals.samples).text, text_count(summary->totals.lost).text,
                  text_count(summary->totals.incomplete).text);
    put_string(pprof, PROFILE_COMMENT, buffer_text(&comment));
}

/* `text` is NULL for a number. */
static void put_label(struct pprof *pprof, const char *key, const char *text, uint64_t number)
{
    size_t label = protobuf_begin(&pprof->gzip.pending, SAMPLE_LABEL);
    put_offset(pprof, LABEL_KEY, places_intern_raw(pprof->places, trace_text(key)));
    if (text)
        put_offset(pprof, LABEL_TEXT, places_intern_raw(pprof->places, trace_text(text)));
    else
        protobuf_number(&pprof->gzip.pending, LABEL_NUMBER, number);
    protobuf_end(&pprof->gzip.pending, label);
}

static void put_labels(struct pprof *pprof, struct sample_key key)
{
    const struct export_options *options = &pprof->job->options;
    struct sample_label labels[SAMPLES_MAX_LABELS];
    size_t count = samples_labels(pprof->profile, key, labels);
    for (const struct sample_label *label = labels; label < labels + count; label++)
        if (!export_has_label(pprof->job, label->pprof_key))
            put_label(pprof, label->pprof_key, label->text, label->number);
    for (size_t i = 0; i < options->label_count; i++)
        if (*options->labels[i].value)
            put_label(pprof, options->labels[i].key, options->labels[i].value, 0);
}

static void use_location(struct pprof *pprof, size_t id)
{
    pprof->is_used.items[id - 1] = true;
    buffer_put_uleb(&pprof->gzip.pending, id);
}

static void put_sample(struct pprof *pprof, const struct sample *sample)
{
    struct buffer *out = &pprof->gzip.pending;
    const struct place_path *paths = pprof->places->paths.items;
    size_t message = protobuf_begin(out, PROFILE_SAMPLE);
    size_t list = protobuf_begin(out, SAMPLE_LOCATIONS);
    if (sample->key.state)
        use_location(pprof, pprof->places->locations.count + sample->key.state);
    for (uint32_t path = sample->key.path; path; path = paths[path].parent)
        use_location(pprof, paths[path].location + 1ull);
    protobuf_end(out, list);

    list = protobuf_begin(out, SAMPLE_VALUES);
    if (export_has_measure(pprof->job, MEASURE_CPU))
        buffer_put_uleb(out, sample->count);
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
        if (export_has_measure(pprof->job, measure))
            buffer_put_uleb(out, sample->value[measure]);
    protobuf_end(out, list);
    put_labels(pprof, sample->key);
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
    for (size_t i = 0; i < places->locations.count; i++)
        if (pprof->is_used.items[i])
            put_location(pprof, i + 1, &places->locations.items[i],
                         &places->frames.items[places->locations.items[i].first]);
    for (enum sample_state state = STATE_RUNNABLE; state < STATE_COUNT; state++)
        if (pprof->is_used.items[places->locations.count + state - 1])
            put_location(
                pprof, places->locations.count + state, &(struct place_location){.count = 1},
                &(struct place_frame){.name = places_intern(places, samples_state_name(state))});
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

/*
 * pprof takes the first mapping for the program, so that is the file most often at a stack's root.
 */
static void put_mappings(struct pprof *pprof)
{
    const struct places *places = pprof->places;
    struct use {
        uint64_t roots;
        bool has_lines;
        bool is_used;
    };
    AUTO_FREE struct use *uses = calloc(places->modules.count, sizeof(*uses));
    pprof->failed |= !uses;
    if (pprof->failed || places->modules.count == 1)
        return;
    array_for_each(location, &places->locations) {
        uses[location->module].has_lines |= places->frames.items[location->first].file != 0;
        uses[location->module].is_used |= pprof->is_used.items[location - places->locations.items];
    }
    array_for_each(sample, &pprof->samples.all) {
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
        if (id != program && uses[id].is_used)
            put_mapping(pprof, id, uses[id].has_lines);
}

int export_pprof(struct export_job *job, FILE *out)
{
    CLEANUP(pprof_deinit)
    struct pprof pprof = {
        .job = job, .profile = &job->profile, .places = &job->stream->places, .gzip.out = out};
    int status = samples_collect(&pprof.samples, job);
    status =
        status ? status : ZERO_EXTEND(&pprof.is_used, pprof.places->locations.count + STATE_COUNT);
    if (status)
        return status;

    put_heading(&pprof);
    array_for_each(sample, &pprof.samples.all)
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
