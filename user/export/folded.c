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

int export_folded(struct export_job *job, FILE *out)
{
    int status = export_read_all(job);
    if (status)
        return status;
    const struct profile *profile = &job->profile;
    enum measure measure = job->measure;
    size_t count = profile->entries.count;
    AUTO_FREE struct line *lines = calloc(count + 1, sizeof(*lines));
    CLEANUP(buffer_deinit) struct buffer text = {0};
    for (size_t i = 0; lines && i < count; i++) {
        const struct profile_entry *entry = &profile->entries.items[i];
        lines[i] = (struct line){text.size,
                                 measure == MEASURE_CPU ? entry->samples : entry->value[measure]};
        put_path(&text, profile, entry);
    }
    if (!lines || text.failed)
        return -ENOMEM;

    /* Threads, and functions of different modules, can share a name. */
    qsort_r(lines, count, sizeof(*lines), compare_lines, text.data);
    for (size_t i = 0; i < count; i++) {
        uint64_t value = measure == MEASURE_CPU ? lines[i].value : (lines[i].value + 500) / 1000;
        if (i + 1 < count && compare_lines(&lines[i], &lines[i + 1], text.data) == 0)
            lines[i + 1].value += lines[i].value;
        else if (value)
            fprintf(out, "%s %" PRIu64 "\n", (char *)text.data + lines[i].text, value);
    }
    return 0;
}
