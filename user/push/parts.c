#include "push/parts.h"

#include <errno.h>
#include <malloc.h>

#include "base/cleanup.h"
#include "export/store_limits.h"
#include "os/file.h"

#define SHORTEST_SPAN (10 * NS_PER_MS)

void push_parts_release(struct push_parts *parts)
{
    if (!parts->serial)
        return;
    samples_deinit(&parts->samples);
    service_job_deinit(&parts->job);
    parts->samples = (struct samples){0};
    parts->serial = 0;
    malloc_trim(0);
}

static int collect(struct push_parts *parts)
{
    enum owner_keys keys = parts->options->format == PUSH_OTLP ? OWNER_KEYS_OTLP : OWNER_KEYS_PPROF;
    int status = samples_collect(&parts->samples, &parts->job, keys);
    if (status)
        return status;
    size_t refused = parts->samples.owners.refused_key;
    if (refused && !parts->has_warned_of_labels)
        log_warning("push: a store takes %d labels, so some are left out, such as '%s'",
                    STORE_MAX_LABELS, locations_text(&parts->job.stream->locations, refused));
    parts->has_warned_of_labels |= refused != 0;
    /* Pyroscope files a profile under one kind. */
    parts->job.options.one_measure = true;
    return samples_sort_by_group(&parts->samples);
}

static int read_slice(struct push_parts *parts, const struct push_item *item,
                      struct push_slice slice, struct error *error)
{
    if (parts->serial == item->serial && memcmp(&parts->slice, &slice, sizeof(slice)) == 0)
        return 0;
    push_parts_release(parts);
    AUTO_CLOSE int fd = file_from_memory(item->trace.data, item->trace.size);
    if (fd < 0)
        return error_system(error, fd, "export the trace");
    lseek(fd, 0, SEEK_SET);
    parts->serial = item->serial;
    parts->slice = slice;
    struct service_export export = {
        .filter = {.range = {.from = slice.from, .to = slice.to}},
        .options = {.audience = EXPORT_PUSHED, .max_depth = STORE_MAX_DEPTH}};
    int status = service_job_begin(&parts->job, parts->options->service, fd, &export, error);
    if (status == 0)
        status = collect(parts);
    status = service_job_end(&parts->job, status);
    if (status)
        push_parts_release(parts);
    return status;
}

/* Skips the first samples while they have none of its measure. Returns whether any is left. */
static bool trim(const struct samples *samples, struct push_part *part)
{
    while (part->count && !samples->all.items[part->first].values[part->measure].amount)
        part->first++, part->count--;
    return part->count;
}

/* A part that has not failed is put first, so the last measure and group are put before others. */
static int put_groups(const struct push_parts *parts, struct push_item *item)
{
    const struct samples *samples = &parts->samples;
    const struct measure_list *measures = &parts->job.profile.measures;
    for (size_t end = samples->all.count; end > 0;) {
        uint32_t group = samples_group(samples, &samples->all.items[end - 1]);
        size_t first = end;
        while (first > 0 && samples_group(samples, &samples->all.items[first - 1]) == group)
            first--;
        const char *name =
            locations_text(&parts->job.stream->locations, samples->owners.all.items[group].service);
        uint64_t service = names_hash(name, strlen(name));
        for (size_t measure = measures->count; measure-- > 0;) {
            struct push_part part = {.slice = parts->slice,
                                     .first = first,
                                     .count = end - first,
                                     .group = group,
                                     .service = service,
                                     .failed = map_get(&parts->silenced, service),
                                     .measure = measure};
            if (push_has_measure(parts->options->format, &measures->items[measure]) &&
                trim(samples, &part) && push_item_put_part(item, part))
                return -ENOMEM;
        }
        end = first;
    }
    return 0;
}

