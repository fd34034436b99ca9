/* Finds the symbols and unwind data that were split off an ELF file. No state. */
#pragma once

#include <sys/stat.h>

#include "elf/extra_table.h"

/* Where a file came from, and what to look for in it. All borrowed. */
struct elf_origin {
    int fd;
    int root; /* the process's root folder, or -1 if that is ours */
    const char *path;
    extra_format_list *formats;
};

/*
 * Looks by build id, then by .gnu_debuglink, in the process's root and then in ours. Only a file
 * with the right build id or checksum is taken. Returns a descriptor.
 */
int elf_open_debug_file(const struct elf_file *file, const struct elf_origin *origin);

/* Unpacks MiniDebugInfo (.gnu_debugdata). Returns a descriptor. */
int elf_open_mini_debug_info(const struct elf_file *file);

/* A debug file, or an unnamed file of unpacked data, that is kept open for later reads. */
struct kept_file {
    int fd; /* -1 if there is none */
    bool in_memory;
    struct stat status;
};

#define NO_KEPT_FILE ((struct kept_file){.fd = -1})

/* Takes over the descriptor, which may be an error instead. */
struct kept_file kept_file_make(int descriptor, bool in_memory);
void kept_file_close(struct kept_file *file);
/* Whether it has been written to since it was opened. Call after reading. */
bool kept_file_has_changed(const struct kept_file *file);

static inline size_t kept_file_bytes(const struct kept_file *file)
{
    return file->fd >= 0 && file->in_memory ? (size_t)file->status.st_size : 0;
}
