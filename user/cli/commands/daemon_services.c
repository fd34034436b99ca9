#include "cli/commands/daemon_services.h"

#include <ctype.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/commands/export.h"
#include "cli/options/variables.h"
#include "export/store_limits.h"
#include "push/formats.h"

#define MAX_LABEL_SIZE 1024
/* Each is on top of the budget. */
#define QUEUE_SHARE 16
#define EXPORTS_SHARE 2

enum {
    OPTION_LISTEN = 0x4800,
    OPTION_TOKEN_FILE,
    OPTION_NO_AUTH,
    OPTION_PUSH,
    OPTION_PUSH_FORMAT,
    OPTION_PUSH_EVERY,
    OPTION_PUSH_CREDENTIALS,
    OPTION_PUSH_TENANT,
    OPTION_PUSH_CA,
    OPTION_PUSH_TIMEOUT,
    OPTION_PUSH_QUEUE,
    OPTION_PUSH_MAX_SIZE,
    OPTION_LABEL,
    OPTION_ARGUMENTS,
};

/* So that a manifest can leave a variable empty. */
static const char *unless_empty(const char *text)
{
    return text && *text ? text : NULL;
}

static bool is_printable(const char *text)
{
    CLEANUP(buffer_deinit) struct buffer escaped = {0};
    text_put_escaped(&escaped, text, strlen(text));
    return escaped.size == strlen(text);
}

static bool is_key(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!isalnum((unsigned char)text[i]) && text[i] != '_' && text[i] != '.')
            return false;
    return isalpha((unsigned char)text[0]);
}

/* A later one replaces an earlier one, and an empty value removes it. */
static void add_label(struct daemon_services *services, const char *text)
{
    size_t length = strcspn(text, "=");
    if (!text[length] || !is_key(text, length) || !is_printable(text) ||
        strlen(text) > MAX_LABEL_SIZE)
        cli_usage_error("--label takes KEY=VALUE, with a key of letters, digits, _ and ., not '%s'",
                        text);
    AUTO_FREE char *key = strdup(text);
    if (!key)
        cli_usage_error("--label ran out of memory");
    key[length] = 0;
    size_t *count = &services->service.label_count;
    for (size_t i = 0; i < *count; i++) {
        if (export_is_same_key(services->labels[i].key, key)) {
            free((char *)services->labels[i].key);
            services->labels[i] = services->labels[--*count];
        }
    }
    const char *value = key + length + 1;
    if (*value && *count == DAEMON_MAX_LABELS)
        cli_usage_error("--label takes at most %d labels", DAEMON_MAX_LABELS);
    if (*value)
        services->labels[(*count)++] = (struct export_label){TAKE(key), value};
}

/* As strsep at a comma, but `\,` stands for a comma within the label. */
static char *cut_label(char **rest)
{
    char *label = *rest;
    if (!label)
        return NULL;
    char *from = label;
    char *to = label;
    while (*from && *from != ',') {
        from += from[0] == '\\' && from[1] == ',';
        *to++ = *from++;
    }
    *rest = *from ? from + 1 : NULL;
    *to = '\0';
    return label;
}

static void add_labels(struct daemon_services *services, const char *list)
{
    AUTO_FREE char *copy = strdup(list);
    for (char *rest = copy, *label; (label = cut_label(&rest));) {
        label = text_trim(label);
        if (*label)
            add_label(services, label);
    }
}

static uint64_t duration_within(const char *option, const char *text, const char *lowest)
{
    uint64_t value = cli_duration(option, text);
    if (value < cli_duration(option, lowest) || value > 3600 * NS_PER_SECOND)
        cli_usage_error("%s takes a time from %s to 1h, not '%s'", option, lowest, text);
    return value;
}

/* No message quotes the URL, since a mistyped one can have its password anywhere. */
static void check_url(const char *url)
{
    /* A '/' or '?' in a password would make it pass for a port and a path, which are logged. */
    if (strchr(url, '@'))
        cli_usage_error("--push takes no password in its URL; put that in --push-credentials, and "
                        "write any other @ as %%40");
    /* A guess at http:// could send credentials in the clear. */
    if (!strstr(url, "://"))
        cli_usage_error(
            "--push takes a URL, and this has no scheme; start it with http:// or https://");
    struct error error;
    if (push_check_url(url, &error))
        cli_usage_error("%s", error.text);
}

