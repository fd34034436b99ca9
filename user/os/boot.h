/* What tells this boot's clock, and our PIDs, from those of any other. Any thread. */
#pragma once

#include <stdint.h>

struct boot {
    char id[40];            /* the kernel's random UUID; "" if it cannot be read */
    uint64_t pid_namespace; /* the inode number of ours; 0 if it cannot be read */
};

/* Read at the first call, and kept. */
const struct boot *boot_describe(void);
