#include "sources/tasks/task_source.h"

#include <errno.h>
#include <signal.h>

#include "abi/async.h"
#include "async/buffers.h"
#include "async/cycles.h"
#include "async/marker.h"
#include "base/cleanup.h"
#include "engine/drain.h"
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

struct task_source {
    struct engine *engine;
    struct merge_source *queue;
    pthread_mutex_t lock;
    struct map programs; /* by PID */
    uint32_t slots;      /* those that want tasks now */
    unsigned groups[RS_SLOTS];
    uint64_t cleared_at[RS_SLOTS];
    uint64_t review_due;
    struct async_pool names;
    ARRAY(struct dotnet_session) sessions;
};

int task_source_create(struct engine *engine, struct task_source **result)
{
    struct task_source *source = calloc(1, sizeof(*source));
    if (!source)
        return -ENOMEM;
    *source = (struct task_source){.engine = engine, .queue = engine_task_source(engine)};
    source->names.limit = engine->budget.limit / 8;
    pthread_mutex_init(&source->lock, NULL);
    *result = source;
    return 0;
}

static void unlock(struct task_source **source)
{
    pthread_mutex_unlock(&(*source)->lock);
}

/* To the end of the block. */
#define LOCK(source) \
    CLEANUP(unlock) struct task_source *locked_ = (pthread_mutex_lock(&(source)->lock), source)

static bool put_event(void *context, uint64_t time, const struct task_event *event, bool vital)
{
    const struct task_source *source = context;
    struct task_message *message = (vital ? merge_push_always : merge_push)(
        source->queue, time, sizeof(*message) + task_labels_size(event->names.labels));
    if (message)
        *message = (struct task_message){.kind = MESSAGE_TASK_EVENT, .event = *event};
    return message;
}

/* No process takes all the room that there is, so a flood leaves some for the others. */
static size_t quota(const struct task_source *source)
{
    size_t events = MOST_QUOTA;
    while (events > LEAST_QUOTA &&
           !merge_has_room(source->queue, events / 3 * 4 * QUEUED_EVENT_SIZE))
        events = events / 4 * 3;
    return events;
}

