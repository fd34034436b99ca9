#include "analysis/workload.h"

#include <string.h>

#include "base/array.h"

#define UNIT_ENDING ".service"

/*
 * A user's manager holds whatever that user starts, and systemd-run makes up a name for each run:
 * user@1000, run-u17, run-p4242-i4243, or run-r and 32 digits.
 */
static bool names_a_workload(const char *unit)
{
    static const char *const others[] = {"user@", "run-u", "run-r", "run-p"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (strncmp(unit, others[i], strlen(others[i])) != 0)
            continue;
        const char *number = unit + strlen(others[i]);
        size_t length = strspn(number, "0123456789abcdef-i");
        return number[length] != '.' || strcspn(number, "0123456789") >= length;
    }
    return true;
}

/* The innermost service unit in a cgroup's path, or NULL. Its name ends at a '/' or the end. */
static const char *unit_in(const char *cgroup)
{
    const char *unit = NULL;
    for (const char *part = cgroup; *part; part += strspn(part, "/")) {
        const char *end = part + strcspn(part, "/");
        if ((size_t)(end - part) > strlen(UNIT_ENDING) &&
            memcmp(end - strlen(UNIT_ENDING), UNIT_ENDING, strlen(UNIT_ENDING)) == 0)
            unit = part;
        part = end;
    }
    return unit && names_a_workload(unit) ? unit : NULL;
}

void workload_put_name(const struct workload *workload, struct buffer *out)
{
    if (*workload->namespace)
        buffer_printf(out, "%s/", workload->namespace);
    /* A container's cgroup can lie below the unit of the engine that runs all containers. */
    bool is_on_host = !*workload->namespace && !*workload->container_id;
    const char *unit = is_on_host ? unit_in(workload->cgroup) : NULL;
    if (*workload->container_name) {
        buffer_put_text(out, workload->container_name);
    } else if (unit) {
        /* A template can have an instance for each connection. */
        size_t length = strcspn(unit, "@/");
        buffer_printf(out, "%.*s%s", (int)length, unit, unit[length] == '@' ? UNIT_ENDING : "");
    } else {
        buffer_put_text(out, *workload->program ? workload->program : "unknown");
    }
}
