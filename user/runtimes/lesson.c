#include "runtimes/lesson.h"

#include <string.h>

#include "model/stack_event.h"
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
    const struct rs_copy *copy = stack_event_copy(resolver->event);
    uint64_t start = (copy->code_start + RS_BLOCK_SIZE - 1) / RS_BLOCK_SIZE * RS_BLOCK_SIZE;
    uint64_t end = (copy->code_start + RS_COPY_CODE) / RS_BLOCK_SIZE * RS_BLOCK_SIZE;
    if (pc - !interrupted < start || pc - !interrupted >= end)
        return false;
    *lesson = (struct code_lesson){.time = resolver->event->header.time,
                                   .code = {.start = start, .size = end - start}};
    memcpy(lesson->code.bytes, copy->code + (start - copy->code_start), end - start);
    return instance->runtime->teach(instance, frame, interrupted, lesson);
}
