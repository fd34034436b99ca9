#include "runtimes/dotnet/pe_file.h"

#include <errno.h>
#include <unistd.h>

#include "base/array.h"
#include "base/cursor.h"

#define HEADER_POINTER_OFFSET 0x3c
#define MAGIC_64_BIT 0x20b
#define FUNCTIONS_ENTRY_OFFSET 136 /* the exception directory, in the optional header */
#define HEADERS_SIZE 2048
#define PAGE 4096
/* Of an assembly in a single-file program. */
#define BUNDLE_ALIGNMENT 16
/* The compiler for Unix puts the code first, and its address this far after its offset. */
#define CODE_SHIFT 0x10000

static size_t read_some(const struct pe_file *file, uint64_t place, void *out, size_t size)
{
    if (file->process)
        return process_handle_read_some(file->process, place, out, size);
    return (size_t)MAX(pread(file->fd, out, size, (off_t)place), 0);
}

static int parse_headers(struct pe_file *file, struct cursor in)
{
    file->section_count = 0;
    if (!cursor_match_literal(&in, "MZ"))
        return -ENOEXEC;
    cursor_take(&in, HEADER_POINTER_OFFSET - 2);
    cursor_take(&in, cursor_fixed(&in, 4) - HEADER_POINTER_OFFSET - 4);
    bool good = cursor_match_literal(&in, "PE\0\0");
    cursor_take(&in, 2);
    uint64_t section_count = cursor_fixed(&in, 2);
    cursor_take(&in, 12);
    uint64_t optional_size = cursor_fixed(&in, 2);
    cursor_take(&in, 2);

    struct cursor optional = cursor_split(&in, optional_size);
    good &= cursor_fixed(&optional, 2) == MAGIC_64_BIT;
    cursor_take(&optional, FUNCTIONS_ENTRY_OFFSET - 2);
    file->functions = (uint32_t)cursor_fixed(&optional, 4);
    file->function_count = (uint32_t)(cursor_fixed(&optional, 4) / sizeof(struct pe_function));
    for (; file->section_count < MIN(section_count, PE_MAX_SECTIONS); file->section_count++) {
        struct pe_section *section = &file->sections[file->section_count];
        cursor_take(&in, 12);
        section->address = (uint32_t)cursor_fixed(&in, 4);
        section->size = (uint32_t)cursor_fixed(&in, 4);
        section->offset = (uint32_t)cursor_fixed(&in, 4);
        if (file->process)
            section->offset = section->address;
        cursor_take(&in, 16);
    }
    return good && !in.failed && !optional.failed ? 0 : -ENOEXEC;
}

static int open_at(struct pe_file *file, uint64_t start)
{
    uint8_t bytes[HEADERS_SIZE];
    file->start = start;
    return parse_headers(file, cursor_over(bytes, read_some(file, start, bytes, sizeof(bytes))));
}

/* The code follows the headers, so those are in the mapping's first page or in the one before. */
int pe_file_open(struct pe_file *file, int fd, uint64_t mapping_offset, uint64_t offset)
{
    *file = (struct pe_file){.fd = fd};
    if (open_at(file, 0) == 0)
        return 0;
    uint8_t bytes[2 * PAGE + HEADERS_SIZE];
    uint64_t first = mapping_offset - MIN(mapping_offset, PAGE);
    size_t size = read_some(file, first, bytes, sizeof(bytes));
    for (size_t at = 0; at < MIN(size, 2ul * PAGE); at += BUNDLE_ALIGNMENT) {
        file->start = first + at;
        if (parse_headers(file, cursor_over(bytes + at, size - at)) == 0 &&
            pe_file_address(file, offset))
            return 0;
    }
    return -ENOEXEC;
}

int pe_file_open_memory(struct pe_file *file, const struct process_handle *process,
                        uint64_t mapping_start, uint64_t address)
{
    *file = (struct pe_file){.fd = -1, .process = process};
    if (open_at(file, mapping_start - CODE_SHIFT) || !pe_file_address(file, address))
        return -ENOEXEC;
    return 0;
}

uint32_t pe_file_address(const struct pe_file *file, uint64_t place)
{
    uint64_t offset = place - file->start;
    for (const struct pe_section *at = file->sections; at < file->sections + file->section_count;
         at++)
        if (offset - at->offset < at->size)
            return at->address + (uint32_t)(offset - at->offset);
    return 0;
}

bool pe_file_read(const struct pe_file *file, uint64_t address, void *out, size_t size)
{
    for (const struct pe_section *at = file->sections; at < file->sections + file->section_count;
         at++)
        if (address - at->address < at->size)
            return read_some(file, file->start + address - at->address + at->offset, out, size) ==
                   size;
    return false;
}

bool pe_file_find_function(const struct pe_file *file, uint32_t address,
                           struct pe_function *function)
{
    for (uint64_t low = 0, high = file->function_count; low < high;) {
        uint64_t middle = (low + high) / 2;
        if (!pe_file_read(file, file->functions + middle * sizeof(*function), function,
                          sizeof(*function)))
            return false;
        if (address < function->start)
            high = middle;
        else if (address >= function->end)
            low = middle + 1;
        else
            return true;
    }
    return false;
}
