#include "record/ledger.h"

#include <errno.h>
#include <stdlib.h>

void ledger_deinit(struct ledger *ledger)
{
    map_for_each(entry, &ledger->threads)
        free(entry->pointer);
    map_deinit(&ledger->threads);
}

static uint64_t advance(__u64 *written, uint64_t total)
{
    uint64_t news = total > *written ? total - *written : 0;
    *written += news;
    return news;
}

int ledger_advance(struct ledger *ledger, const struct rs_wait *wait, struct rs_thread_times *news)
{
    struct rs_thread_times *written = map_get_pointer(&ledger->threads, wait->life);
    if (!written) {
        written = calloc(1, sizeof(*written));
        if (!written || map_put_pointer(&ledger->threads, wait->life, written)) {
            free(written);
            return -ENOMEM;
        }
    }
    news->running = advance(&written->running, wait->totals.running);
    news->blocked = advance(&written->blocked, wait->totals.blocked);
    news->runnable = advance(&written->runnable, wait->totals.runnable);
    /* At the stop, a thread's exit and the last listing may both report it. */
    if (wait->exited && !wait->last) {
        map_remove(&ledger->threads, wait->life);
        free(written);
    }
    return 0;
}
