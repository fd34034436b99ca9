/*
 * Threads for snapshots and holds: crowd SCENE COUNT
 * It prints a line when they are in place, and then answers each line of input with its counts.
 */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "workload.h"

#define MAX_PLAYERS 16

static int count;
static atomic_long placed, progress, interrupted, signals;
static atomic_llong longest_stop;
static sem_t turns[MAX_PLAYERS], receipts[MAX_PLAYERS], departure;

static void start(void *(*run)(void *), void *argument, size_t stack_size)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    while (pthread_create(&thread, &attributes, run, argument))
        usleep(1000);
}

static void start_all(void *(*run)(void *), int threads)
{
    long wanted = placed + threads;
    for (int i = 0; i < threads; i++)
        start(run, &turns[i % MAX_PLAYERS], 512 << 10);
    while (placed < wanted)
        usleep(1000);
}

static void take_name(const char *name)
{
    prctl(PR_SET_NAME, name);
    placed++;
}

static long own_stops(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* It never blocks, so a voluntary switch is a stop; other gaps are the scheduler's. */
static FRAME void *busy(void *unused)
{
    take_name("busy");
    long stops = own_stops();
    for (long long last = nanoseconds(CLOCK_MONOTONIC);; progress++) {
        long long now = nanoseconds(CLOCK_MONOTONIC);
        if (now - last > 20000 && own_stops() != stops) {
            stops = own_stops();
            longest_stop = now - last > longest_stop ? now - last : longest_stop;
        }
        last = now;
    }
    return unused;
}

static FRAME void wait_for_events(int poller)
{
    struct epoll_event event;
    interrupted += epoll_wait(poller, &event, 1, -1) < 0 && errno == EINTR;
}

static FRAME void *idle(void *unused)
{
    static atomic_int poller;
    poller = poller ? poller : epoll_create1(0);
    take_name("idle");
    for (;;)
        wait_for_events(poller);
    return unused;
}

static FRAME void *tick(void *unused)
{
    take_name("tick");
    for (;; progress++)
        usleep(200);
    return unused;
}

static FRAME void descend(int depth)
{
    char local[300];
    keep(local);
    if (depth > 1)
        descend(depth - 1);
    else
        idle(NULL);
    keep(local);
}

static FRAME void *deep(void *unused)
{
    descend(900);
    return unused;
}

/* Such a short sleep is often over before the thread has left its CPU. */
static FRAME void *fitful(void *unused)
{
    prctl(PR_SET_TIMERSLACK, 1);
    nanosleep(&(struct timespec){.tv_nsec = 3000}, NULL);
    return idle(unused);
}

static FRAME void stuck_handler(int number __attribute__((unused)))
{
    idle(NULL);
}

static FRAME void *on_signal_stack(void *unused)
{
    CHECK(sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL) == 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = stuck_handler, .sa_flags = SA_ONSTACK},
              NULL);
    raise(SIGUSR1);
    return unused;
}

static FRAME void *odd_name(void *unused)
{
    take_name("a) R (b\n\033\377");
    for (;;)
        pause();
    return unused;
}

static FRAME void await(sem_t *semaphore)
{
    while (sem_wait(semaphore))
        continue;
}

/* Leaves by a jump, so that the giver is never seen in `turn` but out of here again. */
static FRAME void giving(long me, void **way_out)
{
    sem_post(&turns[(me + 1) % count]);
    await(&receipts[me]);
    __builtin_longjmp(way_out, 1);
}

/* The token is the giver's until the taker is in here. The taker keeps it till the giver has left.
 */
static FRAME void turn(long me, int first, void **way_out)
{
    if (!first) {
        sem_post(&receipts[(me + count - 1) % count]);
        await(&departure);
    }
    for (int i = 0; i < 100000; i++)
        __asm__ volatile("");
    progress++;
    giving(me, way_out);
}

static FRAME void take_turn(long me, int first)
{
    void *way_out[5];
    if (__builtin_setjmp(way_out) == 0)
        turn(me, first, way_out);
    sem_post(&departure);
}

static FRAME void *player(void *own_turn)
{
    long me = (sem_t *)own_turn - turns;
    char name[32];
    snprintf(name, sizeof(name), "player %ld", me);
    take_name(name);
    if (me == 0)
        take_turn(me, 1);
    for (;;) {
        await(own_turn);
        take_turn(me, 0);
    }
    return NULL;
}

static FRAME void *brief(void *unused)
{
    for (int i = 0; i < 2000; i++)
        progress++;
    return unused;
}

static FRAME void *churn(void *unused)
{
    take_name("churn");
    for (pthread_t thread;;)
        if (pthread_create(&thread, NULL, brief, NULL) == 0)
            pthread_join(thread, NULL);
    return unused;
}

/* As a JIT does whose code is never writable and executable at once. */
static FRAME void *jit(void *unused)
{
    void *code = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    take_name("jit");
    for (;; progress++) {
        CHECK(mprotect(code, 4096, PROT_READ | PROT_EXEC) == 0);
        usleep(1000);
        CHECK(mprotect(code, 4096, PROT_READ | PROT_WRITE) == 0);
        munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
    }
    return unused;
}

/* The parent's sleep is uninterruptible for as long as the child lives. */
static FRAME void *in_vfork(void *unused)
{
    take_name("vfork");
    /* NOLINTBEGIN(clang-analyzer-unix.Vfork,bugprone-unsafe-functions): the stall is the point. */
    if (vfork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pause();
        _exit(0);
    }
    /* NOLINTEND(clang-analyzer-unix.Vfork,bugprone-unsafe-functions) */
    return busy(unused);
}

static FRAME void *exec_again(void *unused)
{
    take_name("exec");
    usleep(2000);
    execl("./crowd", "crowd", "exec", "1", NULL);
    return unused;
}

static void count_signal(int number __attribute__((unused)))
{
    signals++;
}

static FRAME void *answer(void *unused)
{
    puts("ready");
    fflush(stdout);
    for (char line[32]; fgets(line, sizeof(line), stdin); fflush(stdout))
        printf(
            "{\"progress\": %ld, \"interrupted\": %ld, \"signals\": %ld, \"longest_stop\": %lld}\n",
            progress, interrupted, signals, atomic_exchange(&longest_stop, 0));
    exit(0);
    return unused;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void *(*run)(void *);
    } scenes[] = {{"epoll", idle},    {"orphans", idle},    {"quiet", idle},
                  {"tick", tick},     {"deep", deep},       {"names", odd_name},
                  {"token", player},  {"churn", churn},     {"vfork", in_vfork},
                  {"fitful", fitful}, {"exec", exec_again}, {"handler", on_signal_stack},
                  {"jit", jit}};
    CHECK(argc == 3);
    count = atoi(argv[2]);
    signal(SIGRTMIN, count_signal);
    sem_init(&departure, 0, 0);
    for (int i = 0; i < MAX_PLAYERS; i++)
        CHECK(sem_init(&turns[i], 0, 0) == 0 && sem_init(&receipts[i], 0, 0) == 0);
    for (size_t i = 0; i < sizeof(scenes) / sizeof(scenes[0]); i++)
        if (strcmp(argv[1], scenes[i].name) == 0)
            start_all(scenes[i].run, count);
    if (strcmp(argv[1], "epoll") == 0 || strcmp(argv[1], "orphans") == 0)
        start_all(busy, 1);
    if (strcmp(argv[1], "orphans") == 0) {
        start(answer, NULL, 512 << 10);
        pthread_exit(NULL);
    }
    answer(NULL);
}
