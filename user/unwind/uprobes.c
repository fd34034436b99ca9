#include "unwind/uprobes.h"

#include <string.h>

#include "unwind/flow/instruction.h"
#include "unwind/stack_pages.h"

static const uint8_t *probed_returns(const struct rs_copy *copy)
{
    if (copy->readable != RS_COPY_PAGED)
        return (const uint8_t *)(copy + 1) + copy->size;
    size_t pages = (copy->start % RS_COPY_PAGE + copy->size + RS_COPY_PAGE - 1) / RS_COPY_PAGE;
    return (const uint8_t *)(((const struct paged_copy *)copy)->keys + pages);
}

uint64_t uprobes_find_return(const struct frame *frame, uint64_t least, uint64_t slack)
{
    for (size_t i = 0; i < frame->copy->probes.return_count; i++) {
        struct rs_probed_return each;
        memcpy(&each, probed_returns(frame->copy) + i * sizeof(each), sizeof(each));
        if (each.stack - least <= slack)
            return each.address;
    }
    return 0;
}

uint64_t uprobes_true_word(const struct frame *frame, uint64_t slot, uint64_t word)
{
    const struct rs_probes *probes = &frame->copy->probes;
    if (!probes->return_count || (word & rs_code_mask()) != probes->page)
        return word;
    /* A link register is saved anywhere in its frame, and the calls made from there are below it.
     */
    uint64_t address = FLOW_CALL_PUSHES ? uprobes_find_return(frame, slot, 0)
                                        : uprobes_find_return(frame, slot + 8, FRAME_MAX_SIZE);
    return address ? address : word;
}

bool uprobes_settle_leaf(struct frame *frame)
{
    enum rs_probe_moment moment = frame->copy->probes.moment;
    if (moment == RS_PROBE_SETTLED)
        return true;
    if (moment != RS_PROBE_RETURNING)
        return uprobes_settle_moment(frame, moment);
    /* Only a return address can be the kernel's doing. */
    uint64_t target;
    return frame_call_before(frame, frame->registers.value[RS_REG_PC], &target) == NO_CALL;
}
