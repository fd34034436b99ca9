#include "rundown/sleeper.h"

#include <signal.h>
#include <string.h>

#include "abi/probe_moment.h"
#include "base/array.h"

/* For a stack whose end is not known, such as a coroutine's. */
#define BLIND_COPY_SIZE ((size_t)128 << 10)
#define MAX_STACK_SIZE ((size_t)64 << 20)

/* No frame reaches past the start of the main stack, or past a thread's own data. */
static size_t stack_size(const struct rs_thread *thread, uint64_t start)
{
    uint64_t size = MIN(thread->stack_top + 8 - start, thread->thread_pointer - start);
    return size <= MAX_STACK_SIZE && size > RS_RED_ZONE ? size : BLIND_COPY_SIZE;
}

/*
 * Looks for the frame of a signal that moved the thread to this stack. Returns where it was before.
 */
static uint64_t find_interrupted_stack(const struct rs_copy *copy)
{
    const uint8_t *bytes = (const uint8_t *)(copy + 1);
    for (size_t at = RS_RED_ZONE; at + RS_SIGNAL_PC_OFFSET <= copy->size; at += 8) {
        stack_t stack;
        uint64_t sp;
        memcpy(&stack, bytes + at + RS_SIGNAL_STACK_OFFSET, sizeof(stack));
        memcpy(&sp, bytes + at + RS_SIGNAL_SP_OFFSET, sizeof(sp));
        uint64_t base = (uintptr_t)stack.ss_sp;
        bool holds_us = stack.ss_size <= MAX_STACK_SIZE && copy->start + at - base < stack.ss_size;
        if (holds_us && sp > RS_RED_ZONE && sp - base >= stack.ss_size)
            return sp;
    }
    return 0;
}

static struct sleeper *add_interrupted_stack(struct sleeper *sleeper, size_t copy_offset,
                                             size_t limit)
{
    uint64_t sp = find_interrupted_stack((void *)((uint8_t *)sleeper + copy_offset));
    uint64_t start = (sp - RS_RED_ZONE) & -8ull;
    size_t wanted = MIN(stack_size(&sleeper->thread, start), limit);
    struct sleeper *larger =
        sp ? realloc(sleeper, offsetof(struct sleeper, event) + sleeper->size + wanted) : NULL;
    if (!larger)
        return sleeper;
    struct rs_copy *copy = (void *)((uint8_t *)larger + copy_offset);
    copy->other_start = start;
    copy->other_size =
        process_read_thread_memory((pid_t)larger->thread.tid, start,
                                   (uint8_t *)(copy + 1) + rs_copy_other_offset(copy), wanted);
    larger->size += copy->other_size;
    larger->event.header.size = (uint32_t)larger->size;
    return larger;
}

#ifndef RS_AARCH64
static __u64 probed_bytes(__u32 tid, __u64 address, __u32 size)
{
    __u64 value = 0;
    process_read_thread_memory((pid_t)tid, address, &value, size);
    return value;
}
#endif

static struct rs_probes probes_of(const struct rs_thread *thread)
{
    struct rs_probes probes = thread->probes;
    if (probes.moment == RS_PROBE_UNREAD)
        probes.moment =
            rs_find_probe_moment(thread->tid, &thread->registers, true, thread->system_call >= 0);
    return probes;
}

struct sleeper *sleeper_copy(const struct rs_thread *thread, size_t limit)
{
    uint64_t sp = thread->registers.value[RS_REG_SP];
    struct rs_copy copy = {.registers = thread->registers,
                           .stack_top = thread->stack_top,
                           .start = (sp - RS_RED_ZONE) & -8ull,
                           .readable = RS_COPY_WHOLE,
                           .interrupted = true,
                           .probes = probes_of(thread)};
    bool has_stack = thread->stop == RS_STOP_NONE || thread->stop == RS_STOP_32_BIT;
    size_t wanted = has_stack ? MIN(stack_size(thread, copy.start), limit) : 0;
    size_t frames = thread->kernel_frames * sizeof(uint64_t);
    size_t returns = thread->probes.return_count * sizeof(struct rs_probed_return);
    struct sleeper *sleeper =
        malloc(sizeof(*sleeper) + frames + sizeof(uint64_t) + sizeof(copy) + wanted + returns);
    if (!sleeper)
        return NULL;
    sleeper->thread = *thread;
    sleeper->in_interrupted_call = sleeper_find_interrupted_call(&sleeper->thread);
    sleeper->event = (struct rs_stack_event){
        .header = {.type = RS_RECORD_SAMPLE, .pid = thread->pid, .tid = thread->tid},
        .image = thread->image,
        .kernel_frames = thread->kernel_frames,
        .user_words = thread->stop != RS_STOP_NO_STACK,
        .stop = thread->stop,
        .has_copy = has_stack,
    };
    memcpy(sleeper->event.name, thread->name, sizeof(thread->name));
    uint8_t *at = mempcpy(sleeper + 1, thread + 1, frames);
    uint64_t leaf = RS_NATIVE_FRAME(thread->registers.value[RS_REG_PC]);
    at = mempcpy(at, &leaf, sizeof(leaf));
    copy.size = (uint32_t)process_read_thread_memory((pid_t)thread->tid, copy.start,
                                                     at + sizeof(copy), wanted);
    size_t copy_offset = sizeof(*sleeper) + frames + sizeof(uint64_t);
    at = mempcpy(at, &copy, sizeof(copy));
    memcpy(at + copy.size, (const uint8_t *)(thread + 1) + frames, returns);
    sleeper->size =
        copy_offset - offsetof(struct sleeper, event) + sizeof(copy) + copy.size + returns;
    sleeper->event.header.size = (uint32_t)sleeper->size;
    return add_interrupted_stack(sleeper, copy_offset, limit);
}

bool sleeper_is_undisturbed(const struct sleeper *sleeper, const struct rs_thread *later)
{
    return later->still && later->switches == sleeper->thread.switches &&
           later->image == sleeper->thread.image;
}
