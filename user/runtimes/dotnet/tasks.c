/* Listens to a .NET process's task events, in a long job. See task_session.h. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>

#include "async/namespaces.h"
#include "base/cleanup.h"
#include "os/clock.h"
#include "os/thread.h"
#include "runtimes/dotnet/await_chains.h"
#include "runtimes/dotnet/dotnet.h"
#include "runtimes/dotnet/event_pipe.h"

/* Who waits for whom; names and results; and what a thread runs. */
#define KEYWORDS (0x3 | 0x8 | 0x20)
#define BUFFER_MIB 32
#define GRACE_NS NS_PER_SECOND
#define READING_NS (40 * NS_PER_MS)
/* How long a thread may take from making a call's task to awaiting it. */
#define UNDECIDED_NS (100 * NS_PER_MS)
#define STARTING_TRIES 25
#define STARTING_REST_MS 20
#define FIRST_BACKOFF_NS NS_PER_SECOND
#define MAX_BACKOFF_NS (30 * NS_PER_SECOND)
#define LIVENESS_MS 100
#define ASYNC_PREFIX "Async: "
#define BYTES_A_CALL 96

enum event_id {
    WAIT_BEGIN = 10,
    OPERATION_BEGIN = 14,
    OPERATION_END = 15,
    WORK_BEGIN = 17,
    WORK_END = 18,
};

#define WORK_IS_EXECUTION 2
#define STATUS_CANCELLED 2
#define STATUS_ERROR 3

struct timed_event {
    uint64_t time;
    struct task_event event;
};

struct queued_step {
    struct await_step step; /* with a reference to its name */
    uint64_t order;
};

struct dotnet_tasks {
    struct task_session session;
    struct worker_job job;
    atomic_uint references;
    struct task_session_options options; /* with its own `procfs`, and no `workers` */
    int cancel;
    atomic_bool stopping;
    atomic_size_t bytes;
    /* The taker's. */
    uint64_t stopped_at;
    uint64_t given_until;

    /* The job's. */
    struct process_handle process;
    struct namespaces namespaces;
    struct task_frames frames;
    struct await_chains chains;
    ARRAY(struct queued_step) steps; /* each thread's come in a run of their own */
    uint64_t arrived;
    uint64_t sorted_until;
    uint64_t latest;
    bool may_refresh;
    uint32_t last_own_tid;
    uint32_t last_tid;
    struct buffer name;

    pthread_mutex_t lock; /* for the rest */
    ARRAY(struct timed_event) ready;
    uint64_t known_until;
    uint64_t lost;
    bool overflowed;
};

static struct dotnet_tasks *tasks_of_job(struct worker_job *job)
{
    return (void *)((char *)job - offsetof(struct dotnet_tasks, job));
}

static void release(struct dotnet_tasks *tasks)
{
    if (atomic_fetch_sub(&tasks->references, 1) != 1)
        return;
    array_for_each(ready, &tasks->ready)
        task_names_release(ready->event.names);
    array_free(&tasks->ready);
    cleanup_close(&tasks->options.procfs);
    cleanup_close(&tasks->cancel);
    free(tasks);
}

static void hand_over(void *context, uint64_t time, const struct task_event *event)
{
    struct dotnet_tasks *tasks = context;
    struct timed_event timed = {time, *event};
    timed.event.pid = (uint32_t)tasks->options.pid;
    pthread_mutex_lock(&tasks->lock);
    bool fits = !tasks->overflowed &&
                tasks->ready.count < tasks->options.limit / 4 / sizeof(timed) &&
                array_push(&tasks->ready, timed) == 0;
    tasks->overflowed = !fits;
    tasks->lost += !fits;
    pthread_mutex_unlock(&tasks->lock);
    if (!fits)
        task_names_release(event->names);
}

static int compare_steps(const void *left, const void *right)
{
    const struct queued_step *a = left;
    const struct queued_step *b = right;
    return a->step.time != b->step.time ? COMPARE(a->step.time, b->step.time)
                                        : COMPARE(a->order, b->order);
}

static void apply_steps(struct dotnet_tasks *tasks, uint64_t until)
{
    array_sort(&tasks->steps, compare_steps);
    size_t kept = 0;
    array_for_each(queued, &tasks->steps) {
        if (queued->step.time > until) {
            tasks->steps.items[kept++] = *queued;
            continue;
        }
        await_chains_apply(&tasks->chains, &queued->step);
        task_frame_release(queued->step.name);
    }
    tasks->steps.count = kept;
}

static void count_lost(struct dotnet_tasks *tasks, uint64_t events)
{
    pthread_mutex_lock(&tasks->lock);
    tasks->lost += events;
    pthread_mutex_unlock(&tasks->lock);
}

