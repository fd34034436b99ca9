#include "trace/records.h"

#include "base/array.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): a member's path cannot be parenthesised. */
#define DESCRIBE_FIELD(type, kind, name) \
    {#name, TRACE_KIND_##kind, offsetof(struct trace_record, type.name)},
/* NOLINTEND(bugprone-macro-parentheses) */
#define DESCRIBE_FIELDS(id, version, name, NAME) \
    static const struct trace_field name##_fields[] = {TRACE_##NAME##_FIELDS(DESCRIBE_FIELD, name)};
#define DESCRIBE_TYPE(id, version, name, NAME) \
    [id] = {#name, version, name##_fields, COUNT_OF(name##_fields)},

TRACE_TYPES(DESCRIBE_FIELDS)

static const struct trace_schema schemas[TRACE_TYPE_LIMIT] = {TRACE_TYPES(DESCRIBE_TYPE)};

const struct trace_schema *trace_schema(uint64_t type)
{
    return type < TRACE_TYPE_LIMIT && schemas[type].name ? &schemas[type] : NULL;
}
