#include "analysis/marks.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "trace/measures.h"

void marks_deinit(struct marks *marks)
{
    array_for_each(mark, &marks->listed)
        free(mark->text);
    array_free(&marks->listed);
}

static void describe_event(struct trace_bytes name, uint64_t frequency, uint64_t period,
                           struct buffer *out)
{
    text_put_escaped(out, name.data, name.size);
    if (frequency)
        buffer_printf(out, " at %" PRIu64 " Hz", frequency);
    else
        buffer_printf(out, ", one in %" PRIu64, period);
}

static void describe_settings(const struct trace_settings *settings, struct buffer *out)
{
    describe_event(settings->event, settings->frequency, settings->period, out);
    buffer_printf(out, "%s, unwinding: ", settings->off_cpu ? ", with waits" : "");
    text_put_escaped(out, settings->unwind.data, settings->unwind.size);
    buffer_put_text(out, ", of ");
    text_put_escaped(out, settings->target.data, settings->target.size);
}

static void describe_death(const struct trace_killed *killed, struct buffer *out)
{
    const char *name = killed->signal < NSIG ? sigabbrev_np((int)killed->signal) : NULL;
    buffer_printf(out, "process %" PRIu64 " died of ", killed->pid);
    if (name)
        buffer_printf(out, "SIG%s", name);
    else
        buffer_printf(out, "signal %" PRIu64, killed->signal);
}

void marks_describe(const struct trace_record *record, struct buffer *out)
{
    if (record->type == TRACE_SETTINGS)
        describe_settings(&record->settings, out);
    else if (record->type == TRACE_KILLED)
        describe_death(&record->killed, out);
    else
        buffer_printf(out, "snapshot of process %" PRIu64 ", %" PRIu64 " thread%s",
                      record->snapshot.pid, record->snapshot.threads,
                      record->snapshot.threads == 1 ? "" : "s");
}

int marks_add(struct marks *marks, const struct trace_record *record)
{
    enum mark_kind kind = record->type == TRACE_SETTINGS ? MARK_CHANGE
                          : record->type == TRACE_KILLED ? MARK_DEATH
                                                         : MARK_SNAPSHOT;
    if (++marks->counts[kind] > MARKS_LISTED)
        return 0;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    marks_describe(record, &text);
    AUTO_FREE char *copy = strdup(buffer_text(&text));
    if (!copy || text.failed || array_reserve(&marks->listed, 1))
        return -ENOMEM;
    marks->listed.items[marks->listed.count++] =
        (struct mark){.kind = kind, .time = record->time, .text = TAKE(copy)};
    return 0;
}

int marks_add_event(struct marks *marks, const struct trace_record *record)
{
    const struct trace_measure *measure = &record->measure;
    struct mark *last = marks->listed.count ? &marks->listed.items[marks->listed.count - 1] : NULL;
    if (!last || last->kind != MARK_CHANGE || last->time != record->time ||
        measure->sum != TRACE_SUM_WEIGHTS || measure->event != last->other_events + 1 ||
        measure->event >= TRACE_MAX_EVENTS)
        return 0;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    buffer_printf(&text, "%s; also ", last->text);
    describe_event(measure->event_name, measure->frequency, measure->period, &text);
    AUTO_FREE char *copy = strdup(buffer_text(&text));
    if (!copy || text.failed)
        return -ENOMEM;
    free(last->text);
    last->text = TAKE(copy);
    last->other_events++;
    return 0;
}

int marks_add_pause(struct marks *marks, uint64_t start, uint64_t end, bool goes_on)
{
    marks->paused += end - start;
    goes_on = goes_on && marks->counts[MARK_PAUSE];
    marks->counts[MARK_PAUSE] += !goes_on;
    if (marks->counts[MARK_PAUSE] > MARKS_LISTED)
        return 0;
    for (size_t i = marks->listed.count; goes_on && i-- > 0;) {
        if (marks->listed.items[i].kind == MARK_PAUSE) {
            marks->listed.items[i].length += end - start;
            return 0;
        }
    }
    return array_push(&marks->listed,
                      (struct mark){.kind = MARK_PAUSE, .time = start, .length = end - start});
}

void marks_sum_up(const struct marks *marks, struct buffer *out)
{
    static const char *const words[MARK_KIND_COUNT][2] = {
        {"pause", ""}, {"change", " of settings"}, {"death", " by signal"}, {"snapshot", ""}};
    const char *separator = "";
    for (enum mark_kind kind = 0; kind < MARK_KIND_COUNT; kind++) {
        uint64_t count = marks->counts[kind];
        if (count == 0)
            continue;
        buffer_printf(out, "%s%s %s%s%s", separator, text_count(count).text, words[kind][0],
                      count == 1 ? "" : "s", words[kind][1]);
        if (kind == MARK_PAUSE)
            buffer_printf(out, " (%.2f s)", (double)marks->paused / NS_PER_SECOND);
        separator = ", ";
    }
}
