/* CPython's table. */
#include "runtimes/python/python.h"

#include "abi/runtimes/python/walk.h"
#include "runtimes/python/code.h"

DEFINE_WALKER(python, PYTHON_MAX_STEPS)

static void configure(struct runtime_file file, struct rs_runtimes *known)
{
    known->python = python_layout(file);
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
    .export = "_PyRuntime",
    .facts_size = sizeof(struct rs_python),
    .detect = python_detect,
    .frame_kind = RS_FRAME_python,
    .configure = configure,
    .take_note = python_take_note,
    .name_frame = python_name_frame,
    .read_thread = read_thread,
    .close_reader = host_walker_close,
};
