#include "os/leftovers.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The calls are bare, since a sanitizer's versions take locks. */

static int open_own(int procfs, const char *path)
{
    return (int)syscall(SYS_openat, procfs, path, O_RDONLY | O_CLOEXEC);
}

enum closing_turn {
    CLOSE_FIRST, /* its close asks no file system */
    CLOSE_LAST,  /* a file of our own */
    CLOSE_NEVER,
};

static enum closing_turn turn_of(int fd)
{
    long flags = syscall(SYS_fcntl, fd, F_GETFL);
    struct statx status = {0};
    if (flags < 0 || flags & O_PATH)
        return CLOSE_NEVER;
    /* BPF and perf descriptors have no type. */
    if (syscall(SYS_statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 &&
        !S_ISREG(status.stx_mode))
        return CLOSE_FIRST;
    if ((flags & O_ACCMODE) != O_RDONLY)
        return CLOSE_LAST;
    /* Only files in memory have seals. */
    return syscall(SYS_fcntl, fd, F_GET_SEALS) >= 0 ? CLOSE_FIRST : CLOSE_NEVER;
}

static void close_descriptors(int procfs, enum closing_turn turn)
{
    int folder = open_own(procfs, "self/fd");
    _Alignas(struct dirent64) char entries[4096];
    for (long size; (size = syscall(SYS_getdents64, folder, entries, sizeof(entries))) > 0;) {
        for (long at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            at += entry->d_reclen;
            int fd = (int)strtoul(entry->d_name, NULL, 10);
            if (*entry->d_name != '.' && fd != folder && fd != procfs && turn_of(fd) == turn)
                syscall(SYS_close, fd);
        }
    }
    syscall(SYS_close, folder);
}

/* `line` is the start of one in a maps file. A thread that still runs must find memory there. */
static void replace_if_shared(const char *line)
{
    char *rest;
    unsigned long start = strtoul(line, &rest, 16);
    unsigned long end = strtoul(rest + 1, &rest, 16);
    if (rest[4] == 's')
        syscall(SYS_mmap, start, end - start, PROT_READ | PROT_WRITE,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0L);
}

static void replace_shared_mappings(int procfs)
{
    int maps = open_own(procfs, "self/maps");
    char block[4096];
    char line[48] = {0};
    size_t length = 0;
    for (long size; (size = syscall(SYS_read, maps, block, sizeof(block))) > 0;) {
        for (long i = 0; i < size; i++) {
            if (block[i] == '\n') {
                replace_if_shared(line);
                length = 0;
            } else if (length < sizeof(line) - 1) {
                line[length++] = block[i];
            }
        }
    }
    syscall(SYS_close, maps);
}

void leftovers_release(int procfs)
{
    /* Makes room for the listings, should the table be full. */
    if (procfs != STDIN_FILENO && turn_of(STDIN_FILENO) == CLOSE_FIRST)
        syscall(SYS_close, STDIN_FILENO);
    close_descriptors(procfs, CLOSE_FIRST);
    replace_shared_mappings(procfs);
    close_descriptors(procfs, CLOSE_LAST);
}
