/* Where .NET keeps a method's unwind data. All of it is read from the runtime's file. */
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "runtimes/dotnet/dotnet.h"
#include "runtimes/dotnet/method_search.h"

#define DESCRIPTOR_MAGIC "DNCCDAC"
#define DESCRIPTOR_TEXT_OFFSET 16
#define MAX_DESCRIPTOR_SIZE MIB
#define MAX_OFFSET 4096

static const struct method_layout layout_of_8_and_9 = {32, 36};

static bool is_8_or_9(const struct elf_file *file)
{
    static const char stamp[] = "@(#)Version ";
    CLEANUP(elf_data_deinit) struct elf_data data = {0};
    const uint8_t *found = elf_read_section(file, ".data", &data) || !data.size
                               ? NULL
                               : memmem(data.bytes, data.size, stamp, strlen(stamp));
    if (!found)
        return false;
    struct cursor in = cursor_over(found, data.size - (size_t)(found - data.bytes));
    cursor_take(&in, strlen(stamp));
    return cursor_match_literal(&in, "8.0.") || cursor_match_literal(&in, "9.0.");
}

/* What the pointer at this address will be, less the bias. Packed relocations leave it in place. */
static uint64_t relocated(const struct elf_file *file, uint64_t address, uint64_t in_place)
{
    CLEANUP(elf_data_deinit) struct elf_data data = {0};
    if (elf_read_section(file, ".rela.dyn", &data))
        return in_place;
    for (size_t at = 0; at + sizeof(Elf64_Rela) <= data.size; at += sizeof(Elf64_Rela)) {
        Elf64_Rela entry;
        memcpy(&entry, data.bytes + at, sizeof(entry));
        if (entry.r_offset == address)
            return (uint64_t)entry.r_addend;
    }
    return in_place;
}

/* The JSON in which the runtime describes its types to debuggers, or NULL. The caller frees it. */
static char *load_descriptor(const struct elf_file *file)
{
    CLEANUP(elf_exports_deinit) struct elf_exports exports = {0};
    CLEANUP(elf_data_deinit) struct elf_data head = {0};
    CLEANUP(elf_data_deinit) struct elf_data text = {0};
    elf_exports_init(&exports, file);
    uint64_t address = elf_exports_find(&exports, "DotNetRuntimeContractDescriptor");
    if (!address || elf_read_loaded(file, address, DESCRIPTOR_TEXT_OFFSET + 8, &head))
        return NULL;
    struct cursor in = cursor_over(head.bytes, head.size);
    bool has_magic = cursor_match(&in, DESCRIPTOR_MAGIC, sizeof(DESCRIPTOR_MAGIC));
    uint64_t size = cursor_fixed(&in, 8) >> 32;
    uint64_t start = relocated(file, address + DESCRIPTOR_TEXT_OFFSET, cursor_fixed(&in, 8));
    if (!has_magic || in.failed || !size || size > MAX_DESCRIPTOR_SIZE ||
        elf_read_loaded(file, start, size, &text))
        return NULL;
    return strndup((const char *)text.bytes, text.size);
}

/* A field is its offset, or a list that begins with that. */
static bool find_offset(const char *type, const char *field, uint64_t *offset)
{
    const char *at = strstr(type, field);
    if (!at || memchr(type, '}', (size_t)(at - type)))
        return false;
    at += strlen(field);
    at += *at == '[';
    char *end;
    *offset = strtoull(at, &end, 10);
    return end > at && *offset < MAX_OFFSET;
}

static bool find_layout(const struct elf_file *file, struct method_layout *layout)
{
    if (is_8_or_9(file)) {
        *layout = layout_of_8_and_9;
        return true;
    }
    AUTO_FREE char *text = load_descriptor(file);
    const char *type = text ? strstr(text, "\"RealCodeHeader\":") : NULL;
    return type && find_offset(type, "\"NumUnwindInfos\":", &layout->count_offset) &&
           find_offset(type, "\"UnwindInfos\":", &layout->functions_offset);
}

bool dotnet_detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    if (RS_ELF_MACHINE != EM_X86_64)
        error_format(&finding->problem,
                     "Ringside reads .NET's unwind data only on x86-64, so its stacks have only "
                     "native frames");
    else if (!find_layout(&scan->elf, finding->facts))
        error_format(&finding->problem,
                     "this version of .NET is unknown, so its stacks have only native frames; "
                     "Ringside knows .NET 8 to 10");
    return true;
}
