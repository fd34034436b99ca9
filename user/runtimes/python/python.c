/* CPython's table. */
#include "runtimes/python/python.h"

#include <string.h>

#include "abi/runtimes/python/walk.h"
#include "runtimes/python/code.h"
#include "runtimes/python/tasks.h"

DEFINE_WALKER(python, PYTHON_MAX_STEPS)

static void configure(struct runtime_file file, struct rs_runtimes *known)
{
    known->python = python_layout(file);
}

static bool is_loop(struct runtime_instance *instance, const struct code_address *frames,
                    size_t count)
{
    (void)count;
    struct code_address frame = *frames;
    const struct runtime_finding *finding = instance->file.finding;
    struct address_range cold = ((const struct python_facts *)finding->facts)->cold_loop;
    return ((frame.address >= finding->loop_start && frame.address < finding->loop_end) ||
            (frame.address >= cold.start && frame.address < cold.end)) &&
           frame.module && module_is_same_file(frame.module, instance->file.module);
}

/* The extension is _greenlet.TAG.so, or greenlet.TAG.so before its version 1.0. */
static bool unlinks_frames(struct code_address frame)
{
    const char *name = frame.module ? strrchr(frame.module->path, '/') : NULL;
    return name && strstr(name, "greenlet.");
}

static int read_thread(void **state, struct runtime_file file, struct thread_reading *reading)
{
    if (!runtime_file_is_usable(file))
        return 0;
    struct rs_python layout = python_layout(file);
    return python_walk_thread(state, &layout, reading);
}

const struct runtime python_runtime = {
    .name = "Python",
    .libraries = {"cpython",
                  .paths = LIBRARY_MARKS("/lib/python", "/lib64/python", "/site-packages/",
                                         "/dist-packages/", "<frozen ")},
    .facts_size = sizeof(struct python_facts),
    .detect = python_detect,
    .frame_kind = RS_FRAME_python,
    .configure = configure,
    .take_note = python_take_note,
    .name_frame = python_name_frame,
    .is_loop = is_loop,
    .unlinks_frames = unlinks_frames,
    .read_thread = read_thread,
    .close_reader = host_walker_close,
    .list_parked = python_list_tasks,
};
