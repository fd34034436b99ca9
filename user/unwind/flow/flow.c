/* Tries the ways to a rule, the surest first. */
#include "base/cleanup.h"
#include "unwind/flow/search.h"

/* OpenBLAS has kernels of 20,000 instructions. */
#define RETURN_INSTRUCTIONS 49152
#define EXIT_INSTRUCTIONS 4096
/* Bytes before an address. */
#define NEAR_ENTRY 512
#define FAR_ENTRY 8192

void flow_result_deinit(struct flow_result *result)
{
    array_free(&result->spans);
}

static uint64_t known_start(const struct flow_code *code, const struct flow_query *query)
{
    if (query->start || !code->symbol)
        return query->start;
    CLEANUP(buffer_deinit) struct buffer name = {0};
    return code->symbol(code->context, query->pc - !query->interrupted, &name);
}

struct finding {
    struct search *search;
    const struct flow_query *query;
    uint64_t from; /* the instruction that runs or calls */
};

static bool by_exit(const struct finding *finding, struct goal goal, struct flow_result *result)
{
    const struct flow_query *query = finding->query;
    struct flow_rule *rule = &result->rule;
    if (backward_find(finding->search, finding->from, &goal, 0, result) != PATH_FOUND ||
        (query->lacks_fp && rule->base == RS_REG_FP))
        return false;
    if (goal.kind != GOAL_TAIL_CALL && !goal.passes_switches)
        return true;
    rule->is_sure = false;
    /* On arm64 every frame is aligned alike, so only an epilogue shows that a jump is a call. */
    if (!FLOW_CALL_PUSHES && goal.kind == GOAL_TAIL_CALL && rule_is_entry(rule))
        return false;
    return query->sp && rule_is_aligned(rule, query->sp);
}

static bool loses_fp(const struct flow_rule *rule)
{
    return rule->places[FLOW_KEPT_FP] == FLOW_PLACE_LOST && !rule_is_entry(rule);
}

static bool agree(const struct flow_rule *a, const struct flow_rule *b)
{
    if (a->base == b->base && a->is_stored == b->is_stored)
        return a->offset == b->offset && a->addend == b->addend;
    /* From different bases, each has a frame, and the two are one unless their saves differ. */
    return a->places[FLOW_KEPT_FP] == b->places[FLOW_KEPT_FP] && !rule_is_entry(a) &&
           !rule_is_entry(b);
}

enum guess {
    NO_GUESS,
    GUESS_FOUND,
    GUESS_DIFFERS,
};

/* `wanted` may be NULL. Otherwise a guess counts only if it agrees with that rule. */
static enum guess by_guess(const struct finding *finding, const struct flow_rule *wanted,
                           struct flow_result *result)
{
    enum guess guess = NO_GUESS;
    uint64_t pc = finding->query->pc;
    uint64_t tried = pc;
    for (uint64_t reach = NEAR_ENTRY; reach <= FAR_ENTRY; reach *= 4) {
        uint64_t entries[MAX_ENTRIES];
        size_t count = entries_find(finding->search, pc, reach, tried, entries);
        for (size_t i = 0; i < count; i++) {
            tried = entries[i];
            if (!forward_find(finding->search, tried, ENTRY_GUESSED, finding->query, result))
                continue;
            if (!wanted || agree(wanted, &result->rule))
                return GUESS_FOUND;
            guess = GUESS_DIFFERS;
        }
    }
    return guess;
}

static bool by_entry(const struct finding *finding, uint64_t start, struct flow_result *result)
{
    return (start && forward_find(finding->search, start, ENTRY_KNOWN, finding->query, result)) ||
           by_guess(finding, NULL, result) == GUESS_FOUND;
}

