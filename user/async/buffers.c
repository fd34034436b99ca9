#include "async/buffers.h"

#include <errno.h>
#include <sys/mman.h>

#include "abi/async.h"
#include "async/cycles.h"
#include "async/decode.h"
#include "async/marker.h"
#include "async/reclaimer.h"
#include "async/ring_owners.h"
#include "base/cleanup.h"
#include "os/clock.h"
#include "os/file.h"

#define COPY_SIZE (64 * KIB)
/* What one process may cost in a round, beside its quota of events. */
#define BYTES_A_ROUND (16 * MIB)
#define NAMES_A_ROUND 4096
#define FRAMES_A_ROUND (2u << 20)

#define ACCOUNT_NS (500 * NS_PER_MS)
#define IDLE_NS NS_PER_SECOND
/* A time that was worked out from cycles can be a little ahead. */
#define CLOCK_SLACK_NS NS_PER_MS
/* No hook is quicker, and no event smaller. A count that says otherwise is garbage. */
#define LEAST_HOOK_NS 2
#define LEAST_EVENT_SIZE 3
/* A program may have been losing events for this long when it is found. */
#define UNHEARD_NS (3 * NS_PER_SECOND)

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)

struct ring {
    unsigned index;
    struct ring_owner owner;
    uint64_t watermark; /* of the round in which it was found */
    uint64_t read_at;   /* all that was published by then has been told */
    uint32_t position;
    uint32_t events;     /* as the slot counts them */
    uint64_t lost;       /* hooks that found it full, as the slot counts them */
    bool has_been_reset; /* before that, what is passed over was written for another recorder */
    bool in_gap;
    uint64_t last_time;
    uint64_t active_at;
    uint32_t dirty; /* bytes written since it was last reclaimed, up to its size */
    bool trimming;
    uint32_t trimmed_at; /* its position when the trim began */
    struct task_counts counts;
    struct async_decoder decoder;
};

struct async_buffers {
    int fd;
    struct rs_async_header *header;
    struct reclaimer *reclaimer; /* owns `fd` and `header` */
    struct async_pool *pool;
    size_t pooled;
    size_t names_limit;
    struct ring_owners owners;
    uint64_t watermark; /* see async_buffers_watermark */
    struct async_names names;
    struct cycles cycles;
    uint32_t control;
    uint64_t unplaced;
    uint64_t previous_round;
    uint64_t account_due;
    size_t ring_count;
    struct ring *rings[RS_ASYNC_SLOTS];

    /* Of the round in hand. */
    const struct async_round *round;
    size_t found;
    size_t label_bytes;
    size_t bytes_left;
    bool wants_revision;
};

static size_t slots_used(const struct async_buffers *buffers)
{
    uint32_t used = LOAD(buffers->header->slots_used);
    return MIN(used, RS_ASYNC_SLOTS);
}

static bool has_thread(const struct async_buffers *buffers, size_t index)
{
    uint32_t state = LOAD(buffers->header->slots[index].state);
    return state == RS_ASYNC_LIVE || state == RS_ASYNC_EXITED;
}

/* NULL if the slot has no thread, or without memory. */
static struct ring *ring_of(struct async_buffers *buffers, size_t index)
{
    if (buffers->rings[index] ||
        reclaimer_state(buffers->reclaimer, (unsigned)index) == RECLAIM_FREEING ||
        !has_thread(buffers, index))
        return buffers->rings[index];
    struct ring *ring = buffers->rings[index] = calloc(1, sizeof(*ring));
    if (ring)
        *ring = (struct ring){
            .index = (unsigned)index, .read_at = buffers->previous_round, .has_been_reset = true};
    buffers->ring_count += ring != NULL;
    return ring;
}

static void raise_revision(struct async_buffers *buffers)
{
    buffers->control += RS_ASYNC_REVISION;
    buffers->control += buffers->control < RS_ASYNC_REVISION ? RS_ASYNC_REVISION : 0;
    STORE(buffers->header->control, buffers->control);
}

void async_buffers_switch(struct async_buffers *buffers, unsigned groups)
{
    if ((buffers->control & RS_ASYNC_ALL) == groups)
        return;
    buffers->control = (buffers->control & ~(uint32_t)RS_ASYNC_ALL) | groups;
    raise_revision(buffers);
}

