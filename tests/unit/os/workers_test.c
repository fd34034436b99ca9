#include "os/workers.h"

#include <semaphore.h>

#include "base/array.h"
#include "os/clock.h"
#include "support/test.h"

#define LONG_NS (60 * NS_PER_SECOND)

struct job {
    struct worker_job base;
    sem_t *gate; /* it hangs until this opens */
    unsigned *runs;
    unsigned place;
    sem_t released;
};

static void run(struct worker_job *base)
{
    struct job *job = (struct job *)base;
    if (job->gate)
        sem_wait(job->gate);
    job->place = (*job->runs)++;
}

static void release(struct worker_job *base)
{
    sem_post(&((struct job *)base)->released);
}

static void submit(struct workers *workers, struct job *job, uint64_t key, unsigned *runs,
                   sem_t *gate)
{
    *job = (struct job){.base = {.key = key, .run = run, .release = release}, .gate = gate};
    job->runs = runs;
    sem_init(&job->released, 0, 0);
    assert_int_equal(workers_submit(workers, &job->base), 0);
}

static void a_job_that_hangs_holds_up_only_its_own_worker(void **state)
{
    (void)state;
    struct workers *workers;
    require(workers_create(LONG_NS, &workers) == 0);
    sem_t gate;
    sem_init(&gate, 0, 0);
    unsigned runs[2] = {0};
    struct job jobs[100];
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        submit(workers, &jobs[i], i % 2, &runs[i % 2], i == 0 ? &gate : NULL);
    assert_true(workers_await(workers, &jobs[99].base));
    assert_true(runs[0] == 0 && runs[1] == 50);
    sem_post(&gate);
    workers_destroy(workers);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        assert_true(jobs[i].place == i / 2 && sem_trywait(&jobs[i].released) == 0);
}

static void a_stuck_worker_is_left_behind_and_still_finishes(void **state)
{
    (void)state;
    struct workers *workers;
    require(workers_create(20 * NS_PER_MS, &workers) == 0);
    sem_t gate;
    sem_init(&gate, 0, 0);
    unsigned runs = 0;
    struct job jobs[2];
    submit(workers, &jobs[0], 7, &runs, &gate);
    submit(workers, &jobs[1], 7, &runs, NULL);
    assert_false(workers_await(workers, &jobs[1].base));
    workers_destroy(workers);
    sem_post(&gate);
    sem_wait(&jobs[1].released);
    assert_int_equal(runs, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_that_hangs_holds_up_only_its_own_worker),
        cmocka_unit_test(a_stuck_worker_is_left_behind_and_still_finishes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
