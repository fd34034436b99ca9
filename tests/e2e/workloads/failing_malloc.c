/*
 * A preloaded allocator that fails as the file in $FAULT_PLAN says. Only the first allocation on
 * each call path is counted, or loops would take nearly all the tries.
 */
#include <errno.h>
#include <execinfo.h>
#include <stdint.h>

#include "plan.h"

#define PATH_DEPTH 7
#define PATHS 65536

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static struct plan *plan;
static int witness = -1;

__attribute__((constructor)) static void start(void)
{
    /* Its first call loads a library. */
    backtrace(&(void *){0}, 1);
    witness = open("failed.txt", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    plan = plan_open(getenv("FAULT_PLAN"));
    unsetenv("LD_PRELOAD");
}

static bool is_new(void *const *frames, int count)
{
    static atomic_uint_fast64_t paths[PATHS];
    uint64_t hash = (uint64_t)plan->round;
    for (int i = 0; i < count; i++)
        hash = (hash ^ (uintptr_t)frames[i]) * 0x9e3779b97f4a7c15ull;
    return atomic_exchange(&paths[(hash >> 32) % PATHS], hash) != hash;
}

static bool fails(void)
{
    if (!plan || plan->operation != ALLOCATE)
        return false;
    void *frames[PATH_DEPTH];
    int count = backtrace(frames, PATH_DEPTH);
    if (!plan_fails(plan, ALLOCATE, is_new(frames, count)))
        return false;
    if (plan->failed == 1)
        backtrace_symbols_fd(frames, count, witness);
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size)
{
    return fails() ? NULL : __libc_malloc(size);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved */
void *calloc(size_t count, size_t size)
{
    return fails() ? NULL : __libc_calloc(count, size);
}

void *realloc(void *block, size_t size)
{
    return size && fails() ? NULL : __libc_realloc(block, size);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
