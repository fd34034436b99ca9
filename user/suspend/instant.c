#include "suspend/instant.h"

#include <errno.h>

#include "base/cleanup.h"
#include "kernel/switches.h"
#include "os/clock.h"
#include "os/process_handle.h"
#include "suspend/confirm.h"
#include "suspend/haste.h"
#include "suspend/restart.h"
#include "suspend/roster.h"

#define DEADLINE_NS NS_PER_SECOND
#define POLL_NS 20000
/* A thread that outdates this many copies is stopped. */
#define MOVES_TO_STOP 4
/* Rounds that sleepers may spoil before those that moved are stopped; and before all are. */
#define ROUNDS_TO_STOP_MOVERS 4
#define ROUNDS_TO_STOP_ALL 12
/*
 * Stopping a thread costs tens of microseconds. So with many threads more rounds are worth trying:
 * each of the rounds above counts only once it has had this much CPU time for every thread.
 */
#define PATIENCE_PER_THREAD_NS 1000
/* Under a watch a sleeper that moves seldom spoils a round, but one that is stopped always does. */
#define WATCHED_ROUNDS_TO_STOP_MOVERS 24
#define WATCHED_ROUNDS_TO_STOP_ALL 96
#define WATCHED_ATTEMPTS 4
/* Listing one thread by itself costs about as much as this many in a listing of all. */
#define LONE_LISTING_COST 8

struct capture {
    struct instant *instant;
    struct kernel *kernel;
    struct hold *hold;
    bool watched;
    struct buffer *outdated_maps; /* of an earlier attempt; empty if none has failed for them */
    struct roster roster;
    struct buffer listing;
    uint64_t listings;
    struct map switches;
    struct pid_list chosen; /* to be listed */
    struct pid_list to_stop;
    uint64_t image;        /* of the first thread seen */
    uint32_t thread_count; /* as the kernel had it at the last thread seen, like `code_pages` */
    uint64_t code_pages;
    uint64_t watched_pages; /* what kernel_watch_code was last given */
    uint64_t rounds;
    bool wants_census; /* some thread is unknown, so the next round must list them all */
    struct haste haste;
    uint64_t deadline; /* 0 while sleepers are still being caught up with, and none is stopped */
    unsigned spoilt_rounds;
    uint64_t spoilt_time; /* the CPU time of the spoilt rounds */
    uint64_t first_stop;
    /* Of the round in hand. */
    size_t copied;
    bool pending;  /* a thread that we hold has not come to rest */
    bool is_sound; /* what it read was so at its start too, unless a thread that it copied moves */
};

static void capture_deinit(struct capture *capture)
{
    kernel_unwatch(capture->kernel);
    roster_deinit(&capture->roster);
    buffer_deinit(&capture->listing);
    map_deinit(&capture->switches);
    pid_list_deinit(&capture->chosen);
    pid_list_deinit(&capture->to_stop);
}

static bool has_lost_patience(const struct capture *capture, unsigned rounds)
{
    return capture->spoilt_rounds >= rounds &&
           capture->spoilt_time >= rounds * capture->roster.threads.count * PATIENCE_PER_THREAD_NS;
}

static bool stops_movers(const struct capture *capture)
{
    return has_lost_patience(capture, capture->watched ? WATCHED_ROUNDS_TO_STOP_MOVERS
                                                       : ROUNDS_TO_STOP_MOVERS);
}

static bool stops_all(const struct capture *capture)
{
    return has_lost_patience(capture,
                             capture->watched ? WATCHED_ROUNDS_TO_STOP_ALL : ROUNDS_TO_STOP_ALL);
}

static bool is_held(const struct capture *capture, uint32_t tid)
{
    return map_get(&capture->hold->stopped, tid);
}

static bool keeps_its_copy(const struct capture *capture, const struct roster_thread *known,
                           const struct rs_thread *thread)
{
    /* A held thread may still switch on its way to the stop, but it runs none of its own code. */
    if (!known->copy || known->held)
        return known->copy;
    if (stops_all(capture) && thread->state == RS_THREAD_SLEEPING)
        return false;
    return sleeper_is_undisturbed(known->copy, thread);
}

static int settle(struct capture *capture, const struct rs_thread *thread)
{
    capture->copied++;
    roster_find(&capture->roster, thread->tid)->copied_in = capture->rounds;
    return roster_settle(&capture->roster, thread);
}

static int settle_held(struct capture *capture, const struct roster_thread *known,
                       const struct rs_thread *thread)
{
    /* It may have run on for a moment after it was told to stop. */
    capture->is_sound = false;
    int status = settle(capture, thread);
    /* When all are stopped, one may have waited long, and its time limit would start anew. */
    if (status || stops_all(capture) || !restart_is_needed(&known->copy->thread))
        return status;
    return hold_restart_call(capture->hold,
                             (struct hold_restart){(pid_t)thread->tid, thread->first_argument});
}

