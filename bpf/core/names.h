/* A program that the loader runs itself, to have the kernel name one of its addresses. */
#pragma once

#include "core/state.h"

#ifdef RS_BASIC

/*
 * Before Linux 5.13 only an iterator can print a symbol, and only as a return address. Which task
 * it is at does not matter; putting off the second one ends the recorder's read.
 */
SEC("iter/task")
int name_address(struct bpf_iter__task *context)
{
    static const char format[] = "%pB";
    __u64 address = shared.address_to_name + 1;
    if (!context->task || context->meta->seq_num > 0)
        return TRY_TASK_AGAIN;
    bpf_seq_printf(context->meta->seq, format, sizeof(format), &address, sizeof(address));
    return 0;
}

#else

SEC("raw_tp")
int name_address(void *context __attribute__((unused)))
{
    static const char format[] = "%pS";
    __u64 address = shared.address_to_name;
    if (bpf_snprintf(shared.address_name, sizeof(shared.address_name), format, &address,
                     sizeof(address)) < 0)
        shared.address_name[0] = '\0';
    return 0;
}

#endif
