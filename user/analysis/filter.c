#include "analysis/filter.h"

#include "analysis/labels.h"
#include "base/cleanup.h"
#include "base/text.h"

/* So that a container named `db` is not taken for one whose id starts so. */
#define LEAST_ID_LENGTH 6

static bool keeps_process(const struct profile_filter *filter, uint64_t pid)
{
    return !filter->pids.pids.count ||
           (pid <= INT32_MAX && pid_list_has(&filter->pids, (pid_t)pid));
}

/* A name can have commas, spaces and digits, so the text is tried both ways. */
static bool is_thread(const char *wanted, uint64_t tid, const char *name)
{
    if (strcmp(wanted, name) == 0)
        return true;
    CLEANUP(pid_list_deinit) struct pid_list ids = {0};
    return tid <= INT32_MAX && pid_list_parse(&ids, wanted) == 0 && pid_list_has(&ids, (pid_t)tid);
}

bool filter_keeps_thread(const struct profile_filter *filter, uint64_t pid, uint64_t tid,
                         const char *name)
{
    if (!keeps_process(filter, pid))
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

static void put_option(struct buffer *out, size_t start, const char *option, const char *value)
{
    buffer_printf(out, "%s%s ", out->size > start ? " " : "", option);
    text_put_escaped(out, value, strlen(value));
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
}
