#include "runtimes/resolver.h"

#include <errno.h>

#include "base/cleanup.h"
#include "runtimes/jit/any_jit.h"
#include "runtimes/process.h"
#include "runtimes/registry.h"
#include "runtimes/stepper.h"

struct frame_resolver frame_resolver_begin(struct runtimes *runtimes, struct process *process,
                                           const struct rs_stack_event *event)
{
    struct frame_resolver resolver = {.runtimes = runtimes, .process = process, .event = event};
    if (runtimes)
        resolver.known = runtimes_find_for_stack(runtimes, process, event);
    if (!resolver.known)
        return resolver;
    for (struct attached_runtime *each = resolver.known->attached; each; each = each->next)
        each->has_frames = false;
    generated_code_begin_stack(&resolver.known->generated, event);
    return resolver;
}

struct frame_resolver frame_resolver_of_other(const struct frame_resolver *resolver,
                                              struct process *other, struct rs_stack_event *event)
{
    uint32_t pid = (uint32_t)other->pid;
    *event = (struct rs_stack_event){
        .header = {.time = resolver->event->header.time, .pid = pid, .tid = pid}};
    struct runtime_process *known = runtimes_find_living(resolver->runtimes, other->pid);
    /* One that has not been met is left alone. */
    return (struct frame_resolver){.runtimes = known ? resolver->runtimes : NULL,
                                   .process = other,
                                   .event = event,
                                   .known = known};
}

/* Returns false without memory. */
static bool need_process(struct frame_resolver *resolver)
{
    if (!resolver->known && resolver->runtimes)
        resolver->known =
            runtimes_add_process(resolver->runtimes, resolver->process->pid, resolver->event->image,
                                 resolver->event->header.time);
    return resolver->known != NULL;
}

/* Contact begins with the first frame in generated code, by when a runtime has read its flags. */
static struct generated_code *begin_generated_code(struct frame_resolver *resolver)
{
    if (!need_process(resolver))
        return NULL;
    struct process *process = resolver->process;
    CLEANUP(runtime_files_deinit)
    struct runtime_files files =
        runtime_files_find(process->mappings.items, process->mappings.count);
    struct runtime_file file = runtime_files_generator(&files);
    /* The file that could not be read may say that frame pointers lead astray. */
    if (!file.module && files.is_partial)
        return NULL;
    struct attached_runtime *attached = runtime_process_attach(
        resolver->known, file.module ? file.finding->runtime : &any_jit_runtime, file);
    struct generated_code *code = &resolver->known->generated;
    if (!attached || !generated_code_begin(code, &attached->instance, files.jitdump,
                                           (pid_t)resolver->event->header.tid))
        return NULL;
    process->table.outdated = true;
    return code;
}

/* NULL if there can be no contact now. */
static inline struct generated_code *generated_code_of(struct frame_resolver *resolver)
{
    if (resolver->known && resolver->known->generated.instance)
        return &resolver->known->generated;
    return begin_generated_code(resolver);
}

enum runtime_stepping frame_resolver_stepping(struct frame_resolver *resolver)
{
    struct generated_code *code = generated_code_of(resolver);
    enum runtime_stepping stepping = resolver->runtimes ? STEP_IMPOSSIBLE : STEP_BY_FRAME_POINTER;
    if (code)
        stepping = code->stepping;
    /* Where there is no way on, the cheapest walk will do, since the recorder cuts it. */
    static const uint32_t rules[] = {[STEP_BY_INSTRUCTIONS] = RS_RULE_GENERATED,
                                     [STEP_BY_FRAME_POINTER] = RS_RULE_FRAMED,
                                     [STEP_BY_RUNTIME] = RS_RULE_GENERATED,
                                     [STEP_IMPOSSIBLE] = RS_RULE_FRAME_POINTER};
    struct unwind_table *table = &resolver->process->table;
    table->outdated |= table->generated_rule != rules[stepping];
    table->generated_rule = rules[stepping];
    return stepping;
}

bool frame_resolver_read_code(struct frame_resolver *resolver, const struct mapping *mapping,
                              uint32_t *effort, uint64_t address, void *bytes, size_t size)
{
    struct generated_code *code = generated_code_of(resolver);
    if (!code || !code->fetcher)
        return false;
    const struct runtime_instance *instance = code->instance;
    struct code_request request = {instance->shared->workers, instance->target,
                                   resolver->event->header.time, effort, mapping->since};
    return code_pages_read(&code->pages, &request, address, bytes, size);
}

/* NULL unless a runtime is known whose generated code can be stepped through. */
static struct runtime_instance *stepping_instance(struct frame_resolver *resolver)
{
    if (frame_resolver_stepping(resolver) == STEP_IMPOSSIBLE || !resolver->known)
        return NULL;
    return resolver->known->generated.instance;
}

bool frame_resolver_step(struct frame_resolver *resolver, const struct mapping *mapping,
                         uint64_t pc, bool interrupted, struct cfi_row *row)
{
    struct runtime_instance *instance = stepping_instance(resolver);
    if (!instance || !instance->runtime->step)
        return false;
    struct generated_frame frame = {resolver->process, mapping, pc};
    return instance->runtime->step(instance, frame, interrupted, row);
}

