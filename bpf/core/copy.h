/* Copies the current task's stack into an event, for the recorder to unwind with full CFI. */
#pragma once

#include "core/paged_copy.h"
#include "core/uprobes.h"

/* Copies one page, up to `end`. A page that was never touched cannot be read, and stays a hole. */
GLOBAL int copy_page(__u32 index, __u32 page, __u64 end)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return false;
    struct rs_copy *copy = scratch_copy(scratch);
    __u64 page_start = (copy->start & -(__u64)RS_COPY_PAGE) + (__u64)page * RS_COPY_PAGE;
    __u64 from = page ? page_start : copy->start;
    __u64 to = page_start + RS_COPY_PAGE < end ? page_start + RS_COPY_PAGE : end;
    /* See RS_MAX_RECORD. */
    __u64 words = scratch->event.user_words;
    __u64 taken = words > RS_MAX_USER_FRAMES ? (words - RS_MAX_USER_FRAMES) * sizeof(__u64) : 0;
    if (from >= to ||
        (page + 1ull) * RS_COPY_PAGE + taken > settings.copy_pages * (__u64)RS_COPY_PAGE)
        return false;
    __u64 offset = at_most(from - copy->start, (__u64)RS_COPY_PAGES * RS_COPY_PAGE);
    __u64 size = at_most(to - from, RS_COPY_PAGE);
    if (!bpf_probe_read_user((void *)(copy + 1) + offset, size, (void *)from)) {
        copy->readable |= 1u << page;
        copy->size = offset + size;
    }
    return true;
}

/* It stays in one page, since the next may be absent. Most of it comes after the address. */
static __always_inline void copy_code(struct rs_copy *copy, __u64 address)
{
    __u64 inside = address % RS_COPY_PAGE;
    __u64 first = inside > RS_COPY_CODE / 4 ? inside - RS_COPY_CODE / 4 : 0;
    __u64 start = address - inside + at_most(first, RS_COPY_PAGE - RS_COPY_CODE);
    copy->code_start = bpf_probe_read_user(copy->code, RS_COPY_CODE, (void *)start) ? 0 : start;
}

/* Starts a copy after the event's frames: its registers, and where it starts and ends. */
GLOBAL int copy_begin(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return 0;
    struct rs_copy *copy = scratch_copy(scratch);
    const struct walk *walk = &scratch->walk;
    copy->registers = scratch->registers;
    copy->first_frame = 0;
    copy->interrupted = true;
    /*
     * Full CFI may need registers that the walk does not track, so user space starts again from
     * the leaf. But if the walk has got far, or to another stack, no copy would reach that far.
     * And what a stepper has found could not be found as surely later.
     */
    __u64 walked = walk->sp - scratch->registers.value[RS_REG_SP];
    if (walked > RS_COPY_PAGES / 2ull * RS_COPY_PAGE || scratch->has_stepped) {
        copy->registers.value[RS_REG_PC] = walk->pc;
        copy->registers.value[RS_REG_SP] = walk->sp;
        copy->registers.value[RS_REG_FP] = walk->fp;
        copy->registers.known =
            RS_REG_BIT(RS_REG_PC) | RS_REG_BIT(RS_REG_SP) | RS_REG_BIT(RS_REG_FP);
        arch_walk_export(walk, &copy->registers);
        copy->first_frame = walk->depth - 1;
        copy->interrupted = walk->interrupted;
    }
    copy->stack_top = walk->stack_top;
    copy->start = (walk->sp - (copy->first_frame ? 0 : walked) - RS_RED_ZONE) & -8ull;
    copy->size = 0;
    copy->other_size = 0;
    copy->readable = 0;
    copy->probes = scratch->probes;
    copy_code(copy, walk->pc - !walk->interrupted);

    /* No frame reaches past the start of the main stack, or past a thread's own data. */
    __u64 end = walk->stack_top > copy->start ? walk->stack_top + 8 : -1ull;
    __u64 thread_pointer = arch_thread_pointer(current_task());
    if (thread_pointer > copy->start + RS_RED_ZONE && thread_pointer < end)
        end = thread_pointer;
    scratch->copy_end = end & -8ull;
    scratch->event.has_copy = true;
    return 0;
}

GLOBAL int copy_pages(__u32 index)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return 0;
    for (__u32 page = 0; page < RS_COPY_PAGES; page++)
        if (!copy_page(index, page, scratch->copy_end))
            break;
    return (int)scratch_copy(scratch)->size;
}

/* Puts them after the `size` bytes that follow the rs_copy, and returns the bytes that it added. */
GLOBAL int copy_probed_returns(__u32 index, __u32 size)
{
    struct scratch *scratch = scratch_of(index);
    if (!scratch)
        return 0;
    void *bytes = scratch_copy(scratch) + 1;
    return (int)probed_returns_put(scratch,
                                   bytes + at_most(size, (__u64)RS_COPY_PAGES * RS_COPY_PAGE));
}

/*
 * Adds a copy of the current task's stack after the frames, and returns the bytes that it added.
 * Its steps are siblings, to keep the chain of calls short.
 */
static __always_inline __u64 stack_copy(const struct scratch *scratch, __u32 index)
{
    copy_begin(index);
    __u32 size = paged_copy(index);
    if (!size)
        size = copy_pages(index);
    if (scratch->probes.return_count)
        size += copy_probed_returns(index, size);
    return sizeof(struct rs_copy) + size;
}
