#include "analysis/wait_site.h"

#include "runtimes/libraries.h"

static const struct runtime_libraries system_libraries = {
    .paths = LIBRARY_MARKS("/libc.so", "/libc-2.", "/libpthread", "/ld-musl-", "/libc.musl-",
                           "/libstdc++.so", "/libc++.so", "/libgcc_s.so", "/libstd-", "[vdso]"),
    .names = LIBRARY_MARKS("std::", "<std::", "core::", "<core::", "__gthread_")};

bool wait_site_is_library(const struct profile *profile, const struct profile_function *function)
{
    const char *name = profile_text(profile, function->label);
    const char *path = profile_text(profile, function->path);
    if (function->kind == TRACE_FRAME_KERNEL || function->kind == TRACE_FRAME_INCOMPLETE)
        return true;
    /* A runtime's built-in functions have a name in brackets for a source file. */
    if (function->kind == TRACE_FRAME_INTERPRETED && *path == '[')
        return true;
    if (function->kind == TRACE_FRAME_NATIVE &&
        runtime_libraries_have(&system_libraries, path, name))
        return true;
    return runtime_is_library(profile_text(profile, function->language),
                              profile_text(profile, function->file ?: function->path), name);
}

bool wait_site_tells_nothing(const char *name)
{
    static const char unnamed[] = "libc.so.6+0x";
    return strstr(name, "_syscall_cancel") || !strncmp(name, unnamed, sizeof(unnamed) - 1);
}

bool wait_site_can_bear(const struct profile *profile, const struct profile_function *function)
{
    return function->kind != TRACE_FRAME_KERNEL && function->kind != TRACE_FRAME_INCOMPLETE &&
           !wait_site_tells_nothing(profile_text(profile, function->label));
}

struct stack {
    const struct profile *profile;
    const uint32_t *functions;
    size_t count;
};

static const struct profile_function *at(struct stack stack, size_t index)
{
    return &stack.profile->functions.items[stack.functions[index]];
}

/*
 * The innermost frame of a runtime that is the program's own. A script that only starts a server
 * is the outermost, and says less than the server's own frame. `count` if there is no runtime.
 */
static size_t find_in_runtime(struct stack stack)
{
    size_t innermost = stack.count;
    size_t own = stack.count;
    for (size_t i = 0; i < stack.count; i++) {
        if (!frames_is_runtime(at(stack, i)->kind))
            continue;
        if (own < stack.count)
            return own;
        innermost = MIN(innermost, i);
        own = at(stack, i)->is_library ? own : i;
    }
    return innermost;
}

static size_t find_in_native(struct stack stack)
{
    for (size_t i = 0; i < stack.count; i++)
        if (!at(stack, i)->is_library)
            return i;
    if (at(stack, stack.count - 1)->kind == TRACE_FRAME_INCOMPLETE)
        return stack.count - 1;
    for (size_t i = 0; i < stack.count; i++)
        if (wait_site_can_bear(stack.profile, at(stack, i)))
            return i;
    return 0;
}

/* Between a runtime's frames lie those of its interpreter, which are not what it called. */
static size_t find_call(struct stack stack, size_t site)
{
    for (size_t i = site; i-- > 0;)
        if (frames_is_runtime(at(stack, i)->kind))
            return i;
    size_t call = site;
    for (size_t i = 0; i < site && at(stack, i)->is_library; i++)
        if (wait_site_can_bear(stack.profile, at(stack, i)))
            call = i;
    return call == site ? 0 : call;
}

static bool tells_of_program(const struct profile *profile, const struct profile_function *function)
{
    return !function->is_library && !function->is_unnamed &&
           strcmp(profile_text(profile, function->label), "_start") != 0;
}

struct wait_site wait_site_find(const struct profile *profile, const uint32_t *functions,
                                size_t count)
{
    struct stack stack = {profile, functions, count};
    size_t site = find_in_runtime(stack);
    if (site == count)
        site = find_in_native(stack);
    struct wait_site result = {.function = site, .call = find_call(stack, site)};
    bool is_runtime = frames_is_runtime(at(stack, site)->kind);
    for (size_t i = site + 1; i < count && result.caller_count < PROFILE_SITE_CALLERS; i++) {
        const struct profile_function *caller = at(stack, i);
        if (is_runtime ? frames_is_runtime(caller->kind) : tells_of_program(profile, caller))
            result.callers[result.caller_count++] = i;
    }
    return result;
}
