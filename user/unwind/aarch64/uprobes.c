/* arm64's part of undoing a probe. The trampoline is one breakpoint. */
#include "unwind/uprobes.h"

bool uprobes_settle_moment(struct frame *frame, enum rs_probe_moment moment)
{
    __u64 *value = frame->registers.value;
    uint64_t address = uprobes_find_return(frame, value[RS_REG_SP], 0);
    if (moment != RS_PROBE_IN_PAGE || value[RS_REG_PC] != frame->copy->probes.page || !address)
        return false;
    value[RS_REG_PC] = address & rs_code_mask();
    return true;
}
