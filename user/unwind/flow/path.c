/* Finds a way through code, by its flow of control alone. */
#include "base/cleanup.h"
#include "unwind/flow/search.h"

#define NO_PARENT UINT32_MAX
#define CONSTANT_REACH 8 /* instructions from the setting of a register to its use */
#define LOOP_REACH 4096  /* bytes */
#define CASES_REACH 2048 /* instructions */
#define SEEN_BLOCK 64

/* An instruction that is to be looked at, or has been, and the one that leads to it. */
struct node {
    uint64_t address;
    uint32_t parent;
};

/* What is looked at only when the branches have run out, in this order. */
enum {
    AFTER_CALLS,
    AFTER_DOUBTS, /* calls that may not return, and jumps through tables */
    FAR_TARGETS,
    LATER_CASES,
    QUEUES,
};

struct queue {
    ARRAY(struct node) nodes;
    size_t next;
};

struct explorer {
    struct search *search;
    const struct goal *goal;
    ARRAY(struct node) visited;
    ARRAY(struct node) branches; /* a stack */
    struct queue queues[QUEUES];
    struct map seen; /* by block: a bit for each address */
    bool has_cases;  /* those of one jump have been put aside */
    bool is_unsure;
    bool is_at_dispatch;
};

/* What the instructions since the last jump have put in registers. */
struct run {
    uint32_t written;
    uint32_t sums;
    uint32_t operations; /* loaded by way of the dispatch's register */
    int32_t syscall;
    const struct flow_dispatch *dispatch; /* NULL unless the goal may be one */
};

static void explorer_deinit(struct explorer *explorer)
{
    array_free(&explorer->visited);
    array_free(&explorer->branches);
    for (size_t i = 0; i < QUEUES; i++)
        array_free(&explorer->queues[i].nodes);
    map_deinit(&explorer->seen);
}

void path_deinit(struct code_path *path)
{
    array_free(&path->steps);
}

/* Returns whether the node is to be looked at. */
static bool visit(struct explorer *explorer, struct node node)
{
    const struct goal *goal = explorer->goal;
    uint64_t seen = map_get(&explorer->seen, node.address / SEEN_BLOCK);
    uint64_t bit = 1ull << node.address % SEEN_BLOCK;
    if (seen & bit || node.address < goal->lowest ||
        (goal->highest && node.address > goal->highest))
        return false;
    bool has_room = explorer->visited.count < goal->instructions &&
                    map_put(&explorer->seen, node.address / SEEN_BLOCK, seen | bit) == 0 &&
                    array_push(&explorer->visited, node) == 0;
    explorer->is_unsure |= !has_room;
    return has_room;
}

static void note_moves(struct run *run, const struct instruction *instruction)
{
    uint32_t written = instruction->clobbers;
    uint32_t sums = 0;
    uint32_t operations = 0;
    int32_t syscall = 0;
    for (const struct move *move = instruction->moves;
         move < instruction->moves + instruction->move_count; move++) {
        written |= move->kind == MOVE_STORE ? 0 : 1u << move->to;
        sums |= move->kind == MOVE_SUM ? 1u << move->to : 0;
        if (move->kind == MOVE_LOAD && run->dispatch && move->from == run->dispatch->base)
            operations |= 1u << move->to;
        if (move->kind == MOVE_CONSTANT && move->to == FLOW_SYSCALL_REGISTER)
            syscall = move->offset;
    }
    run->written |= written;
    run->sums = (run->sums & ~written) | sums;
    run->operations = (run->operations & ~written) | operations;
    if (written & 1u << FLOW_SYSCALL_REGISTER)
        run->syscall = syscall;
}

static bool is_dispatch(const struct run *run, const struct instruction *instruction)
{
    if (!run->dispatch)
        return false;
    if (instruction->via == NO_REGISTER)
        return instruction->exit == EXIT_COMPUTED && instruction->base == run->dispatch->base;
    return instruction->exit >= EXIT_STUB && instruction->exit <= EXIT_SWITCH &&
           run->operations >> instruction->via & 1;
}