static void pass_over_the_past(struct async_buffers *buffers)
{
    buffers->unplaced = LOAD(buffers->header->unplaced);
    for (size_t index = 0, count = slots_used(buffers); index < count; index++) {
        struct rs_async_slot *slot = &buffers->header->slots[index];
        struct ring *ring = ring_of(buffers, index);
        if (!ring)
            continue;
        uint64_t written = LOAD(slot->written);
        *ring = (struct ring){.index = ring->index,
                              .position = (uint32_t)written,
                              .events = (uint32_t)(written >> 32),
                              .dirty = RS_ASYNC_RING_SIZE};
        STORE(slot->read, ring->position);
        ring->lost = LOAD(slot->lost);
    }
}

int async_buffers_create(const struct async_buffers_options *options, struct async_buffers **result)
{
    AUTO_CLOSE int fd = options->fd;
    CLEANUP(namespaces_deinit) struct namespaces namespaces = options->namespaces;
    AUTO_FREE struct async_buffers *buffers = calloc(1, sizeof(*buffers));
    if (!buffers)
        return -ENOMEM;
    buffers->fd = fd;
    int status = async_map_header(fd, &buffers->header);
    if (status)
        return status;
    buffers->reclaimer = reclaimer_create(options->workers, namespaces.pid, fd, buffers->header);
    if (!buffers->reclaimer) {
        munmap(buffers->header, sizeof(*buffers->header));
        return -ENOMEM;
    }
    buffers->pool = options->pool;
    buffers->pool->members++;
    buffers->names_limit = options->names_limit;
    buffers->names = (struct async_names){.fd = TAKE_FD(fd)};
    buffers->owners = (struct ring_owners){.workers = options->workers, .namespaces = namespaces};
    buffers->watermark = UINT64_MAX;
    namespaces = (struct namespaces){0};

    uint32_t control = LOAD(buffers->header->control);
    if (!options->just_made || control >= RS_ASYNC_REVISION)
        pass_over_the_past(buffers);
    buffers->control = (control & ~(uint32_t)RS_ASYNC_GROUPS) | options->groups;
    cycles_update(&buffers->cycles);
    raise_revision(buffers);
    *result = TAKE(buffers);
    return 0;
}

static void trim(const struct async_buffers *buffers, struct ring *ring)
{
    reclaimer_trim(buffers->reclaimer, ring->index, ring->position);
    ring->trimming = true;
    ring->trimmed_at = ring->position;
    ring->dirty = 0;
}

static void forget_ring(struct async_buffers *buffers, struct ring *ring)
{
    buffers->rings[ring->index] = NULL;
    buffers->ring_count--;
    async_decoder_clear(&ring->decoder);
    free(ring);
}

static void free_slot(struct async_buffers *buffers, struct ring *ring)
{
    reclaimer_free(buffers->reclaimer, ring->index);
    forget_ring(buffers, ring);
}

void async_buffers_destroy(struct async_buffers *buffers)
{
    if (!buffers)
        return;
    buffers->control &= ~(uint32_t)RS_ASYNC_GROUPS;
    raise_revision(buffers);
    for (size_t index = 0; index < RS_ASYNC_SLOTS; index++) {
        struct ring *ring = buffers->rings[index];
        if (ring && LOAD(buffers->header->slots[index].state) == RS_ASYNC_EXITED) {
            free_slot(buffers, ring);
        } else if (ring) {
            if (!ring->trimming)
                trim(buffers, ring);
            forget_ring(buffers, ring);
        }
    }
    reclaimer_destroy(buffers->reclaimer);
    buffers->pool->members--;
    buffers->pool->bytes -= buffers->pooled;
    async_names_deinit(&buffers->names);
    ring_owners_deinit(&buffers->owners);
    free(buffers);
}

