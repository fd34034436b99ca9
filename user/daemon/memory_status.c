/* The `memory` object in the status of docs/control-protocol.md. */
#include "daemon/state.h"
#include "os/clock.h"
#include "os/memory_use.h"

#define MAX_AGE_NS (100 * NS_PER_MS)

json_t *status_of_memory(const struct daemon *daemon)
{
    struct memory_use use = memory_use_now(daemon->procfs, MAX_AGE_NS);
    json_t *memory = json_object();
    control_put_number(memory, "budget", daemon->options.engine.memory);
    control_put_number(memory, "used", use.total);
    control_put_number(memory, "peak", use.peak);
    control_put_number(memory, "kernel", daemon->engine ? engine_kernel_bytes(daemon->engine) : 0);
    control_put_number(memory, "resident", memory_resident(daemon->procfs));
    return memory;
}
