#include "cli/options/variables.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "abi/async.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "cli/cli.h"

#define PREFIX "RINGSIDE_"
#define NOT_OPTIONS \
    "=" VARIABLES_TOKEN "=RINGSIDE_DEBUG=RINGSIDE_WITHOUT=" RS_ASYNC_EARLY_VARIABLE "="

static void add(struct arguments *arguments, const char *text)
{
    char *copy = strdup(text);
    if (!copy || array_reserve(&arguments->list, 2))
        cli_usage_error("too many options");
    arguments->list.items[arguments->list.count++] = copy;
    arguments->list.items[arguments->list.count] = NULL;
}

char *variables_get(const char *name)
{
    const char *value = getenv(name);
    AUTO_FREE char *copy = strdup(value ? value : "");
    char *clean = copy ? strdup(text_trim(copy)) : NULL;
    if (!clean)
        cli_usage_error("no memory to read %s", name);
    if (*clean)
        return clean;
    free(clean);
    return NULL;
}

/* `docker run --env-file` leaves quotes in a value, and they make a word no less clear. */
static bool is_one_of(const char *value, const char *const *words)
{
    size_t length = strlen(value);
    size_t quotes = length > 2 && strchr("\"'", *value) && value[length - 1] == *value;
    for (; *words; words++)
        if (strlen(*words) == length - 2 * quotes &&
            strncasecmp(value + quotes, *words, strlen(*words)) == 0)
            return true;
    return false;
}

static bool means_yes(struct arguments *arguments, const char *name, const char *value)
{
    static const char *const yes[] = {"1", "yes", "y", "true", "t", "on", "enabled", NULL};
    static const char *const no[] = {"0", "no", "n", "false", "f", "off", "disabled", NULL};
    if (is_one_of(value, yes))
        return true;
    if (!is_one_of(value, no))
        error_format(&arguments->fault,
                     "%s takes 1, yes, true or on, or 0, no, false or off, not '%s'", name, value);
    return false;
}

static const char *name_of(const struct argp_option *option, struct buffer *name)
{
    buffer_put_text(name, PREFIX);
    for (const char *at = option->name; *at; at++)
        buffer_printf(name, "%c", *at == '-' ? '_' : toupper((unsigned char)*at));
    return buffer_text(name);
}

static void add_if_set(struct arguments *arguments, const struct argp_option *option)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    const char *name = name_of(option, &text);
    buffer_printf(&arguments->known, "%s=", name);
    AUTO_FREE char *value = variables_get(name);
    if (!value || (!option->arg && !means_yes(arguments, name, value)))
        return;
    add(arguments, "--" VARIABLES_SOURCE);
    add(arguments, name);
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
    buffer_put_text(&arguments->known, NOT_OPTIONS);
    add(arguments, argv[0]);
    add_variables(arguments, parser);
    add(arguments, "--" VARIABLES_END);
    for (int i = 1; i < argc; i++)
        add(arguments, argv[i]);
}

/* Kubernetes sets these in every pod, for a Service whose name starts with "ringside". */
static bool is_service_link(const char *name)
{
    return strstr(name, "_PORT") || strstr(name, "_SERVICE_HOST");
}

void variables_warn_of_unknown(struct arguments *arguments)
{
    for (char **entry = environ; *entry; entry++) {
        if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) != 0)
            continue;
        char name[128];
        int length = (int)strcspn(*entry, "=");
        snprintf(name, sizeof(name), "=%.*s=", length, *entry);
        if (!strstr(buffer_text(&arguments->known), name) && !is_service_link(name))
            log_warning("%.*s is the variable of no option, and has no effect; see `ringside "
                        "daemon --help`",
                        length, *entry);
    }
}

void arguments_deinit(struct arguments *arguments)
{
    buffer_deinit(&arguments->known);
    array_for_each(argument, &arguments->list)
        free(*argument);
    array_free(&arguments->list);
}
