#include "sources/tasks/feed.h"

#include <errno.h>
#include <signal.h>

#include "abi/async.h"
#include "async/buffers.h"
#include "async/cycles.h"
#include "async/marker.h"
#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/dotnet_tasks.h"

/* A thread's ring holds about 100 ms of events at two million a second. */
#define QUIET_ROUND_NS (25 * NS_PER_MS)
#define BUSY_ROUND_NS (10 * NS_PER_MS)
#define BUSY_EVENTS 4096
#define REVIEW_NS NS_PER_SECOND
/* Events that a process may always add in a round, and the most. */
#define LEAST_QUOTA 2048
#define MOST_QUOTA (512 * 1024)
#define QUEUED_EVENT_SIZE (sizeof(struct task_message) + 16)

/* It outlives its program's interest by as long as the last events take to come. */
struct dotnet_session {
    struct dotnet_tasks *tasks;
    bool stopped;
    size_t charged;
};

struct program {
    struct task_offer offer;
    struct async_buffers *buffers; /* NULL unless it is listened to */
    struct dotnet_tasks *dotnet;   /* likewise; the session owns it */
    uint32_t told;                 /* the slots in its last message */
    bool warned;
    size_t charged;
};

struct task_feed {
    const struct plugin_host *host;
    const struct engine_resources *resources;
    pthread_mutex_t lock;
    struct map programs; /* by PID */
    uint32_t slots;      /* those that want tasks now */
    unsigned groups[RS_SLOTS];
    uint64_t cleared_at[RS_SLOTS];
    uint64_t review_due;
    struct async_pool names;
    ARRAY(struct dotnet_session) sessions;
};

int task_feed_create(const struct plugin_host *host, struct task_feed **result)
{
    struct task_feed *feed = calloc(1, sizeof(*feed));
    if (!feed)
        return -ENOMEM;
    *feed = (struct task_feed){.host = host, .resources = host->resources};
    feed->names.limit = host->resources->budget->limit / 8;
    pthread_mutex_init(&feed->lock, NULL);
    *result = feed;
    return 0;
}

static void unlock(struct task_feed **feed)
{
    pthread_mutex_unlock(&(*feed)->lock);
}

/* To the end of the block. */
#define LOCK(feed) \
    CLEANUP(unlock) struct task_feed *locked_ = (pthread_mutex_lock(&(feed)->lock), feed)

static bool put_event(void *context, uint64_t time, const struct task_event *event, bool vital)
{
    const struct task_feed *feed = context;
    struct task_message *message = (vital ? merge_push_always : merge_push)(
        feed->host->queue, time, sizeof(*message) + task_labels_size(event->names.labels));
    if (message)
        *message = (struct task_message){
            .type = feed->host->message_type, .kind = TASK_MESSAGE_EVENT, .event = *event};
    return message;
}

/* No process takes all the room that there is, so a flood leaves some for the others. */
static size_t quota(const struct task_feed *feed)
{
    size_t events = MOST_QUOTA;
    while (events > LEAST_QUOTA &&
           !merge_has_room(feed->host->queue, events / 3 * 4 * QUEUED_EVENT_SIZE))
        events = events / 4 * 3;
    return events;
}

static size_t read_program(struct task_feed *feed, struct program *program, uint64_t now,
                           bool accounts)
{
    if (!program->buffers)
        return 0;
    struct async_round round = {put_event, feed, now, quota(feed), accounts};
    size_t found = async_buffers_read(program->buffers, &round);
    budget_adjust(feed->resources->budget, &program->charged,
                  async_buffers_bytes(program->buffers));
    return found;
}

