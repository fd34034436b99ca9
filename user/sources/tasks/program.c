#include "sources/tasks/program.h"

#include <errno.h>

#include "abi/async.h"
#include "base/cleanup.h"
#include "base/shares.h"
#include "os/clock.h"

/* A process is modest while it writes no more than this many events in this time. */
#define LEAST_QUOTA 2048
#define MODEST_NS (25 * NS_PER_MS)
#define FLOODING_NS NS_PER_SECOND
/* The most events that a process may add in a round. */
#define MOST_QUOTA (512 * 1024)
#define QUEUED_EVENT_SIZE (sizeof(struct task_message) + 16)

/*
 * A flood soon takes all the room that the merge has, and what it leaves may go to the outputs'
 * queues. So modest processes may together go on by a small reserve once the merge is full.
 */
static void *push(struct program_context *context, uint64_t time, size_t size)
{
    struct merge_source *queue = context->host->queue;
    void *space = merge_push(queue, time, size);
    if (space) {
        context->full_at = 0;
        return space;
    }
    size_t queued = merge_queued(queue);
    if (!context->full_at || queued < context->full_at)
        context->full_at = queued;
    size_t reserve = share_of(context->host->resources->budget->limit, SHARE_TASK_BUFFERS);
    if (!context->may_overdraw || queued + size > context->full_at + reserve)
        return NULL;
    return merge_push_always(queue, time, size);
}

bool program_put_event(void *context, uint64_t time, const struct task_event *event, bool vital)
{
    const struct plugin_host *host = ((const struct program_context *)context)->host;
    size_t size = sizeof(struct task_message) + task_labels_size(event->names.labels);
    struct task_message *message =
        vital ? merge_push_always(host->queue, time, size) : push(context, time, size);
    if (!message)
        return false;
    *message = (struct task_message){
        .type = host->message_type, .kind = TASK_MESSAGE_EVENT, .event = *event};
    return true;
}

/* No process takes all the room in the merge, so a flood leaves some for the others. */
static size_t quota(struct merge_source *queue)
{
    size_t events = MOST_QUOTA;
    while (events > LEAST_QUOTA && !merge_has_room(queue, events / 3 * 4 * QUEUED_EVENT_SIZE))
        events = events / 4 * 3;
    return events;
}

/* Completes `round`, of which the caller sets the time and the flags. */
static size_t read_buffers(struct program_context *context, struct program *program,
                           struct async_round round)
{
    if (!program->buffers)
        return 0;
    round.put = program_put_event;
    round.context = context;
    /* A round that is late has more to read. */
    uint64_t elapsed = MIN(round.now - MIN(round.now, program->read_at), FLOODING_NS);
    size_t modest = LEAST_QUOTA * MAX(elapsed, MODEST_NS) / MODEST_NS;
    context->may_overdraw = round.now >= program->flooding_until;
    round.quota = MAX(quota(context->host->queue), context->may_overdraw ? modest : 0);
    round.watermark = context->watermark;
    size_t found = async_buffers_read(program->buffers, &round);
    context->may_overdraw = false;
    program->read_at = round.now;
    if (found > modest)
        program->flooding_until = round.now + FLOODING_NS;
    budget_adjust(context->host->resources->budget, &program->charged,
                  async_buffers_bytes(program->buffers));
    return found;
}

static void warn(struct program *program, int status)
{
    pid_t pid = program->offer.marker.pid;
    if (program->has_warned || status == -ENOENT || status == -ESRCH)
        return;
    program->has_warned = true;
    if (status == -EBUSY)
        log_warning("another recorder has the async tasks of process %d", pid);
    else if (status == -EPERM || status == -EACCES)
        log_warning("cannot read the async tasks of process %d; run with sudo, or grant "
                    "CAP_CHECKPOINT_RESTORE, CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
                    pid);
    else if (status == -EPROTO)
        log_warning("process %d has task buffers that this release cannot read", pid);
    else
        log_warning("cannot read the async tasks of process %d: %s", pid, strerror(-status));
}

static uint32_t slots_wanting(const struct program_context *context, const struct program *program)
{
    uint32_t slots = 0;
    for_each_bit(slot, program->offer.slots)
        slots |= (uint32_t)(context->groups[slot] != 0) << slot;
    return slots;
}

static unsigned groups_wanted(const struct program_context *context, const struct program *program)
{
    unsigned groups = 0;
    for_each_bit(slot, program->offer.slots)
        groups |= context->groups[slot];
    return groups;
}

