/*
 * The feed, on this program's own task buffers, while the worker that has to look at the program is
 * kept busy, as a stuck process would keep it.
 */
#include <ringside/async.h>

#include "abi/async.h"
#include "async/marker.h"
#include "base/shares.h"
#include "os/clock.h"
#include "sources/tasks/feed.h"
#include "support/fake_engine.h"
#include "support/listener.h"

/* What has come through the merge. */
static struct {
    uint32_t audience;
    uint64_t audience_at;
    size_t tasks;
    uint64_t lateness;
} heard;

static struct task_feed *feed;
static struct merge_source *queue;
static struct task_offer offer;
static uint64_t offer_made_at;
static atomic_bool is_blocking;

static int create(const struct plugin_host *host, void **self)
{
    (void)self;
    queue = host->queue;
    return task_feed_create(host, &feed);
}

static void destroy(void *self)
{
    (void)self;
    task_feed_destroy(feed);
}

static uint64_t drain(void *self, uint64_t now, uint64_t watermark)
{
    (void)self;
    return task_feed_drain(feed, now, watermark);
}

static void take_message(void *self, struct dispatch *dispatch, const void *item)
{
    (void)self;
    const struct task_message *message = item;
    if (message->kind == TASK_MESSAGE_AUDIENCE) {
        heard.audience = message->slots;
        heard.audience_at = dispatch_time(dispatch);
        return;
    }
    if (message->event.type == TASK_CREATED) {
        heard.tasks++;
        heard.lateness += dispatch_lateness(dispatch);
    }
    task_names_release(message->event.names);
}

static const struct plugin plugin = {
    .create = create, .destroy = destroy, .drain = drain, .take_message = take_message};

static void make_task(void)
{
    struct ringside_task task;
    struct ringside_frame frame;
    ringside_frame_init(&frame, NULL, "job");
    ringside_task_create(&task, "job", &frame);
    ringside_task_complete(&task, RINGSIDE_DONE);
}

static void find_marker(void)
{
    CLEANUP(buffer_deinit) struct buffer maps = {0};
    require(procfs_load(fake_engine.engine.resources.procfs, getpid(), "maps", &maps) == 0);
    char *text = (char *)buffer_text(&maps);
    for (struct procfs_mapping range; procfs_next_mapping(&text, &range);)
        if (async_is_marker(range.path))
            offer.marker =
                (struct async_marker){getpid(), getpid(), range.start, range.end, range.inode};
    require(offer.marker.inode);
}

static void block(struct worker_job *job)
{
    (void)job;
    while (is_blocking)
        clock_sleep(NS_PER_MS);
}

static void free_job(struct worker_job *job)
{
    free(job);
}

static void block_own_key(void)
{
    struct worker_job *job = malloc(sizeof(*job));
    require(job);
    *job = (struct worker_job){workers_process_key(getpid()), .run = block, .release = free_job};
    is_blocking = true;
    require(workers_submit(fake_engine.engine.resources.workers, job) == 0);
}

/* A round of the drain thread, and then dispatch. Returns whether the merge reached the present. */
static bool run_round(void)
{
    fake_engine.time = clock_now();
    fake_message(MESSAGE_FORGET, 0, 0); /* for no output, so it only marks the time */
    drain(NULL, fake_engine.time, fake_engine.time);
    fake_engine_run();
    return dispatch_time(fake_engine.engine.dispatch) >= fake_engine.time;
}

#define RUN_UNTIL(condition)                     \
    for (int tries = 0; !(condition); tries++) { \
        require(tries < 30000);                  \
        clock_sleep(NS_PER_MS);                  \
        run_round();                             \
    }

/* The library makes its buffers at the first task, and they last for all of the tests. */
static void start(void)
{
    fake_engine_start((const struct plugin *[]){&plugin}, 1);
    memset(&heard, 0, sizeof(heard));
    require(setenv(RS_ASYNC_EARLY_VARIABLE, "1", true) == 0);
    offer_made_at = clock_now();
    offer = (struct task_offer){.slots = 1, .time = offer_made_at};
    make_task();
    find_marker();
    close(listener_open(getpid()));
}

static int stop(void **state)
{
    is_blocking = false;
    task_feed_clear_slot(feed, 0);
    drain(NULL, 0, MERGE_IDLE);
    fake_engine.time = clock_now();
    return fake_engine_stop(state);
}

