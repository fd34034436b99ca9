#include "export/perfetto_packets.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "export/protobuf.h"

/* From protos/perfetto/trace/perfetto_trace.proto in Perfetto's source. */
/* clang-format off */
enum { TRACE_PACKET = 1 };
enum { PACKET_TIME = 8, PACKET_SEQUENCE = 10, PACKET_INTERNED = 12, PACKET_FLAGS };
enum { STATE_CLEARED = 1, NEEDS_STATE = 2 };
enum { INTERNED_NAME = 2, INTERNED_FUNCTION = 5, INTERNED_FRAME, INTERNED_STACK,
       INTERNED_BUILD_ID = 16, INTERNED_PATH, INTERNED_SOURCE, INTERNED_MAPPING };
enum { ENTRY_ID = 1, ENTRY_TEXT };
enum { MAPPING_BUILD_ID = 2, MAPPING_PATH = 7 };
enum { FRAME_FUNCTION = 2, FRAME_MAPPING, FRAME_ADDRESS, FRAME_SOURCE, FRAME_LINE };
enum { STACK_FRAME = 2 };
/* clang-format on */

#define WRITE_AT (64 * KIB)

void perfetto_packets_deinit(struct perfetto_packets *packets)
{
    buffer_deinit(&packets->out);
    buffer_deinit(&packets->interned);
    map_deinit(&packets->known);
}

void perfetto_packet_begin(struct perfetto_packets *packets, uint64_t time)
{
    struct buffer *out = &packets->out;
    packets->mark = protobuf_begin(out, TRACE_PACKET);
    if (time)
        protobuf_number(out, PACKET_TIME, time);
    protobuf_number(out, PACKET_SEQUENCE, packets->earlier_sequences + 1ull);
    protobuf_number(out, PACKET_FLAGS, packets->started ? NEEDS_STATE : STATE_CLEARED);
    packets->started = true;
    if (packets->interned.size)
        protobuf_bytes(out, PACKET_INTERNED, packets->interned.data, packets->interned.size);
    packets->interned.size = 0;
}

static bool write_out(struct perfetto_packets *packets)
{
    bool whole = !packets->out.failed && !packets->interned.failed;
    if (whole && packets->out.size)
        fwrite(packets->out.data, 1, packets->out.size, packets->file);
    packets->out.size = 0;
    return whole;
}

void perfetto_packet_end(struct perfetto_packets *packets)
{
    protobuf_end(&packets->out, packets->mark);
    if (packets->out.size >= WRITE_AT)
        write_out(packets);
}

void perfetto_packets_next_sequence(struct perfetto_packets *packets)
{
    packets->earlier_sequences++;
    packets->started = false;
    map_deinit(&packets->known);
}

int perfetto_packets_finish(struct perfetto_packets *packets)
{
    return write_out(packets) ? 0 : -ENOMEM;
}

/* An entry's id is its index or offset in the locations, plus one. */
static bool is_new(struct perfetto_packets *packets, unsigned table, size_t index)
{
    uint64_t key = names_pair(table, (uint32_t)index);
    if (map_get(&packets->known, key))
        return false;
    packets->interned.failed |= map_put(&packets->known, key, 1) != 0;
    return true;
}

static size_t begin_entry(struct perfetto_packets *packets, unsigned table, size_t index)
{
    size_t mark = protobuf_begin(&packets->interned, table);
    protobuf_number(&packets->interned, ENTRY_ID, index + 1);
    return mark;
}

static uint64_t intern_text(struct perfetto_packets *packets, unsigned table, size_t offset)
{
    if (is_new(packets, table, offset)) {
        size_t entry = begin_entry(packets, table, offset);
        protobuf_text(&packets->interned, ENTRY_TEXT, locations_text(packets->locations, offset));
        protobuf_end(&packets->interned, entry);
    }
    return offset + 1;
}

uint64_t perfetto_intern_name(struct perfetto_packets *packets, const char *name)
{
    return intern_text(packets, INTERNED_NAME, locations_intern(packets->locations, name));
}

