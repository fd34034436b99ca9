/*
 * Goes back along a path from its function's exit. At the exit it is known where each of the
 * caller's registers is, and undoing an instruction says where they were before it.
 */
#include "base/cleanup.h"
#include "unwind/flow/search.h"

#define MAX_LOADS 2
#define MAX_ABOVE 4096
#define MAX_ATTEMPTS 48

/* base + offsets[0]; then for each load, the word at that address plus the next offset. */
struct term {
    uint8_t base; /* NO_REGISTER if it is lost */
    uint8_t loads;
    int32_t offsets[MAX_LOADS + 1];
};

struct caller {
    struct term sp;
    struct term kept[FLOW_KEPT_COUNT];
};

static const uint8_t kept_registers[] = FLOW_KEPT;
static const struct term lost = {.base = NO_REGISTER};

static struct caller caller_at_exit(void)
{
    struct caller caller = {.sp = {.base = RS_REG_SP, .offsets = {FLOW_CALL_PUSHES}}};
    for (size_t i = 0; i < FLOW_KEPT_COUNT; i++)
        caller.kept[i] = (struct term){.base = kept_registers[i]};
    if (FLOW_CALL_PUSHES)
        caller.kept[FLOW_KEPT_RETURN] = (struct term){.base = RS_REG_SP, .loads = 1};
    return caller;
}

/* The rule goes by the stack pointer, and has no place above the CFA. */
static struct caller caller_at_dispatch(const struct flow_rule *rule)
{
    struct caller caller = {.sp = {.base = RS_REG_SP, .offsets = {rule->offset}}};
    for (size_t i = 0; i < FLOW_KEPT_COUNT; i++) {
        int32_t place = rule->places[i];
        caller.kept[i] = place == FLOW_PLACE_SAME ? (struct term){.base = kept_registers[i]} : lost;
        if (place < 0 && place != FLOW_PLACE_LOST)
            caller.kept[i] = (struct term){RS_REG_SP, 1, {rule->offset + place}};
    }
    return caller;
}

static void undo_move(struct term *term, const struct move *move)
{
    if (term->base != move->to)
        return;
    int32_t *offsets = term->offsets;
    if (move->kind == MOVE_STORE) {
        if (term->loads && offsets[0] == move->offset)
            *term = (struct term){move->from, term->loads - 1, {offsets[1], offsets[2]}};
    } else if (move->kind == MOVE_LOAD && term->loads < MAX_LOADS) {
        *term = (struct term){move->from, term->loads + 1, {move->offset, offsets[0], offsets[1]}};
    } else if (move->kind == MOVE_ADD && !__builtin_add_overflow(*offsets, move->offset, offsets)) {
        term->base = move->from;
    } else {
        *term = lost;
    }
}

static void undo_term(struct term *term, const struct instruction *instruction)
{
    if (term->base != NO_REGISTER && instruction->clobbers >> term->base & 1)
        *term = lost;
    for (size_t i = instruction->move_count; i-- > 0;)
        undo_move(term, &instruction->moves[i]);
}

static void undo(struct caller *caller, const struct instruction *instruction)
{
    undo_term(&caller->sp, instruction);
    for (size_t i = 0; i < FLOW_KEPT_COUNT; i++)
        undo_term(&caller->kept[i], instruction);
}

/* Of a term that ends in a load: the address that it loads from. */
static struct term address_of(struct term term)
{
    if (term.base == NO_REGISTER || term.loads == 0 || term.offsets[term.loads])
        return lost;
    term.loads--;
    return term;
}

/* Whether two terms differ only by a constant. */
static bool distance(struct term from, struct term to, int64_t *bytes)
{
    *bytes = (int64_t)to.offsets[to.loads] - from.offsets[from.loads];
    return from.base != NO_REGISTER && from.base == to.base && from.loads == to.loads &&
           memcmp(from.offsets, to.offsets, from.loads * sizeof(from.offsets[0])) == 0;
}

