/* Reads the descriptions of types that every Go program has, even a stripped one. No state. */
#pragma once

#include "elf/elf_file.h"

struct go_types {
    const struct elf_file *file; /* borrowed */
    unsigned version;            /* the N of Go 1.N */
};

/* A member of a struct that is wanted, and where to put what is found. */
struct go_member {
    const char *name;
    uint16_t *offset;
    uint64_t *type; /* may be NULL */
};

/*
 * Types are given by their addresses in the file. The last of `members` has no name. Returns the
 * struct's size, or 0 if the type is no struct that has them all.
 */
uint16_t go_types_read_struct(const struct go_types *types, uint64_t address,
                              const struct go_member *members);
/* 0 if the type is no pointer. */
uint64_t go_types_pointee(const struct go_types *types, uint64_t address);
