/*
 * Linked into a copy of ringside with --wrap, this adds CPUs that do not exist. Once the real ones
 * have given enough whole samples, each of these repeats them at 999 Hz, as a thread of its own.
 * All that follows the rings is the real pipeline.
 */
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#include "abi/capture.h"
#include "engine/memory_plan.h"
#include "os/clock.h"
#include "os/sideband.h"

#define ADDED_CPUS 256
#define PERIOD_NS (NS_PER_SECOND / 999)
#define POOL_SAMPLES 4096
#define FIRST_TID 5000000

struct kept {
    struct rs_stack_event event;
    struct rs_sample values;
    uint64_t frames[64];
};

static unsigned first_added;
static struct kept pool[POOL_SAMPLES];
static size_t pool_count;
static uint64_t due[ADDED_CPUS];
static atomic_uint_fast64_t taken[ADDED_CPUS];
static atomic_bool stopped;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(memory_plan_choose) __real_memory_plan_choose, __wrap_memory_plan_choose;
__typeof__(sideband_open) __real_sideband_open, __wrap_sideband_open;
__typeof__(kernel_drain) __real_kernel_drain, __wrap_kernel_drain;
__typeof__(kernel_counter) __real_kernel_counter, __wrap_kernel_counter;
__typeof__(kernel_set_gate) __real_kernel_set_gate, __wrap_kernel_set_gate;

int __wrap_memory_plan_choose(struct memory_plan *memory_plan, const struct engine_options *options,
                              const struct cpus *online, unsigned possible, struct error *error)
{
    int status = __real_memory_plan_choose(memory_plan, options, online, possible, error);
    first_added = memory_plan->kernel.cpu_count;
    memory_plan->kernel.cpu_count += ADDED_CPUS;
    return status;
}

int __wrap_sideband_open(unsigned cpu, size_t size, struct sideband **result)
{
    return cpu < first_added ? __real_sideband_open(cpu, size, result) : -ENODEV;
}

static void on_record(void *context, unsigned cpu, const void *data, size_t size)
{
    const struct kernel_drainer *drainer = context;
    const struct rs_stack_event *event = data;
    if (event->header.type == RS_RECORD_SAMPLE && !event->has_copy && size <= sizeof(pool[0]) &&
        pool_count < POOL_SAMPLES)
        memcpy(&pool[pool_count++], data, size);
    drainer->record(drainer->context, cpu, data, size);
}

static void simulate(const struct kernel_drainer *drainer, unsigned cpu, uint64_t watermark)
{
    static uint64_t state;
    unsigned added = cpu - first_added;
    if (due[added] == 0)
        due[added] = watermark + 1 + (uint64_t)PERIOD_NS * added / ADDED_CPUS;
    for (; due[added] <= watermark; due[added] += PERIOD_NS) {
        state = state * 6364136223846793005ull + 1442695040888963407ull;
        struct kept *sample = &pool[(state >> 40) % POOL_SAMPLES];
        sample->event.header.tid = FIRST_TID + added;
        sample->event.header.time = due[added];
        sample->values.sequence = taken[added] + 1;
        drainer->record(drainer->context, cpu, sample, sample->event.header.size);
        taken[added]++;
    }
}

static void on_drained(void *context, unsigned cpu, uint64_t watermark)
{
    const struct kernel_drainer *drainer = context;
    if (cpu >= first_added && pool_count == POOL_SAMPLES && !stopped)
        simulate(drainer, cpu, watermark);
    drainer->drained(drainer->context, cpu, watermark);
}

void __wrap_kernel_drain(struct kernel *kernel, const struct kernel_drainer *drainer)
{
    struct kernel_drainer real = *drainer;
    __real_kernel_drain(kernel, &(struct kernel_drainer){&real, on_record, on_drained});
}

struct rs_counter __wrap_kernel_counter(const struct kernel *kernel, unsigned slot, unsigned cpu)
{
    return cpu < first_added ? __real_kernel_counter(kernel, slot, cpu)
                             : (struct rs_counter){.taken = taken[cpu - first_added]};
}

void __wrap_kernel_set_gate(struct kernel *kernel, unsigned slot, bool open)
{
    stopped = !open;
    __real_kernel_set_gate(kernel, slot, open);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