/* Says more exactly how the instruction leaves, by what came before it. */
static enum instruction_exit exit_of(const struct run *run, const struct instruction *instruction)
{
    bool ends = run->syscall == FLOW_SYS_EXIT || run->syscall == FLOW_SYS_EXIT_GROUP ||
                run->syscall == FLOW_SYS_SIGRETURN;
    if (instruction->exit == EXIT_SYSCALL)
        return ends ? EXIT_TRAP : EXIT_NEXT;
    if (is_dispatch(run, instruction))
        return EXIT_DISPATCH;
    bool is_sum = instruction->via != NO_REGISTER && run->sums >> instruction->via & 1;
    bool is_jump = instruction->exit == EXIT_COMPUTED || instruction->exit == EXIT_STUB;
    /* With nothing before it, a jump to a stub's register may be either. */
    if (instruction->exit == EXIT_STUB && instruction->via != NO_REGISTER &&
        !(run->written >> instruction->via & 1))
        return EXIT_COMPUTED;
    return is_jump && is_sum ? EXIT_SWITCH : instruction->exit;
}

static bool is_goal(const struct goal *goal, const struct instruction *instruction,
                    enum instruction_exit exit)
{
    switch (goal->kind) {
    case GOAL_RETURN:
        return exit == EXIT_RETURN || exit == EXIT_DISPATCH;
    case GOAL_DISPATCH:
        return exit == EXIT_DISPATCH;
    case GOAL_STUB:
        return exit == EXIT_STUB;
    case GOAL_TAIL_CALL:
        return exit == EXIT_COMPUTED;
    case GOAL_NEW_STACK:
        return exit == EXIT_COMPUTED || instruction_computes_sp(instruction);
    case GOAL_CALL:
        return exit == EXIT_CALL;
    default:
        if (goal->is_after_call)
            return exit == EXIT_CALL && instruction_end(instruction) == goal->address;
        return instruction->address == goal->address;
    }
}

/* Any code after the jump that nothing falls into may be one of its cases. */
static int put_cases_aside(struct explorer *explorer, struct node node)
{
    int status = array_push(&explorer->queues[AFTER_DOUBTS].nodes, node);
    if (explorer->has_cases || explorer->goal->highest)
        return status;
    explorer->has_cases = true;
    struct instruction instruction;
    for (int i = 0; i < CASES_REACH && status == 0; i++) {
        if (!search_decode(explorer->search, node.address, &instruction))
            break;
        node.address = instruction_end(&instruction);
        if (!instruction_goes_on(&instruction))
            status = array_push(&explorer->queues[LATER_CASES].nodes, node);
    }
    return status;
}

/* Keeps for later where else the instruction may lead. `next` is the one after it. */
static int put_aside(struct explorer *explorer, const struct instruction *instruction,
                     enum instruction_exit exit, struct node next)
{
    struct node target = {instruction->target, next.parent};
    if (exit == EXIT_BRANCH && is_far(instruction->address, instruction->target))
        return array_push(&explorer->queues[FAR_TARGETS].nodes, target);
    if (exit == EXIT_BRANCH)
        return array_push(&explorer->branches, target);
    if (exit == EXIT_CALL && !search_is_aligned_anew(explorer->search, next.address))
        return array_push(&explorer->queues[AFTER_CALLS].nodes, next);
    if (exit == EXIT_CALL)
        return array_push(&explorer->queues[AFTER_DOUBTS].nodes, next);
    if (exit == EXIT_SWITCH && explorer->goal->passes_switches)
        return put_cases_aside(explorer, next);
    return 0;
}

/* Follows the code from a node for as long as it needs no choice. Returns whether it is there. */
static bool follow(struct explorer *explorer, struct node node)
{
    const struct goal *goal = explorer->goal;
    bool may_dispatch = goal->takes_dispatch || goal->kind == GOAL_DISPATCH;
    struct run run = {.dispatch = may_dispatch ? explorer->search->dispatch : NULL};
    while (visit(explorer, node)) {
        struct instruction instruction;
        if (!search_decode(explorer->search, node.address, &instruction)) {
            explorer->is_unsure = true;
            return false;
        }
        enum instruction_exit exit = exit_of(&run, &instruction);
        bool is_dead = map_get(&explorer->search->dead, node.address);
        explorer->is_at_dispatch = exit == EXIT_DISPATCH;
        if (is_goal(goal, &instruction, exit) && (!is_dead || goal->kind >= GOAL_CALL))
            return true;
        if (is_dead)
            return false;
        note_moves(&run, &instruction);
        node = (struct node){instruction_end(&instruction), (uint32_t)explorer->visited.count - 1};
        if (put_aside(explorer, &instruction, exit, node))
            explorer->is_unsure = true;
        explorer->is_unsure |= exit >= EXIT_STUB && exit <= EXIT_SWITCH;
        if (exit == EXIT_JUMP)
            node.address = instruction.target;
        if (exit != EXIT_NEXT && exit != EXIT_JUMP && exit != EXIT_BRANCH)
            return false;
    }
    return false;
}

