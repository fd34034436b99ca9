/*
 * Goes along a path from a function's entry, and notes where the caller's registers are put. This
 * is for code from which no return can be found.
 */
#include "base/cleanup.h"
#include "unwind/flow/search.h"

#define MAX_SAVES 24
#define MAX_ATTEMPTS 24
#define KNOWN_INSTRUCTIONS 16384
#define GUESSED_INSTRUCTIONS 4096
#define GUESSED_REACH 16384 /* bytes past the goal */
#define ORPHAN_REACH 65536
#define UNKNOWN 0xffffu

/*
 * `origin` is a register as it was at the entry. Higher numbers stand for stack pointers that were
 * aligned or moved by an unknown amount.
 */
struct value {
    uint16_t origin;
    int32_t offset;
};

struct save {
    struct value place;
    struct value value;
};

struct state {
    struct value registers[RS_REG_COUNT];
    struct save saves[MAX_SAVES];
    size_t save_count;
    uint16_t next_origin;
    bool has_arguments; /* it has pushed something other than the caller's registers */
    bool passed_unknown_call;
    bool has_unbalanced; /* it has done what code does only in the middle of a function */
};

static const uint8_t kept_registers[] = FLOW_KEPT;
static const struct value unknown = {.origin = UNKNOWN};

static bool is_same(struct value a, struct value b)
{
    return a.origin == b.origin && a.offset == b.offset && a.origin != UNKNOWN;
}

static struct value plus(struct value value, int32_t addend)
{
    return __builtin_add_overflow(value.offset, addend, &value.offset) ? unknown : value;
}

static bool is_in_stack(struct value value)
{
    return value.origin == RS_REG_SP || (value.origin >= RS_REG_COUNT && value.origin != UNKNOWN);
}

static bool is_worth_saving(struct value value)
{
    return value.origin == RS_REG_SP ||
           (value.origin < RS_REG_COUNT && value.offset == 0 &&
            memchr(kept_registers, value.origin, sizeof(kept_registers)));
}

static struct save *find_save(struct state *state, struct value place)
{
    for (size_t i = 0; i < state->save_count; i++)
        if (is_same(state->saves[i].place, place))
            return &state->saves[i];
    return NULL;
}

static void store(struct state *state, struct value place, struct value value)
{
    struct save *save = find_save(state, place);
    if (save)
        save->value = value;
    else if (is_in_stack(place) && is_worth_saving(value) && state->save_count < MAX_SAVES)
        state->saves[state->save_count++] = (struct save){place, value};
}

static void run_move(struct state *state, const struct move *move)
{
    struct value from = move->from == NO_REGISTER ? unknown : state->registers[move->from];
    struct value *to = &state->registers[move->to];
    if (move->kind == MOVE_STORE) {
        state->has_arguments |= move->to == RS_REG_SP && move->offset < 0 &&
                                move->offset == -FLOW_CALL_PUSHES && !is_worth_saving(from);
        store(state, plus(*to, move->offset), from);
    } else if (move->kind == MOVE_LOAD) {
        const struct save *save = find_save(state, plus(from, move->offset));
        *to = save ? save->value : unknown;
    } else {
        *to = plus(from, move->offset);
    }
}

static void run(struct state *state, const struct instruction *instruction)
{
    for (size_t i = 0; i < instruction->move_count; i++)
        run_move(state, &instruction->moves[i]);
    uint32_t clobbers =
        instruction->clobbers | (instruction->exit == EXIT_CALL ? FLOW_CALL_CLOBBERS : 0);
    for (; clobbers; clobbers &= clobbers - 1)
        state->registers[__builtin_ctz(clobbers)] = unknown;
    struct value *sp = &state->registers[RS_REG_SP];
    if (!is_in_stack(*sp) && state->next_origin < UNKNOWN)
        *sp = (struct value){state->next_origin++, 0};
    state->has_unbalanced |= sp->origin == RS_REG_SP && sp->offset > 0;
}

static void state_init(struct state *state)
{
    *state = (struct state){.next_origin = RS_REG_COUNT};
    for (unsigned number = 0; number < RS_REG_PC; number++)
        state->registers[number].origin = (uint16_t)number;
    if (FLOW_CALL_PUSHES)
        store(state, state->registers[RS_REG_SP], (struct value){RS_REG_PC, 0});
}

static int32_t place_of(const struct state *state, unsigned number)
{
    struct value wanted = {(uint16_t)number, 0};
    struct value sp = state->registers[RS_REG_SP];
    /* A slot comes first: on another path, the register may have been changed since. */
    for (const struct save *save = state->saves; save < state->saves + state->save_count; save++) {
        struct value place = save->place;
        bool is_freed = sp.origin == RS_REG_SP && place.offset < sp.offset;
        if (is_same(save->value, wanted) && place.origin == RS_REG_SP && !is_freed &&
            place.offset < FLOW_CALL_PUSHES && place.offset > -FLOW_MAX_FRAME)
            return place.offset - FLOW_CALL_PUSHES;
    }
    if (number < RS_REG_PC && is_same(state->registers[number], wanted))
        return FLOW_PLACE_SAME;
    return FLOW_PLACE_LOST;
}

