#include "os/perf.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "os/file.h"

#define DEFAULT_FREQUENCY 999

/* An event's rows, in the order of enum perf_space. */
#define KIND(name, alias, type, config)                                                \
    {                                                                                  \
        {name, alias, PERF_TYPE_##type, PERF_COUNT_##config, PERF_BOTH_SPACES},        \
            {name ":u", NULL, PERF_TYPE_##type, PERF_COUNT_##config, PERF_USER_SPACE}, \
        {                                                                              \
            name ":k", NULL, PERF_TYPE_##type, PERF_COUNT_##config, PERF_KERNEL_SPACE  \
        }                                                                              \
    }

/* The clock is sampled only while a target runs, which is all that task-clock would change. */
static const struct perf_kind kinds[][PERF_KERNEL_SPACE + 1] = {
    KIND("cpu-clock", "task-clock", SOFTWARE, SW_CPU_CLOCK),
    KIND("page-faults", "faults", SOFTWARE, SW_PAGE_FAULTS),
    KIND("minor-faults", NULL, SOFTWARE, SW_PAGE_FAULTS_MIN),
    KIND("major-faults", NULL, SOFTWARE, SW_PAGE_FAULTS_MAJ),
    KIND("cycles", "cpu-cycles", HARDWARE, HW_CPU_CYCLES),
    KIND("instructions", NULL, HARDWARE, HW_INSTRUCTIONS),
    KIND("cache-references", NULL, HARDWARE, HW_CACHE_REFERENCES),
    KIND("cache-misses", NULL, HARDWARE, HW_CACHE_MISSES),
    KIND("branches", "branch-instructions", HARDWARE, HW_BRANCH_INSTRUCTIONS),
    KIND("branch-misses", NULL, HARDWARE, HW_BRANCH_MISSES),
    KIND("ref-cycles", NULL, HARDWARE, HW_REF_CPU_CYCLES),
};

static bool is_named(const char *known, const char *name, size_t length)
{
    return known && strlen(known) == length && strncmp(known, name, length) == 0;
}

/* `modifiers` is empty, or starts with a colon. */
static const struct perf_kind *choose_space(const struct perf_kind *rows, const char *modifiers,
                                            struct error *error)
{
    if (modifiers[strspn(modifiers, ":uk")]) {
        error_format(error,
                     "%s takes the modifiers :u (user code) and :k (the kernel), not '%.64s'",
                     rows->name, modifiers);
        return NULL;
    }
    bool user = strchr(modifiers, 'u');
    bool kernel = strchr(modifiers, 'k');
    if (user == kernel)
        return &rows[PERF_BOTH_SPACES];
    return &rows[user ? PERF_USER_SPACE : PERF_KERNEL_SPACE];
}

const struct perf_kind *perf_find_kind(const char *name, struct error *error)
{
    CLEANUP(buffer_deinit) struct buffer known = {0};
    size_t length = strcspn(name, ":");
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const struct perf_kind *kind = kinds[i];
        if (is_named(kind->name, name, length) || is_named(kind->alias, name, length))
            return choose_space(kind, name + length, error);
        buffer_printf(&known, "%s%s", known.size ? ", " : "", kind->name);
    }
    error_format(error, "there is no event '%s'; choose from %s", name, buffer_text(&known));
    return NULL;
}

uint64_t perf_highest_frequency(void)
{
    long limit = file_load_number(AT_FDCWD, "/proc/sys/kernel/perf_event_max_sample_rate",
                                  PERF_MAX_FREQUENCY);
    return (uint64_t)MIN(limit, PERF_MAX_FREQUENCY);
}

void perf_complete(struct perf_sampling *sampling)
{
    sampling->kind = sampling->kind ? sampling->kind : kinds[0];
    if (!sampling->frequency && !sampling->period)
        sampling->frequency = DEFAULT_FREQUENCY;
}

bool perf_is_clock(const struct perf_kind *kind)
{
    return kind->type == PERF_TYPE_SOFTWARE && kind->config == PERF_COUNT_SW_CPU_CLOCK;
}

bool perf_is_whole_clock(const struct perf_kind *kind)
{
    return kind == kinds[0];
}

uint64_t perf_period(const struct perf_sampling *sampling)
{
    if (!sampling->frequency)
        return sampling->period;
    if (!perf_is_clock(sampling->kind))
        return 0;
    /* Slightly off, so that work which repeats at the asked rate is swept once in 317 samples. */
    uint64_t round = NS_PER_SECOND / sampling->frequency;
    return round + round / 317;
}

int perf_open(struct perf_event_attr *attributes, unsigned cpu, int cgroup)
{
    attributes->size = sizeof(*attributes);
    unsigned long flags = PERF_FLAG_FD_CLOEXEC | (cgroup >= 0 ? PERF_FLAG_PID_CGROUP : 0);
    int fd = (int)syscall(SYS_perf_event_open, attributes, cgroup, cpu, -1, flags);
    return fd < 0 ? -errno : fd;
}

int perf_open_sampling(const struct perf_sampling *sampling, unsigned cpu, int cgroup)
{
    uint64_t period = perf_period(sampling);
    struct perf_event_attr attributes = {
        .type = sampling->kind->type,
        .config = sampling->kind->config,
        .sample_period = period ? period : sampling->frequency,
        .freq = period == 0,
        .disabled = true,
        .exclude_user = sampling->kind->space == PERF_KERNEL_SPACE,
        .exclude_kernel = sampling->kind->space == PERF_USER_SPACE,
        .exclude_hv = sampling->kind->space != PERF_BOTH_SPACES,
        .sample_type = PERF_NOTICE_TRAILER,
        .sample_id_all = true,
        .use_clockid = true,
        .clockid = CLOCK_MONOTONIC,
    };
    return perf_open(&attributes, cpu, cgroup);
}

bool perf_cpu_is_online(unsigned cpu)
{
    struct perf_event_attr attributes = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .disabled = true};
    AUTO_CLOSE int fd = perf_open(&attributes, cpu, -1);
    return fd != -ENODEV;
}

int perf_explain(int code, const char *event, struct error *error)
{
    if (code == -EACCES || code == -EPERM) {
        bool strict = file_load_number(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid", 2) > 2;
        return error_set(error, code, "not allowed to open perf events; run with sudo, or grant %s",
                         strict ? "CAP_SYS_ADMIN (kernel.perf_event_paranoid is above 2)"
                                : "CAP_PERFMON");
    }
    if (code == -ENOENT || code == -EOPNOTSUPP || code == -ENODEV)
        return error_set(
            error, code,
            "this machine cannot sample %s (most virtual machines have no PMU); use -e cpu-clock",
            event);
    return error_set(error, code, "cannot open the perf event %s: %s", event, strerror(-code));
}
