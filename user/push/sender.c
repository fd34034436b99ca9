#include "push/sender.h"

#include <errno.h>
#include <sys/random.h>

#include "export/store_limits.h"
#include "os/clock.h"
#include "push/verdict.h"

#define FIRST_BACKOFF NS_PER_SECOND
#define MAX_BACKOFF (60 * NS_PER_SECOND)
/* A store that fails one request in two by chance then loses one profile in two thousand. */
#define MAX_STRIKES 10
/* A store that finds a profile of this size too large takes none. */
#define SMALLEST_LIMIT (4 * KIB)
/* A rate limit that stops a profile of this size is not about its size. */
#define SMALLEST_BURST (64 * KIB)
/* With the pauses between them, these take about a minute. */
#define THROTTLES_OF_A_LOWERED_BURST 7
#define MAX_SILENCED 4096
/* Pyroscope's default rate fills its burst this often. */
#define BURSTS_A_SECOND 2
#define TIME_FOR_A_TRACE (2 * NS_PER_SECOND)
/* With TLS, each can hold a megabyte of authorities' certificates. */
#define BUDGET_FOR_A_CONNECTION (4 * MIB)

struct round {
    struct push_item *item;
    struct push_profile profiles[PUSH_MAX_AT_ONCE];
    struct push_exchange exchanges[PUSH_MAX_AT_ONCE];
    size_t count;
    size_t size;
    bool is_retry;

    /* What came of it. */
    size_t taken;
    size_t failed; /* and so to be tried again */
    size_t struck; /* of those, since the store has taken others */
    bool was_throttled;
    bool was_answered;
    bool was_slow;
    uint64_t asked; /* the longest Retry-After */
    struct error why;
};

int push_sender_init(struct push_sender *sender, const struct push_options *options,
                     struct push_totals *totals, const _Atomic uint64_t *give_up,
                     struct error *error)
{
    *sender = (struct push_sender){.parts.options = options,
                                   .options = options,
                                   .totals = totals,
                                   .max_size = options->max_size};
    return push_curl_create(options, give_up, &sender->curl, error);
}

void push_sender_deinit(struct push_sender *sender)
{
    push_parts_release(&sender->parts);
    map_deinit(&sender->parts.silenced);
    push_curl_destroy(sender->curl);
}

static void put_back(struct push_sender *sender, struct push_item *item, struct push_part part)
{
    if (push_item_put_part(item, part))
        push_totals_drop(sender->totals, PUSH_DROP_FAILED, 1, "memory ran out");
}

/* The rest of the profile would fare no better. */
static void drop_as_too_large(struct push_sender *sender, struct push_item *item,
                              const struct push_part *part, const char *why)
{
    push_totals_drop(sender->totals, PUSH_DROP_TOO_LARGE,
                     1 + push_parts_remove_siblings(item, part), why);
    sender->max_size = sender->options->max_size;
}

static void plan(struct push_sender *sender, struct push_item *item)
{
    struct error error;
    int64_t lost = push_parts_plan(&sender->parts, item, &error);
    if (lost < 0)
        push_totals_drop(sender->totals, lost == -E2BIG ? PUSH_DROP_TOO_LARGE : PUSH_DROP_FAILED, 1,
                         error.text);
    else
        push_totals_add(sender->totals, (struct push_counts){.lost_samples = (uint64_t)lost});
    sender->most_parts = item->parts.count;
}

/*
 * Pyroscope answers only once it has written a profile out, which takes up to half a second, and a
 * node can have hundreds. Each request at once may need a connection, so there are as few as will
 * do.
 */
static size_t requests_at_once(const struct push_sender *sender, const struct push_item *item)
{
    uint64_t time = MIN(sender->options->every / 4, TIME_FOR_A_TRACE);
    size_t parts = MAX(sender->most_parts, item->parts.count);
    size_t affordable = sender->options->service->budget->limit / BUDGET_FOR_A_CONNECTION;
    return MAX(MIN(MIN(1 + parts * sender->round_time / time, affordable), PUSH_MAX_AT_ONCE), 1);
}

static size_t burst_size(const struct push_sender *sender)
{
    return MAX(sender->options->max_size, STORE_MAX_SIZE);
}

