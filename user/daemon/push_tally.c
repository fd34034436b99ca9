#include "daemon/push_tally.h"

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

void push_tally_add(struct push_tally *tally, struct push_counts more)
{
    pthread_mutex_lock(&tally->lock);
    tally->counts.sent += more.sent;
    tally->counts.retried += more.retried;
    tally->counts.sent_samples += more.sent_samples;
    tally->counts.lost_samples += more.lost_samples;
    if (more.sent)
        tally->counts.last_success = clock_read_pair().utc;
    pthread_mutex_unlock(&tally->lock);
}

void push_tally_drop(struct push_tally *tally, enum push_drop reason, size_t count, const char *why)
{
    if (!count)
        return;
    pthread_mutex_lock(&tally->lock);
    tally->counts.dropped[reason] += count;
    bool is_due = push_log_is_due(&tally->next_drop_log[reason]);
    pthread_mutex_unlock(&tally->lock);
    if (is_due)
        log_warning("push: dropped a profile (%s): %s (%s so far)", push_drop_name(reason), why,
                    push_tally_describe(tally).text);
}

struct push_counts push_tally_read(struct push_tally *tally)
{
    pthread_mutex_lock(&tally->lock);
    struct push_counts counts = tally->counts;
    pthread_mutex_unlock(&tally->lock);
    return counts;
}

struct error push_tally_describe(struct push_tally *tally)
{
    struct push_counts counts = push_tally_read(tally);
    uint64_t dropped = 0;
    for (size_t i = 0; i < PUSH_DROP_COUNT; i++)
        dropped += counts.dropped[i];
    struct error line;
    error_format(&line, "%" PRIu64 " sent, %" PRIu64 " retried, %" PRIu64 " dropped", counts.sent,
                 counts.retried, dropped);
    return line;
}
