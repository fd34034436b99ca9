/*
 * The user stack of a wait that has just begun. It is kept in the account if it fits and needs no
 * copy. Otherwise it is sent at once, as far as the pace allows, and the wait refers to it.
 */
#pragma once

#include "core/capture.h"
#include "sources/offcpu/pace.h"

/* A stack is sent again after this long, in case the recorder had to drop it. */
#define SENT_STACK_NS 1000000000ull

static __always_inline bool refer_to_sent(struct account *account, __u64 hash, __u64 now)
{
    for (int way = 0; way < RS_SENT_STACKS; way++) {
        if (account->sent[way].hash != hash || now - account->sent[way].time > SENT_STACK_NS)
            continue;
        account->stack_way = way;
        account->stack_time = account->sent[way].time;
        return true;
    }
    return false;
}

/* Returns whether the recorder has the stack, or will have. */
static __always_inline bool send_stack(struct scratch *scratch, struct account *account,
                                       bool wants_copy)
{
    __u64 now = scratch->event.header.time;
    __u64 hash = scratch->frames_hash + scratch->event.table_time;
    if (!wants_copy && refer_to_sent(account, hash, now))
        return true;
    struct rs_cpu *cpu = this_cpu();
    if (!cpu || !may_send_stack(&cpu->offcpu.pace, account, now))
        return false;
    __u64 way = at_most(account->next_way++ % RS_SENT_STACKS, RS_SENT_STACKS - 1);
    ((struct rs_wait_stack *)scratch->tail)->way = way;
    scratch->event.header.tid = task_tid(current_task());
    if (!event_send(scratch->index, wants_copy))
        return false;
    account->stack_way = way;
    account->sent[way] = (struct sent_stack){wants_copy ? 0 : hash, now};
    return true;
}

/*
 * Keeps the innermost frames of a stack that is too deep. The runtimes' frames follow the native
 * ones, so each kind gets half of the room, and whatever the other leaves.
 */
static __always_inline void save_innermost(struct account *account, const struct scratch *scratch)
{
    const __u64 *words = scratch->tail + sizeof(struct rs_wait_stack) / sizeof(__u64);
    __u64 all_natives = at_most(scratch->walk.depth, RS_MAX_USER_FRAMES);
    __u64 all_others = scratch->event.user_words - all_natives;
    __u64 native_room = SAVED_WORDS - at_most(all_others, SAVED_WORDS / 2);
    __u64 natives = all_natives < native_room ? all_natives : native_room;
    __u64 others = all_others < SAVED_WORDS - natives ? all_others : SAVED_WORDS - natives;
    /* The verifier cannot see that both fit in the account, so they are joined in the scratch. */
    bpf_probe_read_kernel((void *)&words[at_most(natives, SAVED_WORDS)],
                          natives < all_natives ? at_most(others, SAVED_WORDS) * sizeof(__u64) : 0,
                          &words[all_natives]);
    account->word_count = natives + others;
    if (others < all_others)
        account->runtime_stop = RS_STOP_STORM;
}

/* Takes the stack that capture_stack has left in the scratch, for the current task's account. */
GLOBAL int keep_stack(__u32 index, __u32 wants_copy)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return 0;
    const struct rs_stack_event *event = &scratch->event;
    struct rs_account_key key = {bpf_get_current_task(), event->header.slot};
    struct account *account = bpf_map_lookup_elem(&accounts, &key);
    if (!account)
        return 0;
    /* An account has no room to say that its stack is still to be checked. */
    bool fits = !wants_copy && !event->leaf_is_doubted && event->user_words <= SAVED_WORDS;
    if (!fits && send_stack(scratch, account, wants_copy)) {
        account->stop = RS_STOP_SENT_EARLIER;
        return 0;
    }
    account->stop = fits ? event->stop : RS_STOP_STORM;
    account->runtime_stop = event->runtime_stop;
    account->word_count = event->user_words;
    if (event->user_words > SAVED_WORDS)
        save_innermost(account, scratch);
    bpf_probe_read_kernel(account->words, at_most(account->word_count, SAVED_WORDS) * sizeof(__u64),
                          scratch->tail + sizeof(struct rs_wait_stack) / sizeof(__u64));
    account->image = event->image;
    account->mappings_version = event->mappings_version;
    account->table_time = event->table_time;
    return 0;
}
