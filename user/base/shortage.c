#include "base/shortage.h"

#include <errno.h>
#include <unistd.h>

/* Two seconds in all. */
#define PAUSE_US 10000
#define MAX_TURNS 200

static void (*last_resort)(void);
static bool is_fatal;
static _Thread_local unsigned refusals;

void shortage_set_policy(void (*give_up)(void), bool at_once)
{
    last_resort = give_up;
    is_fatal = at_once;
}

bool shortage_explains(int code)
{
    return code == -ENOMEM || code == -EMFILE || code == -ENFILE;
}

int shortage_note(void)
{
    if (is_fatal)
        last_resort();
    refusals++;
    return -ENOMEM;
}

unsigned shortage_count(void)
{
    return refusals;
}

void shortage_wait(unsigned *turns)
{
    if (++*turns > MAX_TURNS && last_resort)
        last_resort();
    usleep(PAUSE_US);
}
