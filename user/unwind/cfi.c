/* The list of the functions that unwind data covers. */
#include "unwind/cfi.h"

#include <errno.h>

#include "base/trim.h"
#include "unwind/entry.h"

static int compare_functions(const void *left, const void *right)
{
    const struct cfi_function *a = left;
    const struct cfi_function *b = right;
    if (a->start != b->start)
        return COMPARE(a->start, b->start);
    return a->source != b->source ? COMPARE(a->source, b->source) : COMPARE(a->entry, b->entry);
}

int cfi_index(struct cfi *cfi)
{
    for (enum cfi_source source = 0; source < CFI_PLT_STUB; source++) {
        struct cfi_entry entry = {0};
        for (uint64_t next = 0; source != CFI_EXTRA;) {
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
    cfi->range = ALL_ADDRESSES;
    cfi_sort(cfi);
    return 0;
}

void cfi_sort(struct cfi *cfi)
{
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
    array_trim(&cfi->functions);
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
           cfi->sections[CFI_EXTRA].size + array_bytes(&cfi->functions);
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
