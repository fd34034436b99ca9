/* libringside, through the recorder's own reader. `scripts/test unit` also runs this under TSan. */
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "abi/async.h"
#include "os/clock.h"
#include "ringside/async.h"
#include "support/listener.h"

static struct listener listener;

struct job {
    struct ringside_task task;
    struct ringside_frame frame;
};

static void create(struct job *job, const char *name)
{
    ringside_frame_init(&job->frame, NULL, name);
    ringside_task_create(&job->task, name, &job->frame);
}

static void start(struct job *job, const char *name)
{
    create(job, name);
    ringside_task_resume(&job->task, &job->frame, NULL);
}

/* Two events for each turn. The job runs before and after. */
static void spin(struct job *job, size_t turns)
{
    for (size_t i = 0; i < turns; i++) {
        ringside_task_suspend(&job->task, &job->frame);
        ringside_task_resume(&job->task, &job->frame, NULL);
    }
}

static const char *mine(void)
{
    listener_catch_up(&listener);
    return listener_describe(&listener, getpid(), gettid());
}

static void attach(void)
{
    create(&(struct job){0}, "makes the shared memory");
    listener_attach(&listener, getpid());
}

static int detach(void **state)
{
    (void)state;
    ringside_thread_label(NULL, 0);
    listener_detach(&listener);
    return 0;
}

static size_t resident(void)
{
    AUTO_CLOSE int fd = listener_open(getpid());
    struct stat status;
    require(fstat(fd, &status) == 0);
    return (size_t)status.st_blocks * 512;
}

/* Memory is given back by another thread. */
static void expect_resident_below(size_t size)
{
    for (int tries = 0; tries < 2000 && resident() >= size; tries++)
        clock_sleep(10 * NS_PER_MS);
    assert_true(resident() < size);
}

static void without_a_recorder_nothing_is_written(void **state)
{
    (void)state;
    struct job job;
    errno = EXDEV;
    start(&job, "serve");
    spin(&job, 100000);
    assert_int_equal(errno, EXDEV);
    assert_false(ringside_enabled());
    assert_true(resident() < 64 * KIB);
}

static void a_stack_follows_calls_returns_and_exceptions(void **state)
{
    (void)state;
    attach();
    struct job job;
    struct ringside_frame handle;
    struct ringside_frame query;
    errno = EXDEV;
    start(&job, "serve");
    assert_int_equal(errno, EXDEV);
    assert_string_equal(mine(), "serve");
    ringside_frame_await(&job.frame, "a.c", 10);
    ringside_frame_init(&handle, &job.frame, "handle");
    ringside_frame_enter(&job.task, &handle, NULL);
    ringside_frame_init(&query, &handle, "query");
    ringside_frame_enter(&job.task, &query, NULL);
    assert_string_equal(mine(), "serve:10;handle;query");
    ringside_frame_leave(&job.task, &query);
    assert_string_equal(mine(), "serve:10;handle");
    ringside_frame_resume(&job.task, &query, NULL);
    ringside_task_suspend(&job.task, &query);
    assert_string_equal(mine(), "");
    ringside_task_resume(&job.task, &query, NULL);
    assert_string_equal(mine(), "serve:10;handle;query");
    ringside_frame_unwind(&job.task, &handle);
    assert_string_equal(mine(), "serve:10");

    struct job child;
    create(&child, "child");
    ringside_task_complete(&job.task, RINGSIDE_FAILED);
    assert_string_equal(mine(), "");
    assert_int_equal(listener.last[TASK_NEWS_CREATED].parent, listener.last[TASK_NEWS_ENDED].task);
    assert_int_equal(listener.outcomes[TASK_FAILED], 1);
    assert_int_equal(listener.counts.events, 11);
    assert_int_equal(listener.counts.lost, 0);
}

static void a_stack_past_255_frames_says_so(void **state)
{
    (void)state;
    attach();
    struct job job;
    struct ringside_frame frames[300];
    start(&job, "f");
    for (size_t i = 0; i < COUNT_OF(frames); i++) {
        ringside_frame_init(&frames[i], i ? &frames[i - 1] : &job.frame, "g");
        ringside_frame_enter(&job.task, &frames[i], NULL);
    }
    ringside_task_suspend(&job.task, &frames[299]);
    start(&(struct job){0}, "other");
    ringside_task_resume(&job.task, &frames[299], NULL);
    assert_string_equal(mine() + 2 * 254, "g;[truncated]");
    ringside_frame_unwind(&job.task, &frames[254]);
    assert_string_equal(mine() + 2 * 254, "g");
}

