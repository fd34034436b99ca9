/* .NET's table. A process's state is a struct dotnet_state. */
#include "runtimes/dotnet/dotnet.h"

#include "os/clock.h"
#include "runtimes/dotnet/methods.h"

/* Nothing may report that a method's address was used again, so unwind data is read afresh. */
#define METHODS_LIFETIME_NS (30 * NS_PER_SECOND)

struct dotnet_state {
    struct dotnet_methods methods;
    uint64_t forgotten_at;
    size_t charged;
};

static struct dotnet_methods *methods_of(const struct runtime_instance *instance)
{
    return &((struct dotnet_state *)instance->state)->methods;
}

static void attach(struct runtime_instance *instance)
{
    const struct method_layout *layout = instance->file.finding->facts;
    dotnet_methods_init(methods_of(instance), instance->shared->workers, instance->target, *layout);
}

static void sweep(struct runtime_instance *instance, uint64_t now)
{
    struct dotnet_state *state = instance->state;
    if (runtime_shared_is_tight(instance->shared) ||
        now > state->forgotten_at + METHODS_LIFETIME_NS) {
        dotnet_methods_forget(&state->methods);
        state->forgotten_at = now;
    }
    runtime_shared_charge(instance->shared, &state->charged, dotnet_methods_bytes(&state->methods));
}

static void detach(struct runtime_instance *instance)
{
    struct dotnet_state *state = instance->state;
    dotnet_methods_deinit(&state->methods);
    runtime_shared_charge(instance->shared, &state->charged, 0);
}

static void begin_stack(struct runtime_instance *instance, bool has_code_changed)
{
    struct dotnet_methods *methods = methods_of(instance);
    methods->reads = 0;
    if (has_code_changed)
        dotnet_methods_forget(methods);
}

static bool step(struct runtime_instance *instance, struct generated_frame frame, bool interrupted,
                 struct cfi_row *row)
{
    return dotnet_methods_find_row(methods_of(instance), frame, interrupted, row);
}

static bool teach(struct runtime_instance *instance, struct generated_frame frame, bool interrupted,
                  struct code_lesson *lesson)
{
    return dotnet_methods_teach(methods_of(instance), frame, interrupted, lesson);
}

/* A stub has no name. A precompiled method's event gives only its start. */
static bool find_name_address(struct runtime_instance *instance, struct generated_frame *frame)
{
    const struct dotnet_method *method = dotnet_methods_find(methods_of(instance), *frame);
    if (!method)
        return true;
    if (method->is_precompiled)
        frame->address = method->start;
    return !method->is_stub || method->is_unknown;
}

/* Its jitdump lacks the precompiled methods, and so is ignored. */
const struct runtime dotnet_runtime = {
    .name = ".NET",
    .libraries = {"dotnet", .names = LIBRARY_MARKS("System.", "Microsoft.", "Interop")},
    .export = "g_dacTable",
    .facts_size = sizeof(struct method_layout),
    .detect = dotnet_detect,
    .state_size = sizeof(struct dotnet_state),
    .attach = attach,
    .sweep = sweep,
    .detach = detach,
    .language = "dotnet",
    .names = &dotnet_names,
    .begin_stack = begin_stack,
    .stepping = STEP_BY_RUNTIME,
    .step = step,
    .teach = teach,
    .find_name_address = find_name_address,
    .tasks = &dotnet_tasks_type,
    .check = dotnet_check,
};