static void warn(struct program *program, int status)
{
    pid_t pid = program->offer.pid;
    if (program->warned || status == -ENOENT || status == -ESRCH)
        return;
    program->warned = true;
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

static unsigned groups_for(const struct task_feed *feed, const struct program *program)
{
    unsigned groups = 0;
    for_each_bit(slot, program->offer.slots)
        groups |= feed->groups[slot];
    return groups;
}

static int listen_through(struct task_feed *feed, struct program *program, pid_t tid)
{
    const struct task_offer *offer = &program->offer;
    const struct engine_resources *resources = feed->resources;
    AUTO_CLOSE int fd =
        async_open_marker(resources->procfs, tid, offer->start, offer->end, offer->inode);
    struct async_buffers_options options = {.groups = groups_for(feed, program) |
                                                      (cycles_are_steady() ? RS_ASYNC_CYCLES : 0),
                                            .just_made = offer->just_made,
                                            .names_limit = resources->budget->limit / 32,
                                            .pool = &feed->names};
    int status =
        fd < 0 ? fd : namespaces_init(&options.namespaces, resources->procfs, offer->pid, tid);
    if (status)
        return status;
    options.fd = TAKE_FD(fd);
    return async_buffers_create(&options, &program->buffers);
}

static int start_dotnet(struct task_feed *feed, struct program *program)
{
    struct dotnet_tasks_options options = {feed->resources->procfs, program->offer.pid,
                                           feed->resources->budget->limit / 8};
    int status = array_reserve(&feed->sessions, 1);
    status = status ? status : dotnet_tasks_start(&options, &program->dotnet);
    return status ? status
                  : array_push(&feed->sessions, (struct dotnet_session){.tasks = program->dotnet});
}

static void stop_dotnet(struct task_feed *feed, struct program *program)
{
    array_for_each(session, &feed->sessions)
        session->stopped |= session->tasks == program->dotnet;
    dotnet_tasks_stop(TAKE(program->dotnet));
}

/* Returns how far their events have come. */
static uint64_t read_sessions(struct task_feed *feed, uint64_t now)
{
    uint64_t watermark = MERGE_IDLE;
    size_t kept = 0;
    array_for_each(session, &feed->sessions) {
        uint64_t until =
            dotnet_tasks_take(session->tasks, &(struct dotnet_tasks_round){put_event, feed, now});
        bool over = session->stopped && until == UINT64_MAX;
        watermark = MIN(watermark, until);
        budget_adjust(feed->resources->budget, &session->charged,
                      over ? 0 : dotnet_tasks_bytes(session->tasks));
        if (over)
            dotnet_tasks_destroy(session->tasks);
        else
            feed->sessions.items[kept++] = *session;
    }
    feed->sessions.count = kept;
    return watermark;
}

static int listen_to(struct task_feed *feed, struct program *program)
{
    if (program->offer.is_dotnet)
        return start_dotnet(feed, program);
    int status = listen_through(feed, program, program->offer.tid);
    /* A thread that has ended shows no mappings, even if it is the first. */
    CLEANUP(pid_list_deinit) struct pid_list threads = {0};
    if ((status == -ENOENT || status == -ESRCH) &&
        procfs_list_threads(feed->resources->procfs, program->offer.pid, &threads) == 0 &&
        threads.pids.count)
        status = listen_through(feed, program, threads.pids.items[threads.pids.count - 1]);
    return status;
}

/* Brings it into line with who wants it. `time` is when that changed, or 0 for now. */
static void review(struct task_feed *feed, struct program *program, uint64_t time)
{
    uint32_t slots = program->offer.slots & feed->slots;
    if (slots == program->told)
        return;
    if (program->buffers || program->dotnet) {
        read_program(feed, program, clock_now(), true);
        time = time ? time : clock_now();
    } else {
        time = time ? time : clock_now();
        int status = listen_to(feed, program);
        if (status) {
            warn(program, status);
            return;
        }
        engine_hurry(feed->host->engine);
    }
    if (!slots && program->dotnet) {
        stop_dotnet(feed, program);
    } else if (!slots) {
        async_buffers_destroy(TAKE(program->buffers));
        budget_adjust(feed->resources->budget, &program->charged, 0);
    } else if (program->buffers) {
        async_buffers_switch(program->buffers, groups_for(feed, program));
    }
    struct task_message *message = merge_push_surely(feed->host->queue, time, sizeof(*message));
    *message = (struct task_message){feed->host->message_type, TASK_MESSAGE_AUDIENCE, slots,
                                     .event.pid = (uint32_t)program->offer.pid};
    program->told = slots;
}

static void drop(struct task_feed *feed, struct program *program, uint64_t time)
{
    program->offer.slots = 0;
    review(feed, program, time);
    free(program);
}

void task_feed_destroy(struct task_feed *feed)
{
    if (!feed)
        return;
    /* No recording is left, so none is listened to. */
    map_for_each(entry, &feed->programs)
        free(entry->pointer);
    map_deinit(&feed->programs);
    array_for_each(session, &feed->sessions)
        dotnet_tasks_destroy(session->tasks);
    array_free(&feed->sessions);
    pthread_mutex_destroy(&feed->lock);
    free(feed);
}

void task_feed_offer(struct task_feed *feed, const struct task_offer *offer)
{
    LOCK(feed);
    uint32_t slots = offer->slots;
    for_each_bit(slot, slots)
        slots &= ~((uint32_t)(feed->cleared_at[slot] > offer->time) << slot);
    struct program *program = map_get_pointer(&feed->programs, (uint64_t)offer->pid);
    uint64_t time = offer->just_made ? offer->time : 0;
    if (program && program->offer.inode != offer->inode) {
        if (program->offer.time > offer->time)
            return;
        map_remove(&feed->programs, (uint64_t)offer->pid);
        drop(feed, TAKE(program), time);
    }
    if (!program) {
        program = slots ? calloc(1, sizeof(*program)) : NULL;
        if (!program || map_put_pointer(&feed->programs, (uint64_t)offer->pid, program)) {
            free(program);
            return;
        }
        program->offer = *offer;
        program->offer.slots = 0;
    }
    program->offer.slots |= slots;
    review(feed, program, program->buffers ? 0 : time);
    program->offer.just_made = false;
}

void task_feed_look(struct task_feed *feed, struct task_offer offer, const struct mapping *mappings,
                    size_t count)
{
    /* A forked child seems to have its parent's too, since nothing reports an unmapping. */
    const struct mapping *latest = NULL;
    for (size_t i = 0; i < count; i++)
        if (async_is_marker(mappings[i].module->path) &&
            (!latest || mappings[i].since > latest->since))
            latest = &mappings[i];
    const struct module *dotnet =
        latest || feed->resources->no_runtimes ? NULL : dotnet_tasks_find(mappings, count);
    if (dotnet) {
        offer.is_dotnet = true;
        offer.inode = dotnet->inode;
        task_feed_offer(feed, &offer);
    }
    if (!latest)
        return;
    offer.start = latest->start;
    offer.end = latest->end;
    offer.inode = latest->module->inode;
    task_feed_offer(feed, &offer);
}

void task_feed_forget(struct task_feed *feed, pid_t pid, uint64_t time)
{
    LOCK(feed);
    struct program *program = map_get_pointer(&feed->programs, (uint64_t)pid);
    if (!program || program->offer.time > time)
        return;
    map_remove(&feed->programs, (uint64_t)pid);
    drop(feed, program, 0);
}

void task_feed_switch(struct task_feed *feed, unsigned slot, unsigned groups)
{
    LOCK(feed);
    feed->slots = (feed->slots & ~(1u << slot)) | (uint32_t)(groups != 0) << slot;
    feed->groups[slot] = groups;
    map_for_each(entry, &feed->programs)
        review(feed, entry->pointer, 0);
}

void task_feed_clear_slot(struct task_feed *feed, unsigned slot)
{
    LOCK(feed);
    feed->cleared_at[slot] = clock_now();
    map_for_each(entry, &feed->programs) {
        struct program *program = entry->pointer;
        program->offer.slots &= ~(1u << slot);
        review(feed, program, 0);
    }
}

/* Also tries again for one that another recorder had. An exit may have been among lost notices. */
static bool drop_if_gone(struct map_entry *entry, void *feed)
{
    struct program *program = entry->pointer;
    bool gone = !program->offer.slots || (kill(program->offer.pid, 0) && errno == ESRCH);
    (gone ? drop : review)(feed, program, 0);
    return gone;
}

uint64_t task_feed_drain(struct task_feed *feed, uint64_t now, uint64_t watermark)
{
    LOCK(feed);
    if (now >= feed->review_due) {
        feed->review_due = now + REVIEW_NS;
        map_remove_if(&feed->programs, drop_if_gone, feed);
    }
    size_t found = 0;
    bool listening = false;
    map_for_each(entry, &feed->programs) {
        struct program *program = entry->pointer;
        found += read_program(feed, program, now, false);
        listening |= program->buffers != NULL;
    }
    if (watermark != MERGE_IDLE) {
        uint64_t until = read_sessions(feed, now);
        watermark = MIN(watermark, until);
    }
    listening |= feed->sessions.count > 0;
    merge_publish(feed->host->queue, watermark);
    return !listening ? UINT64_MAX : found > BUSY_EVENTS ? BUSY_ROUND_NS : QUIET_ROUND_NS;
}