/* Copies an unsettled thread, has it stopped, or leaves it for the next round. */
static int decide(struct capture *capture, struct roster_thread *known,
                  const struct rs_thread *thread)
{
    known->seen = *thread;
    known->held = is_held(capture, thread->tid);
    if (known->held) {
        capture->pending |= !thread->still;
        return thread->still ? settle_held(capture, known, thread) : 0;
    }
    /* One that has been woken and waits for a CPU is still where it slept. */
    bool runs = !thread->still || (thread->state == RS_THREAD_RUNNING && thread->system_call < 0);
    /* Most sleepers that wake are asleep again by the next round, and need never be stopped. */
    bool is_restless =
        (runs && known->was_running) || known->moves >= MOVES_TO_STOP || stops_movers(capture);
    known->was_running = runs;
    bool is_stoppable = thread->state != RS_THREAD_ZOMBIE && thread->state != RS_THREAD_TRACED;
    if (capture->deadline && is_restless && is_stoppable)
        return array_push(&capture->to_stop.pids, (pid_t)thread->tid);
    return runs ? 0 : settle(capture, thread);
}

static int look_at(struct capture *capture, const struct rs_thread *thread, bool has_frames)
{
    capture->image = capture->image ? capture->image : thread->image;
    if (thread->image != capture->image)
        return -EAGAIN;
    capture->thread_count = thread->thread_count;
    capture->code_pages = thread->code_pages ? thread->code_pages : capture->code_pages;
    struct roster_thread *known = roster_find_or_add(&capture->roster, thread);
    if (!known)
        return -ENOMEM;
    known->listing = capture->listings;
    if (keeps_its_copy(capture, known, thread))
        return 0;
    if (roster_unsettle(&capture->roster, thread->tid))
        return -ENOMEM;
    return has_frames ? decide(capture, known, thread) : 0;
}

static int look_at_listing(struct capture *capture, bool has_frames)
{
    capture->listings++;
    const struct rs_thread *thread;
    for_each_listed(thread, &capture->listing) {
        int status = look_at(capture, thread, has_frames);
        if (status)
            return status;
    }
    return 0;
}

/* Kernel stacks are most of a listing's cost, so a listing that only checks goes without. */
static int list_all(struct capture *capture, bool with_frames)
{
    int status =
        kernel_list_threads(capture->kernel, capture->hold->pid,
                            (struct rs_listing){.with_frames = with_frames}, &capture->listing);
    if (status)
        return status;
    status = look_at_listing(capture, with_frames);
    if (status)
        return status;
    roster_keep_listed(&capture->roster, capture->listings);
    bool is_alive = roster_has_living(&capture->roster);
    if (!is_alive && hold_target_is_gone(capture->hold))
        return -ESRCH;
    /* A listing can end early if threads leave meanwhile. */
    capture->wants_census = !is_alive || capture->roster.threads.count != capture->thread_count;
    return 0;
}

static int list_chosen(struct capture *capture, bool with_frames)
{
    int status = kernel_list_chosen_threads(capture->kernel, capture->hold->pid, &capture->chosen,
                                            with_frames, &capture->listing);
    if (status)
        return status;
    status = look_at_listing(capture, with_frames);
    if (status)
        return status;
    array_for_each(tid, &capture->chosen.pids) {
        const struct roster_thread *known = roster_find(&capture->roster, (uint32_t)*tid);
        if (!known || known->listing != capture->listings)
            roster_remove(&capture->roster, (uint32_t)*tid);
    }
    return 0;
}

/* Whether the threads that have moved since the last round began all had their copies by then. */
static bool spares_last_round(const struct capture *capture)
{
    if (!capture->is_sound || capture->roster.unsettled.count)
        return false;
    map_for_each(entry, &capture->switches) {
        const struct roster_thread *known = roster_find(&capture->roster, (uint32_t)entry->key);
        if (!known || (!known->held && known->copied_in == capture->rounds))
            return false;
    }
    return true;
}

static int unsettle_switched(struct capture *capture)
{
    map_for_each(entry, &capture->switches) {
        const struct roster_thread *known = roster_find(&capture->roster, (uint32_t)entry->key);
        if (!(known && known->held) && roster_unsettle(&capture->roster, (uint32_t)entry->key))
            return -ENOMEM;
    }
    return 0;
}

/*
 * Unsettles each thread that has been on a CPU since its copy, and finds those that are new.
 * Returns 1 instead if every copy was right as the last round began.
 */
