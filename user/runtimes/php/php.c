/* PHP's table. */
#include "runtimes/php/php.h"

#include "abi/runtimes/php/walk.h"
#include "runtimes/host_walker.h"

DEFINE_WALKER(php, PHP_MAX_TURNS)

static struct rs_php layout_in_process(struct runtime_file file)
{
    struct rs_php layout = php_facts_of(file)->layout;
    layout.globals += file.bias;
    layout.loop += file.bias;
    return layout;
}

static void configure(struct runtime_file file, struct rs_runtimes *known)
{
    known->php = layout_in_process(file);
}

static int read_thread(void **state, struct runtime_file file, struct thread_reading *reading)
{
    if (!runtime_file_is_usable(file))
        return 0;
    struct rs_php layout = layout_in_process(file);
    return php_walk_thread(state, &layout, reading);
}

const struct runtime php_runtime = {
    .name = "PHP",
    .libraries = {"php", .paths = LIBRARY_MARKS("/vendor/", "/usr/share/php/")},
    .export = "zend_execute",
    .facts_size = sizeof(struct php_facts),
    .detect = php_detect,
    .state_size = sizeof(struct php_state),
    .frame_kind = RS_FRAME_php,
    .configure = configure,
    .take_note = php_take_note,
    .name_frame = php_name_frame,
    .gather_loop = php_gather_loop,
    .read_thread = read_thread,
    .close_reader = host_walker_close,
};
