/* Perl's table. */
#include "runtimes/perl/perl.h"

#include "abi/runtimes/perl/walk.h"
#include "runtimes/host_walker.h"

DEFINE_WALKER(perl, PERL_MAX_STEPS)

static void configure(struct runtime_file file, struct rs_runtimes *known)
{
    known->perl = perl_layout(file);
}

static int read_thread(void **state, struct runtime_file file, struct thread_reading *reading)
{
    if (!runtime_file_is_usable(file))
        return 0;
    struct rs_perl layout = perl_layout(file);
    return perl_walk_thread(state, &layout, reading);
}

static bool runs_ops(struct runtime_file file, struct code_address frame)
{
    const struct runtime_finding *finding = file.finding;
    const struct perl_facts *facts = finding->facts;
    return ((frame.address >= finding->loop_start && frame.address < finding->loop_end) ||
            (frame.address >= facts->debug_loop_start && frame.address < facts->debug_loop_end)) &&
           frame.module && module_is_same_file(frame.module, file.module);
}

/*
 * Where C code has called a sub and cannot catch its exceptions, an `eval` or a `require` jumps to
 * `docatch`, which runs the rest of the sub in a loop of its own. That loop begins no frame, and is
 * the only one with a single native frame between it and the last.
 */
static bool is_loop(struct runtime_instance *instance, const struct code_address *frames,
                    size_t count)
{
    return runs_ops(instance->file, frames[0]) && !(count > 2 && runs_ops(instance->file, frames[2]));
}

const struct runtime perl_runtime = {
    .name = "Perl",
    .export = "perl_run",
    .facts_size = sizeof(struct perl_facts),
    .detect = perl_detect,
    .frame_kind = RS_FRAME_perl,
    .configure = configure,
    .take_note = perl_take_note,
    .name_frame = perl_name_frame,
    .is_loop = is_loop,
    .read_thread = read_thread,
    .close_reader = host_walker_close,
};
