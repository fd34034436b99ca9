/*
 * A profile for `go build -pgo`: pprof, with the stacks that Go's own profiler would have written.
 * The compiler weighs only the calls in a stack's last two locations. So a frame of the kernel or
 * of C, or a wrapper between an interface and its method, would take the place of the call that
 * matters, and all those are left out. So are labels, since the file is kept with the source code.
 */
#include "export/go_pgo.h"

#include <errno.h>

#include "base/cleanup.h"
#include "export/gzip.h"
#include "export/pprof_fields.h"
#include "export/protobuf.h"
#include "export/samples.h"
#include "export/training.h"

/* Of the strings that every profile has. */
enum {
    TEXT_SAMPLES = 1,
    TEXT_COUNT,
    TEXT_CPU,
    TEXT_NANOSECONDS
};

struct go_stack {
    uint32_t parent; /* stack 0 is the empty one */
    uint32_t location;
    struct training_amount amount;
};

struct go_profile {
    struct locations *locations;
    struct gzip gzip;
    ARRAY(struct go_stack) stacks;
    struct map stack_index;
    /* Each gives the id of what has been written. */
    struct map strings;
    struct map functions;
    struct map location_ids;
    uint64_t string_count;
    bool failed;
};

static void go_profile_deinit(struct go_profile *go)
{
    gzip_deinit(&go->gzip);
    array_free(&go->stacks);
    map_deinit(&go->stack_index);
    map_deinit(&go->strings);
    map_deinit(&go->functions);
    map_deinit(&go->location_ids);
}

bool go_pgo_owns(const struct location_module *module, const struct location_frame *frame)
{
    return frame->origin == SOURCE_EXTRA_TABLE && strcmp(module->format->language, "go") == 0;
}

static const char *refuse(const struct location_module *module, const struct location_frame *frame)
{
    if (!go_pgo_owns(module, frame))
        return "is not Go, or only its debug file was found; for C, C++ and Rust, use --format "
               "llvm-sample";
    return frame->start_line ? NULL
                             : "was built by Go 1.19 or older; record a build by 1.20 or newer";
}

static const struct training_compiler compiler = {
    .needs_lines =
        "is not from a known version of Go; for C, C++ and Rust, use --format llvm-sample",
    .needs_build_id =
        "has no build id in the trace; record it again, and if its link has -buildid=, remove that",
    .refuse = refuse};

static bool is_shown(const struct locations *locations, const struct location *location)
{
    const struct location_frame *frames = &locations->frames.items[location->first];
    for (uint32_t i = 0; i < location->count; i++)
        if (!refuse(&locations->modules.items[location->module], &frames[i]) &&
            !frames[i].is_wrapper)
            return true;
    return false;
}

static int gather_stacks(struct go_profile *go, const struct training *training)
{
    const struct locations *locations = go->locations;
    AUTO_FREE uint32_t *stack_of = calloc(locations->paths.count, sizeof(*stack_of));
    if (!stack_of || array_push(&go->stacks, (struct go_stack){0}))
        return -ENOMEM;
    for (size_t i = 1; i < locations->paths.count; i++) {
        struct location_path path = locations->paths.items[i];
        struct go_stack stack = {.parent = stack_of[path.parent], .location = path.location};
        uint64_t key = names_pair(stack.parent, stack.location);
        stack_of[i] = is_shown(locations, &locations->all.items[path.location])
                          ? INTERN(go->failed, &go->stack_index, key, &go->stacks, stack)
                          : stack.parent;
        go->stacks.items[stack_of[i]].amount.samples += training->by_path.items[i].samples;
        go->stacks.items[stack_of[i]].amount.weight += training->by_path.items[i].weight;
    }
    return 0;
}

static uint64_t put_string(struct go_profile *go, const char *text)
{
    protobuf_text(&go->gzip.pending, PROFILE_STRING, text);
    return go->string_count++;
}

/* The functions that give an id also write the string, function or location if it is new. */
static uint64_t string_id(struct go_profile *go, size_t offset)
{
    if (offset && !map_get(&go->strings, offset))
        go->failed |= map_put(&go->strings, offset,
                              put_string(go, locations_text(go->locations, offset))) != 0;
    return map_get(&go->strings, offset);
}

static uint64_t function_id(struct go_profile *go, const struct location_frame *frame)
{
    uint64_t key = names_pair((uint32_t)frame->name, frame->start_line);
    uint64_t id = map_get(&go->functions, key);
    if (id || go->failed)
        return id;
    id = go->functions.count + 1;
    go->failed = map_put(&go->functions, key, id);
    uint64_t name = string_id(go, frame->name);
    uint64_t file = string_id(go, frame->file);
    struct buffer *out = &go->gzip.pending;
    size_t message = protobuf_begin(out, PROFILE_FUNCTION);
    protobuf_number(out, FUNCTION_ID, id);
    protobuf_number(out, FUNCTION_NAME, name);
    protobuf_number(out, FUNCTION_FILE, file);
    protobuf_number(out, FUNCTION_START_LINE, frame->start_line);
    protobuf_end(out, message);
    return id;
}

