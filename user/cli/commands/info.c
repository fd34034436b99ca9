/* ringside info */
#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/clock_text.h"
#include "base/text.h"
#include "cli/options/selection.h"

#define MAX_STRETCHES_LISTED 20

struct info_options {
    struct trace_paths paths;
    bool json;
};

static error_t parse_option(int key, char *argument __attribute__((unused)),
                            struct argp_state *state)
{
    struct info_options *options = state->input;
    if (key == ARGP_KEY_INIT)
        state->child_inputs[0] = &options->paths;
    else if (key == 'j')
        options->json = true;
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

static const struct argp parser = {
    .options =
        (const struct argp_option[]){{"json", 'j', NULL, 0, "Print one JSON object", 0}, {0}},
    .parser = parse_option,
    .doc = "Show what a trace holds, and what it lost. " SELECTION_FILE_HELP
           "\vExample:\n  ringside info --json | jq .lost",
    .children = (const struct argp_child[]){{.argp = &selection_file_parser}, {0}},
};

static double share(uint64_t part, uint64_t whole)
{
    return whole ? (double)part / (double)whole : 0;
}

/*
 * A sample with no user stack, or one walked by frame pointers, also needs nothing of user space.
 */
static uint64_t finished_in_kernel(const struct summary *summary)
{
    return summary->totals.samples - summary->by_unwinder[TRACE_UNWINDER_USER];
}

/* Empty if the traces have no clock. */
static json_t *json_time(uint64_t utc, int decimals)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    if (utc)
        clock_text_put_utc(&text, utc, decimals);
    return json_string(buffer_text(&text));
}

static void set_number(json_t *object, const char *name, uint64_t value)
{
    json_object_set_new(object, name, cli_json_number(value));
}

