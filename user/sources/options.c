#include "sources/options.h"

#include "base/array.h"

#define ADDRESS(name) &name##_options,
#define CHILD(name) {&name##_options.table, offsetof(struct source_settings, name)},

static const struct source_options *const sources[] = {EACH_SOURCE(ADDRESS)};
static const struct option_child children[] = {EACH_SOURCE(CHILD){0}};

static int check_all(void *settings, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        if (!sources[i]->check)
            continue;
        int status = sources[i]->check(settings, error);
        if (status)
            return status;
    }
    return 0;
}

const struct option_table source_option_table = {
    .size = sizeof(struct source_settings),
    .children = children,
    .finish = check_all,
};

void source_options_summarize(const json_t *status, struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        if (sources[i]->summarize)
            sources[i]->summarize(status, out);
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        for (EACH_OPTION(option, &sources[i]->table))
            if (option.spec->summary && json_is_true(json_object_get(status, option.spec->key)))
                buffer_printf(out, ", and %s", option.spec->summary);
    }
}
