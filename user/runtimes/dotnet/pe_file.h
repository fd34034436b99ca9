/*
 * The table of functions of a 64-bit PE file, as .NET's precompiled assemblies are. It is read with
 * pread, and holds no memory. Addresses count from the image's start. Any thread.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PE_MAX_SECTIONS 16

struct pe_function {
    uint32_t start;
    uint32_t end;
    uint32_t unwind;
};

struct pe_file {
    int fd; /* borrowed */
    uint32_t functions;
    uint32_t function_count;
    size_t section_count;
    struct pe_section {
        uint32_t address;
        uint32_t size;
        uint32_t offset;
    } sections[PE_MAX_SECTIONS];
};

/* Returns -ENOEXEC if it is something else. */
int pe_file_open(struct pe_file *file, int fd);

/* The address of an offset in the file, or 0. */
uint32_t pe_file_address(const struct pe_file *file, uint64_t offset);
bool pe_file_read(const struct pe_file *file, uint64_t address, void *out, size_t size);
bool pe_file_find_function(const struct pe_file *file, uint32_t address,
                           struct pe_function *function);