/* Returns whether the round may have room for more. */
static bool add_profile(struct push_sender *sender, struct round *round)
{
    struct push_profile *profile = &round->profiles[round->count];
    int status = push_parts_make(&sender->parts, round->item, sender->max_size, profile,
                                 &round->exchanges[round->count], &round->why);
    if (status == -E2BIG) {
        /* It fitted once, and will again when the daemon's other exports are done. */
        profile->part.failed = true;
        round->failed++;
        put_back(sender, round->item, profile->part);
        return false;
    }
    if (status == -EFBIG)
        drop_as_too_large(sender, round->item, &profile->part, round->why.text);
    else if (status)
        push_totals_drop(sender->totals, PUSH_DROP_FAILED, 1, round->why.text);
    if (status)
        return true;
    if (round->size + profile->size > burst_size(sender)) {
        put_back(sender, round->item, profile->part);
        return false;
    }
    round->count++;
    round->size += profile->size;
    return round->size <= burst_size(sender) / 2;
}

static void fill(struct push_sender *sender, struct round *round)
{
    struct push_item *item = round->item;
    size_t most = requests_at_once(sender, item);
    round->is_retry = item->parts.items[0].failed;
    while (round->count < most && item->parts.count && item->parts.items[0].count &&
           item->parts.items[0].failed == round->is_retry && add_profile(sender, round))
        continue;
}

static void lower_size(struct push_sender *sender, size_t size, const struct error *why)
{
    sender->max_size = MIN(sender->max_size, size);
    sender->largest_taken = MIN(sender->largest_taken, size);
    if (push_log_is_due(&sender->next_size_log))
        log_warning("push: %s; cutting profiles to fit in %s (--push-max-size sets that)",
                    why->text, text_size(sender->max_size).text);
}

/*
 * A rate limit stops a profile that is larger than its burst for good, and any other for a while.
 * Smaller ones repeat their names and so add to the load, which is worth it only in the first case.
 */
static bool seems_over_burst(const struct push_sender *sender, const struct push_profile *profile)
{
    if (profile->size <= sender->largest_taken)
        return profile->part.throttles >= THROTTLES_OF_A_LOWERED_BURST;
    return profile->size > STORE_MAX_SIZE || profile->part.throttles >= 2;
}

static void try_later(struct push_sender *sender, struct round *round, struct push_profile *profile,
                      bool is_throttled, const struct error *why)
{
    struct push_part *part = &profile->part;
    part->throttles = is_throttled ? part->throttles + 1 : 0;
    bool may_be_too_large = is_throttled && profile->size > SMALLEST_BURST;
    if (may_be_too_large && seems_over_burst(sender, profile))
        lower_size(sender, MAX(profile->size / 2, SMALLEST_BURST), why);
    uint64_t sent = push_totals_read(sender->totals).sent;
    bool is_strike = part->failed && sent != part->sent_then && !may_be_too_large;
    part->strikes += is_strike;
    if (part->strikes == MAX_STRIKES) {
        push_totals_drop(sender->totals, is_throttled ? PUSH_DROP_RATE_LIMITED : PUSH_DROP_REFUSED,
                         1, why->text);
        return;
    }
    part->failed = true;
    part->sent_then = sent;
    put_back(sender, round->item, *part);
    round->failed++;
    round->struck += is_strike;
    round->was_throttled |= is_throttled;
    round->why = *why;
}

static void settle(struct push_sender *sender, struct round *round, struct push_profile *profile,
                   const struct push_exchange *exchange)
{
    push_totals_add(sender->totals, (struct push_counts){.retried = profile->part.was_tried});
    profile->part.was_tried = true;
    round->was_answered |= exchange->code != 0;
    if (exchange->code)
        map_remove(&sender->parts.silenced, profile->part.service);
    else if (round->was_slow && sender->parts.silenced.count < MAX_SILENCED)
        (void)map_put(&sender->parts.silenced, profile->part.service, true);
    struct error why;
    enum push_verdict verdict = push_judge(sender->options->format, exchange, &why);
    if (verdict != PUSH_REFUSED && verdict != PUSH_TOO_OLD)
        round->asked = MAX(round->asked, exchange->retry_after);
    switch (verdict) {
    case PUSH_TAKEN:
        push_totals_add(sender->totals,
                        (struct push_counts){.sent = 1, .sent_samples = profile->samples});
        sender->largest_taken = MAX(sender->largest_taken, profile->size);
        round->taken++;
        return;
    case PUSH_TRY_LATER:
    case PUSH_TRY_SLOWER:
        try_later(sender, round, profile, verdict == PUSH_TRY_SLOWER, &why);
        return;
    case PUSH_TRY_SMALLER:
        if (profile->size <= SMALLEST_LIMIT) {
            drop_as_too_large(sender, round->item, &profile->part, why.text);
            return;
        }
        lower_size(sender, MAX(profile->size / 2, SMALLEST_LIMIT), &why);
        profile->part.failed = false;
        put_back(sender, round->item, profile->part);
        return;
    case PUSH_TOO_OLD:
    case PUSH_REFUSED:
        push_totals_drop(sender->totals,
                         verdict == PUSH_TOO_OLD ? PUSH_DROP_TOO_OLD : PUSH_DROP_REFUSED, 1,
                         why.text);
        return;
    }
}

