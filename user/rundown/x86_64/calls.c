#include <errno.h>
#include <stdint.h>

#include "rundown/sleeper.h"

/* The kernel's own results, which ask for a call to be made again. */
#define FIRST_RESTART_CODE 512
#define LAST_RESTART_CODE 516

bool sleeper_find_interrupted_call(struct rs_thread *thread)
{
    uint64_t code = 0 - thread->registers.value[RS_REG_AX];
    return thread->system_call >= 0 &&
           (code == EINTR || (code >= FIRST_RESTART_CODE && code <= LAST_RESTART_CODE));
}
