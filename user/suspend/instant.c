#include "suspend/instant.h"

#include <errno.h>

#include "base/cleanup.h"
#include "os/clock.h"

#define DEADLINE_NS NS_PER_SECOND
#define POLL_NS 20000
/* Rounds that sleepers may spoil before those that moved are stopped; and before all are. */
#define ROUNDS_TO_STOP_MOVERS 4
#define ROUNDS_TO_STOP_ALL 12

#define MAX_STACK (8 * MIB)
#define MAX_STACK_WHEN_SHORT (64 * KIB)
#define PLENTY_OF_BYTES (256 * MIB)

struct capture {
    struct instant *instant;
    struct kernel *kernel;
    struct hold *hold;
    struct runtime_reader *reader;
    struct map copies; /* by tid */
    size_t bytes;
    struct buffer listing;
    struct pid_list to_stop;
    unsigned spoilt_rounds;
    uint64_t first_stop;
    uint64_t image; /* of the first thread seen */
    /* Of the round in hand. */
    bool has_frames;
    bool wants_frames;
    bool spoilt;  /* a thread that we do not hold is new or has moved */
    bool pending; /* a thread that we hold has not come to rest, or has only just */
    bool failed;
};

static void capture_deinit(struct capture *capture)
{
    map_for_each(entry, &capture->copies)
        free(entry->pointer);
    map_deinit(&capture->copies);
    buffer_deinit(&capture->listing);
    pid_list_deinit(&capture->to_stop);
}

static void forget(struct capture *capture, uint32_t tid)
{
    struct sleeper *copy = map_get_pointer(&capture->copies, tid);
    map_remove(&capture->copies, tid);
    capture->bytes -= copy ? copy->size : 0;
    free(copy);
}

static void take_copy(struct capture *capture, const struct rs_thread *thread)
{
    struct sleeper *copy =
        runtime_reader_copy(capture->reader, thread,
                            capture->bytes < PLENTY_OF_BYTES ? MAX_STACK : MAX_STACK_WHEN_SHORT);
    if (copy && map_put_pointer(&capture->copies, thread->tid, copy) == 0) {
        capture->bytes += copy->size;
        return;
    }
    free(copy);
    capture->failed = true;
}

static bool is_held(const struct capture *capture, uint32_t tid)
{
    return map_get(&capture->hold->stopped, tid);
}

static void look_at(struct capture *capture, const struct rs_thread *thread)
{
    const struct sleeper *copy = map_get_pointer(&capture->copies, thread->tid);
    if (is_held(capture, thread->tid)) {
        /* It may still switch on its way to the stop, but it runs none of its own code. */
        if (copy)
            return;
        capture->pending = true;
        if (thread->still)
            take_copy(capture, thread);
        return;
    }
    bool runs = !thread->still || thread->state == RS_THREAD_RUNNING;
    bool stop_all =
        capture->spoilt_rounds >= ROUNDS_TO_STOP_ALL && thread->state == RS_THREAD_SLEEPING;
    if (copy && sleeper_is_undisturbed(copy, thread) && !stop_all)
        return;

    forget(capture, thread->tid);
    capture->spoilt = true;
    bool stoppable = thread->state != RS_THREAD_ZOMBIE && thread->state != RS_THREAD_TRACED;
    if (stoppable && (runs || capture->spoilt_rounds >= ROUNDS_TO_STOP_MOVERS))
        capture->failed |= array_push(&capture->to_stop.pids, (pid_t)thread->tid) != 0;
    else if (capture->has_frames && thread->still)
        take_copy(capture, thread);
    else
        capture->wants_frames = true;
}

static void load_maps(const struct capture *capture)
{
    procfs_load(capture->hold->procfs, capture->instant->maps_tid, "maps", &capture->instant->maps);
}

