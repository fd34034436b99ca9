#include "rundown/reading.h"

#include "rundown/rundown.h"

struct process_reading {
    atomic_uint references;
    int status;
    struct process_facts *facts;
};

struct process_reading *process_reading_order(int procfs, struct module_cache *modules, pid_t pid)
{
    struct process_reading *reading = calloc(1, sizeof(*reading));
    if (!reading)
        return NULL;
    reading->references = 1;
    reading->status = rundown_read_process(procfs, modules, pid, &reading->facts);
    return reading;
}

struct process_reading *process_reading_hold(struct process_reading *reading)
{
    reading->references++;
    return reading;
}

void process_reading_release(struct process_reading *reading)
{
    if (!reading || atomic_fetch_sub(&reading->references, 1) != 1)
        return;
    process_facts_destroy(reading->facts);
    free(reading);
}

int process_reading_status(struct process_reading *reading)
{
    return reading->status;
}

struct process_facts *process_reading_await(struct process_reading *reading)
{
    return reading->facts;
}
