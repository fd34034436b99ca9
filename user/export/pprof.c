#include "export/pprof.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "export/go_pgo.h"
#include "export/gzip.h"
#include "export/pprof_fields.h"
#include "export/protobuf.h"

/* Parca wants the ids in each table to be 1, 2, 3 and so on, in the order of its entries. */
struct pprof {
    const struct samples *samples;
    const struct export_job *job;
    const struct profile *profile;
    const struct measure *lead; /* the sampled one that gives the period and the count of samples */
    struct locations *locations;
    struct samples_range range;
    struct gzip gzip;
    /* Each gives an id. */
    struct map strings;
    struct map functions;
    uint32_t *location_ids; /* by a location's index; the states' indexes follow the locations' */
    uint32_t *mapping_ids;  /* by a module's index */
    /* Each is by id less one. */
    ARRAY(size_t) string_offsets; /* of the locations' text */
    ARRAY(uint32_t) used;         /* the locations' indexes */
    bool with_start_lines;
    bool failed;
};

static void pprof_deinit(struct pprof *pprof)
{
    gzip_deinit(&pprof->gzip);
    free(pprof->location_ids);
    free(pprof->mapping_ids);
    array_free(&pprof->string_offsets);
    array_free(&pprof->used);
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
    put_offset(pprof, field, locations_intern(pprof->locations, text));
}

static void put_type(struct pprof *pprof, unsigned field, const char *name, const char *unit)
{
    size_t type = protobuf_begin(&pprof->gzip.pending, field);
    put_string(pprof, VALUE_TYPE, name);
    put_string(pprof, VALUE_UNIT, unit);
    protobuf_end(&pprof->gzip.pending, type);
}

static void put_measure(struct pprof *pprof, unsigned field, const struct measure *measure)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    /* Pyroscope refuses a whole profile for a '-' in the name of one type. */
    const struct export_options *options = &pprof->job->options;
    bool for_store = options->one_measure || options->audience != EXPORT_FILE;
    export_put_type_name(measure, for_store ? '_' : '-', &name);
    if (field == PROFILE_DEFAULT_TYPE)
        put_string(pprof, field, buffer_text(&name));
    else
        put_type(pprof, field, buffer_text(&name), measure->unit);
    pprof->failed |= name.failed;
}

/* The job's measure if that is sampled, and otherwise the shown event's. */
static const struct measure *lead_of(const struct export_job *job)
{
    if (measure_is_sampled(job->measure))
        return job->measure;
    array_for_each(measure, &job->profile.measures)
        if (measure_is_sampled(measure) && measure->column == MEASURE_MAIN_COLUMN)
            return measure;
    return job->measure;
}

