/* CPython's table. Its global state is a python_sources, and a process's is a python_codes. */
#include "runtimes/python/python.h"

#include "os/clock.h"
#include "runtimes/python/code.h"

#define UNUSED_CODE_NS (10 * NS_PER_SECOND)

static void attach(struct runtime_instance *instance)
{
    struct python_sources *sources = instance->global;
    sources->shared = instance->shared;
}

static void sweep(struct runtime_instance *instance, uint64_t now)
{
    if (runtime_shared_is_tight(instance->shared))
        python_codes_forget(instance->state, instance->global, now - MIN(now, UNUSED_CODE_NS));
}

static void detach(struct runtime_instance *instance)
{
    python_codes_forget(instance->state, instance->global, UINT64_MAX);
}

static void sweep_global(void *global)
{
    python_sources_sweep(global);
}

static void deinit_global(void *global)
{
    python_sources_deinit(global);
}

static void configure(struct runtime_file file, struct rs_runtimes *known)
{
    known->python = python_layout(file);
}

static void take_note(struct runtime_instance *instance, struct cursor in, uint64_t time)
{
    python_codes_add(instance->state, instance->global, in, time);
}

static size_t name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                         struct code_address *frames)
{
    frames->module =
        python_codes_place(instance->state, instance->global, words, time, &frames->address);
    return frames->module != NULL;
}

const struct runtime python_runtime = {
    .name = "Python",
    .export = "_PyRuntime",
    .facts_size = sizeof(struct rs_python),
    .detect = python_detect,
    .global_size = sizeof(struct python_sources),
    .state_size = sizeof(struct python_codes),
    .attach = attach,
    .sweep = sweep,
    .detach = detach,
    .sweep_global = sweep_global,
    .deinit_global = deinit_global,
    .frame_kind = RS_FRAME_python,
    .configure = configure,
    .take_note = take_note,
    .name_frame = name_frame,
    .read_thread = python_read_thread,
    .close_reader = python_close_reader,
};
