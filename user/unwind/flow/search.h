/* The state and the steps of one flow_find. Private to this folder. */
#pragma once

#include "base/map.h"
#include "unwind/flow/flow.h"

/* No function has a larger frame. */
#define FLOW_MAX_FRAME (8 << 20)
#define FAR_JUMP 32768ull
#define CODE_LINE 256
#define CODE_LINES 8

struct code_line {
    uint64_t start;
    bool is_tried;
    uint16_t size; /* 0 if it cannot be read as a whole */
    uint8_t bytes[CODE_LINE + 2 * INSTRUCTION_MAX_SIZE];
};

struct search {
    const struct flow_code *code;
    uint32_t *effort;
    struct map dead; /* addresses of instructions that lead nowhere, for whatever reason */
    bool is_generated;
    const struct flow_dispatch *dispatch; /* may be NULL */
    bool passed_alignment; /* the last path of backward_find has a call that needs the ABI's */
    struct map verdicts;   /* enum verdict, by the address of a function */
    struct code_line lines[CODE_LINES];
};

void search_init(struct search *search, const struct flow_code *code, uint32_t *effort);
void search_deinit(struct search *search);
/* Fails also when the effort is spent. */
bool search_decode(struct search *search, uint64_t address, struct instruction *instruction);
/* Compilers align what comes after a call that does not return, as they do after a jump. */
bool search_is_aligned_anew(struct search *search, uint64_t address);

/*
 * Compilers gather unlikely code far from its functions. Much of it ends in a call that reports an
 * error and never returns, with another function's unlikely code right after that.
 */
static inline bool is_far(uint64_t from, uint64_t to)
{
    return to - from + FAR_JUMP > 2 * FAR_JUMP;
}

/* Instructions in the order in which they run. Zeroed is empty. */
struct code_path {
    ARRAY(uint64_t) steps;
    bool ends_in_dispatch;
};

#define NO_STEP SIZE_MAX

void path_deinit(struct code_path *path);

struct goal {
    enum {
        GOAL_RETURN,
        GOAL_STUB,      /* a jump that surely leaves the function */
        GOAL_TAIL_CALL, /* a computed jump that may */
        GOAL_NEW_STACK, /* a computed jump, or an instruction that computes the stack pointer */
        GOAL_CALL,
        GOAL_DISPATCH,
        GOAL_ADDRESS,
    } kind;
    uint64_t address;      /* for GOAL_ADDRESS: an instruction starts there, */
    bool is_after_call;    /* or else a call ends there */
    bool takes_dispatch;   /* for GOAL_RETURN: a dispatch will do as well */
    bool passes_switches;  /* takes the code after a jump through a table for one of its cases */
    uint64_t lowest;       /* no instruction below this is followed */
    uint64_t highest;      /* nor one above this, unless it is 0 */
    uint32_t instructions; /* the most to look at */
};

enum path_result {
    PATH_FOUND,
    PATH_NONE,
    PATH_UNSURE, /* some of the code could not be followed */
};

/* Finds a path with few calls, and none that is in doubt if it can. Its last step is the goal. */
enum path_result path_find(struct search *search, uint64_t from, const struct goal *goal,
                           struct code_path *path);
/*
 * Decodes one step. A MOVE_SUM comes out as a MOVE_ADD, or else as a clobber. The branch of a loop
 * that moves the stack pointer clobbers that.
 */
bool path_decode(struct search *search, const struct code_path *path, size_t index,
                 struct instruction *instruction);

enum verdict {
    VERDICT_UNSURE = 1,
    VERDICT_RETURNS,
    VERDICT_LOCAL, /* it returns, and needs no aligned stack on the way; so its caller may have none
                    */
    VERDICT_NEVER,
};

/* Whether a call comes back. `depth` is the number of calls that are being judged already. */
enum verdict call_verdict(struct search *search, const struct instruction *call, unsigned depth);

/*
 * Gives the rule at the start of a path to one of the exits of its function. Each path that proves
 * false is cut for the rest of the search. `result` has spans only if `depth` is 0.
 */
enum path_result backward_find(struct search *search, uint64_t from, const struct goal *goal,
                               unsigned depth, struct flow_result *result);

/* What is known of an address at which a function may begin. */
enum entry_kind {
    ENTRY_KNOWN,
    ENTRY_GUESSED,
};

/* Gives the rule at the query's place, by a path from an address at which there is no frame yet. */
bool forward_find(struct search *search, uint64_t entry, enum entry_kind kind,
                  const struct flow_query *query, struct flow_result *result);

/*
 * For code to which no path leads, in a function whose extent is known: a case of a switch, or
 * where an exception lands. It has the frame of the function's calls.
 */
bool forward_find_orphan(struct search *search, uint64_t entry, const struct flow_query *query,
                         struct flow_result *result);

#define MAX_ENTRIES 12

/* Lists places where a frame may begin to be made, from `end` down to `reach` bytes before `pc`. */
size_t entries_find(struct search *search, uint64_t pc, uint64_t reach, uint64_t end,
                    uint64_t entries[MAX_ENTRIES]);

/* A jump from further on, after which the code comes to the query's place in one frame; or 0. */
uint64_t far_jump_find(struct search *search, const struct flow_query *query);

/* Whether the rule leaves the caller's stack pointer as the ABI wants it, as far as is known. */
bool rule_is_aligned(const struct flow_rule *rule, uint64_t sp);
/* Whether it is the rule of a function's first instruction. */
bool rule_is_entry(const struct flow_rule *rule);

struct span_list {
    struct flow_result *result;
    struct flow_rule last;
    uint32_t last_compact;
    uint32_t last_hash;
};

/* Without memory a span is left out. */
void span_list_add(struct span_list *list, const struct instruction *instruction,
                   const struct flow_rule *rule);