static void put_heading(struct pprof *pprof)
{
    const struct export_job *job = pprof->job;
    struct buffer *out = &pprof->gzip.pending;
    const struct summary *summary = &pprof->profile->summary;
    if (export_has_measure(job, pprof->lead))
        put_type(pprof, PROFILE_SAMPLE_TYPE, "samples", TRACE_UNIT_COUNT);
    array_for_each(measure, &pprof->profile->measures)
        if (export_has_measure(job, measure))
            put_measure(pprof, PROFILE_SAMPLE_TYPE, measure);
    put_measure(pprof, PROFILE_DEFAULT_TYPE, job->measure);
    put_measure(pprof, PROFILE_PERIOD_TYPE, pprof->lead);
    struct samples_span span = pprof->range.span;
    protobuf_number(out, PROFILE_PERIOD, samples_period(pprof->lead));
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

static void put_label(struct pprof *pprof, struct owner_label label)
{
    size_t message = protobuf_begin(&pprof->gzip.pending, SAMPLE_LABEL);
    put_offset(pprof, LABEL_KEY, label.key);
    if (label.text)
        put_offset(pprof, LABEL_TEXT, label.text);
    else
        protobuf_number(&pprof->gzip.pending, LABEL_NUMBER, label.number);
    protobuf_end(&pprof->gzip.pending, message);
}

static void put_labels(struct pprof *pprof, struct sample_key key)
{
    const struct owners *owners = &pprof->samples->owners;
    const struct owner *owner = &owners->all.items[key.owner];
    for (uint32_t i = 0; i < owner->count; i++)
        put_label(pprof, owners->labels.items[owner->first + i]);
    /* A push has the options' labels in its URL. */
    const struct export_options *options = &pprof->job->options;
    for (size_t i = 0; i < options->label_count && options->audience != EXPORT_PUSHED; i++) {
        struct owner_label label = {
            .key = locations_intern_raw(pprof->locations, trace_text(options->labels[i].key))};
        label.text = locations_intern_raw(pprof->locations, trace_text(options->labels[i].value));
        if (label.text)
            put_label(pprof, label);
    }
}

static void use_location(struct pprof *pprof, size_t index)
{
    uint32_t *id = &pprof->location_ids[index];
    if (!*id) {
        pprof->failed |= array_push(&pprof->used, (uint32_t)index) != 0;
        *id = (uint32_t)pprof->used.count;
    }
    buffer_put_uleb(&pprof->gzip.pending, *id);
}

static void put_sample(struct pprof *pprof, const struct sample *sample)
{
    struct buffer *out = &pprof->gzip.pending;
    const struct location_path *paths = pprof->locations->paths.items;
    size_t message = protobuf_begin(out, PROFILE_SAMPLE);
    size_t list = protobuf_begin(out, SAMPLE_LOCATIONS);
    if (sample->key.state)
        use_location(pprof, pprof->locations->all.count + sample->key.state);
    for (uint32_t path = sample->key.path; path; path = paths[path].parent)
        use_location(pprof, paths[path].location);
    protobuf_end(out, list);

    list = protobuf_begin(out, SAMPLE_VALUES);
    if (export_has_measure(pprof->job, pprof->lead))
        buffer_put_uleb(out, samples_value(pprof->samples, sample, pprof->lead).count);
    array_for_each(measure, &pprof->profile->measures)
        if (export_has_measure(pprof->job, measure))
            buffer_put_uleb(out, samples_value(pprof->samples, sample, measure).amount);
    protobuf_end(out, list);
    put_labels(pprof, sample->key);
    protobuf_end(out, message);
    gzip_drain(&pprof->gzip);
}

/* Writes the function if it is new, so no message may be open then. */
static uint64_t function_id(struct pprof *pprof, const struct location_frame *frame)
{
    size_t identity[] = {frame->name, frame->file, frame->start_line};
    uint64_t key = names_hash(identity, sizeof(identity));
    uint64_t id = map_get(&pprof->functions, key);
    if (id || pprof->failed)
        return id;
    id = pprof->functions.count + 1;
    pprof->failed = map_put(&pprof->functions, key, id);
    size_t function = protobuf_begin(&pprof->gzip.pending, PROFILE_FUNCTION);
    protobuf_number(&pprof->gzip.pending, FUNCTION_ID, id);
    put_offset(pprof, FUNCTION_NAME, frame->name);
    put_offset(pprof, FUNCTION_FILE, frame->file);
    if (frame->start_line && pprof->with_start_lines)
        protobuf_number(&pprof->gzip.pending, FUNCTION_START_LINE, frame->start_line);
    protobuf_end(&pprof->gzip.pending, function);
    return id;
}

static void put_location(struct pprof *pprof, uint64_t id, const struct location *location,
                         const struct location_frame *frames)
{
    struct buffer *out = &pprof->gzip.pending;
    for (uint32_t i = 0; i < location->count; i++)
        function_id(pprof, &frames[i]);
    size_t message = protobuf_begin(out, PROFILE_LOCATION);
    protobuf_number(out, LOCATION_ID, id);
    protobuf_number(out, LOCATION_MAPPING, pprof->mapping_ids[location->module]);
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
    struct locations *locations = pprof->locations;
    array_for_each(index, &pprof->used) {
        uint32_t id = pprof->location_ids[*index];
        if (*index < locations->all.count) {
            const struct location *location = &locations->all.items[*index];
            put_location(pprof, id, location, &locations->frames.items[location->first]);
            continue;
        }
        const char *name = samples_state_name((enum sample_state)(*index - locations->all.count));
        put_location(pprof, id, &(struct location){.count = 1},
                     &(struct location_frame){.name = locations_intern(locations, name)});
    }
}

/* Addresses are already the file's own, which pprof takes from a mapping that spans everything. */
static void put_mapping(struct pprof *pprof, uint32_t module, uint32_t id, bool has_lines)
{
    pprof->mapping_ids[module] = id;
    struct buffer *out = &pprof->gzip.pending;
    size_t mapping = protobuf_begin(out, PROFILE_MAPPING);
    protobuf_number(out, MAPPING_ID, id);
    protobuf_number(out, MAPPING_LIMIT, UINT64_MAX);
    put_offset(pprof, MAPPING_FILE, pprof->locations->modules.items[module].path);
    put_offset(pprof, MAPPING_BUILD_ID, pprof->locations->modules.items[module].build_id);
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
    const struct locations *locations = pprof->locations;
    struct use {
        uint64_t roots;
        bool has_lines;
        bool is_used;
    };
    AUTO_FREE struct use *uses = calloc(locations->modules.count, sizeof(*uses));
    pprof->failed |= !uses;
    if (pprof->failed)
        return;
    array_for_each(index, &pprof->used) {
        if (*index >= locations->all.count)
            continue;
        const struct location *location = &locations->all.items[*index];
        uses[location->module].has_lines |= locations->frames.items[location->first].file != 0;
        uses[location->module].is_used = true;
    }
    array_for_each(sample, &pprof->range)
        uses[locations_root(locations, sample->key.path)->module].roots += sample->sums.samples + 1;
    uint32_t program = 0;
    for (uint32_t module = 1; module < locations->modules.count; module++) {
        const char *name = locations_text(locations, locations->modules.items[module].name);
        if (uses[module].is_used && name[0] != '[' && !strstr(name, ".so") &&
            (!program || uses[module].roots >= uses[program].roots))
            program = module;
    }
    uint32_t id = 0;
    if (program)
        put_mapping(pprof, program, ++id, uses[program].has_lines);
    for (uint32_t module = 1; module < locations->modules.count; module++)
        if (module != program && uses[module].is_used)
            put_mapping(pprof, module, ++id, uses[module].has_lines);
}

ssize_t pprof_write(const struct samples *samples, struct samples_range range, FILE *out)
{
    struct locations *locations = &samples->job->stream->locations;
    CLEANUP(pprof_deinit)
    struct pprof pprof = {.samples = samples,
                          .job = samples->job,
                          .profile = &samples->job->profile,
                          .lead = lead_of(samples->job),
                          .locations = locations,
                          .range = range,
                          .gzip.out = out,
                          .location_ids =
                              calloc(locations->all.count + STATE_COUNT, sizeof(uint32_t)),
                          .mapping_ids = calloc(locations->modules.count, sizeof(uint32_t))};
    if (!pprof.location_ids || !pprof.mapping_ids)
        return -ENOMEM;

    pprof.with_start_lines = pprof.locations->lines && !go_pgo_lacks_start_lines(pprof.locations);
    put_heading(&pprof);
    array_for_each(sample, &range)
        if (samples_is_written(samples, sample))
            put_sample(&pprof, sample);
    put_mappings(&pprof);
    put_locations(&pprof);
    if (pprof.failed || locations->failed)
        return -ENOMEM;
    protobuf_text(&pprof.gzip.pending, PROFILE_STRING, "");
    array_for_each(offset, &pprof.string_offsets) {
        protobuf_text(&pprof.gzip.pending, PROFILE_STRING, locations_text(locations, *offset));
        gzip_drain(&pprof.gzip);
    }
    return gzip_finish(&pprof.gzip) ?: (ssize_t)pprof.gzip.size;
}

static int limit_size(struct samples *samples, size_t limit)
{
    while (samples->all.count > 1) {
        ssize_t size = pprof_write(samples, samples_whole(samples), NULL);
        if (size <= (ssize_t)limit)
            return (int)MIN(size, 0);
        size_t count = samples->all.count * limit / (size_t)size * 15 / 16;
        if (samples_limit_count(samples, MAX(count, 1)))
            return -ENOMEM;
    }
    return 0;
}

int export_pprof(struct export_job *job, FILE *out)
{
    CLEANUP(samples_deinit) struct samples samples = {0};
    int status = samples_collect(&samples, job, OWNER_KEYS_PPROF);
    if (status)
        return status;
    if (job->options.max_size && limit_size(&samples, job->options.max_size))
        return -ENOMEM;
    return pprof_write(&samples, samples_whole(&samples), out) < 0 ? -ENOMEM : 0;
}
