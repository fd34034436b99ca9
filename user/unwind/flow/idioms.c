/*
 * Runs of instructions that mean something to a stack: a thread's root, an exception's end, the use
 * of a frame pointer, and the making of a frame.
 */
#include "base/cleanup.h"
#include "unwind/flow/search.h"

#define HANDLER_INSTRUCTIONS 1024
#define FRAME_INSTRUCTIONS 48
#define CLONE_REACH 40 /* bytes from the system call to the call of the thread's function */
#define CLONE_INSTRUCTIONS 16
#define EXIT_INSTRUCTIONS 3
#define CLONE_EFFORT 256

static bool nears_new_stack(struct search *search, uint64_t pc)
{
    struct instruction instruction;
    if (search_decode(search, pc - FLOW_MOVE_SIZE, &instruction) &&
        instruction.size == FLOW_MOVE_SIZE && instruction_computes_sp(&instruction))
        return true;
    CLEANUP(path_deinit) struct code_path path = {0};
    struct goal goal = {.kind = GOAL_NEW_STACK, .instructions = HANDLER_INSTRUCTIONS};
    if (path_find(search, pc, &goal, &path) != PATH_FOUND)
        return false;
    size_t calls = 0;
    array_for_each(step, &path.steps)
        calls += search_decode(search, *step, &instruction) && instruction.exit == EXIT_CALL;
    return calls <= 1;
}

bool flow_nears_new_stack(const struct flow_code *code, uint64_t pc, uint32_t *effort)
{
    CLEANUP(search_deinit) struct search search;
    search_init(&search, code, effort);
    return nears_new_stack(&search, pc) || *effort == 0;
}

bool flow_only_exits(const struct flow_code *code, uint64_t pc, uint32_t *effort)
{
    CLEANUP(search_deinit) struct search search;
    search_init(&search, code, effort);
    struct instruction instruction = {0};
    for (int i = 0; i < EXIT_INSTRUCTIONS && instruction.exit == EXIT_NEXT; i++) {
        if (!search_decode(&search, pc, &instruction) || instruction_stack_change(&instruction))
            return false;
        pc = instruction_end(&instruction);
    }
    return instruction.exit == EXIT_CALL && call_verdict(&search, &instruction, 0) == VERDICT_NEVER;
}

/* The system call is followed by a branch, which tells the child from the parent. */
static bool follows_fork(struct search *search, uint64_t pc)
{
    const struct flow_code *code = search->code;
    const size_t size = sizeof(FLOW_SYSCALL) - 1;
    for (uint64_t at = pc - size; pc - at <= CLONE_REACH; at -= RS_INSTRUCTION_UNIT) {
        char bytes[sizeof(FLOW_SYSCALL)];
        if (!code->read(code->context, at, bytes, size) || memcmp(bytes, FLOW_SYSCALL, size) != 0)
            continue;
        struct instruction first;
        struct instruction second;
        return search_decode(search, at + size, &first) &&
               (first.exit == EXIT_BRANCH ||
                (search_decode(search, instruction_end(&first), &second) &&
                 second.exit == EXIT_BRANCH));
    }
    return false;
}

static bool leads_to_exit(struct search *search, uint64_t address)
{
    size_t calls = 0;
    int32_t number = 0;
    for (int i = 0; i < CLONE_INSTRUCTIONS && calls <= 1; i++) {
        struct instruction instruction;
        if (!search_decode(search, address, &instruction) || instruction.exit == EXIT_BRANCH ||
            !instruction_goes_on(&instruction))
            return false;
        if (instruction.exit == EXIT_SYSCALL)
            return number == FLOW_SYS_EXIT;
        const struct move *move = instruction.moves;
        if (instruction.move_count && move->kind == MOVE_CONSTANT &&
            move->to == FLOW_SYSCALL_REGISTER)
            number = move->offset;
        calls += instruction.exit == EXIT_CALL;
        address = instruction_end(&instruction);
    }
    return false;
}

bool flow_ends_new_thread(const struct flow_code *code, uint64_t pc)
{
    CLEANUP(search_deinit) struct search search;
    uint32_t effort = CLONE_EFFORT;
    search_init(&search, code, &effort);
    return leads_to_exit(&search, pc) && follows_fork(&search, pc);
}

bool flow_uses_frame_pointer(const struct flow_code *code, uint64_t pc, uint64_t size,
                             uint32_t *effort)
{
    CLEANUP(search_deinit) struct search search;
    search_init(&search, code, effort);
    struct instruction step;
    for (int i = 0; i < FRAME_INSTRUCTIONS && search_decode(&search, pc, &step); i++) {
        for (const struct move *move = step.moves; move < step.moves + step.move_count; move++) {
            unsigned base = move->kind == MOVE_STORE ? move->to : move->from;
            bool is_local = move->offset < 0 && (uint64_t)-(int64_t)move->offset <= size;
            if (base == RS_REG_FP && move->kind != MOVE_SUM &&
                (is_local || (move->kind == MOVE_ADD && move->to == RS_REG_SP)))
                return move->kind != MOVE_ADD || move->to == RS_REG_SP;
            if (move->kind != MOVE_STORE && move->to == RS_REG_FP)
                return false;
        }
        /* After a call that never returns comes the next function, which would set it first. */
        if (step.clobbers >> RS_REG_FP & 1 ||
            !(instruction_goes_on(&step) || step.exit == EXIT_JUMP))
            return false;
        pc = step.exit == EXIT_JUMP ? step.target : instruction_end(&step);
    }
    return false;
}

uint64_t flow_opening_size(const struct flow_code *code, struct address_range function,
                           uint32_t *effort)
{
    CLEANUP(search_deinit) struct search search;
    search_init(&search, code, effort);
    uint64_t size = FLOW_CALL_PUSHES;
    struct instruction step;
    for (uint64_t pc = function.start; pc < function.end; pc = instruction_end(&step)) {
        if (!search_decode(&search, pc, &step))
            return 0;
        if (step.exit == EXIT_CALL)
            break;
        /* What raises the stack pointer here belongs to an early return. */
        for (const struct move *move = step.moves; move < step.moves + step.move_count; move++)
            if (move->kind == MOVE_ADD && move->to == RS_REG_SP && move->from == RS_REG_SP &&
                move->offset < 0)
                size -= (uint64_t)(int64_t)move->offset;
    }
    return size;
}