static void labels_are_joined_cleaned_and_bounded(void **state)
{
    (void)state;
    attach();
    char long_value[600] = {0};
    memset(long_value, 'x', sizeof(long_value) - 1);
    struct ringside_label of_thread[] = {{"pool", "io"}, {"route", "none"}};
    struct ringside_label of_task[] = {{"route", "/a=b"}, {"big", long_value}, {"a=b", "c\nd"}};
    struct job job;
    ringside_thread_label(of_thread, 2);
    assert_string_equal(mine(), " [pool=io\nroute=none]");
    start(&job, "serve");
    ringside_task_label(&job.task, of_task, 3);
    assert_string_equal(mine(), "serve [route=/a=b\na_b=c_d\npool=io]");

    listener_detach(&listener);
    attach();
    assert_string_equal(mine(), "");
    spin(&job, 1);
    assert_string_equal(mine(), "serve [route=/a=b\na_b=c_d\npool=io]");
}

static void the_recorder_switches_groups(void **state)
{
    (void)state;
    create(&(struct job){0}, "first");
    assert_int_equal(
        listener_adopt(&listener, listener_open(getpid()), getpid(), RS_ASYNC_TASKS, false), 0);
    struct job job;
    struct ringside_frame inner;
    struct ringside_label label = {"a", "b"};
    start(&job, "serve");
    ringside_task_label(&job.task, &label, 1);
    ringside_frame_init(&inner, &job.frame, "inner");
    ringside_frame_enter(&job.task, &inner, NULL);
    assert_string_equal(mine(), "serve");
    assert_int_equal(listener.counts.events, 2);

    struct listener second;
    assert_int_equal(
        listener_adopt(&second, listener_open(getpid()), getpid(), RS_ASYNC_ALL, false), -EBUSY);
    listener_detach(&listener);
    assert_false(ringside_enabled());
}

static void a_full_ring_gives_no_stack_rather_than_an_old_one(void **state)
{
    (void)state;
    attach();
    struct job job;
    struct job parked;
    create(&parked, "parked");
    start(&job, "serve");
    spin(&job, 300000);
    assert_string_equal(mine(), "");
    assert_int_equal(listener_count_tasks(&listener, getpid()), 0);
    assert_true(listener.counts.lost > 0);
    assert_int_equal(listener.counts.events + listener.counts.lost, 600003);

    ringside_frame_resume(&job.task, &job.frame, NULL);
    assert_string_equal(mine(), "serve");
}

static void a_dead_recorder_is_given_up(void **state)
{
    (void)state;
    attach();
    struct job job;
    start(&job, "serve");
    spin(&job, 300000);
    for (int waits = 0; ringside_enabled(); waits++) {
        require(waits < 100);
        clock_sleep(100 * NS_PER_MS);
        spin(&job, 1000);
    }
    /* It had only been stopped. */
    assert_string_equal(mine(), "");
    spin(&job, 1);
    assert_string_equal(mine(), "serve");
}

static void an_idle_ring_is_reclaimed_and_works_again(void **state)
{
    (void)state;
    attach();
    struct job job;
    start(&job, "serve");
    for (int lap = 0; lap < 5; lap++) {
        spin(&job, 40000);
        listener_catch_up(&listener);
    }
    assert_true(resident() > RS_ASYNC_RING_SIZE / 8 * 7);
    listener.skew = 2 * NS_PER_SECOND;
    listener_catch_up(&listener);
    expect_resident_below(256 * KIB);
    listener_wait_for_reclaim();
    spin(&job, 40000);
    assert_string_equal(mine(), "serve");
    assert_int_equal(listener.counts.events, 480002);
    assert_int_equal(listener.counts.lost, 0);
}

