#include "engine/watch.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "base/numbers.h"
#include "base/shares.h"
#include "model/module.h"
#include "os/clock.h"
#include "os/memory_use.h"
#include "os/thread.h"

#define TICK_NS NS_PER_SECOND
/* Maps and perf buffers are charged when they are made, so their sizes need seldom be read. */
#define MEASURE_NS (60 * NS_PER_SECOND)
#define STALL_NS (10 * NS_PER_SECOND)

struct watched {
    const char *name;
    const struct progress *progress;
    unsigned seen;
    atomic_uint_fast64_t still_for;
};

struct watch {
    struct watch_options options;
    struct thread thread;
    int stop;
    struct watched drain;
    struct watched dispatch;
    size_t for_copies; /* charged to the budget */
};

/* Returns whether the thread has made progress. */
static bool look_at(struct watched *watched, uint64_t elapsed)
{
    unsigned steps = watched->progress->steps;
    uint64_t before = watched->still_for;
    if (steps != watched->seen) {
        watched->seen = steps;
        watched->still_for = 0;
        if (before >= STALL_NS)
            log_notice("%s makes progress again, after %llu s", watched->name,
                       before / NS_PER_SECOND);
        return true;
    }
    watched->still_for = before + elapsed;
    if (before < STALL_NS && before + elapsed >= STALL_NS)
        log_warning("%s has made no progress for %llu s, so nothing is being recorded",
                    watched->name, STALL_NS / NS_PER_SECOND);
    return false;
}

/* Workers make the copies, and may outlive the budget, so they cannot charge it themselves. */
static void charge_file_copies(struct watch *watch)
{
    struct budget *budget = watch->options.budget;
    struct module_cache *modules = watch->options.modules;
    budget_adjust(budget, &watch->for_copies, module_cache_copied(modules));
    module_cache_limit_copies(modules,
                              share_allowance(budget, SHARE_FILE_COPIES, watch->for_copies));
}

/*
 * The program is charged all that is measured and that nobody else has charged. Its share is kept
 * for it even while unused, since it cannot ask before it grows. Its cap keeps a recording going in
 * a budget that is too small for the code itself.
 */
static void charge_program(struct watch *watch)
{
    const struct watch_options *options = &watch->options;
    struct budget *budget = options->budget;
    struct memory_use use = memory_use_now(options->procfs, MEASURE_NS);
    size_t charged = budget->for_program;
    /* A target's pages are there whether we map them or not. */
    size_t total = use.total - use.shared;
    size_t known = budget->used - charged;
    if (options->on_top)
        known += options->on_top->used;
    size_t rest = MAX(total - MIN(known, total), share_of(budget->limit, SHARE_PROGRAM));
    budget_adjust(budget, &charged, MIN(rest, share_cap(budget->limit, SHARE_PROGRAM)));
    budget->for_program = charged;
}

static void settle_charges(struct watch *watch)
{
    charge_file_copies(watch);
    charge_program(watch);
}

static void *run(void *argument)
{
    struct watch *watch = argument;
    struct pollfd stop = {.fd = watch->stop, .events = POLLIN};
    for (uint64_t last = clock_now(); poll(&stop, 1, TICK_NS / NS_PER_MS) <= 0;) {
        uint64_t now = clock_now();
        /* A longer gap is a time when the whole process was stopped or frozen. */
        uint64_t elapsed = MIN(now - last, 2 * TICK_NS);
        last = now;
        /* The drain thread sends a flush in every second. Without it, dispatch has no work. */
        bool is_fed = look_at(&watch->drain, elapsed);
        look_at(&watch->dispatch, is_fed ? elapsed : 0);
        settle_charges(watch);
    }
    return NULL;
}

int watch_create(const struct watch_options *options, struct watch **result)
{
    struct watch *watch = malloc(sizeof(*watch));
    if (!watch)
        return -ENOMEM;
    *watch = (struct watch){
        .options = *options,
        .stop = wakeup_create(),
        .drain = {.name = "the drain thread", .progress = options->drain},
        .dispatch = {.name = "the dispatch thread", .progress = options->dispatch},
    };
    /* Loading the BPF programs has left megabytes free in the heap. */
    malloc_trim(0);
    memory_use_now(options->procfs, 0);
    settle_charges(watch);
    int status = watch->stop;
    if (status >= 0)
        status = thread_start(&watch->thread, "rs-watch", run, watch);
    if (status) {
        watch_destroy(watch);
        return status;
    }
    *result = watch;
    return 0;
}

void watch_destroy(struct watch *watch)
{
    if (!watch)
        return;
    wakeup_ring(watch->stop);
    thread_join(&watch->thread);
    budget_return(watch->options.budget,
                  atomic_exchange(&watch->options.budget->for_program, 0) + watch->for_copies);
    cleanup_close(&watch->stop);
    free(watch);
}

size_t watch_list_stalls(const struct watch *watch, struct engine_stall *stalls)
{
    const struct watched *both[] = {&watch->drain, &watch->dispatch};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        struct engine_stall stall = {.duration = both[i]->still_for, .stops_all = true};
        snprintf(stall.what, sizeof(stall.what), "%s", both[i]->name);
        if (stall.duration >= STALL_NS)
            stalls[count++] = stall;
    }
    return count;
}
