#include "async/reclaimer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/thread.h"

#define PAGE 4096u
#define PATIENCE_MS 50

struct chore {
    enum reclaim_state state;
    uint32_t position;
};

struct reclaimer {
    int fd;
    struct rs_async_header *header;
    pthread_mutex_t lock; /* never held during a punch */
    bool working;
    bool abandoned; /* its thread is to release it */
    struct chore chores[RS_ASYNC_SLOTS];
};

struct reclaimer *reclaimer_create(int fd, struct rs_async_header *header)
{
    struct reclaimer *reclaimer = calloc(1, sizeof(*reclaimer));
    if (!reclaimer)
        return NULL;
    reclaimer->fd = fd;
    reclaimer->header = header;
    pthread_mutex_init(&reclaimer->lock, NULL);
    return reclaimer;
}

static void release(struct reclaimer *reclaimer)
{
    munmap(reclaimer->header, sizeof(*reclaimer->header));
    close(reclaimer->fd);
    pthread_mutex_destroy(&reclaimer->lock);
    free(reclaimer);
}

void reclaimer_destroy(struct reclaimer *reclaimer)
{
    uint64_t deadline = clock_now() + PATIENCE_MS * NS_PER_MS;
    pthread_mutex_lock(&reclaimer->lock);
    while (reclaimer->working && clock_now() < deadline) {
        pthread_mutex_unlock(&reclaimer->lock);
        clock_sleep(NS_PER_MS / 5);
        pthread_mutex_lock(&reclaimer->lock);
    }
    /* A child that is being started may have a copy of the descriptor. */
    flock(reclaimer->fd, LOCK_UN);
    bool working = reclaimer->abandoned = reclaimer->working;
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

static void *work(void *argument)
{
    struct reclaimer *reclaimer = argument;
    pthread_mutex_lock(&reclaimer->lock);
    for (unsigned slot = 0, clean = 0; clean < RS_ASYNC_SLOTS && !reclaimer->abandoned;
         slot = (slot + 1) % RS_ASYNC_SLOTS, clean++) {
        struct chore chore = reclaimer->chores[slot];
        if (chore.state != RECLAIM_TRIMMING && chore.state != RECLAIM_FREEING)
            continue;
        pthread_mutex_unlock(&reclaimer->lock);
        punch(reclaimer->fd, slot, chore);
        pthread_mutex_lock(&reclaimer->lock);
        if (!reclaimer->abandoned && reclaimer->chores[slot].state == chore.state)
            reclaimer->chores[slot].state = conclude(&reclaimer->header->slots[slot], chore);
        clean = (unsigned)-1;
    }
    reclaimer->working = false;
    bool abandoned = reclaimer->abandoned;
    pthread_mutex_unlock(&reclaimer->lock);
    if (abandoned)
        release(reclaimer);
    return NULL;
}

/* Without a thread, the memory is kept. */
static void ask(struct reclaimer *reclaimer, unsigned slot, struct chore chore)
{
    struct thread thread;
    pthread_mutex_lock(&reclaimer->lock);
    if (!reclaimer->working && thread_start(&thread, "reclaim", work, reclaimer) == 0) {
        pthread_detach(thread.handle);
        reclaimer->working = true;
    }
    if (reclaimer->working)
        reclaimer->chores[slot] = chore;
    else if (chore.state == RECLAIM_FREEING)
        reclaimer->chores[slot].state = conclude(&reclaimer->header->slots[slot], chore);
    pthread_mutex_unlock(&reclaimer->lock);
}

void reclaimer_trim(struct reclaimer *reclaimer, unsigned slot, uint32_t position)
{
    ask(reclaimer, slot, (struct chore){RECLAIM_TRIMMING, position});
}

void reclaimer_free(struct reclaimer *reclaimer, unsigned slot)
{
    ask(reclaimer, slot, (struct chore){RECLAIM_FREEING, 0});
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