static void many_tasks_can_wait(void **state)
{
    (void)state;
    attach();
    const size_t count = 100000;
    AUTO_FREE struct job *jobs = calloc(count, sizeof(*jobs));
    require(jobs);
    for (size_t i = 0; i < count; i++) {
        create(&jobs[i], "parked");
        if (i % 50000 == 0)
            listener_catch_up(&listener);
    }
    listener_catch_up(&listener);
    assert_int_equal(listener_count_tasks(&listener, getpid()), count);
    for (size_t i = 0; i < count; i++)
        ringside_task_complete(&jobs[i].task, RINGSIDE_CANCELLED);
    listener_catch_up(&listener);
    assert_int_equal(listener.outcomes[TASK_CANCELLED], count);
    assert_int_equal(listener.model.bytes, 0);
}

#define MOVERS 4
#define TURNS 5000

struct relay {
    pthread_mutex_t lock;
    struct job jobs[8];
    atomic_int finished;
};

static void *move_tasks(void *argument)
{
    static const char *const names[] = {"a", "b", "c", "d", "e", "f", "g"};
    struct relay *relay = argument;
    for (uint32_t turn = 0; turn < TURNS; turn++) {
        /* Outside the lock, and at sites that other threads are defining too. */
        struct job own;
        start(&own, names[turn % COUNT_OF(names)]);
        ringside_frame_await(&own.frame, "relay.c", turn % 200 + 1);
        ringside_task_suspend(&own.task, &own.frame);
        ringside_task_complete(&own.task, RINGSIDE_DONE);

        struct job *job = &relay->jobs[turn % COUNT_OF(relay->jobs)];
        pthread_mutex_lock(&relay->lock);
        ringside_task_resume(&job->task, &job->frame, NULL);
        ringside_task_suspend(&job->task, &job->frame);
        pthread_mutex_unlock(&relay->lock);
    }
    relay->finished++;
    return NULL;
}

static void threads_write_while_they_are_read(void **state)
{
    (void)state;
    attach();
    struct relay relay = {.lock = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < COUNT_OF(relay.jobs); i++)
        create(&relay.jobs[i], "shared");
    pthread_t threads[MOVERS];
    for (size_t i = 0; i < MOVERS; i++)
        require(pthread_create(&threads[i], NULL, move_tasks, &relay) == 0);
    while (relay.finished < MOVERS) {
        listener_catch_up(&listener);
        clock_sleep(NS_PER_MS);
    }
    for (size_t i = 0; i < MOVERS; i++)
        pthread_join(threads[i], NULL);
    listener_catch_up(&listener);
    assert_int_equal(listener.counts.events, COUNT_OF(relay.jobs) + MOVERS * TURNS * 6);
    assert_int_equal(listener.counts.lost, 0);
    assert_int_equal(listener.outcomes[TASK_DONE], MOVERS * TURNS);
    expect_resident_below(512 * KIB);
}

static void *one_task(void *unused)
{
    start(&(struct job){0}, "brief");
    return unused;
}

static void run_threads(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        pthread_t thread;
        require(pthread_create(&thread, NULL, one_task, NULL) == 0);
        pthread_join(thread, NULL);
    }
}

static void the_slots_of_dead_threads_are_used_again(void **state)
{
    (void)state;
    attach();
    listener_catch_up(&listener);
    listener_wait_for_reclaim();
    create(&(struct job){0}, "takes a slot");
    run_threads(RS_ASYNC_SLOTS + 9);
    listener_catch_up(&listener);
    assert_int_equal(listener.counts.events, 1 + 2 * (RS_ASYNC_SLOTS - 1));
    assert_int_equal(listener.counts.lost, 2 * 10);
    listener_wait_for_reclaim();
    run_threads(10);
    listener_catch_up(&listener);
    assert_int_equal(listener.counts.lost, 2 * 10);
    assert_int_equal(listener.counts.events, 1 + 2 * (RS_ASYNC_SLOTS - 1 + 10));
}

struct worker {
    pid_t tid;
    uint64_t worked_at;
};

static void *label_and_work(void *argument)
{
    static const struct ringside_label label = {"pool", "io"};
    ringside_thread_label(&label, 1);
    clock_sleep(5 * NS_PER_MS);
    *(struct worker *)argument = (struct worker){gettid(), clock_now()};
    return NULL;
}

