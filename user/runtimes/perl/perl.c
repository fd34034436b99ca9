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

static bool is_within(struct elf_export function, struct code_address frame)
{
    return frame.address - function.address < function.size;
}

static bool is_in_file(struct runtime_file file, struct code_address frame)
{
    return frame.module && module_is_same_file(frame.module, file.module);
}

static bool runs_ops(struct runtime_file file, struct code_address frame)
{
    const struct runtime_finding *finding = file.finding;
    const struct perl_facts *facts = finding->facts;
    bool is_standard = frame.address >= finding->loop_start && frame.address < finding->loop_end;
    return (is_standard || is_within(facts->debug_loop, frame)) && is_in_file(file, frame);
}

/*
 * Where C code has called a sub and cannot catch its exceptions, the op of an `eval` or a `require`
 * goes to `docatch`, which runs the rest of the sub in a loop of its own. That function has no
 * exported name. But no other lies directly between two loops, as it does after a tail call, and
 * the others that an op can call directly are exported or are XS code.
 */
static bool is_docatch(struct runtime_file file, const struct code_address *frames, size_t count)
{
    const struct perl_facts *facts = file.finding->facts;
    if (count > 1 && runs_ops(file, frames[1]))
        return true;
    if (count <= 2 || facts->has_static_callbacks || !runs_ops(file, frames[2]))
        return false;
    for (size_t i = 0; i < COUNT_OF(facts->sub_callers); i++)
        if (is_within(facts->sub_callers[i], frames[0]))
            return false;
    return is_in_file(file, frames[0]);
}

/* A loop that `docatch` runs begins no frame. */
static bool is_loop(struct runtime_instance *instance, const struct code_address *frames,
                    size_t count)
{
    return runs_ops(instance->file, *frames) && !is_docatch(instance->file, frames + 1, count - 1);
}

const struct runtime perl_runtime = {
    .name = "Perl",
    .libraries = {"perl", .paths = LIBRARY_MARKS("/share/perl", "/perl5/", "-linux-gnu/perl")},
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