/* From half of the time to all of it, which keeps a fleet from coming back all at once. */
static uint64_t at_most(uint64_t time)
{
    uint64_t random = 0;
    if (getrandom(&random, sizeof(random), GRND_NONBLOCK) < 0)
        random = clock_now();
    return time / 2 + random % (time / 2);
}

static void back_off(struct push_sender *sender, const struct round *round, uint64_t now)
{
    uint64_t pause = at_most(FIRST_BACKOFF);
    bool seems_down = !round->taken && !round->struck;
    if (round->was_throttled)
        sender->asked_end = MAX(sender->asked_end, now + pause);
    if (!round->taken)
        sender->pause_end = now + pause;
    if (seems_down && !round->was_throttled && (round->is_retry || !round->was_answered))
        sender->failures++;
    /* New profiles get their first try all the while, which must not put the others off. */
    if (seems_down && round->is_retry)
        sender->backoff = MIN(2 * MAX(sender->backoff, FIRST_BACKOFF), MAX_BACKOFF);
    if (round->is_retry && sender->backoff)
        sender->retry_at = now + at_most(sender->backoff);
    sender->retry_at = MAX(sender->retry_at, now + pause);
    if (!push_log_is_due(&sender->next_failure_log))
        return;
    sender->is_working = false;
    log_warning("push: %s; trying again in %.1f s (%s so far)", round->why.text,
                (double)(MAX(sender->retry_at, sender->asked_end) - now) / NS_PER_SECOND,
                push_totals_describe(sender->totals).text);
}

static void note_success(struct push_sender *sender, const struct round *round)
{
    sender->backoff = sender->retry_at = sender->failures = 0;
    /* A store's limit may have been raised, or have been a passing fault. */
    if (!round->item->parts.count)
        sender->max_size = MIN(sender->max_size + sender->max_size / 8, sender->options->max_size);
    if (!sender->is_working && !round->failed) {
        log_notice("push: the server is taking profiles (%s so far)",
                   push_totals_describe(sender->totals).text);
        sender->is_working = true;
    }
}

bool push_sender_send(struct push_sender *sender, struct push_item *item)
{
    if (!item->parts.items[0].count) {
        plan(sender, item);
        return false;
    }
    struct round round = {.item = item};
    fill(sender, &round);
    uint64_t start = clock_now();
    bool may_yield = round.is_retry && round.count &&
                     map_get(&sender->parts.silenced, round.profiles[0].part.service);
    push_curl_post(sender->curl, round.exchanges, round.count,
                   may_yield ? &sender->has_news : NULL);
    uint64_t now = clock_now();
    round.was_slow = now - start >= PUSH_PATIENCE;
    for (size_t i = 0; i < round.count; i++)
        settle(sender, &round, &round.profiles[i], &round.exchanges[i]);
    for (size_t i = 0; i < PUSH_MAX_AT_ONCE; i++)
        push_exchange_deinit(&round.exchanges[i]);

    uint64_t refill = round.size * NS_PER_SECOND / (BURSTS_A_SECOND * burst_size(sender));
    sender->asked_end = now + MAX(round.asked, refill);
    /* An item keeps its turn while the store takes its parts, so that it is read only once. */
    if (round.taken)
        note_success(sender, &round);
    else
        item->tried_at = now;
    if (round.failed)
        back_off(sender, &round, now);
    sender->round_time = MAX(now, sender->pause_end) - start;
    return round.taken;
}
