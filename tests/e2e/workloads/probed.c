/* Works below functions that have return probes. SCENE names the function that work() calls. */
#include "judged.h"
#include "return_probe.h"

#ifndef SCENE
#define SCENE one
#endif

static FRAME void crunch(int ms)
{
    burn(ms);
}

FRAME void one(int ms)
{
    CHECK(IS_PROBED());
    crunch(ms);
}

static FRAME void unprobed(int ms)
{
    one(ms);
}

FRAME void nested(int ms)
{
    CHECK(IS_PROBED());
    unprobed(ms);
}

static FRAME void recurse(int ms, int depth)
{
    CHECK(IS_PROBED());
    if (depth > 1)
        recurse(ms, depth - 1);
    else
        crunch(ms);
}

FRAME void recursive(int ms)
{
    recurse(ms, 20);
}

static FRAME void brief(void)
{
    CHECK(IS_PROBED());
}

/* Most of its time goes to the kernel, as that replaces the return address and puts it back. */
FRAME void frequent(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        for (int turn = 0; turn < 1000; turn++)
            brief();
}

FRAME void sleeper(int ms)
{
    CHECK(IS_PROBED());
    for (; ms > 0; ms -= 10)
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
}

void prepare(void)
{
    const void *functions[] = {one, nested, recurse, brief, sleeper};
    for (size_t i = 0; i < sizeof(functions) / sizeof(*functions); i++)
        probe_return(functions[i]);
}

FRAME void work(int ms)
{
    SCENE(ms);
}