static int find_movers(struct capture *capture)
{
    int status = capture->watched ? kernel_take_switches(capture->kernel, &capture->switches) : 0;
    if (!capture->watched || status == -E2BIG || capture->wants_census || stops_all(capture)) {
        map_deinit(&capture->switches);
        return list_all(capture, false);
    }
    if (status)
        return status;
    if (spares_last_round(capture))
        return 1;
    return unsettle_switched(capture);
}

/* Switches are not taken all at once, so only a look that finds none marks an exact moment. */
static int mark_start(struct capture *capture)
{
    int status = kernel_take_switches(capture->kernel, &capture->switches);
    capture->is_sound = status == 0 && capture->switches.count == 0;
    capture->wants_census |= status != 0;
    return unsettle_switched(capture);
}

static int list_unsettled(struct capture *capture)
{
    const struct roster *roster = &capture->roster;
    if (roster->unsettled.count * LONE_LISTING_COST >= roster->threads.count)
        return list_all(capture, true);
    capture->chosen.pids.count = 0;
    map_for_each(entry, &roster->unsettled)
        if (array_push(&capture->chosen.pids, (pid_t)entry->key))
            return -ENOMEM;
    return list_chosen(capture, true);
}

/* A thread whose creation the watch has not told of yet shows only in the kernel's count. */
static int check_count(struct capture *capture)
{
    struct roster *roster = &capture->roster;
    /* Threads that have exited bring no count, so a new one is fetched through the main thread. */
    if (roster->threads.count != capture->thread_count) {
        capture->chosen.pids.count = 0;
        if (array_push(&capture->chosen.pids, capture->hold->pid))
            return -ENOMEM;
        int status = list_chosen(capture, false);
        if (status)
            return status;
    }
    capture->wants_census |=
        roster->threads.count != capture->thread_count || !roster_has_living(roster);
    return 0;
}

/* Leaves the text empty if it cannot be read. */
static void load_maps(struct capture *capture)
{
    struct instant *instant = capture->instant;
    CLEANUP(process_handle_deinit) struct process_handle process = PROCESS_HANDLE_EMPTY;
    instant->maps.size = 0;
    if (process_handle_init(&process, capture->hold->procfs, capture->hold->pid) == 0)
        instant->maps_tid = process_handle_load_maps(&process, &instant->maps);
}

/* What the threads share. If the next round finds that none has moved, it proves this too. */
static int read_shared_state(struct capture *capture)
{
    if (roster_read_mutexes(&capture->roster))
        return -ENOMEM;
    /* Each thread's stack is a mapping, so with many threads the maps are read after the hold. */
    if (!capture->watched) {
        load_maps(capture);
        return 0;
    }
    /* Any thread that wakes may take a mutex, or change the code. */
    capture->is_sound &= capture->roster.mutex_waiters.count == 0 &&
                         capture->code_pages == capture->watched_pages &&
                         !kernel_saw_code_replaced(capture->kernel);
    capture->watched_pages = capture->code_pages;
    return kernel_watch_code(capture->kernel, capture->code_pages);
}

/* Returns 1 unless it finds every thread settled. */
static int catch_up(struct capture *capture)
{
    uint64_t start = clock_now();
    /* The first listing is needed with its frames. */
    size_t known = capture->roster.threads.count;
    bool was_complete = known && !capture->wants_census;
    int status = known ? find_movers(capture) : 0;
    if (status)
        return MIN(status, 0);
    capture->instant->time = start;
    if (was_complete && !capture->wants_census && capture->roster.unsettled.count == 0 &&
        capture->roster.threads.count == known)
        return 0;
    capture->rounds++;
    if (capture->watched && mark_start(capture))
        return -ENOMEM;
    status = list_unsettled(capture);
    if (status == 0 && capture->roster.unsettled.count == 0)
        status = check_count(capture);
    if (status == 0 && capture->roster.unsettled.count == 0)
        status = read_shared_state(capture);
    return status ? status : 1;
}

static int explain(const struct capture *capture, int status, struct error *error)
{
    pid_t pid = capture->hold->pid;
    /* After an exec, thread ids, and so what is held, no longer mean what they did. */
    if (status == -EAGAIN)
        return error_set(error, status,
                         "timeout: process %d keeps starting new programs; try again", pid);
    if (status == -ESRCH)
        return error_set(error, status, "no-such-process: process %d has ended", pid);
    return error_system(error, status, status == -ENOMEM ? "copy the stacks" : "list the threads");
}

static int stop_restless(struct capture *capture, struct error *error)
{
    int status = hold_prepare(capture->hold, error);
    if (status)
        return status;
    capture->first_stop = capture->first_stop ? capture->first_stop : clock_now();
    return hold_stop_threads(capture->hold, &capture->to_stop, error);
}

static uint64_t own_cpu_time(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return clock_nanoseconds(time);
}

