#include "cli/ui/report_heading.h"

#include <errno.h>

#include "analysis/breakdown.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/ui/unnamed_advice.h"

#define MAX_PROGRAMS_NAMED 4

const char *report_event_name(const struct profile *profile)
{
    return profile->summary.event ? profile->summary.event : "an unknown event";
}

void report_put_samples(const struct profile *profile, struct buffer *out)
{
    const char *event = report_event_name(profile);
    uint64_t all = profile->summary.totals.samples;
    buffer_put_text(out, text_count(profile->shown.samples).text);
    const char *bound = profile->summary.repeats.are_in_totals ? "at most " : "";
    if (profile->shown.samples == all)
        buffer_printf(out, " samples of %s", event);
    else if (profile->summary.declared.events.count > 1)
        buffer_printf(out, " samples of %s, of %s%s in all,", event, bound, text_count(all).text);
    else
        buffer_printf(out, " of %s%s samples of %s", bound, text_count(all).text, event);
}

void report_put_losses(const struct profile *profile, struct buffer *out)
{
    const struct trace_totals *totals = &profile->summary.totals;
    buffer_printf(out, "; %s lost, %s incomplete", text_count(totals->lost).text,
                  text_count(totals->incomplete).text);
}

static const char *program_of(const struct profile *profile, const struct breakdown_row *row)
{
    return profile_text(profile, profile->threads.items[row->example->thread].program);
}

size_t report_put_programs(const struct profile *profile, const char *target, struct buffer *out)
{
    CLEANUP(breakdown_deinit) struct breakdown programs = {0};
    out->failed |= breakdown_init(&programs, profile, BREAKDOWN_PROGRAM) != 0;
    const struct breakdown_row *rows = programs.rows.items;
    size_t count = out->failed ? 0 : programs.rows.count;
    if (count == 1 && target && strstr(target, program_of(profile, rows)) &&
        strncmp(target, "process ", strlen("process ")) != 0)
        return 0;
    for (size_t i = 0; i < MIN(count, MAX_PROGRAMS_NAMED); i++) {
        buffer_printf(out, "%s%s", i ? ", " : "", program_of(profile, &rows[i]));
        double percent = 100.0 * (double)rows[i].amount.value / (double)profile->measure.total;
        if (count > 1)
            buffer_printf(out, " %.*f%%", percent < 1 || percent > 99, percent);
    }
    if (count > MAX_PROGRAMS_NAMED)
        buffer_printf(out, " and %s more", text_count(count - MAX_PROGRAMS_NAMED).text);
    return count;
}

/* Of the time of waits, which the count of incomplete samples does not cover. */
static uint64_t incomplete_waiting(const struct profile *profile)
{
    uint64_t sum = 0;
    array_for_each(entry, &profile->entries) {
        const struct profile_node *node = &profile->nodes.items[entry->node];
        while (entry->sums.waited && node->parent)
            node = &profile->nodes.items[node->parent];
        if (profile->functions.items[node->function].kind == TRACE_FRAME_INCOMPLETE)
            sum += entry->sums.waited;
    }
    return sum;
}

static void print_marks(const struct report *report)
{
    const struct marks *marks = &report->profile->summary.marks;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    marks_sum_up(marks, &text);
    if (text.size)
        terminal_printf(report->terminal, "With %s; `ringside info` says more", buffer_text(&text));
}

static void print_repeats(const struct report *report)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    if (summary_explain_repeats(&report->profile->summary, &text))
        terminal_printf(report->terminal, "Left out, since the traces overlap: %s",
                        buffer_text(&text));
}

static void print_totals(const struct report *report)
{
    const struct profile *profile = report->profile;
    const struct summary *summary = &profile->summary;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    report_put_samples(profile, &text);
    buffer_printf(&text, " over %.2f s", (double)summary_duration(summary) / NS_PER_SECOND);
    if (summary->files > 1)
        buffer_printf(&text, " in %s files", text_count(summary->files).text);
    report_put_losses(profile, &text);
    terminal_printf(report->terminal, "%s", buffer_text(&text));
}

