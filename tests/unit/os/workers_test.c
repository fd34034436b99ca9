#include "os/workers.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "os/clock.h"
#include "support/test.h"

#define LONG_NS (60 * NS_PER_SECOND)
#define SHORT_NS (200 * NS_PER_MS)

static struct workers *workers;
static sem_t gate;

struct job {
    struct worker_job base;
    void (*act)(struct job *job); /* may be NULL */
    struct job *other;
    uint64_t duration;
    unsigned *runs;
    unsigned place;
    pid_t pid;
    pid_t tid;
    bool result;
    sem_t released;
};

static void run(struct worker_job *base)
{
    struct job *job = (struct job *)base;
    job->pid = getpid();
    job->tid = gettid();
    if (job->act)
        job->act(job);
    if (job->runs)
        job->place = (*job->runs)++;
}

static void release(struct worker_job *base)
{
    sem_post(&((struct job *)base)->released);
}

static struct worker_job *prepare(struct job *job, uint64_t key)
{
    job->base.key = key;
    job->base.run = run;
    job->base.release = release;
    sem_init(&job->released, 0, 0);
    return &job->base;
}

static void submit(struct job *job, uint64_t key)
{
    assert_int_equal(workers_submit(workers, prepare(job, key)), 0);
}

static void start(uint64_t patience)
{
    sem_init(&gate, 0, 0);
    require(workers_create(patience, &workers) == 0);
}

static void await_releases(struct job *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sem_wait(&jobs[i].released);
}

static void hang(struct job *job __attribute__((unused)))
{
    sem_wait(&gate);
}

static void block(struct job *job)
{
    clock_sleep(job->duration);
}

static void compute(struct job *job)
{
    for (uint64_t end = clock_now() + job->duration; clock_now() < end;)
        continue;
}

static void await_other(struct job *job)
{
    job->result = workers_submit(workers, &job->other->base) == 0 &&
                  workers_await(workers, &job->other->base);
}

static void hang_then_await_other(struct job *job)
{
    hang(job);
    await_other(job);
}

static void a_job_that_hangs_holds_up_only_its_own_key(void **state)
{
    (void)state;
    start(LONG_NS);
    unsigned runs[2] = {0};
    struct job jobs[100];
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        jobs[i] = (struct job){.act = i == 0 ? hang : NULL, .runs = &runs[i % 2]};
        submit(&jobs[i], i % 2);
    }
    assert_true(workers_await(workers, &jobs[99].base));
    assert_true(runs[0] == 0 && runs[1] == 50);
    assert_int_equal(workers_status(workers, &jobs[0].base), -EINPROGRESS);
    sem_post(&gate);
    workers_destroy(workers);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        assert_true(jobs[i].place == i / 2 && sem_trywait(&jobs[i].released) == 0);
}

static void a_stuck_worker_is_left_behind_and_still_finishes(void **state)
{
    (void)state;
    start(SHORT_NS);
    struct job jobs[2] = {{.act = hang}};
    submit(&jobs[0], 7);
    submit(&jobs[1], 7);
    assert_false(workers_await(workers, &jobs[1].base));
    pid_t pid = workers_pid(workers);
    workers_destroy(workers);
    sem_post(&gate);
    await_releases(jobs, 2);
    while (kill(pid, 0) == 0)
        clock_sleep(NS_PER_MS);
}

static void stalls_are_listed_while_they_last(void **state)
{
    (void)state;
    start(SHORT_NS);
    uint64_t device = workers_device_key(makedev(8, 1));
    struct job jobs[4] = {{.base.what = "/mnt/file", .act = hang}, {.act = hang}, {.act = hang}};
    uint64_t keys[] = {device, workers_process_key(42), workers_device_key(makedev(0, 9))};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        submit(&jobs[i], keys[i]);
        assert_false(workers_await(workers, &jobs[i].base));
    }
    submit(&jobs[3], device);
    assert_int_equal(workers_status(workers, &jobs[3].base), -ETIMEDOUT);
    assert_true(workers_is_stalled(workers, device));

    struct worker_stall stalls[3];
    assert_int_equal(workers_list_stalls(workers, NULL, 0), 3);
    assert_int_equal(workers_list_stalls(workers, stalls, 1), 3);
    assert_string_equal(stalls[0].what, "/mnt/file");
    assert_int_equal(workers_list_stalls(workers, stalls, 3), 3);
    assert_string_equal(stalls[1].what, "process 42");
    assert_string_equal(stalls[2].what, "device 0:9");
    assert_true(stalls[2].duration >= SHORT_NS && stalls[0].duration >= 3 * SHORT_NS);

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        sem_post(&gate);
    await_releases(jobs, 4);
    while (workers_list_stalls(workers, NULL, 0))
        clock_sleep(NS_PER_MS);
    struct job later = {.act = compute, .duration = 20 * NS_PER_MS};
    submit(&later, device);
    assert_true(workers_await(workers, &later.base));
    workers_destroy(workers);
}