static void put_build_id(struct perfetto_packets *packets, uint32_t module, const char *hex)
{
    size_t entry = begin_entry(packets, INTERNED_BUILD_ID, module);
    size_t bytes = protobuf_begin(&packets->interned, ENTRY_TEXT);
    for (; hex[0] && hex[1]; hex += 2)
        buffer_put_fixed(&packets->interned, strtoul((char[]){hex[0], hex[1], 0}, NULL, 16), 1);
    protobuf_end(&packets->interned, bytes);
    protobuf_end(&packets->interned, entry);
}

/* Perfetto puts a slash before each part of a path, so the whole less its first is one part. */
static uint64_t intern_path(struct perfetto_packets *packets, size_t path)
{
    const char *text = locations_text(packets->locations, path);
    /* Perfetto knows the kernel's mapping by the name /kernel. */
    if (strcmp(text, "[kernel]") == 0)
        return intern_text(packets, INTERNED_PATH, locations_intern(packets->locations, "kernel"));
    return *text ? intern_text(packets, INTERNED_PATH, path + (*text == '/')) : 0;
}

static uint64_t intern_mapping(struct perfetto_packets *packets, uint32_t index)
{
    if (!is_new(packets, INTERNED_MAPPING, index))
        return index + 1ull;
    const struct location_module *module = &packets->locations->modules.items[index];
    put_build_id(packets, index, locations_text(packets->locations, module->build_id));
    uint64_t path = intern_path(packets, module->path);
    size_t entry = begin_entry(packets, INTERNED_MAPPING, index);
    protobuf_number(&packets->interned, MAPPING_BUILD_ID, index + 1ull);
    if (path)
        protobuf_number(&packets->interned, MAPPING_PATH, path);
    protobuf_end(&packets->interned, entry);
    return index + 1ull;
}

static void intern_frame(struct perfetto_packets *packets, const struct location *location,
                         uint32_t index)
{
    if (!is_new(packets, INTERNED_FRAME, index))
        return;
    const struct location_frame *frame = &packets->locations->frames.items[index];
    uint64_t mapping = intern_mapping(packets, location->module);
    uint64_t function = intern_text(packets, INTERNED_FUNCTION, frame->name);
    uint64_t source = frame->file ? intern_text(packets, INTERNED_SOURCE, frame->file) : 0;
    struct buffer *out = &packets->interned;
    size_t entry = begin_entry(packets, INTERNED_FRAME, index);
    protobuf_number(out, FRAME_FUNCTION, function);
    protobuf_number(out, FRAME_MAPPING, mapping);
    protobuf_number(out, FRAME_ADDRESS, location->address);
    if (source) {
        protobuf_number(out, FRAME_SOURCE, source);
        protobuf_number(out, FRAME_LINE, frame->line);
    }
    protobuf_end(out, entry);
}

uint64_t perfetto_intern_stack(struct perfetto_packets *packets, uint32_t path)
{
    if (!path || !is_new(packets, INTERNED_STACK, path))
        return path ? path + 1ull : 0;
    const struct locations *locations = packets->locations;
    const struct location *chain[TRACE_MAX_DEPTH];
    size_t depth = 0;
    for (uint32_t at = path; at && depth < TRACE_MAX_DEPTH;
         at = locations->paths.items[at].parent) {
        const struct location *location =
            &locations->all.items[locations->paths.items[at].location];
        for (uint32_t i = 0; i < location->count; i++)
            intern_frame(packets, location, location->first + i);
        chain[depth++] = location;
    }
    size_t entry = begin_entry(packets, INTERNED_STACK, path);
    while (depth-- > 0)
        for (uint32_t i = 0; i < chain[depth]->count; i++)
            protobuf_number(&packets->interned, STACK_FRAME, chain[depth]->first + i + 1ull);
    protobuf_end(&packets->interned, entry);
    return path + 1ull;
}
