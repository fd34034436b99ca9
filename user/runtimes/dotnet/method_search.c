#include "runtimes/dotnet/method_search.h"

#include <errno.h>
#include <string.h>

#include "runtimes/dotnet/pe_file.h"

#define PAGE 4096
/* The reads of one header, and of every page. */
#define MAX_READS_UNCHECKED (7 + METHOD_MAX_SIZE / PAGE)
#define MAX_FUNCLETS 1024

struct memory_search {
    struct method_search *search;
    const struct process_handle *process;
};

static bool read_counted(struct memory_search *memory, uint64_t address, void *out, size_t size)
{
    memory->search->reads++;
    return process_handle_read(memory->process, address, out, size);
}

static bool read_unwind(struct memory_search *memory, uint64_t address,
                        struct dotnet_method *function)
{
    return read_counted(memory, address, function->unwind, WINDOWS_UNWIND_HEADER) &&
           windows_unwind_size(function->unwind) &&
           read_counted(memory, address, function->unwind, windows_unwind_size(function->unwind));
}

/*
 * Whether `header` is that of a method at `code`. If so, sets `found` if that covers the address.
 */
static bool try_header(struct memory_search *memory, uint64_t header, uint64_t code,
                       uint64_t address, struct dotnet_method *found)
{
    struct pe_function parts[MAX_FUNCLETS];
    uint32_t count;
    if (!read_counted(memory, header + memory->search->layout.count_offset, &count,
                      sizeof(count)) ||
        count == 0 || count > MAX_FUNCLETS ||
        !read_counted(memory, header + memory->search->layout.functions_offset, parts,
                      count * sizeof(*parts)))
        return false;
    /* The parts follow each other, and their unwind data comes just after the last. */
    uint64_t base = code - parts[0].start;
    uint32_t end = parts[count - 1].end;
    for (size_t i = 0; i < count; i++)
        if (parts[i].start >= parts[i].end || (i && parts[i].start < parts[i - 1].end) ||
            parts[i].unwind < end || parts[i].unwind - end > METHOD_MAX_SIZE)
            return false;
    size_t part = 0;
    while (part + 1 < count && address - base >= parts[part].end)
        part++;
    struct dotnet_method function = {.start = base + parts[part].start,
                                     .size = parts[part].end - parts[part].start};
    if (base % 8 || !read_unwind(memory, base + parts[part].unwind, &function))
        return false;
    if (address - function.start >= function.size)
        return true;
    memory->search->reads++;
    process_handle_read_some(memory->process, function.start, function.opening,
                             sizeof(function.opening));
    *found = function;
    return true;
}

static struct dotnet_method stub_at(uint64_t address)
{
    return (struct dotnet_method){.start = address, .size = 1, .is_stub = true};
}

/* `place` is the searched address as pe_file_address takes it. */
static int search_image(struct method_search *search, const struct pe_file *file, uint64_t place)
{
    struct dotnet_method *found = &search->found;
    *found = stub_at(search->address);
    uint32_t own = pe_file_address(file, place);
    struct pe_function function;
    if (!pe_file_find_function(file, own, &function))
        return own ? 0 : -EIO;
    *found = (struct dotnet_method){.start = search->address - (own - function.start),
                                    .size = function.end - function.start,
                                    .is_precompiled = true};
    if (!pe_file_read(file, function.unwind, found->unwind, WINDOWS_UNWIND_HEADER))
        return -EIO;
    size_t size = windows_unwind_size(found->unwind);
    if (size == 0)
        return -EIO;
    return pe_file_read(file, function.unwind, found->unwind, size) ? 0 : -EIO;
}

int method_search_file(struct method_search *search, int fd)
{
    struct pe_file file;
    uint64_t offset = search->address - search->bias;
    if (pe_file_open(&file, fd, search->mapping_start - search->bias, offset))
        return -ENOEXEC;
    return search_image(search, &file, offset);
}

/* The word before a method points to its header. */
static int search_compiled(struct method_search *search, const struct process_handle *process)
{
    struct memory_search memory = {search, process};
    uint64_t address = search->address;
    struct dotnet_method *found = &search->found;
    *found = stub_at(address);
    for (uint64_t end = address & -4ull; address - end < METHOD_MAX_SIZE;) {
        uint8_t bytes[PAGE + 8];
        uint64_t start = (end - 8) & -(uint64_t)PAGE;
        if (start < search->lowest || start > address)
            break;
        if (!read_counted(&memory, start, bytes, end - start))
            break;
        for (; end >= start + 8; end -= 4) {
            uint64_t word;
            memcpy(&word, bytes + (end - 8 - start), sizeof(word));
            if (word >> 47 || word >> 32 == 0 || word % 8)
                continue;
            found->is_unknown = search->reads >= METHOD_READS_A_FRAME - MAX_READS_UNCHECKED;
            if (found->is_unknown)
                return 0;
            if (try_header(&memory, word, end, address, found))
                return 0;
        }
    }
    return process_handle_is_alive(process) ? 0 : -EIO;
}

int method_search_memory(struct method_search *search, const struct process_handle *process)
{
    struct pe_file file;
    if (pe_file_open_memory(&file, process, search->mapping_start, search->address))
        return search_compiled(search, process);
    return search_image(search, &file, search->address);
}
