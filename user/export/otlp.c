#include "export/otlp.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "export/protobuf.h"

/* From opentelemetry-proto 1.10.0: profiles/v1development, common/v1 and resource/v1. */
/* clang-format off */
enum { DATA_RESOURCE = 1, DATA_DICTIONARY };
enum { GROUP_HEADING = 1, GROUP_MEMBER }; /* ResourceProfiles and ScopeProfiles */
enum { RESOURCE_ATTRIBUTE = 1 };
enum { SCOPE_NAME = 1, SCOPE_VERSION };
enum { PROFILE_TYPE = 1, PROFILE_SAMPLE, PROFILE_TIME, PROFILE_DURATION, PROFILE_PERIOD_TYPE,
       PROFILE_PERIOD, PROFILE_ATTRIBUTES = 11 };
enum { TYPE_NAME = 1, TYPE_UNIT };
enum { SAMPLE_STACK = 1, SAMPLE_ATTRIBUTES, SAMPLE_VALUES = 4 };
enum table { MAPPINGS = 1, LOCATIONS, FUNCTIONS, LINKS, STRINGS, ATTRIBUTES, STACKS, TABLE_LIMIT };
enum { MAPPING_LIMIT = 2, MAPPING_FILE = 4, MAPPING_ATTRIBUTES };
enum { LOCATION_MAPPING = 1, LOCATION_ADDRESS, LOCATION_LINE, LOCATION_ATTRIBUTES };
enum { LINE_FUNCTION = 1, LINE_NUMBER };
enum { FUNCTION_NAME = 1, FUNCTION_FILE = 3 };
enum { LINK_TRACE = 1, LINK_SPAN };
enum { STACK_LOCATIONS = 1 };
enum { PAIR_KEY = 1, PAIR_VALUE }; /* KeyValue and KeyValueAndUnit */
enum { VALUE_TEXT = 1, VALUE_NUMBER = 3 };
/* clang-format on */

#define LOOK_AHEAD 16

struct otlp {
    const struct samples *samples;
    const struct export_job *job;
    struct locations *locations;
    struct samples_span span;
    struct buffer *out;
    /* An entry is added whole, after all that it refers to, so the tables can be interleaved. */
    struct buffer dictionary;
    struct buffer entry[TABLE_LIMIT]; /* the one of each table that is being made */
    struct map index[TABLE_LIMIT];    /* by the hash of an entry */
    uint32_t *index_of_location;      /* by the locations' index; 0 if not yet added */
};

static void otlp_deinit(struct otlp *otlp)
{
    buffer_deinit(&otlp->dictionary);
    for (enum table table = MAPPINGS; table < TABLE_LIMIT; table++) {
        buffer_deinit(&otlp->entry[table]);
        map_deinit(&otlp->index[table]);
    }
    free(otlp->index_of_location);
}

/* Adds the table's entry, unless it has an equal one. Returns its index. */
static uint32_t commit(struct otlp *otlp, enum table table)
{
    struct buffer *entry = &otlp->entry[table];
    uint64_t key = names_hash(entry->data, entry->size);
    uint64_t found = map_get(&otlp->index[table], key);
    if (!found) {
        found = otlp->index[table].count + 1;
        protobuf_bytes(&otlp->dictionary, table, entry->data, entry->size);
        otlp->dictionary.failed |= entry->failed || map_put(&otlp->index[table], key, found);
    }
    entry->size = 0;
    return (uint32_t)found - 1;
}

static void add_null_entries(struct otlp *otlp)
{
    static const uint8_t zeroes[16];
    protobuf_bytes(&otlp->entry[LINKS], LINK_TRACE, zeroes, 16);
    protobuf_bytes(&otlp->entry[LINKS], LINK_SPAN, zeroes, 8);
    for (enum table table = MAPPINGS; table < TABLE_LIMIT; table++)
        commit(otlp, table);
}

static uint32_t string_of(struct otlp *otlp, const char *text)
{
    buffer_put_text(&otlp->entry[STRINGS], text);
    return commit(otlp, STRINGS);
}

static void put_location_text(struct otlp *otlp, struct buffer *out, unsigned field, size_t offset)
{
    if (offset)
        protobuf_number(out, field, string_of(otlp, locations_text(otlp->locations, offset)));
}