static void computing_is_no_stall(void **state)
{
    (void)state;
    start(SHORT_NS);
    struct job job = {.act = compute, .duration = 3 * SHORT_NS};
    submit(&job, 2);
    assert_true(workers_await(workers, &job.base));
    assert_true(workers_cpu_ns(workers) > 0);
    workers_destroy(workers);
}

static void many_brief_waits_are_all_awaited(void **state)
{
    (void)state;
    start(SHORT_NS);
    static struct job jobs[500];
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        jobs[i] = (struct job){.act = block, .duration = SHORT_NS / 200};
        submit(&jobs[i], 2);
    }
    assert_true(workers_await(workers, &jobs[COUNT_OF(jobs) - 1].base));
    workers_destroy(workers);
}

static void a_slow_key_is_given_up_on_though_no_job_stalls(void **state)
{
    (void)state;
    start(SHORT_NS);
    struct job jobs[16];
    unsigned awaited = 0;
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        jobs[i] = (struct job){.act = block, .duration = SHORT_NS / 4};
        submit(&jobs[i], 2);
        awaited += workers_await(workers, &jobs[i].base);
        assert_false(workers_is_stalled(workers, 2));
    }
    assert_in_range(awaited, 3, COUNT_OF(jobs) - 1);
    await_releases(jobs, COUNT_OF(jobs));
    workers_destroy(workers);
}

#define RATIONED_JOBS 100

/* Each job has its own key, so that none becomes slow. */
static void *await_each_within_a_ration(void *argument)
{
    struct job *jobs = argument;
    workers_ration_waits();
    for (size_t i = 0; i < RATIONED_JOBS; i++) {
        jobs[i] = (struct job){.act = block, .duration = SHORT_NS / 4};
        if (workers_submit(workers, prepare(&jobs[i], workers_process_key((pid_t)i + 1))) == 0)
            jobs[i].result = workers_await(workers, &jobs[i].base);
    }
    return NULL;
}

static void many_keys_together_hold_a_rationed_thread_only_so_long(void **state)
{
    (void)state;
    start(SHORT_NS);
    static struct job jobs[RATIONED_JOBS];
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, await_each_within_a_ration, jobs), 0);
    pthread_join(thread, NULL);
    await_releases(jobs, RATIONED_JOBS);
    unsigned awaited = 0;
    for (size_t i = 0; i < RATIONED_JOBS; i++)
        awaited += jobs[i].result;
    assert_true(jobs[0].result);
    assert_in_range(awaited, 4, RATIONED_JOBS * 3 / 4);
    workers_destroy(workers);
}

static void stuck_processes_leave_threads_for_the_others(void **state)
{
    (void)state;
    start(LONG_NS);
    static struct job jobs[62];
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        jobs[i] = (struct job){.act = i < 60 ? hang : NULL};
        submit(&jobs[i], i < 61 ? workers_process_key((pid_t)i) : workers_device_key(1));
    }
    assert_true(workers_await(workers, &jobs[60].base) && workers_await(workers, &jobs[61].base));
    for (size_t i = 0; i < 60; i++)
        sem_post(&gate);
    workers_destroy(workers);
}

static void a_queue_is_bounded_but_takes_every_close(void **state)
{
    (void)state;
    start(LONG_NS);
    static struct job jobs[5000] = {{.act = hang}};
    size_t count = 0;
    while (count < COUNT_OF(jobs) && workers_submit(workers, prepare(&jobs[count], 2)) == 0)
        count++;
    require(count < COUNT_OF(jobs));
    int ends[2];
    require(pipe(ends) == 0);
    workers_close(workers, 2, "pipe", ends[1]);
    struct pollfd reader = {.fd = ends[0], .events = POLLIN};
    assert_int_equal(poll(&reader, 1, 20), 0);
    sem_post(&gate);
    assert_int_equal(poll(&reader, 1, -1), 1);
    close(ends[0]);
    workers_destroy(workers);
}

static void jobs_that_await_each_others_keys_do_not_deadlock(void **state)
{
    (void)state;
    start(LONG_NS);
    struct job inner[3] = {0};
    struct job outer[3] = {{.act = hang_then_await_other, .other = &inner[0]},
                           {.act = hang_then_await_other, .other = &inner[1]},
                           {.act = await_other, .other = &inner[2]}};
    prepare(&inner[0], 4);
    prepare(&inner[1], 2);
    prepare(&inner[2], 6);
    for (size_t i = 0; i < COUNT_OF(outer); i++)
        submit(&outer[i], 2 + 2 * i);
    assert_true(workers_await(workers, &outer[2].base));
    sem_post(&gate);
    sem_post(&gate);
    for (size_t i = 0; i < COUNT_OF(outer); i++)
        assert_true(workers_await(workers, &outer[i].base) && outer[i].result);
    workers_destroy(workers);
}

static void awaiting_a_stalled_key_stalls_no_other(void **state)
{
    (void)state;
    start(SHORT_NS);
    struct job jobs[2] = {{.act = hang}, {.act = await_other, .other = &jobs[0]}};
    prepare(&jobs[0], 2);
    submit(&jobs[1], 3);
    assert_true(workers_await(workers, &jobs[1].base) && !jobs[1].result);
    sem_post(&gate);
    await_releases(jobs, 2);
    workers_destroy(workers);
}