static void print_measure(const struct report *report)
{
    const struct profile *profile = report->profile;
    const struct measure *measure = &profile->measure;
    double seconds = (double)measure->total / NS_PER_SECOND;
    if (measure_has_waits(measure))
        terminal_printf(report->terminal, "%.3f s of %s time, added over the threads%s", seconds,
                        measure->name, profile->summary.async ? " and tasks" : "");
    else if (measure->total > measure->samples && !measure_is_time(measure))
        terminal_printf(report->terminal, "Percentages are of the %s %s that they stand for",
                        text_count(measure->total).text,
                        measure_is_count(measure) ? "events" : measure->unit);
    else if (measure->rate_changes)
        terminal_printf(report->terminal,
                        "The rate changes, so percentages are of the %.3f s that they stand for",
                        seconds);
    double incomplete =
        measure_has_waits(measure) ? (double)incomplete_waiting(profile) / NS_PER_SECOND : 0;
    if (incomplete >= 0.0005)
        terminal_printf(report->terminal, "Waits with incomplete stacks have %.3f s of it",
                        incomplete);
    CLEANUP(buffer_deinit) struct buffer others = {0};
    if (profile_put_other_measures(profile, &others))
        terminal_printf(report->terminal, "Other measures, for --measure: %s",
                        buffer_text(&others));
}

static void print_target(const struct report *report)
{
    const struct summary *summary = &report->profile->summary;
    if (!summary->target)
        return;
    CLEANUP(buffer_deinit) struct buffer title = {0};
    buffer_printf(&title, "%s%s", summary->target,
                  summary->has_several_targets ? ", and others" : "");
    terminal_print_title(report->terminal, STYLE_BOLD, buffer_text(&title));
}

static void print_scope(const struct report *report, const struct profile_filter *filter)
{
    const struct summary *summary = &report->profile->summary;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    size_t programs = report_put_programs(report->profile, summary->target, &text);
    if (programs)
        terminal_printf(report->terminal, "Program%s: %s", programs > 1 ? "s" : "",
                        buffer_text(&text));
    text.size = 0;
    bool has_clock = summary_put_range(summary, &text);
    struct summary_range range = summary_covered(summary);
    if (range.from < range.to && range.to - range.from < summary_duration(summary))
        buffer_printf(&text, " (%.2f s)", (double)(range.to - range.from) / NS_PER_SECOND);
    if (has_clock)
        terminal_printf(report->terminal, "Time: %s", buffer_text(&text));
    text.size = 0;
    filter_describe(filter, &text);
    if (text.size)
        terminal_printf(report->terminal, "Filters: %s", buffer_text(&text));
}

static int print_heading(const struct report *report, const struct profile_filter *filter)
{
    const struct summary *summary = &report->profile->summary;
    print_target(report);
    print_totals(report);
    print_repeats(report);
    print_marks(report);
    if (summary->throttles)
        terminal_printf(report->terminal,
                        "The kernel throttled sampling for %.3f s of CPU time; lower -F",
                        (double)summary->throttled / NS_PER_SECOND);
    print_scope(report, filter);
    print_measure(report);
    return unnamed_print_advice(report->profile, report->terminal, filter->lines != NULL);
}

static json_t *list_programs(const struct profile *profile)
{
    CLEANUP(breakdown_deinit) struct breakdown programs = {0};
    json_auto_t *list = breakdown_init(&programs, profile, BREAKDOWN_PROGRAM) ? NULL : json_array();
    array_for_each(row, &programs.rows)
        if (json_array_append_new(list, json_string(program_of(profile, row))))
            return NULL;
    return json_incref(list);
}

static int fill_heading(const struct report *report, const struct profile_filter *filter)
{
    const struct profile *profile = report->profile;
    const struct summary *summary = &profile->summary;
    struct summary_range range = summary_covered(summary);
    CLEANUP(buffer_deinit) struct buffer filters = {0};
    filter_describe(filter, &filters);
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"target", json_string(summary->target ? summary->target : "")},
        {"programs", list_programs(profile)},
        {"filters", json_string(buffer_text(&filters))},
        {"from_utc_ns", cli_json_number(summary_utc(summary, summary->first_time + range.from))},
        {"to_utc_ns", cli_json_number(summary_utc(summary, summary->first_time + range.to))},
        {"duration_ns", cli_json_number(range.to - range.from)},
        {"measure", json_string(profile->measure.name)},
        {"unit", json_string(profile->measure.unit)},
        {"total", cli_json_number(profile->measure.total)},
        {"event", json_string(summary->event ? summary->event : "")},
        {"samples", cli_json_number(profile->shown.samples)},
        {"lost", cli_json_number(summary->totals.lost)},
        {"incomplete", cli_json_number(summary->totals.incomplete)},
        {"unnamed", unnamed_json(profile, filter->lines != NULL)},
    };
    bool failed = false;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        failed |= json_object_set_new(report->json, fields[i].key, fields[i].value) != 0;
    return failed ? -ENOMEM : 0;
}

int report_put_heading(const struct report *report, const struct profile_filter *filter)
{
    return report->json ? fill_heading(report, filter) : print_heading(report, filter);
}
