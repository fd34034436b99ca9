/*
 * Finds the function that some unlikely code was split from. GCC and the linkers put all such code
 * before the rest, and nothing but a jump from its function says whose it is. Only x86 code is
 * split by default.
 */
#include "base/cleanup.h"
#include "unwind/flow/search.h"

#define SCAN_REACH (2u << 20)
#define SCAN_BLOCK 4096
#define BYTES_AN_EFFORT 32
#define JUMP_SIZE 5      /* an opcode and a distance; a branch has one more byte before them */
#define TARGET_REACH 256 /* bytes round the address */
#define TARGET_INSTRUCTIONS 128
#define NO_WAY SIZE_MAX

/* Of the jumps so far, the one with the fewest calls after it, any of which may never return. */
struct best_jump {
    uint64_t address;
    size_t calls;
};

static size_t count_calls(struct search *search, uint64_t from, const struct flow_query *query)
{
    struct goal goal = {.kind = GOAL_ADDRESS,
                        .address = query->pc,
                        .is_after_call = !query->interrupted,
                        .instructions = TARGET_INSTRUCTIONS};
    CLEANUP(path_deinit) struct code_path path = {0};
    if (path_find(search, from, &goal, &path) != PATH_FOUND)
        return NO_WAY;
    size_t calls = 0;
    for (size_t i = 0; i + 1 < path.steps.count; i++) {
        struct instruction step;
        if (!path_decode(search, &path, i, &step) || instruction_stack_change(&step))
            return NO_WAY;
        if (step.exit == EXIT_CALL && call_verdict(search, &step, 0) == VERDICT_NEVER)
            return NO_WAY;
        calls += step.exit == EXIT_CALL;
    }
    return calls;
}

/* `bytes` has one byte from before `start`. */
static void search_block(struct search *search, const uint8_t *bytes, uint64_t start,
                         const struct flow_query *query, struct best_jump *best)
{
    for (size_t i = 1; i <= SCAN_BLOCK; i++) {
        bool is_branch = bytes[i - 1] == 0x0f && (bytes[i] & 0xf0) == 0x80;
        if (bytes[i] != 0xe9 && !is_branch)
            continue;
        uint64_t address = start + i - 1;
        struct cursor in = cursor_over(bytes + i + 1, JUMP_SIZE - 1);
        uint64_t target = address + JUMP_SIZE + (uint64_t)cursor_fixed_signed(&in, JUMP_SIZE - 1);
        if (target - query->pc + TARGET_REACH > 2ull * TARGET_REACH)
            continue;
        size_t calls = count_calls(search, target, query);
        if (calls < best->calls)
            *best = (struct best_jump){address - is_branch, calls};
    }
}

uint64_t far_jump_find(struct search *search, const struct flow_query *query)
{
    const struct flow_code *code = search->code;
    uint8_t bytes[1 + SCAN_BLOCK + JUMP_SIZE];
    struct best_jump best = {.calls = NO_WAY};
    for (uint64_t start = roundup(query->pc, SCAN_BLOCK);
         FLOW_CALL_PUSHES && best.calls && start - query->pc < SCAN_REACH; start += SCAN_BLOCK) {
        if (*search->effort <= SCAN_BLOCK / BYTES_AN_EFFORT ||
            !code->read(code->context, start - 1, bytes, sizeof(bytes)))
            break;
        flow_spend(search->effort, SCAN_BLOCK / BYTES_AN_EFFORT);
        search_block(search, bytes, start, query, &best);
    }
    return best.address;
}
