/*
 * HotSpot exports tables that describe its own structures, for debuggers. They lead to its flags.
 */
#include <errno.h>

#include "base/cursor.h"
#include "runtimes/jvm/jvm.h"

#define MAX_ENTRIES 8192
#define MAX_STRIDE 128

enum export {
    FIELDS,
    FIELD_STRIDE,
    FIELD_TYPE,
    FIELD_NAME,
    FIELD_OFFSET,
    FIELD_ADDRESS,
    TYPES,
    TYPE_STRIDE,
    TYPE_NAME,
    TYPE_SIZE,
    EXPORT_COUNT,
};

struct entry {
    uint8_t bytes[MAX_STRIDE];
    size_t size;
};

struct name {
    char text[32];
};

static bool read_entry(const struct process_handle *process, uint64_t table, uint64_t stride,
                       size_t index, struct entry *entry)
{
    entry->size = stride;
    return index < MAX_ENTRIES && stride <= MAX_STRIDE &&
           process_handle_read(process, table + index * stride, entry->bytes, stride);
}

static uint64_t member(const struct entry *entry, uint64_t offset)
{
    struct cursor in = cursor_over(entry->bytes, entry->size);
    cursor_take(&in, offset);
    return cursor_fixed(&in, 8);
}

static struct name name_at(const struct process_handle *process, uint64_t address)
{
    struct name name = {""};
    process_handle_read(process, address, name.text, sizeof(name.text) - 1);
    return name;
}

struct flag_table {
    uint64_t address;
    uint64_t count;
    uint64_t stride;
    uint64_t name;
    uint64_t value;
};

static struct flag_table find_table(const struct process_handle *process, const uint64_t *value)
{
    struct flag_table table = {.name = MAX_STRIDE, .value = MAX_STRIDE};
    struct entry entry;
    for (size_t i = 0; read_entry(process, value[FIELDS], value[FIELD_STRIDE], i, &entry) &&
                       member(&entry, value[FIELD_TYPE]);
         i++) {
        if (strcmp(name_at(process, member(&entry, value[FIELD_TYPE])).text, "JVMFlag") != 0)
            continue;
        struct name name = name_at(process, member(&entry, value[FIELD_NAME]));
        if (strcmp(name.text, "flags") == 0)
            table.address = process_handle_word(process, member(&entry, value[FIELD_ADDRESS]));
        else if (strcmp(name.text, "numFlags") == 0)
            table.count = process_handle_word(process, member(&entry, value[FIELD_ADDRESS]));
        else if (strcmp(name.text, "_name") == 0)
            table.name = member(&entry, value[FIELD_OFFSET]);
        else if (strcmp(name.text, "_addr") == 0)
            table.value = member(&entry, value[FIELD_OFFSET]);
    }
    for (size_t i = 0;
         !table.stride && read_entry(process, value[TYPES], value[TYPE_STRIDE], i, &entry) &&
         member(&entry, value[TYPE_NAME]);
         i++)
        if (strcmp(name_at(process, member(&entry, value[TYPE_NAME])).text, "JVMFlag") == 0)
            table.stride = member(&entry, value[TYPE_SIZE]);
    return table;
}

_Static_assert(EXPORT_COUNT == JVM_EXPORTS, "the facts hold each export");

bool jvm_detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    static const char *const exports[EXPORT_COUNT] = {
        [FIELDS] = "gHotSpotVMStructs",
        [FIELD_STRIDE] = "gHotSpotVMStructEntryArrayStride",
        [FIELD_TYPE] = "gHotSpotVMStructEntryTypeNameOffset",
        [FIELD_NAME] = "gHotSpotVMStructEntryFieldNameOffset",
        [FIELD_OFFSET] = "gHotSpotVMStructEntryOffsetOffset",
        [FIELD_ADDRESS] = "gHotSpotVMStructEntryAddressOffset",
        [TYPES] = "gHotSpotVMTypes",
        [TYPE_STRIDE] = "gHotSpotVMTypeEntryArrayStride",
        [TYPE_NAME] = "gHotSpotVMTypeEntryTypeNameOffset",
        [TYPE_SIZE] = "gHotSpotVMTypeEntrySizeOffset",
    };
    struct jvm_facts *facts = finding->facts;
    for (size_t i = 0; i < EXPORT_COUNT; i++)
        facts->exports[i] = elf_exports_find(&scan->exports, exports[i]);
    return true;
}

int jvm_read_flags(const struct process_handle *process, struct runtime_file file,
                   struct jvm_flags *flags)
{
    const struct jvm_facts *facts = file.finding->facts;
    uint64_t value[EXPORT_COUNT] = {0};
    for (size_t i = 0; i < EXPORT_COUNT; i++)
        if (facts->exports[i])
            value[i] = process_handle_word(process, facts->exports[i] + file.bias);
    struct flag_table table = find_table(process, value);

    /* Only DumpPerfMapAtExit may be absent. It came with the command that writes the map. */
    static const char *const names[] = {"PreserveFramePointer", "DisableAttachMechanism",
                                        "ReduceSignalUsage", "StartAttachListener",
                                        "DumpPerfMapAtExit"};
    uint8_t settings[COUNT_OF(names)] = {0};
    unsigned found = 0;
    struct entry entry;
    for (size_t i = 0;
         i < table.count && read_entry(process, table.address, table.stride, i, &entry); i++) {
        struct name name = name_at(process, member(&entry, table.name));
        for (size_t k = 0; k < COUNT_OF(names); k++)
            if (strcmp(name.text, names[k]) == 0 &&
                process_handle_read(process, member(&entry, table.value), &settings[k], 1))
                found |= 1u << k;
    }
    unsigned last = 1u << (COUNT_OF(names) - 1);
    *flags = (struct jvm_flags){.preserve_frame_pointer = settings[0],
                                .disable_attach = settings[1],
                                .listens_from_start = settings[2] || settings[3],
                                .writes_perf_map = found & last,
                                .writes_map_at_exit = settings[4]};
    return (found & ~last) == last - 1 ? 0 : -ENOTSUP;
}
