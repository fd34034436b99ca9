/* The settings and maps that all programs share. The loader sizes the maps. */
#pragma once

#include "abi/shared.h"
#include "core/atomics.h"
#include "core/kernel.h"

#define TEXT(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

SEC(RS_SETTINGS_SECTION)
const volatile struct rs_settings settings = {
    .compiler = VERSION_TEXT(__clang_major__, __clang_minor__, __clang_patchlevel__)};

/* The only variable, since the recorder takes all of .bss for this struct. */
struct rs_shared shared;

#define ARRAY_MAP(name, value_type, flags) \
    struct {                               \
        __uint(type, BPF_MAP_TYPE_ARRAY);  \
        __uint(map_flags, flags);          \
        __type(key, __u32);                \
        __type(value, value_type);         \
    } name SEC(".maps")

#define HASH_MAP(name, key_type, value_type) \
    struct {                                 \
        __uint(type, BPF_MAP_TYPE_HASH);     \
        __type(key, key_type);               \
        __type(value, value_type);           \
    } name SEC(".maps")

ARRAY_MAP(cpus, struct rs_cpu, BPF_F_MMAPABLE);
HASH_MAP(processes, __u32, struct rs_process); /* by PID in the recorder's namespace */

static __always_inline struct rs_cpu *this_cpu(void)
{
    __u32 number = bpf_get_smp_processor_id();
    return bpf_map_lookup_elem(&cpus, &number);
}