static void find_owner(struct async_buffers *buffers, struct ring *ring)
{
    const struct async_round *round = buffers->round;
    if (!ring->owner.listing)
        ring->watermark = round->watermark;
    struct ring_claim claim = {
        LOAD(buffers->header->slots[ring->index].tid), TASK_UNKNOWN_THREAD | ring->index,
        round->now, .trusts_listing = !buffers->previous_round, .cannot_wait = round->is_last};
    ring_owners_find(&buffers->owners, &ring->owner, &claim);
    if (!ring->owner.tid)
        buffers->watermark = MIN(buffers->watermark, ring->watermark);
}

/* All new rings are found before the threads are listed, so that the list has theirs. */
static void find_new_rings(struct async_buffers *buffers)
{
    ring_owners_collect(&buffers->owners);
    buffers->watermark = UINT64_MAX;
    for (size_t index = 0, count = slots_used(buffers); index < RS_ASYNC_SLOTS; index++) {
        struct ring *ring = index < count ? ring_of(buffers, index) : buffers->rings[index];
        if (ring && !ring->owner.tid)
            find_owner(buffers, ring);
    }
    if (buffers->watermark != UINT64_MAX)
        ring_owners_ask(&buffers->owners);
}

static bool put(struct async_buffers *buffers, struct ring *ring, uint64_t time,
                struct task_event *event, bool vital)
{
    event->pid = (uint32_t)buffers->owners.namespaces.pid;
    event->tid = ring ? ring->owner.tid : 0;
    if (ring)
        time = ring->last_time = MAX(time, ring->last_time);
    return buffers->round->put(buffers->round->context, time, event, vital);
}

/* What was published by the last reading has been told, so no gap starts earlier than that. */
static void put_gap(struct async_buffers *buffers, struct ring *ring)
{
    put(buffers, ring, ring ? ring->read_at : buffers->previous_round,
        &(struct task_event){.type = TASK_THREAD_GAP}, true);
}

/*
 * A program that has not been found yet writes all groups. And with no news of its functions, all
 * that stays true of a running task's stack is the root.
 */
static void keep_to_groups(uint32_t groups, struct task_event *event)
{
    if (!(groups & RS_ASYNC_LABELS))
        task_labels_release(TAKE(event->names.labels));
    if (groups & RS_ASYNC_FUNCTIONS || (event->type != TASK_RESUMED && event->type != TASK_MOVED))
        return;
    struct task_frame *top = event->names.stack;
    struct task_frame *root = top;
    while (root && root->caller)
        root = root->caller;
    event->names.stack = task_frame_hold(root);
    task_frame_release(top);
    event->dispatch.top = event->dispatch.root;
}

/* Returns false if the rest of the ring is to be dropped. `latest` is the present time. */
static bool take_event(struct async_buffers *buffers, struct ring *ring, uint8_t id,
                       struct cursor fields, uint64_t latest)
{
    struct task_event event;
    enum async_decoded result = async_decode(&ring->decoder, &buffers->names, id, fields, &event);
    if (result == ASYNC_EVENT)
        keep_to_groups(buffers->control, &event);
    uint64_t time = ring->decoder.cycles
                        ? cycles_time(&buffers->cycles, ring->decoder.time)
                        : ring->decoder.time - buffers->owners.namespaces.clock_offset;
    bool possible =
        result == ASYNC_PASSED || (result != ASYNC_BAD && time <= latest + CLOCK_SLACK_NS);
    time = MIN(time, latest);
    buffers->label_bytes += result == ASYNC_EVENT ? task_labels_size(event.names.labels) : 0;
    if (result == ASYNC_EVENT && !(possible && put(buffers, ring, time, &event, false))) {
        task_names_release(event.names);
        return false;
    }
    if (!possible)
        return false;
    /* Tasks may have run here unseen for as long as the gap lasted, so its end is one too. */
    if (result == ASYNC_OVERFLOW || (result == ASYNC_RESET && ring->in_gap)) {
        ring->in_gap = result == ASYNC_OVERFLOW;
        if (!put(buffers, ring, time, &(struct task_event){.type = TASK_THREAD_GAP}, false))
            return false;
    }
    ring->has_been_reset |= result == ASYNC_RESET;
    ring->counts.events += result == ASYNC_EVENT || result == ASYNC_UNKNOWN;
    ring->counts.lost += result == ASYNC_PASSED && ring->has_been_reset;
    ring->events++;
    return true;
}

