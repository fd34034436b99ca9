#include "recording/narrowing.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "control/option_values.h"
#include "os/identity.h"
#include "os/procfs.h"

#define SEPARATORS ", \t\n"

static int parse_user(void *settings, const char *text, struct error *error)
{
    struct narrowing *narrowing = settings;
    narrowing->has_user = text != NULL;
    if (!text)
        return 0;
    AUTO_FREE char *copy = strdup(text);
    if (!copy)
        return option_no_memory(error);
    struct identity identity;
    int status = identity_find_user(&identity, text_trim(copy), error);
    if (status)
        return status;
    narrowing->uid = identity.uid;
    if (identity.entry)
        snprintf(narrowing->user, sizeof(narrowing->user), "%s", identity.entry->pw_name);
    else
        snprintf(narrowing->user, sizeof(narrowing->user), "%u", identity.uid);
    return 0;
}

static int refuse_cpus(const char *cause, const struct cpus *online, struct error *error)
{
    CLEANUP(buffer_deinit) struct buffer list = {0};
    cpus_put_list(online, &list);
    return error_set(error, -EINVAL, "%s; the CPUs online are %s", cause, buffer_text(&list));
}

/* `word` is a number or a range. */
static int add_cpus(struct cpus *cpus, const char *word, const struct cpus *online,
                    struct error *error)
{
    struct cpus more;
    struct error cause;
    int status = cpus_parse(word, &more);
    if (status == -EINVAL)
        return error_set(error, status,
                         "-C takes CPU numbers and rising ranges, such as 0,2-3, not '%.64s'",
                         word);
    if (status || cpus_limit(&more) > MAX(cpus_possible_limit(), cpus_limit(online))) {
        const char *dash = strchr(word, '-');
        error_format(&cause, "there is no CPU %.64s", dash ? dash + 1 : word);
        return refuse_cpus(cause.text, online, error);
    }
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++) {
        if (!cpus_has(&more, cpu))
            continue;
        if (!cpus_has(online, cpu)) {
            error_format(&cause, "CPU %u is offline", cpu);
            return refuse_cpus(cause.text, online, error);
        }
        cpus_add(cpus, cpu);
    }
    return 0;
}

static int parse_cpus(void *settings, const char *text, struct error *error)
{
    struct narrowing *narrowing = settings;
    narrowing->has_cpus = text != NULL;
    narrowing->cpus = (struct cpus){0};
    if (!text)
        return 0;
    struct cpus online;
    int status = cpus_online(&online);
    if (status)
        return error_system(error, status, "list the CPUs");
    AUTO_FREE char *copy = strdup(text);
    if (!copy)
        return option_no_memory(error);
    for (char *rest = copy; rest;) {
        const char *word = strsep(&rest, SEPARATORS);
        status = *word ? add_cpus(&narrowing->cpus, word, &online, error) : 0;
        if (status)
            return status;
    }
    return cpus_count(&narrowing->cpus) ? 0 : refuse_cpus("-C was given no CPU", &online, error);
}

static const struct option_spec specs[] = {
    {
        NARROWING_USER_WORDS,
        .negation_help = "Every user's again",
        .section = OPTION_SECTION_TARGET,
        .key = "user",
        .type = OPTION_TYPE_TEXT,
        .conflict = "-u takes one user",
        .once = true,
        .parse = parse_user,
        .changeable = true,
    },
    {
        NARROWING_CPU_WORDS,
        .negation_help = "On every CPU again",
        .section = OPTION_SECTION_TARGET,
        .key = "cpus",
        .type = OPTION_TYPE_LIST,
        .parse = parse_cpus,
        .changeable = true,
    },
    {0},
};

const struct option_table narrowing_option_table = {.size = sizeof(struct narrowing),
                                                    .specs = specs};

struct cpus narrowing_cpus(const struct narrowing *narrowing)
{
    struct cpus cpus = narrowing->cpus;
    if (!narrowing->has_cpus)
        memset(&cpus, 0xff, sizeof(cpus));
    return cpus;
}

bool narrowing_keeps_process(const struct narrowing *narrowing, int procfs, pid_t pid)
{
    struct procfs_status status;
    return !narrowing->has_user ||
           (procfs_read_status(procfs, pid, &status) == 0 && status.uid == narrowing->uid);
}

void narrowing_put_words(const struct narrowing *narrowing, struct buffer *out)
{
    if (narrowing->has_user)
        buffer_printf(out, " of user %s", narrowing->user);
    if (!narrowing->has_cpus)
        return;
    buffer_put_text(out, cpus_count(&narrowing->cpus) == 1 ? " on CPU " : " on CPUs ");
    cpus_put_list(&narrowing->cpus, out);
}
