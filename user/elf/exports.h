/*
 * The symbols that a native ELF file exports, or has in its full table, by name. Each search
 * streams the file's tables, so the descriptor must stay open. Any thread may search.
 */
#pragma once

#include "elf/elf_file.h"

struct elf_exports {
    int fd; /* borrowed */
    struct elf_span symbols;
    struct elf_span names;
    struct elf_span relocations; /* empty for the full table */
};

/* The file's own addresses. Zeroed if there is no such symbol. */
struct elf_export {
    uint64_t address;
    uint64_t size;
    uint64_t number; /* in the table */
};

/*
 * How the loader binds an exported variable. A program that uses a library's variable gets a copy
 * of it at start-up, and the library then uses that copy too, by way of its slot.
 */
struct elf_binding {
    bool is_copy;  /* this file is such a program */
    uint64_t slot; /* where the loader puts the address that this file's code uses; or 0 */
};

/* A file whose tables cannot be read exports nothing. */
void elf_exports_init(struct elf_exports *exports, const struct elf_file *file);
/* Takes .symtab instead, which also has hidden and static symbols unless the file is stripped. */
void elf_exports_init_full(struct elf_exports *exports, const struct elf_file *file);
void elf_exports_deinit(struct elf_exports *exports);

/* The file's own address, or 0. */
uint64_t elf_exports_find(const struct elf_exports *exports, const char *name);
struct elf_export elf_exports_look_up(const struct elf_exports *exports, const char *name);
struct elf_binding elf_exports_binding(const struct elf_exports *exports, struct elf_export symbol);

/*
 * One bit for each of up to 64 names that ends a string in the span. A name is NULL, or has at
 * least two bytes.
 */
uint64_t elf_strings_mention(int fd, const struct elf_span *span, const char *const *names,
                             size_t count);

/* One bit for each name that the file may define or import, from one pass over its strings. */
static inline uint64_t elf_exports_mention(const struct elf_exports *exports,
                                           const char *const *names, size_t count)
{
    return elf_strings_mention(exports->fd, &exports->names, names, count);
}