static void offer_while_blocked(bool just_made)
{
    task_feed_switch(feed, 0, RS_ASYNC_ALL);
    block_own_key();
    offer.just_made = just_made;
    task_feed_offer(feed, &offer);
}

/* It has to be the first test, since only then is the program new. */
static void a_new_programs_first_events_keep_their_place_while_it_is_opened(void **state)
{
    (void)state;
    start();
    offer_while_blocked(true);
    make_task();
    assert_false(run_round());
    assert_int_equal(heard.audience, 0);
    is_blocking = false;
    /* As at the end of a short command, whose buffers no round has taken in yet. */
    task_feed_switch(feed, 0, 0);
    RUN_UNTIL(heard.audience_at && !heard.audience);
    assert_int_equal(heard.tasks, 2);
    assert_int_equal(heard.lateness, 0);
}

static void a_stuck_program_holds_time_back_only_for_the_grace(void **state)
{
    (void)state;
    start();
    offer_while_blocked(true);
    RUN_UNTIL(run_round());
    assert_true(clock_now() >= offer_made_at + ASYNC_LOOKUP_GRACE_NS);
    uint64_t unblocked_at = clock_now();
    is_blocking = false;
    RUN_UNTIL(heard.audience);
    assert_true(heard.audience_at > unblocked_at);
    make_task();
    RUN_UNTIL(heard.tasks);
    assert_int_equal(heard.tasks, 1);
}

static void a_stuck_program_that_is_not_new_holds_nothing_back(void **state)
{
    (void)state;
    start();
    offer_while_blocked(false);
    assert_true(run_round());
    task_feed_forget(feed, getpid(), clock_now());
    is_blocking = false;
    assert_true(run_round());
    assert_int_equal(heard.audience_at, 0);
}

/* Each stop leaves a worker to unlock the file, and the next start must come after that. */
static void events_are_on_when_a_switch_returns_however_soon_after_a_stop(void **state)
{
    (void)state;
    start();
    task_feed_offer(feed, &offer);
    for (size_t turn = 0; turn < 50; turn++) {
        task_feed_switch(feed, 0, RS_ASYNC_ALL);
        make_task();
        task_feed_switch(feed, 0, 0);
        make_task();
    }
    assert_true(run_round());
    assert_int_equal(heard.tasks, 50);
}

static void make_tasks_and_drain(size_t count)
{
    for (size_t i = 0; i < count; i++)
        make_task();
    uint64_t now = clock_now();
    drain(NULL, now, now);
}

/* As when a flood has filled the merge, and dispatch is behind. */
static void a_modest_program_loses_nothing_to_a_full_merge_but_is_bounded(void **state)
{
    (void)state;
    start();
    task_feed_offer(feed, &offer);
    task_feed_switch(feed, 0, RS_ASYNC_ALL);
    struct budget *budget = fake_engine.engine.resources.budget;
    budget_force(budget, budget->limit);
    size_t made = 0;
    for (; merge_has_room(queue, sizeof(struct task_message)); made += 100)
        make_tasks_and_drain(100);
    make_tasks_and_drain(500);
    assert_true(run_round());
    assert_int_equal(heard.tasks, made + 500);

    size_t reserve = share_of(budget->limit, SHARE_TASK_BUFFERS);
    while (merge_has_room(queue, sizeof(struct task_message)))
        make_tasks_and_drain(100);
    size_t full = merge_queued(queue);
    for (size_t bytes = 0; bytes < 2 * reserve; bytes += 1000 * sizeof(struct task_message))
        make_tasks_and_drain(500);
    assert_in_range(merge_queued(queue), full, full + reserve + reserve / 8);
    budget_return(budget, budget->limit);
}

#define feed_test(test) cmocka_unit_test_teardown(test, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        feed_test(a_new_programs_first_events_keep_their_place_while_it_is_opened),
        feed_test(a_stuck_program_holds_time_back_only_for_the_grace),
        feed_test(a_stuck_program_that_is_not_new_holds_nothing_back),
        feed_test(events_are_on_when_a_switch_returns_however_soon_after_a_stop),
        feed_test(a_modest_program_loses_nothing_to_a_full_merge_but_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
