/*
 * The table of functions of a 64-bit PE image, as .NET's precompiled assemblies are. The image is a
 * whole file, a part of a single-file program, or memory that the runtime has unpacked it into.
 * It holds no memory itself. Addresses count from the image's start. Any thread that may wait.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "os/process_handle.h"

#define PE_MAX_SECTIONS 16

struct pe_function {
    uint32_t start;
    uint32_t end;
    uint32_t unwind;
};

struct pe_file {
    int fd;                               /* borrowed, as is `process` */
    const struct process_handle *process; /* NULL unless the image is in its memory */
    uint64_t start;                       /* in the file or the memory */
    uint32_t functions;
    uint32_t function_count;
    size_t section_count;
    struct pe_section {
        uint32_t address;
        uint32_t size;
        uint32_t offset;
    } sections[PE_MAX_SECTIONS];
};

/*
 * Each finds the image of a place that is in the mapping which starts there. Returns -ENOEXEC if
 * there is none.
 */
int pe_file_open(struct pe_file *file, int fd, uint64_t mapping_offset, uint64_t offset);
int pe_file_open_memory(struct pe_file *file, const struct process_handle *process,
                        uint64_t mapping_start, uint64_t address);

/* The address of an offset in the file, or of an address in the memory; or 0. */
uint32_t pe_file_address(const struct pe_file *file, uint64_t place);
bool pe_file_read(const struct pe_file *file, uint64_t address, void *out, size_t size);
bool pe_file_find_function(const struct pe_file *file, uint32_t address,
                           struct pe_function *function);