/* `text` is NULL for a number. */
static uint32_t attribute_of(struct otlp *otlp, const char *key, const char *text, uint64_t number)
{
    struct buffer *out = &otlp->entry[ATTRIBUTES];
    protobuf_number(out, PAIR_KEY, string_of(otlp, key));
    size_t value = protobuf_begin(out, PAIR_VALUE);
    if (text)
        protobuf_text(out, VALUE_TEXT, text);
    else
        protobuf_number(out, VALUE_NUMBER, number);
    protobuf_end(out, value);
    return commit(otlp, ATTRIBUTES);
}

static void put_list_of_one(struct buffer *out, unsigned field, uint64_t number)
{
    size_t list = protobuf_begin(out, field);
    buffer_put_uleb(out, number);
    protobuf_end(out, list);
}

/* As for pprof, addresses are the file's own, so its mapping spans everything. */
static uint32_t mapping_of(struct otlp *otlp, const struct location_module *module)
{
    struct buffer *out = &otlp->entry[MAPPINGS];
    protobuf_number(out, MAPPING_LIMIT, UINT64_MAX);
    put_location_text(otlp, out, MAPPING_FILE, module->path);
    if (module->build_id)
        put_list_of_one(out, MAPPING_ATTRIBUTES,
                        attribute_of(otlp, "process.executable.build_id.gnu",
                                     locations_text(otlp->locations, module->build_id), 0));
    return commit(otlp, MAPPINGS);
}

static void put_line(struct otlp *otlp, const struct location_frame *frame)
{
    put_location_text(otlp, &otlp->entry[FUNCTIONS], FUNCTION_NAME, frame->name);
    put_location_text(otlp, &otlp->entry[FUNCTIONS], FUNCTION_FILE, frame->file);
    struct buffer *out = &otlp->entry[LOCATIONS];
    size_t line = protobuf_begin(out, LOCATION_LINE);
    protobuf_number(out, LINE_FUNCTION, commit(otlp, FUNCTIONS));
    protobuf_number(out, LINE_NUMBER, frame->line);
    protobuf_end(out, line);
}

/* NULL for a frame that is not code, or that an unknown runtime made. */
static const char *frame_type(const struct locations *locations, const struct location *location)
{
    if (location->language)
        return locations_text(locations, location->language);
    if (location->kind == TRACE_FRAME_KERNEL)
        return "kernel";
    return location->kind == TRACE_FRAME_NATIVE ? "native" : NULL;
}

static uint32_t location_of(struct otlp *otlp, uint32_t index)
{
    uint32_t *known = &otlp->index_of_location[index];
    if (*known || index == 0)
        return *known;
    const struct locations *locations = otlp->locations;
    const struct location *location = &locations->all.items[index];
    struct buffer *out = &otlp->entry[LOCATIONS];
    if (location->module)
        protobuf_number(out, LOCATION_MAPPING,
                        mapping_of(otlp, &locations->modules.items[location->module]));
    protobuf_number(out, LOCATION_ADDRESS, location->address);
    for (uint32_t i = location->count; i-- > 0;)
        put_line(otlp, &locations->frames.items[location->first + i]);
    const char *type = frame_type(locations, location);
    if (type)
        put_list_of_one(out, LOCATION_ATTRIBUTES,
                        attribute_of(otlp, "profile.frame.type", type, 0));
    return *known = commit(otlp, LOCATIONS);
}

static uint32_t stack_of(struct otlp *otlp, struct sample_key key)
{
    if (!key.state && !key.path)
        return 0;
    struct buffer *out = &otlp->entry[STACKS];
    size_t list = protobuf_begin(out, STACK_LOCATIONS);
    if (key.state) {
        put_line(otlp,
                 &(struct location_frame){
                     .name = locations_intern(otlp->locations, samples_state_name(key.state))});
        buffer_put_uleb(out, commit(otlp, LOCATIONS));
    }
    const struct location_path *paths = otlp->locations->paths.items;
    for (uint32_t path = key.path; path; path = paths[path].parent)
        buffer_put_uleb(out, location_of(otlp, paths[path].location));
    protobuf_end(out, list);
    return commit(otlp, STACKS);
}

/* One profile of a resource. */
struct kind {
    const struct measure *measure;
    bool is_counted; /* time as a number of periods, which Pyroscope alone files as CPU time */
};