/* Returns 1 while there is more to do. */
static int run_round(struct capture *capture, struct error *error)
{
    /* Kernel stacks are most of a listing's cost, so a listing that only checks goes without. */
    capture->has_frames = capture->wants_frames;
    capture->wants_frames = capture->spoilt = capture->pending = false;
    capture->to_stop.pids.count = 0;
    capture->instant->time = clock_now();
    pid_t pid = capture->hold->pid;
    int status = kernel_list_threads(capture->kernel, pid,
                                     (struct rs_listing){.with_frames = capture->has_frames},
                                     &capture->listing);
    if (status)
        return error_system(error, status, "list the threads");

    uint32_t count = 0;
    uint32_t alive = 0;
    uint32_t expected = 0;
    bool all_copied = true;
    const struct rs_thread *thread;
    for (struct cursor in = cursor_over(capture->listing.data, capture->listing.size);
         (thread = kernel_next_thread(&in)); count++) {
        capture->image = capture->image ? capture->image : thread->image;
        /* Thread ids, and so what is held, no longer mean what they did. */
        if (thread->image != capture->image)
            return error_set(error, -EAGAIN,
                             "timeout: process %d keeps starting new programs; try again", pid);
        look_at(capture, thread);
        alive += thread->state != RS_THREAD_ZOMBIE;
        if (alive == 1 && thread->state != RS_THREAD_ZOMBIE)
            capture->instant->maps_tid = (pid_t)thread->tid;
        all_copied &= map_get(&capture->copies, thread->tid) != 0;
        expected = MAX(expected, thread->thread_count);
    }
    if (capture->failed)
        return error_system(error, -ENOMEM, "copy the stacks");
    /* A listing can end early if threads leave meanwhile. */
    capture->spoilt |= count != expected || alive == 0;
    if (alive == 0 && hold_target_is_gone(capture->hold))
        return error_set(error, -ESRCH, "no-such-process: process %d has ended", pid);
    capture->spoilt_rounds += capture->spoilt;
    capture->wants_frames |= capture->spoilt && capture->spoilt_rounds > 1;

    /* The next round may be the last, and then proves these too. */
    if (all_copied && (capture->spoilt || capture->pending))
        load_maps(capture);
    if (capture->to_stop.pids.count) {
        status = hold_prepare(capture->hold, error);
        capture->first_stop = capture->first_stop ? capture->first_stop : clock_now();
        status = status ? status : hold_stop_threads(capture->hold, &capture->to_stop, error);
    }
    return status ? status : capture->spoilt || capture->pending;
}

/* Takes the threads of the last listing, while they are still held. */
static int collect(struct capture *capture)
{
    struct instant *instant = capture->instant;
    const struct rs_thread *thread;
    for (struct cursor in = cursor_over(capture->listing.data, capture->listing.size);
         (thread = kernel_next_thread(&in));) {
        if (array_reserve(&instant->threads, 1))
            return -ENOMEM;
        struct instant_thread taken = {.copy = map_get_pointer(&capture->copies, thread->tid),
                                       .held = is_held(capture, thread->tid)};
        map_remove(&capture->copies, thread->tid);
        taken.captured = taken.copy != NULL;
        taken.copy = taken.copy ? taken.copy : sleeper_copy(thread, 0);
        if (!taken.copy)
            return -ENOMEM;
        if (taken.captured)
            mutex_sight(&taken.copy->thread, &taken.mutex);
        instant->threads.items[instant->threads.count++] = taken;
    }
    return 0;
}

static int compare_ids(const void *left, const void *right)
{
    const struct instant_thread *a = left;
    const struct instant_thread *b = right;
    return COMPARE(a->copy->thread.tid, b->copy->thread.tid);
}

int instant_capture(struct instant *instant, struct kernel *kernel, struct hold *hold,
                    struct runtime_reader *reader, struct error *error)
{
    *instant = (struct instant){0};
    CLEANUP(capture_deinit)
    struct capture capture = {
        .instant = instant, .kernel = kernel, .hold = hold, .reader = reader, .wants_frames = true};
    int status = run_round(&capture, error);
    for (uint64_t deadline = clock_now() + DEADLINE_NS; status == 1 && clock_now() < deadline;) {
        size_t copies = capture.copies.count;
        status = run_round(&capture, error);
        if (status == 1 && !capture.spoilt && capture.copies.count == copies)
            clock_sleep(POLL_NS);
    }
    instant->exact = status == 0;
    if (status == 1)
        load_maps(&capture);
    if (status >= 0)
        status = collect(&capture) ? error_system(error, -ENOMEM, "copy the stacks") : 0;
    hold_release_threads(hold);
    instant->paused = capture.first_stop ? clock_now() - capture.first_stop : 0;
    array_sort(&instant->threads, compare_ids);
    return status;
}

void instant_deinit(struct instant *instant)
{
    array_for_each(thread, &instant->threads)
        free(thread->copy);
    array_free(&instant->threads);
    buffer_deinit(&instant->maps);
}
