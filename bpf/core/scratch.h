/*
 * A scratch is the working space in which one stack event is built: far more than the 512 bytes
 * of a program's stack.
 *
 * Global functions take a scratch's index and look it up again, since they take only numbers. The
 * verifier checks each of them once, on its own, which keeps loading fast.
 */
#pragma once

#include "abi/hash.h"
#include "abi/learned.h"
#include "core/state.h"
#include "core/walk.h"

#ifdef RS_AARCH64
#include "arch/aarch64_task.h"
#else
#include "arch/x86_64_task.h"
#endif

#define RULE_CACHE_BITS 13
#define WINDOW_SIZE 2048u
#define SENT_PAGES 2048
#define SCRATCH_TRIES 8
#define LISTING_SCRATCH 0

struct cached_rule {
    __u64 address;
    __u32 table;
    __u32 rule;
};

struct search {
    __u64 key;
    __u32 first;
    __u32 count;
};

/* What is behind a task's pointers. All but `image` are 0 if it has no memory. */
struct task_facts {
    __u64 image;
    __u64 stack_top;
    __u64 code_pages;
    __u64 code_start;
    __u64 memory;  /* the address of its mm_struct */
    __u64 uprobes; /* the address of its uprobe_task, or 0 */
    __u32 mappings_version;
};

/* See paged_copy.h. */
struct paging {
    /* The copy in hand: its first page's address, that page's line in `sent`, and its pages. */
    __u64 start;
    __u64 first_line;
    __u64 count;
    __u64 paid_until;       /* the time by which the pages so far will have been paid for */
    __u32 sent[SENT_PAGES]; /* marks of the pages that were sent lately, by address and thread */
};

struct scratch {
    struct walk walk;
    struct rs_table table; /* id 0: follow frame pointers */
    struct rs_code_range stepped_code;
    bool has_rules;   /* from a table, or to follow frame pointers */
    bool has_stepped; /* some of the frames are a stepper's */
    struct search search;
    struct task_facts task;
    struct pt_regs raw_registers;
    struct rs_registers registers;
    struct rs_probes probes;
    __u64 code[RS_BLOCK_SIZE / 8]; /* of the generated code in hand */
    __u64 frames_hash;
    __u64 copy_end;
    __u64 window_start;
    __u32 window_size;
    __u32 index;
    __u64 first_user_word;        /* where the user frames begin in `tail` */
    __u64 claims;                 /* only in a shared scratch */
    __u8 window[WINDOW_SIZE + 8]; /* one read of the stack serves many frames */
    struct rs_stack_event event;
    /* The verifier cannot see that the last page of a copy fits, so there is one to spare. */
    __u64 tail[(RS_MAX_RECORD + RS_COPY_PAGE) / 8];
    struct cached_rule cache[1 << RULE_CACHE_BITS];
    struct paging paging;
    struct walk last_walk; /* before the step in hand, if the task has return probes */
    struct rs_probed_return probed_returns[RS_MAX_PROBED_RETURNS];
};

/* The kinds of program that never nest with their own kind on a CPU, and are never preempted. */
enum scratch_owner {
    SCRATCH_OF_PERF_EVENTS,
    SCRATCH_OF_SCHEDULER,
};

/*
 * First comes LISTING_SCRATCH. Then each owner has one for each of `private_cpus`. The rest are
 * shared. It is an ordinary array because a per-CPU value stops at 32 KiB.
 */
ARRAY_MAP(scratches, struct scratch, 0);

static __always_inline struct scratch *scratch_of(__u32 index)
{
    return bpf_map_lookup_elem(&scratches, &index);
}

static __always_inline struct scratch *scratch_take(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (scratch)
        scratch->index = index;
    return scratch;
}

/*
 * Returns its index, or 0 if none was free. A CPU starts where its cached rules are likely to be.
 * It has a scratch if its own claim is the only one; two that come together may both move on.
 */
GLOBAL int scratch_find_free(__u32 own)
{
    for (__u32 i = 0; i < SCRATCH_TRIES; i++) {
        __u32 index = settings.first_shared_scratch + (own + i) % settings.shared_scratches;
        struct scratch *scratch = scratch_of(index);
        if (!scratch || *(volatile __u64 *)&scratch->claims)
            continue;
        atomic_add_fenced(&scratch->claims, 1);
        if (*(volatile __u64 *)&scratch->claims == 1) {
            /* Pairs with the fence of scratch_release, by which the last user let go. */
            arch_keep_order();
            return (int)index;
        }
        atomic_add(&scratch->claims, -1);
    }
    return 0;
}

/* Safe in any program, even one that nests or is preempted. NULL if none is free. */
static __always_inline struct scratch *scratch_claim_shared(void)
{
    __u32 index = scratch_find_free(bpf_get_smp_processor_id());
    return index ? scratch_take(index) : NULL;
}

/* Takes a shared one for a CPU that came online late, or if memory is short. May be NULL. */
static __always_inline struct scratch *scratch_claim(enum scratch_owner owner)
{
    __u32 cpu = bpf_get_smp_processor_id();
    if (settings.shared_scratches && cpu >= settings.private_cpus)
        return scratch_claim_shared();
    return scratch_take(1 + owner * settings.private_cpus + cpu);
}

static __always_inline void scratch_release(struct scratch *scratch)
{
    if (settings.shared_scratches && scratch && scratch->claims)
        atomic_add_fenced(&scratch->claims, -1);
}

/* Sets one word of the event's user frames. */
static __always_inline void scratch_put_word(struct scratch *scratch, __u32 number, __u64 word)
{
    scratch->tail[at_most(scratch->first_user_word + number, RS_MAX_STACK_WORDS)] = word;
    scratch->frames_hash = hash_mix(scratch->frames_hash, word);
}

static __always_inline __u64 scratch_words(const struct scratch *scratch)
{
    const struct rs_stack_event *event = &scratch->event;
    return at_most((__u64)event->value_words + event->kernel_frames + event->user_words,
                   RS_MAX_STACK_WORDS);
}

static __always_inline struct rs_copy *scratch_copy(struct scratch *scratch)
{
    return (void *)&scratch->tail[scratch_words(scratch)];
}

/* Until a copy of the stack is made, its place holds this. */
struct walk_space {
    __u32 stack_pointers[RS_MAX_USER_FRAMES + 2]; /* the low half of each native frame's */
    __u64 runtime[8 * RS_COPY_PAGE / 8];          /* for one runtime's walker at a time */
};

#define WALK_SPACE_OFFSET \
    (__builtin_offsetof(struct scratch, tail) + (RS_MAX_STACK_WORDS + 1) * 8ull)
_Static_assert(WALK_SPACE_OFFSET + sizeof(struct walk_space) <=
                   __builtin_offsetof(struct scratch, cache),
               "it lies within the tail");

static __always_inline struct walk_space *scratch_walk_space(struct scratch *scratch)
{
    return (void *)scratch + WALK_SPACE_OFFSET;
}
