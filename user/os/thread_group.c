#include "os/thread_group.h"

#include <errno.h>
#include <linux/futex.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/leftovers.h"
#include "os/procfs.h"

#define LEADER_NAME "rs-workers"
#define LEADER_STACK_SIZE (96 * KIB)
#define STACK_SIZE (256 * KIB)
/* Tells the leader to look again at whether either process has ended. */
#define WAKE_SIGNAL SIGUSR1
#define SHARED (CLONE_VM | CLONE_FS | CLONE_FILES)
#define REAP_TRIES 250

/* For frames that a kill leaves behind on the proxy's stack, where ASan's marks would stay. */
#define UNMARKED __attribute__((no_sanitize("address")))

/* glibc's clone, under the name that sanitizers do not intercept: they would take it for a fork. */
int glibc_clone(int (*run)(void *), void *stack, int flags, void *argument, ...) __asm__("__clone");

struct thread_group {
    atomic_uint references; /* the owner's and the proxy's */
    void (*run)(void *argument, int procfs);
    void *argument;
    int procfs;
    pid_t parent;
    pid_t pid;
    pid_t leader_lives; /* the kernel clears it, and wakes the proxy, when the leader ends */
    pthread_t proxy;
    bool is_joined;
    sem_t started;
    atomic_bool has_returned; /* from `run` */
    atomic_bool left_in_order;
};

int thread_group_add(pthread_t *thread, size_t stack_size, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    int status = -pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return status;
}

static void *run_first(void *argument)
{
    struct thread_group *group = argument;
    group->pid = getpid();
    sem_post(&group->started);
    group->run(group->argument, group->procfs);
    group->has_returned = true;
    kill(group->pid, WAKE_SIGNAL);
    return NULL;
}

/* Returns once `run` has. It takes no lock, since Ringside may die with any of them held. */
UNMARKED static void outlive_parent(const struct thread_group *group)
{
    /* So that a SIGKILL for Ringside's process group leaves us to tidy up. */
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, WAKE_SIGNAL);
    const uint64_t signals = 1ull << (WAKE_SIGNAL - 1);
    while (!group->has_returned) {
        /* The signal comes each time that we pass to another thread, and at last to a process. */
        if (getppid() != group->parent) {
            leftovers_release(group->procfs);
            syscall(SYS_exit_group, 0);
        }
        syscall(SYS_rt_sigtimedwait, &signals, NULL, NULL, sizeof(signals));
    }
}

UNMARKED static int lead(void *argument)
{
    struct thread_group *group = argument;
    prctl(PR_SET_NAME, LEADER_NAME);
    pthread_t first;
    if (thread_group_add(&first, STACK_SIZE, run_first, group) == 0) {
        outlive_parent(group);
        pthread_join(first, NULL);
    }
    group->left_in_order = true;
    return 0;
}

/* Takes a dead leader's place, so that Ringside's own exit closes no target's file. */
static int replace_leader(void *group)
{
    outlive_parent(group);
    return 0;
}

/*
 * Returns the leader's PID once it has ended, or -1. Until then the thread-local storage is the
 * leader's, so this makes only bare system calls. CLONE_VFORK would do the waiting, but in a state
 * that adds to the load average and keeps Ctrl-Z from ever stopping the process.
 */
__attribute__((no_sanitize("address", "thread", "undefined"), noinline)) static pid_t
lend_thread(struct thread_group *group)
{
    _Alignas(16) char stack[LEADER_STACK_SIZE];
    group->leader_lives = 1;
    pid_t pid = glibc_clone(lead, stack + sizeof(stack), SHARED | CLONE_CHILD_CLEARTID, group, NULL,
                            NULL, &group->leader_lives);
    while (pid > 0 && __atomic_load_n(&group->leader_lives, __ATOMIC_ACQUIRE))
        syscall(SYS_futex, &group->leader_lives, FUTEX_WAIT, 1, NULL);
    return pid;
}

/* The dead threads may have held any lock, so nothing can be finished in order. */
static _Noreturn void share_fate(struct thread_group *group, pid_t pid)
{
    siginfo_t end = {0};
    for (int i = 0; i < REAP_TRIES && !end.si_pid; i++) {
        syscall(SYS_waitid, P_PID, pid, &end, WEXITED | WNOHANG | __WALL, NULL);
        clock_sleep(NS_PER_MS);
    }
    _Alignas(16) char stack[LEADER_STACK_SIZE];
    glibc_clone(replace_leader, stack + sizeof(stack), SHARED, group);
    if (end.si_pid && end.si_code == CLD_EXITED)
        _exit(end.si_status);
    /* While a thread of the child is stuck, we cannot learn how it ended. */
    int number = end.si_pid ? end.si_status : SIGKILL;
    signal(number, SIG_DFL);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    /* The first process of a PID namespace ignores its own signals. */
    _exit(128 + number);
}

static void drop_reference(struct thread_group *group)
{
    if (atomic_fetch_sub(&group->references, 1) == 1)
        free(group);
}

static void *run_proxy(void *argument)
{
    struct thread_group *group = argument;
    prctl(PR_SET_NAME, "rs-proxy");
    pid_t pid = lend_thread(group);
    if (pid > 0 && !group->left_in_order)
        share_fate(group, pid);
    if (pid > 0)
        waitpid(pid, NULL, __WALL);
    if (!group->has_returned) {
        sem_post(&group->started);
        group->run(group->argument, group->procfs);
    }
    cleanup_close(&group->procfs);
    drop_reference(group);
    return NULL;
}

int thread_group_start(void (*run)(void *argument, int procfs), void *argument,
                       struct thread_group **result)
{
    struct thread_group *group = malloc(sizeof(*group));
    if (!group)
        return -ENOMEM;
    struct error ignored;
    *group = (struct thread_group){.references = 2,
                                   .run = run,
                                   .argument = argument,
                                   .procfs = procfs_open(&ignored),
                                   .parent = getpid()};
    sem_init(&group->started, 0, 0);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int status = thread_group_add(&group->proxy, STACK_SIZE, run_proxy, group);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status) {
        cleanup_close(&group->procfs);
        free(group);
        return status;
    }
    TEMP_FAILURE_RETRY(sem_wait(&group->started));
    *result = group;
    return 0;
}

bool thread_group_is_ours(int procfs, pid_t pid)
{
    struct procfs_status status;
    CLEANUP(buffer_deinit) struct buffer name = {0};
    return procfs_read_status(procfs, pid, &status) == 0 && status.parent == getpid() &&
           procfs_load(procfs, status.pid, "comm", &name) == 0 &&
           strcmp(buffer_text(&name), LEADER_NAME "\n") == 0;
}

pid_t thread_group_pid(const struct thread_group *group)
{
    return group->pid;
}

void thread_group_await(struct thread_group *group)
{
    pthread_join(group->proxy, NULL);
    group->is_joined = true;
}

void thread_group_release(struct thread_group *group)
{
    if (!group)
        return;
    if (!group->is_joined)
        pthread_detach(group->proxy);
    drop_reference(group);
}