static void queue_step(struct dotnet_tasks *tasks, struct await_step step)
{
    size_t most = tasks->options.limit / 4 / sizeof(struct queued_step);
    bool full = tasks->steps.count >= most;
    if (full)
        apply_steps(tasks, tasks->sorted_until);
    /* With no room to put them in order, nothing can be made of them. */
    if (full && tasks->steps.count > most / 2) {
        count_lost(tasks, tasks->steps.count);
        array_for_each(queued, &tasks->steps)
            task_frame_release(queued->step.name);
        tasks->steps.items[0].step =
            (struct await_step){.time = tasks->steps.items[0].step.time, .type = AWAIT_LOST};
        tasks->steps.count = 1;
    }
    if (array_push(&tasks->steps, (struct queued_step){step, tasks->arrived++}) == 0)
        task_frame_hold(step.name);
}

/* The compiler calls the state machine of `Load` `<Load>d__4`. NULL for other kinds of task. */
static struct task_frame *take_name(struct dotnet_tasks *tasks, struct cursor *in)
{
    tasks->name.size = 0;
    nettrace_take_text(in, &tasks->name);
    if (strncmp(buffer_text(&tasks->name), ASYNC_PREFIX, strlen(ASYNC_PREFIX)) != 0)
        return NULL;
    char *name = (char *)tasks->name.data + strlen(ASYNC_PREFIX);
    char *end = *name == '<' ? strrchr(name, '>') : NULL;
    if (end)
        *end = 0;
    return task_frames_get(&tasks->frames, NULL, name + (end != NULL), "", 0);
}

static uint32_t our_thread(struct dotnet_tasks *tasks, uint32_t own)
{
    if (own == tasks->last_own_tid && tasks->last_tid)
        return tasks->last_tid;
    uint32_t tid = namespaces_thread(&tasks->namespaces, own);
    if (!tid && tasks->may_refresh) {
        tasks->may_refresh = false;
        namespaces_refresh(&tasks->namespaces);
        tid = namespaces_thread(&tasks->namespaces, own);
    }
    tasks->last_own_tid = own;
    tasks->last_tid = tid;
    return tid ? tid : own | TASK_UNKNOWN_THREAD;
}

/* Returns false for an event that does not matter. */
static bool decode(struct dotnet_tasks *tasks, const struct nettrace_event *event,
                   struct await_step *step)
{
    struct cursor in = event->payload;
    cursor_take(&in, event->id == WAIT_BEGIN ? 8 : 0);
    step->id = (uint32_t)cursor_fixed(&in, 4);
    switch (event->id) {
    case WAIT_BEGIN:
        step->type = AWAIT_WAITS;
        step->awaited = step->id;
        cursor_take(&in, 4);
        step->id = (uint32_t)cursor_fixed(&in, 4);
        return step->id != 0;
    case OPERATION_BEGIN:
        step->type = AWAIT_CALLED;
        step->name = take_name(tasks, &in);
        return step->name != NULL;
    case OPERATION_END: {
        uint64_t status = cursor_fixed(&in, 4);
        step->type = AWAIT_RETURNED;
        step->outcome = status == STATUS_ERROR       ? TASK_FAILED
                        : status == STATUS_CANCELLED ? TASK_CANCELLED
                                                     : TASK_DONE;
        return true;
    }
    case WORK_BEGIN:
        step->type = AWAIT_ENTERED;
        return cursor_fixed(&in, 4) == WORK_IS_EXECUTION;
    case WORK_END:
        step->type = AWAIT_LEFT;
        return step->id == WORK_IS_EXECUTION;
    default:
        return false;
    }
}

static void take_event(void *context, const struct nettrace_event *event)
{
    struct dotnet_tasks *tasks = context;
    struct await_step step = {.time =
                                  MIN(event->time - tasks->namespaces.clock_offset, clock_now()),
                              .tid = our_thread(tasks, (uint32_t)event->thread)};
    tasks->latest = MAX(tasks->latest, step.time);
    if (event->is_sorted)
        tasks->sorted_until = MAX(tasks->sorted_until, step.time);
    if (event->lost_before) {
        queue_step(tasks, (struct await_step){.time = step.time, .type = AWAIT_LOST});
        count_lost(tasks, event->lost_before);
    }
    if (event->provider == NETTRACE_TASKS && decode(tasks, event, &step))
        queue_step(tasks, step);
}

