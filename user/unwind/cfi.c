/* Finds a file's unwind data and lists the functions that it covers. */
#include "unwind/cfi.h"

#include <errno.h>

#include "base/cleanup.h"
#include "elf/plt.h"
#include "unwind/entry.h"
#include "unwind/go.h"
#include "unwind/stubs.h"

/* For a file without section headers. The terminating entry ends the scan. */
static void read_eh_frame_by_segment(const struct elf_file *file, struct elf_data *eh_frame)
{
    GElf_Phdr segment;
    CLEANUP(elf_data_deinit) struct elf_data header = {0};
    if (!elf_find_segment(file, PT_GNU_EH_FRAME, &segment) ||
        elf_read_loaded(file, segment.p_vaddr, 16, &header))
        return;
    struct cursor in = cursor_over(header.bytes, header.size);
    uint8_t version = cursor_byte(&in);
    uint8_t encoding = cursor_byte(&in);
    cursor_take(&in, 2);
    uint64_t address = cfi_read_pointer(&in, encoding, &header);
    if (version == 1 && !in.failed)
        elf_read_loaded(file, address, UINT64_MAX, eh_frame);
}

static void read_debug_frame(const struct elf_file *file, const struct elf_origin *origin,
                             struct elf_data *debug_frame)
{
    if (elf_read_section(file, ".debug_frame", debug_frame) != -ENOENT)
        return;
    AUTO_CLOSE int fd = elf_open_debug_file(file, origin);
    CLEANUP(elf_file_close) struct elf_file debug = {0};
    if (fd >= 0 && elf_file_open(&debug, fd) == 0)
        elf_read_section(&debug, ".debug_frame", debug_frame);
}

static int compare_functions(const void *left, const void *right)
{
    const struct cfi_function *a = left;
    const struct cfi_function *b = right;
    return a->start != b->start ? COMPARE(a->start, b->start) : COMPARE(a->source, b->source);
}

int cfi_index(struct cfi *cfi)
{
    for (enum cfi_source source = 0; source < CFI_PLT_STUB; source++) {
        struct cfi_entry entry = {0};
        for (uint64_t next = 0; source != CFI_GO;) {
            uint64_t offset = next;
            enum cfi_entry_result result =
                cfi_parse_entry(&cfi->sections[source], source, &next, &entry);
            if (result == CFI_ENTRY_END)
                break;
            struct cfi_function function = {entry.start, (uint32_t)entry.size, source,
                                            (uint32_t)offset};
            if (result == CFI_ENTRY_FUNCTION && array_push(&cfi->functions, function))
                return -ENOMEM;
        }
    }

    array_sort(&cfi->functions, compare_functions);
    size_t kept = 0;
    array_for_each(function, &cfi->functions) {
        struct cfi_function *last = kept ? &cfi->functions.items[kept - 1] : NULL;
        if (last && function->start - last->start < last->size) {
            if (function->start == last->start || function->source > last->source)
                continue;
            /* As in the C runtime's search, the later start wins; so a wrong size does no more. */
            last->size = (uint32_t)(function->start - last->start);
        }
        cfi->functions.items[kept++] = *function;
    }
    cfi->functions.count = kept;
    return 0;
}

int cfi_init(struct cfi *cfi, const struct elf_origin *origin)
{
    *cfi = (struct cfi){0};
    CLEANUP(elf_file_close) struct elf_file file = {0};
    int status = elf_file_open(&file, origin->fd);
    if (status || !(elf_file_is_native(&file) || elf_file_is_compat(&file)))
        return status;
    cfi->is_compat = elf_file_is_compat(&file);
    if (elf_read_section(&file, ".eh_frame", &cfi->sections[CFI_EH_FRAME]))
        read_eh_frame_by_segment(&file, &cfi->sections[CFI_EH_FRAME]);
    status = cfi_add_go(cfi, &file);
    status = status ? status : cfi_add_vdso(cfi, &file);
    if (status)
        return status;
    /* Even with an .eh_frame: the C runtime's start files bring one to every program. */
    read_debug_frame(&file, origin, &cfi->sections[CFI_DEBUG_FRAME]);

    CLEANUP(plt_deinit) struct plt plt = {0};
    status = plt_init(&plt, &file);
    array_for_each(piece, &plt.pieces) {
        struct cfi_function stub = {piece->start, (uint32_t)(piece->end - piece->start),
                                    CFI_PLT_STUB, piece->depth};
        if (status == 0 && piece->start < piece->end)
            status = array_push(&cfi->functions, stub);
    }
    return status ? status : cfi_index(cfi);
}

void cfi_deinit(struct cfi *cfi)
{
    for (size_t i = 0; i < COUNT_OF(cfi->sections); i++)
        elf_data_deinit(&cfi->sections[i]);
    array_free(&cfi->functions);
}

size_t cfi_bytes(const struct cfi *cfi)
{
    return cfi->sections[CFI_EH_FRAME].size + cfi->sections[CFI_DEBUG_FRAME].size +
           cfi->sections[CFI_GO].size + array_bytes(&cfi->functions);
}

const struct cfi_function *cfi_find_function(const struct cfi *cfi, uint64_t address)
{
    size_t rank = array_rank(&cfi->functions, address);
    const struct cfi_function *function = rank ? &cfi->functions.items[rank - 1] : NULL;
    return function && address - function->start < function->size ? function : NULL;
}

bool cfi_function_starts_between(const struct cfi *cfi, uint64_t after, uint64_t up_to)
{
    size_t rank = array_rank(&cfi->functions, up_to);
    return rank && cfi->functions.items[rank - 1].start > after;
}