static bool is_entry_sp(struct value value)
{
    return value.origin == RS_REG_SP && value.offset <= FLOW_CALL_PUSHES &&
           value.offset > -FLOW_MAX_FRAME;
}

static bool base_on_register(const struct state *state, unsigned number, struct flow_rule *rule)
{
    struct value value = state->registers[number];
    if (!is_entry_sp(value))
        return false;
    rule->base = (uint8_t)number;
    rule->offset = FLOW_CALL_PUSHES - value.offset;
    return true;
}

static bool base_on_slot(const struct state *state, unsigned number, struct flow_rule *rule)
{
    struct value base = state->registers[number];
    for (const struct save *save = state->saves; save < state->saves + state->save_count; save++) {
        if (!is_entry_sp(save->value) || save->place.origin != base.origin ||
            __builtin_sub_overflow(save->place.offset, base.offset, &rule->offset))
            continue;
        rule->base = (uint8_t)number;
        rule->is_stored = true;
        rule->addend = FLOW_CALL_PUSHES - save->value.offset;
        return true;
    }
    return false;
}

/* Whether the frame pointer points at the caller's. */
static bool has_frame_pointer(const struct state *state)
{
    struct value fp = state->registers[RS_REG_FP];
    int32_t place = place_of(state, RS_REG_FP);
    return is_entry_sp(fp) && place < 0 && place == fp.offset - FLOW_CALL_PUSHES;
}

/* A frame pointer comes first: on another path, the stack pointer may have been moved further. */
static bool find_base(const struct state *state, bool lacks_fp, struct flow_rule *rule)
{
    if (!lacks_fp && has_frame_pointer(state))
        return base_on_register(state, RS_REG_FP, rule);
    if (base_on_register(state, RS_REG_SP, rule) || base_on_slot(state, RS_REG_SP, rule) ||
        (!lacks_fp && base_on_slot(state, RS_REG_FP, rule)))
        return true;
    for (unsigned number = 0; number < RS_REG_PC; number++)
        if ((number != RS_REG_FP || !lacks_fp) && base_on_register(state, number, rule))
            return true;
    return false;
}

static bool describe(const struct state *state, bool lacks_fp, struct flow_rule *rule)
{
    *rule = (struct flow_rule){0};
    for (size_t i = 0; i < FLOW_KEPT_COUNT; i++)
        rule->places[i] = place_of(state, kept_registers[i]);
    rule->is_found = rule->places[FLOW_KEPT_RETURN] != FLOW_PLACE_LOST && !state->has_unbalanced &&
                     find_base(state, lacks_fp, rule);
    return rule->is_found;
}

static bool is_aligned(const struct state *state, uint64_t actual)
{
    struct value sp = state->registers[RS_REG_SP];
    return sp.origin != RS_REG_SP ||
           ((uint64_t)sp.offset - FLOW_CALL_PUSHES - actual) % FLOW_ALIGNMENT == 0;
}

/*
 * Code in the middle of a function lowers the stack pointer too, for arguments. On x86 it starts
 * from another alignment than a function does. On arm64 it does not save the return address.
 */
static bool bears_out_guess(const struct state *state, const struct flow_query *query,
                            const struct flow_rule *rule)
{
    bool has_record = has_frame_pointer(state) &&
                      rule->places[FLOW_KEPT_RETURN] == rule->places[FLOW_KEPT_FP] + 8;
    if (has_record && (!state->passed_unknown_call || !FLOW_CALL_PUSHES))
        return true;
    if (has_record)
        return query->sp && is_aligned(state, query->sp);
    if (!FLOW_CALL_PUSHES)
        return rule->places[FLOW_KEPT_RETURN] < 0;
    return query->sp && !has_frame_pointer(state) &&
           state->registers[RS_REG_SP].origin == RS_REG_SP && is_aligned(state, query->sp);
}

struct replaying {
    struct search *search;
    const struct flow_query *query;
    bool is_guess;
    struct state state;
};

/*
 * After a guessed entry, the next function may begin past the call. On x86 the alignment of the
 * stack shows that later, but a frame that saves nothing is often only that of a throw.
 */
static bool may_pass_call(struct replaying *replaying, const struct instruction *call)
{
    enum verdict verdict = call_verdict(replaying->search, call, 0);
    if (verdict != VERDICT_UNSURE)
        return verdict != VERDICT_NEVER;
    replaying->state.passed_unknown_call = true;
    bool has_prologue = FLOW_CALL_PUSHES && replaying->state.save_count > 1;
    return !replaying->is_guess || has_prologue ||
           !search_is_aligned_anew(replaying->search, instruction_end(call));
}

