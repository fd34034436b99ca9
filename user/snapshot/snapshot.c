#include "snapshot/snapshot.h"

#include <errno.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "base/shares.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/syscalls.h"
#include "rundown/rundown.h"
#include "runtimes/extra_formats.h"
#include "snapshot/naming.h"
#include "snapshot/trace.h"
#include "trace/reader.h"

#define MAX_ATTEMPTS 100
#define TASKS_PATIENCE_NS (5 * NS_PER_SECOND)

struct taking {
    struct hold *hold;
    bool no_runtimes;
    struct lister_loan loan;
    struct budget budget;
    struct binary_cache binaries;
    struct workers *workers;
    struct module_cache *modules;
    struct process_facts *facts;
    struct instant instant;
    struct parked_list parked;
    int trace;
};

static void drop_attempt(struct taking *taking)
{
    instant_deinit(&taking->instant);
    process_facts_destroy(TAKE(taking->facts));
}

static void taking_deinit(struct taking *taking)
{
    hold_release_threads(taking->hold);
    drop_attempt(taking);
    parked_deinit(&taking->parked);
    cleanup_close(&taking->trace);
    module_cache_destroy(taking->modules);
    binary_cache_deinit(&taking->binaries);
    workers_destroy(taking->workers);
    lister_loan_deinit(&taking->loan);
}

static int prepare(struct taking *taking, struct lister *lister, struct error *error)
{
    struct procfs_status target;
    bool is_known = procfs_read_status(taking->hold->procfs, taking->hold->pid, &target) == 0;
    int status = lister_loan_init(&taking->loan, lister, is_known ? target.threads : 0, error);
    if (status)
        return status;
    taking->binaries.budget = &taking->budget;
    taking->binaries.limit = share_cap(taking->budget.limit, SHARE_BINARIES);
    taking->binaries.formats = runtime_extra_formats;
    status = workers_create(WORKERS_PATIENCE_NS, &taking->workers);
    if (status == 0)
        status = module_cache_create(taking->hold->procfs, taking->workers, &taking->modules);
    return status ? error_system(error, -ENOMEM, "take the snapshot") : 0;
}

/*
 * Returns -EAGAIN if an exec got in the way. Reading the process first opens its files in good
 * time.
 */
static int attempt(struct taking *taking, struct error *error)
{
    drop_attempt(taking);
    pid_t pid = taking->hold->pid;
    int status = rundown_read_process(taking->hold->procfs, taking->modules, pid, &taking->facts);
    if (status == -ESRCH && !hold_target_is_gone(taking->hold))
        return error_set(error, -EAGAIN,
                         "timeout: process %d is between programs, or ending; try again", pid);
    if (status == -ESRCH)
        return error_set(error, status, "no-such-process: process %d has ended", pid);
    if (status)
        return error_set(
            error, status,
            "cannot read the mappings of process %d: %s; run with sudo, or grant CAP_SYS_PTRACE",
            pid, strerror(-status));
    CLEANUP(runtime_reader_deinit) struct runtime_reader reader = {0};
    if (!taking->no_runtimes)
        runtime_reader_init(&reader, taking->facts);
    status = instant_capture(&taking->instant, taking->loan.kernel, taking->loan.watches,
                             taking->hold, &reader, error);
    if (status)
        return status;
    struct instant *instant = &taking->instant;
    if (*buffer_text(&instant->maps) &&
        rundown_parse_mappings(taking->modules, instant->maps_tid, (char *)instant->maps.data,
                               taking->facts))
        return error_system(error, -ENOMEM, "name the stacks");
    return 0;
}

static char *escaped_copy(const char *text, size_t size)
{
    CLEANUP(buffer_deinit) struct buffer escaped = {0};
    text_put_escaped(&escaped, text, size);
    return strdup(buffer_text(&escaped));
}

static struct snapshot_thread describe_thread(const struct instant_thread *taken)
{
    static const char *const states[] = {
        [RS_THREAD_RUNNING] = "running",
        [RS_THREAD_SLEEPING] = "sleeping",
        [RS_THREAD_UNINTERRUPTIBLE] = "uninterruptible",
        [RS_THREAD_STOPPED] = "stopped",
        [RS_THREAD_TRACED] = "traced",
        [RS_THREAD_ZOMBIE] = "zombie",
    };
    const struct rs_thread *thread = &taken->copy->thread;
    enum rs_thread_state state = thread->state;
    bool interrupted = taken->copy->in_interrupted_call;
    if (taken->held && state == RS_THREAD_TRACED)
        state = interrupted ? RS_THREAD_SLEEPING : RS_THREAD_RUNNING;
    struct snapshot_thread described = {
        .tid = (pid_t)thread->tid,
        .name = escaped_copy(thread->name, strnlen(thread->name, sizeof(thread->name))),
        .state = states[state]};

