/* A program that the loader runs itself, to have the kernel name one of its addresses. */
#pragma once

#include "kernel.h"

char address_name[640]; /* the longest symbol, its offset and size, and a module */

SEC("raw_tp")
int name_address(const __u64 *arguments)
{
    static const char format[] = "%pS";
    __u64 address = arguments[0];
    if (bpf_snprintf(address_name, sizeof(address_name), format, &address, sizeof(address)) < 0)
        address_name[0] = '\0';
    return 0;
}
