#include "os/cpus.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "os/file.h"

int cpus_parse(const char *list, struct cpus *cpus)
{
    *cpus = (struct cpus){0};
    while (*list && *list != '\n') {
        char *end;
        unsigned long first = strtoul(list, &end, 10);
        unsigned long last =
            *end == '-' && isdigit((unsigned char)end[1]) ? strtoul(end + 1, &end, 10) : first;
        if (!isdigit((unsigned char)*list) || first > last)
            return -EINVAL;
        if (last >= CPUS_MAX)
            return -ERANGE;
        for (unsigned long cpu = first; cpu <= last; cpu++)
            cpus_add(cpus, (unsigned)cpu);
        list = end + (*end == ',');
    }
    return 0;
}

void cpus_put_list(const struct cpus *cpus, struct buffer *out)
{
    const char *separator = "";
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++) {
        if (!cpus_has(cpus, cpu))
            continue;
        unsigned first = cpu;
        while (cpu + 1 < CPUS_MAX && cpus_has(cpus, cpu + 1))
            cpu++;
        buffer_printf(out, "%s%u", separator, first);
        if (cpu > first)
            buffer_printf(out, "-%u", cpu);
        separator = ",";
    }
}

static int load(const char *path, struct cpus *cpus)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    int status = file_load(AT_FDCWD, path, &text);
    return status ? status : cpus_parse(buffer_text(&text), cpus);
}

int cpus_online(struct cpus *cpus)
{
    return load("/sys/devices/system/cpu/online", cpus);
}

unsigned cpus_limit(const struct cpus *cpus)
{
    unsigned limit = CPUS_MAX;
    while (limit && !cpus_has(cpus, limit - 1))
        limit--;
    return limit;
}

unsigned cpus_possible_limit(void)
{
    struct cpus possible;
    return load("/sys/devices/system/cpu/possible", &possible) ? 0 : cpus_limit(&possible);
}

unsigned cpus_count(const struct cpus *cpus)
{
    return (unsigned)CPU_COUNT_S(sizeof(cpus->bits), (const cpu_set_t *)cpus->bits);
}

void cpus_add_affinity(struct cpus *cpus, pid_t tid)
{
    struct cpus allowed = {0};
    sched_getaffinity(tid, sizeof(allowed.bits), (cpu_set_t *)allowed.bits);
    for (size_t i = 0; i < COUNT_OF(cpus->bits); i++)
        cpus->bits[i] |= allowed.bits[i];
}
