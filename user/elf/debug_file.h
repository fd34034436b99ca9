/* Finds the symbols and unwind data that were split off an ELF file. No state. */
#pragma once

#include "elf/elf_file.h"

/* Where a file came from. All borrowed. */
struct elf_origin {
    int fd;
    int root; /* the process's root folder, or -1 if that is ours */
    const char *path;
};

/*
 * Looks by build id, then by .gnu_debuglink, in the process's root and then in ours. Only a file
 * with the right build id or checksum is taken. Returns a descriptor.
 */
int elf_open_debug_file(const struct elf_file *file, const struct elf_origin *origin);

/* Unpacks MiniDebugInfo (.gnu_debugdata). Returns a descriptor. */
int elf_open_mini_debug_info(const struct elf_file *file);
