#include "merge/merge.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "base/array.h"
#include "base/shortage.h"

/* Memory goes back to the budget a run at a time, so runs stay small. */
#define RUN_LIMIT ((size_t)96 << 10)
/* All threads share the budget's counter, so an open run is charged in steps. */
#define CHARGE_STEP 4096
#define CACHE_LINE ((size_t)64)
#define MAX_PREFETCH 1024

struct header {
    uint64_t time;
    uint64_t size;
};

struct run {
    struct run *next;
    struct merge_source *source;
    uint64_t order; /* breaks ties, so that equal times keep their order */
    size_t size;
    size_t read;
    uint64_t data[];
};

struct merge_source {
    struct merge *merge;
    /* Running totals of bytes. Each has one writer, so none needs a locked instruction. */
    atomic_size_t pushed;
    atomic_size_t charged;
    atomic_size_t freed;
    uint64_t watermark; /* under the lock */
    /* The producer's. */
    struct run *open;
    uint64_t open_time;
};

struct heap_item {
    uint64_t time;
    struct run *run;
};

struct merge {
    struct merge_options options;
    pthread_mutex_t lock;
    pthread_cond_t wakeup;
    bool woken;
    struct run *sealed;
    uint64_t sealed_count;
    /* The consumer's. */
    ARRAY(struct heap_item) heap;
    struct run *finished;
    uint64_t horizon;
    uint64_t last_time;
    struct merge_source sources[];
};

static size_t footprint(size_t size)
{
    return sizeof(struct header) + roundup(size, 8);
}

static struct header *run_header(struct run *run, size_t offset)
{
    return (struct header *)&run->data[offset / 8];
}

static size_t total(const atomic_size_t *counter)
{
    return atomic_load_explicit(counter, memory_order_acquire);
}

static void add(atomic_size_t *counter, size_t bytes)
{
    atomic_store_explicit(counter, total(counter) + bytes, memory_order_release);
}

/* `behind` is read first, so that no thread sees it ahead. */
static size_t pushed_since(const struct merge_source *source, const atomic_size_t *behind)
{
    size_t mark = total(behind);
    return total(&source->pushed) - mark;
}

static void charge(struct merge_source *source)
{
    size_t bytes = pushed_since(source, &source->charged);
    budget_force(source->merge->options.budget, bytes);
    add(&source->charged, bytes);
}

static void run_free(struct run *run)
{
    if (!run)
        return;
    add(&run->source->freed, run->size);
    budget_return(run->source->merge->options.budget, run->size);
    free(run);
}

int merge_create(const struct merge_options *options, struct merge **result)
{
    struct merge *merge = calloc(1, sizeof(*merge) + options->sources * sizeof(merge->sources[0]));
    if (!merge)
        return -ENOMEM;
    merge->options = *options;
    pthread_mutex_init(&merge->lock, NULL);
    pthread_cond_init(&merge->wakeup, NULL);
    for (size_t i = 0; i < options->sources; i++)
        merge->sources[i].merge = merge;
    *result = merge;
    return 0;
}

void merge_destroy(struct merge *merge)
{
    if (!merge)
        return;
    for (size_t i = 0; i < merge->options.sources; i++) {
        charge(&merge->sources[i]);
        run_free(merge->sources[i].open);
    }
    for (struct run *run = merge->sealed, *next; run; run = next) {
        next = run->next;
        run_free(run);
    }
    array_for_each(item, &merge->heap)
        run_free(item->run);
    array_free(&merge->heap);
    run_free(merge->finished);
    pthread_cond_destroy(&merge->wakeup);
    pthread_mutex_destroy(&merge->lock);
    free(merge);
}

struct merge_source *merge_source(struct merge *merge, size_t index)
{
    return &merge->sources[index];
}

static void seal(struct merge_source *source)
{
    struct run *run = source->open;
    if (!run)
        return;
    source->open = NULL;
    charge(source);
    /* A copy, because blocks shrunk by realloc leave holes that glibc never fills again. */
    struct run *fitted = run->size < RUN_LIMIT / 8 * 7 ? malloc(sizeof(*run) + run->size) : NULL;
    if (fitted) {
        memcpy(fitted, run, sizeof(*run) + run->size);
        free(run);
        run = fitted;
    }

    struct merge *merge = source->merge;
    pthread_mutex_lock(&merge->lock);
    run->order = merge->sealed_count++;
    run->next = merge->sealed;
    merge->sealed = run;
    pthread_mutex_unlock(&merge->lock);
}

size_t merge_queued(struct merge_source *source)
{
    return pushed_since(source, &source->freed);
}

bool merge_has_room(struct merge_source *source, size_t size)
{
    const struct merge_options *options = &source->merge->options;
    size_t queued = merge_queued(source) + footprint(size);
    if (queued > options->cap)
        return false;
    if (queued <= options->guaranteed)
        return true;
    /*
     * A queue leaves as much to others as it has taken, so stalled ones cannot starve the rest. The
     * program counts among those others, or a small budget would have no room for a burst.
     */
    size_t for_program = options->budget->for_program;
    size_t to_leave = queued - MIN(for_program, queued - footprint(size));
    return budget_has_room(options->budget, to_leave + pushed_since(source, &source->charged));
}

