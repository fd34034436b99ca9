/* CRuby's table. */
#include "runtimes/ruby/ruby.h"

#include "abi/runtimes/ruby/walk.h"
#include "runtimes/host_walker.h"

DEFINE_WALKER(ruby, RUBY_MAX_STEPS)

static struct rs_ruby layout_in_process(struct runtime_file file)
{
    struct rs_ruby ruby = ((const struct ruby_facts *)file.finding->facts)->layout;
    ruby.block.cell += file.bias;
    ruby.symbols += file.bias;
    return ruby;
}

static void configure(struct runtime_file file, struct rs_runtimes *known)
{
    known->ruby = layout_in_process(file);
}

static int read_thread(void **state, struct runtime_file file, struct thread_reading *reading)
{
    if (!runtime_file_is_usable(file))
        return 0;
    struct rs_ruby layout = layout_in_process(file);
    return ruby_walk_thread(state, &layout, reading);
}

static bool is_in(struct runtime_file file, struct address_range range, struct code_address frame)
{
    return frame.address - range.start < range.end - range.start && frame.module &&
           module_is_same_file(frame.module, file.module);
}

static bool is_loop(struct runtime_instance *instance, const struct code_address *frames,
                    size_t count)
{
    (void)count;
    struct code_address frame = *frames;
    const struct ruby_facts *facts = instance->file.finding->facts;
    return is_in(instance->file, facts->functions.exec, frame) ||
           is_in(instance->file, facts->functions.exec_cold, frame);
}

const struct runtime ruby_runtime = {
    .name = "Ruby",
    .export = "rb_define_method",
    .facts_size = sizeof(struct ruby_facts),
    .detect = ruby_detect,
    .frame_kind = RS_FRAME_ruby,
    .configure = configure,
    .take_note = ruby_take_note,
    .name_frame = ruby_name_frame,
    .is_loop = is_loop,
    .read_thread = read_thread,
    .close_reader = host_walker_close,
};
