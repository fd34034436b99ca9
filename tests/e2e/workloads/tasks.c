/*
 * Async tasks through libringside's C interface. It takes one order a line, and answers "done":
 *
 *     work MS      the tasks `red` and `blue` take turns to burn, in functions named after them
 *     flood MS     the same, with many events in each turn
 *     park COUNT   creates tasks that wait, and `wake` runs and ends them all
 *     block MS     a task sleeps on its thread, which has a label
 *     scribble MS  overwrites its own shared memory
 *     fork MS      a child does `work`
 *     crash        in a task
 */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <ringside/async.h>

#include "abi/async.h"
#include "workload.h"

struct job {
    struct ringside_task task;
    struct ringside_frame frame;
};

static struct job *parked;
static int parked_count;

static void create(struct job *job, const char *name)
{
    ringside_frame_init(&job->frame, NULL, name);
    ringside_frame_await(&job->frame, "jobs.c", 7);
    ringside_task_create(&job->task, name, &job->frame);
}

FRAME static void run_job(struct job *job, void (*body)(int), int amount)
{
    ringside_task_resume(&job->task, &job->frame, RINGSIDE_DISPATCH);
    body(amount);
    ringside_task_suspend(&job->task, &job->frame);
}

FRAME static void in_red(int turns)
{
    for (int turn = 0; turn < turns; turn++)
        __asm__ volatile("");
}

FRAME static void in_blue(int turns)
{
    for (int turn = 0; turn < turns; turn++)
        __asm__ volatile("");
}

FRAME static void in_sleep(int ms)
{
    usleep((useconds_t)ms * 1000);
}

FRAME static void take_turns(int ms, int length)
{
    struct job jobs[2];
    void (*const bodies[])(int) = {in_red, in_blue};
    create(&jobs[0], "red");
    create(&jobs[1], "blue");
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        for (int turn = 0; turn < 400000 / length; turn++)
            run_job(&jobs[turn % 2], bodies[turn % 2], length);
    ringside_task_complete(&jobs[0].task, RINGSIDE_DONE);
    ringside_task_complete(&jobs[1].task, RINGSIDE_DONE);
}

static void park(int count)
{
    CHECK(parked = calloc((size_t)count, sizeof(*parked)));
    for (parked_count = 0; parked_count < count; parked_count++)
        create(&parked[parked_count], "parked");
}

static void wake(void)
{
    for (int i = 0; i < parked_count; i++) {
        ringside_task_resume(&parked[i].task, &parked[i].frame, RINGSIDE_DISPATCH);
        ringside_task_complete(&parked[i].task, RINGSIDE_DONE);
    }
}

static void block(int ms)
{
    static const struct ringside_label label = {"pool", "io"};
    struct job job;
    ringside_thread_label(&label, 1);
    create(&job, "sleeper");
    run_job(&job, in_sleep, ms);
    ringside_task_complete(&job.task, RINGSIDE_DONE);
    ringside_thread_label(NULL, 0);
}

FRAME static void scribble(int ms)
{
    char *header = (char *)ringside_control_ - offsetof(struct rs_async_header, control);
    struct rs_async_slot *slot = ((struct rs_async_header *)header)->slots;
    unsigned long noise = 1;
    for (long long deadline = cpu_deadline(ms); before(deadline);) {
        for (int i = 0; i < 100000; i++) {
            noise = noise * 6364136223846793005 + 1442695040888963407;
            header[RS_ASYNC_RINGS_OFFSET + (noise >> 40) % RS_ASYNC_RING_SIZE] =
                (char)(noise >> 60);
        }
        slot->written += noise >> 52;
        header[64 + (noise >> 20) % 1024] = (char)(noise >> 62);
    }
}

static void crash(void)
{
    struct job job;
    create(&job, "last_words");
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    raise(SIGSEGV);
}

static void work_in_child(int ms)
{
    pid_t child = fork();
    if (child == 0) {
        take_turns(ms, 100000);
        _exit(0);
    }
    CHECK(waitpid(child, NULL, 0) == child);
}

int main(void)
{
    char line[64];
    while (fgets(line, sizeof(line), stdin)) {
        char order[16];
        int amount = 0;
        CHECK(sscanf(line, "%15s %d", order, &amount) >= 1);
        if (strcmp(order, "work") == 0 || strcmp(order, "flood") == 0)
            take_turns(amount, *order == 'w' ? 100000 : 200);
        else if (strcmp(order, "park") == 0)
            park(amount);
        else if (strcmp(order, "wake") == 0)
            wake();
        else if (strcmp(order, "block") == 0)
            block(amount);
        else if (strcmp(order, "scribble") == 0)
            scribble(amount);
        else if (strcmp(order, "fork") == 0)
            work_in_child(amount);
        else
            crash();
        puts("done");
        fflush(stdout);
    }
    return 0;
}
