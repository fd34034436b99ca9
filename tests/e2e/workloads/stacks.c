/* Reaches work() by way of an unusual stack: stacks SHAPE MS [DEPTH] */
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/uio.h>
#include <ucontext.h>

#include "workload.h"

static int duration;
static char *stack_top;
static char other_stack[256 << 10];

static FRAME void on_signal(int number)
{
    work(duration);
    if (number == SIGILL)
        _exit(0);
}

static FRAME void handle(int number, int flags)
{
    stack_t stack = {.ss_sp = other_stack, .ss_size = sizeof(other_stack)};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = flags};
    CHECK(sigaltstack(&stack, NULL) == 0 && sigaction(number, &action, NULL) == 0);
}

static FRAME void signalled(void)
{
    kill(getpid(), SIGUSR1);
}

/* The signal's address is this function's first byte: one less, as for a call, is another's. */
static FRAME void trapped(void)
{
#ifdef __aarch64__
    __asm__ volatile("udf #0");
#else
    __builtin_trap();
#endif
}

static FRAME void coroutine(void)
{
    work(duration);
}

static FRAME void switch_context(void)
{
    static ucontext_t back, context;
    CHECK(getcontext(&context) == 0);
    context.uc_stack = (stack_t){.ss_sp = other_stack, .ss_size = sizeof(other_stack)};
    context.uc_link = &back;
    makecontext(&context, coroutine, 0);
    CHECK(swapcontext(&back, &context) == 0);
}

static FRAME void *thread_main(void *name)
{
    pthread_setname_np(pthread_self(), name);
    work(duration);
    return NULL;
}

static FRAME void run_threads(void)
{
    pthread_t left, right;
    CHECK(pthread_create(&left, NULL, thread_main, "left") == 0);
    CHECK(pthread_create(&right, NULL, thread_main, "right") == 0);
    pthread_join(left, NULL);
    pthread_join(right, NULL);
}

static FRAME void *survivor(void *unused)
{
    getchar();
    work(duration);
    return unused;
}

static FRAME void spill(void *aligned, void *sized)
{
    keep(aligned);
    keep(sized);
    work(duration);
}

/* With both kinds of local, gcc describes the frame's base as a value to load from memory. */
static FRAME void realigned(size_t size)
{
    char vector[128] __attribute__((aligned(128)));
    spill(vector, alloca(size));
}

/*
 * A page cannot be read while the kernel moves it to compact memory, and a program runs on if only
 * its outer frames are there. Pages that a pipe refers to are not moved.
 */
static FRAME void pin_stack(char *from, char *to)
{
    int ends[2];
    struct iovec stack = {from, (size_t)(to - from)};
    CHECK(pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, 1 << 20) > 0);
    CHECK(vmsplice(ends[1], &stack, 1, SPLICE_F_NONBLOCK) == to - from);
}

static FRAME void recurse(int depth)
{
    char locals[208];
    keep(locals);
    if (depth > 1) {
        recurse(depth - 1);
    } else {
        pin_stack(locals, stack_top);
        work(duration);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc > 2);
    const char *shape = argv[1];
    duration = atoi(argv[2]);
    if (strcmp(shape, "signal") == 0 || strcmp(shape, "altstack") == 0) {
        handle(SIGUSR1, strcmp(shape, "altstack") == 0 ? SA_ONSTACK : 0);
        signalled();
    } else if (strcmp(shape, "trap") == 0) {
        handle(SIGILL, 0);
        trapped();
    } else if (strcmp(shape, "context") == 0) {
        switch_context();
    } else if (strcmp(shape, "threads") == 0) {
        run_threads();
    } else if (strcmp(shape, "leaderless") == 0) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, survivor, NULL) == 0);
        pthread_exit(NULL);
    } else if (strcmp(shape, "realigned") == 0) {
        realigned(100);
    } else {
        CHECK(strcmp(shape, "recurse") == 0 && argc > 3);
        stack_top = (char *)argv;
        recurse(atoi(argv[3]));
    }
    return 0;
}
