/*
 * Threads stuck on mutexes of one kind: locks KIND
 * "ring 0" to "ring 2" wait for each other, "queued" waits for "ring 0", and "left" waits for a
 * thread that has exited. "signalled", "posted" and "joiner" wait on futexes that are not mutexes.
 */
#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>

#include "workload.h"

#define RING 3

static pthread_mutex_t ring[RING];
static pthread_mutex_t abandoned = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all_holding;
static int timed;

static FRAME void acquire(pthread_mutex_t *mutex)
{
    if (timed)
        pthread_mutex_timedlock(mutex, &(struct timespec){.tv_sec = time(NULL) + 3600});
    else
        pthread_mutex_lock(mutex);
}

static FRAME void *in_ring(void *own)
{
    long me = (pthread_mutex_t *)own - ring;
    char name[32];
    snprintf(name, sizeof(name), "ring %ld", me);
    prctl(PR_SET_NAME, name);
    acquire(own);
    pthread_barrier_wait(&all_holding);
    acquire(&ring[(me + 1) % RING]);
    return NULL;
}

static FRAME void *waiter(void *name)
{
    prctl(PR_SET_NAME, name);
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    sem_t semaphore;
    sem_init(&semaphore, 0, 0);
    pthread_mutex_lock(&mutex);
    if (strcmp(name, "signalled") == 0)
        pthread_cond_wait(&condition, &mutex);
    else if (strcmp(name, "posted") == 0)
        sem_wait(&semaphore);
    else
        acquire(strcmp(name, "left") == 0 ? &abandoned : &ring[0]);
    return NULL;
}

static void *abandon(void *unused)
{
    pthread_mutex_lock(&abandoned);
    return unused;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    timed = strcmp(argv[1], "timed") == 0;
    if (strcmp(argv[1], "recursive") == 0)
        pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
    if (strcmp(argv[1], "robust") == 0)
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    /* The kernel refuses to close a ring of these, so only the first is one. */
    for (int i = RING - 1; i >= 0; i--) {
        if (i == 0 && strcmp(argv[1], "inherit") == 0)
            pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
        pthread_mutex_init(&ring[i], &kind);
    }

    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, abandon, NULL) == 0 && pthread_join(thread, NULL) == 0);
    pthread_barrier_init(&all_holding, NULL, RING + 1);
    for (int i = 0; i < RING; i++)
        CHECK(pthread_create(&thread, NULL, in_ring, &ring[i]) == 0);
    pthread_barrier_wait(&all_holding);
    char *names[] = {"queued", "left", "signalled", "posted"};
    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++)
        CHECK(pthread_create(&thread, NULL, waiter, names[i]) == 0);
    prctl(PR_SET_NAME, "joiner");
    puts("ready");
    fflush(stdout);
    return pthread_join(thread, NULL);
}