/* Once the stream has fallen quiet, a batch is whole. */
static void digest(struct dotnet_tasks *tasks, bool quiet)
{
    uint64_t until = quiet ? tasks->latest : tasks->sorted_until;
    uint64_t decided = until - MIN(until, UNDECIDED_NS);
    uint64_t now = clock_now();
    if (quiet)
        decided = MAX(decided, now - MIN(now, GRACE_NS / 2));
    apply_steps(tasks, until);
    await_chains_decide(&tasks->chains, decided);
    if (tasks->frames.bytes > tasks->frames.limit / 2)
        task_frames_sweep(&tasks->frames);
    tasks->may_refresh = true;
    pthread_mutex_lock(&tasks->lock);
    tasks->known_until = MAX(tasks->known_until, MIN(decided, until));
    tasks->bytes = array_bytes(&tasks->ready) + array_bytes(&tasks->steps) + tasks->frames.bytes +
                   await_chains_bytes(&tasks->chains);
    pthread_mutex_unlock(&tasks->lock);
}

static int open_pipe(struct dotnet_tasks *tasks, struct event_pipe *pipe)
{
    struct event_pipe_options options = {.provider = NETTRACE_TASKS_NAME,
                                         .keywords = KEYWORDS,
                                         .buffer_mib = BUFFER_MIB,
                                         .cancel = tasks->cancel,
                                         .take = take_event,
                                         .context = tasks};
    struct pollfd cancel = {tasks->cancel, POLLIN, 0};
    int status = event_pipe_start(pipe, &tasks->process, &options);
    for (int tries = 0; status == -ENOENT && tries < STARTING_TRIES && !tasks->stopping &&
                        poll(&cancel, 1, STARTING_REST_MS) == 0;
         tries++)
        status = event_pipe_start(pipe, &tasks->process, &options);
    return status;
}

static bool is_wanted(const struct dotnet_tasks *tasks)
{
    return !tasks->stopping && process_handle_is_alive(&tasks->process);
}

/* Returns 0 if there was a session, however it ended. */
static int follow_session(struct dotnet_tasks *tasks)
{
    CLEANUP(event_pipe_close) struct event_pipe pipe = EVENT_PIPE_EMPTY;
    int status = open_pipe(tasks, &pipe);
    if (status)
        return status;
    for (status = -ETIMEDOUT; status == -ETIMEDOUT && !tasks->stopping;) {
        uint64_t before = pipe.stream.position;
        status = event_pipe_read(&pipe, clock_now() + READING_NS);
        digest(tasks, pipe.stream.position == before && pipe.stream.pending.size == 0);
    }
    if (status == -ETIMEDOUT)
        event_pipe_stop(&pipe);
    apply_steps(tasks, UINT64_MAX);
    await_chains_decide(&tasks->chains, UINT64_MAX);
    /* The session broke off, so what runs now is unknown. */
    if (tasks->latest && is_wanted(tasks))
        await_chains_apply(&tasks->chains,
                           &(struct await_step){.time = tasks->latest, .type = AWAIT_LOST});
    return 0;
}

/* Returns whether the process is still to be listened to. */
static bool rest(const struct dotnet_tasks *tasks, uint64_t duration)
{
    for (uint64_t end = clock_now() + duration; is_wanted(tasks);
         poll(&(struct pollfd){tasks->cancel, POLLIN, 0}, 1, LIVENESS_MS))
        if (clock_now() > end)
            return true;
    return false;
}

static void follow_sessions(struct dotnet_tasks *tasks)
{
    int status = follow_session(tasks);
    if (status && is_wanted(tasks))
        log_warning("cannot read the async tasks of process %d: %s", tasks->options.pid,
                    status == -ENOENT ? ".NET has no diagnostics socket" : strerror(-status));
    for (uint64_t backoff = FIRST_BACKOFF_NS; status == 0 && rest(tasks, backoff);) {
        uint64_t start = clock_now();
        follow_session(tasks);
        backoff = clock_now() - start > MAX_BACKOFF_NS ? FIRST_BACKOFF_NS
                                                       : MIN(backoff * 2, MAX_BACKOFF_NS);
    }
}

static int open_process(struct dotnet_tasks *tasks)
{
    pid_t pid = tasks->options.pid;
    int status = process_handle_init(&tasks->process, tasks->options.procfs, pid);
    if (status)
        return status;
    status = process_handle_open(&tasks->process, pid);
    if (status)
        return status;
    return namespaces_init(&tasks->namespaces, tasks->options.procfs, pid, pid);
}

static void warn_unopened(pid_t pid, int status)
{
    if (status == -EPERM || status == -EACCES)
        log_warning("cannot read the async tasks of process %d; run with sudo, or grant "
                    "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
                    pid);
    else if (status != -ENOENT && status != -ESRCH)
        log_warning("cannot read the async tasks of process %d: %s", pid, strerror(-status));
}

