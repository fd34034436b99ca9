#include "runtimes/lesson.h"

#include "runtimes/process.h"

bool frame_resolver_teaches(const struct frame_resolver *resolver)
{
    return resolver->known->generated.instance->runtime->teach != NULL;
}

bool frame_resolver_teach(struct frame_resolver *resolver, const struct mapping *mapping,
                          uint64_t pc, bool interrupted, struct code_lesson *lesson)
{
    struct runtime_instance *instance = resolver->known->generated.instance;
    struct generated_frame frame = {resolver->process, mapping, pc};
    *lesson = (struct code_lesson){.time = resolver->event->header.time};
    return instance->runtime->teach(instance, frame, interrupted, lesson);
}
