/*
 * The symbols that a native ELF file exports, by name. Each search streams the file's tables, so
 * the descriptor must stay open. Any thread may search.
 */
#pragma once

#include "elf/elf_file.h"

struct elf_exports {
    int fd; /* borrowed */
    struct elf_span symbols;
    struct elf_span names;
};

/* A file whose tables cannot be read exports nothing. */
void elf_exports_init(struct elf_exports *exports, const struct elf_file *file);
void elf_exports_deinit(struct elf_exports *exports);

/* The file's own address, or 0. */
uint64_t elf_exports_find(const struct elf_exports *exports, const char *name);
