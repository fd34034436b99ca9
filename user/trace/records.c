#include "trace/records.h"

#include "base/array.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): a member's path cannot be parenthesised. */
#define DESCRIBE_FIELD(type, kind, name) \
    {#name, TRACE_KIND_##kind, offsetof(struct trace_record, type.name)},
/* NOLINTEND(bugprone-macro-parentheses) */
#define DESCRIBE_FIELDS(id, version, name, NAME) \
    static const struct trace_field name##_fields[] = {TRACE_##NAME##_FIELDS(DESCRIBE_FIELD, name)};
#define DESCRIBE_TYPE(id, version, name, NAME) \
    [id] = {#name, id, version, name##_fields, COUNT_OF(name##_fields)},

TRACE_TYPES(DESCRIBE_FIELDS)

static const struct trace_schema schemas[TRACE_TYPE_LIMIT] = {TRACE_TYPES(DESCRIBE_TYPE)};

void trace_recap_add(struct trace_recap *recap, const struct trace_record *record)
{
    enum trace_type type = record->type;
    recap->strings += type == TRACE_STRING;
    recap->modules += type == TRACE_MODULE;
    recap->frames += type == TRACE_FRAME;
    /* Each number ends in the one byte that lacks the top bit. */
    for (size_t i = 0; type == TRACE_STACK && i < record->stack.frames.size; i++)
        recap->stacks += ((const uint8_t *)record->stack.frames.data)[i] < 0x80;
    recap->names += type == TRACE_PROCESS || type == TRACE_THREAD || type == TRACE_FORK ||
                    type == TRACE_EXEC || (type == TRACE_GAP && record->gap.names);
    recap->settings += type == TRACE_START || type == TRACE_SETTINGS ||
                       (type == TRACE_GAP && record->gap.settings);
}

const struct trace_schema *trace_schema(uint64_t type)
{
    return type < TRACE_TYPE_LIMIT && schemas[type].name ? &schemas[type] : NULL;
}
