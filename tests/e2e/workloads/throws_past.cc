// Throws through a frame that is found by its frame pointer. SCENE names what work() calls, and
// ROOM is the size of that frame's locals.
extern "C" {
#include "workload.h"

volatile int variable = 1000;

FRAME void thrower(int value)
{
    throw value;
}

FRAME void clean_up(int *local)
{
    keep(local);
}

// After its cleanup it calls _Unwind_Resume(), which overwrites the saved frame pointer.
FRAME void sized(void (*next)(int), int value)
{
    __attribute__((cleanup(clean_up))) int guarded = value;
    char locals[ROOM];
    keep(locals);
    if (next)
        next(value);
    keep(&value);
}

static void (*volatile sized_pointer)(void (*)(int), int) = sized;

FRAME void relay(int value)
{
    try {
        sized_pointer(thrower, value);
    } catch (int thrown) {
        CHECK(thrown == value);
    }
    keep(&value);
}

// The nearest direct call of sized() is not that of the inner frame.
FRAME void recursive(int value)
{
    sized(relay, value);
    keep(&value);
}

FRAME void earlier(int value)
{
    char locals[600];
    keep(locals);
    sized(nullptr, value);
    keep(locals);
}

// The first call of sized() leaves its return address in the frame of the second.
FRAME void stale(int value)
{
    earlier(value);
    try {
        sized(thrower, value);
    } catch (int thrown) {
        CHECK(thrown == value);
    }
    keep(&value);
}

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        for (int turn = 0; turn < 200; turn++)
            SCENE(turn);
}
}
