#include "engine/process_checks.h"

#include <string.h>

#include "base/cleanup.h"
#include "os/clock.h"

/*
 * A look for moved code earns a rest this many times as long as it took. A process may owe some
 * rest, or one slow look would leave the next move unseen, and its samples wrongly named.
 */
#define MOVE_CHECK_REST 50
#define MAX_OWED_REST_NS (3 * NS_PER_SECOND)
/*
 * Memory is often mapped before the text is copied into it, so it is checked again after this long,
 * and then four times as long each time. After a process's first checks it gets the same rests.
 */
#define FIRST_COPY_RETRY_NS (4 * NS_PER_MS)
#define MAX_COPY_TRIES 7
#define COPY_CHECKS_WITHOUT_REST 32

/* /proc is a little ahead of the merge, so the process may have made another exec by now. */
static bool runs_same_program(const struct process *process, const struct process_facts *facts)
{
    const struct mapping *first = facts->mappings.count ? &facts->mappings.items[0] : NULL;
    const struct mapping *known = first ? process_find_mapping(process, first->start) : NULL;
    return known && module_is_same_file(known->module, first->module);
}

/* Each exec puts the vDSO at a new random place, even one of the same program. */
static bool has_same_vdso(const struct process *process, const struct process_facts *facts)
{
    array_for_each(seen, &facts->mappings) {
        if (strcmp(seen->module->path, "[vdso]") != 0)
            continue;
        const struct mapping *known = process_find_mapping(process, seen->start);
        return known && known->start == seen->start;
    }
    return true;
}

/* A program may write NULs into its arguments to take them apart, as `mkdir -p` does. */
static bool is_only_split(const char *seen, const char *known)
{
    for (; *seen; seen++, known++)
        if (!*known || (*seen != *known && *seen != ' '))
            return false;
    return true;
}

void check_command(const struct process *process, struct process_facts *facts)
{
    bool has_none = !process->command && !process->awaits_arguments;
    bool is_best_known = !process->has_arguments && (process->uncertain || has_none);
    /* /proc has none for a process that is in its exec or its exit. */
    bool is_news = facts->command && *facts->command &&
                   !(process->has_arguments && process->command &&
                     is_only_split(facts->command, process->command));
    if (is_news &&
        (is_best_known || (runs_same_program(process, facts) && has_same_vdso(process, facts))))
        return;
    free(facts->command);
    facts->command = process->command ? strdup(process->command) : NULL;
}

static void release_reading(struct process_reading **reading)
{
    process_reading_release(*reading);
}

static struct process_reading *order_reading(const struct process_checks *checks,
                                             const struct process *process)
{
    return process_reading_order(checks->resources->modules, process->pid);
}

/* NULL if the process cannot be read. */
static struct process_facts *await_facts(struct process_reading *reading,
                                         const struct process *process)
{
    struct process_facts *facts = reading ? process_reading_await(reading) : NULL;
    if (!facts)
        return NULL;
    /* /proc may already show a change of cgroup that the merge has not reached. */
    if (process->cgroup) {
        free(facts->cgroup);
        facts->cgroup = strdup(process->cgroup);
    }
    check_command(process, facts);
    if (!process->uncertain && !runs_same_program(process, facts))
        array_for_each(mapping, &facts->mappings)
            mapping->is_program = false;
    return facts;
}

void check_whole_process(struct process_checks *checks, struct process *process)
{
    process->refreshed_at = clock_now();
    CLEANUP(release_reading) struct process_reading *reading = order_reading(checks, process);
    const struct process_facts *facts = await_facts(reading, process);
    if (!facts)
        return;
    process_apply_facts(process, facts, checks->reports->routes->time);
    report_facts(checks->reports, process->recorded_by, facts, QUEUE_DROPPABLE);
}

static void follow_changes(struct process_checks *checks, struct process *process)
{
    CLEANUP(release_reading) struct process_reading *reading = order_reading(checks, process);
    const struct process_facts *facts = await_facts(reading, process);
    if (!facts)
        return;
    if (process_follow_moves(process, facts, checks->reports->routes->time))
        report_facts(checks->reports, process->recorded_by, facts, QUEUE_DROPPABLE);
    process_note_gone_mappings(process, facts);
    if (!runs_same_program(process, facts))
        return;
    if (process_describe(process, facts->command, facts->cgroup))
        report_process(checks->reports, process->recorded_by, process);
}

/* Code is moved soon after it is mapped, or onto other code, which is then seen to be unmapped. */
void check_for_moved_code(struct process_checks *checks, struct process *process)
{
    if (!process->may_have_moved_code)
        return;
    uint64_t start = clock_now();
    /* /proc is ahead of the merge, so the last look may have seen this moment already. */
    if (checks->reports->routes->time < process->move_checked_at ||
        start + MAX_OWED_REST_NS <= process->move_rested_at)
        return;
    process->move_checked_at = start;
    process->may_have_moved_code = false;
    follow_changes(checks, process);
    uint64_t end = clock_now();
    process->move_rested_at = MAX(process->move_rested_at, end) + (end - start) * MOVE_CHECK_REST;
}

struct restoring {
    const struct process_reports *reports;
    const struct process *process;
};

static void report_restored(void *context, const struct mapping *mapping)
{
    const struct restoring *restoring = context;
    const struct process *process = restoring->process;
    report_mapping(restoring->reports, process->recorded_by, process->pid, mapping);
}

static void restore_copies(struct process_checks *checks, struct process *process, uint64_t leaf)
{
    CLEANUP(release_reading) struct process_reading *reading = order_reading(checks, process);
    const struct process_facts *facts = await_facts(reading, process);
    if (!facts)
        return;
    process_restore_moved_text(process, facts, checks->reports->routes->time, report_restored,
                               &(struct restoring){checks->reports, process});
    /* Code that has run was complete, so if it did not match, it is no copy. */
    struct mapping *running = process_find_mapping(process, leaf);
    if (running)
        running->displaced.inode = 0;
}

void check_for_copied_text(struct process_checks *checks, struct process *process, uint64_t leaf)
{
    if (!process->copies.may_exist)
        return;
    uint64_t time = checks->reports->routes->time;
    const struct mapping *running = process_find_mapping(process, leaf);
    bool is_retry = process->copies.tries < MAX_COPY_TRIES && time >= process->copies.retry_at;
    if (!is_retry && !(running && running->displaced.inode))
        return;
    uint64_t start = clock_now();
    if (start <= process->copies.rest_until)
        return;
    if (is_retry)
        process->copies.retry_at = time + (FIRST_COPY_RETRY_NS << 2 * process->copies.tries++);
    restore_copies(checks, process, leaf);
    uint64_t end = clock_now();
    if (++process->copies.checks > COPY_CHECKS_WITHOUT_REST)
        process->copies.rest_until = end + (end - start) * MOVE_CHECK_REST;
}

bool check_cgroup(struct process_checks *checks, struct process *process)
{
    CLEANUP(release_reading)
    struct process_reading *reading =
        process_reading_order_cgroup(checks->resources->modules, process->pid);
    const struct process_facts *facts = reading ? process_reading_await(reading) : NULL;
    if (!facts)
        return false;
    return process_describe(process, process->command, facts->cgroup);
}