int64_t push_parts_plan(struct push_parts *parts, struct push_item *item, struct error *error)
{
    struct push_slice slice = push_item_take_part(item).slice;
    for (;;) {
        slice.to = item->span ? slice.from + item->span : 0;
        int status = read_slice(parts, item, slice, error);
        if (status == 0)
            break;
        uint64_t half = (item->span ? item->span : parts->options->every) / 2;
        if (status != -E2BIG || half < SHORTEST_SPAN)
            return status;
        item->span = half;
    }
    const struct summary *summary = &parts->job.profile.summary;
    bool has_more = slice.to && slice.to <= summary_duration(summary);
    if ((has_more && push_item_put_part(item, (struct push_part){.slice.from = slice.to})) ||
        put_groups(parts, item))
        return error_system(error, -ENOMEM, "export the trace");
    return slice.from ? 0 : (int64_t)summary->totals.lost;
}

/* As many as might fit, and at least one. The request itself will tell. */
static size_t count_to_try(const struct samples *samples, struct samples_range range,
                           size_t max_size)
{
    size_t written = 0;
    size_t size = 0;
    for (size_t i = 0; i < range.count; i++) {
        if (!samples_is_written(samples, &range.items[i]))
            continue;
        size += push_sample_size(samples, &range.items[i]);
        if (written && (size > max_size || written == STORE_MAX_SAMPLES))
            return i;
        written++;
    }
    return range.count;
}

/* Shortens the range until its request fits. Returns the size of that, or an error. */
static ssize_t fit(struct push_parts *parts, struct samples_range *range, size_t max_size,
                   struct push_exchange *exchange)
{
    struct samples *samples = &parts->samples;
    struct sample *first = &samples->all.items[range->items - samples->all.items];
    range->count = count_to_try(samples, *range, max_size);
    for (;;) {
        ssize_t size = push_make_request(exchange, parts->options, samples, *range);
        if (size <= (ssize_t)max_size)
            return size;
        if (range->count > 1)
            range->count = MAX(range->count * max_size / (size_t)size * 15 / 16, 1);
        else if (!samples_halve_stack(samples, first))
            return -EFBIG;
    }
}

/* Pyroscope takes two profiles of one series and millisecond for copies, and keeps only one. */
static struct samples_span span_of(const struct export_job *job, const struct push_part *part)
{
    struct samples_span span = samples_span(&job->profile);
    uint64_t delay = part->number % MAX(span.duration / NS_PER_MS, 1) * NS_PER_MS;
    span.utc += delay;
    span.duration -= delay;
    return span;
}

int push_parts_make(struct push_parts *parts, struct push_item *item, size_t max_size,
                    struct push_profile *profile, struct push_exchange *exchange,
                    struct error *error)
{
    *profile = (struct push_profile){.part = push_item_take_part(item)};
    struct push_part *part = &profile->part;
    int status = read_slice(parts, item, part->slice, error);
    if (status)
        return status;
    parts->job.measure = &parts->job.profile.measures.items[part->measure];
    struct samples_range range = {&parts->samples.all.items[part->first], part->count,
                                  span_of(&parts->job, part)};
    ssize_t size = fit(parts, &range, max_size, exchange);
    if (size == -EFBIG)
        return error_set(error, -EFBIG, "it cannot be made to fit in %s", text_size(max_size).text);
    if (size < 0)
        return error_system(error, (int)size, "export the trace");

    struct push_part rest = *part;
    rest.first += range.count;
    rest.count -= range.count;
    if (trim(&parts->samples, &rest)) {
        rest.number = ++item->numbers;
        if (push_item_put_part(item, rest))
            return error_system(error, -ENOMEM, "export the trace");
    }
    part->count = range.count;
    profile->size = (size_t)size;
    array_for_each(sample, &range)
        profile->samples +=
            measure_is_sampled(parts->job.measure) ? sample->values[part->measure].count : 0;
    return 0;
}

size_t push_parts_remove_siblings(struct push_item *item, const struct push_part *part)
{
    size_t kept = 0;
    array_for_each(other, &item->parts)
        if (!other->count || other->slice.from != part->slice.from || other->group != part->group ||
            other->measure != part->measure)
            item->parts.items[kept++] = *other;
    size_t removed = item->parts.count - kept;
    item->parts.count = kept;
    return removed;
}