static void set_counts(json_t *info, const struct summary *summary)
{
    const struct trace_totals *totals = &summary->totals;
    const struct {
        const char *name;
        uint64_t value;
    } numbers[] = {
        {"version", summary->progress.version},
        {"frequency", summary->frequency},
        {"period", summary->period},
        {"duration_ns", summary_duration(summary)},
        {"taken", totals->taken},
        {"samples", totals->samples},
        {"lost", totals->lost},
        {"late", totals->late},
        {"incomplete", totals->incomplete},
        {"finished_in_kernel", finished_in_kernel(summary)},
        {"waits", summary->waits},
        {"blocked_ns", summary->blocked},
        {"runnable_ns", summary->runnable},
        {"lost_events", summary->lost_events},
        {"throttles", summary->throttles},
        {"throttled_ns", summary->throttled},
        {"task_events", summary->task_events.events},
        {"task_events_lost", summary->task_events.lost},
        {"tasks_forgotten", summary->task_events.forgotten},
        {"bytes", summary->progress.bytes},
        {"chunks", summary->progress.chunks},
        {"gaps", summary->progress.gaps},
        {"gap_bytes", summary->progress.passed_over},
        {"files", summary->files},
        {"repeated_files", summary->repeats.copies},
        {"repeated_samples", summary->repeats.samples},
        {"repeated_wait_ns", summary->repeats.waiting},
        {"pauses", summary->marks.counts[MARK_PAUSE]},
        {"paused_ns", summary->marks.paused},
        {"changes", summary->marks.counts[MARK_CHANGE]},
        {"killed", summary->marks.counts[MARK_DEATH]},
        {"snapshots", summary->marks.counts[MARK_SNAPSHOT]},
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        set_number(info, numbers[i].name, numbers[i].value);
}

static void set_lists(json_t *info, const struct summary *summary)
{
    json_t *reasons = json_object();
    array_for_each(reason, &summary->reasons)
        set_number(reasons, reason->text, reason->samples);
    json_object_set_new(info, "incomplete_reasons", reasons);
    json_t *events = json_object();
    array_for_each(event, &summary->declared.events)
        set_number(events, event->measure.event, event->measure.samples_in_range);
    json_object_set_new(info, "events", events);
    json_t *cpus = json_array();
    array_for_each(counters, &summary->counters)
        if (counters->taken)
            json_array_append_new(
                cpus, json_pack("{s:o, s:o, s:o, s:o}", "cpu", cli_json_number(counters->cpu),
                                "taken", cli_json_number(counters->taken), "ring_full",
                                cli_json_number(counters->ring_full), "queue_full",
                                cli_json_number(counters->queue_full)));
    json_object_set_new(info, "cpus", cpus);
}

static void set_times(json_t *info, const struct summary *summary)
{
    static const char *const kinds[MARK_KIND_COUNT] = {"pause", "change", "death", "snapshot"};
    json_object_set_new(info, "ended", json_time(summary_utc(summary, summary->last_time), 0));
    json_t *stretches = json_array();
    array_for_each(span, &summary->clocks.spans) {
        bool has_clock = span->utc_offset;
        json_t *item = json_pack("{s:o, s:o}", "from",
                                 json_time(has_clock ? clock_span_first_utc(span) : 0, 9), "to",
                                 json_time(has_clock ? clock_span_last_utc(span) : 0, 9));
        set_number(item, "offset_ns", span->start - summary->first_time);
        set_number(item, "duration_ns", span->end - span->start);
        json_array_append_new(stretches, item);
    }
    json_object_set_new(info, "stretches", stretches);
    json_t *marks = json_array();
    array_for_each(mark, &summary->marks.listed) {
        json_t *item =
            json_pack("{s:s, s:o, s:s?}", "kind", kinds[mark->kind], "time",
                      json_time(summary_utc(summary, mark->time), 9), "text", mark->text);
        set_number(item, "offset_ns", mark->time - summary->first_time);
        set_number(item, "duration_ns", mark->length);
        json_array_append_new(marks, item);
    }
    json_object_set_new(info, "marks", marks);
}

static json_t *list_measures(const struct measure_list *measures)
{
    json_t *list = json_array();
    array_for_each(measure, measures) {
        json_t *item = json_pack("{s:s, s:s}", "name", measure->name, "unit", measure->unit);
        if (measure_is_sampled(measure)) {
            json_object_set_new(item, "event", json_string(measure->event));
            set_number(item, "frequency", measure->frequency);
            set_number(item, "period", measure->period);
            set_number(item, "samples", measure->samples_in_range);
        }
        json_array_append_new(list, item);
    }
    return list;
}

static void print_json(const struct summary *summary, const struct measure_list *measures)
{
    json_t *info = json_pack(
        "{s:s?, s:s?, s:s?, s:s?, s:s?, s:s?, s:o, s:s?, s:s?, s:s?}", "target", summary->target,
        "event", summary->event, "unwind", summary->unwind, "host", summary->host, "kernel",
        summary->kernel, "machine", summary->machine, "started",
        json_time(summary_utc(summary, summary->first_time), 0), "stop_reason",
        summary->stop_reason, "recording", summary->recording, "file", summary->file_name);
    set_counts(info, summary);
    json_object_set_new(info, "kernel_share",
                        json_real(share(finished_in_kernel(summary), summary->totals.samples)));
    json_object_set_new(info, "off_cpu", json_boolean(summary->off_cpu));
    json_object_set_new(info, "async", json_boolean(summary->async));
    json_object_set_new(info, "rundown_complete", json_boolean(!summary->rundown_incomplete));
    json_object_set_new(info, "closed", json_boolean(summary->progress.ending == TRACE_CLOSED));
    json_object_set_new(info, "damaged", json_boolean(summary->progress.ending == TRACE_DAMAGED));
    set_lists(info, summary);
    set_times(info, summary);
    json_object_set_new(info, "measures", list_measures(measures));
    cli_print_json(info, true);
}

static void print_share(const char *label, uint64_t part, uint64_t whole)
{
    printf("%-20s%s (%.2f%%)\n", label, text_count(part).text, 100 * share(part, whole));
}

static void print_rate(const char *label, const char *event, uint64_t frequency, uint64_t period)
{
    if (frequency)
        printf("%-20s%s at %" PRIu64 " Hz", label, event, frequency);
    else
        printf("%-20s%s, one in %" PRIu64, label, event, period);
}

/* An event that only a change of settings brought is listed with that change. */
static void print_events(const struct summary *summary, const struct measure_list *measures)
{
    print_rate("Event", summary->event, summary->frequency, summary->period);
    printf(", unwinding: %s\n", summary->unwind);
    bool has_several = false;
    array_for_each(event, &summary->declared.events) {
        const struct measure *measure = &event->measure;
        if (!event->companions || strcmp(measure->event, summary->event) == 0)
            continue;
        print_rate("", measure->event, measure->frequency, measure->period);
        putchar('\n');
        has_several = true;
    }
    if (!has_several)
        return;
    CLEANUP(buffer_deinit) struct buffer names = {0};
    measure_list_put_names(measures, &names);
    printf("%-20s%s\n", "Measures", buffer_text(&names));
}

static void print_time(const char *label, uint64_t utc)
{
    if (!utc)
        return;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    clock_text_put_with_zone(&text, utc, 3);
    printf("%-20s%s\n", label, buffer_text(&text));
}

/* Gaps between files, and steps of the clock, part the traces' time into stretches. */
static void print_stretches(const struct summary *summary)
{
    size_t count = summary->clocks.spans.count;
    if (count < 2)
        return;
    printf("%-20s%s%s\n", "Stretches", text_count(count).text,
           count > MAX_STRETCHES_LISTED ? "; --json lists them all" : "");
    for (size_t i = 0; i < MIN(count, MAX_STRETCHES_LISTED); i++) {
        const struct clock_span *span = &summary->clocks.spans.items[i];
        CLEANUP(buffer_deinit) struct buffer text = {0};
        if (span->utc_offset)
            clock_text_put_range(&text, clock_span_first_utc(span), clock_span_last_utc(span));
        printf("%-20s%s%sat %.3f s: for %.3f s\n", "", buffer_text(&text), text.size ? ", " : "",
               (double)(span->start - summary->first_time) / NS_PER_SECOND,
               (double)(span->end - span->start) / NS_PER_SECOND);
    }
}

static void print_origin(const struct summary *summary, const struct measure_list *measures)
{
    printf("%-20s%s%s\n", "Target", summary->target,
           summary->has_several_targets ? ", and others" : "");
    if (*summary->recording)
        printf("%-20s%s%s%s\n", "Recording", summary->recording,
               *summary->file_name ? summary->files > 1 ? ", from " : ", as " : "",
               summary->file_name);
    printf("%-20s%s, Linux %s, %s, %" PRIu64 " CPUs\n", "Host", summary->host, summary->kernel,
           summary->machine, summary->cpus);
    if (summary->boots > 1)
        printf("%-20sthe first of %u boots, hosts or PID namespaces\n", "", summary->boots);
    print_events(summary, measures);
    print_time("Started", summary_utc(summary, summary->first_time));
    print_time("Ended", summary_utc(summary, summary->last_time));
    printf("%-20s%.3f s%s%s\n", "Duration", (double)summary_duration(summary) / NS_PER_SECOND,
           summary->stop_reason ? "; " : "", summary->stop_reason ? summary->stop_reason : "");
    print_stretches(summary);
}

static void print_marks(const struct summary *summary, enum mark_kind kind, const char *label)
{
    const struct marks *marks = &summary->marks;
    if (marks->counts[kind] == 0)
        return;
    printf("%-20s%s", label, text_count(marks->counts[kind]).text);
    if (kind == MARK_PAUSE)
        printf(", of %.3f s in all", (double)marks->paused / NS_PER_SECOND);
    puts(marks->counts[kind] > MARKS_LISTED ? "; `ringside dump` lists them all" : "");
    array_for_each(mark, &marks->listed) {
        if (mark->kind != kind)
            continue;
        CLEANUP(buffer_deinit) struct buffer clock = {0};
        uint64_t utc = summary_utc(summary, mark->time);
        if (utc)
            clock_text_put(&clock, utc, 3);
        printf("%-20s%s%sat %.3f s: ", "", buffer_text(&clock), utc ? ", " : "",
               (double)(mark->time - summary->first_time) / NS_PER_SECOND);
        if (mark->text)
            puts(mark->text);
        else
            printf("for %.3f s\n", (double)mark->length / NS_PER_SECOND);
    }
}

static void print_text(const struct summary *summary, const struct measure_list *measures)
{
    const struct trace_totals *totals = &summary->totals;
    if (summary->target)
        print_origin(summary, measures);
    printf("%-20s%s\n", "Taken", text_count(totals->taken).text);
    printf("%-20s%s\n", "Samples", text_count(totals->samples).text);
    array_for_each(event, &summary->declared.events)
        if (summary->declared.events.count > 1)
            printf("%-20s%s: %s\n", "", event->measure.event,
                   text_count(event->measure.samples_in_range).text);
    print_share("Lost", totals->lost, totals->taken);
    array_for_each(counters, &summary->counters)
        if (counters->ring_full || counters->queue_full)
            printf("%-20sCPU %" PRIu64 ": %s to a full ring, %s to a full queue\n", "",
                   counters->cpu, text_count(counters->ring_full).text,
                   text_count(counters->queue_full).text);
    if (summary->throttles)
        printf("%-20s%s time%s: the kernel took no samples for %.3f s of CPU time\n", "Throttled",
               text_count(summary->throttles).text, summary->throttles == 1 ? "" : "s",
               (double)summary->throttled / NS_PER_SECOND);
    print_share("Incomplete", totals->incomplete, totals->samples);
    array_for_each(reason, &summary->reasons)
        printf("%-20s%s: %s\n", "", reason->text, text_count(reason->samples).text);
    print_share("Finished in kernel", finished_in_kernel(summary), totals->samples);
    if (summary->off_cpu)
        printf("%-20s%s: %.3f s blocked, %.3f s waiting for a CPU\n", "Waits",
               text_count(summary->waits).text, (double)summary->blocked / NS_PER_SECOND,
               (double)summary->runnable / NS_PER_SECOND);
    if (summary->async)
        printf("%-20s%s, and %s lost\n", "Task events",
               text_count(summary->task_events.events).text,
               text_count(summary->task_events.lost).text);
    if (summary->task_events.forgotten)
        printf("%-20s%s waiting tasks forgotten; raise --memory\n", "",
               text_count(summary->task_events.forgotten).text);
    print_marks(summary, MARK_PAUSE, "Pauses");
    print_marks(summary, MARK_CHANGE, "Changes");
    print_marks(summary, MARK_DEATH, "Deaths by signal");
    print_marks(summary, MARK_SNAPSHOT, "Snapshots");
    printf("%-20s%s\n", "Late records", text_count(totals->late).text);
    if (summary->lost_events)
        printf("%-20sat least %s\n", "Lost events", text_count(summary->lost_events).text);
    if (summary->rundown_incomplete)
        printf("%-20sincomplete\n", "Rundown");
    if (summary->listed)
        printf("%-20s%s\n", "Files", text_count(summary->files).text);
    CLEANUP(buffer_deinit) struct buffer repeats = {0};
    if (summary_explain_repeats(summary, &repeats))
        printf("%-20s%s, since the traces overlap\n", "Left out", buffer_text(&repeats));
    printf("%-20s%s in %s chunks, format %u\n", "Size", text_size(summary->progress.bytes).text,
           text_count(summary->progress.chunks).text, summary->progress.version);
    if (summary->progress.gaps)
        printf("%-20s%s, of %s in all\n", "Gaps of damage", text_count(summary->progress.gaps).text,
               text_size(summary->progress.passed_over).text);
    printf("%-20s%s\n", "Closed", summary->progress.ending == TRACE_CLOSED ? "yes" : "no");
}

int cli_info(int argc, char **argv)
{
    struct info_options options = {0};
    cli_parse(&parser, argc, argv, &options);
    CLEANUP(summary_deinit) struct summary summary = {0};
    struct error error;
    if (series_summarize(&summary, options.paths, &error))
        return selection_fail(options.paths, &error);
    CLEANUP(measure_list_deinit) struct measure_list measures = {0};
    if (declared_list(&summary.declared, UINT64_MAX, DECLARED_MAX_EVENTS, &measures)) {
        error_system(&error, -ENOMEM, "list the measures");
        return cli_fail(&error);
    }
    (options.json ? print_json : print_text)(&summary, &measures);
    return selection_finish(&summary, stdout, "the summary");
}
