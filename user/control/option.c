#include "control/option.h"

#include <string.h>

#include "base/cleanup.h"
#include "control/protocol.h"

/* Counts `left` down over the options, and stops at the one that finds it 0. */
static struct option_ref walk(const struct option_table *table, size_t offset, unsigned *left)
{
    for (const struct option_spec *spec = table->specs; spec && spec->key; spec++) {
        if (*left == 0)
            return (struct option_ref){.spec = spec, .table = table, .offset = offset};
        (*left)--;
    }
    for (const struct option_child *child = table->children; child && child->table; child++) {
        struct option_ref found = walk(child->table, offset + child->offset, left);
        if (found.spec)
            return found;
    }
    return (struct option_ref){0};
}

struct option_ref option_at(const struct option_table *table, unsigned index)
{
    unsigned left = index;
    struct option_ref found = walk(table, 0, &left);
    found.index = index;
    return found;
}

struct option_ref option_find(const struct option_table *table, const char *key)
{
    for (EACH_OPTION(option, table))
        if (strcmp(option.spec->key, key) == 0)
            return option;
    return (struct option_ref){0};
}

void options_init(const struct option_table *table, void *settings)
{
    memset(settings, 0, table->size);
    for (EACH_OPTION(option, table))
        if (option.spec->initial)
            option_set_number(option, settings, option.spec->initial);
}

void option_set_number(struct option_ref option, void *settings, uint64_t number)
{
    void *field = (char *)settings + option.offset + option.spec->offset;
    if (option.spec->type == OPTION_TYPE_FLAG)
        *(bool *)field = number;
    else if (option.spec->size == sizeof(uint32_t))
        *(uint32_t *)field = (uint32_t)number;
    else
        *(uint64_t *)field = number;
}

struct option_value option_get(struct option_ref option, const void *settings, unsigned item)
{
    const struct option_spec *spec = option.spec;
    const char *own = (const char *)settings + option.offset;
    if (spec->get)
        return spec->get(own, item);
    const void *field = own + spec->offset;
    if (option_is_text(spec))
        return (struct option_value){.text = item ? NULL : *(const char *const *)field};
    if (spec->type == OPTION_TYPE_FLAG)
        return (struct option_value){.number = *(const bool *)field};
    if (spec->size == sizeof(uint32_t))
        return (struct option_value){.number = *(const uint32_t *)field};
    return (struct option_value){.number = *(const uint64_t *)field};
}

static json_t *joined_items(struct option_ref option, const void *settings)
{
    CLEANUP(buffer_deinit) struct buffer list = {0};
    for (unsigned item = 0;; item++) {
        const char *text = option_get(option, settings, item).text;
        if (!text)
            return control_text(buffer_text(&list));
        buffer_printf(&list, "%s%s", item ? "," : "", text);
    }
}

void options_put_status(const struct option_table *table, const void *settings, json_t *status)
{
    for (EACH_OPTION(option, table)) {
        const struct option_spec *spec = option.spec;
        if (!spec->in_status)
            continue;
        struct option_value value = option_get(option, settings, 0);
        if (spec->type == OPTION_TYPE_FLAG)
            json_object_set_new(status, spec->key, json_boolean(value.number));
        else if (spec->type == OPTION_TYPE_LIST)
            json_object_set_new(status, spec->key, joined_items(option, settings));
        else if (option_is_text(spec))
            json_object_set_new(status, spec->key, control_text(value.text));
        else
            control_put_number(status, spec->key, value.number);
    }
}
