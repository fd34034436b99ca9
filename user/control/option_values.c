#include "control/option_values.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/cleanup.h"

struct number_syntax {
    struct text_amount (*read)(const char *text); /* NULL for digits alone */
    const char *wanted;
    const char *unit;     /* of the stored number, for a duration or size */
    const char *examples; /* of limits that delete */
};

static const struct number_syntax syntaxes[] = {
    [OPTION_TYPE_QUANTITY] = {text_read_quantity, "a number such as 500 or 2M", NULL, NULL},
    [OPTION_TYPE_RATE] = {text_read_rate, "a rate such as 99 or 1kHz", NULL, NULL},
    [OPTION_TYPE_DURATION] = {text_read_duration, "a time such as 500ms, 30s or 1h30m",
                              "nanoseconds", "90s, 12h or 7d"},
    [OPTION_TYPE_SIZE] = {text_read_size, "a size such as 512K, 64M or 1G", "bytes", "500M or 2G"},
};

struct short_text option_label(const struct option_spec *spec)
{
    struct short_text label;
    if (spec->letter)
        snprintf(label.text, sizeof(label.text), "-%c", spec->letter);
    else if (spec->name)
        snprintf(label.text, sizeof(label.text), "--%s", spec->name);
    else
        snprintf(label.text, sizeof(label.text), "'%s'", spec->key);
    return label;
}

int option_refuse_type(const struct option_spec *spec, struct error *error)
{
    return error_set(error, -EINVAL, "'%s' has the wrong type", spec->key);
}

int option_no_memory(struct error *error)
{
    return error_system(error, -ENOMEM, "read the options");
}

static uint64_t highest_of(const struct option_spec *spec)
{
    return spec->highest ? spec->highest : OPTION_MAX_AMOUNT;
}

static int refuse_integer(const struct option_spec *spec, const char *label, const char *text,
                          struct error *error)
{
    return error_set(error, -EINVAL,
                     "%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", label,
                     spec->lowest, highest_of(spec), text);
}

static int check_bounds(const struct option_spec *spec, const char *label, const char *text,
                        uint64_t number, struct error *error)
{
    const struct number_syntax *syntax = &syntaxes[spec->type];
    if (number >= spec->lowest && number <= highest_of(spec))
        return 0;
    if (!syntax->read)
        return refuse_integer(spec, label, text, error);
    if (!syntax->unit)
        return error_set(error, -EINVAL, "%s must be from %" PRIu64 " to %" PRIu64 ", not '%s'",
                         label, spec->lowest, highest_of(spec), text);
    if (number > highest_of(spec))
        return error_set(error, -EINVAL, "%s must be at most %" PRIu64 " %s", label,
                         highest_of(spec), syntax->unit);
    if (number == 0)
        return error_set(error, -EINVAL, "%s must be more than 0", label);
    if (!spec->deletes)
        return error_set(error, -EINVAL, "%s must be at least %s", label, spec->lowest_text);
    return error_set(error, -EINVAL, "%s must be at least %s, not %" PRIu64 " %s", label,
                     spec->lowest_text, number, syntax->unit);
}

static int read_integer(const struct option_spec *spec, const char *label, const char *text,
                        uint64_t *number, struct error *error)
{
    size_t length = strlen(text);
    if (spec->type == OPTION_TYPE_PERCENT && length && text[length - 1] == '%')
        length--;
    AUTO_FREE char *digits = strndup(text, length);
    if (!digits)
        return option_no_memory(error);
    if (text_parse_count(text_trim(digits), number))
        return refuse_integer(spec, label, text, error);
    return check_bounds(spec, label, text, *number, error);
}

static bool asks_for_maximum(const struct option_spec *spec, const char *text)
{
    AUTO_FREE char *copy = spec->maximum && text ? strdup(text) : NULL;
    return copy && strcasecmp(text_trim(copy), "max") == 0;
}

