#include "trace/codec.h"

#include <errno.h>

#define TAG_TIMED 1
#define TAG_LATE 2
#define TAG_TYPE_SHIFT 2

static void put_bytes(struct buffer *out, struct trace_bytes bytes)
{
    buffer_put_uleb(out, bytes.size);
    buffer_put(out, bytes.data, bytes.size);
}

static struct trace_bytes get_bytes(struct cursor *in)
{
    struct cursor part = cursor_split(in, cursor_uleb(in));
    return (struct trace_bytes){part.at, cursor_left(&part)};
}

static bool next_name_is(struct cursor *in, const char *name)
{
    struct trace_bytes found = get_bytes(in);
    return name && trace_text_is(found, name);
}

void trace_encode_manifest(struct buffer *out)
{
    for (unsigned type = 0; type < TRACE_TYPE_LIMIT; type++) {
        const struct trace_schema *schema = trace_schema(type);
        if (!schema)
            continue;
        buffer_put_uleb(out, type);
        buffer_put_uleb(out, schema->version);
        put_bytes(out, trace_text(schema->name));
        buffer_put_uleb(out, schema->field_count);
        for (size_t i = 0; i < schema->field_count; i++) {
            put_bytes(out, trace_text(schema->fields[i].name));
            buffer_put_uleb(out, schema->fields[i].kind);
        }
    }
}

int trace_check_manifest(struct cursor manifest)
{
    while (cursor_left(&manifest)) {
        const struct trace_schema *schema = trace_schema(cursor_uleb(&manifest));
        cursor_uleb(&manifest);
        if (!next_name_is(&manifest, schema ? schema->name : NULL) && schema)
            return -EBADMSG;
        uint64_t count = cursor_uleb(&manifest);
        for (uint64_t i = 0; i < count && !manifest.failed; i++) {
            const struct trace_field *ours =
                schema && i < schema->field_count ? &schema->fields[i] : NULL;
            bool same_name = next_name_is(&manifest, ours ? ours->name : NULL);
            uint64_t kind = cursor_uleb(&manifest);
            if (ours && (!same_name || kind != ours->kind))
                return -EBADMSG;
        }
    }
    return manifest.failed ? -EBADMSG : 0;
}

static size_t uleb_size(uint64_t value)
{
    return (size_t)(70 - __builtin_clzll(value | 1)) / 7;
}

static size_t fields_size(const struct trace_record *record, const struct trace_schema *schema)
{
    size_t size = 0;
    for (size_t i = 0; i < schema->field_count; i++) {
        const struct trace_field *field = &schema->fields[i];
        if (TRACE_KIND_IS_NUMBER(field->kind)) {
            size += uleb_size(*trace_number_field(record, field));
        } else {
            size_t length = trace_bytes_field(record, field)->size;
            size += uleb_size(length) + length;
        }
    }
    return size;
}

void trace_encode_record(struct buffer *out, const struct trace_record *record, uint64_t *clock)
{
    const struct trace_schema *schema = trace_schema(record->type);
    buffer_put_uleb(out, (uint64_t)record->type << TAG_TYPE_SHIFT | (record->time ? TAG_TIMED : 0) |
                             (record->late ? TAG_LATE : 0));
    if (record->time) {
        buffer_put_uleb(out, record->time - *clock);
        *clock = record->time;
    }
    if (record->late)
        buffer_put_uleb(out, record->late);
    buffer_put_uleb(out, fields_size(record, schema));
    for (size_t i = 0; i < schema->field_count; i++) {
        const struct trace_field *field = &schema->fields[i];
        if (TRACE_KIND_IS_NUMBER(field->kind))
            buffer_put_uleb(out, *trace_number_field(record, field));
        else
            put_bytes(out, *trace_bytes_field(record, field));
    }
}

void trace_pass_samples(struct cursor *in, uint64_t *clock, uint64_t from, uint64_t to)
{
    for (;;) {
        struct cursor rest = *in;
        uint64_t tag = cursor_uleb(&rest);
        if ((tag & ~(uint64_t)TAG_LATE) != (TRACE_SAMPLE << TAG_TYPE_SHIFT | TAG_TIMED))
            return;
        uint64_t time = *clock + cursor_uleb(&rest);
        if (tag & TAG_LATE)
            cursor_uleb(&rest);
        cursor_take(&rest, cursor_uleb(&rest));
        /* A chunk's last record is kept, so that the caller still learns how far time has come. */
        if (rest.failed || !cursor_left(&rest) || (time >= from && time < to))
            return;
        *in = rest;
        *clock = time;
    }
}

int trace_decode_record(struct cursor *in, struct trace_record *record, uint64_t *clock)
{
    uint64_t tag = cursor_uleb(in);
    record->time = tag &TAG_TIMED ? *clock += cursor_uleb(in) : 0;
    record->late = tag & TAG_LATE ? cursor_uleb(in) : 0;
    struct cursor fields = cursor_split(in, cursor_uleb(in));
    const struct trace_schema *schema = trace_schema(tag >> TAG_TYPE_SHIFT);
    if (in->failed || !schema)
        return in->failed ? -EBADMSG : 0;

    record->type = schema->type;
    /*
     * An older writer has fewer fields, which read as empty; a newer one has more, which are left.
     */
    for (size_t i = 0; i < schema->field_count; i++) {
        const struct trace_field *field = &schema->fields[i];
        bool present = cursor_left(&fields) > 0;
        if (TRACE_KIND_IS_NUMBER(field->kind))
            *trace_number_field(record, field) = present ? cursor_uleb(&fields) : 0;
        else
            *trace_bytes_field(record, field) = present ? get_bytes(&fields) : trace_text("");
    }
    return fields.failed ? -EBADMSG : 1;
}