static error_t parse_push_option(int key, char *argument, struct push_options *push)
{
    switch (key) {
    case OPTION_PUSH:
        push->url = unless_empty(text_trim(argument));
        if (push->url)
            check_url(push->url);
        return 0;
    case OPTION_PUSH_FORMAT:
        push->format = strcmp(argument, "otlp") == 0 ? PUSH_OTLP : PUSH_PYROSCOPE;
        if (push->format != PUSH_OTLP && strcmp(argument, "pyroscope") != 0)
            cli_usage_error("--push-format takes pyroscope or otlp, not '%s'", argument);
        return 0;
    case OPTION_PUSH_EVERY:
        push->every = duration_within("--push-every", argument, "1s");
        return 0;
    case OPTION_PUSH_CREDENTIALS:
        push->credentials_path = unless_empty(argument);
        return 0;
    case OPTION_PUSH_TENANT:
        push->tenant = unless_empty(argument);
        if (!is_printable(argument))
            cli_usage_error("--push-tenant takes a name, not '%s'", argument);
        return 0;
    case OPTION_PUSH_CA:
        push->ca_path = unless_empty(argument);
        return 0;
    case OPTION_PUSH_TIMEOUT:
        push->timeout = duration_within("--push-timeout", argument, "100ms");
        return 0;
    case OPTION_PUSH_QUEUE:
        push->queue_size = cli_size_with_unit("--push-queue", argument);
        return 0;
    case OPTION_PUSH_MAX_SIZE:
        push->max_size = cli_size_with_unit("--push-max-size", argument);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static void parse_listen(struct daemon_services *services, const char *text)
{
    services->listens = *text;
    if (strncasecmp(text, "https://", strlen("https://")) == 0)
        cli_usage_error("--listen takes no https:// address, since the daemon has no TLS; put a "
                        "proxy or a tunnel in front of it");
    if (strchr(text, '@'))
        cli_usage_error("--listen takes no password in its address; put that in --token-file");
    if (*text && http_address_parse(text, &services->http_options.address))
        cli_usage_error("--listen takes PORT, HOST:PORT, [IPV6]:PORT or :PORT, not '%s'", text);
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct daemon_services *services = state->input;
    struct http_options *http = &services->http_options;
    switch (key) {
    case OPTION_LISTEN:
        parse_listen(services, text_trim(argument));
        return 0;
    case OPTION_ARGUMENTS:
        services->service.arguments = true;
        return 0;
    case OPTION_TOKEN_FILE:
        http->token_path = unless_empty(argument);
        return 0;
    case OPTION_NO_AUTH:
        http->no_auth = true;
        return 0;
    case OPTION_LABEL:
        add_labels(services, argument);
        return 0;
    default:
        return parse_push_option(key, argument, &services->push_options);
    }
}

static const struct argp_option option_list[] = {
    {NULL, 0, NULL, 0, "HTTP:", 20},
    {"listen", OPTION_LISTEN, "[HOST:]PORT", 0,
     "Serve profiles, metrics and health here, on loopback unless a host is given", 0},
    {"token-file", OPTION_TOKEN_FILE, "FILE", 0,
     "The token that clients must send (RINGSIDE_TOKEN, or a new one in SOCKET.token)", 0},
    {"no-auth", OPTION_NO_AUTH, NULL, 0, "Ask for no token; an error if one is given", 0},
    {NULL, 0, NULL, 0, "Pushing:", 21},
    {"push", OPTION_PUSH, "URL", 0, "Send profiles to this store", 0},
    {"push-format", OPTION_PUSH_FORMAT, "PROTOCOL", 0, "pyroscope (default) or otlp", 0},
    {"push-every", OPTION_PUSH_EVERY, "DURATION", 0, "The length of each profile (15s)", 0},
    {"push-credentials", OPTION_PUSH_CREDENTIALS, "FILE", 0, "Holds a token, or USER:PASSWORD", 0},
    {"push-tenant", OPTION_PUSH_TENANT, "TENANT", 0, "Sent as X-Scope-OrgID", 0},
    {"push-ca", OPTION_PUSH_CA, "FILE", 0, "Trust these authorities, and not the system's", 0},
    {"push-timeout", OPTION_PUSH_TIMEOUT, "DURATION", 0, "For one attempt (10s)", 0},
    {"push-queue", OPTION_PUSH_QUEUE, "SIZE", 0,
     "Memory for profiles that wait (a sixteenth of the budget)", 0},
    {"push-max-size", OPTION_PUSH_MAX_SIZE, "SIZE", 0,
     "The store's limit on a profile, uncompressed (2M)", 0},
    {"label", OPTION_LABEL, "LABELS", 0,
     "KEY=VALUE[,...] for pushed and served profiles; service_name makes them one service", 0},
    {"arguments", OPTION_ARGUMENTS, NULL, 0, EXPORT_ARGUMENTS_HELP, 0},
    {0},
};

const struct argp daemon_services_parser = {.options = option_list, .parser = parse_option};

void daemon_services_complete(struct daemon_services *services)
{
    struct http_options *http = &services->http_options;
    http->token = services->token = variables_get(VARIABLES_TOKEN);
    if (http->no_auth && (http->token_path || http->token))
        cli_usage_error("--no-auth (RINGSIDE_NO_AUTH) lets everyone in, yet %s gives a token; take "
                        "one of them away",
                        http->token_path ? "--token-file (RINGSIDE_TOKEN_FILE)" : VARIABLES_TOKEN);
}

int daemon_services_start(struct daemon_services *services, const struct daemon_options *daemon,
                          struct error *error)
{
    services->service.socket_path = daemon->socket;
    services->service.own_recording = daemon->name;
    services->service.labels = services->labels;
    services->service.budget = &services->exports;
    services->exports.limit = daemon->engine.memory / EXPORTS_SHARE;

    struct push_options *push = &services->push_options;
    push->service = &services->service;
    push->every = push->every ? push->every : 15 * NS_PER_SECOND;
    push->timeout = push->timeout ? push->timeout : 10 * NS_PER_SECOND;
    push->queue_size = push->queue_size ? push->queue_size : daemon->engine.memory / QUEUE_SHARE;
    push->max_size = push->max_size ? push->max_size : STORE_MAX_SIZE;
    int status = push->url ? push_create(push, &services->push, error) : 0;
    if (status || !services->listens)
        return status;

    struct http_options *http = &services->http_options;
    http->service = &services->service;
    http->push = services->push;
    return http_create(http, &services->http, error);
}

void daemon_services_stop(struct daemon_services *services)
{
    push_stop(services->push);
    http_destroy(TAKE(services->http));
    push_destroy(TAKE(services->push));
    free(TAKE(services->token));
    while (services->service.label_count)
        free((char *)services->labels[--services->service.label_count].key);
}
