#include "record/ledger.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

void ledger_deinit(struct ledger *ledger)
{
    map_for_each(entry, &ledger->threads)
        free(entry->pointer);
    map_deinit(&ledger->threads);
    ledger->exit_count = 0;
}

static uint64_t advance(__u64 *written, uint64_t total)
{
    uint64_t news = total > *written ? total - *written : 0;
    *written += news;
    return news;
}

static bool is_overtaken(const struct ledger *ledger, const struct rs_wait *wait)
{
    for (size_t i = 0; i < MIN(ledger->exit_count, LEDGER_EXITS); i++)
        if (ledger->exits[i].life == wait->life && wait->end <= ledger->exits[i].time)
            return true;
    return false;
}

int ledger_advance(struct ledger *ledger, const struct rs_wait *wait, struct rs_thread_times *news)
{
    struct rs_thread_times *written = map_get_pointer(&ledger->threads, wait->life);
    if (!written) {
        if (is_overtaken(ledger, wait))
            return -ESTALE;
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
        ledger->exits[ledger->exit_count++ % LEDGER_EXITS] =
            (struct ledger_exit){wait->life, wait->end};
    }
    return 0;
}
