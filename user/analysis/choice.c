#include "analysis/choice.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"

#define NO_EVENT DECLARED_MAX_EVENTS
/* A bound for what a hostile file could otherwise make slow. */
#define MAX_PHASES_IN_A_WAIT 64

static const char *wanted_name(const struct choice *choice)
{
    return choice->filter->measure ? choice->filter->measure : TRACE_DEFAULT_MEASURE;
}

static bool wants_standard(const struct choice *choice)
{
    return trace_measures_find(trace_standard_measures(), wanted_name(choice));
}

static bool wants_default(const struct choice *choice)
{
    return strcmp(wanted_name(choice), TRACE_DEFAULT_MEASURE) == 0;
}

void choice_init(struct choice *choice, const struct profile_filter *filter)
{
    *choice = (struct choice){
        .measure = measure_by_name(filter->measure), .filter = filter, .shown = NO_EVENT};
    choice->is_declared = wants_default(choice);
}

void choice_deinit(struct choice *choice)
{
    array_free(&choice->phases);
}

static int begin_phase(struct choice *choice, const struct declared *declared,
                       const struct trace_record *record)
{
    if (record->type == TRACE_START)
        choice->phases.count = 0;
    size_t count = choice->phases.count;
    if (record->type != TRACE_MEASURE)
        return array_push(&choice->phases, (struct choice_phase){record->time, declared->sampled});
    /* It adds to the start or settings record before it. */
    if (count)
        choice->phases.items[count - 1].events = declared->sampled;
    return 0;
}

/* The event that is shown, or that would be if a sample came now; or NO_EVENT. */
static uint32_t event_to_show(const struct choice *choice, const struct declared *declared)
{
    if (choice->shown != NO_EVENT)
        return choice->shown;
    if (measure_is_sampled(&choice->measure) && !wants_standard(choice))
        return choice->is_declared ? declared_find_event(declared, choice->measure.event)
                                   : NO_EVENT;
    return choice->filter->event ? declared_find_event(declared, choice->filter->event)
                                 : declared->default_event;
}

int choice_follow(struct choice *choice, struct summary *summary,
                  const struct trace_measures *measures, const struct trace_record *record)
{
    const struct declared *declared = &summary->declared;
    const struct trace_declaration *found = trace_measures_find(measures, wanted_name(choice));
    if (found && choice->shown == NO_EVENT && !wants_standard(choice))
        choice->measure = measure_of_declaration(found);
    choice->is_declared |= found != NULL;
    /* The start record names the first of several events, which need not be the one to show. */
    uint32_t event = event_to_show(choice, declared);
    if (choice->shown == NO_EVENT && event < declared->events.count &&
        declared->events.items[event].companions && summary_show_event(summary, event))
        return -ENOMEM;
    return begin_phase(choice, declared, record);
}

static bool is_on_offer(const struct declared *declared, uint32_t shown, uint32_t event)
{
    return event == shown || (shown < declared->events.count &&
                              declared->events.items[shown].companions & declared_bit(event));
}

/* Whether the shown event only says which of all the measures comes first. */
static bool only_leads(const struct choice *choice)
{
    return choice->filter->all_events && !wants_standard(choice);
}

int choice_take_sample(struct choice *choice, struct summary *summary, uint32_t *column,
                       bool *shares_running)
{
    const struct declared *declared = &summary->declared;
    uint32_t event = summary->file.event;
    uint32_t shown = event_to_show(choice, declared);
    if (event == NO_EVENT)
        return 0;
    bool is_being_sampled = event == shown || declared->sampled & declared_bit(shown);
    if (choice->shown == NO_EVENT && is_being_sampled) {
        choice->shown = shown;
        if (summary_show_event(summary, shown))
            return -ENOMEM;
    }
    if (!choice->filter->all_events && !is_on_offer(declared, choice->shown, event))
        return 0;
    choice->offered[event]++;
    *column = declared_column(event, shown);
    *shares_running = (is_being_sampled || only_leads(choice)) && event == declared->running_event;
    return event == shown || choice->filter->all_measures ||
           (*shares_running && measure_has_running(&choice->measure));
}

