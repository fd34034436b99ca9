#include "support/listener.h"

#include <fcntl.h>

#include "abi/async.h"
#include "async/cycles.h"
#include "async/marker.h"
#include "os/clock.h"

struct async_pool listener_pool = {.limit = 8 * MIB};

/* One pool for all listeners, and the processes for which it may have work. */
static struct workers *workers;
static struct map adopted;

static void stop_workers(void)
{
    workers_destroy(workers);
    map_deinit(&adopted);
}

struct workers *listener_workers(void)
{
    if (!workers)
        require(workers_create(WORKERS_PATIENCE_NS, &workers) == 0 && atexit(stop_workers) == 0);
    return workers;
}

static int open_procfs(void)
{
    struct error error;
    int procfs = procfs_open(&error);
    require(procfs >= 0);
    clock_init(procfs);
    return procfs;
}

int listener_open(pid_t pid)
{
    AUTO_CLOSE int procfs = open_procfs();
    struct buffer maps = {0};
    require(procfs_load(procfs, pid, "maps", &maps) == 0);
    char *text = (char *)buffer_text(&maps);
    int fd = -ENOENT;
    for (struct procfs_mapping mapping; procfs_next_mapping(&text, &mapping);)
        if (async_is_marker(mapping.path))
            fd = async_open_marker(procfs, pid, mapping.start, mapping.end, mapping.inode);
    buffer_deinit(&maps);
    if (fd == -EPERM) {
        print_message("opening a mapped file needs root\n");
        skip();
    }
    require(fd >= 0);
    return fd;
}

static void on_news(void *context, uint64_t time, const struct task_news *news)
{
    struct listener *listener = context;
    assert_true(time == listener->time);
    listener->news[news->type]++;
    listener->last[news->type] = *news;
    if (news->type == TASK_NEWS_ENDED && news->outcome < COUNT_OF(listener->outcomes))
        listener->outcomes[news->outcome]++;
    if (news->type == TASK_NEWS_COUNTS) {
        listener->counts.events += news->counts.events;
        listener->counts.lost += news->counts.lost;
        listener->forgotten += news->forgotten;
    }
}

int listener_adopt(struct listener *listener, int fd, pid_t pid, unsigned groups, bool just_made)
{
    *listener = (struct listener){.model = {on_news, listener, 64 * MIB}, .quota = SIZE_MAX};
    AUTO_CLOSE int procfs = open_procfs();
    struct async_buffers_options options = {.fd = fd,
                                            .workers = listener_workers(),
                                            .groups = groups,
                                            .just_made = just_made,
                                            .names_limit = 4 * MIB,
                                            .pool = &listener_pool};
    require(namespaces_init(&options.namespaces, procfs, getpid(), getpid()) == 0);
    options.namespaces.pid = pid;
    require(map_put(&adopted, (uint64_t)pid, true) == 0);
    return async_buffers_create(&options, &listener->buffers);
}

void listener_attach(struct listener *listener, pid_t pid)
{
    /* Each of the two clocks in turn. */
    static unsigned count;
    unsigned groups = RS_ASYNC_ALL | (count++ / 2 % 2 && cycles_are_steady() ? RS_ASYNC_CYCLES : 0);
    require(listener_adopt(listener, listener_open(pid), pid, groups, false) == 0);
}

void listener_detach(struct listener *listener)
{
    listener_apply_until(listener, UINT64_MAX);
    async_buffers_destroy(listener->buffers);
    listener_wait_for_reclaim();
    task_model_deinit(&listener->model);
    assert_int_equal(listener->model.bytes, 0);
    array_free(&listener->queue);
    buffer_deinit(&listener->text);
    *listener = (struct listener){0};
}

static void free_job(struct worker_job *job)
{
    free(job);
}

struct marker_job {
    struct worker_job job;
    atomic_bool *has_run;
};

static void set_flag(struct worker_job *job)
{
    *((struct marker_job *)job)->has_run = true;
}

void listener_await_jobs(pid_t pid)
{
    atomic_bool has_run = false;
    struct marker_job *last = malloc(sizeof(*last));
    require(last);
    *last = (struct marker_job){
        {.key = workers_process_key(pid), .run = set_flag, .release = free_job}, &has_run};
    require(workers_submit(listener_workers(), &last->job) == 0);
    for (int tries = 0; !has_run; tries++) {
        require(tries < 200000);
        clock_sleep(NS_PER_MS / 10);
    }
}

void listener_wait_for_reclaim(void)
{
    map_for_each(entry, &adopted)
        listener_await_jobs((pid_t)entry->key);
}

static bool on_event(void *context, uint64_t time, const struct task_event *event, bool vital)
{
    struct listener *listener = context;
    (void)vital;
    require(array_push(&listener->queue, (struct heard){time, listener->queue.count, *event}) == 0);
    return true;
}

static int compare_heard(const void *first, const void *second)
{
    const struct heard *a = first;
    const struct heard *b = second;
    return a->time != b->time ? COMPARE(a->time, b->time) : COMPARE(a->order, b->order);
}

void listener_read(struct listener *listener)
{
    listener_apply_until(listener, UINT64_MAX);
    listener->queue.count = listener->applied = 0;
    struct async_round round = {
        on_event,        listener,         clock_now() + listener->skew,
        listener->quota, .accounts = true, .watermark = listener->watermark};
    async_buffers_read(listener->buffers, &round);
    array_sort(&listener->queue, compare_heard);
}

void listener_apply_until(struct listener *listener, uint64_t time)
{
    for (; listener->applied < listener->queue.count; listener->applied++) {
        const struct heard *next = &listener->queue.items[listener->applied];
        if (next->time > time)
            break;
        listener->time = MAX(listener->time, next->time);
        task_model_apply(&listener->model, listener->time, &next->event);
    }
}

void listener_catch_up(struct listener *listener)
{
    listener_read(listener);
    listener_apply_until(listener, UINT64_MAX);
}

static void put_stack(struct buffer *out, const struct task_frame *frame)
{
    if (frame->caller) {
        put_stack(out, frame->caller);
        buffer_put_text(out, ";");
    }
    buffer_put_text(out, frame->function);
    if (frame->line)
        buffer_printf(out, ":%u", frame->line);
}

const char *listener_describe(struct listener *listener, pid_t pid, pid_t tid)
{
    struct task_view view = task_model_thread(&listener->model, (uint32_t)pid, (uint32_t)tid);
    listener->text.size = 0;
    if (view.names.stack)
        put_stack(&listener->text, view.names.stack);
    if (view.names.labels)
        buffer_printf(&listener->text, " [%.*s]", (int)view.names.labels->size,
                      view.names.labels->text);
    return buffer_text(&listener->text);
}

static void count_task(void *count, const struct task_view *view)
{
    *(size_t *)count += view->task != 0;
}

size_t listener_count_tasks(const struct listener *listener, pid_t pid)
{
    size_t count = 0;
    task_model_visit(&listener->model, (uint32_t)pid, count_task, &count);
    return count;
}