static int32_t place_of(struct term term, unsigned number, struct term cfa)
{
    if (term.base != NO_REGISTER && term.loads == 0 && term.offsets[0] == 0)
        return term.base == number ? FLOW_PLACE_SAME : FLOW_PLACE_REGISTER + term.base;
    int64_t offset;
    if (!distance(cfa, address_of(term), &offset) || llabs(offset) >= FLOW_MAX_FRAME)
        return FLOW_PLACE_LOST;
    if (offset < 0)
        return (int32_t)offset;
    /* PCRE2's subroutines keep their return address in their caller's frame. */
    return number == RS_REG_PC && offset <= MAX_ABOVE ? FLOW_PLACE_ABOVE + (int32_t)offset
                                                      : FLOW_PLACE_LOST;
}

/*
 * On x86 the CFA is at most just above the return address, even if the function takes its arguments
 * off the stack. On arm64 that is only a lower bound, for when the stack pointer is lost.
 */
static struct term cfa_of(const struct caller *caller, bool *is_least)
{
    struct term slot = address_of(caller->kept[FLOW_KEPT_RETURN]);
    int64_t bytes;
    *is_least = false;
    if (slot.base == NO_REGISTER ||
        (distance(slot, caller->sp, &bytes) && (!FLOW_CALL_PUSHES || bytes <= 0)))
        return caller->sp;
    *is_least = !FLOW_CALL_PUSHES;
    return __builtin_add_overflow(slot.offsets[slot.loads], 8, &slot.offsets[slot.loads]) ? lost
                                                                                          : slot;
}

/* A stack pointer that comes from anywhere else is a switch to a stack that is not our caller's. */
static bool is_own_stack(struct term cfa)
{
    if (cfa.base == NO_REGISTER || cfa.loads > 1 || FLOW_ARGUMENTS >> cfa.base & 1)
        return false;
    int32_t last = cfa.offsets[cfa.loads];
    if (cfa.loads)
        return (cfa.base == RS_REG_SP || cfa.base == RS_REG_FP) && last >= 0 &&
               last < FLOW_MAX_FRAME;
    return last >= 0 && last < FLOW_MAX_FRAME;
}

/*
 * No code keeps its return address there, so the path is false, or a call on it is not the ABI's.
 */
static bool is_below_sp(const struct caller *caller)
{
    struct term slot = address_of(caller->kept[FLOW_KEPT_RETURN]);
    return slot.base == RS_REG_SP && slot.loads == 0 && slot.offsets[0] < 0;
}

static bool describe(const struct caller *caller, struct flow_rule *rule)
{
    bool is_least;
    struct term cfa = cfa_of(caller, &is_least);
    *rule = (struct flow_rule){.base = cfa.base,
                               .is_stored = cfa.loads,
                               .is_least = is_least,
                               .offset = cfa.offsets[0],
                               .addend = cfa.loads ? cfa.offsets[1] : 0};
    if (!is_own_stack(cfa))
        return false;
    for (size_t i = 0; i < FLOW_KEPT_COUNT; i++)
        rule->places[i] = place_of(caller->kept[i], kept_registers[i], cfa);
    rule->is_found = rule->places[FLOW_KEPT_RETURN] != FLOW_PLACE_LOST;
    return rule->is_found;
}

/* Where a call that we know nothing about may stand, by the ABI. */
static bool suits_call(const struct flow_rule *rule)
{
    if (rule->base != RS_REG_SP || rule->is_stored || rule->is_least)
        return true;
    for (size_t i = 0; i < FLOW_KEPT_COUNT; i++)
        if (rule->places[i] == FLOW_PLACE_LOST && !FLOW_CALL_PUSHES)
            return false;
    return rule->offset % FLOW_ALIGNMENT == 0;
}

static bool may_come_back(enum verdict verdict, const struct flow_rule *rule)
{
    if (verdict == VERDICT_NEVER)
        return false;
    if (verdict == VERDICT_LOCAL || (rule->is_found && suits_call(rule)))
        return true;
    return verdict == VERDICT_RETURNS && !rule->is_found;
}

