#include "control/option_words.h"

#include <errno.h>

#include "base/cleanup.h"
#include "control/option_apply.h"
#include "control/option_values.h"
#include "control/protocol.h"

/* Takes over the value, which is NULL if there was no memory for it. */
static int put(json_t *given, const struct option_spec *spec, json_t *value, struct error *error)
{
    if (json_object_set_new(given, spec->key, value))
        return option_no_memory(error);
    return 0;
}

static int take_flag(const struct option_spec *spec, bool value, json_t *given, struct error *error)
{
    const json_t *earlier = json_object_get(given, spec->key);
    if (earlier && json_is_true(earlier) != value)
        return error_set(error, -EINVAL, "give only one of --%s and --no-%s", spec->name,
                         spec->name);
    return put(given, spec, json_boolean(value), error);
}

static int take_number(const struct option_spec *spec, const char *word, json_t *given,
                       struct error *error)
{
    uint64_t number;
    int status = option_read_number(spec, option_label(spec).text, word, &number, error);
    if (status)
        return status;
    return put(given, spec, json_integer((json_int_t)number), error);
}

static int take_pids(const struct option_spec *spec, const char *word, json_t *given,
                     struct error *error)
{
    CLEANUP(pid_list_deinit) struct pid_list list = {0};
    int status = option_read_ids(spec, word, &list, error);
    if (status)
        return status;
    json_t *earlier = json_object_get(given, spec->key);
    AUTO_JSON json_t *pids = earlier ? json_incref(earlier) : json_array();
    array_for_each(pid, &list.pids)
        if (json_array_append_new(pids, json_integer(*pid)))
            return option_no_memory(error);
    return put(given, spec, TAKE(pids), error);
}

/* At once, and not when the options are applied, so that a message can name the variable. */
static int check_text(struct option_ref option, const char *text, struct error *error)
{
    if (!option.spec->parse)
        return 0;
    AUTO_FREE void *scratch = calloc(1, option.table->size);
    if (!scratch)
        return option_no_memory(error);
    return option.spec->parse(scratch, text, error);
}

static int take_text(struct option_ref option, const char *word, json_t *given, struct error *error)
{
    const struct option_spec *spec = option.spec;
    const char *earlier = json_string_value(json_object_get(given, spec->key));
    CLEANUP(buffer_deinit) struct buffer whole = {0};
    if (earlier && spec->type == OPTION_TYPE_LIST)
        buffer_printf(&whole, "%s,", earlier);
    buffer_put_text(&whole, word);
    const char *text = buffer_text(&whole);
    if (whole.failed)
        return option_no_memory(error);
    int status = check_text(option, text, error);
    if (status)
        return status;
    return put(given, spec, json_string_nocheck(text), error);
}

static int take_value(struct option_ref option, const char *word, json_t *given,
                      struct error *error)
{
    const struct option_spec *spec = option.spec;
    if (spec->type == OPTION_TYPE_FLAG)
        return take_flag(spec, !spec->negative, given, error);
    if (spec->type == OPTION_TYPE_PIDS)
        return take_pids(spec, word, given, error);
    if (option_is_number(spec))
        return take_number(spec, word, given, error);
    return take_text(option, word, given, error);
}

int option_take_word(const struct option_table *table, struct option_ref option, const char *word,
                     json_t *given, struct error *error)
{
    const struct option_spec *spec = option.spec;
    if (spec->once && options_count_rivals(table, spec->conflict, given))
        return error_set(error, -EINVAL, "%s", spec->conflict);
    int status = take_value(option, word, given, error);
    if (status || !spec->implies)
        return status;
    return take_flag(option_find(table, spec->implies).spec, true, given, error);
}

int option_take_negation(struct option_ref option, json_t *given, struct error *error)
{
    return take_flag(option.spec, false, given, error);
}

int options_add_defaults(const struct option_table *table, const json_t *defaults, json_t *given,
                         struct error *error)
{
    /* Apart from `given`, so that two rivals among the defaults stay a conflict. */
    AUTO_JSON json_t *kept = json_object();
    for (EACH_OPTION(option, table)) {
        const struct option_spec *spec = option.spec;
        json_t *value = json_object_get(defaults, spec->key);
        if (!value || json_object_get(given, spec->key) ||
            options_count_rivals(table, spec->conflict, given))
            continue;
        if (json_object_set(kept, spec->key, value))
            return option_no_memory(error);
    }
    if (json_object_update(given, kept))
        return option_no_memory(error);
    return 0;
}
