/*
 * Whether a call comes back. What follows one that does not is other code, often another
 * function's, and would give a wrong caller.
 */
#include <fnmatch.h>

#include "base/cleanup.h"
#include "unwind/flow/search.h"

#define MAX_DEPTH 3
#define CALLEE_INSTRUCTIONS 8192
#define STUB_INSTRUCTIONS 6

/* Of C and C++ libraries, as they are shown, for when the code cannot tell, as through a PLT. */
static const char *const endless[] = {
    "abort",
    "exit",
    "_[eE]xit",
    "quick_exit",
    "pthread_exit",
    "thrd_exit",
    "err",
    "errx",
    "verr",
    "verrx",
    "*longjmp",
    "__longjmp_chk",
    "__assert*",
    "__*chk_fail*",
    "__fortify_fail",
    "__pthread_unwind_next",
    "_dl_signal_e*",
    "_dl_fatal_printf",
    "_Unwind_Resume",
    "__cxa_*throw*",
    "__cxa_bad_*",
    "__cxa_call_*",
    "__cxa_*_virtual",
    "std::terminate",
    "std::unexpected",
    "std::rethrow_exception",
    "std::*__throw_*",
    "std::__glibcxx_assert_fail",
};

static bool is_stub(struct search *search, uint64_t address)
{
    struct instruction instruction = {0};
    for (int i = 0; i < STUB_INSTRUCTIONS && instruction.exit == EXIT_NEXT; i++) {
        if (!search_decode(search, address, &instruction))
            return false;
        address = instruction_end(&instruction);
    }
    return instruction.exit == EXIT_STUB;
}

static bool has_endless_name(const struct flow_code *code, uint64_t address)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    if (!code->symbol || code->symbol(code->context, address, &name) != address)
        return false;
    name.size = strcspn(buffer_text(&name), "@");
    const char *text = buffer_text(&name);
    for (size_t i = 0; i < COUNT_OF(endless); i++)
        if (fnmatch(endless[i], text, 0) == 0)
            return true;
    return false;
}

static enum verdict judge(struct search *search, uint64_t function, unsigned depth)
{
    if (is_stub(search, function))
        return has_endless_name(search->code, function) ? VERDICT_NEVER : VERDICT_UNSURE;
    CLEANUP(flow_result_deinit) struct flow_result result = {0};
    struct goal goal = {.kind = GOAL_RETURN, .instructions = CALLEE_INSTRUCTIONS};
    enum path_result found = backward_find(search, function, &goal, depth + 1, &result);
    if (found == PATH_FOUND && rule_is_entry(&result.rule))
        return search->passed_alignment ? VERDICT_RETURNS : VERDICT_LOCAL;
    /* A JIT's trampoline is a call and then data, and yet comes back to its caller. */
    return (found == PATH_NONE && !search->is_generated) || has_endless_name(search->code, function)
               ? VERDICT_NEVER
               : VERDICT_UNSURE;
}

enum verdict call_verdict(struct search *search, const struct instruction *call, unsigned depth)
{
    if (!call->target)
        return VERDICT_UNSURE;
    uint64_t known = map_get(&search->verdicts, call->target);
    if (known)
        return (enum verdict)known;
    /* The entry is there for a function that calls itself. */
    if (depth >= MAX_DEPTH || map_put(&search->verdicts, call->target, VERDICT_UNSURE))
        return VERDICT_UNSURE;
    enum verdict verdict = judge(search, call->target, depth);
    (void)map_put(&search->verdicts, call->target, verdict);
    return verdict;
}
