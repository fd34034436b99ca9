#include "analysis/filter.h"

#include <fnmatch.h>

#include "analysis/labels.h"
#include "analysis/names.h"
#include "base/cleanup.h"
#include "base/pattern.h"
#include "base/text.h"

/* So that a container named `db` is not taken for one whose id starts so. */
#define LEAST_ID_LENGTH 6

bool filter_keeps_process(const struct profile_filter *filter, uint64_t pid)
{
    return !filter->pids.pids.count ||
           (pid <= INT32_MAX && pid_list_has(&filter->pids, (pid_t)pid));
}

/* Brackets round all of it are those of a name such as `[tasks]`, and `+` is of `g++`. */
static bool is_pattern(const char *text)
{
    return strpbrk(text, "*?|^$\\") || strstr(text, ".+") || (*text != '[' && strchr(text, '['));
}

/* As the shell's patterns match; or as a regular expression does all of it, unless anchored. */
static bool is_like(const char *wanted, const char *name)
{
    if (fnmatch(wanted, name, 0) == 0)
        return true;
    struct pattern *pattern = NULL;
    struct error unused;
    bool is_anchored = *wanted == '^' || wanted[strlen(wanted) - 1] == '$';
    bool matches = pattern_create(wanted, !is_anchored, &pattern, &unused) == 0 &&
                   pattern_matches(pattern, name) > 0;
    pattern_destroy(pattern);
    return matches;
}

/* A name can have commas, spaces, digits and stars, so the text is tried in every way. */
static bool is_thread(const char *wanted, uint64_t tid, const char *name)
{
    bool may_be_cut = strlen(name) == NAMES_THREAD_LENGTH;
    if (strncmp(wanted, name, strlen(name) + !may_be_cut) == 0)
        return true;
    if (is_pattern(wanted) && is_like(wanted, name))
        return true;
    CLEANUP(pid_list_deinit) struct pid_list ids = {0};
    return tid <= INT32_MAX && pid_list_parse(&ids, wanted) == 0 && pid_list_has(&ids, (pid_t)tid);
}

bool filter_keeps_thread(const struct profile_filter *filter, uint64_t pid, uint64_t tid,
                         const char *name)
{
    if (!filter_keeps_process(filter, pid))
        return false;
    array_for_each(wanted, &filter->threads.names)
        if (is_thread(*wanted, tid, name))
            return true;
    return !filter_names_threads(filter);
}

static bool is_container(const char *wanted, const char *const home[HOME_COUNT])
{
    return strcmp(wanted, home[HOME_CONTAINER_NAME]) == 0 ||
           strncmp(wanted, home[HOME_CONTAINER], MAX(strlen(wanted), LEAST_ID_LENGTH)) == 0;
}

static bool is_pod(const char *wanted, const char *const home[HOME_COUNT])
{
    const char *slash = strchr(wanted, '/');
    if (!slash)
        return strcmp(wanted, home[HOME_POD]) == 0;
    size_t length = (size_t)(slash - wanted);
    return strncmp(wanted, home[HOME_NAMESPACE], length) == 0 && !home[HOME_NAMESPACE][length] &&
           strcmp(slash + 1, home[HOME_POD]) == 0;
}

static bool any_matches(const struct filter_names *wanted, const char *const home[HOME_COUNT],
                        bool (*matches)(const char *wanted, const char *const home[HOME_COUNT]))
{
    array_for_each(name, &wanted->names)
        if (matches(*name, home))
            return true;
    return wanted->names.count == 0;
}

bool filter_keeps_home(const struct profile_filter *filter, const char *const home[HOME_COUNT])
{
    return any_matches(&filter->containers, home, is_container) &&
           any_matches(&filter->pods, home, is_pod);
}

/* Whether the labels have `wanted`, or another of the values that the filter gives for its key. */
static bool has_one_like(const struct profile_filter *filter, struct trace_bytes labels,
                         const char *wanted)
{
    size_t with_sign = strcspn(wanted, "=") + 1;
    array_for_each(other, &filter->labels.names)
        if (strncmp(*other, wanted, with_sign) == 0 && labels_have(labels, *other))
            return true;
    return false;
}

bool filter_keeps_labels(const struct profile_filter *filter, struct trace_bytes labels)
{
    array_for_each(wanted, &filter->labels.names)
        if (!has_one_like(filter, labels, *wanted))
            return false;
    return true;
}

/* With quotes where a shell would need them. */
static void put_option(struct buffer *out, size_t start, const char *option, const char *value)
{
    const char *quote = strpbrk(value, " \t\"#$&'()*;<>?[\\]^`{|}~!") ? "'" : "";
    buffer_printf(out, "%s%s %s", out->size > start ? " " : "", option, quote);
    for (size_t length; *value; value += length) {
        length = MAX(strcspn(value, "'"), 1);
        if (*value == '\'')
            buffer_put_text(out, "'\\''");
        else
            text_put_escaped(out, value, length);
    }
    buffer_put_text(out, quote);
}

static void put_names(struct buffer *out, size_t start, const char *option,
                      const struct filter_names *list)
{
    array_for_each(name, &list->names)
        put_option(out, start, option, *name);
}

void filter_describe(const struct profile_filter *filter, struct buffer *out)
{
    size_t start = out->size;
    array_for_each(pid, &filter->pids.pids)
        buffer_printf(out, "%s%d", pid == filter->pids.pids.items ? "--pid " : ",", *pid);
    put_names(out, start, "--thread", &filter->threads);
    put_names(out, start, "--container", &filter->containers);
    put_names(out, start, "--pod", &filter->pods);
    put_names(out, start, "--where", &filter->labels);
    put_names(out, start, "--focus", &filter->focus);
    put_names(out, start, "--ignore", &filter->ignore);
    if (filter->frames != FRAMES_ALL)
        put_option(out, start, "--frames", frames_name(filter->frames));
    if (filter->waits != STREAM_ALL_WAITS)
        put_option(out, start, "--waits",
                   filter->waits == STREAM_TASKS_WAITS ? "tasks" : "threads");
}