static void a_thread_keeps_its_labels_from_its_last_hook_to_its_end(void **state)
{
    (void)state;
    attach();
    struct worker worker;
    pthread_t thread;
    require(pthread_create(&thread, NULL, label_and_work, &worker) == 0);
    pthread_join(thread, NULL);
    listener_read(&listener);
    listener_apply_until(&listener, worker.worked_at - 1);
    assert_string_equal(listener_describe(&listener, getpid(), worker.tid), " [pool=io]");
    listener_apply_until(&listener, UINT64_MAX);
    assert_string_equal(listener_describe(&listener, getpid(), worker.tid), "");
}

static void labels_count_against_the_quota(void **state)
{
    (void)state;
    attach();
    char value[500] = {0};
    memset(value, 'x', sizeof(value) - 1);
    struct ringside_label label = {"trace", value};
    struct job job;
    start(&job, "serve");
    ringside_task_label(&job.task, &label, 1);
    spin(&job, 1000);
    listener.quota = 1000;
    listener_read(&listener);
    size_t bytes = 0;
    array_for_each(heard, &listener.queue)
        bytes += sizeof(heard->event) + task_labels_size(heard->event.names.labels);
    assert_in_range(bytes, 950 * sizeof(struct task_event), 1050 * sizeof(struct task_event));
    listener_apply_until(&listener, UINT64_MAX);
    assert_int_equal(listener.counts.events + listener.counts.lost, 2003);
}

static void a_forked_child_has_its_own_buffers_which_outlive_a_crash(void **state)
{
    (void)state;
    attach();
    struct job job;
    start(&job, "inherited");
    pid_t child = fork();
    require(child >= 0);
    if (child == 0) {
        struct ringside_frame last;
        spin(&job, 10);
        raise(SIGSTOP);
        ringside_frame_init(&last, &job.frame, "last_words");
        ringside_frame_enter(&job.task, &last, NULL);
        raise(SIGKILL);
    }
    require(waitpid(child, NULL, WUNTRACED) == child);
    struct listener other;
    assert_int_equal(listener_adopt(&other, listener_open(child), child, RS_ASYNC_ALL, true), 0);
    kill(child, SIGCONT);
    require(waitpid(child, NULL, 0) == child);
    listener_catch_up(&other);
    assert_string_equal(listener_describe(&other, child, child), "inherited;last_words");
    assert_int_equal(other.counts.events, 20 + 1 + 2 /* replays */);
    listener_detach(&other);
    assert_string_equal(mine(), "inherited");
    assert_int_equal(listener.counts.events, 2);
}

static void hooks_do_nothing_where_the_memory_cannot_be_had(void **state)
{
    (void)state;
    const int limits[] = {RLIMIT_FSIZE, RLIMIT_NOFILE};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        pid_t child = fork();
        require(child >= 0);
        if (child == 0) {
            setenv(RS_ASYNC_EARLY_VARIABLE, "1", 1);
            setrlimit(limits[i], &(struct rlimit){0});
            struct job job;
            errno = EXDEV;
            start(&job, "serve");
            spin(&job, 10);
            _exit(errno != EXDEV || ringside_enabled());
        }
        int status;
        require(waitpid(child, &status, 0) == child);
        assert_int_equal(status, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_a_recorder_nothing_is_written),
        cmocka_unit_test_teardown(a_stack_follows_calls_returns_and_exceptions, detach),
        cmocka_unit_test_teardown(a_stack_past_255_frames_says_so, detach),
        cmocka_unit_test_teardown(labels_are_joined_cleaned_and_bounded, detach),
        cmocka_unit_test_teardown(the_recorder_switches_groups, detach),
        cmocka_unit_test_teardown(a_full_ring_gives_no_stack_rather_than_an_old_one, detach),
        cmocka_unit_test_teardown(a_dead_recorder_is_given_up, detach),
        cmocka_unit_test_teardown(an_idle_ring_is_reclaimed_and_works_again, detach),
        cmocka_unit_test_teardown(many_tasks_can_wait, detach),
        cmocka_unit_test_teardown(threads_write_while_they_are_read, detach),
        cmocka_unit_test_teardown(the_slots_of_dead_threads_are_used_again, detach),
        cmocka_unit_test_teardown(a_thread_keeps_its_labels_from_its_last_hook_to_its_end, detach),
        cmocka_unit_test_teardown(labels_count_against_the_quota, detach),
        cmocka_unit_test_teardown(a_forked_child_has_its_own_buffers_which_outlive_a_crash, detach),
        cmocka_unit_test(hooks_do_nothing_where_the_memory_cannot_be_had),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
