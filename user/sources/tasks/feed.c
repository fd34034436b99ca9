#include "sources/tasks/feed.h"

#include <errno.h>
#include <signal.h>

#include "async/marker.h"
#include "base/cleanup.h"
#include "base/shares.h"
#include "os/clock.h"
#include "sources/tasks/program.h"

/* A thread's ring holds about 100 ms of events at two million a second. */
#define QUIET_ROUND_NS (25 * NS_PER_MS)
#define BUSY_ROUND_NS (10 * NS_PER_MS)
#define BUSY_EVENTS 4096
/* Between rounds while a worker is expected to finish, which takes it less than this. */
#define AWAITING_ROUND_NS (2 * NS_PER_MS)
#define REVIEW_NS NS_PER_SECOND

struct task_feed {
    pthread_mutex_t lock; /* guards all other members, and the feed's way into the merge */
    struct program_context context;
    struct map programs;           /* by PID */
    uint64_t cleared_at[RS_SLOTS]; /* when each slot last lost its targets */
    uint64_t review_due;
};

int task_feed_create(const struct plugin_host *host, struct task_feed **result)
{
    struct task_feed *feed = malloc(sizeof(*feed));
    if (!feed)
        return -ENOMEM;
    *feed = (struct task_feed){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .context = {.host = host,
                    .names.limit = share_cap(host->resources->budget->limit, SHARE_TASK_BUFFERS)}};
    *result = feed;
    return 0;
}

void task_feed_destroy(struct task_feed *feed)
{
    if (!feed)
        return;
    map_for_each(entry, &feed->programs)
        program_drop(&feed->context, entry->pointer, 0);
    map_deinit(&feed->programs);
    sessions_deinit(&feed->context.sessions, feed->context.host->resources->budget);
    pthread_mutex_destroy(&feed->lock);
    free(feed);
}

static void unlock(struct task_feed **feed)
{
    pthread_mutex_unlock(&(*feed)->lock);
}

/* Holds the feed's lock to the end of the block. */
#define LOCK(feed) \
    CLEANUP(unlock) struct task_feed *locked_ = (pthread_mutex_lock(&(feed)->lock), feed)

static void drop(struct task_feed *feed, struct program *program, uint64_t time)
{
    map_remove(&feed->programs, (uint64_t)program->offer.marker.pid);
    program_drop(&feed->context, program, time);
}

static struct program *add(struct task_feed *feed, const struct task_offer *offer)
{
    struct program *program = malloc(sizeof(*program));
    if (!program || map_put_pointer(&feed->programs, (uint64_t)offer->marker.pid, program)) {
        free(program);
        return NULL;
    }
    *program = (struct program){.offer = *offer};
    program->offer.slots = 0;
    return program;
}

static bool is_same_program(const struct task_offer *a, const struct task_offer *b)
{
    return a->marker.inode == b->marker.inode && a->runtime.id == b->runtime.id;
}

void task_feed_offer(struct task_feed *feed, const struct task_offer *offer)
{
    LOCK(feed);
    uint32_t slots = 0;
    for_each_bit(slot, offer->slots)
        slots |= (uint32_t)(feed->cleared_at[slot] <= offer->time) << slot;
    struct program *program = map_get_pointer(&feed->programs, (uint64_t)offer->marker.pid);
    if (program && !is_same_program(&program->offer, offer)) {
        if (program->offer.time > offer->time)
            return;
        drop(feed, TAKE(program), offer->just_made ? offer->time : 0);
    }
    if (!program && slots)
        program = add(feed, offer);
    if (!program)
        return;
    program->offer.slots |= slots;
    program_review(&feed->context, program);
}

/* A forked child seems to have its parent's marker too, since nothing reports an unmapping. */
static const struct mapping *find_latest_marker(const struct mapping *mappings, size_t count)
{
    const struct mapping *latest = NULL;
    for (size_t i = 0; i < count; i++)
        if (async_is_marker(mappings[i].module->path) &&
            (!latest || mappings[i].since > latest->since))
            latest = &mappings[i];
    return latest;
}

void task_feed_look(struct task_feed *feed, const struct process *process, uint32_t slots,
                    uint64_t time)
{
    struct task_offer offer = {
        .marker = {.pid = process->pid, .tid = process->pid}, .slots = slots, .time = time};
    const struct mapping *mappings = process->mappings.items;
    const struct mapping *marker = find_latest_marker(mappings, process->mappings.count);
    if (marker) {
        offer.marker.start = marker->start;
        offer.marker.end = marker->end;
        offer.marker.inode = marker->module->inode;
    } else if (!feed->context.host->resources->no_runtimes) {
        offer.runtime = task_session_find(mappings, process->mappings.count);
    }
    if (marker || offer.runtime.runtime)
        task_feed_offer(feed, &offer);
}

