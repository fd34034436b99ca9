/*
 * Keeps each CPU's wait records to a rate. In a storm, brief waits are added up until they fill a
 * quantum, and the one that fills it stands for all; long ones are always sent.
 */
#pragma once

#include "sources/offcpu/account.h"

#define PERIOD_NS 100000000ull
#define RECORDS_A_PERIOD 500
#define MIN_QUANTUM_NS 100000ull
#define MAX_QUANTUM_NS 800000000ull
#define BRIEF_FRACTION 8 /* of the quantum */
/* Stacks that are too deep to keep, or need a copy: each thread's own, and a CPU's spare ones. */
#define THREAD_STACKS_A_PERIOD 4
#define CPU_STACKS_A_PERIOD 200

static __always_inline void pace_follow_time(struct rs_pace *pace, __u64 now)
{
    __u64 elapsed = now - pace->since;
    if (elapsed < PERIOD_NS)
        return;
    if (pace->records < RECORDS_A_PERIOD / 4)
        pace->quantum =
            pace->quantum <= MIN_QUANTUM_NS || elapsed > 2 * PERIOD_NS ? 0 : pace->quantum / 4;
    pace->since = now;
    pace->records = pace->stacks = 0;
}

static __always_inline void pace_count_record(struct rs_pace *pace, __u64 now)
{
    if (++pace->records < RECORDS_A_PERIOD)
        return;
    pace->quantum = at_most(later(pace->quantum * 2, MIN_QUANTUM_NS), MAX_QUANTUM_NS);
    pace->since = now;
    pace->records = 0;
}

static __always_inline bool may_send_stack(struct rs_pace *pace, struct account *account, __u64 now)
{
    if (now - account->stacks_since >= PERIOD_NS) {
        account->stacks_since = now;
        account->stacks_sent = 0;
    }
    if (account->stacks_sent < THREAD_STACKS_A_PERIOD)
        account->stacks_sent++;
    else if (pace->stacks < CPU_STACKS_A_PERIOD)
        pace->stacks++;
    else
        return false;
    return true;
}

/* Returns whether the wait is to be sent; it may then stand for brief ones before it. */
static __always_inline bool choose_wait(const struct rs_pace *pace, struct account *account,
                                        struct rs_wait *wait)
{
    __u64 quantum = pace->quantum;
    if (wait->blocked + wait->runnable >= quantum / BRIEF_FRACTION)
        return true;
    account->brief_blocked += wait->blocked;
    account->brief_runnable += wait->runnable;
    account->brief_count++;
    if (account->stop == RS_STOP_STORM)
        return false;
    /* It varies from one quantum to the next, so that no rhythm of waits keeps step with it. */
    __u64 noise =
        (account->totals.blocked + account->totals.runnable) * 0x9e3779b97f4a7c15ull >> 56;
    bool just_sent = account->stop == RS_STOP_SENT_EARLIER && account->stack_time == account->since;
    __u64 enough = just_sent ? 0 : quantum / 2 + quantum * noise / 256;
    /* Each kind fills its own, or a preemption could come to stand for time spent blocked. */
    wait->blocked = wait->blocked && account->brief_blocked >= enough ? account->brief_blocked : 0;
    wait->runnable = account->brief_runnable >= enough ? account->brief_runnable : 0;
    if (wait->blocked + wait->runnable == 0 || (enough && account->brief_count < 2))
        return false;
    wait->count = account->brief_count;
    account->brief_blocked -= wait->blocked;
    account->brief_runnable -= wait->runnable;
    account->brief_count = 0;
    return true;
}
