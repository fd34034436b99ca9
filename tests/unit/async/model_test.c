/*
 * Random trees of tasks, run through the library on real threads, against a simple model of what
 * each thread runs. The recorder comes and goes, and now and then it drops events.
 */
#include <pthread.h>
#include <semaphore.h>

#include "os/clock.h"
#include "ringside/async.h"
#include "support/listener.h"

#define THREADS 3
#define TASKS 24
#define MAX_FRAMES 12
#define STEPS 25

static const char *const names[] = {"serve", "parse", "query", "send", "retry", "sleep"};
static const struct ringside_label routes[] = {{"route", "/a"}, {"route", "/b"}};

struct fake_task {
    struct ringside_task task;
    struct ringside_frame frames[MAX_FRAMES];
    size_t depth; /* 0 if there is no such task */
    const struct ringside_label *route;
    bool running;
    bool known; /* a hook has shown it running to this recorder */
};

struct fake_thread {
    pthread_t handle;
    pid_t tid;
    sem_t go;
    struct fake_task *running[TASKS];
    size_t nesting;
};

/* What a sample at this time must show. */
struct probe {
    uint64_t time;
    char right[256];
    bool known;
};

/* One thread has it at a time. */
static struct {
    struct fake_task tasks[TASKS];
    struct fake_thread threads[THREADS];
    uint64_t dice[STEPS][3];
    struct probe probes[STEPS];
    size_t created;
    size_t ended[3];
    bool quit;
    sem_t done;
} world;

static struct ringside_frame *top_of(struct fake_task *task)
{
    return &task->frames[task->depth - 1];
}

static void end(struct fake_task *task, enum ringside_outcome outcome)
{
    ringside_task_complete(&task->task, outcome);
    world.ended[outcome]++;
    *task = (struct fake_task){0};
}

static void touch_other(struct fake_thread *thread, struct fake_task *task, uint64_t choice)
{
    if (task->depth == 0) {
        task->depth = 1;
        ringside_frame_init(top_of(task), NULL, names[choice % COUNT_OF(names)]);
        ringside_task_create(&task->task, task->frames[0].function, top_of(task));
        world.created++;
    } else if (!task->running && choice % 8 == 0) {
        end(task, RINGSIDE_CANCELLED);
    } else if (!task->running && thread->nesting < 3) {
        task->running = task->known = true;
        thread->running[thread->nesting++] = task;
        ringside_task_resume(&task->task, top_of(task), NULL);
    }
}

static void advance(struct fake_thread *thread, struct fake_task *task, uint64_t what,
                    uint64_t choice)
{
    if (what < 4 && task->depth < MAX_FRAMES) {
        struct ringside_frame *caller = top_of(task);
        ringside_frame_await(caller, "tree.c", choice / 8 % 4 + 1);
        task->depth++;
        ringside_frame_init(top_of(task), caller, names[choice % COUNT_OF(names)]);
        ringside_frame_enter(&task->task, top_of(task), NULL);
        task->known = true;
    } else if (what < 6 && task->depth > 1) {
        size_t kept = what == 4 ? task->depth - 1 : 1 + choice % (task->depth - 1);
        (what == 4 ? ringside_frame_leave : ringside_frame_unwind)(&task->task,
                                                                   &task->frames[kept]);
        task->depth = kept;
        task->known = true;
    } else if (what == 6) {
        task->route = choice % 3 ? &routes[choice % 3 - 1] : NULL;
        ringside_task_label(&task->task, task->route, task->route != NULL);
    } else if (what == 7 && choice % 4 == 0) {
        thread->nesting--;
        end(task, choice % 8 ? RINGSIDE_DONE : RINGSIDE_FAILED);
    } else {
        thread->nesting--;
        task->running = false;
        ringside_frame_await(top_of(task), "tree.c", choice % 4 + 5);
        ringside_task_suspend(&task->task, top_of(task));
    }
}

/* An interrupt takes longer than this, so no real sample is closer to an event. */
static uint64_t after_a_moment(void)
{
    uint64_t now = clock_now();
    for (uint64_t end = now + 1000; now < end;)
        now = clock_now();
    return now;
}