/* For a way out that passes a doubtful call. A known start decides; a guess can only forbid it. */
static bool confirm(const struct finding *finding, uint64_t start, struct flow_result *result)
{
    CLEANUP(flow_result_deinit) struct flow_result second = {0};
    /* V8 takes its frame down by the stack pointer, and restores the frame pointer by itself. */
    bool is_lacking = loses_fp(&result->rule);
    if (is_lacking
            ? by_entry(finding, start, &second)
            : start && forward_find(finding->search, start, ENTRY_KNOWN, finding->query, &second)) {
        if (result->rule.is_sure && !is_lacking && agree(&result->rule, &second.rule))
            return true;
        struct flow_result first = *result;
        *result = second;
        second = first;
        return true;
    }
    return is_lacking || result->rule.is_sure || result->rule.base == RS_REG_FP ||
           by_guess(finding, &result->rule, &second) != GUESS_DIFFERS;
}

/* For unlikely code that ends in a throw or an abort, and was moved away from its function. */
static bool by_far_jump(const struct finding *finding, struct flow_result *result)
{
    struct search *search = finding->search;
    struct goal to_return = {.kind = GOAL_RETURN, .instructions = EXIT_INSTRUCTIONS};
    if (finding->query->is_generated ||
        backward_find(search, finding->from, &to_return, 0, result) != PATH_NONE)
        return false;
    struct flow_query query = {.pc = far_jump_find(search, finding->query),
                               .interrupted = true,
                               .sp = finding->query->sp,
                               .lacks_fp = finding->query->lacks_fp};
    if (!query.pc)
        return false;
    const struct finding there = {search, &query, query.pc};
    uint64_t start = known_start(search->code, &query);
    if (!by_entry(&there, start, result) &&
        !(start && forward_find_orphan(search, start, &query, result)))
        return false;
    struct instruction place = {.address = finding->query->pc - !finding->query->interrupted,
                                .size = 1};
    span_list_add(&(struct span_list){.result = result}, &place, &result->rule);
    return result->rule.base == RS_REG_SP || result->rule.base == RS_REG_FP;
}

static bool find(struct search *search, const struct flow_query *query, struct flow_result *result)
{
    struct instruction call = {.address = query->pc};
    if (!query->interrupted && !flow_call_before(search->code, query->pc, &call))
        return false;
    const struct finding finding = {search, query, call.address};
    const struct goal to_return = {
        .kind = GOAL_RETURN, .takes_dispatch = true, .instructions = RETURN_INSTRUCTIONS};
    const struct goal to_stub = {.kind = GOAL_STUB, .instructions = EXIT_INSTRUCTIONS};
    bool has_exit = by_exit(&finding, to_return, result) || by_exit(&finding, to_stub, result);
    /* A jump to code that the compiler knows is never reached can lead into another function. */
    bool needs_start = query->start && !rule_is_entry(&result->rule);
    if (has_exit && result->rule.is_sure && !loses_fp(&result->rule) && !needs_start)
        return true;
    uint64_t start = known_start(search->code, query);
    if (has_exit)
        return confirm(&finding, start, result);
    if (by_entry(&finding, start, result))
        return true;
    const struct goal by_cases = {
        .kind = GOAL_RETURN, .passes_switches = true, .instructions = EXIT_INSTRUCTIONS};
    const struct goal to_tail_call = {.kind = GOAL_TAIL_CALL, .instructions = EXIT_INSTRUCTIONS};
    return by_exit(&finding, by_cases, result) || by_exit(&finding, to_tail_call, result) ||
           (start && forward_find_orphan(search, start, query, result)) ||
           by_far_jump(&finding, result);
}

bool flow_find(const struct flow_code *code, const struct flow_query *query, uint32_t *effort,
               struct flow_result *result)
{
    *result = (struct flow_result){0};
    uint32_t rest = *effort - MIN(*effort, (uint32_t)FLOW_MAX_EFFORT);
    *effort -= rest;
    CLEANUP(search_deinit) struct search search;
    search_init(&search, code, effort);
    search.is_generated = query->is_generated;
    search.dispatch = query->is_generated ? query->dispatch : NULL;
    /* With the effort spent, a check may have been cut short. */
    result->rule.is_found = find(&search, query, result) && *effort;
    *effort += rest;
    if (!result->rule.is_found)
        result->spans.count = 0;
    return result->rule.is_found;
}