static size_t read_program(struct task_source *source, struct program *program, uint64_t now,
                           bool accounts)
{
    if (!program->buffers)
        return 0;
    struct async_round round = {put_event, source, now, quota(source), accounts};
    size_t found = async_buffers_read(program->buffers, &round);
    budget_adjust(&source->engine->budget, &program->charged,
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

static unsigned groups_for(const struct task_source *source, const struct program *program)
{
    unsigned groups = 0;
    for_each_bit(slot, program->offer.slots)
        groups |= source->groups[slot];
    return groups;
}

static int listen_through(struct task_source *source, struct program *program, pid_t tid)
{
    const struct task_offer *offer = &program->offer;
    const struct engine *engine = source->engine;
    AUTO_CLOSE int fd =
        async_open_marker(engine->procfs, tid, offer->start, offer->end, offer->inode);
    struct async_buffers_options options = {.groups = groups_for(source, program) |
                                                      (cycles_are_steady() ? RS_ASYNC_CYCLES : 0),
                                            .just_made = offer->just_made,
                                            .names_limit = engine->budget.limit / 32,
                                            .pool = &source->names};
    int status =
        fd < 0 ? fd : namespaces_init(&options.namespaces, engine->procfs, offer->pid, tid);
    if (status)
        return status;
    options.fd = TAKE_FD(fd);
    return async_buffers_create(&options, &program->buffers);
}

static int start_dotnet(struct task_source *source, struct program *program)
{
    struct dotnet_tasks_options options = {source->engine->procfs, program->offer.pid,
                                           source->engine->budget.limit / 8};
    int status = array_reserve(&source->sessions, 1);
    status = status ? status : dotnet_tasks_start(&options, &program->dotnet);
    return status
               ? status
               : array_push(&source->sessions, (struct dotnet_session){.tasks = program->dotnet});
}

static void stop_dotnet(struct task_source *source, struct program *program)
{
    array_for_each(session, &source->sessions)
        session->stopped |= session->tasks == program->dotnet;
    dotnet_tasks_stop(TAKE(program->dotnet));
}

/* Returns how far their events have come. */
static uint64_t read_sessions(struct task_source *source, uint64_t now)
{
    uint64_t watermark = MERGE_IDLE;
    size_t kept = 0;
    array_for_each(session, &source->sessions) {
        uint64_t until =
            dotnet_tasks_take(session->tasks, &(struct dotnet_tasks_round){put_event, source, now});
        bool over = session->stopped && until == UINT64_MAX;
        watermark = MIN(watermark, until);
        budget_adjust(&source->engine->budget, &session->charged,
                      over ? 0 : dotnet_tasks_bytes(session->tasks));
        if (over)
            dotnet_tasks_destroy(session->tasks);
        else
            source->sessions.items[kept++] = *session;
    }
    source->sessions.count = kept;
    return watermark;
}

static int listen_to(struct task_source *source, struct program *program)
{
    if (program->offer.is_dotnet)
        return start_dotnet(source, program);
    int status = listen_through(source, program, program->offer.tid);
    /* A thread that has ended shows no mappings, even if it is the first. */
    CLEANUP(pid_list_deinit) struct pid_list threads = {0};
    if ((status == -ENOENT || status == -ESRCH) &&
        procfs_list_threads(source->engine->procfs, program->offer.pid, &threads) == 0 &&
        threads.pids.count)
        status = listen_through(source, program, threads.pids.items[threads.pids.count - 1]);
    return status;
}

/* Brings it into line with who wants it. `time` is when that changed, or 0 for now. */
static void review(struct task_source *source, struct program *program, uint64_t time)
{
    uint32_t slots = program->offer.slots & source->slots;
    if (slots == program->told)
        return;
    if (program->buffers || program->dotnet) {
        read_program(source, program, clock_now(), true);
        time = time ? time : clock_now();
    } else {
        time = time ? time : clock_now();
        int status = listen_to(source, program);
        if (status) {
            warn(program, status);
            return;
        }
        drain_hurry(source->engine->drain);
    }
    if (!slots && program->dotnet) {
        stop_dotnet(source, program);
    } else if (!slots) {
        async_buffers_destroy(TAKE(program->buffers));
        budget_adjust(&source->engine->budget, &program->charged, 0);
    } else if (program->buffers) {
        async_buffers_switch(program->buffers, groups_for(source, program));
    }
    struct task_message *message = merge_push_surely(source->queue, time, sizeof(*message));
    *message =
        (struct task_message){MESSAGE_TASK_SLOTS, slots, {.pid = (uint32_t)program->offer.pid}};
    program->told = slots;
}

static void drop(struct task_source *source, struct program *program, uint64_t time)
{
    program->offer.slots = 0;
    review(source, program, time);
    free(program);
}

void task_source_destroy(struct task_source *source)
{
    if (!source)
        return;
    /* No recording is left, so none is listened to. */
    map_for_each(entry, &source->programs)
        free(entry->pointer);
    map_deinit(&source->programs);
    array_for_each(session, &source->sessions)
        dotnet_tasks_destroy(session->tasks);
    array_free(&source->sessions);
    pthread_mutex_destroy(&source->lock);
    free(source);
}

void task_source_offer(struct task_source *source, const struct task_offer *offer)
{
    LOCK(source);
    uint32_t slots = offer->slots;
    for_each_bit(slot, slots)
        slots &= ~((uint32_t)(source->cleared_at[slot] > offer->time) << slot);
    struct program *program = map_get_pointer(&source->programs, (uint64_t)offer->pid);
    uint64_t time = offer->just_made ? offer->time : 0;
    if (program && program->offer.inode != offer->inode) {
        if (program->offer.time > offer->time)
            return;
        map_remove(&source->programs, (uint64_t)offer->pid);
        drop(source, TAKE(program), time);
    }
    if (!program) {
        program = slots ? calloc(1, sizeof(*program)) : NULL;
        if (!program || map_put_pointer(&source->programs, (uint64_t)offer->pid, program)) {
            free(program);
            return;
        }
        program->offer = *offer;
        program->offer.slots = 0;
    }
    program->offer.slots |= slots;
    review(source, program, program->buffers ? 0 : time);
    program->offer.just_made = false;
}

void task_source_look(struct task_source *source, struct task_offer offer,
                      const struct mapping *mappings, size_t count)
{
    /* A forked child seems to have its parent's too, since nothing reports an unmapping. */
    const struct mapping *latest = NULL;
    for (size_t i = 0; i < count; i++)
        if (async_is_marker(mappings[i].module->path) &&
            (!latest || mappings[i].since > latest->since))
            latest = &mappings[i];
    const struct module *dotnet =
        latest || source->engine->no_runtimes ? NULL : dotnet_tasks_find(mappings, count);
    if (dotnet) {
        offer.is_dotnet = true;
        offer.inode = dotnet->inode;
        task_source_offer(source, &offer);
    }
    if (!latest)
        return;
    offer.start = latest->start;
    offer.end = latest->end;
    offer.inode = latest->module->inode;
    task_source_offer(source, &offer);
}

void task_source_forget(struct task_source *source, pid_t pid, uint64_t time)
{
    LOCK(source);
    struct program *program = map_get_pointer(&source->programs, (uint64_t)pid);
    if (!program || program->offer.time > time)
        return;
    map_remove(&source->programs, (uint64_t)pid);
    drop(source, program, 0);
}

void task_source_switch(struct task_source *source, unsigned slot, unsigned groups)
{
    LOCK(source);
    source->slots = (source->slots & ~(1u << slot)) | (uint32_t)(groups != 0) << slot;
    source->groups[slot] = groups;
    map_for_each(entry, &source->programs)
        review(source, entry->pointer, 0);
}

void task_source_clear_slot(struct task_source *source, unsigned slot)
{
    LOCK(source);
    source->cleared_at[slot] = clock_now();
    map_for_each(entry, &source->programs) {
        struct program *program = entry->pointer;
        program->offer.slots &= ~(1u << slot);
        review(source, program, 0);
    }
}

/* Also tries again for one that another recorder had. An exit may have been among lost notices. */
static bool drop_if_gone(struct map_entry *entry, void *source)
{
    struct program *program = entry->pointer;
    bool gone = !program->offer.slots || (kill(program->offer.pid, 0) && errno == ESRCH);
    (gone ? drop : review)(source, program, 0);
    return gone;
}

uint64_t task_source_drain(struct task_source *source, uint64_t now, uint64_t watermark)
{
    LOCK(source);
    if (now >= source->review_due) {
        source->review_due = now + REVIEW_NS;
        map_remove_if(&source->programs, drop_if_gone, source);
    }
    size_t found = 0;
    bool listening = false;
    map_for_each(entry, &source->programs) {
        struct program *program = entry->pointer;
        found += read_program(source, program, now, false);
        listening |= program->buffers != NULL;
    }
    if (watermark != MERGE_IDLE) {
        uint64_t until = read_sessions(source, now);
        watermark = MIN(watermark, until);
    }
    listening |= source->sessions.count > 0;
    merge_publish(source->queue, watermark);
    return !listening ? UINT64_MAX : found > BUSY_EVENTS ? BUSY_ROUND_NS : QUIET_ROUND_NS;
}