static void take_probe(const struct fake_thread *thread, struct probe *probe)
{
    const struct fake_task *task = thread->nesting ? thread->running[thread->nesting - 1] : NULL;
    *probe = (struct probe){.time = after_a_moment(), .known = task && task->known};
    char *at = probe->right;
    for (size_t i = 0; task && i < task->depth; i++) {
        at += sprintf(at, "%s%s", i ? ";" : "", task->frames[i].function);
        if (task->frames[i].line)
            at += sprintf(at, ":%u", task->frames[i].line);
    }
    if (task && task->route)
        sprintf(at, " [route=%s]", task->route->value);
    after_a_moment();
}

static void *run(void *argument)
{
    struct fake_thread *thread = argument;
    thread->tid = gettid();
    while (sem_wait(&thread->go) == 0 && !world.quit) {
        for (size_t step = 0; step < STEPS; step++) {
            const uint64_t *dice = world.dice[step];
            if (thread->nesting && dice[0] % 12 < 9)
                advance(thread, thread->running[thread->nesting - 1], dice[0] % 12, dice[1]);
            else
                touch_other(thread, &world.tasks[dice[2] % TASKS], dice[1]);
            take_probe(thread, &world.probes[step]);
        }
        sem_post(&world.done);
    }
    return NULL;
}

static struct fake_thread *run_a_thread(void)
{
    for (size_t step = 0; step < STEPS; step++)
        for (size_t i = 0; i < 3; i++)
            world.dice[step][i] = random_next() >> 8;
    struct fake_thread *thread = &world.threads[random_below(THREADS)];
    sem_post(&thread->go);
    require(sem_wait(&world.done) == 0);
    return thread;
}

/* Returns how many probes had a stack. */
static size_t check_probes(struct listener *listener, const struct fake_thread *thread, bool lossy)
{
    size_t named = 0;
    listener_read(listener);
    for (const struct probe *probe = world.probes; probe < world.probes + STEPS; probe++) {
        listener_apply_until(listener, probe->time);
        const char *shown = listener_describe(listener, getpid(), thread->tid);
        if (!lossy || *shown)
            assert_string_equal(shown, probe->known ? probe->right : "");
        named += *shown != 0;
    }
    return named;
}

/* Returns how many probes had a stack. */
static size_t record_for_a_while(bool lossy)
{
    struct listener listener;
    listener_attach(&listener, getpid());
    for (size_t i = 0; i < TASKS; i++)
        world.tasks[i].known = false;
    world.created = 0;
    memset(world.ended, 0, sizeof(world.ended));
    size_t named = 0;
    for (int turn = 0; turn < 30; turn++) {
        listener.quota = lossy && random_below(3) == 0 ? random_below(STEPS) : SIZE_MAX;
        named += check_probes(&listener, run_a_thread(), lossy);
        task_model_sweep(&listener.model);
    }
    listener_catch_up(&listener);
    assert_true(lossy == (listener.counts.lost > 0));
    if (!lossy) {
        assert_int_equal(listener.news[TASK_NEWS_CREATED], world.created);
        assert_memory_equal(listener.outcomes, world.ended, sizeof(world.ended));
    }
    listener_detach(&listener);
    return named;
}

static void random_trees_match_a_simple_model(void **state)
{
    (void)state;
    sem_init(&world.done, 0, 0);
    for (struct fake_thread *thread = world.threads; thread < world.threads + THREADS; thread++) {
        sem_init(&thread->go, 0, 0);
        require(pthread_create(&thread->handle, NULL, run, thread) == 0);
    }
    for (int recording = 0; recording < 20; recording++) {
        for (int unheard = 0; unheard < 3; unheard++)
            run_a_thread();
        assert_true(record_for_a_while(recording % 2) > 30 * STEPS / 4);
    }
    world.quit = true;
    for (struct fake_thread *thread = world.threads; thread < world.threads + THREADS; thread++) {
        sem_post(&thread->go);
        pthread_join(thread->handle, NULL);
    }
}

static const char *shown_now(struct listener *listener)
{
    listener_catch_up(listener);
    return listener_describe(listener, getpid(), gettid());
}

static void start(struct fake_task *task, const char *name)
{
    ringside_frame_init(task->frames, NULL, name);
    ringside_task_create(&task->task, name, task->frames);
    ringside_task_resume(&task->task, task->frames, NULL);
}

