/* HotSpot's frames, as BPF and the recorder exchange them. */
#pragma once

#include <linux/types.h>

struct rs_jvm {
    __u64 reserved;
};
