#include "cli/commands/report_functions.h"

#include <errno.h>

#include "analysis/idle.h"
#include "analysis/passing.h"
#include "analysis/view.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "runtimes/libraries.h"

/* Fractions of the measure that are in stacks with a runtime's frames. */
#define ENOUGH_TO_LEAD 0.25
#define ENOUGH_TO_REPLACE 0.5
#define MAX_RUNTIMES_NAMED 3

/* What a pair of tables, by self and by total time, is of. */
struct subject {
    enum ranking_key key;
    const char *name;  /* starts the titles; "" for all functions */
    const char *field; /* starts the keys in JSON */
    bool with_total;
};

static int put_ranking(const struct report *report, const struct function_tables *wanted,
                       struct subject subject, struct ranking *ranking, enum ranking_order order)
{
    const char *by = order == RANK_BY_SELF ? "self" : "total";
    CLEANUP(table_deinit) struct table table = report_new_table(report);
    report_ranking(report, ranking, subject.key, order, &table);
    CLEANUP(buffer_deinit) struct buffer title = {0};
    buffer_printf(&title, "%s%s %s time%s", subject.name, *subject.name ? " by" : "By", by,
                  wanted->title_end);
    char key[64];
    snprintf(key, sizeof(key), "%s_by_%s", subject.field, by);
    return report_put_table(report, &table, key, buffer_text(&title));
}

static int put_rankings(const struct report *report, const struct function_tables *wanted,
                        struct subject subject)
{
    CLEANUP(ranking_deinit) struct ranking ranking = {0};
    if (ranking_init_by(&ranking, report->profile, subject.key))
        return -ENOMEM;
    int status = put_ranking(report, wanted, subject, &ranking, RANK_BY_SELF);
    if (status || wanted->self_only || !subject.with_total)
        return status;
    bool shows_all = report->limit == SIZE_MAX || subject.key != RANK_FUNCTIONS;
    ssize_t dropped = shows_all ? 0 : passing_drop(&ranking, report->profile);
    if (dropped < 0)
        return (int)dropped;
    status = put_ranking(report, wanted, subject, &ranking, RANK_BY_TOTAL);
    if (dropped && !report->json)
        terminal_printf(report->terminal, "Not shown: %s that only pass%s time on (-n 0 shows all)",
                        text_count((uint64_t)dropped).text, dropped == 1 ? "es" : "");
    return status;
}

static int put_charged(const struct report *report, const struct function_tables *wanted,
                       struct subject subject)
{
    if (!wanted->charges_waits)
        return put_rankings(report, wanted, subject);
    CLEANUP(view_deinit) struct view view = {0};
    if (view_init(&view, report->profile) || view_charge_waits(&view))
        return -ENOMEM;
    struct report charged = report_of(report, &view.profile);
    return put_rankings(&charged, wanted, subject);
}

int report_put_modules(const struct report *report, const struct function_tables *wanted)
{
    return put_charged(report, wanted, (struct subject){RANK_MODULES, "Modules", "modules", true});
}

/* Appends, say, "Python and Ruby functions". */
static void name_runtimes(const struct profile *profile, struct buffer *out)
{
    const char *names[MAX_RUNTIMES_NAMED + 1];
    size_t count = 0;
    array_for_each(entry, &profile->entries) {
        uint32_t function = profile->nodes.items[entry->node].function;
        const char *name = runtime_name_of_language(
            profile_text(profile, profile->functions.items[function].language));
        size_t known = 0;
        while (known < count && names[known] != name)
            known++;
        if (name && known == count && count < COUNT_OF(names) && profile_value(profile, entry))
            names[count++] = name;
    }
    if (count == 0 || count > MAX_RUNTIMES_NAMED)
        buffer_put_text(out, "Runtimes'");
    for (size_t i = 0; i < count && count <= MAX_RUNTIMES_NAMED; i++)
        buffer_printf(out, "%s%s", i == 0 ? "" : i + 1 < count ? ", " : " and ", names[i]);
    buffer_put_text(out, " functions");
}

static bool has_runtimes(const struct profile *profile)
{
    array_for_each(function, &profile->functions)
        if (frames_is_runtime(function->kind))
            return true;
    return false;
}

