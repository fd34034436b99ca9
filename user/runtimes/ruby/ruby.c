/* CRuby's table. */
#include "runtimes/ruby/ruby.h"

#include "abi/runtimes/ruby/walk.h"
#include "runtimes/host_walker.h"
#include "runtimes/jit/perf_map.h"
#include "runtimes/ruby/yjit.h"

DEFINE_WALKER(ruby, RUBY_MAX_STEPS)

/* How many of the interpreter's functions may be between rb_vm_exec and a JIT's code. */
#define MAX_HELPERS 2

struct ruby_state {
    struct yjit yjit;
    size_t charged;
    size_t frames_to_pass; /* by is_loop: the rest of a call that has had its group */
};

static const struct ruby_facts *facts_of(struct runtime_file file)
{
    return file.finding->facts;
}

static struct rs_ruby layout_in_process(struct runtime_file file)
{
    struct rs_ruby ruby = facts_of(file)->layout;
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

static bool is_in_file(struct runtime_file file, struct code_address frame)
{
    return frame.module && module_is_same_file(frame.module, file.module);
}

static bool is_in(struct runtime_file file, struct address_range range, struct code_address frame)
{
    return frame.address - range.start < range.end - range.start && is_in_file(file, frame);
}

static bool is_exec(struct runtime_file file, struct code_address frame)
{
    const struct ruby_functions *functions = &facts_of(file)->functions;
    return is_in(file, functions->exec, frame) || is_in(file, functions->exec_cold, frame);
}

static bool is_generated(struct code_address frame)
{
    return frame.module && frame.module->kind == MODULE_GENERATED;
}

/* The number of the frame of rb_vm_exec whose code the first frame runs, or 0. */
static size_t find_exec(struct runtime_file file, const struct code_address *frames, size_t count)
{
    size_t helpers = 0;
    for (size_t i = 1; i < count && helpers <= MAX_HELPERS; i++) {
        if (is_exec(file, frames[i]))
            return i;
        if (is_in_file(file, frames[i]))
            helpers++;
        else if (!is_generated(frames[i]))
            break;
    }
    return 0;
}

/*
 * Each call of rb_vm_exec has a group. It goes under the last frame that runs Ruby's code for that
 * call, which may be the loop over instructions or a JIT's code. Frames are judged leaf first.
 */
static bool is_loop(struct runtime_instance *instance, const struct code_address *frames,
                    size_t count)
{
    struct ruby_state *state = instance->state;
    struct runtime_file file = instance->file;
    if (state->frames_to_pass) {
        state->frames_to_pass--;
        return false;
    }
    if (is_generated(*frames) || is_in(file, facts_of(file)->functions.core, *frames))
        state->frames_to_pass = find_exec(file, frames, count);
    return state->frames_to_pass || is_exec(file, *frames);
}

static bool step(struct runtime_instance *instance, struct generated_frame frame, bool interrupted,
                 struct cfi_row *row)
{
    return yjit_step(&((struct ruby_state *)instance->state)->yjit, instance, frame, interrupted,
                     row);
}

static void sweep(struct runtime_instance *instance, uint64_t now)
{
    (void)now;
    struct ruby_state *state = instance->state;
    runtime_shared_charge(instance->shared, &state->charged, code_pages_sweep(&state->yjit.pages));
}

static void detach(struct runtime_instance *instance)
{
    struct ruby_state *state = instance->state;
    code_pages_deinit(&state->yjit.pages);
    runtime_shared_charge(instance->shared, &state->charged, 0);
}

const struct runtime ruby_runtime = {
    .name = "Ruby",
    .libraries = {"ruby", .paths = LIBRARY_MARKS("/lib/ruby/", "/gems/", "<internal:")},
    .export = "rb_define_method",
    .facts_size = sizeof(struct ruby_facts),
    .detect = ruby_detect,
    .state_size = sizeof(struct ruby_state),
    .sweep = sweep,
    .detach = detach,
    .frame_kind = RS_FRAME_ruby,
    .configure = configure,
    .take_note = ruby_take_note,
    .name_frame = ruby_name_frame,
    .is_loop = is_loop,
    .names = &perf_files,
    .jitdump_names = &perf_files,
    .step = step,
    .read_thread = read_thread,
    .close_reader = host_walker_close,
};