/* Takes the whole events in one copy of the ring. Returns false as take_event does. */
static bool take_copy(struct async_buffers *buffers, struct ring *ring, uint32_t end)
{
    uint8_t copy[COPY_SIZE];
    uint32_t offset = ring->position % RS_ASYNC_RING_SIZE;
    uint32_t to_wrap = RS_ASYNC_RING_SIZE - offset;
    size_t size = MIN(MIN(end - ring->position, to_wrap), sizeof(copy));
    if (size > buffers->bytes_left ||
        file_read_at(buffers->fd, copy, size, RS_ASYNC_RING_OFFSET(ring->index) + offset))
        return false;
    buffers->bytes_left -= size;
    uint64_t latest = clock_now();
    uint32_t start = ring->position;
    for (struct cursor in = cursor_over(copy, size); cursor_left(&in);) {
        uint8_t id = cursor_byte(&in);
        if (id == RS_ASYNC_WRAP) {
            ring->position = start + to_wrap;
            return to_wrap <= end - start && to_wrap - (in.at - copy) < 2 * RS_ASYNC_MAX_WRITE;
        }
        struct cursor fields = cursor_split(&in, cursor_uleb(&in));
        if (in.failed)
            return ring->position != start;
        size_t spent = buffers->found++ + buffers->label_bytes / sizeof(struct task_event);
        if (spent >= buffers->round->quota || !take_event(buffers, ring, id, fields, latest))
            return false;
        ring->position = start + (uint32_t)(in.at - copy);
    }
    return true;
}

/* Garbage counts as one loss. */
static uint64_t believe(uint64_t count, uint64_t most)
{
    return count <= most ? count : 1;
}

/* What the program's count of lost hooks has grown by since it was read, at `since` or never. */
static uint64_t hooks_lost(uint64_t since, uint64_t growth)
{
    if (!growth)
        return 0;
    uint64_t now = MAX(clock_now(), since);
    uint64_t elapsed = since ? now - since : UNHEARD_NS;
    return believe(growth, (elapsed + CLOCK_SLACK_NS) / LEAST_HOOK_NS);
}

static void drop_rest(struct async_buffers *buffers, struct ring *ring, uint64_t written)
{
    uint32_t size = (uint32_t)written - ring->position;
    uint32_t most = size <= RS_ASYNC_RING_SIZE ? size / LEAST_EVENT_SIZE : 0;
    ring->counts.lost += believe(MAX((uint32_t)(written >> 32) - ring->events, 1), most);
    ring->position = (uint32_t)written;
    ring->in_gap = true;
    async_decoder_clear(&ring->decoder);
    put_gap(buffers, ring);
    buffers->wants_revision = true;
}

static void read_ring(struct async_buffers *buffers, struct ring *ring, bool trusted)
{
    struct rs_async_slot *slot = &buffers->header->slots[ring->index];
    /*
     * On a busy machine a writer that has woken could outrun a trim that still awaits its worker.
     */
    if (ring->trimming && (uint32_t)LOAD(slot->written) != ring->position &&
        reclaimer_call_off(buffers->reclaimer, ring->index)) {
        ring->trimming = false;
        ring->dirty = RS_ASYNC_RING_SIZE;
    }
    /* Before `written`, so that all that a finished trim may have zeroed is dropped. */
    enum reclaim_state reclaim =
        ring->trimming ? reclaimer_state(buffers->reclaimer, ring->index) : RECLAIM_NONE;
    ring->trimming = reclaim == RECLAIM_TRIMMING;
    uint64_t written = LOAD(slot->written);
    uint32_t end = (uint32_t)written;
    uint32_t size = end - ring->position;
    uint64_t now = buffers->round->now;
    bool spoiled = reclaim == RECLAIM_SPOILED ||
                   (ring->trimming && size && !reclaimer_spares(ring->trimmed_at, end));
    bool good = trusted && !spoiled && size <= RS_ASYNC_RING_SIZE;
    while (good && ring->position != end)
        good = take_copy(buffers, ring, end);
    ring->active_at = size || !ring->active_at ? now : ring->active_at;
    ring->dirty = MIN(ring->dirty + (uint64_t)size, RS_ASYNC_RING_SIZE);
    if (good && !ring->trimming && ring->dirty > RECLAIM_KEPT_SIZE &&
        now - ring->active_at > IDLE_NS)
        trim(buffers, ring);
    if (!good)
        drop_rest(buffers, ring, written);
    ring->events = (uint32_t)(written >> 32);
    STORE(slot->read, ring->position);
    uint64_t lost = LOAD(slot->lost);
    ring->counts.lost += hooks_lost(ring->read_at, lost - ring->lost);
    ring->lost = lost;
    ring->read_at = now;
}

