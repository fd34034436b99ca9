#include "runtimes/python/objects.h"

#include "base/cleanup.h"
#include "os/process_handle.h"
#include "runtimes/python/code.h"

#define MAX_TYPES 4096
#define MAX_ANCESTORS 32
#define MAX_KEYS (1u << 16)
#define MAX_TRIES 4
#define HAS_INLINE_VALUES (1ull << 2)
#define HAS_MANAGED_DICT (1ull << 4)

/* These count from the end of an object's header, and are the same in every version. */
enum {
    TYPE_NAME = 8,
    TYPE_SIZE = 16,
    TYPE_FLAGS = 152,
    TYPE_BASE = 240,
    TYPE_DICT_OFFSET = 272,
    DICT_KEYS = 16,
    DICT_VALUES = 24,
    SET_MASK = 16,
    SET_TABLE = 24,
};

void python_memory_deinit(struct python_memory *memory)
{
    map_for_each(entry, &memory->types)
        free(entry->pointer);
    map_deinit(&memory->types);
}

void python_objects_deinit(struct python_objects *objects)
{
    array_free(&objects->addresses);
}

static bool read_bytes(struct python_memory *memory, uint64_t address, void *out, size_t size)
{
    if (process_read_thread_memory(memory->tid, address, out, size) == size)
        return true;
    memset(out, 0, size);
    memory->failures++;
    return false;
}

uint64_t python_number(struct python_memory *memory, uint64_t address, size_t size)
{
    uint64_t number = 0;
    read_bytes(memory, address, &number, size);
    return number;
}

uint64_t python_word(struct python_memory *memory, uint64_t address)
{
    return python_number(memory, address, sizeof(uint64_t));
}

static const struct python_type *type_at(struct python_memory *memory, uint64_t address)
{
    static const struct python_type unknown;
    const struct python_type *known = map_get_pointer(&memory->types, address);
    if (known)
        return known;
    uint64_t words[TYPE_DICT_OFFSET / 8 + 1];
    if (!address || !read_bytes(memory, address + memory->shapes.head, words, sizeof(words)))
        return &unknown;
    AUTO_FREE struct python_type *type = malloc(sizeof(*type));
    if (!type || memory->types.count >= MAX_TYPES) {
        memory->failures++;
        return &unknown;
    }
    *type = (struct python_type){address,
                                 words[TYPE_BASE / 8],
                                 words[TYPE_SIZE / 8],
                                 words[TYPE_FLAGS / 8],
                                 (int64_t)words[TYPE_DICT_OFFSET / 8],
                                 ""};
    if (!process_read_thread_memory(memory->tid, words[TYPE_NAME / 8], type->name,
                                    sizeof(type->name) - 1) ||
        map_put_pointer(&memory->types, address, type)) {
        memory->failures++;
        return &unknown;
    }
    return TAKE(type);
}

const struct python_type *python_type_of(struct python_memory *memory, uint64_t object)
{
    return type_at(memory, object ? python_word(memory, object + memory->shapes.head - 8) : 0);
}

const struct python_type *python_find_base(struct python_memory *memory,
                                           const struct python_type *type, const char *name)
{
    for (int i = 0; i < MAX_ANCESTORS && type->address; i++, type = type_at(memory, type->base))
        if (strcmp(type->name, name) == 0)
            return type;
    return NULL;
}

void python_read_text(struct python_memory *memory, uint64_t text, struct buffer *out)
{
    if (!(python_type_of(memory, text)->flags & PYTHON_IS_STR))
        return;
    uint8_t bytes[RS_PYTHON_MAX_TEXT];
    size_t size =
        process_read_thread_memory(memory->tid, text + memory->shapes.head, bytes, sizeof(bytes));
    memory->failures += size == 0;
    python_put_text(out, cursor_over(bytes, size), memory->shapes);
}

bool python_text_is(struct python_memory *memory, uint64_t text, const char *ascii)
{
    char found[32];
    size_t length = strlen(ascii);
    uint64_t at = text + memory->shapes.head;
    return text && length <= sizeof(found) && python_word(memory, at) == length &&
           read_bytes(memory, at + memory->shapes.ascii_data, found, length) &&
           memcmp(found, ascii, length) == 0;
}

/* The entries that follow a table of keys. Each ends with its key and its value. */
struct entries {
    uint64_t address;
    uint64_t count;
    size_t words; /* in each */
};

static struct entries find_entries(struct python_memory *memory, uint64_t keys)
{
    uint64_t head[5];
    read_bytes(memory, keys, head, sizeof(head));
    if (memory->shapes.minor <= 10) {
        uint64_t slots = head[1];
        uint64_t width = slots <= UINT8_MAX ? 1 : slots <= UINT16_MAX ? 2 : 4;
        return (struct entries){keys + 40 + slots * width, head[4], 3};
    }
    /* An entry has no hash unless the table is of the general kind, which is 0. */
    uint8_t log_of_index_size = (uint8_t)(head[1] >> 8);
    uint8_t kind = (uint8_t)(head[1] >> 16);
    return (struct entries){keys + 32 + (1ull << (log_of_index_size & 63)), head[3], kind ? 2 : 3};
}

