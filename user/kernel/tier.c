#include "kernel/tier.h"

#include <stdlib.h>
#include <string.h>

#include "kernel/object.h"

const struct kernel_lack kernel_lacks[] = {
    {"loop", "bpf_loop", "only one recording at a time can have --off-cpu"},
    {"process-iterator", "listing one process's threads",
     "all are listed, so a snapshot's pause grows with the machine's threads"},
    {"ring-batch", "adding rings together",
     "each is added alone, so starting takes longer with many CPUs"},
    {0},
};

static bool is_listed(const char *name, const char *list)
{
    for (const char *at = list; at && *at; at += *at == ',') {
        size_t length = strcspn(at, ",");
        if (length == strlen(name) && memcmp(at, name, length) == 0)
            return true;
        at += length;
    }
    return false;
}

enum kernel_tier kernel_choose_tier(void)
{
    for (const struct kernel_lack *lack = kernel_lacks; lack->name; lack++)
        if (is_listed(lack->name, getenv("RINGSIDE_WITHOUT")))
            return KERNEL_TIER_BASIC;
    return object_probe("needs_full_tier", "growing") == 0 ? KERNEL_TIER_FULL : KERNEL_TIER_BASIC;
}