static void allow_stops(struct capture *capture)
{
    struct hold *hold = capture->hold;
    struct error ignored; /* a stop tries again, and reports it */
    if (capture->roster.unsettled.count)
        (void)hold_prepare(hold, &ignored);
    if (!hold->suspended)
        haste_begin(&capture->haste, hold->holder);
    capture->deadline = clock_now() + DEADLINE_NS;
}

/* Returns 1 while there is more to do. */
static int run_round(struct capture *capture, struct error *error)
{
    size_t last_copied = capture->roster.threads.count ? capture->copied : SIZE_MAX;
    capture->copied = capture->to_stop.pids.count = 0;
    capture->pending = false;
    uint64_t start = own_cpu_time();
    int status = catch_up(capture);
    if (status <= 0)
        return status ? explain(capture, status, error) : 0;
    if (capture->deadline && !capture->pending) {
        capture->spoilt_rounds++;
        capture->spoilt_time += own_cpu_time() - start;
    }
    /* While each round has far fewer to copy than the last, a stop would only lengthen the hold. */
    if (!capture->deadline && (capture->copied == 0 || capture->copied > last_copied / 2))
        allow_stops(capture);
    if (capture->to_stop.pids.count) {
        status = stop_restless(capture, error);
        return status ? status : 1;
    }
    if (capture->copied == 0 && capture->roster.unsettled.count)
        clock_sleep(POLL_NS);
    return 1;
}

/* The process has unmapped code after an earlier attempt's release, so this one holds it longer. */
static int load_maps_in_hold(struct capture *capture)
{
    load_maps(capture);
    /* A sleeper may have woken to do it again. */
    if (!kernel_saw_code_replaced(capture->kernel))
        return 0;
    return confirm_keep_common_files(&capture->instant->maps, capture->outdated_maps);
}

/* After the release. Returns whether the watch's word holds, and the maps are of the instant. */
static bool confirm(struct capture *capture)
{
    struct buffer *maps = &capture->instant->maps;
    bool has_maps = capture->outdated_maps->size;
    if (!has_maps)
        load_maps(capture);
    struct confirm_subject subject = {capture->hold->pid, capture->image, capture->code_pages,
                                      &capture->roster, &capture->switches};
    struct confirmation found = confirm_instant(capture->kernel, &subject);
    if (has_maps || !found.has_unmapped_code)
        return found.were_at_rest;
    if (!found.has_ended) {
        buffer_put_text(capture->outdated_maps, buffer_text(maps));
        return false;
    }
    /* The caller's earlier reading is the last that there is. */
    maps->size = 0;
    return found.were_at_rest;
}

/* Returns 1 if what the watch told could not be confirmed. */
static int attempt(struct capture *capture, struct error *error)
{
    struct instant *instant = capture->instant;
    int status = 1;
    while (status == 1 && (!capture->deadline || clock_now() < capture->deadline))
        status = run_round(capture, error);
    instant->exact = status == 0;
    if (status == 1) {
        load_maps(capture);
        status = roster_read_mutexes(&capture->roster) ? explain(capture, -ENOMEM, error) : 0;
    } else if (status == 0 && capture->watched && capture->outdated_maps->size) {
        status = load_maps_in_hold(capture) ? explain(capture, -ENOMEM, error) : 0;
    }
    hold_release_threads(capture->hold);
    instant->paused += capture->first_stop ? clock_now() - capture->first_stop : 0;
    haste_end(&capture->haste);
    if (status)
        return status;
    if (capture->watched && instant->exact && !confirm(capture))
        return 1;
    return roster_collect(&capture->roster, instant) ? explain(capture, -ENOMEM, error) : 0;
}

int instant_capture(struct instant *instant, struct kernel *kernel, bool watches, struct hold *hold,
                    struct runtime_reader *reader, struct error *error)
{
    *instant = (struct instant){0};
    CLEANUP(buffer_deinit) struct buffer outdated_maps = {0};
    int status = 1;
    for (unsigned attempts = 0; status == 1; attempts++) {
        CLEANUP(capture_deinit)
        struct capture capture = {.instant = instant,
                                  .kernel = kernel,
                                  .hold = hold,
                                  .outdated_maps = &outdated_maps,
                                  .roster.reader = reader};
        capture.watched =
            watches && attempts < WATCHED_ATTEMPTS && kernel_watch(kernel, hold->pid) == 0;
        /* A fork takes longer once there are copies. If it fails, a stop tries again. */
        if (capture.watched)
            (void)hold_prepare(hold, error);
        status = attempt(&capture, error);
    }
    return status;
}

void instant_deinit(struct instant *instant)
{
    array_for_each(thread, &instant->threads)
        free(thread->copy);
    array_free(&instant->threads);
    buffer_deinit(&instant->maps);
}
