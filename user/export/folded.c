/* Folded stacks: `thread;root;...;leaf VALUE`, in samples or microseconds; each path once. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/cleanup.h"
#include "export/export.h"

/*
 * The text of all lines can be far larger than the profile, so they are sorted as numbers. A word
 * is a name with the `;` that follows it, or a last name. So none is the beginning of another, and
 * lines are in the order of their words' ranks.
 */
struct word {
    size_t text; /* an offset */
    uint32_t number;
};

struct line {
    size_t first; /* in `ranks` */
    uint32_t count;
    uint64_t value;
};

struct folding {
    const struct profile *profile;
    struct buffer text;
    struct map index;         /* by a name's offset in the profile, and whether it is last */
    ARRAY(struct word) words; /* by number, and then by rank */
    ARRAY(uint32_t) ranks;    /* at first, the words' numbers */
    ARRAY(struct line) lines;
    bool failed;
};

static void folding_deinit(struct folding *folding)
{
    buffer_deinit(&folding->text);
    map_deinit(&folding->index);
    array_free(&folding->words);
    array_free(&folding->ranks);
    array_free(&folding->lines);
}

/* In a line that ends in two numbers, flamegraph.pl takes both for values. */
static void join_final_number(char *name)
{
    char *space = strrchr(name, ' ');
    if (space && space[1] && !space[1 + strspn(space + 1, "0123456789.")])
        *space = '_';
}

static uint32_t word_of(struct folding *folding, size_t name, bool is_last)
{
    struct buffer *text = &folding->text;
    size_t count = folding->words.count;
    size_t start = text->size;
    uint32_t number = INTERN(folding->failed, &folding->index, 2 * name + is_last, &folding->words,
                             (struct word){start, (uint32_t)count});
    if (folding->words.count == count)
        return number;
    buffer_put_text(text, profile_text(folding->profile, name));
    for (size_t i = start; i < text->size; i++)
        text->data[i] = text->data[i] == ';' ? ':' : text->data[i];
    buffer_put(text, is_last ? "" : ";", is_last ? 1 : 2);
    if (is_last && !text->failed)
        join_final_number((char *)text->data + start);
    return number;
}

static void add_line(struct folding *folding, const struct profile_entry *entry, uint64_t value)
{
    const struct profile *profile = folding->profile;
    uint32_t depth = profile->nodes.items[entry->node].depth;
    struct line line = {folding->ranks.count, depth + 1, value};
    folding->failed |=
        array_reserve(&folding->ranks, line.count) || array_push(&folding->lines, line);
    if (folding->failed)
        return;
    uint32_t *words = folding->ranks.items + line.first;
    folding->ranks.count += line.count;
    words[0] = word_of(folding, profile->threads.items[entry->thread].name, depth == 0);
    for (const struct profile_node *node = &profile->nodes.items[entry->node]; node->depth;
         node = &profile->nodes.items[node->parent])
        words[node->depth] =
            word_of(folding, profile->functions.items[node->function].label, node->depth == depth);
}

static int compare_words(const void *left, const void *right, void *text)
{
    return strcmp((char *)text + ((const struct word *)left)->text,
                  (char *)text + ((const struct word *)right)->text);
}

static int compare_lines(const void *left, const void *right, void *ranks)
{
    const struct line *a = left;
    const struct line *b = right;
    const uint32_t *of_a = (uint32_t *)ranks + a->first;
    const uint32_t *of_b = (uint32_t *)ranks + b->first;
    for (uint32_t i = 0; i < MIN(a->count, b->count); i++)
        if (of_a[i] != of_b[i])
            return COMPARE(of_a[i], of_b[i]);
    return 0;
}

static int sort_lines(struct folding *folding)
{
    struct word *words = folding->words.items;
    char *text = (char *)folding->text.data;
    AUTO_FREE uint32_t *rank_of = calloc(folding->words.count, sizeof(*rank_of));
    if (!rank_of)
        return -ENOMEM;
    qsort_r(words, folding->words.count, sizeof(*words), compare_words, text);
    for (uint32_t i = 0, rank = 0; i < folding->words.count; i++) {
        rank = compare_words(&words[rank], &words[i], text) ? i : rank;
        rank_of[words[i].number] = rank;
    }
    array_for_each(word, &folding->ranks)
        *word = rank_of[*word];
    qsort_r(folding->lines.items, folding->lines.count, sizeof(struct line), compare_lines,
            folding->ranks.items);
    return 0;
}

static void put_line(const struct folding *folding, const struct line *line, uint64_t value,
                     FILE *out)
{
    for (size_t at = line->first; at < line->first + line->count && !ferror_unlocked(out); at++)
        fputs_unlocked(
            (char *)folding->text.data + folding->words.items[folding->ranks.items[at]].text, out);
    fprintf(out, " %" PRIu64 "\n", value);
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
    const struct measure *measure = job->measure;
    bool weightless = measure_is_sampled(measure) && measure->total == 0;
    CLEANUP(folding_deinit) struct folding folding = {.profile = profile};
    array_for_each(entry, &profile->entries)
        add_line(&folding, entry, weightless ? entry->sums.samples : profile_value(profile, entry));
    size_t count = folding.lines.count;
    if (folding.failed || folding.text.failed || (count && sort_lines(&folding)))
        return -ENOMEM;

    /* Threads, and functions of different modules, can share a name. */
    struct line *lines = folding.lines.items;
    struct scale scale = {.weight = weightless ? measure->samples : measure->total,
                          .samples = measure->samples};
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count && compare_lines(&lines[i], &lines[i + 1], folding.ranks.items) == 0) {
            lines[i + 1].value += lines[i].value;
            continue;
        }
        uint64_t value = lines[i].value;
        if (measure_is_sampled(measure))
            value = in_samples(&scale, value);
        else if (measure_is_time(measure))
            value = (value + 500) / 1000;
        if (value)
            put_line(&folding, &lines[i], value, out);
    }
    return 0;
}