/* Tells the dispatch thread whom the program's events are for from `time` on. */
static void announce(const struct program_context *context, struct program *program, uint64_t time)
{
    const struct plugin_host *host = context->host;
    program->audience = slots_wanting(context, program);
    struct task_message *message = merge_push_surely(host->queue, time, sizeof(*message));
    *message = (struct task_message){host->message_type, TASK_MESSAGE_AUDIENCE, program->audience,
                                     .event.pid = (uint32_t)program->offer.marker.pid};
}

/* Takes over the findings. */
static int adopt(struct program_context *context, struct program *program,
                 const struct async_findings *findings)
{
    if (findings->status)
        return findings->status;
    const struct engine_resources *resources = context->host->resources;
    struct async_buffers_options options = {
        .fd = findings->fd,
        .namespaces = findings->namespaces,
        .workers = resources->workers,
        .groups =
            groups_wanted(context, program) | (findings->has_steady_cycles ? RS_ASYNC_CYCLES : 0),
        .just_made = program->offer.just_made,
        .names_limit = share_of(resources->budget->limit, SHARE_TASK_BUFFERS),
        .pool = &context->names};
    uint64_t time = program->offer.just_made ? program->offer.time : clock_now();
    int status = async_buffers_create(&options, &program->buffers);
    if (status)
        return status;
    announce(context, program, time);
    return 0;
}

static void collect_opening(struct program_context *context, struct program *program)
{
    int status = async_lookup_status(program->opening);
    if (status == -EINPROGRESS && clock_now() < program->asked_at + ASYNC_LOOKUP_GRACE_NS)
        return;
    if (status == 0 && !slots_wanting(context, program)) {
        async_lookup_release(TAKE(program->opening));
    } else if (status == 0) {
        struct async_findings findings = async_lookup_finish(TAKE(program->opening));
        status = adopt(context, program, &findings);
        if (status)
            warn(program, status);
    }
    /* The merge now moves on, so a later opening must pass over what the program has written. */
    program->offer.just_made = false;
}

static int start_session(struct program_context *context, struct program *program)
{
    const struct engine_resources *resources = context->host->resources;
    struct task_session_options options = {program->offer.runtime, resources->workers,
                                           resources->procfs, program->offer.marker.pid,
                                           share_cap(resources->budget->limit, SHARE_TASK_BUFFERS)};
    uint64_t time = clock_now();
    int status = sessions_start(&context->sessions, &options, &program->session);
    if (status)
        return status;
    announce(context, program, time);
    return 0;
}

static int start_listening(struct program_context *context, struct program *program)
{
    if (program->offer.runtime.runtime)
        return start_session(context, program);
    const struct engine_resources *resources = context->host->resources;
    program->asked_at = clock_now();
    return async_lookup_marker(resources->workers, resources->procfs, &program->offer.marker,
                               &program->opening);
}

static void redirect(struct program_context *context, struct program *program, uint64_t time)
{
    uint32_t slots = slots_wanting(context, program);
    if (slots == program->audience)
        return;
    read_buffers(context, program,
                 (struct async_round){.now = clock_now(), .accounts = true, .is_last = !slots});
    if (!time)
        time = clock_now();
    if (!slots && program->session) {
        sessions_stop(&context->sessions, TAKE(program->session));
    } else if (!slots) {
        async_buffers_destroy(TAKE(program->buffers));
        budget_adjust(context->host->resources->budget, &program->charged, 0);
    } else if (program->buffers) {
        async_buffers_switch(program->buffers, groups_wanted(context, program));
    }
    announce(context, program, time);
}

void program_review(struct program_context *context, struct program *program)
{
    if (program->audience) {
        redirect(context, program, 0);
        return;
    }
    if (program->opening) {
        collect_opening(context, program);
        return;
    }
    if (slots_wanting(context, program)) {
        int status = start_listening(context, program);
        if (status)
            warn(program, status);
        else
            engine_hurry(context->host->engine);
    }
    if (!program->opening)
        program->offer.just_made = false;
}

void program_drop(struct program_context *context, struct program *program, uint64_t time)
{
    /* A program may end as soon as it has written its first events. */
    if (program->opening && program->offer.just_made)
        collect_opening(context, program);
    async_lookup_release(program->opening);
    program->offer.slots = 0;
    redirect(context, program, time);
    free(program);
}

size_t program_read(struct program_context *context, struct program *program, uint64_t now)
{
    if (program->opening)
        collect_opening(context, program);
    return read_buffers(context, program, (struct async_round){.now = now});
}

uint64_t program_watermark(const struct program *program)
{
    if (program->buffers)
        return async_buffers_watermark(program->buffers);
    return program->offer.just_made ? program->offer.time - 1 : UINT64_MAX;
}

bool program_awaits_worker(const struct program *program, uint64_t now)
{
    if (program->opening)
        return now < program->asked_at + ASYNC_LOOKUP_GRACE_NS;
    return program_watermark(program) != UINT64_MAX;
}