static void run(struct worker_job *job)
{
    struct dotnet_tasks *tasks = tasks_of_job(job);
    int status = open_process(tasks);
    if (status)
        warn_unopened(tasks->options.pid, status);
    else
        follow_sessions(tasks);
    await_chains_deinit(&tasks->chains);
    task_frames_deinit(&tasks->frames);
    array_free(&tasks->steps);
    buffer_deinit(&tasks->name);
    pthread_mutex_lock(&tasks->lock);
    tasks->known_until = UINT64_MAX;
    pthread_mutex_unlock(&tasks->lock);
    namespaces_deinit(&tasks->namespaces);
    process_handle_deinit(&tasks->process);
}

static void end_job(struct worker_job *job)
{
    release(tasks_of_job(job));
}

static int start_job(struct dotnet_tasks *tasks, struct workers *workers, int procfs)
{
    tasks->options.procfs = fcntl(procfs, F_DUPFD_CLOEXEC, 0);
    if (tasks->options.procfs < 0)
        return -errno;
    tasks->cancel = wakeup_create();
    if (tasks->cancel < 0)
        return tasks->cancel;
    tasks->references++;
    int status = workers_start_long(workers, &tasks->job);
    if (status)
        tasks->references--;
    return status;
}

static int start(const struct task_session_options *options, struct task_session **result)
{
    struct dotnet_tasks *tasks = malloc(sizeof(*tasks));
    if (!tasks)
        return -ENOMEM;
    *tasks = (struct dotnet_tasks){
        .session = {&dotnet_tasks_type},
        .job = {.run = run, .release = end_job},
        .references = 1,
        .options = {.procfs = -1, .pid = options->pid, .limit = options->limit},
        .cancel = -1,
        .process = PROCESS_HANDLE_EMPTY,
        .frames.limit = options->limit / 8,
        .chains = {hand_over, tasks, &tasks->frames, options->limit / 4 / BYTES_A_CALL},
        .may_refresh = true,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .known_until = clock_now()};
    int status = start_job(tasks, options->workers, options->procfs);
    if (status) {
        release(tasks);
        return status;
    }
    *result = &tasks->session;
    return 0;
}

static void stop(struct task_session *session)
{
    struct dotnet_tasks *tasks = (struct dotnet_tasks *)session;
    tasks->stopped_at = clock_now();
    tasks->stopping = true;
}

static void destroy(struct task_session *session)
{
    struct dotnet_tasks *tasks = (struct dotnet_tasks *)session;
    tasks->stopping = true;
    wakeup_ring(tasks->cancel);
    release(tasks);
}

static size_t bytes(const struct task_session *session)
{
    return ((const struct dotnet_tasks *)session)->bytes;
}

static uint64_t take(struct task_session *session, const struct task_session_round *round)
{
    struct dotnet_tasks *tasks = (struct dotnet_tasks *)session;
    pthread_mutex_lock(&tasks->lock);
    __typeof__(tasks->ready) ready = tasks->ready;
    uint64_t known_until = tasks->known_until;
    struct task_counts counts = {.lost = tasks->lost};
    bool has_gap = tasks->overflowed;
    tasks->ready = (__typeof__(ready)){0};
    tasks->lost = 0;
    tasks->overflowed = false;
    pthread_mutex_unlock(&tasks->lock);

    uint64_t time = tasks->given_until;
    bool refused = false;
    array_for_each(timed, &ready) {
        bool wanted = !tasks->stopped_at || timed->time < tasks->stopped_at;
        bool given = false;
        if (wanted && !refused)
            given = round->put(round->context, timed->time, &timed->event, false);
        time = given ? MAX(time, timed->time) : time;
        counts.events += given;
        counts.lost += wanted && !given;
        refused |= wanted && !given;
        if (!given)
            task_names_release(timed->event.names);
    }
    array_free(&ready);
    uint32_t pid = (uint32_t)tasks->options.pid;
    time = MAX(time, round->now - MIN(round->now, GRACE_NS));
    /* The model learns of each task again at its next resume. */
    if (has_gap || refused)
        round->put(round->context, time,
                   &(struct task_event){.type = TASK_PROCESS_ENDED, .pid = pid}, true);
    if (counts.events || counts.lost)
        round->put(round->context, time,
                   &(struct task_event){
                       .type = TASK_THREAD_COUNTS, .pid = pid, .tid = pid, .counts = counts},
                   true);

    if (tasks->stopped_at && round->now > tasks->stopped_at + GRACE_NS)
        return UINT64_MAX;
    if (known_until == UINT64_MAX)
        return known_until;
    tasks->given_until =
        MAX(tasks->given_until, MAX(known_until, round->now - MIN(round->now, GRACE_NS)));
    return tasks->given_until;
}

const struct task_session_type dotnet_tasks_type = {start, stop, destroy, take, bytes};