static void put_sample(struct otlp *otlp, const struct sample *sample, struct kind kind)
{
    struct buffer *out = otlp->out;
    size_t message = protobuf_begin(out, PROFILE_SAMPLE);
    protobuf_number(out, SAMPLE_STACK, stack_of(otlp, sample->key));
    const struct owners *owners = &otlp->samples->owners;
    const struct owner *owner = &owners->all.items[sample->key.owner];
    size_t list = protobuf_begin(out, SAMPLE_ATTRIBUTES);
    for (uint32_t i = owners->all.items[owner->group].count; i < owner->count; i++) {
        const struct owner_label *label = &owners->labels.items[owner->first + i];
        const char *text = label->text ? locations_text(otlp->locations, label->text) : NULL;
        buffer_put_uleb(out, attribute_of(otlp, locations_text(otlp->locations, label->key), text,
                                          label->number));
    }
    protobuf_end(out, list);
    uint64_t unit = kind.is_counted ? otlp->samples->units[kind.measure->column] : 1;
    put_list_of_one(out, SAMPLE_VALUES,
                    samples_value(otlp->samples, sample, kind.measure).amount / unit);
    protobuf_end(out, message);
}

static void put_type(struct otlp *otlp, unsigned field, struct kind kind)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    if (kind.is_counted)
        buffer_put_text(&name, "samples");
    else
        export_put_type_name(kind.measure, '_', &name);
    const char *unit = kind.is_counted ? TRACE_UNIT_COUNT : kind.measure->unit;
    size_t type = protobuf_begin(otlp->out, field);
    protobuf_number(otlp->out, TYPE_NAME, string_of(otlp, buffer_text(&name)));
    protobuf_number(otlp->out, TYPE_UNIT, string_of(otlp, unit));
    protobuf_end(otlp->out, type);
    otlp->out->failed |= name.failed;
}

/* Pyroscope names a profile after its period's type, but knows one of waits by its having none. */
static void put_period(struct otlp *otlp, struct kind kind)
{
    const struct measure *measure = kind.measure;
    if (measure_has_waits(measure) && !measure_has_running(measure))
        return;
    put_type(otlp, PROFILE_PERIOD_TYPE, (struct kind){.measure = measure});
    uint64_t period =
        kind.is_counted ? otlp->samples->units[measure->column] : samples_period(measure);
    protobuf_number(otlp->out, PROFILE_PERIOD, measure_is_sampled(measure) ? MAX(period, 1) : 1);
}

static void put_profile(struct otlp *otlp, struct samples_range range, struct kind kind)
{
    struct buffer *out = otlp->out;
    const struct trace_totals *totals = &otlp->job->profile.summary.totals;
    size_t profile = protobuf_begin(out, GROUP_MEMBER);
    put_type(otlp, PROFILE_TYPE, kind);
    for (size_t i = 0; i < range.count; i++) {
        /* Sorting has moved the samples, but not their values. */
        __builtin_prefetch(range.items[MIN(i + LOOK_AHEAD, range.count - 1)].values);
        if (samples_value(otlp->samples, &range.items[i], kind.measure).amount)
            put_sample(otlp, &range.items[i], kind);
    }
    protobuf_fixed64(out, PROFILE_TIME, otlp->span.utc);
    protobuf_number(out, PROFILE_DURATION, otlp->span.duration);
    put_period(otlp, kind);
    size_t list = protobuf_begin(out, PROFILE_ATTRIBUTES);
    buffer_put_uleb(out, attribute_of(otlp, "ringside.samples.lost", NULL, totals->lost));
    buffer_put_uleb(out,
                    attribute_of(otlp, "ringside.samples.incomplete", NULL, totals->incomplete));
    protobuf_end(out, list);
    protobuf_end(out, profile);
}

/* The first measure to be written that is of sampled time, or NULL. */
static const struct measure *find_sampled_time(const struct export_job *job)
{
    array_for_each(measure, &job->profile.measures)
        if (export_has_measure(job, measure) && measure_is_sampled(measure) &&
            measure_is_time(measure))
            return measure;
    return NULL;
}

/* Viewers open with the first. A store is pushed sampled time in one form, and a file has both. */
static void put_profiles(struct otlp *otlp, struct samples_range range)
{
    const struct export_job *job = otlp->job;
    const struct measure *counted = find_sampled_time(job);
    if (counted != job->measure || job->options.audience != EXPORT_PUSHED)
        put_profile(otlp, range, (struct kind){.measure = job->measure});
    array_for_each(measure, &job->profile.measures)
        if (measure != job->measure && export_has_measure(job, measure))
            put_profile(otlp, range, (struct kind){.measure = measure});
    if (counted)
        put_profile(otlp, range, (struct kind){counted, .is_counted = true});
}