int option_read_number(const struct option_spec *spec, const char *label, const char *text,
                       uint64_t *number, struct error *error)
{
    const struct number_syntax *syntax = &syntaxes[spec->type];
    if (asks_for_maximum(spec, text)) {
        *number = spec->maximum();
        return 0;
    }
    if (!syntax->read)
        return read_integer(spec, label, text, number, error);
    struct text_amount amount = syntax->read(text);
    if (amount.fault)
        return error_set(error, -EINVAL, "%s takes %s, not '%.200s': %s", label, syntax->wanted,
                         text, amount.fault);
    if (spec->deletes && amount.value && !amount.has_unit)
        return error_set(error, -EINVAL,
                         "%s decides what is thrown away, so '%s' needs a unit, as in %s", label,
                         text, syntax->examples);
    *number = spec->counts_ms && !amount.has_unit ? amount.value / 1000 : amount.value;
    return check_bounds(spec, label, text, *number, error);
}

static struct short_text digits_of(const json_t *integer)
{
    struct short_text digits;
    snprintf(digits.text, sizeof(digits.text), "%lld", json_integer_value(integer));
    return digits;
}

/* A bare number means seconds when it is typed, but nanoseconds in the protocol. */
static int read_text_with_unit(const struct option_spec *spec, const char *text, uint64_t *number,
                               struct error *error)
{
    int status = option_read_number(spec, option_label(spec).text, text, number, error);
    if (status || syntaxes[spec->type].read(text).has_unit)
        return status;
    return error_set(error, -EINVAL, "'%s' needs a unit when it is text, and '%.64s' has none",
                     spec->key, text);
}

int option_read_json_number(const struct option_spec *spec, const json_t *value, uint64_t *number,
                            struct error *error)
{
    if (json_is_string(value) && syntaxes[spec->type].unit)
        return read_text_with_unit(spec, json_string_value(value), number, error);
    if (asks_for_maximum(spec, json_string_value(value)))
        return option_read_number(spec, spec->key, json_string_value(value), number, error);
    if (!json_is_integer(value))
        return option_refuse_type(spec, error);
    struct short_text label = option_label(spec);
    /* No syntax has a minus sign, so this gives the refusal that the command line would. */
    if (json_integer_value(value) < 0)
        return option_read_number(spec, label.text, digits_of(value).text, number, error);
    *number = (uint64_t)json_integer_value(value);
    return check_bounds(spec, label.text, digits_of(value).text, *number, error);
}

static int read_ids(struct pid_list *list, const char *label, bool of_threads, const char *text,
                    struct error *error)
{
    int status = pid_list_parse(list, text);
    if (status == -ENODATA)
        return error_set(error, -EINVAL,
                         "%s was given no %s; did the command that lists them find nothing?", label,
                         of_threads ? "TID" : "PID");
    if (status == -ENOMEM)
        return error_system(error, status, "read the PIDs");
    if (status)
        return error_set(error, -EINVAL,
                         "%s takes %s ids, with commas or spaces between them, not '%s'", label,
                         of_threads ? "thread" : "process", text);
    return 0;
}

int option_read_pids(struct pid_list *list, const char *label, const char *text,
                     struct error *error)
{
    return read_ids(list, label, false, text, error);
}

int option_read_ids(const struct option_spec *spec, const char *text, struct pid_list *list,
                    struct error *error)
{
    return read_ids(list, option_label(spec).text, spec->of_threads, text, error);
}

int option_read_json_pids(const struct option_spec *spec, const json_t *value,
                          struct pid_list *list, struct error *error)
{
    if (!json_is_array(value))
        return option_refuse_type(spec, error);
    if (json_array_size(value) == 0)
        return option_read_ids(spec, "", list, error);
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *pid = json_array_get(value, i);
        if (!json_is_integer(pid))
            return option_refuse_type(spec, error);
        int status = option_read_ids(spec, digits_of(pid).text, list, error);
        if (status)
            return status;
    }
    return 0;
}