/* Gives the fraction of the measure that the tables have, or 0 if there are none. */
static int put_runtimes(const struct report *report, const struct function_tables *wanted,
                        double *fraction)
{
    CLEANUP(view_deinit) struct view view = {0};
    if (view_init(&view, report->profile) || view_keep_runtime_frames(&view))
        return -ENOMEM;
    *fraction = (double)view_value(&view) / (double)report->profile->measure.total;
    if (*fraction < ENOUGH_TO_LEAD && !report->json)
        return 0;
    CLEANUP(buffer_deinit) struct buffer name = {0};
    name_runtimes(&view.profile, &name);
    struct report narrowed = report_of(report, &view.profile);
    return put_rankings(
        &narrowed, wanted,
        (struct subject){RANK_FUNCTIONS, buffer_text(&name), "runtime_functions", true});
}

static int put_functions(const struct report *report, const struct function_tables *wanted)
{
    double in_runtimes = 0;
    int status = wanted->leads_with_runtimes && has_runtimes(report->profile)
                     ? put_runtimes(report, wanted, &in_runtimes)
                     : 0;
    if (status)
        return status;
    /* By total time, an interpreter's own functions would only be its loop and its calls. */
    bool with_total = in_runtimes < ENOUGH_TO_REPLACE || report->limit == SIZE_MAX;
    return put_charged(report, wanted,
                       (struct subject){RANK_FUNCTIONS, "", "functions", with_total});
}

static int put_wait_sites(const struct report *report, const char *key, const char *title)
{
    CLEANUP(view_deinit) struct view view = {0};
    CLEANUP(breakdown_deinit) struct breakdown sites = {0};
    if (view_init(&view, report->profile))
        return -ENOMEM;
    view_keep_waits(&view);
    if (breakdown_init(&sites, &view.profile, BREAKDOWN_WAIT_SITE))
        return -ENOMEM;
    if (!sites.rows.count && !report->json)
        return 0;
    struct report waits = report_of(report, &view.profile);
    CLEANUP(table_deinit) struct table table = report_new_table(report);
    report_breakdown(&waits, &sites, BREAKDOWN_WAIT_SITE, &table);
    return report_put_table(report, &table, key, title);
}

static int put_all(const struct report *report, const struct function_tables *wanted)
{
    int status =
        wanted->lists_wait_sites ? put_wait_sites(report, "waits", "Where threads wait") : 0;
    return status ? status : put_functions(report, wanted);
}

static int tell_of_idle_threads(const struct report *report, size_t count, uint64_t idle,
                                uint64_t rest)
{
    if (report->json)
        return json_object_set_new(report->json, "idle",
                                   json_pack("{sIsI}", "threads", (json_int_t)count, "value",
                                             (json_int_t)MIN(idle, INT64_MAX)))
                   ? -ENOMEM
                   : 0;
    terminal_printf(report->terminal,
                    "%s thread%s for %.3f s, and %s apart; percentages are of the other %.3f s",
                    text_count(count).text, count == 1 ? " only idles" : "s only idle",
                    (double)idle / NS_PER_SECOND, count == 1 ? "is" : "are",
                    (double)rest / NS_PER_SECOND);
    return 0;
}

static int put_without_idle(const struct report *report, const struct function_tables *wanted,
                            const bool *idles, size_t count)
{
    CLEANUP(view_deinit) struct view busy = {0};
    CLEANUP(view_deinit) struct view idle = {0};
    if (view_init(&busy, report->profile) || view_init(&idle, report->profile))
        return -ENOMEM;
    view_keep_threads(&busy, idles, false);
    view_keep_threads(&idle, idles, true);
    struct report of_busy = report_of(report, &busy.profile);
    struct report of_idle = report_of(report, &idle.profile);
    if (tell_of_idle_threads(report, count, idle.profile.measure.total,
                             busy.profile.measure.total) ||
        put_all(&of_busy, wanted))
        return -ENOMEM;
    return put_wait_sites(&of_idle, "idle_waits", "Threads that only idle");
}

int report_put_functions(const struct report *report, const struct function_tables *wanted)
{
    if (!wanted->parts_idle_threads)
        return put_all(report, wanted);
    AUTO_FREE bool *idles = calloc(report->profile->threads.count + 1, sizeof(*idles));
    ssize_t count = idles ? idle_find(report->profile, idles) : -ENOMEM;
    if (count < 0)
        return (int)count;
    return count ? put_without_idle(report, wanted, idles, (size_t)count) : put_all(report, wanted);
}
