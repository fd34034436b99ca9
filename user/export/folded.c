/* Folded stacks: `thread;root;...;leaf VALUE`, in samples or microseconds; each path once. */
#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "export/export.h"

struct line {
    size_t text; /* an offset */
    uint64_t value;
};

static void put_name(struct buffer *text, const char *name)
{
    size_t start = text->size;
    buffer_put_text(text, name);
    for (size_t i = start; i < text->size; i++)
        text->data[i] = text->data[i] == ';' ? ':' : text->data[i];
}

static void put_path(struct buffer *text, const struct profile *profile,
                     const struct profile_entry *entry)
{
    uint32_t functions[TRACE_MAX_DEPTH];
    size_t depth = 0;
    for (uint32_t node = entry->node; node; node = profile->nodes.items[node].parent)
        functions[depth++] = profile->nodes.items[node].function;
    put_name(text, profile_text(profile, profile->threads.items[entry->thread].name));
    while (depth-- > 0) {
        buffer_put(text, ";", 1);
        put_name(text, profile_text(profile, profile->functions.items[functions[depth]].label));
    }
    buffer_put(text, "", 1);
}

static int compare_lines(const void *left, const void *right, void *text)
{
    return strcmp((char *)text + ((const struct line *)left)->text,
                  (char *)text + ((const struct line *)right)->text);
}

/* Turns weights into samples of the mean weight, which for equal weights are plain counts. */
struct scale {
    uint64_t weight;
    uint64_t samples;
    uint64_t weight_so_far;
    uint64_t samples_so_far;
};

/* Rounds the running sum, so the lines add up, and those under one frame are off by less than 1. */
static uint64_t in_samples(struct scale *scale, uint64_t weight)
{
    scale->weight_so_far += weight;
    uint64_t earlier = scale->samples_so_far;
    scale->samples_so_far =
        (measure_share(2 * scale->samples, scale->weight_so_far, scale->weight) + 1) / 2;
    return scale->samples_so_far - earlier;
}

int export_folded(struct export_job *job, FILE *out)
{
    int status = export_read_all(job);
    if (status)
        return status;
    const struct profile *profile = &job->profile;
    enum measure measure = job->measure;
    bool weightless = measure == MEASURE_CPU && profile->total[measure] == 0;
    size_t count = profile->entries.count;
    AUTO_FREE struct line *lines = calloc(count + 1, sizeof(*lines));
    CLEANUP(buffer_deinit) struct buffer text = {0};
    for (size_t i = 0; lines && i < count; i++) {
        const struct profile_entry *entry = &profile->entries.items[i];
        lines[i] = (struct line){text.size, weightless ? entry->samples : entry->value[measure]};
        put_path(&text, profile, entry);
    }
    if (!lines || text.failed)
        return -ENOMEM;

    /* Threads, and functions of different modules, can share a name. */
    qsort_r(lines, count, sizeof(*lines), compare_lines, text.data);
    struct scale scale = {.weight = weightless ? profile->samples : profile->total[MEASURE_CPU],
                          .samples = profile->samples};
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count && compare_lines(&lines[i], &lines[i + 1], text.data) == 0) {
            lines[i + 1].value += lines[i].value;
            continue;
        }
        uint64_t value = measure == MEASURE_CPU ? in_samples(&scale, lines[i].value)
                                                : (lines[i].value + 500) / 1000;
        if (value)
            fprintf(out, "%s %" PRIu64 "\n", (char *)text.data + lines[i].text, value);
    }
    return 0;
}