static void hand_on_to_hang(struct job *job)
{
    job->act = hang;
    workers_hand_on(&job->base, 2);
}

static void a_job_that_is_handed_on_frees_its_first_key(void **state)
{
    (void)state;
    start(SHORT_NS);
    unsigned runs = 0;
    struct job jobs[2] = {{.act = hand_on_to_hang, .runs = &runs}};
    submit(&jobs[0], 3);
    submit(&jobs[1], 3);
    assert_false(workers_await(workers, &jobs[0].base));
    assert_true(workers_await(workers, &jobs[1].base));
    assert_true(workers_is_stalled(workers, 2) && !workers_is_stalled(workers, 3));
    sem_post(&gate);
    await_releases(jobs, 2);
    assert_int_equal(runs, 2);
    workers_destroy(workers);
}

static void a_long_job_is_no_stall_and_holds_up_nothing(void **state)
{
    (void)state;
    start(SHORT_NS);
    struct job jobs[2] = {{.act = hang}};
    assert_int_equal(workers_start_long(workers, prepare(&jobs[0], 3)), 0);
    assert_false(workers_await(workers, &jobs[0].base));
    submit(&jobs[1], 3);
    assert_true(workers_await(workers, &jobs[1].base));
    assert_int_equal(workers_status(workers, &jobs[0].base), -EINPROGRESS);
    assert_int_equal(workers_list_stalls(workers, NULL, 0), 0);
    sem_post(&gate);
    await_releases(jobs, 2);
    workers_destroy(workers);
}

static void threads_are_used_again_and_nothing_is_left(void **state)
{
    (void)state;
    start(LONG_NS);
    static struct job jobs[200];
    unsigned new_threads = 0;
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        submit(&jobs[i], i);
        assert_true(workers_await(workers, &jobs[i].base));
        size_t first = 0;
        while (jobs[first].tid != jobs[i].tid)
            first++;
        new_threads += first == i;
    }
    assert_in_range(new_threads, 1, 20);
    pid_t pid = workers_pid(workers);
    assert_true(jobs[0].pid == pid && pid != getpid());
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
    workers_destroy(workers);
    assert_int_equal(kill(pid, 0), -1);
}

static void a_holder_can_use_the_pool_after_its_end(void **state)
{
    (void)state;
    start(LONG_NS);
    struct job jobs[2] = {0};
    submit(&jobs[0], 2);
    workers_destroy(workers_hold(workers));
    submit(&jobs[1], 2);
    await_releases(jobs, 2);
    assert_int_not_equal(jobs[1].pid, getpid());
    workers_destroy(workers);
}

/* Returns an exit status. The limit does not bind root. */
static int use_without_threads(void)
{
    int ends[2];
    if ((getuid() == 0 && setuid(65534)) || setrlimit(RLIMIT_NPROC, &(struct rlimit){0}) ||
        pipe(ends) || workers_create(LONG_NS, &workers))
        return 2;
    struct job job = {0};
    bool is_refused = workers_submit(workers, prepare(&job, 2)) == -ENOMEM &&
                      workers_start_long(workers, &job.base) == -ENOMEM;
    workers_close(workers, 2, NULL, ends[1]);
    bool is_closed = fcntl(ends[1], F_GETFD) < 0;
    workers_destroy(workers);
    return !is_refused || !is_closed || job.pid;
}

static void without_threads_jobs_are_refused_and_closes_are_done(void **state)
{
    (void)state;
    pid_t pid = fork();
    if (pid == 0)
        _exit(use_without_threads());
    int status;
    assert_true(waitpid(pid, &status, 0) == pid && status == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_threads_jobs_are_refused_and_closes_are_done),
        cmocka_unit_test(a_job_that_hangs_holds_up_only_its_own_key),
        cmocka_unit_test(a_stuck_worker_is_left_behind_and_still_finishes),
        cmocka_unit_test(stalls_are_listed_while_they_last),
        cmocka_unit_test(computing_is_no_stall),
        cmocka_unit_test(many_brief_waits_are_all_awaited),
        cmocka_unit_test(a_slow_key_is_given_up_on_though_no_job_stalls),
        cmocka_unit_test(many_keys_together_hold_a_rationed_thread_only_so_long),
        cmocka_unit_test(stuck_processes_leave_threads_for_the_others),
        cmocka_unit_test(a_queue_is_bounded_but_takes_every_close),
        cmocka_unit_test(jobs_that_await_each_others_keys_do_not_deadlock),
        cmocka_unit_test(awaiting_a_stalled_key_stalls_no_other),
        cmocka_unit_test(a_job_that_is_handed_on_frees_its_first_key),
        cmocka_unit_test(a_long_job_is_no_stall_and_holds_up_nothing),
        cmocka_unit_test(threads_are_used_again_and_nothing_is_left),
        cmocka_unit_test(a_holder_can_use_the_pool_after_its_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
