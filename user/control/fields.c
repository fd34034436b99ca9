#include "control/fields.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "control/option.h"

struct fields fields_over(json_t *object, struct error *error)
{
    struct fields fields = {json_copy(object), error, 0};
    if (!json_is_object(fields.left))
        fields_fail(&fields, "an object is missing");
    return fields;
}

int fields_finish(struct fields *fields)
{
    const char *unknown = json_object_iter_key(json_object_iter(fields->left));
    if (unknown)
        fields_fail(fields, "'%.64s' means nothing here", unknown);
    json_decref(fields->left);
    fields->left = NULL;
    return fields->status;
}

void fields_fail(struct fields *fields, const char *format, ...)
{
    if (fields->status)
        return;
    struct error cause;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.text, sizeof(cause.text), format, arguments);
    va_end(arguments);
    fields->status = error_set(fields->error, -EINVAL, "bad-request: %s", cause.text);
}

json_t *fields_take(struct fields *fields, const char *name, json_type type)
{
    json_t *value = json_object_get(fields->left, name);
    json_object_del(fields->left, name);
    if (!value || json_typeof(value) == type)
        return value;
    fields_fail(fields, "'%s' has the wrong type", name);
    return NULL;
}

bool fields_flag(struct fields *fields, const char *name)
{
    bool is_false = json_is_false(json_object_get(fields->left, name));
    return fields_take(fields, name, is_false ? JSON_FALSE : JSON_TRUE) && !is_false;
}

const char *fields_text(struct fields *fields, const char *name)
{
    return json_string_value(fields_take(fields, name, JSON_STRING));
}

uint64_t fields_number(struct fields *fields, const char *name, uint64_t lowest, uint64_t highest,
                       uint64_t otherwise)
{
    const json_t *value = fields_take(fields, name, JSON_INTEGER);
    json_int_t number = json_integer_value(value);
    if (value && number >= 0 && (uint64_t)number >= lowest && (uint64_t)number <= highest)
        return (uint64_t)number;
    if (value)
        fields_fail(fields, "'%s' must be from %" PRIu64 " to %" PRIu64, name, lowest, highest);
    return otherwise;
}

uint64_t fields_amount(struct fields *fields, const char *name)
{
    return fields_number(fields, name, 1, OPTION_MAX_AMOUNT, 0);
}