/* The instances of a class share their keys, and each has its own `values`. Otherwise that is 0. */
static uint64_t look_up(struct python_memory *memory, uint64_t keys, uint64_t values,
                        const char *key)
{
    struct entries entries = find_entries(memory, keys);
    if (entries.count == 0)
        return 0;
    AUTO_FREE uint64_t *words =
        entries.count <= MAX_KEYS ? calloc(entries.count, entries.words * sizeof(*words)) : NULL;
    if (!words) {
        memory->failures++;
        return 0;
    }
    read_bytes(memory, entries.address, words, entries.count * entries.words * sizeof(*words));
    /* From 3.13, the values come after a word of counts. */
    uint64_t first_value = values + (memory->shapes.minor >= 13 ? 8 : 0);
    for (size_t i = 0; i < entries.count; i++) {
        const uint64_t *entry = &words[(i + 1) * entries.words - 2];
        if (python_text_is(memory, entry[0], key))
            return values ? python_word(memory, first_value + 8 * i) : entry[1];
    }
    return 0;
}

uint64_t python_dict_get(struct python_memory *memory, uint64_t dict, const char *key)
{
    uint64_t body = dict + memory->shapes.head;
    bool is_dict = python_type_of(memory, dict)->flags & PYTHON_IS_DICT;
    /* A dictionary that grows moves its keys. */
    for (int i = 0; is_dict && i < MAX_TRIES; i++) {
        uint64_t keys = python_word(memory, body + DICT_KEYS);
        uint64_t value = look_up(memory, keys, python_word(memory, body + DICT_VALUES), key);
        if (keys == python_word(memory, body + DICT_KEYS))
            return value;
    }
    memory->failures++;
    return 0;
}

/* From 3.11, an instance has its dictionary before its header, and at first has only values. */
static uint64_t managed_attribute(struct python_memory *memory, uint64_t object,
                                  const struct python_type *type, const char *name)
{
    uint8_t minor = memory->shapes.minor;
    bool has_collector_links = memory->shapes.head == 16;
    uint64_t dict = python_word(memory, object - (has_collector_links ? 24 : 8));
    if (dict && !(dict & 1))
        return python_dict_get(memory, dict, name);
    uint64_t values = 0;
    if (minor == 11)
        values = python_word(memory, object - 32);
    else if (minor == 12 && dict)
        values = dict + 1;
    else if (minor >= 13 && type->flags & HAS_INLINE_VALUES)
        values = object + type->size;
    if (!values)
        return 0;
    uint64_t cached_keys = minor == 11 ? 856 : minor <= 14 ? 864 : 872;
    return look_up(memory, python_word(memory, type->address + memory->shapes.head + cached_keys),
                   values, name);
}

uint64_t python_attribute(struct python_memory *memory, uint64_t object, const char *name)
{
    const struct python_type *type = python_type_of(memory, object);
    if (memory->shapes.minor >= 11 && type->flags & HAS_MANAGED_DICT)
        return managed_attribute(memory, object, type, name);
    if (type->dict_offset <= 0)
        return 0;
    uint64_t dict = python_word(memory, object + (uint64_t)type->dict_offset);
    return dict ? python_dict_get(memory, dict, name) : 0;
}

struct set_entry {
    uint64_t key; /* 0 if the entry is unused */
    int64_t hash; /* -1 if its key has been removed */
};

/* Returns false if the set was moved meanwhile, or is none. */
static bool read_set(struct python_memory *memory, uint64_t set, struct python_objects *out)
{
    uint64_t body = set + memory->shapes.head;
    uint64_t mask = python_word(memory, body + SET_MASK);
    uint64_t table = python_word(memory, body + SET_TABLE);
    if (mask >= 4ull * PYTHON_MAX_ITEMS || mask & (mask + 1))
        return false;
    for (uint64_t first = 0; first <= mask;) {
        struct set_entry entries[512];
        size_t count = MIN(COUNT_OF(entries), mask + 1 - first);
        if (!read_bytes(memory, table + first * sizeof(*entries), entries,
                        count * sizeof(*entries)))
            return false;
        for (size_t i = 0; i < count; i++)
            if (entries[i].key && entries[i].hash != -1 &&
                (out->addresses.count >= PYTHON_MAX_ITEMS ||
                 array_push(&out->addresses, entries[i].key)))
                return false;
        first += count;
    }
    return table == python_word(memory, body + SET_TABLE) &&
           mask == python_word(memory, body + SET_MASK);
}

void python_read_weak_set(struct python_memory *memory, uint64_t set, struct python_objects *out)
{
    uint64_t references = python_attribute(memory, set, "data");
    bool is_set = strcmp(python_type_of(memory, references)->name, "set") == 0;
    size_t before = out->addresses.count;
    bool is_read = false;
    for (int i = 0; is_set && !is_read && i < MAX_TRIES; i++) {
        out->addresses.count = before;
        is_read = read_set(memory, references, out);
    }
    memory->failures += !is_read;
    for (size_t i = before; i < out->addresses.count; i++)
        out->addresses.items[i] =
            python_word(memory, out->addresses.items[i] + memory->shapes.head);
}
