/*
 * Which of a process's cgroups stands for it, and which names in a cgroup's path are containers'.
 * BPF judges a move and the recorder judges /proc, and both must come to the same path. So they
 * share this source, which reads only through the function that the including file defines.
 */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#include "abi/capture.h"

static inline void cgroup_name_read(void *to, __u32 size, const char *from);

static inline __attribute__((always_inline)) bool
cgroup_name_has_before(const char *name, __u64 end, const char *word, __u32 length)
{
    __u64 found = 0;
    __u64 wanted = 0;
    if (end < length)
        return false;
    __builtin_memcpy(&wanted, word, length);
    cgroup_name_read(&found, length, name + end - length);
    return found == wanted;
}

static inline __attribute__((always_inline)) bool cgroup_name_is_digit(char letter)
{
    return (__u8)(letter - '0') < 10 || (__u8)(letter - 'a') < 6;
}

/*
 * Returns where the container's id starts in one name of a path, or -1. Every runtime ends the name
 * with the id, to which systemd adds `.scope`: `ID`, `libpod-ID`, `docker-ID.scope`. Other units
 * have an id in their names but are outside the container: a Podman pod's `.slice`, a health
 * check's `.service`, a `.mount`, and the scope of conmon, which watches the container.
 */
static inline __attribute__((always_inline)) int cgroup_name_find_id(const char *name, __u64 length)
{
    if (cgroup_name_has_before(name, length, ".scope", sizeof(".scope") - 1))
        length -= sizeof(".scope") - 1;
    if (length < RS_CONTAINER_ID_LENGTH)
        return -1;
    __u64 start = length - RS_CONTAINER_ID_LENGTH;
    if (cgroup_name_has_before(name, start, "conmon-", sizeof("conmon-") - 1))
        return -1;
    char before = 0;
    if (start)
        cgroup_name_read(&before, 1, name + start - 1);
    if (cgroup_name_is_digit(before))
        return -1;
    char id[RS_CONTAINER_ID_LENGTH];
    cgroup_name_read(id, sizeof(id), name + start);
    for (int i = 0; i < RS_CONTAINER_ID_LENGTH; i++)
        if (!cgroup_name_is_digit(id[i]))
            return -1;
    return (int)start;
}

/*
 * The path of the highest rank stands for the process. A runtime may leave it in the runtime's own
 * cgroup in some hierarchies, v2 among them, so what counts first is how many containers deep a
 * path goes. Next comes v2 (hierarchy 0), unless it is at the root, whose `length` is 0. The low
 * 16 bits are the hierarchy.
 */
static inline __u64 cgroup_rank(__u16 containers, __u16 length, __u16 hierarchy)
{
    __u64 is_v2 = length && !hierarchy;
    return (__u64)containers << 48 | is_v2 << 32 | (__u64)length << 16 | hierarchy;
}
