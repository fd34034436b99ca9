/* The inline hooks as symbols, for languages that cannot read the header. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#define RINGSIDE_HOOK RINGSIDE_API
#include "ringside/async.h"

/* A tail call, so that `run` returns to the address that it is given. */
void ringside_call(void (*run)(void *argument, const void *dispatch), void *argument)
{
    run(argument, RINGSIDE_DISPATCH);
}
