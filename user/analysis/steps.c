#include "analysis/steps.h"

#include <errno.h>

#include "base/cleanup.h"

#define MAX_DEPTH 1000

/* Step 0 is above the roots, and each other is that of the process's entry one less. */
struct step {
    uint32_t parent;
    uint32_t depth;       /* 1 for a root; 0 if it is left out */
    uint32_t first_child; /* in `order`, plus one */
    uint32_t count;       /* of processes, with its descendants */
    struct stream_span span;
    uint64_t own;
    uint64_t total;
    uint64_t alone; /* of its wall time, while no child lived */
    bool is_kept;
    bool is_shown;
};

struct forest {
    const struct profile *profile;
    const struct steps_options *options;
    struct step *steps;
    uint32_t count;
    ARRAY(uint32_t) order; /* the steps that are kept */
    bool failed;
};

static void forest_deinit(struct forest *forest)
{
    free(forest->steps);
    array_free(&forest->order);
}

static struct stream_span range_of(const struct summary *summary)
{
    uint64_t to = summary->range.to ? summary->first_time + summary->range.to : UINT64_MAX;
    return (struct stream_span){summary->first_time + summary->range.from,
                                MIN(to, summary->last_time)};
}

/* Its end is before its start if the process did not live in the range. */
static struct stream_span span_of(const struct profile *profile, const struct stream_life *life)
{
    struct stream_span range = range_of(&profile->summary);
    uint64_t end = life->end ?: life->known_until ?: range.end;
    return (struct stream_span){MAX(life->start, range.start), MIN(end, range.end)};
}

bool steps_has_process(const struct profile *profile, const struct stream_process *process)
{
    struct stream_span span = span_of(profile, &process->life);
    return process->selected && process->life.is_target && span.start <= span.end;
}

static void choose_processes(struct forest *forest)
{
    const struct profile *profile = forest->profile;
    array_for_each(entry, &profile->entries) {
        uint32_t process =
            profile->processes.items[profile->threads.items[entry->thread].process].first;
        forest->steps[process + 1].own += profile_value(profile, entry);
    }
    array_for_each(process, &profile->processes) {
        struct step *step = &forest->steps[process->first + 1];
        step->is_kept |=
            step->own || (!forest->options->only_with_value && steps_has_process(profile, process));
        step->span = span_of(profile, &process->life);
        step->span.end = MAX(step->span.start, step->span.end);
    }
}

/* A process that was there before the trace is known only by the PID of its parent. */
static void find_parents(struct forest *forest)
{
    const struct profile *profile = forest->profile;
    CLEANUP(map_deinit) struct map found = {0};
    for (uint32_t i = forest->count - 1; i > 0; i--) {
        const struct stream_process *process = &profile->processes.items[i - 1];
        if (process->first == i - 1 && !process->life.was_forked)
            forest->failed |=
                map_put(&found, names_pair(process->boot, (uint32_t)process->pid), i) != 0;
    }
    for (uint32_t i = 1; i < forest->count; i++) {
        const struct stream_process *process = &profile->processes.items[i - 1];
        uint64_t key = names_pair(process->boot, (uint32_t)process->life.parent_pid);
        forest->steps[i].parent = process->life.parent ?: (uint32_t)map_get(&found, key);
    }
}

/* Makes each parent the nearest that is kept. A loop, or a line too long to show, makes roots. */
static void link_kept(struct forest *forest)
{
    struct step *steps = forest->steps;
    for (uint32_t i = 1; i < forest->count; i++) {
        uint32_t line[MAX_DEPTH];
        size_t length = 0;
        uint32_t at = steps[i].is_kept ? i : 0;
        for (size_t hops = 0; at && !steps[at].depth && hops < MAX_DEPTH; hops++) {
            if (steps[at].is_kept)
                line[length++] = at;
            at = steps[at].parent;
        }
        if (at && (!steps[at].depth || steps[at].depth + length > MAX_DEPTH)) {
            at = 0;
            length = MIN(length, 1);
        }
        while (length-- > 0) {
            steps[line[length]].parent = at;
            steps[line[length]].depth = steps[at].depth + 1;
            forest->failed |= array_push(&forest->order, line[length]) != 0;
            at = line[length];
        }
    }
}

/* In `order`, a parent is still before its children. */
static void add_up(struct forest *forest)
{
    for (size_t i = forest->order.count; i-- > 0;) {
        struct step *step = &forest->steps[forest->order.items[i]];
        step->total += step->own;
        step->count += 1;
        forest->steps[step->parent].total += step->total;
        forest->steps[step->parent].count += step->count;
    }
}

static void sort_by(struct forest *forest, int (*compare)(const void *, const void *, void *))
{
    qsort_r(forest->order.items, forest->order.count, sizeof(uint32_t), compare, forest);
}

static const struct step *step_at(const void *item, const struct forest *forest)
{
    return &forest->steps[*(const uint32_t *)item];
}

static int compare_starts(const void *left, const void *right, void *forest)
{
    const struct step *a = step_at(left, forest);
    const struct step *b = step_at(right, forest);
    return COMPARE(a->parent, b->parent) ?: COMPARE(a->span.start, b->span.start);
}

