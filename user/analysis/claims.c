#include "analysis/claims.h"

#include <errno.h>

void claims_deinit(struct claims *claims)
{
    for (enum claim_kind kind = 0; kind < CLAIM_KINDS; kind++)
        array_free(&claims->times[kind]);
}

struct contest {
    struct claims *claims;
    const struct coverage *own;
    struct rival rival;
    bool failed;
};

/* `by_rate` is positive if the rival has more samples, and negative if it has fewer. */
static bool rival_wins(const struct contest *contest, const struct coverage_phase *own,
                       const struct coverage_phase *other, int by_rate)
{
    if (contest->rival.coverage->is_whole != contest->own->is_whole)
        return contest->rival.coverage->is_whole;
    if (other->async != own->async)
        return other->async;
    return by_rate ? by_rate > 0 : contest->rival.is_earlier;
}

/* The two traces may have different numbers for one event. */
static bool rival_wins_samples(const struct contest *contest, const struct coverage_phase *own,
                               const struct coverage_phase *other, size_t number)
{
    const struct coverage_event *ours = &own->events[number];
    for (size_t i = 0; ours->is_sampled && i < TRACE_MAX_EVENTS; i++) {
        const struct coverage_event *theirs = &other->events[i];
        if (theirs->is_sampled && theirs->name == ours->name)
            return rival_wins(contest, own, other, COMPARE(theirs->rate, ours->rate));
    }
    return false;
}

/* The rival was watching the process for all of `time`, which is within its phase. */
static void claim(struct contest *contest, const struct coverage_stay *stay,
                  const struct coverage_phase *other, struct stretch time)
{
    array_for_each(own, &contest->own->phases) {
        struct stretch common = stretch_common(time, own->time);
        if (stretch_is_empty(common))
            continue;
        bool claimed[CLAIM_KINDS] = {
            [CLAIM_WAITS] = other->off_cpu && rival_wins(contest, own, other, 0),
            [CLAIM_TASKS] = other->async && rival_wins(contest, own, other, 0),
            [CLAIM_ANY_WAITS] = other->off_cpu};
        for (size_t number = 0; !stay->only_waits && number < TRACE_MAX_EVENTS; number++)
            claimed[CLAIM_SAMPLES + number] = rival_wins_samples(contest, own, other, number);
        for (enum claim_kind kind = 0; kind < CLAIM_KINDS; kind++)
            if (claimed[kind])
                contest->failed |= array_push(&contest->claims->times[kind], common) != 0;
    }
}

static bool is_same_fork(const struct coverage_stay *a, const struct coverage_stay *b)
{
    return a->cause == COVERAGE_FORK && b->cause == COVERAGE_FORK &&
           catalog_is_same_moment(a->time.start, b->time.start);
}

/*
 * A trace need not say that a process has left its cgroup, or that its PID now belongs to a process
 * outside the target. So what the trace being read saw of that ends the rival's claim.
 */
static struct stretch time_watched(struct contest *contest, uint64_t pid,
                                   const struct coverage_stay *stay)
{
    struct stretch time = stay->time;
    coverage_for_each_stay(own, contest->own, pid)
    {
        if (own->cause != COVERAGE_FOUND && own->time.start > stay->last_proof &&
            !is_same_fork(own, stay))
            time.end = MIN(time.end, own->time.start);
    }
    return time;
}

int claims_add(struct claims *claims, uint64_t pid, const struct coverage *own, struct rival rival)
{
    struct contest contest = {claims, own, rival, false};
    coverage_for_each_stay(stay, rival.coverage, pid)
    {
        if (!stay->last_proof)
            continue;
        struct stretch watched = time_watched(&contest, pid, stay);
        array_for_each(phase, &rival.coverage->phases) {
            struct stretch time = stretch_common(watched, phase->time);
            if (phase->target == stay->target && !stretch_is_empty(time))
                claim(&contest, stay, phase, time);
        }
    }
    return contest.failed ? -ENOMEM : 0;
}

static int compare_starts(const void *left, const void *right)
{
    return COMPARE(((const struct stretch *)left)->start, ((const struct stretch *)right)->start);
}

/* Returns how many are left. There is at least one. */
static size_t join_neighbours(struct stretch *times, size_t count)
{
    struct stretch *last = times;
    for (const struct stretch *next = times + 1; next < times + count; next++) {
        if (next->start <= last->end)
            last->end = MAX(last->end, next->end);
        else
            *++last = *next;
    }
    return (size_t)(last - times) + 1;
}

void claims_finish(struct claims *claims, const struct coverage *own)
{
    for (enum claim_kind kind = 0; kind < CLAIM_KINDS; kind++) {
        struct stretch *times = claims->times[kind].items;
        if (!times)
            continue;
        array_sort(&claims->times[kind], compare_starts);
        size_t count = join_neighbours(times, claims->times[kind].count);
        claims->times[kind].count = count;
        /* A wait can reach back before its trace, and a record can come after the stop. */
        if (times[0].start <= own->phases.items[0].time.start)
            times[0].start = 0;
        if (times[count - 1].end >= own->phases.items[own->phases.count - 1].time.end)
            times[count - 1].end = UINT64_MAX;
    }
}

bool claims_have(const struct claims *claims, enum claim_kind kind, uint64_t time)
{
    size_t rank = array_rank(&claims->times[kind], time);
    return rank && time < claims->times[kind].items[rank - 1].end;
}

struct stretch claims_first_free(const struct claims *claims, enum claim_kind kind,
                                 struct stretch wanted)
{
    const struct stretch *times = claims->times[kind].items;
    size_t rank = array_rank(&claims->times[kind], wanted.start);
    struct stretch gap = {rank ? times[rank - 1].end : 0,
                          rank < claims->times[kind].count ? times[rank].start : UINT64_MAX};
    return stretch_common(wanted, gap);
}