void task_feed_forget(struct task_feed *feed, pid_t pid, uint64_t time)
{
    LOCK(feed);
    struct program *program = map_get_pointer(&feed->programs, (uint64_t)pid);
    if (program && program->offer.time <= time)
        drop(feed, program, 0);
}

/* Waits, without the lock, for the slot's programs that are being opened, and takes them in. */
static void await_openings(struct task_feed *feed, unsigned slot, bool only_just_made)
{
    ARRAY(struct async_lookup *) openings = {0};
    pthread_mutex_lock(&feed->lock);
    map_for_each(entry, &feed->programs) {
        const struct program *program = entry->pointer;
        if (!program->opening || !(program->offer.slots >> slot & 1) ||
            (only_just_made && !program->offer.just_made))
            continue;
        if (array_push(&openings, program->opening) == 0)
            async_lookup_hold(program->opening);
    }
    pthread_mutex_unlock(&feed->lock);

    array_for_each(opening, &openings) {
        async_lookup_await(*opening);
        async_lookup_release(*opening);
    }
    array_free(&openings);

    LOCK(feed);
    map_for_each(entry, &feed->programs) {
        struct program *program = entry->pointer;
        if (program->opening)
            program_review(&feed->context, program);
    }
}

static void set_groups(struct task_feed *feed, unsigned slot, unsigned groups)
{
    LOCK(feed);
    feed->context.groups[slot] = groups;
    map_for_each(entry, &feed->programs)
        program_review(&feed->context, entry->pointer);
}

void task_feed_switch(struct task_feed *feed, unsigned slot, unsigned groups)
{
    /* A program that has only just started has already written events for the old setting. */
    await_openings(feed, slot, true);
    set_groups(feed, slot, groups);
    if (groups)
        await_openings(feed, slot, false);
}

void task_feed_clear_slot(struct task_feed *feed, unsigned slot)
{
    LOCK(feed);
    feed->cleared_at[slot] = clock_now();
    map_for_each(entry, &feed->programs) {
        struct program *program = entry->pointer;
        program->offer.slots &= ~(1u << slot);
        program_review(&feed->context, program);
    }
}

/* An exit may have been among lost notices. Signal 0 only asks whether the process exists. */
static bool is_gone(const struct program *program)
{
    if (!program->offer.slots)
        return true;
    /* The worker may be about to hand over the memory, which outlasts its process. */
    if (program->offer.just_made)
        return false;
    return kill(program->offer.marker.pid, 0) && errno == ESRCH;
}

/* The review also tries again to open a program that another recorder had. */
static bool drop_or_review(struct map_entry *entry, void *context)
{
    if (is_gone(entry->pointer)) {
        program_drop(context, entry->pointer, 0);
        return true;
    }
    program_review(context, entry->pointer);
    return false;
}

uint64_t task_feed_drain(struct task_feed *feed, uint64_t now, uint64_t watermark)
{
    LOCK(feed);
    struct program_context *context = &feed->context;
    if (now >= feed->review_due) {
        feed->review_due = now + REVIEW_NS;
        map_remove_if(&feed->programs, drop_or_review, context);
    }
    size_t found = 0;
    uint64_t rest = UINT64_MAX;
    uint64_t complete_until = watermark;
    map_for_each(entry, &feed->programs) {
        struct program *program = entry->pointer;
        found += program_read(context, program, now);
        complete_until = MIN(complete_until, program_watermark(program));
        if (program_awaits_worker(program, now))
            rest = AWAITING_ROUND_NS;
        else if (program->buffers)
            rest = MIN(rest, QUIET_ROUND_NS);
    }
    /* The last round must hold nothing back, since no other will follow to let it go. */
    if (watermark != MERGE_IDLE) {
        uint64_t until =
            sessions_read(&context->sessions, context->host->resources->budget,
                          &(struct task_session_round){program_put_event, context, now});
        watermark = MIN(complete_until, until);
    }
    context->watermark = watermark;
    merge_publish(context->host->queue, watermark);
    if (context->sessions.all.count)
        rest = MIN(rest, QUIET_ROUND_NS);
    return found > BUSY_EVENTS ? MIN(rest, BUSY_ROUND_NS) : rest;
}
