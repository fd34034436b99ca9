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

static const struct perf_kind kinds[] = {
    {"cpu-clock", NULL, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK},
    {"page-faults", "faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS},
    {"minor-faults", NULL, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN},
    {"major-faults", NULL, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ},
    {"cycles", "cpu-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES},
    {"instructions", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS},
    {"cache-references", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES},
    {"cache-misses", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES},
    {"branches", "branch-instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS},
    {"branch-misses", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES},
    {"ref-cycles", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES},
};

const struct perf_kind *perf_find_kind(const char *name, struct error *error)
{
    CLEANUP(buffer_deinit) struct buffer known = {0};
    for (const struct perf_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        if (strcmp(name, kind->name) == 0 || (kind->alias && strcmp(name, kind->alias) == 0))
            return kind;
        buffer_printf(&known, "%s%s", known.size ? ", " : "", kind->name);
    }
    error_format(error, "there is no event '%s'; choose from %s", name, buffer_text(&known));
    return NULL;
}

void perf_complete(struct perf_sampling *sampling)
{
    sampling->kind = sampling->kind ? sampling->kind : &kinds[0];
    if (!sampling->frequency && !sampling->period)
        sampling->frequency = DEFAULT_FREQUENCY;
}

bool perf_is_clock(const struct perf_kind *kind)
{
    return kind == &kinds[0];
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
