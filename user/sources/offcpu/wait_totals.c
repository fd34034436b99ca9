#include "sources/offcpu/wait_totals.h"

#include <errno.h>
#include <stdlib.h>

#include "base/numbers.h"

void wait_totals_deinit(struct wait_totals *totals)
{
    map_for_each(entry, &totals->threads)
        free(entry->pointer);
    map_deinit(&totals->threads);
    totals->exit_count = 0;
}

static uint64_t advance(__u64 *written, uint64_t total)
{
    uint64_t news = total > *written ? total - *written : 0;
    *written += news;
    return news;
}

static bool is_overtaken(const struct wait_totals *totals, const struct rs_wait *wait)
{
    for (size_t i = 0; i < MIN(totals->exit_count, WAIT_TOTALS_EXITS); i++)
        if (totals->exits[i].life == wait->life && wait->end <= totals->exits[i].time)
            return true;
    return false;
}

int wait_totals_advance(struct wait_totals *totals, const struct rs_wait *wait,
                        struct rs_thread_times *news)
{
    struct rs_thread_times *written = map_get_pointer(&totals->threads, wait->life);
    if (!written) {
        if (is_overtaken(totals, wait))
            return -ESTALE;
        written = calloc(1, sizeof(*written));
        if (!written || map_put_pointer(&totals->threads, wait->life, written)) {
            free(written);
            return -ENOMEM;
        }
    }
    news->running = advance(&written->running, wait->totals.running);
    news->blocked = advance(&written->blocked, wait->totals.blocked);
    news->runnable = advance(&written->runnable, wait->totals.runnable);
    /* At the stop, a thread's exit and the last listing may both report it. */
    if (wait->exited && !wait->last) {
        map_remove(&totals->threads, wait->life);
        free(written);
        totals->exits[totals->exit_count++ % WAIT_TOTALS_EXITS] =
            (struct wait_totals_exit){wait->life, wait->end};
    }
    return 0;
}
