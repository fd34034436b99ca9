/* The `memory` object in the status of docs/control-protocol.md. */
#include "base/cleanup.h"
#include "daemon/state.h"
#include "os/memory_use.h"

static uint64_t resident_size(int procfs)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    procfs_load(procfs, getpid(), "statm", &text);
    const char *second = strchr(buffer_text(&text), ' ');
    return second ? strtoull(second, NULL, 10) * (uint64_t)getpagesize() : 0;
}

json_t *status_of_memory(const struct daemon *daemon)
{
    struct memory_use use = memory_use_now(daemon->procfs);
    json_t *memory = json_object();
    control_put_number(memory, "budget", daemon->options.engine.memory);
    control_put_number(memory, "used", use.total);
    control_put_number(memory, "peak", use.peak);
    control_put_number(memory, "kernel", daemon->engine ? engine_kernel_bytes(daemon->engine) : 0);
    control_put_number(memory, "resident", resident_size(daemon->procfs));
    return memory;
}