static void find_time_alone(struct forest *forest)
{
    sort_by(forest, compare_starts);
    array_for_each(index, &forest->order)
        forest->steps[*index].alone = stream_span_length(forest->steps[*index].span);
    uint32_t last_parent = UINT32_MAX;
    uint64_t covered = 0;
    array_for_each(index, &forest->order) {
        const struct step *child = &forest->steps[*index];
        struct step *parent = &forest->steps[child->parent];
        covered = child->parent == last_parent ? covered : parent->span.start;
        last_parent = child->parent;
        uint64_t end = MAX(MIN(child->span.end, parent->span.end), covered);
        parent->alone -= end - MIN(MAX(child->span.start, covered), end);
        covered = end;
    }
}

/* One that was there before is a server, and the time that it lived says nothing. */
static bool began_in_trace(const struct forest *forest, const struct step *step)
{
    const struct stream_life *life =
        &forest->profile->processes.items[step - forest->steps - 1].life;
    return life->was_forked || life->execs;
}

/* A step is slow by running, or by waiting for something other than its children. */
static uint64_t slowness(const struct forest *forest, const struct step *step)
{
    bool counts_wall = measure_is_time(&forest->profile->measure) && began_in_trace(forest, step);
    return MAX(step->own, counts_wall ? step->alone : 0);
}

static uint64_t length_of(const struct forest *forest, const struct step *step)
{
    return began_in_trace(forest, step) ? stream_span_length(step->span) : step->total;
}

static int compare_slowness(const void *left, const void *right, void *forest)
{
    const struct step *a = step_at(left, forest);
    const struct step *b = step_at(right, forest);
    return COMPARE(slowness(forest, b), slowness(forest, a)) ?: COMPARE(a, b);
}

static void choose_shown(struct forest *forest)
{
    sort_by(forest, compare_slowness);
    size_t shown = 0;
    for (size_t i = 0; i < forest->order.count && shown < forest->options->limit; i++) {
        for (uint32_t at = forest->order.items[i]; at && !forest->steps[at].is_shown; shown++) {
            forest->steps[at].is_shown = true;
            at = forest->steps[at].parent;
        }
    }
}

static int compare_for_listing(const void *left, const void *right, void *forest)
{
    const struct step *a = step_at(left, forest);
    const struct step *b = step_at(right, forest);
    return COMPARE(a->parent, b->parent)
               ?: COMPARE(b->is_shown, a->is_shown)
               ?: COMPARE(length_of(forest, b), length_of(forest, a))
               ?: COMPARE(b->total, a->total) ?: COMPARE(a, b);
}

static struct step_row row_of(const struct forest *forest, uint32_t index)
{
    const struct step *step = &forest->steps[index];
    const struct stream_life *life = &forest->profile->processes.items[index - 1].life;
    bool began = step->span.start == life->start && began_in_trace(forest, step);
    return (struct step_row){.process = index - 1,
                             .depth = step->depth - 1,
                             .is_cut = !began || step->span.end != life->end,
                             .start = step->span.start - forest->profile->summary.first_time,
                             .wall = stream_span_length(step->span),
                             .own = step->own,
                             .total = step->total};
}

static void list_children(struct forest *forest, struct steps *steps, uint32_t parent)
{
    const uint32_t *order = forest->order.items;
    size_t first = forest->steps[parent].first_child;
    uint32_t depth = forest->steps[parent].depth;
    if (!first || (depth && depth == forest->options->depth))
        return;
    struct step_row rest = {.depth = depth, .is_first = true, .is_last = true};
    for (size_t next = first; next <= forest->order.count; next++) {
        const struct step *step = &forest->steps[order[next - 1]];
        if (step->parent != parent)
            break;
        bool is_last = next == forest->order.count || forest->steps[order[next]].parent != parent;
        /* A row for the rest would take the same room as one small process does. */
        if (!step->is_shown && !(is_last && !rest.more && step->count == 1)) {
            rest.more += step->count;
            rest.total += step->total;
            continue;
        }
        struct step_row row = row_of(forest, order[next - 1]);
        row.is_first = next == first;
        row.is_last = is_last;
        rest.is_first = false;
        forest->failed |= array_push(&steps->rows, row) != 0;
        list_children(forest, steps, order[next - 1]);
    }
    forest->failed |= rest.more && array_push(&steps->rows, rest);
}

int steps_init(struct steps *steps, const struct profile *profile,
               const struct steps_options *options)
{
    *steps = (struct steps){0};
    uint32_t count = (uint32_t)profile->processes.count + 1;
    CLEANUP(forest_deinit)
    struct forest forest = {.profile = profile,
                            .options = options,
                            .steps = calloc(count, sizeof(struct step)),
                            .count = count};
    if (!forest.steps)
        return -ENOMEM;
    choose_processes(&forest);
    find_parents(&forest);
    link_kept(&forest);
    if (forest.failed || !forest.order.count)
        return forest.failed ? -ENOMEM : 0;
    add_up(&forest);
    find_time_alone(&forest);
    choose_shown(&forest);
    sort_by(&forest, compare_for_listing);
    for (size_t i = forest.order.count; i-- > 0;)
        forest.steps[forest.steps[forest.order.items[i]].parent].first_child = (uint32_t)i + 1;
    list_children(&forest, steps, 0);
    return forest.failed ? -ENOMEM : 0;
}

void steps_deinit(struct steps *steps)
{
    array_free(&steps->rows);
}
