#include "runtimes/managed.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "elf/pe_file.h"
#include "os/file.h"

#define PAGE 4096
#define MAX_METHOD_SIZE (256 * KIB)
/* Those of one header, and of every page. */
#define MAX_READS_UNCHECKED (6 + MAX_METHOD_SIZE / PAGE)
#define MAX_FUNCLETS 1024
#define MAX_KEPT 16384

void managed_forget(struct managed *managed)
{
    array_free(&managed->functions);
}

static bool read_counted(struct managed *managed, uint64_t address, void *out, size_t size)
{
    managed->reads++;
    return subject_read(managed->subject, address, out, size);
}

static bool read_unwind(struct managed *managed, uint64_t address,
                        struct managed_function *function)
{
    return read_counted(managed, address, function->unwind, WINDOWS_UNWIND_HEADER) &&
           windows_unwind_size(function->unwind) &&
           read_counted(managed, address, function->unwind, windows_unwind_size(function->unwind));
}

/*
 * Whether `header` is that of a method at `code`. If so, sets `found` if that covers the address.
 */
static bool try_header(struct managed *managed, uint64_t header, uint64_t code, uint64_t address,
                       struct managed_function *found)
{
    struct pe_function parts[MAX_FUNCLETS];
    uint32_t count;
    if (!read_counted(managed, header + managed->layout.count_offset, &count, sizeof(count)) ||
        count == 0 || count > MAX_FUNCLETS ||
        !read_counted(managed, header + managed->layout.functions_offset, parts,
                      count * sizeof(*parts)))
        return false;
    /* The parts follow each other, and their unwind data comes just after the last. */
    uint64_t base = code - parts[0].start;
    uint32_t end = parts[count - 1].end;
    for (size_t i = 0; i < count; i++)
        if (parts[i].start >= parts[i].end || (i && parts[i].start < parts[i - 1].end) ||
            parts[i].unwind < end || parts[i].unwind - end > MAX_METHOD_SIZE)
            return false;
    size_t part = 0;
    while (part + 1 < count && address - base >= parts[part].end)
        part++;
    struct managed_function function = {.start = base + parts[part].start,
                                        .size = parts[part].end - parts[part].start};
    if (base % 8 || !read_unwind(managed, base + parts[part].unwind, &function))
        return false;
    if (address - function.start < function.size)
        *found = function;
    return true;
}

/* The word before a method points to its header. Returns false if it cannot be searched now. */
static bool search_jit_code(struct managed *managed, const struct process *process,
                            uint64_t address, struct managed_function *found)
{
    if (managed->reads + MANAGED_READS_A_FRAME > MANAGED_READS_A_SAMPLE)
        return false;
    unsigned limit = managed->reads + MANAGED_READS_A_FRAME - MAX_READS_UNCHECKED;
    for (uint64_t end = address & -4ull; address - end < MAX_METHOD_SIZE;) {
        uint8_t bytes[PAGE + 8];
        uint64_t start = (end - 8) & -(uint64_t)PAGE;
        if (!process_find_mapping(process, start))
            break;
        if (!read_counted(managed, start, bytes, end - start))
            return subject_is_alive(managed->subject);
        for (; end >= start + 8; end -= 4) {
            uint64_t word;
            memcpy(&word, bytes + (end - 8 - start), sizeof(word));
            if (word >> 47 || word >> 32 == 0 || word % 8)
                continue;
            found->is_unknown = managed->reads >= limit;
            if (found->is_unknown || try_header(managed, word, end, address, found))
                return true;
        }
    }
    return subject_is_alive(managed->subject);
}

static bool search_file(struct pe_file *file, const struct mapping *mapping, uint64_t address,
                        struct managed_function *found)
{
    uint32_t own = pe_file_address(file, address - mapping->bias);
    struct pe_function function;
    if (!pe_file_find_function(file, own, &function))
        return own != 0;
    *found = (struct managed_function){.start = address - (own - function.start),
                                       .size = function.end - function.start,
                                       .is_precompiled = true};
    return pe_file_read(file, function.unwind, found->unwind, WINDOWS_UNWIND_HEADER) &&
           windows_unwind_size(found->unwind) &&
           pe_file_read(file, function.unwind, found->unwind, windows_unwind_size(found->unwind));
}

const struct managed_function *managed_find(struct managed *managed, const struct process *process,
                                            const struct mapping *mapping, uint64_t address)
{
    size_t rank = array_rank(&managed->functions, address);
    const struct managed_function *before = rank ? &managed->functions.items[rank - 1] : NULL;
    if (before && address - before->start < before->size)
        return before;

    struct managed_function found = {.start = address, .size = 1, .is_stub = true};
    struct pe_file file;
    if (pe_file_open(&file, mapping->module->fd) == 0
            ? !search_file(&file, mapping, address, &found)
            : !search_jit_code(managed, process, address, &found))
        return NULL;
    /* What it overlaps is outdated, and so may others be. */
    if (managed->functions.count >= MAX_KEPT ||
        (before && before->start + before->size > found.start) ||
        (rank < managed->functions.count &&
         managed->functions.items[rank].start < found.start + found.size))
        rank = managed->functions.count = 0;
    if (array_reserve(&managed->functions, 1))
        return NULL;
    struct managed_function *place = &managed->functions.items[rank];
    memmove(place + 1, place, (managed->functions.count++ - rank) * sizeof(*place));
    *place = found;
    return place;
}

bool managed_find_row(struct managed *managed, const struct process *process,
                      const struct mapping *mapping, uint64_t pc, bool interrupted,
                      struct cfi_row *row)
{
    const struct managed_function *function =
        managed_find(managed, process, mapping, pc - !interrupted);
    if (!function || function->is_unknown || (function->is_stub && !interrupted))
        return false;
    /* Stubs have no frame, and call nothing. */
    static const uint8_t frameless[WINDOWS_UNWIND_HEADER] = {1};
    struct windows_place place = {.unwind = function->is_stub ? frameless : function->unwind,
                                  .offset = pc - function->start,
                                  .function_size = function->size};
    uint8_t code[WINDOWS_MAX_EPILOGUE];
    size_t size = MIN(sizeof(code), function->size - place.offset);
    /* The file, which the JIT's code also has, outlasts the process. */
    if (interrupted && !function->is_stub) {
        if (file_read_at(mapping->module->fd, code, size, pc - mapping->bias) &&
            !subject_read(managed->subject, pc, code, size))
            return false;
        place.code = cursor_over(code, size);
    }
    return windows_find_row(&place, row);
}