static void put_escaped(struct buffer *out, unsigned field, const char *text)
{
    size_t mark = protobuf_begin(out, field);
    text_put_escaped(out, text, strlen(text));
    protobuf_end(out, mark);
}

static void put_resource_attribute(struct buffer *out, const char *key, const char *text)
{
    size_t pair = protobuf_begin(out, RESOURCE_ATTRIBUTE);
    put_escaped(out, PAIR_KEY, key);
    size_t value = protobuf_begin(out, PAIR_VALUE);
    put_escaped(out, VALUE_TEXT, text);
    protobuf_end(out, value);
    protobuf_end(out, pair);
}

static void put_resource_attributes(struct otlp *otlp, const struct owner *group)
{
    const struct export_job *job = otlp->job;
    const struct owners *owners = &otlp->samples->owners;
    const struct locations *locations = otlp->locations;
    if (group->service)
        put_resource_attribute(otlp->out, "service.name",
                               locations_text(locations, group->service));
    for (size_t i = 0; i < job->options.label_count; i++) {
        const struct export_label *label = &job->options.labels[i];
        if (!group->service || !export_is_same_key(label->key, "service.name"))
            put_resource_attribute(otlp->out, label->key, label->value);
    }
    if (owners->host && !export_label_value(job, "host.name"))
        put_resource_attribute(otlp->out, "host.name", locations_text(locations, owners->host));
    for (uint32_t i = 0; i < group->count; i++) {
        const struct owner_label *label = &owners->labels.items[group->first + i];
        put_resource_attribute(otlp->out, locations_text(locations, label->key),
                               locations_text(locations, label->text));
    }
}

/* The samples are of one group. */
static void put_resource(struct otlp *otlp, struct samples_range range)
{
    struct buffer *out = otlp->out;
    uint32_t group = range.count ? samples_group(otlp->samples, range.items) : 0;
    size_t resource = protobuf_begin(out, DATA_RESOURCE);
    size_t heading = protobuf_begin(out, GROUP_HEADING);
    put_resource_attributes(otlp, &otlp->samples->owners.all.items[group]);
    protobuf_end(out, heading);

    size_t scope = protobuf_begin(out, GROUP_MEMBER);
    heading = protobuf_begin(out, GROUP_HEADING);
    protobuf_text(out, SCOPE_NAME, "ringside");
    protobuf_text(out, SCOPE_VERSION, RINGSIDE_VERSION);
    protobuf_end(out, heading);
    put_profiles(otlp, range);
    protobuf_end(out, scope);
    protobuf_end(out, resource);
}

int otlp_write(const struct samples *samples, struct samples_range range, struct buffer *out)
{
    struct locations *locations = &samples->job->stream->locations;
    CLEANUP(otlp_deinit)
    struct otlp otlp = {.samples = samples,
                        .job = samples->job,
                        .locations = locations,
                        .span = range.span,
                        .out = out,
                        .index_of_location = calloc(locations->all.count, sizeof(uint32_t))};
    if (!otlp.index_of_location)
        return -ENOMEM;
    add_null_entries(&otlp);
    if (!range.count)
        put_resource(&otlp, range);
    for (size_t at = 0; at < range.count;) {
        struct samples_range group = {.items = range.items + at};
        group.count = samples_count_group(samples, group.items, range.items + range.count);
        put_resource(&otlp, group);
        at += group.count;
    }
    protobuf_bytes(out, DATA_DICTIONARY, otlp.dictionary.data, otlp.dictionary.size);
    return out->failed || otlp.dictionary.failed || locations->failed ? -ENOMEM : 0;
}

int export_otlp(struct export_job *job, FILE *out)
{
    CLEANUP(samples_deinit) struct samples samples = {0};
    int status = samples_collect(&samples, job, OWNER_KEYS_OTLP);
    if (status)
        return status;
    CLEANUP(buffer_deinit) struct buffer data = {0};
    if (samples_sort_by_group(&samples) || otlp_write(&samples, samples_whole(&samples), &data))
        return -ENOMEM;
    fwrite(data.data, 1, data.size, out);
    return 0;
}