/* Returns the step at which the path is to be cut, or NO_STEP if it holds. */
static size_t replay(struct replaying *replaying, const struct code_path *path,
                     struct flow_result *result)
{
    struct state *state = &replaying->state;
    struct span_list spans = {.result = result};
    state_init(state);
    result->spans.count = 0;
    result->witness = path->steps.items[0];
    for (size_t i = 0; i < path->steps.count; i++) {
        struct instruction instruction;
        bool is_last = i + 1 == path->steps.count;
        if (!path_decode(replaying->search, path, i, &instruction))
            return i;
        if (instruction.exit == EXIT_CALL && !is_last && !may_pass_call(replaying, &instruction))
            return i;
        /* A call's rule is that of its return address. */
        bool runs_first =
            instruction.exit == EXIT_CALL && !(is_last && replaying->query->interrupted);
        if (runs_first)
            run(state, &instruction);
        if (describe(state, replaying->query->lacks_fp, &result->rule))
            span_list_add(&spans, &instruction, &result->rule);
        if (!runs_first && !is_last)
            run(state, &instruction);
    }
    return NO_STEP;
}

static bool follow(struct replaying *replaying, uint64_t entry, const struct goal *goal,
                   struct flow_result *result)
{
    CLEANUP(path_deinit) struct code_path path = {0};
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        if (path_find(replaying->search, entry, goal, &path) != PATH_FOUND)
            break;
        size_t cut = replay(replaying, &path, result);
        if (cut == NO_STEP)
            return result->rule.is_found;
        if (map_put(&replaying->search->dead, path.steps.items[cut], 1))
            break;
    }
    result->rule.is_found = false;
    return false;
}

bool forward_find(struct search *search, uint64_t entry, enum entry_kind kind,
                  const struct flow_query *query, struct flow_result *result)
{
    bool is_guess = kind == ENTRY_GUESSED;
    struct goal goal = {.kind = GOAL_ADDRESS,
                        .address = query->pc,
                        .is_after_call = !query->interrupted,
                        .passes_switches = true,
                        .lowest = is_guess ? entry : 0,
                        .highest = is_guess ? query->pc + GUESSED_REACH : 0,
                        .instructions = is_guess ? GUESSED_INSTRUCTIONS : KNOWN_INSTRUCTIONS};
    struct replaying replaying = {.search = search, .query = query, .is_guess = is_guess};
    return follow(&replaying, entry, &goal, result) &&
           (!is_guess || bears_out_guess(&replaying.state, query, &result->rule));
}

bool flow_find_dispatch(const struct flow_code *code, uint64_t entry, unsigned base,
                        struct flow_dispatch *dispatch)
{
    *dispatch = (struct flow_dispatch){.base = (uint8_t)base};
    uint32_t effort = FLOW_MAX_EFFORT;
    CLEANUP(search_deinit) struct search search;
    search_init(&search, code, &effort);
    search.dispatch = dispatch;
    struct goal goal = {.kind = GOAL_DISPATCH, .instructions = GUESSED_INSTRUCTIONS};
    /* The JIT's code may use the frame pointer for data. */
    struct flow_query at_jump = {.interrupted = true, .lacks_fp = true};
    struct replaying replaying = {.search = &search, .query = &at_jump};
    CLEANUP(flow_result_deinit) struct flow_result result = {0};
    /* With no frame, the jump is a tail call. */
    if (follow(&replaying, entry, &goal, &result) && result.rule.base == RS_REG_SP &&
        !result.rule.is_stored && !rule_is_entry(&result.rule))
        dispatch->rule = result.rule;
    return dispatch->rule.is_found;
}

/* Whether the stack pointer stays as it is from the last jump before `pc` to there. */
static bool keeps_sp_up_to(struct search *search, uint64_t entry, uint64_t pc)
{
    bool keeps = true;
    struct instruction instruction;
    uint64_t address = entry;
    if (pc - entry > ORPHAN_REACH)
        return false;
    for (; address < pc && search_decode(search, address, &instruction);
         address += instruction.size)
        keeps = !instruction_goes_on(&instruction) ||
                (keeps && !instruction_stack_change(&instruction));
    return keeps && address == pc;
}

bool forward_find_orphan(struct search *search, uint64_t entry, const struct flow_query *query,
                         struct flow_result *result)
{
    struct goal goal = {.kind = GOAL_CALL,
                        .lowest = entry,
                        .highest = query->pc,
                        .instructions = GUESSED_INSTRUCTIONS};
    struct flow_query at_call = {.lacks_fp = query->lacks_fp};
    struct replaying replaying = {.search = search, .query = &at_call};
    if (!query->sp || !keeps_sp_up_to(search, entry, query->pc) ||
        !follow(&replaying, entry, &goal, result) || !is_aligned(&replaying.state, query->sp) ||
        !is_aligned(&replaying.state, 0))
        return false;
    /* Arguments that were pushed for that call are no part of the frame. */
    if (replaying.state.has_arguments && result->rule.base == RS_REG_SP)
        return false;
    struct instruction place = {.address = query->pc - !query->interrupted, .size = 1};
    span_list_add(&(struct span_list){.result = result}, &place, &result->rule);
    return true;
}