/* A function that can return may still not do so for these arguments. */
static bool surely_comes_back(struct search *search, const struct instruction *call,
                              enum verdict verdict, const struct flow_rule *rule)
{
    return (verdict == VERDICT_LOCAL && suits_call(rule)) ||
           !search_is_aligned_anew(search, instruction_end(call));
}

static bool is_switch(const struct code_path *path, size_t index,
                      const struct instruction *instruction)
{
    return index + 1 < path->steps.count && !instruction_goes_on(instruction) &&
           instruction->exit != EXIT_JUMP;
}

/* Returns the step at which the path is to be cut, or NO_STEP if it holds. */
static size_t replay(struct search *search, const struct code_path *path, unsigned depth,
                     struct flow_result *result)
{
    /* All of a threaded JIT's code has one frame, so it matters little whether a call returns. */
    bool is_threaded = path->ends_in_dispatch;
    struct caller caller =
        is_threaded ? caller_at_dispatch(&search->dispatch->rule) : caller_at_exit();
    struct span_list spans = {.result = result};
    size_t suspect = path->steps.count - 1;
    bool needs_alignment = false;
    bool is_sure = true;
    bool goes_far = false;
    result->spans.count = 0;
    for (size_t i = path->steps.count; i-- > 0;) {
        struct instruction instruction;
        if (!path_decode(search, path, i, &instruction))
            return i;
        if (i + 1 == path->steps.count)
            result->witness = instruction_end(&instruction) - FLOW_WITNESS_SIZE;
        enum verdict verdict = VERDICT_UNSURE;
        if (instruction.exit == EXIT_CALL) {
            verdict = is_threaded ? VERDICT_UNSURE : call_verdict(search, &instruction, depth);
            /* Assembly may count on a routine of its own to leave any register alone. */
            instruction.clobbers |=
                verdict == VERDICT_LOCAL ? FLOW_RESULT_CLOBBERS : FLOW_CALL_CLOBBERS;
        }
        undo(&caller, &instruction);
        if (is_below_sp(&caller))
            return suspect;
        bool is_described = describe(&caller, &result->rule);
        if (instruction.exit == EXIT_CALL) {
            if (!may_come_back(verdict, &result->rule))
                return i;
            is_sure = is_sure && surely_comes_back(search, &instruction, verdict, &result->rule);
            needs_alignment |= verdict != VERDICT_LOCAL;
            suspect = verdict == VERDICT_UNSURE ? i : suspect;
        }
        if (i + 1 < path->steps.count && is_far(instruction.address, path->steps.items[i + 1]))
            goes_far |= !rule_is_entry(&result->rule);
        if (is_switch(path, i, &instruction)) {
            suspect = i;
            /* Code with no frame that is not right after the jump may be the next function. */
            if (path->steps.items[i + 1] != instruction_end(&instruction) &&
                rule_is_entry(&result->rule))
                return i;
        }
        if (is_described && depth == 0)
            span_list_add(&spans, &instruction, &result->rule);
        /* A function's first instruction has no frame, so the path has left this one. */
        if (i == 0 && (!is_described || (depth && !rule_is_entry(&result->rule))))
            return suspect;
    }
    search->passed_alignment = needs_alignment;
    result->rule.is_sure = is_threaded || (is_sure && !(goes_far && needs_alignment));
    return NO_STEP;
}

enum path_result backward_find(struct search *search, uint64_t from, const struct goal *goal,
                               unsigned depth, struct flow_result *result)
{
    CLEANUP(path_deinit) struct code_path path = {0};
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        result->rule.is_found = false;
        enum path_result found = path_find(search, from, goal, &path);
        if (found != PATH_FOUND)
            return found;
        size_t cut = replay(search, &path, depth, result);
        if (cut == NO_STEP)
            return PATH_FOUND;
        if (map_put(&search->dead, path.steps.items[cut], 1))
            break;
    }
    result->rule.is_found = false;
    return PATH_UNSURE;
}