    bool waits = state == RS_THREAD_SLEEPING || state == RS_THREAD_UNINTERRUPTIBLE ||
                 (interrupted && state != RS_THREAD_RUNNING);
    const char *call = syscall_name(thread->system_call);
    if (waits && call)
        snprintf(described.system_call, sizeof(described.system_call), "%s", call);
    else if (waits && thread->system_call >= 0)
        snprintf(described.system_call, sizeof(described.system_call), "syscall %d",
                 thread->system_call);
    return described;
}

/* What the two innermost user frames say: a mutex (1), something else (-1), or nothing (0). */
static int judge_lock_frames(const struct trace_definitions *definitions, const uint32_t *frames,
                             size_t count)
{
    int verdict = 0;
    for (size_t seen = 0; count-- > 0 && seen < 2;) {
        const struct trace_frame *frame = &definitions->frames.items[frames[count]];
        const char *name =
            trace_definitions_text(definitions, definitions->strings.items[frame->name]);
        if (frame->kind != TRACE_FRAME_NATIVE)
            continue;
        /* glibc's futex wrappers serve every kind of wait, so they say nothing. */
        if (strstr(name, "futex") || strstr(name, "syscall_cancel"))
            continue;
        seen++;
        if (strstr(name, "pthread_mutex") || strstr(name, "mtx_"))
            return 1;
        verdict = *name && !strstr(name, "lll_") ? -1 : verdict;
    }
    return verdict;
}

static struct snapshot_thread *find_holder(struct snapshot *snapshot, const struct instant *instant,
                                           uint32_t own_tid)
{
    for (size_t i = 0; i < instant->threads.count; i++) {
        const struct rs_thread *thread = &instant->threads.items[i].copy->thread;
        if (thread->own_tid == own_tid && thread->state != RS_THREAD_ZOMBIE)
            return &snapshot->threads.items[i];
    }
    return NULL;
}

static void find_mutex(struct snapshot *snapshot, const struct instant *instant, size_t index,
                       const struct trace_definitions *definitions, uint64_t stack)
{
    struct snapshot_thread *thread = &snapshot->threads.items[index];
    const struct mutex_sighting *mutex = &instant->threads.items[index].mutex;
    if (!mutex->address || !*thread->system_call)
        return;
    uint32_t frames[TRACE_MAX_DEPTH];
    size_t count = trace_stack_frames(definitions, stack, frames);
    const struct snapshot_thread *holder = find_holder(snapshot, instant, mutex->owner);
    if (judge_lock_frames(definitions, frames, count) + (holder != NULL) > 0) {
        thread->mutex = mutex->address;
        thread->holder = holder;
        thread->holder_tid = holder ? holder->tid : (pid_t)mutex->owner;
    }
}

static int read_records(struct snapshot *snapshot, const struct instant *instant,
                        struct trace_reader *reader, struct error *error)
{
    CLEANUP(snapshot_naming_deinit)
    struct snapshot_naming naming = {.snapshot = snapshot,
                                     .definitions = trace_reader_definitions(reader)};
    struct trace_record record;
    int status;
    for (size_t index = 0; (status = trace_reader_next(reader, &record, error)) == 1;) {
        if (record.type == TRACE_SNAPSHOT_TASK)
            snapshot_naming_add_task(&naming, &record.snapshot_task);
        if (record.type != TRACE_SAMPLE)
            continue;
        snapshot->threads.items[index].stack = snapshot_naming_stack(&naming, record.sample.stack);
        find_mutex(snapshot, instant, index++, naming.definitions, record.sample.stack);
    }
    if (status == 0 && snapshot_naming_finish(&naming))
        return error_system(error, -ENOMEM, "name the stacks");
    return status;
}

static int read_stacks(struct snapshot *snapshot, const struct taking *taking, struct error *error)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", taking->trace);
    int status = file_load(AT_FDCWD, path, &snapshot->trace);
    struct trace_reader *reader = NULL;
    if (status)
        return error_system(error, status, "name the stacks");
    status = trace_reader_open(path, NULL, &reader, error);
    if (status == 0)
        status = read_records(snapshot, &taking->instant, reader, error);
    trace_reader_close(reader);
    return status;
}

/* Each thread waits for at most one other, so following the holders finds every cycle. */
static int find_deadlocks(struct snapshot *snapshot)
{
    struct snapshot_thread *threads = snapshot->threads.items;
    AUTO_FREE size_t *reached_from = calloc(snapshot->threads.count + 1, sizeof(*reached_from));
    for (size_t start = 1; reached_from && start <= snapshot->threads.count; start++) {
        const struct snapshot_thread *at = &threads[start - 1];
        for (; at && !reached_from[at - threads]; at = at->holder)
            reached_from[at - threads] = start;
        if (!at || reached_from[at - threads] != start)
            continue;
        snapshot->deadlocks++;
        for (; at && !at->deadlock; at = at->holder)
            threads[at - threads].deadlock = snapshot->deadlocks;
    }
    return reached_from ? 0 : -ENOMEM;
}

