#include "runtimes/go/types.h"

#include "base/cleanup.h"
#include "runtimes/go/table.h"

#define KIND_MASK 31
#define KIND_POINTER 22
#define KIND_STRUCT 25
#define MAX_FIELDS 256
#define MAX_NAME 32
/* Until then a field's offset had a flag in its lowest bit. */
#define FIRST_WITH_PLAIN_OFFSETS 19

/* The runtime's `_type`, with what follows it for a pointer or a struct. */
struct type {
    uint64_t size;
    uint8_t unused[15];
    uint8_t kind;
    uint64_t more_unused[3];
    uint64_t pointee;
    uint64_t fields;
    uint64_t field_count;
};

struct field {
    uint64_t name;
    uint64_t type;
    uint64_t offset;
};

/* `pointer` is the offset of a pointer that is never nil, which shows if they need relocating. */
static bool read_pointers(const struct elf_file *file, uint64_t address, void *out, size_t size,
                          size_t pointer)
{
    CLEANUP(elf_data_deinit) struct elf_data data = {0};
    if (elf_read_loaded(file, address, size, &data) || data.size < size)
        return false;
    struct cursor in = elf_data_from(&data, pointer);
    if (cursor_fixed(&in, sizeof(uint64_t)) == 0 && !in.failed)
        go_relocate(file, &data);
    memcpy(out, data.bytes, size);
    return true;
}

static bool read_type(const struct elf_file *file, uint64_t address, unsigned kind,
                      struct type *type)
{
    bool is_struct = kind == KIND_STRUCT;
    size_t pointer = is_struct ? offsetof(struct type, fields) : offsetof(struct type, pointee);
    size_t size = is_struct ? sizeof(*type) : offsetof(struct type, fields);
    /* Relocating takes long, and most addresses that are tried are of no type at all. */
    return read_pointers(file, address, type, size, size) && (type->kind & KIND_MASK) == kind &&
           read_pointers(file, address, type, size, pointer);
}

/* A name is a byte of flags, its length and its text. */
static const struct go_member *find_member(const struct elf_file *file, uint64_t name,
                                           const struct go_member *members)
{
    CLEANUP(elf_data_deinit) struct elf_data data = {0};
    if (elf_read_loaded(file, name, MAX_NAME, &data))
        return NULL;
    struct cursor in = elf_data_from(&data, 1);
    uint64_t size = cursor_uleb(&in);
    const uint8_t *text = cursor_take(&in, size);
    for (; !in.failed && members->name; members++)
        if (strlen(members->name) == size && memcmp(text, members->name, size) == 0)
            return members;
    return NULL;
}

uint16_t go_types_read_struct(const struct go_types *types, uint64_t address,
                              const struct go_member *members)
{
    struct type type;
    struct field fields[MAX_FIELDS];
    if (!read_type(types->file, address, KIND_STRUCT, &type) || type.size > UINT16_MAX ||
        type.field_count - 1 >= MAX_FIELDS ||
        !read_pointers(types->file, type.fields, fields, type.field_count * sizeof(*fields), 0))
        return 0;
    uint32_t found = 0;
    for (const struct field *field = fields; field < fields + type.field_count; field++) {
        const struct go_member *member = find_member(types->file, field->name, members);
        uint64_t offset = field->offset >> (types->version < FIRST_WITH_PLAIN_OFFSETS);
        if (!member || offset >= type.size)
            continue;
        found |= 1u << (member - members);
        *member->offset = (uint16_t)offset;
        if (member->type)
            *member->type = field->type;
    }
    for (size_t i = 0; members[i].name; i++)
        if (!(found >> i & 1))
            return 0;
    return (uint16_t)type.size;
}

uint64_t go_types_pointee(const struct go_types *types, uint64_t address)
{
    struct type type;
    return read_type(types->file, address, KIND_POINTER, &type) ? type.pointee : 0;
}
