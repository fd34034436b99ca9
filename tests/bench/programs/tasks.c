/*
 * tasks cost MIX          prints the nanoseconds of CPU time that a hook and a clock read take
 * tasks uprobe            the same for a uprobe that only counts
 * tasks flood MIX RATE S  makes that many events a second, and prints how many and the rate reached
 *
 * MIX is `requests`, which has every kind of hook, or `switches`, which only resumes and suspends.
 */
#include <dlfcn.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include <ringside/async.h>

#include "../../e2e/workloads/workload.h"

#define TASKS 1024
#define HOOKS_A_TURN 10
#define TURNS 2000
#define BURSTS 51

/* A connection that waits three functions deep. */
static struct connection {
    struct ringside_task task;
    struct ringside_frame serve;
    struct ringside_frame handle;
    struct ringside_frame query;
} connections[TASKS];

static double seconds_of(clockid_t clock)
{
    return (double)nanoseconds(clock) / 1e9;
}

/* So that each hook's stores are made, and its test is not shared with the next one's. */
#define APART(hook) ((hook), ({ __asm__ volatile("" ::: "memory"); }))

/* One request ends, and the next gets as far as its query. */
__attribute__((noinline)) static void take_turn(struct connection *next)
{
    const void *here = RINGSIDE_DISPATCH;
    APART(ringside_task_resume(&next->task, &next->query, here));
    APART(ringside_frame_leave(&next->task, &next->query));
    APART(ringside_frame_leave(&next->task, &next->handle));
    APART(ringside_task_complete(&next->task, RINGSIDE_DONE));
    ringside_frame_init(&next->serve, NULL, "serve");
    APART(ringside_task_create(&next->task, "serve", &next->serve));
    APART(ringside_task_resume(&next->task, &next->serve, here));
    ringside_frame_await(&next->serve, __FILE__, __LINE__);
    ringside_frame_init(&next->handle, &next->serve, "handle_request");
    APART(ringside_frame_enter(&next->task, &next->handle, here));
    ringside_frame_await(&next->handle, __FILE__, __LINE__);
    ringside_frame_init(&next->query, &next->handle, "query_database");
    APART(ringside_frame_enter(&next->task, &next->query, here));
    APART(ringside_frame_resume(&next->task, &next->query, here));
    ringside_frame_await(&next->query, __FILE__, __LINE__);
    APART(ringside_task_suspend(&next->task, &next->query));
}

static struct connection *any_connection(void)
{
    static uint64_t noise;
    noise = noise * 6364136223846793005 + 1442695040888963407;
    return &connections[(noise >> 40) % TASKS];
}

static void hooks(void)
{
    for (int turn = 0; turn < TURNS; turn++)
        take_turn(any_connection());
}

/* Every event of these is in the trace, so they take the most room. */
static void switches(void)
{
    for (int turn = 0; turn < TURNS * HOOKS_A_TURN / 2; turn++) {
        struct connection *next = any_connection();
        ringside_task_resume(&next->task, &next->query, RINGSIDE_DISPATCH);
        ringside_task_suspend(&next->task, &next->query);
    }
}

static void clock_reads(void)
{
    struct timespec now;
    for (int i = 0; i < TURNS * HOOKS_A_TURN; i++)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

extern const char probed[];

__attribute__((noinline)) static void uprobe_hits(void)
{
    for (int i = 0; i < TURNS * HOOKS_A_TURN; i++)
        __asm__ volatile("probed: nop");
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median burst, after one that warms the caches. Then a recorder has time to read. */
static double cost_of(void (*burst)(void), int count)
{
    double costs[BURSTS];
    for (int i = 0; i < count; i++) {
        burst();
        double start = seconds_of(CLOCK_THREAD_CPUTIME_ID);
        burst();
        costs[i] = (seconds_of(CLOCK_THREAD_CPUTIME_ID) - start) * 1e9 / (TURNS * HOOKS_A_TURN);
        usleep(30000);
    }
    qsort(costs, (size_t)count, sizeof(costs[0]), compare);
    return costs[count / 2];
}

static void attach_uprobe(void)
{
    FILE *file = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
    struct perf_event_attr probe = {.size = sizeof(probe),
                                    .uprobe_path = (uintptr_t)"/proc/self/exe"};
    Dl_info program;
    CHECK(file && fscanf(file, "%u", &probe.type) == 1 && dladdr(probed, &program));
    fclose(file);
    probe.probe_offset = (uint64_t)(probed - (const char *)program.dli_fbase);
    CHECK(syscall(SYS_perf_event_open, &probe, 0, -1, -1, 0) >= 0);
}

static void flood(void (*burst)(void), double rate, double length)
{
    double start = seconds_of(CLOCK_MONOTONIC);
    long events = 0;
    for (; (double)events < rate * length; events += TURNS * HOOKS_A_TURN) {
        double early = start + (double)events / rate - seconds_of(CLOCK_MONOTONIC);
        if (early > 0)
            usleep((useconds_t)(early * 1e6));
        burst();
    }
    printf("%ld %f\n", events, (double)events / (seconds_of(CLOCK_MONOTONIC) - start));
}

int main(int argc, char **argv)
{
    CHECK(argc >= 2);
    for (struct connection *next = connections; next < connections + TASKS; next++) {
        ringside_frame_init(&next->serve, NULL, "serve");
        ringside_frame_init(&next->handle, &next->serve, "handle_request");
        ringside_frame_init(&next->query, &next->handle, "query_database");
        ringside_task_create(&next->task, "serve", &next->query);
    }
    void (*burst)(void) = argc > 2 && strcmp(argv[2], "switches") == 0 ? switches : hooks;
    if (strcmp(argv[1], "cost") == 0) {
        double hook = cost_of(burst, BURSTS);
        printf("%f %f\n", hook, cost_of(clock_reads, BURSTS / 4));
    } else if (strcmp(argv[1], "uprobe") == 0) {
        attach_uprobe();
        printf("%f\n", cost_of(uprobe_hits, 9));
    } else {
        CHECK(argc == 5);
        flood(burst, atof(argv[3]), atof(argv[4]));
    }
    return 0;
}
