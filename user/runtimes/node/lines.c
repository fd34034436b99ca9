#include "runtimes/node/lines.h"

#include <string.h>

#include "abi/hash.h"
#include "abi/runtimes/node/layout.h"
#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/notes.h"

#define RETRY_NS (10 * NS_PER_SECOND)
#define MAX_LINES (1u << 20)
#define MAX_CHARACTERS (64u << 20)
#define CHUNK 32768
#define MAX_HOPS 4

struct characters {
    uint64_t address; /* 0 if they cannot be found */
    uint32_t count;
    uint32_t width;
};

/* One call of the worker. */
struct line_search {
    struct node_script_place script;
    uint32_t position; /* of the next character to look at */
    uint32_t length;   /* of the source; 0 if it cannot be read */
    uint32_t room;
    uint32_t count;
    uint32_t ends[];
};

static uint64_t field_of(const struct process_handle *process, uint64_t object, uint64_t offset)
{
    return process_handle_word(process, object - RS_NODE_TAG + offset);
}

/* UINT32_MAX if it is no object, or is being moved. */
static uint32_t type_of(const struct process_handle *process, uint64_t object)
{
    uint64_t map = object % 8 == RS_NODE_TAG ? field_of(process, object, 0) : 0;
    uint64_t word = map % 8 == RS_NODE_TAG ? field_of(process, map, RS_NODE_MAP_TYPE - 4) : 0;
    return word ? (uint16_t)(word >> 32) : UINT32_MAX;
}

static uint32_t length_of(const struct process_handle *process, uint64_t string)
{
    return (uint32_t)(field_of(process, string, RS_NODE_STRING_LENGTH - 4) >> 32);
}

/* V8 has flattened a source before it runs, so a pair of strings has nothing in its second. */
static struct characters find_source(const struct process_handle *process,
                                     const struct line_search *search)
{
    uint64_t script = search->script.address;
    if (type_of(process, script) != search->script.type ||
        field_of(process, script, RS_NODE_SCRIPT_ID) >> 32 != search->script.id)
        return (struct characters){0};
    uint64_t string = field_of(process, script, RS_NODE_SCRIPT_SOURCE);
    uint32_t count = length_of(process, string);
    uint64_t offset = 0;
    for (int hop = 0; hop < MAX_HOPS; hop++) {
        uint32_t type = type_of(process, string);
        if (type >= RS_NODE_STRING_TYPES || type & RS_NODE_STRING_UNCACHED ||
            offset + count > length_of(process, string))
            break;
        uint32_t width = type & RS_NODE_STRING_ONE_BYTE ? 1 : 2;
        uint32_t shape = type & RS_NODE_STRING_SHAPE;
        uint64_t start = string - RS_NODE_TAG + RS_NODE_STRING_FIRST;
        if (shape == RS_NODE_EXTERNAL)
            start = field_of(process, string, RS_NODE_STRING_SECOND);
        if (shape == RS_NODE_SEQUENTIAL || shape == RS_NODE_EXTERNAL)
            return (struct characters){start + offset * width, count, width};
        if (shape == RS_NODE_SLICED)
            offset += field_of(process, string, RS_NODE_STRING_SECOND) >> 32;
        string = field_of(process, string, RS_NODE_STRING_FIRST);
    }
    return (struct characters){0};
}

static uint32_t character_at(const uint8_t *bytes, size_t index, uint32_t width)
{
    return width == 1 ? bytes[index] : bytes[2 * index] | (uint32_t)bytes[2 * index + 1] << 8;
}

/* Reads one more character than it looks at, since a return before a newline ends no line. */
static bool search_chunk(const struct process_handle *process, struct characters source,
                         struct line_search *search, uint8_t *bytes)
{
    size_t count = MIN(source.count - search->position, CHUNK + 1);
    if (!process_handle_read(process, source.address + (uint64_t)search->position * source.width,
                             bytes, count * source.width))
        return false;
    size_t i = 0;
    for (; i < MIN(count, CHUNK) && search->count < search->room; i++) {
        uint32_t character = character_at(bytes, i, source.width);
        if (character - '\r' - 1 < 0x2028 - '\r' - 1)
            continue;
        if (character == '\n' || character == 0x2028 || character == 0x2029 ||
            (character == '\r' &&
             (i + 1 == count || character_at(bytes, i + 1, source.width) != '\n')))
            search->ends[search->count++] = search->position + (uint32_t)i;
    }
    search->position += (uint32_t)i;
    return true;
}

static void search_lines(const struct process_handle *process, void *data)
{
    struct line_search *search = data;
    AUTO_FREE uint8_t *bytes = malloc(2ul * (CHUNK + 1));
    struct characters source = find_source(process, search);
    search->length = search->count = 0;
    if (!bytes || !source.address || source.count > MAX_CHARACTERS)
        return;
    while (search->position < source.count && search->count < search->room)
        if (!search_chunk(process, source, search, bytes))
            return;
    /* The collector may have moved it meanwhile. */
    if (find_source(process, search).address == source.address)
        search->length = source.count;
}

/* Gives the position of each line's last character, and then the source's length; or nothing. */
static void read_line_ends(struct runtime_instance *instance, struct node_script_place script,
                           struct buffer *ends)
{
    struct line_search next = {script, .room = 1024};
    for (int failures = 0; failures < 2 && ends->size < MAX_LINES * sizeof(uint32_t);) {
        size_t size = sizeof(next) + next.room * sizeof(uint32_t);
        AUTO_FREE struct line_search *search = calloc(1, size);
        if (!search)
            break;
        *search = next;
        if (!runtime_ask_worker(instance, search_lines, search, size))
            break;
        if (search->length == 0) {
            failures++;
            continue;
        }
        buffer_put(ends, search->ends, search->count * sizeof(uint32_t));
        if (search->position >= search->length) {
            buffer_put(ends, &search->length, sizeof(search->length));
            return;
        }
        next.position = search->position;
        next.room = MIN(8 * next.room, 65536);
    }
    ends->size = 0;
}

uint32_t node_find_line(struct runtime_instance *instance, struct node_script_place script,
                        uint32_t position, uint64_t time)
{
    if (!script.address)
        return 0;
    /* No walker's id has the top bit. */
    uint64_t id = hash_mix(hash_mix(1, script.address), script.id) | 1ull << 63;
    struct description *known = described_find(&instance->described, id, time);
    /* A reading may have failed only for the moment. `last_position` has the time of the last. */
    bool is_due = !known || (!known->size && time > known->last_position + RETRY_NS);
    if (is_due && described_has_room(&instance->described, id)) {
        CLEANUP(buffer_deinit) struct buffer ends = {0};
        read_line_ends(instance, script, &ends);
        known = described_add(&instance->described, id, (struct source_function){0}, ends.data,
                              ends.failed ? 0 : ends.size, time);
        if (known)
            known->last_position = time;
    }
    if (!known)
        return 0;
    const uint32_t *ends = (const uint32_t *)known->bytes;
    size_t count = known->size / sizeof(*ends);
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (ends[middle] < position)
            low = middle + 1;
        else
            high = middle;
    }
    int64_t line = (int64_t)low + 1 + script.line_offset;
    return low < count && line > 0 ? (uint32_t)line : 0;
}
