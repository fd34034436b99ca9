#include "runtimes/dotnet/pe_file.h"

#include <errno.h>
#include <unistd.h>

#include "base/array.h"
#include "base/cursor.h"

#define HEADER_POINTER_OFFSET 0x3c
#define MAGIC_64_BIT 0x20b
#define FUNCTIONS_ENTRY_OFFSET 136 /* the exception directory, in the optional header */

int pe_file_open(struct pe_file *file, int fd)
{
    *file = (struct pe_file){.fd = fd};
    uint8_t bytes[2048];
    ssize_t got = pread(fd, bytes, sizeof(bytes), 0);
    struct cursor in = cursor_over(bytes, (size_t)MAX(got, 0));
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
        cursor_take(&in, 16);
    }
    return good && !in.failed && !optional.failed ? 0 : -ENOEXEC;
}

uint32_t pe_file_address(const struct pe_file *file, uint64_t offset)
{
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
            return pread(file->fd, out, size, (off_t)(address - at->address + at->offset)) ==
                   (ssize_t)size;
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
