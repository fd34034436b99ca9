#include "cli/variables.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/buffer.h"
#include "base/cleanup.h"
#include "cli/cli.h"

static void add(struct arguments *arguments, const char *text)
{
    char *copy = strdup(text);
    if (!copy || array_reserve(&arguments->list, 2))
        cli_usage_error("too many options");
    arguments->list.items[arguments->list.count++] = copy;
    arguments->list.items[arguments->list.count] = NULL;
}

static bool means_off(const char *value)
{
    return strcmp(value, "0") == 0 || strcasecmp(value, "no") == 0 ||
           strcasecmp(value, "false") == 0;
}

static void add_if_set(struct arguments *arguments, const struct argp_option *option)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    buffer_put_text(&text, "RINGSIDE_");
    for (const char *at = option->name; *at; at++)
        buffer_printf(&text, "%c", *at == '-' ? '_' : toupper((unsigned char)*at));
    const char *value = getenv(buffer_text(&text));
    if (!value || !*value || (!option->arg && means_off(value)))
        return;
    add(arguments, "--" VARIABLES_SOURCE);
    add(arguments, buffer_text(&text));
    text.size = 0;
    buffer_printf(&text, "--%s%s%s", option->name, option->arg ? "=" : "",
                  option->arg ? value : "");
    add(arguments, buffer_text(&text));
}

/* NOLINTNEXTLINE(misc-no-recursion): over our own few parsers */
static void add_variables(struct arguments *arguments, const struct argp *parser)
{
    for (const struct argp_option *option = parser->options;
         option && (option->name || option->key || option->doc); option++)
        if (option->name && !(option->flags & OPTION_HIDDEN))
            add_if_set(arguments, option);
    for (const struct argp_child *child = parser->children; child && child->argp; child++)
        add_variables(arguments, child->argp);
}

void variables_read(struct arguments *arguments, const struct argp *parser, int argc, char **argv)
{
    *arguments = (struct arguments){0};
    add(arguments, argv[0]);
    add_variables(arguments, parser);
    add(arguments, "--" VARIABLES_END);
    for (int i = 1; i < argc; i++)
        add(arguments, argv[i]);
}

void arguments_deinit(struct arguments *arguments)
{
    array_for_each(argument, &arguments->list)
        free(*argument);
    array_free(&arguments->list);
}