static bool take_next(struct explorer *explorer, struct node *node)
{
    if (explorer->branches.count) {
        *node = explorer->branches.items[--explorer->branches.count];
        return true;
    }
    for (struct queue *queue = explorer->queues; queue < explorer->queues + QUEUES; queue++) {
        if (queue->next < queue->nodes.count) {
            *node = queue->nodes.items[queue->next++];
            return true;
        }
    }
    return false;
}

/* The goal is the last node that was visited. */
static bool trace_back(const struct explorer *explorer, struct code_path *path)
{
    const struct node *nodes = explorer->visited.items;
    uint32_t last = (uint32_t)explorer->visited.count - 1;
    size_t count = 0;
    for (uint32_t at = last; at != NO_PARENT; at = nodes[at].parent)
        count++;
    if (array_reserve(&path->steps, count))
        return false;
    path->steps.count = count;
    path->ends_in_dispatch = explorer->is_at_dispatch;
    for (uint32_t at = last; at != NO_PARENT; at = nodes[at].parent)
        path->steps.items[--count] = nodes[at].address;
    return true;
}

enum path_result path_find(struct search *search, uint64_t from, const struct goal *goal,
                           struct code_path *path)
{
    CLEANUP(explorer_deinit) struct explorer explorer = {.search = search, .goal = goal};
    struct node node = {from, NO_PARENT};
    path->steps.count = 0;
    do {
        if (follow(&explorer, node))
            return trace_back(&explorer, path) ? PATH_FOUND : PATH_UNSURE;
    } while (take_next(&explorer, &node));
    return explorer.is_unsure ? PATH_UNSURE : PATH_NONE;
}

/* Looks before a step for the constant that a register holds. */
static bool find_constant(struct search *search, const struct code_path *path, size_t index,
                          unsigned number, int32_t *constant)
{
    for (size_t back = 1; back <= MIN(index, (size_t)CONSTANT_REACH); back++) {
        struct instruction earlier;
        if (!search_decode(search, path->steps.items[index - back], &earlier) ||
            earlier.exit == EXIT_CALL || earlier.clobbers >> number & 1)
            return false;
        for (const struct move *move = earlier.moves; move < earlier.moves + earlier.move_count;
             move++) {
            *constant = move->offset;
            if (move->kind != MOVE_STORE && move->to == number)
                return move->kind == MOVE_CONSTANT;
        }
    }
    return false;
}

/*
 * If the code runs straight from a branch's target to the branch and leaves sp elsewhere, one turn
 * says nothing of sp after the loop. Only a comparison with its limit does.
 */
static void describe_loop(struct search *search, struct instruction *branch)
{
    int64_t moved = 0;
    uint64_t address = branch->target;
    if (branch->address - address > LOOP_REACH)
        return;
    while (address < branch->address) {
        struct instruction step;
        if (!search_decode(search, address, &step) || step.clobbers >> RS_REG_SP & 1 ||
            (step.exit != EXIT_NEXT && step.exit != EXIT_BRANCH))
            return;
        address = instruction_end(&step);
        for (const struct move *move = step.moves; move < step.moves + step.move_count; move++) {
            if (move->kind == MOVE_STORE || move->to != RS_REG_SP)
                continue;
            if (move->kind == MOVE_ADD && move->from != RS_REG_SP && moved &&
                address == branch->address)
                instruction_move(branch, MOVE_ADD, RS_REG_SP, move->from, move->offset);
            if (move->kind != MOVE_ADD || move->from != RS_REG_SP)
                return;
            moved += move->offset;
        }
    }
    if (address == branch->address && moved)
        branch->clobbers |= 1u << RS_REG_SP;
}

bool path_decode(struct search *search, const struct code_path *path, size_t index,
                 struct instruction *instruction)
{
    if (!search_decode(search, path->steps.items[index], instruction))
        return false;
    if (instruction->exit == EXIT_BRANCH)
        describe_loop(search, instruction);
    struct move *move = &instruction->moves[0];
    if (instruction->move_count != 1 || (move->kind != MOVE_SUM && move->kind != MOVE_CONSTANT))
        return true;
    int32_t constant;
    if (move->kind == MOVE_SUM && move->to == RS_REG_SP && move->other != NO_REGISTER &&
        find_constant(search, path, index, move->other, &constant)) {
        *move = (struct move){MOVE_ADD, move->to, move->from, NO_REGISTER, move->offset * constant};
    } else {
        instruction->clobbers |= 1u << move->to;
        instruction->move_count = 0;
    }
    return true;
}
