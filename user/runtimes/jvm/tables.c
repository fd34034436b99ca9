#include "runtimes/jvm/tables.h"

#include <string.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "base/numbers.h"

#define MAX_ENTRIES 4096
#define MAX_STRIDE 128
#define MAX_NAME 96
#define PAGE 4096u
#define PAGES 16

/* A member is kept as one number, which is never 0. */
#define PLACE_BITS 48
#define MAX_SIZE 0x7fffull
#define IS_FOUND (1ull << 63)

bool jvm_detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    static const char *const exports[JVM_EXPORTS] = {
        [JVM_FIELDS] = "gHotSpotVMStructs",
        [JVM_FIELD_STRIDE] = "gHotSpotVMStructEntryArrayStride",
        [JVM_FIELD_OWNER] = "gHotSpotVMStructEntryTypeNameOffset",
        [JVM_FIELD_NAME] = "gHotSpotVMStructEntryFieldNameOffset",
        [JVM_FIELD_TYPE] = "gHotSpotVMStructEntryTypeStringOffset",
        [JVM_FIELD_OFFSET] = "gHotSpotVMStructEntryOffsetOffset",
        [JVM_FIELD_ADDRESS] = "gHotSpotVMStructEntryAddressOffset",
        [JVM_TYPES] = "gHotSpotVMTypes",
        [JVM_TYPE_STRIDE] = "gHotSpotVMTypeEntryArrayStride",
        [JVM_TYPE_NAME] = "gHotSpotVMTypeEntryTypeNameOffset",
        [JVM_TYPE_SIZE] = "gHotSpotVMTypeEntrySizeOffset",
    };
    struct jvm_facts *facts = finding->facts;
    for (size_t i = 0; i < JVM_EXPORTS; i++) {
        facts->exports[i] = elf_exports_find(&scan->exports, exports[i]);
        if (facts->exports[i])
            continue;
        error_format(&finding->problem, "this JVM lacks HotSpot's tables, "
                                        "so its stacks have no Java frames");
        break;
    }
    return true;
}

/* The tables have thousands of names, which lie close together. */
struct reader {
    const struct process_handle *process;
    uint64_t variables[JVM_EXPORTS];
    uint64_t starts[PAGES]; /* plus one */
    uint8_t pages[PAGES][PAGE];
};

/* What cannot be read is zero. */
static void read_bytes(struct reader *reader, uint64_t address, void *out, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        uint64_t inside = (address + done) % PAGE;
        uint64_t start = address + done - inside;
        size_t line = start / PAGE % PAGES;
        if (reader->starts[line] != start + 1 &&
            !process_handle_read(reader->process, start, reader->pages[line], PAGE))
            memset(reader->pages[line], 0, PAGE);
        reader->starts[line] = start + 1;
        part = MIN(size - done, PAGE - inside);
        memcpy((uint8_t *)out + done, reader->pages[line] + inside, part);
    }
}

static uint64_t read_column(struct reader *reader, uint64_t entry, enum jvm_export column)
{
    uint64_t word;
    read_bytes(reader, entry + reader->variables[column], &word, sizeof(word));
    return word;
}

struct name {
    char text[MAX_NAME + 1];
};

static struct name read_name(struct reader *reader, uint64_t entry, enum jvm_export column)
{
    struct name name = {""};
    uint64_t address = read_column(reader, entry, column);
    if (address)
        read_bytes(reader, address, name.text, MAX_NAME);
    return name;
}

static void put_member(struct jvm_tables *tables, const char *name, uint64_t place, uint64_t size)
{
    if (place >> PLACE_BITS == 0 && size <= MAX_SIZE)
        (void)map_put(&tables->members, XXH3_64bits(name, strlen(name)),
                      IS_FOUND | size << PLACE_BITS | place);
}

static struct jvm_member get_member(const struct jvm_tables *tables, const char *name, size_t size)
{
    uint64_t value = map_get(&tables->members, XXH3_64bits(name, size));
    return (struct jvm_member){value & ((1ull << PLACE_BITS) - 1), value >> PLACE_BITS & MAX_SIZE,
                               value != 0};
}

static void read_types(struct jvm_tables *tables, struct reader *reader)
{
    for (size_t i = 0; i < MAX_ENTRIES; i++) {
        uint64_t entry = reader->variables[JVM_TYPES] + i * reader->variables[JVM_TYPE_STRIDE];
        struct name name = read_name(reader, entry, JVM_TYPE_NAME);
        if (!*name.text)
            return;
        put_member(tables, name.text, 0, read_column(reader, entry, JVM_TYPE_SIZE));
    }
}

static void read_fields(struct jvm_tables *tables, struct reader *reader)
{
    for (size_t i = 0; i < MAX_ENTRIES; i++) {
        uint64_t entry = reader->variables[JVM_FIELDS] + i * reader->variables[JVM_FIELD_STRIDE];
        struct name owner = read_name(reader, entry, JVM_FIELD_OWNER);
        if (!*owner.text)
            return;
        char name[2 * MAX_NAME + 3];
        stpcpy(stpcpy(stpcpy(name, owner.text), "::"),
               read_name(reader, entry, JVM_FIELD_NAME).text);
        struct name type = read_name(reader, entry, JVM_FIELD_TYPE);
        bool is_pointer = strchr(type.text, '*') || strcmp(type.text, "address") == 0;
        put_member(tables, name,
                   read_column(reader, entry, JVM_FIELD_ADDRESS)
                       ?: read_column(reader, entry, JVM_FIELD_OFFSET),
                   is_pointer ? 8 : get_member(tables, type.text, strlen(type.text)).size);
    }
}

void jvm_tables_read(struct jvm_tables *tables, const struct process_handle *process,
                     const struct jvm_facts *facts, uint64_t bias)
{
    AUTO_FREE struct reader *reader = calloc(1, sizeof(*reader));
    if (!reader)
        return;
    reader->process = process;
    for (size_t i = 0; i < JVM_EXPORTS; i++)
        read_bytes(reader, facts->exports[i] + bias, &reader->variables[i], sizeof(uint64_t));
    if (reader->variables[JVM_TYPE_STRIDE] - 1 >= MAX_STRIDE ||
        reader->variables[JVM_FIELD_STRIDE] - 1 >= MAX_STRIDE)
        return;
    read_types(tables, reader);
    read_fields(tables, reader);
}

void jvm_tables_deinit(struct jvm_tables *tables)
{
    map_deinit(&tables->members);
}

struct jvm_member jvm_find(const struct jvm_tables *tables, const char *names)
{
    for (;;) {
        size_t size = strcspn(names, " ");
        struct jvm_member member = get_member(tables, names, size);
        if (member.is_found || !names[size])
            return member;
        names += size + 1;
    }
}

struct jvm_member jvm_need(struct jvm_tables *tables, const char *names)
{
    struct jvm_member member = jvm_find(tables, names);
    tables->lacks_some |= !member.is_found;
    return member;
}
