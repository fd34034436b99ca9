#include "export/training.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"

#define MAX_NAMED 3
#define FEW_SAMPLES 50

/* The samples that end in one file, and are all used or all left out for one reason. */
struct part {
    uint32_t module;
    const char *refusal; /* NULL if they are used */
    uint64_t samples;
    bool is_program;
};

struct coverage {
    const struct locations *locations;
    const struct training_compiler *compiler;
    ARRAY(struct part) parts;
    struct map index;
    uint64_t used;
    bool failed;
};

static void coverage_deinit(struct coverage *coverage)
{
    array_free(&coverage->parts);
    map_deinit(&coverage->index);
}

void training_deinit(struct training *training)
{
    array_free(&training->by_path);
}

bool training_is_needed(const struct export_format *format)
{
    return format->write == export_go_pgo || format->write == export_llvm_sample;
}

static const char *refusal_of(const struct coverage *coverage, const struct location *location)
{
    const struct locations *locations = coverage->locations;
    const struct location_module *module = &locations->modules.items[location->module];
    switch (module->fault) {
    case LINES_NO_BUILD_ID:
        return coverage->compiler->needs_build_id;
    case LINES_FILE_GONE:
        return "is not on this machine, or cannot be read; give a folder that has a copy with "
               "--debug-dir";
    case LINES_OTHER_BUILD:
        return "has been replaced by another build; give a folder that has the recorded one with "
               "--debug-dir";
    case LINES_NO_DEBUG_INFO:
        return coverage->compiler->needs_lines;
    default:
        return coverage->compiler->refuse(module, &locations->frames.items[location->first]);
    }
}

static uint64_t key_of(uint32_t module, const char *refusal)
{
    uintptr_t identity[] = {module, (uintptr_t)refusal};
    return names_hash(identity, sizeof(identity));
}

static void add_location(struct coverage *coverage, const struct location *location,
                         uint64_t samples)
{
    const struct location_module *module = &coverage->locations->modules.items[location->module];
    if (location->kind != TRACE_FRAME_NATIVE ||
        *locations_text(coverage->locations, module->path) != '/')
        return;
    struct part part = {.module = location->module,
                        .refusal = refusal_of(coverage, location),
                        .is_program =
                            !strstr(locations_text(coverage->locations, module->name), ".so")};
    uint64_t key = key_of(part.module, part.refusal);
    uint32_t index = INTERN(coverage->failed, &coverage->index, key, &coverage->parts, part);
    if (coverage->failed)
        return;
    coverage->parts.items[index].samples += samples;
    coverage->used += part.refusal ? 0 : samples;
}

static int compare_parts(const void *left, const void *right)
{
    const struct part *a = left;
    const struct part *b = right;
    return a->samples != b->samples ? COMPARE(b->samples, a->samples)
                                    : COMPARE(a->module, b->module);
}

static const char *path_of(const struct coverage *coverage, const struct part *part)
{
    return locations_text(coverage->locations,
                          coverage->locations->modules.items[part->module].path);
}

static bool has_usable_code(const struct coverage *coverage, uint32_t module)
{
    return map_get(&coverage->index, key_of(module, NULL));
}

/* What the user most likely meant to rebuild: a program rather than one of its libraries. */
static const struct part *main_omission(const struct coverage *coverage)
{
    array_for_each(part, &coverage->parts)
        if (part->is_program && !has_usable_code(coverage, part->module))
            return part;
    array_for_each(part, &coverage->parts)
        if (part->refusal)
            return part;
    return NULL;
}

/* Much time in the C library is usual. Much of it in a program may be a mistake in its build. */
static void warn_of_omission(const struct coverage *coverage)
{
    array_for_each(part, &coverage->parts) {
        if (!part->refusal || part->samples <= coverage->used / (part->is_program ? 4 : 1))
            continue;
        log_warning("the compiler cannot use %s samples, since their code in %.200s %s",
                    text_count(part->samples).text, path_of(coverage, part), part->refusal);
        return;
    }
}