uint64_t choice_unsampled_time(const struct choice *choice, const struct summary *summary,
                               uint64_t start, uint64_t end)
{
    const struct declared *declared = &summary->declared;
    if (choice->shown == NO_EVENT && !choice->filter->event && !only_leads(choice))
        return 0;
    uint64_t sharing = declared_bit(only_leads(choice) ? declared->running_event
                                                       : event_to_show(choice, declared));
    uint64_t sum = 0;
    size_t oldest = choice->phases.count - MIN(choice->phases.count, MAX_PHASES_IN_A_WAIT);
    for (size_t i = choice->phases.count; i-- > oldest && end > start;) {
        const struct choice_phase *phase = &choice->phases.items[i];
        uint64_t from = i == oldest ? start : MIN(MAX(phase->start, start), end);
        sum += phase->events & sharing ? 0 : end - from;
        end = from;
    }
    return sum;
}

static bool has_samples_in_range(const struct declared *declared)
{
    array_for_each(event, &declared->events)
        if (event->measure.samples_in_range)
            return true;
    return false;
}

int choice_check(const struct choice *choice, const struct summary *summary, struct error *error)
{
    const char *event = choice->filter->event;
    if (choice->is_declared && event && *choice->measure.event &&
        strcmp(event, choice->measure.event) != 0)
        return error_set(error, CHOICE_NO_SUCH_MEASURE,
                         "--measure %.64s is of %s, and so not of --event %.64s",
                         wanted_name(choice), choice->measure.event, event);
    if (choice->is_declared || (wants_standard(choice) && summary_has_waits(summary)))
        return 0;
    if (wants_standard(choice))
        return error_set(error, -ENODATA,
                         "the trace has no waits, which --measure %s needs; record with --off-cpu",
                         wanted_name(choice));
    /* Files outside the range were not read, and may have it. There is nothing to show anyway. */
    if (summary->listed && summary->partial && !has_samples_in_range(&summary->declared))
        return 0;
    CLEANUP(measure_list_deinit) struct measure_list list = {0};
    CLEANUP(buffer_deinit) struct buffer names = {0};
    if (declared_list(&summary->declared, UINT64_MAX, NO_EVENT, &list))
        return error_system(error, -ENOMEM, "list the measures");
    measure_list_put_names(&list, &names);
    return error_set(error, CHOICE_NO_SUCH_MEASURE,
                     "the trace has no measure '%.64s'; choose from %s", wanted_name(choice),
                     list.count ? buffer_text(&names) : TRACE_DEFAULT_MEASURE);
}

/* Stands in where the trace has no event to show, so that there is always a sampled measure. */
static struct measure absent_event(const struct choice *choice)
{
    struct trace_measures implied = {0};
    struct trace_record settings = {.type = TRACE_SETTINGS,
                                    .settings.event = trace_text(choice->filter->event)};
    if (!choice->filter->event || trace_measures_apply(&implied, &settings))
        return measure_by_name(NULL);
    return measure_of_declaration(&implied.items[0]);
}

ssize_t choice_list(const struct choice *choice, const struct summary *summary,
                    struct measure_list *list)
{
    const struct declared *declared = &summary->declared;
    uint32_t shown = event_to_show(choice, declared);
    if (shown >= declared->events.count) {
        shown = NO_EVENT;
        if (array_push(list, absent_event(choice)))
            return -ENOMEM;
    }
    uint64_t events =
        shown == NO_EVENT ? 0 : declared_bit(shown) | declared->events.items[shown].companions;
    if (declared_list(declared, events, shown, list))
        return -ENOMEM;
    array_for_each(measure, list)
        if (measure->sum == choice->measure.sum && measure->column == MEASURE_MAIN_COLUMN)
            return measure - list->items;
    return array_push(list, choice->measure) ? -ENOMEM : (ssize_t)list->count - 1;
}

void choice_explain_omissions(const struct choice *choice, const struct summary *summary,
                              struct buffer *out)
{
    const struct declared *declared = &summary->declared;
    uint32_t shown = event_to_show(choice, declared);
    bool has_more = choice->filter->all_measures && shown < declared->events.count &&
                    declared->events.items[shown].companions;
    size_t others = 0;
    for (uint32_t i = 0; summary->event && i < declared->events.count; i++) {
        const struct measure *measure = &declared->events.items[i].measure;
        uint64_t left_out = measure->samples_in_range;
        /* Where one measure was asked for, the companions are named as other measures. */
        if (is_on_offer(declared, shown, i))
            left_out = choice->filter->all_measures ? left_out - choice->offered[i] : 0;
        if (!left_out)
            continue;
        if (others++ == 0)
            buffer_printf(out, "only %s%s is shown; --event can choose",
                          has_more ? "what was sampled with " : "", summary->event);
        buffer_printf(out, "%s %s (%s sample%s)", others > 1 ? " or" : "", measure->event,
                      text_count(left_out).text, left_out == 1 ? "" : "s");
    }
}
