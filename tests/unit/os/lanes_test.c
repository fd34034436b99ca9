#include "os/lanes.h"

#include <semaphore.h>

#include "base/array.h"
#include "os/clock.h"
#include "support/test.h"

#define LONG_NS (60 * NS_PER_SECOND)

struct job {
    struct lane_job base;
    sem_t *gate; /* it hangs until this opens */
    unsigned *runs;
    unsigned place;
    sem_t released;
};

static void run(struct lane_job *base)
{
    struct job *job = (struct job *)base;
    if (job->gate)
        sem_wait(job->gate);
    job->place = (*job->runs)++;
}

static void release(struct lane_job *base)
{
    sem_post(&((struct job *)base)->released);
}

static void submit(struct lanes *lanes, struct job *job, uint64_t key, unsigned *runs, sem_t *gate)
{
    *job = (struct job){.base = {.key = key, .run = run, .release = release}, .gate = gate};
    job->runs = runs;
    sem_init(&job->released, 0, 0);
    assert_int_equal(lanes_submit(lanes, &job->base), 0);
}

static void a_job_that_hangs_holds_up_only_its_own_lane(void **state)
{
    (void)state;
    struct lanes *lanes;
    require(lanes_create(LONG_NS, &lanes) == 0);
    sem_t gate;
    sem_init(&gate, 0, 0);
    unsigned runs[2] = {0};
    struct job jobs[100];
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        submit(lanes, &jobs[i], i % 2, &runs[i % 2], i == 0 ? &gate : NULL);
    assert_true(lanes_await(lanes, &jobs[99].base));
    assert_true(runs[0] == 0 && runs[1] == 50);
    sem_post(&gate);
    lanes_destroy(lanes);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        assert_true(jobs[i].place == i / 2 && sem_trywait(&jobs[i].released) == 0);
}

static void a_stuck_lane_is_left_behind_and_still_finishes(void **state)
{
    (void)state;
    struct lanes *lanes;
    require(lanes_create(20 * NS_PER_MS, &lanes) == 0);
    sem_t gate;
    sem_init(&gate, 0, 0);
    unsigned runs = 0;
    struct job jobs[2];
    submit(lanes, &jobs[0], 7, &runs, &gate);
    submit(lanes, &jobs[1], 7, &runs, NULL);
    assert_false(lanes_await(lanes, &jobs[1].base));
    lanes_destroy(lanes);
    sem_post(&gate);
    sem_wait(&jobs[1].released);
    assert_int_equal(runs, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_that_hangs_holds_up_only_its_own_lane),
        cmocka_unit_test(a_stuck_lane_is_left_behind_and_still_finishes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