static void put_counts(const struct async_buffers *buffers, uint32_t tid,
                       struct task_counts *counts)
{
    struct task_event event = {.type = TASK_THREAD_COUNTS,
                               .pid = (uint32_t)buffers->owners.namespaces.pid,
                               .tid = tid,
                               .counts = *counts};
    if (counts->events || counts->lost)
        buffers->round->put(buffers->round->context, buffers->round->now, &event, true);
    *counts = (struct task_counts){0};
}

static size_t names_bytes(const struct async_names *names)
{
    return names->frames.bytes + map_bytes(&names->frames.by_path) + map_bytes(&names->sites);
}

/* What the others leave, or else an equal share, so that no process can crowd another out. */
static size_t room_for_names(const struct async_buffers *buffers)
{
    const struct async_pool *pool = buffers->pool;
    size_t others = MIN(pool->bytes - buffers->pooled, pool->limit);
    size_t room = MAX(pool->limit - others, pool->limit / pool->members);
    return MIN(room, buffers->names_limit);
}

size_t async_buffers_read(struct async_buffers *buffers, const struct async_round *round)
{
    buffers->round = round;
    buffers->found = buffers->label_bytes = 0;
    cycles_update(&buffers->cycles);
    buffers->bytes_left = BYTES_A_ROUND;
    buffers->names.frames.limit = room_for_names(buffers);
    buffers->names.reads_left = NAMES_A_ROUND;
    buffers->names.frames_left = FRAMES_A_ROUND;
    /* If it is not ours, the library has given up waiting for us, and has written nothing since. */
    bool trusted = LOAD(buffers->header->control) == buffers->control;
    buffers->wants_revision = !trusted;
    bool accounts = round->accounts || round->now >= buffers->account_due;

    find_new_rings(buffers);
    for (size_t index = 0; index < RS_ASYNC_SLOTS; index++) {
        struct ring *ring = buffers->rings[index];
        if (!ring || !ring->owner.tid)
            continue;
        bool exited = LOAD(buffers->header->slots[index].state) == RS_ASYNC_EXITED;
        read_ring(buffers, ring, trusted);
        if (accounts || exited)
            put_counts(buffers, ring->owner.tid, &ring->counts);
        if (exited) {
            /* It may have worked for long after its last event, and its samples need its labels. */
            put(buffers, ring, round->now, &(struct task_event){.type = TASK_THREAD_ENDED}, true);
            free_slot(buffers, ring);
        }
    }
    uint64_t unplaced = LOAD(buffers->header->unplaced);
    if (unplaced != buffers->unplaced) {
        put_gap(buffers, NULL);
        put_counts(buffers, 0,
                   &(struct task_counts){
                       .lost = hooks_lost(buffers->previous_round, unplaced - buffers->unplaced)});
    }
    buffers->unplaced = unplaced;
    if (buffers->wants_revision)
        raise_revision(buffers);
    if (round->now >= buffers->account_due) {
        buffers->account_due = round->now + ACCOUNT_NS;
        if (names_bytes(&buffers->names) > buffers->names.frames.limit / 2)
            async_names_sweep(&buffers->names);
    }
    buffers->pool->bytes += names_bytes(&buffers->names) - buffers->pooled;
    buffers->pooled = names_bytes(&buffers->names);
    buffers->previous_round = round->now;
    return buffers->found;
}

uint64_t async_buffers_watermark(const struct async_buffers *buffers)
{
    return buffers->watermark;
}

size_t async_buffers_bytes(const struct async_buffers *buffers)
{
    return sizeof(*buffers) + buffers->ring_count * sizeof(struct ring) + buffers->pooled;
}
