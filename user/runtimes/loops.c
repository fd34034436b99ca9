#include "runtimes/loops.h"

#include "runtimes/process.h"

static struct attached_runtime *first_attached(const struct frame_resolver *resolver)
{
    return resolver->known ? resolver->known->attached : NULL;
}

const struct flow_dispatch *loops_find_dispatch(const struct frame_resolver *resolver)
{
    for (const struct attached_runtime *each = first_attached(resolver); each; each = each->next) {
        const struct runtime_finding *finding = each->instance.file.finding;
        if (finding && finding->dispatch.rule.is_found)
            return &finding->dispatch;
    }
    return NULL;
}

void loops_gather(const struct frame_resolver *resolver, struct code_address *frames, size_t count)
{
    for (struct attached_runtime *each = first_attached(resolver); each; each = each->next) {
        struct runtime_instance *instance = &each->instance;
        if (instance->runtime->gather_loop && runtime_file_is_usable(instance->file))
            instance->runtime->gather_loop(instance, resolver->process, frames, count);
    }
}