static void after_a_reset_an_outer_task_has_no_stack_until_its_next_hook(void **state)
{
    (void)state;
    for (int by_loss = 0; by_loss < 2; by_loss++) {
        struct fake_task outer;
        struct fake_task inner;
        struct listener listener;
        start(&outer, "outer");
        listener_attach(&listener, getpid());
        if (by_loss) {
            ringside_frame_resume(&outer.task, outer.frames, NULL);
            assert_string_equal(shown_now(&listener), "outer");
            listener.quota = 0;
        }
        ringside_frame_init(&outer.frames[1], outer.frames, "called");
        if (by_loss) {
            ringside_frame_enter(&outer.task, &outer.frames[1], NULL);
            assert_string_equal(shown_now(&listener), "");
            listener.quota = SIZE_MAX;
        }
        start(&inner, "inner");
        assert_string_equal(shown_now(&listener), "inner");
        ringside_task_suspend(&inner.task, inner.frames);
        assert_string_equal(shown_now(&listener), "");
        ringside_frame_resume(&outer.task, &outer.frames[1], NULL);
        assert_string_equal(shown_now(&listener), "outer;called");
        listener_detach(&listener);
    }
}

struct told {
    struct task_news last;
    uint64_t waited;
    uint64_t running;
    uint64_t forgotten;
};

static void add_up(void *context, uint64_t time, const struct task_news *news)
{
    struct told *told = context;
    (void)time;
    told->last = *news;
    told->waited += news->type == TASK_NEWS_SPAN ? news->waited : 0;
    told->running += news->type == TASK_NEWS_SPAN ? news->running : 0;
    told->forgotten += news->type == TASK_NEWS_COUNTS ? news->forgotten : 0;
}

static void say(struct task_model *model, uint64_t time, enum task_event_type type, uint32_t pid,
                uint64_t task)
{
    task_model_apply(model, time,
                     &(struct task_event){.type = type, .pid = pid, .tid = pid, .task = task});
}

static void spans_add_up_however_they_are_cut(void **state)
{
    (void)state;
    struct told told = {0};
    struct task_model model = {.tell = add_up, .context = &told, .limit = MIB};
    say(&model, 100, TASK_CREATED, 1, 7);
    task_model_settle(&model, 110, 1);
    say(&model, 130, TASK_RESUMED, 1, 7);
    task_model_settle(&model, 131, 1);
    task_model_settle(&model, 132, 1);
    say(&model, 135, TASK_SUSPENDED, 1, 7);
    say(&model, 200, TASK_RESUMED, 1, 7);
    say(&model, 202, TASK_COMPLETED, 1, 7);
    assert_int_equal(told.waited, 30 + 65);
    assert_int_equal(told.running, 5 + 2);
    assert_int_equal(told.last.duration, 102);

    /* A wait across a gap may hide runs, so it is not told. */
    say(&model, 300, TASK_CREATED, 1, 8);
    say(&model, 310, TASK_THREAD_GAP, 1, 0);
    say(&model, 400, TASK_RESUMED, 1, 8);
    say(&model, 401, TASK_PROCESS_ENDED, 1, 0);
    assert_int_equal(told.waited, 30 + 65);
    assert_int_equal(told.running, 5 + 2 + 1);
    assert_int_equal(model.bytes, 0);
    task_model_deinit(&model);
}

static void a_hoarder_of_tasks_loses_only_its_own(void **state)
{
    (void)state;
    struct told told = {0};
    struct listener listener = {.model = {.tell = add_up, .context = &told, .limit = MIB}};
    for (uint64_t task = 1; task <= 100000; task++)
        say(&listener.model, task, TASK_CREATED, 1, task);
    for (uint64_t task = 1; task <= 1000; task++)
        say(&listener.model, 200000, TASK_CREATED, 2, task);
    task_model_settle(&listener.model, 200000, 1);
    assert_true(listener.model.bytes < MIB / 2 * 3);
    assert_int_equal(listener_count_tasks(&listener, 1) + told.forgotten, 100000);
    assert_int_equal(listener_count_tasks(&listener, 2), 1000);
    task_model_deinit(&listener.model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(random_trees_match_a_simple_model),
        cmocka_unit_test(after_a_reset_an_outer_task_has_no_stack_until_its_next_hook),
        cmocka_unit_test(spans_add_up_however_they_are_cut),
        cmocka_unit_test(a_hoarder_of_tasks_loses_only_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
