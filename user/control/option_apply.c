#include "control/option_apply.h"

#include <errno.h>

#include "control/option_values.h"

unsigned options_count_rivals(const struct option_table *table, const char *conflict,
                              const json_t *given)
{
    if (!conflict)
        return 0;
    unsigned count = 0;
    for (EACH_OPTION(option, table)) {
        const json_t *value = json_object_get(given, option.spec->key);
        count += option.spec->conflict == conflict && value && !json_is_false(value);
    }
    return count;
}

static int check_keys(const struct option_table *table, enum option_scope scope, json_t *given,
                      struct error *error)
{
    for (void *at = json_object_iter(given); at; at = json_object_iter_next(given, at)) {
        const char *key = json_object_iter_key(at);
        const struct option_spec *spec = option_find(table, key).spec;
        if (!spec || !option_is_in(spec, scope))
            return error_set(error, -EINVAL, "'%.64s' means nothing here", key);
        if (options_count_rivals(table, spec->conflict, given) > 1)
            return error_set(error, -EINVAL, "%s", spec->conflict);
    }
    return 0;
}

static int store_number(const struct option_table *table, struct option_ref option,
                        const json_t *value, void *settings, struct error *error)
{
    uint64_t number;
    int status = option_read_json_number(option.spec, value, &number, error);
    if (status)
        return status;
    const char *conflict = option.spec->conflict;
    for (EACH_OPTION(rival, table))
        if (conflict && rival.spec->conflict == conflict && option_is_number(rival.spec))
            option_set_number(rival, settings, 0);
    option_set_number(option, settings, number);
    return 0;
}

static int store(const struct option_table *table, struct option_ref option, const json_t *value,
                 void *settings, struct error *error)
{
    const struct option_spec *spec = option.spec;
    char *own = (char *)settings + option.offset;
    void *field = own + spec->offset;
    if (option_is_number(spec))
        return store_number(table, option, value, settings, error);
    if (spec->type == OPTION_TYPE_PIDS)
        return option_read_json_pids(spec, value, field, error);
    if (spec->type == OPTION_TYPE_FLAG && json_is_boolean(value)) {
        option_set_number(option, settings, json_is_true(value));
        return 0;
    }
    if (spec->parse && spec->negation_help && json_is_false(value))
        return spec->parse(own, NULL, error);
    if (!option_is_text(spec) || !json_is_string(value))
        return option_refuse_type(spec, error);
    if (spec->parse)
        return spec->parse(own, json_string_value(value), error);
    *(const char **)field = json_string_value(value);
    return 0;
}

static int finish(const struct option_table *table, void *settings, struct error *error)
{
    for (const struct option_child *child = table->children; child && child->table; child++) {
        int status = finish(child->table, (char *)settings + child->offset, error);
        if (status)
            return status;
    }
    if (!table->finish)
        return 0;
    return table->finish(settings, error);
}

int options_apply(const struct option_table *table, enum option_scope scope, json_t *given,
                  void *settings, struct error *error)
{
    int status = check_keys(table, scope, given, error);
    if (status)
        return status;
    for (EACH_OPTION(option, table)) {
        const json_t *value = json_object_get(given, option.spec->key);
        if (!value)
            continue;
        status = store(table, option, value, settings, error);
        if (status)
            return status;
    }
    return finish(table, settings, error);
}
