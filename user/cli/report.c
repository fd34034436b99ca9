/* ringside report */
#include <errno.h>

#include "analysis/ranking.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "cli/selection.h"

#define DEFAULT_LIMIT 25
#define MAX_MODULE_WIDTH 24

struct report_options {
    struct selection selection;
    uint64_t limit;
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct report_options *options = state->input;
    if (key == ARGP_KEY_INIT)
        state->child_inputs[0] = &options->selection;
    else if (key == 'n')
        options->limit = cli_count("--limit", argument, 0, UINT32_MAX);
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

static const struct argp parser = {
    .options =
        (const struct argp_option[]){
            {"limit", 'n', "COUNT", 0, "Rows in each table (25); 0 shows all", 0}, {0}},
    .parser = parse_option,
    .doc = "Show a trace's functions by self and total time. FILE is " DEFAULT_TRACE
           " unless given; - is standard input.\vExample:\n  ringside report --thread worker "
           "--from 2s",
    .children = (const struct argp_child[]){{.argp = &selection_parser}, {0}},
};

static void print_heading(const struct profile *profile, enum measure measure)
{
    const struct summary *summary = &profile->summary;
    if (summary->target)
        printf("%s\n", summary->target);
    if (profile->samples != summary->totals.samples)
        printf("%s of ", text_count(profile->samples).text);
    printf("%s samples of %s over %.2f s; %s lost, %s incomplete\n",
           text_count(summary->totals.samples).text,
           summary->event ? summary->event : "an unknown event",
           (double)(summary->last_time - summary->first_time) / NS_PER_SECOND,
           text_count(summary->totals.lost).text, text_count(summary->totals.incomplete).text);
    if (measure != MEASURE_CPU)
        printf("%.3f s of %s time, added over the threads\n",
               (double)profile->total[measure] / NS_PER_SECOND, measure_name(measure));
}

static void print_table(const struct profile *profile, struct ranking *ranking,
                        enum ranking_order order, const struct report_options *options)
{
    uint64_t limit = options->limit;
    enum measure measure = options->selection.measure;
    ranking_sort(ranking, order);
    const struct ranked_function *rows = ranking->functions.items;
    size_t count = 0;
    size_t width = strlen("Module");
    for (; count < ranking->functions.count && (limit == 0 || count < limit) &&
           (order == RANK_BY_TOTAL ? rows[count].total : rows[count].self);
         count++)
        width = MAX(width, strlen(profile_text(
                               profile, profile->functions.items[rows[count].function].module)));
    width = MIN(width, MAX_MODULE_WIDTH);

    printf("\nBy %s time\n%7s %7s %9s  %-*s  %s\n", order == RANK_BY_SELF ? "self" : "total",
           "Self", "Total", measure == MEASURE_CPU ? "Samples" : "ms", (int)width, "Module",
           "Function");
    double percent = 100.0 / (double)MAX(profile->total[measure], 1);
    for (const struct ranked_function *row = rows; row < rows + count; row++) {
        const struct profile_function *function = &profile->functions.items[row->function];
        uint64_t amount = order == RANK_BY_SELF ? row->self_samples : row->total_samples;
        if (measure != MEASURE_CPU)
            amount = ((order == RANK_BY_SELF ? row->self : row->total) + NS_PER_MS / 2) / NS_PER_MS;
        printf("%6.2f%% %6.2f%% %9s  %-*s  %s\n", (double)row->self * percent,
               (double)row->total * percent, text_count(amount).text, (int)width,
               profile_text(profile, function->module), profile_text(profile, function->label));
    }
}

int cli_report(int argc, char **argv)
{
    struct report_options options = {.limit = DEFAULT_LIMIT};
    cli_parse(&parser, argc, argv, &options);
    CLEANUP(profile_deinit) struct profile profile = {0};
    if (selection_load(&options.selection, &profile))
        return EXIT_FAILED;
    CLEANUP(ranking_deinit) struct ranking ranking = {0};
    struct error error;
    if (ranking_init(&ranking, &profile, options.selection.measure)) {
        error_system(&error, -ENOMEM, "rank the functions");
        return cli_fail(&error);
    }
    print_heading(&profile, options.selection.measure);
    if (profile.total[options.selection.measure]) {
        print_table(&profile, &ranking, RANK_BY_SELF, &options);
        print_table(&profile, &ranking, RANK_BY_TOTAL, &options);
    }
    return selection_finish(&profile.summary.progress, stdout, "the report");
}