static int write_trace(const struct snapshot *snapshot, struct taking *taking, struct error *error)
{
    struct snapshot_source source = {taking->hold->procfs, taking->modules,    taking->facts,
                                     &taking->instant,     snapshot,           taking->loan.kernel,
                                     &taking->parked,      taking->no_runtimes};
    taking->trace = file_from_memory(NULL, 0);
    int status = taking->trace;
    if (status >= 0)
        status = snapshot_write_trace(&source, &taking->binaries, taking->trace);
    return status ? error_system(error, status, "name the stacks") : 0;
}

static int describe_instant(struct snapshot *snapshot, const struct taking *taking)
{
    const char *command = taking->facts->command ? taking->facts->command : "";
    snapshot->pid = taking->hold->pid;
    snapshot->exact = taking->instant.exact;
    snapshot->command = escaped_copy(command, strlen(command));
    if (!snapshot->command)
        return -ENOMEM;
    if (array_reserve(&snapshot->threads, taking->instant.threads.count))
        return -ENOMEM;
    array_for_each(taken, &taking->instant.threads) {
        struct snapshot_thread thread = describe_thread(taken);
        if (!thread.name)
            return -ENOMEM;
        snapshot->threads.items[snapshot->threads.count++] = thread;
    }
    return 0;
}

/* Memory is read through a thread. The main one is the likeliest to live on. */
static const struct rs_thread *find_lasting_thread(const struct instant *instant)
{
    const struct rs_thread *found = &instant->threads.items->copy->thread;
    array_for_each(taken, &instant->threads) {
        const struct rs_thread *thread = &taken->copy->thread;
        if (thread->state != RS_THREAD_ZOMBIE &&
            (found->state == RS_THREAD_ZOMBIE || thread->tid == thread->pid))
            found = thread;
    }
    return found;
}

static void list_tasks(struct snapshot *snapshot, struct taking *taking)
{
    snapshot->lists_tasks = true;
    snapshot->memory = taking->budget.limit;
    if (!taking->instant.threads.count)
        return;
    parked_init(&taking->parked, find_lasting_thread(&taking->instant), taking->budget.limit / 2,
                clock_now() + TASKS_PATIENCE_NS);
    if (taking->no_runtimes)
        parked_cut(&taking->parked, "no runtime is asked, because of --no-runtimes");
    else
        parked_ask_runtimes(&taking->parked, taking->facts);
    if (!taking->parked.has_lister)
        parked_cut(&taking->parked, "the process has no runtime whose tasks Ringside can list");
    const char *cut = taking->parked.cut.text;
    CLEANUP(buffer_deinit) struct buffer escaped = {0};
    text_put_escaped(&escaped, cut, strlen(cut));
    const char *text = buffer_text(&escaped);
    error_format(&snapshot->tasks_cut, "%.*s",
                 (int)text_cut_length(text, sizeof(snapshot->tasks_cut.text) - 1), text);
}

int snapshot_take_with(struct snapshot *snapshot, struct hold *hold,
                       const struct snapshot_settings *settings, struct error *error)
{
    *snapshot = (struct snapshot){0};
    CLEANUP(taking_deinit)
    struct taking taking = {.hold = hold,
                            .no_runtimes = settings->no_runtimes,
                            .budget.limit = settings->memory,
                            .trace = -1};
    int status = prepare(&taking, settings->lister, error);
    if (status)
        return status;
    status = -EAGAIN;
    for (int i = 0; status == -EAGAIN && i < MAX_ATTEMPTS; i++) {
        if (i > 0)
            clock_sleep(NS_PER_MS);
        status = attempt(&taking, error);
        snapshot->paused += taking.instant.paused;
    }
    if (status < 0)
        return status;

    if (describe_instant(snapshot, &taking))
        return error_system(error, -ENOMEM, "take the snapshot");
    if (settings->lists_tasks)
        list_tasks(snapshot, &taking);
    status = write_trace(snapshot, &taking, error);
    if (status)
        return status;
    status = read_stacks(snapshot, &taking, error);
    if (status)
        return status;
    if (find_deadlocks(snapshot))
        return error_system(error, -ENOMEM, "take the snapshot");
    return 0;
}

int snapshot_take(struct snapshot *snapshot, pid_t pid, const struct snapshot_settings *settings,
                  struct error *error)
{
    *snapshot = (struct snapshot){0};
    AUTO_CLOSE int procfs = procfs_open(error);
    if (procfs < 0)
        return procfs;
    clock_init(procfs);
    file_raise_limit();
    CLEANUP(hold_deinit) struct hold hold;
    int status = hold_init(&hold, procfs, pid, SNAPSHOT_LEASE_NS, error);
    if (status)
        return status;
    return snapshot_take_with(snapshot, &hold, settings, error);
}

void snapshot_deinit(struct snapshot *snapshot)
{
    array_for_each(thread, &snapshot->threads)
        free(thread->name);
    array_free(&snapshot->threads);
    array_for_each(stack, &snapshot->stacks)
        array_free(&stack->frames);
    array_free(&snapshot->stacks);
    array_for_each(group, &snapshot->task_groups)
        array_free(&group->tasks);
    array_free(&snapshot->task_groups);
    buffer_deinit(&snapshot->texts);
    buffer_deinit(&snapshot->trace);
    free(snapshot->command);
}
