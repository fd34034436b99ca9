#include "push/totals.h"

#include <inttypes.h>

#include "os/clock.h"

#define LOG_INTERVAL (60 * NS_PER_SECOND)

const char *push_drop_name(enum push_drop reason)
{
    static const char *const names[PUSH_DROP_COUNT] = {
        "queue-full", "refused", "too-large", "too-old", "rate-limited", "failed", "exiting"};
    return names[reason];
}

bool push_log_is_due(uint64_t *next_log)
{
    uint64_t now = clock_now();
    if (now < *next_log)
        return false;
    *next_log = now + LOG_INTERVAL;
    return true;
}

void push_totals_add(struct push_totals *totals, struct push_counts more)
{
    pthread_mutex_lock(&totals->lock);
    totals->counts.sent += more.sent;
    totals->counts.retried += more.retried;
    totals->counts.sent_samples += more.sent_samples;
    totals->counts.lost_samples += more.lost_samples;
    if (more.sent)
        totals->counts.last_success = clock_read_pair().utc;
    pthread_mutex_unlock(&totals->lock);
}

void push_totals_drop(struct push_totals *totals, enum push_drop reason, size_t count,
                      const char *why)
{
    if (!count)
        return;
    pthread_mutex_lock(&totals->lock);
    totals->counts.dropped[reason] += count;
    bool is_due = push_log_is_due(&totals->next_drop_log[reason]);
    pthread_mutex_unlock(&totals->lock);
    if (is_due)
        log_warning("push: dropped a profile (%s): %s (%s so far)", push_drop_name(reason), why,
                    push_totals_describe(totals).text);
}

struct push_counts push_totals_read(struct push_totals *totals)
{
    pthread_mutex_lock(&totals->lock);
    struct push_counts counts = totals->counts;
    pthread_mutex_unlock(&totals->lock);
    return counts;
}

struct error push_totals_describe(struct push_totals *totals)
{
    struct push_counts counts = push_totals_read(totals);
    uint64_t dropped = 0;
    for (size_t i = 0; i < PUSH_DROP_COUNT; i++)
        dropped += counts.dropped[i];
    struct error line;
    error_format(&line, "%" PRIu64 " sent, %" PRIu64 " retried, %" PRIu64 " dropped", counts.sent,
                 counts.retried, dropped);
    return line;
}
