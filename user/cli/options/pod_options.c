#include "cli/options/pod_options.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "os/containers.h"

#define IDLE "the sidecar stays up, idle, so that the pod can run"

enum {
    OPTION_SIDECAR = 0x500,
    OPTION_POD,
    OPTION_NAMESPACE,
    OPTION_NODE,
};

static const struct argp_option option_list[] = {
    {NULL, 0, NULL, 0, "In Kubernetes:", 22},
    {"sidecar", OPTION_SIDECAR, NULL, 0,
     "Record this pod, and after a fault in setting up stay up, idle", 22},
    {"pod", OPTION_POD, "NAME", 0, "The pod that every process in sight is in", 22},
    {"namespace", OPTION_NAMESPACE, "NAME", 0, "That pod's namespace", 22},
    {"node", OPTION_NODE, "NAME", 0, "The node's name, to label samples with", 22},
    {0},
};

static const char *checked_name(const char *option, const char *name, size_t longest)
{
    if (!*name || strlen(name) > longest)
        cli_usage_error("%s takes a name of 1 to %zu characters", option, longest);
    return name;
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct pod_options *options = state->input;
    switch (key) {
    case OPTION_SIDECAR:
        options->sidecar = true;
        break;
    case OPTION_POD:
        options->place.pod = checked_name("--pod", argument, KUBERNETES_NAME_LENGTH);
        break;
    case OPTION_NAMESPACE:
        options->place.namespace = checked_name("--namespace", argument, KUBERNETES_LABEL_LENGTH);
        break;
    case OPTION_NODE:
        options->place.node = checked_name("--node", argument, KUBERNETES_NAME_LENGTH);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

const struct argp pod_options_parser = {.options = option_list, .parser = parse_option};

/* An exit handler cannot be taken back. */
static bool is_setting_up;

static void wait_instead_of_failing(int status, void *unused __attribute__((unused)))
{
    if (status == EXIT_DONE || !is_setting_up)
        return;
    int endings = cli_catch_endings();
    log_notice(IDLE);
    struct pollfd ending = {.fd = endings, .events = POLLIN};
    while (poll(&ending, 1, -1) < 0)
        continue;
    _exit(EXIT_DONE);
}

/* Before the parser, which exits at the first wrong option, wherever that is. */
void pod_options_begin_set_up(char *const *words)
{
    for (; *words && !is_setting_up; words++)
        if (strcmp(*words, "--sidecar") == 0)
            is_setting_up = on_exit(wait_instead_of_failing, NULL) == 0;
}

void pod_options_end_set_up(void)
{
    is_setting_up = false;
}

static void tell_fault(const struct error *fault)
{
    cli_fail(fault);
    log_notice(IDLE);
}

static enum kubernetes_role role_of(const struct pod_options *options)
{
    if (options->sidecar)
        return KUBERNETES_SIDECAR;
    if (!containers_in_kubernetes())
        return KUBERNETES_NONE;
    return options->place.pod    ? KUBERNETES_DEBUG
           : options->place.node ? KUBERNETES_NODE
                                 : KUBERNETES_NONE;
}

void pod_options_apply(const struct pod_options *options, struct record_options *record,
                       struct daemon_options *daemon)
{
    if (options->place.namespace && !options->place.pod)
        cli_usage_error("--namespace goes with --pod");
    if (options->sidecar && !target_is_given(record->parser.given))
        option_parser_give(&record->parser, "all", NULL);
    daemon->role = role_of(options);
    daemon->stay_up = options->sidecar ? tell_fault : NULL;
    daemon->engine.containers = options->place;
    if (!daemon->engine.memory)
        daemon->engine.memory = kubernetes_default_memory(daemon->role);
}
