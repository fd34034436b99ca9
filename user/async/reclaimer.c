#include "async/reclaimer.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"

#define PAGE 4096u

struct chore {
    enum reclaim_state state;
    uint32_t position;
    bool has_begun;
};

struct reclaimer {
    struct workers *workers;
    pid_t pid;
    int fd;
    struct rs_async_header *header;
    pthread_mutex_t lock; /* guards `working`, `abandoned` and `chores`; never held in a punch */
    bool working;         /* a job is queued or running, and will see any new chore */
    bool abandoned;       /* that job is to release the reclaimer */
    struct chore chores[RS_ASYNC_SLOTS];
};

struct reclaim_job {
    struct worker_job job;
    struct reclaimer *reclaimer;
};

struct reclaimer *reclaimer_create(struct workers *workers, pid_t pid, int fd,
                                   struct rs_async_header *header)
{
    struct reclaimer *reclaimer = calloc(1, sizeof(*reclaimer));
    if (!reclaimer)
        return NULL;
    reclaimer->workers = workers;
    reclaimer->pid = pid;
    reclaimer->fd = fd;
    reclaimer->header = header;
    pthread_mutex_init(&reclaimer->lock, NULL);
    return reclaimer;
}

static void release(struct reclaimer *reclaimer)
{
    /* Closing might not unlock it: a child that is being started may have a copy. */
    flock(reclaimer->fd, LOCK_UN);
    munmap(reclaimer->header, sizeof(*reclaimer->header));
    close(reclaimer->fd);
    pthread_mutex_destroy(&reclaimer->lock);
    free(reclaimer);
}

void reclaimer_destroy(struct reclaimer *reclaimer)
{
    pthread_mutex_lock(&reclaimer->lock);
    bool working = reclaimer->working;
    reclaimer->abandoned = working;
    pthread_mutex_unlock(&reclaimer->lock);
    if (!working)
        release(reclaimer);
}

bool reclaimer_spares(uint32_t position, uint32_t end)
{
    return end - position / PAGE * PAGE < RECLAIM_KEPT_SIZE / 2;
}

static void punch(int fd, unsigned slot, struct chore chore)
{
    bool whole = chore.state == RECLAIM_FREEING;
    uint32_t start = whole ? 0 : chore.position / PAGE * PAGE + RECLAIM_KEPT_SIZE;
    for (uint32_t size = RS_ASYNC_RING_SIZE - (whole ? 0 : RECLAIM_KEPT_SIZE); size;) {
        uint32_t offset = start % RS_ASYNC_RING_SIZE;
        uint32_t part = MIN(size, RS_ASYNC_RING_SIZE - offset);
        (void)fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                        (off_t)(RS_ASYNC_RING_OFFSET(slot) + offset), part);
        start += part;
        size -= part;
    }
}

static enum reclaim_state conclude(struct rs_async_slot *slot, struct chore chore)
{
    if (chore.state == RECLAIM_TRIMMING) {
        uint32_t end = (uint32_t)__atomic_load_n(&slot->written, __ATOMIC_ACQUIRE);
        return reclaimer_spares(chore.position, end) ? RECLAIM_NONE : RECLAIM_SPOILED;
    }
    __atomic_store_n(&slot->written, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&slot->lost, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&slot->read, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&slot->state, RS_ASYNC_FREE, __ATOMIC_RELEASE);
    return RECLAIM_NONE;
}

static void run_chores(struct worker_job *job)
{
    struct reclaimer *reclaimer = ((struct reclaim_job *)job)->reclaimer;
    pthread_mutex_lock(&reclaimer->lock);
    /* It ends after one whole turn round the slots under the lock, so it misses no chore. */
    for (unsigned slot = 0, clean = 0; clean < RS_ASYNC_SLOTS; slot = (slot + 1) % RS_ASYNC_SLOTS) {
        struct chore chore = reclaimer->chores[slot];
        clean++;
        if (chore.state != RECLAIM_TRIMMING && chore.state != RECLAIM_FREEING)
            continue;
        reclaimer->chores[slot].has_begun = true;
        pthread_mutex_unlock(&reclaimer->lock);
        punch(reclaimer->fd, slot, chore);
        pthread_mutex_lock(&reclaimer->lock);
        if (reclaimer->chores[slot].state == chore.state)
            reclaimer->chores[slot].state = conclude(&reclaimer->header->slots[slot], chore);
        clean = 0;
    }
    reclaimer->working = false;
    bool abandoned = reclaimer->abandoned;
    pthread_mutex_unlock(&reclaimer->lock);
    if (abandoned)
        release(reclaimer);
}

static void free_job(struct worker_job *job)
{
    free(job);
}

static bool start_job(struct reclaimer *reclaimer)
{
    struct reclaim_job *job = malloc(sizeof(*job));
    if (!job)
        return false;
    *job = (struct reclaim_job){
        {.key = workers_process_key(reclaimer->pid), .run = run_chores, .release = free_job},
        reclaimer};
    if (workers_submit(reclaimer->workers, &job->job) == 0)
        return true;
    free(job);
    return false;
}

/* Without a worker, the memory is kept. */
static void ask(struct reclaimer *reclaimer, unsigned slot, struct chore chore)
{
    pthread_mutex_lock(&reclaimer->lock);
    if (!reclaimer->working)
        reclaimer->working = start_job(reclaimer);
    if (reclaimer->working)
        reclaimer->chores[slot] = chore;
    else if (chore.state == RECLAIM_FREEING)
        reclaimer->chores[slot].state = conclude(&reclaimer->header->slots[slot], chore);
    pthread_mutex_unlock(&reclaimer->lock);
}

void reclaimer_trim(struct reclaimer *reclaimer, unsigned slot, uint32_t position)
{
    ask(reclaimer, slot, (struct chore){.state = RECLAIM_TRIMMING, .position = position});
}

bool reclaimer_call_off(struct reclaimer *reclaimer, unsigned slot)
{
    pthread_mutex_lock(&reclaimer->lock);
    struct chore *chore = &reclaimer->chores[slot];
    bool is_waiting = chore->state == RECLAIM_TRIMMING && !chore->has_begun;
    if (is_waiting)
        chore->state = RECLAIM_NONE;
    pthread_mutex_unlock(&reclaimer->lock);
    return is_waiting;
}

void reclaimer_free(struct reclaimer *reclaimer, unsigned slot)
{
    ask(reclaimer, slot, (struct chore){.state = RECLAIM_FREEING});
}

enum reclaim_state reclaimer_state(struct reclaimer *reclaimer, unsigned slot)
{
    pthread_mutex_lock(&reclaimer->lock);
    enum reclaim_state state = reclaimer->chores[slot].state;
    if (state == RECLAIM_SPOILED)
        reclaimer->chores[slot].state = RECLAIM_NONE;
    pthread_mutex_unlock(&reclaimer->lock);
    return state;
}