void *merge_push_always(struct merge_source *source, uint64_t time, size_t size)
{
    size_t bytes = footprint(size);
    if (source->open && (time < source->open_time || source->open->size + bytes > RUN_LIMIT))
        seal(source);

    if (!source->open) {
        source->open = malloc(sizeof(struct run) + MAX(bytes, RUN_LIMIT));
        if (!source->open)
            return NULL;
        *source->open = (struct run){.source = source};
    }
    size_t used = source->open->size;
    source->open->size += bytes;
    source->open_time = time;
    add(&source->pushed, bytes);
    if (used == 0 || pushed_since(source, &source->charged) >= CHARGE_STEP)
        charge(source);

    struct header *header = run_header(source->open, used);
    *header = (struct header){time, size};
    return header + 1;
}

void *merge_push_surely(struct merge_source *source, uint64_t time, size_t size)
{
    void *space;
    for (unsigned turns = 0; !(space = merge_push_always(source, time, size));)
        shortage_wait(&turns);
    return space;
}

void *merge_push(struct merge_source *source, uint64_t time, size_t size)
{
    return merge_has_room(source, size) ? merge_push_always(source, time, size) : NULL;
}

void merge_publish(struct merge_source *source, uint64_t watermark)
{
    seal(source);
    pthread_mutex_lock(&source->merge->lock);
    source->watermark = watermark;
    pthread_mutex_unlock(&source->merge->lock);
}

bool merge_is_empty(struct merge *merge)
{
    for (size_t i = 0; i < merge->options.sources; i++)
        if (merge_queued(&merge->sources[i]))
            return false;
    return true;
}

void merge_wake(struct merge *merge)
{
    pthread_mutex_lock(&merge->lock);
    merge->woken = true;
    pthread_mutex_unlock(&merge->lock);
    pthread_cond_signal(&merge->wakeup);
}

static bool comes_before(const struct heap_item *a, const struct heap_item *b)
{
    if (__builtin_expect(a->time == b->time, false))
        return a->run->order < b->run->order;
    return a->time < b->time;
}

static void heap_rise(struct heap_item *heap, size_t at, struct heap_item item)
{
    for (; at > 0 && comes_before(&item, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = item;
}

static int heap_add(struct merge *merge, struct run *run)
{
    struct heap_item item = {run_header(run, 0)->time, run};
    if (array_push(&merge->heap, item))
        return -ENOMEM;
    heap_rise(merge->heap.items, merge->heap.count - 1, item);
    return 0;
}

/*
 * A run's next record mostly belongs near the bottom. So the hole goes all the way down, which
 * takes no branch that could be mispredicted, and the item rises from there.
 */
static void heap_replace_top(struct merge *merge, struct heap_item item)
{
    struct heap_item *heap = merge->heap.items;
    size_t count = merge->heap.count;
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * child + 1) {
        if (child + 1 < count)
            child += comes_before(&heap[child + 1], &heap[child]);
        heap[at] = heap[child];
    }
    heap_rise(heap, at, item);
}

void merge_collect(struct merge *merge, bool wait)
{
    pthread_mutex_lock(&merge->lock);
    while (wait && !merge->woken)
        pthread_cond_wait(&merge->wakeup, &merge->lock);
    merge->woken = false;
    for (unsigned turns = 0; merge->sealed;) {
        if (heap_add(merge, merge->sealed) == 0) {
            merge->sealed = merge->sealed->next;
            continue;
        }
        /* The run may hold anything, so nothing can be let through without it. */
        pthread_mutex_unlock(&merge->lock);
        shortage_wait(&turns);
        pthread_mutex_lock(&merge->lock);
    }
    merge->horizon = MERGE_IDLE;
    for (size_t i = 0; i < merge->options.sources; i++)
        merge->horizon = MIN(merge->horizon, merge->sources[i].watermark);
    pthread_mutex_unlock(&merge->lock);
}

bool merge_next(struct merge *merge, struct merge_record *record)
{
    run_free(merge->finished);
    merge->finished = NULL;
    if (merge->heap.count == 0 || merge->heap.items[0].time > merge->horizon)
        return false;

    struct run *run = merge->heap.items[0].run;
    struct header *header = run_header(run, run->read);
    merge->last_time = MAX(merge->last_time, header->time);
    *record = (struct merge_record){
        .time = merge->last_time,
        .late = merge->last_time - header->time,
        .source = (uint32_t)(run->source - merge->sources),
        .size = (uint32_t)header->size,
        .data = header + 1,
    };
    run->read += footprint(header->size);
    if (run->read < run->size) {
        struct header *next = run_header(run, run->read);
        /* With many runs, the processor cannot follow them all by itself. */
        for (size_t at = CACHE_LINE; at < MIN(next->size, MAX_PREFETCH) + 2 * CACHE_LINE;
             at += CACHE_LINE)
            __builtin_prefetch((char *)next + at);
        heap_replace_top(merge, (struct heap_item){next->time, run});
    } else {
        merge->finished = run;
        heap_replace_top(merge, merge->heap.items[--merge->heap.count]);
    }
    return true;
}
