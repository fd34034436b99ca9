/* PHP's frames, as BPF and the recorder exchange them. */
#pragma once

#include <linux/types.h>

struct rs_php {
    __u64 reserved;
};