static void tell_of_coverage(const struct coverage *coverage, uint64_t samples)
{
    CLEANUP(buffer_deinit) struct buffer names = {0};
    size_t files = 0;
    size_t programs = 0;
    CLEANUP(map_deinit) struct map builds = {0};
    array_for_each(part, &coverage->parts) {
        const struct location_module *module = &coverage->locations->modules.items[part->module];
        size_t build = module->build_id ?: module->go_build_id;
        if (part->refusal || !part->samples || map_get(&builds, build))
            continue;
        (void)map_put(&builds, build, true);
        programs += part->is_program;
        if (files++ < MAX_NAMED)
            buffer_printf(&names, "%s%.80s", names.size ? ", " : "",
                          basename(path_of(coverage, part)));
    }
    if (files > MAX_NAMED)
        buffer_printf(&names, " and %zu more", files - MAX_NAMED);
    log_notice("the profile is of %s, where %s of the %s samples are", buffer_text(&names),
               text_count(coverage->used).text, text_count(samples).text);
    if (programs > 1)
        log_warning(
            "the compiler will weigh these programs or builds against each other; choose one with "
            "--pid, --container or --from");
    if (coverage->used < FEW_SAMPLES)
        log_warning("so few samples tell the compiler little; record for longer");
}

static int check_coverage(const struct training *training, struct export_job *job,
                          const struct training_compiler *compiler)
{
    const struct locations *locations = &job->stream->locations;
    CLEANUP(coverage_deinit)
    struct coverage coverage = {.locations = locations, .compiler = compiler};
    for (size_t i = 1; i < locations->paths.count; i++) {
        struct location_path path = locations->paths.items[i];
        uint64_t samples = training->by_path.items[i].samples;
        /* A root is the C library's start-up code, which says nothing of how the rest was built. */
        if (path.parent || samples)
            add_location(&coverage, &locations->all.items[path.location], samples);
    }
    if (coverage.failed)
        return -ENOMEM;
    array_sort(&coverage.parts, compare_parts);
    if (coverage.used) {
        tell_of_coverage(&coverage, job->measure->samples);
        warn_of_omission(&coverage);
        return 0;
    }
    job->read_failed = true;
    const struct part *omission = main_omission(&coverage);
    if (omission && !omission->is_program && job->measure->samples < FEW_SAMPLES)
        return error_set(job->error, -ENODATA,
                         "the compiler could use none of the %s samples; record for longer",
                         text_count(job->measure->samples).text);
    if (omission)
        return error_set(job->error, -ENODATA, "the compiler could use no sample, since %.200s %s",
                         path_of(&coverage, omission), omission->refusal);
    return error_set(job->error, -ENODATA, "the compiler could use no sample: %s",
                     job->measure->samples ? "none is in a program's own code"
                                           : profile_explain_empty(&job->profile, job->measure));
}

static int follow_paths(struct training *training, const struct locations *locations)
{
    while (training->by_path.count < locations->paths.count)
        if (array_push(&training->by_path, (struct training_amount){0}))
            return -ENOMEM;
    return locations->failed ? -ENOMEM : 0;
}

static bool tells_what_runs(const struct measure *measure)
{
    static const char *const events[] = {"cycles", "instructions", "branches"};
    for (size_t i = 0; i < COUNT_OF(events); i++)
        if (strstr(measure->event, events[i]))
            return true;
    return measure_is_time(measure);
}

int training_collect(struct training *training, struct export_job *job,
                     const struct training_compiler *compiler)
{
    struct locations *locations = &job->stream->locations;
    struct stream_event event;
    int status;
    while ((status = export_next(job, &event)) == 1) {
        if (event.record.type != TRACE_SAMPLE)
            continue;
        uint32_t path = locations_path(locations, event.record.sample.stack);
        if (follow_paths(training, locations))
            return -ENOMEM;
        training->by_path.items[path].samples++;
        training->by_path.items[path].weight += event.record.sample.weight;
    }
    if (status)
        return status;
    if (!tells_what_runs(job->measure)) {
        job->read_failed = true;
        return error_set(
            job->error, -ENODATA,
            "samples of %.64s do not tell the compiler what runs most; record without -e",
            job->measure->event);
    }
    return follow_paths(training, locations) ? -ENOMEM : check_coverage(training, job, compiler);
}