bool frame_resolver_awaits_frame(struct frame_resolver *resolver, const struct flow_code *code,
                                 uint64_t pc)
{
    const struct runtime_instance *instance = stepping_instance(resolver);
    return instance && instance->runtime->awaits_frame && instance->runtime->awaits_frame(code, pc);
}

struct code_address frame_resolver_generated(struct frame_resolver *resolver,
                                             const struct mapping *mapping, uint64_t address)
{
    struct generated_code *code = generated_code_of(resolver);
    struct generated_frame frame = {resolver->process, mapping, address};
    struct module *module = mapping->module;
    if (code)
        module = generated_code_module(code, &frame);
    return (struct code_address){module, frame.address - mapping->bias};
}

bool frame_resolver_is_stepped(struct frame_resolver *resolver, uint64_t address)
{
    return resolver->known && runtime_process_find_stepper(resolver->known, address);
}

enum rs_stop frame_resolver_step_run(struct frame_resolver *resolver, struct unwind_run *run,
                                     struct buffer *words)
{
    struct runtime_instance *instance =
        runtime_process_find_stepper(resolver->known, run->registers.value[RS_REG_PC]);
    if (!instance)
        return RS_STOP_NO_UNWIND_DATA;
    instance->tid = (pid_t)resolver->event->header.tid;
    buffer_put_fixed(words, RS_ANCHOR(run->number, 0) | RS_ANCHOR_STANDS_FOR, sizeof(uint64_t));
    return instance->runtime->stepper->step(instance, run, resolver->event->header.time, words);
}

/* For a child whose frames BPF walks by inheritance, and whose mappings and notes are missing. */
static struct attached_runtime *attach_by_kind(struct frame_resolver *resolver, uint64_t kind)
{
    for (size_t i = 0; runtime_registry[i]; i++) {
        const struct runtime *runtime = runtime_registry[i];
        if (!runtime->name_frame || runtime->frame_kind != kind)
            continue;
        if (!need_process(resolver))
            return NULL;
        return runtime_process_attach(resolver->known, runtime, (struct runtime_file){0});
    }
    return NULL;
}

static struct attached_runtime *find_by_kind(const struct frame_resolver *resolver, uint64_t kind)
{
    struct attached_runtime *attached = resolver->known ? resolver->known->attached : NULL;
    while (attached && attached->instance.runtime->frame_kind != kind)
        attached = attached->next;
    return attached;
}

int frame_resolver_walked(struct frame_resolver *resolver, const uint64_t *words,
                          struct code_address *frames)
{
    uint64_t kind = RS_FRAME_KIND(*words);
    struct attached_runtime *attached = find_by_kind(resolver, kind);
    if (!attached)
        attached = attach_by_kind(resolver, kind);
    if (!attached || kind == RS_FRAME_NATIVE)
        return -ENOENT;
    attached->has_frames = true;
    struct runtime_instance *instance = &attached->instance;
    instance->tid = (pid_t)resolver->event->header.tid;
    size_t count =
        instance->runtime->name_frame(instance, words, resolver->event->header.time, frames);
    if (instance->labels)
        resolver->labels = TAKE(instance->labels);
    return (int)count;
}

static bool is_in_loop(struct runtime_file file, const struct code_address *frames, size_t count)
{
    for (const struct code_address *frame = frames; frame < frames + count; frame++)
        if (frame->address >= file.finding->loop_start && frame->address < file.finding->loop_end &&
            frame->module && module_is_same_file(frame->module, file.module))
            return true;
    return false;
}

bool frame_resolver_is_loop(struct frame_resolver *resolver, uint64_t kind,
                            const struct code_address *frames, size_t count)
{
    struct attached_runtime *attached = find_by_kind(resolver, kind);
    if (!attached || !runtime_file_is_usable(attached->instance.file))
        return false;
    struct runtime_instance *instance = &attached->instance;
    if (instance->runtime->is_loop)
        return instance->runtime->is_loop(instance, frames, count);
    return is_in_loop(instance->file, frames, 1);
}

bool frame_resolver_unlinks_frames(struct frame_resolver *resolver, uint64_t kind,
                                   const struct code_address *frames, size_t count)
{
    const struct attached_runtime *attached = find_by_kind(resolver, kind);
    const struct runtime *runtime = attached ? attached->instance.runtime : NULL;
    for (size_t i = 0; runtime && runtime->unlinks_frames && i < count; i++)
        if (runtime->unlinks_frames(frames[i]))
            return true;
    return false;
}

bool frame_resolver_is_framed_loop(const struct frame_resolver *resolver, struct code_address frame)
{
    if (!resolver->known)
        return false;
    for (const struct attached_runtime *each = resolver->known->attached; each; each = each->next)
        if (each->instance.runtime->stepping == STEP_BY_FRAME_POINTER &&
            each->instance.file.finding && is_in_loop(each->instance.file, &frame, 1))
            return true;
    return false;
}

bool frame_resolver_lacks_frames(const struct frame_resolver *resolver,
                                 const struct code_address *frames, size_t count)
{
    if (!resolver->known)
        return false;
    for (const struct attached_runtime *each = resolver->known->attached; each; each = each->next) {
        struct runtime_file file = each->instance.file;
        if (!each->has_frames && runtime_file_is_usable(file) && file.finding->loop_end &&
            is_in_loop(file, frames, count))
            return true;
    }
    return false;
}