static uint64_t location_id(struct go_profile *go, uint32_t index)
{
    uint64_t id = map_get(&go->location_ids, index);
    if (id || go->failed)
        return id;
    id = go->location_ids.count + 1;
    go->failed = map_put(&go->location_ids, index, id);
    const struct location *location = &go->locations->all.items[index];
    const struct location_frame *frames = &go->locations->frames.items[location->first];
    CLEANUP(buffer_deinit) struct buffer message = {0};
    protobuf_number(&message, LOCATION_ID, id);
    protobuf_number(&message, LOCATION_ADDRESS, location->address);
    for (uint32_t i = location->count; i-- > 0;) {
        if (frames[i].is_wrapper)
            continue;
        size_t line = protobuf_begin(&message, LOCATION_LINE);
        protobuf_number(&message, LINE_FUNCTION, function_id(go, &frames[i]));
        protobuf_number(&message, LINE_NUMBER, frames[i].line);
        protobuf_end(&message, line);
    }
    protobuf_bytes(&go->gzip.pending, PROFILE_LOCATION, message.data, message.size);
    go->failed |= message.failed;
    return id;
}

static void put_sample(struct go_profile *go, const struct go_stack *leaf)
{
    CLEANUP(buffer_deinit) struct buffer message = {0};
    size_t list = protobuf_begin(&message, SAMPLE_LOCATIONS);
    for (const struct go_stack *at = leaf; at != go->stacks.items;
         at = &go->stacks.items[at->parent])
        buffer_put_uleb(&message, location_id(go, at->location));
    protobuf_end(&message, list);
    protobuf_number(&message, SAMPLE_VALUES, leaf->amount.samples);
    protobuf_number(&message, SAMPLE_VALUES, leaf->amount.weight);
    protobuf_bytes(&go->gzip.pending, PROFILE_SAMPLE, message.data, message.size);
    go->failed |= message.failed;
    gzip_drain(&go->gzip);
}

static void put_type(struct buffer *out, unsigned field, unsigned name, unsigned unit)
{
    size_t message = protobuf_begin(out, field);
    protobuf_number(out, VALUE_TYPE, name);
    protobuf_number(out, VALUE_UNIT, unit);
    protobuf_end(out, message);
}

/* With the types of Go's own CPU profiles, since pprof merges only profiles whose types agree. */
static void put_heading(struct go_profile *go, const struct profile *profile)
{
    struct buffer *out = &go->gzip.pending;
    bool is_timed = measure_is_time(&profile->measure);
    unsigned unit = is_timed ? TEXT_NANOSECONDS : TEXT_COUNT;
    put_type(out, PROFILE_SAMPLE_TYPE, TEXT_SAMPLES, TEXT_COUNT);
    put_type(out, PROFILE_SAMPLE_TYPE, TEXT_CPU, unit);
    put_type(out, PROFILE_PERIOD_TYPE, TEXT_CPU, unit);
    protobuf_number(out, PROFILE_PERIOD, samples_period(&profile->measure));
    const char *texts[] = {"", "samples", "count", measure_type_name(&profile->measure),
                           "nanoseconds"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        put_string(go, texts[i]);
}

int export_go_pgo(struct export_job *job, FILE *out)
{
    CLEANUP(training_deinit) struct training training = {0};
    CLEANUP(go_profile_deinit)
    struct go_profile go = {.locations = &job->stream->locations, .gzip.out = out};
    int status = training_collect(&training, job, &compiler);
    if (status)
        return status;
    if (gather_stacks(&go, &training))
        return -ENOMEM;
    put_heading(&go, &job->profile);
    for (size_t i = 1; i < go.stacks.count; i++)
        if (go.stacks.items[i].amount.samples)
            put_sample(&go, &go.stacks.items[i]);
    return go.failed ? -ENOMEM : gzip_finish(&go.gzip);
}

bool go_pgo_lacks_start_lines(const struct locations *locations)
{
    enum {
        UNKNOWN,
        IS_GO,
        HAS_START_LINES
    };
    AUTO_FREE uint8_t *states = calloc(locations->modules.count, 1);
    if (!states)
        return true;
    array_for_each(location, &locations->all) {
        const struct location_frame *frame = &locations->frames.items[location->first];
        const struct location_module *module = &locations->modules.items[location->module];
        /* A Go program can be linked with no id, but its whole stacks start in the runtime. */
        bool is_go = module->go_build_id ||
                     (location->kind == TRACE_FRAME_NATIVE &&
                      strcmp(locations_text(locations, frame->name), "runtime.goexit") == 0);
        if (go_pgo_owns(module, frame) && frame->start_line)
            states[location->module] = HAS_START_LINES;
        else if (is_go && states[location->module] == UNKNOWN)
            states[location->module] = IS_GO;
    }
    return memchr(states, IS_GO, locations->modules.count);
}
