#include "os/clock.h"

#include <string.h>

#include "base/cleanup.h"
#include "os/file.h"

/* A fact about the whole process, not a setting. */
static uint64_t namespace_offset;

uint64_t clock_offset_of(int procfs, const char *process)
{
    char path[64];
    snprintf(path, sizeof(path), "%s/timens_offsets", process);
    CLEANUP(buffer_deinit) struct buffer text = {0};
    const char *line =
        file_load(procfs, path, &text) ? NULL : strstr(buffer_text(&text), "monotonic");
    if (!line)
        return 0;
    char *end;
    uint64_t seconds = (uint64_t)strtoll(line + strlen("monotonic"), &end, 10);
    return seconds * NS_PER_SECOND + strtoull(end, NULL, 10);
}

void clock_init(int procfs)
{
    uint64_t offset = clock_offset_of(procfs, "self");
    if (offset != namespace_offset)
        namespace_offset = offset;
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return clock_nanoseconds(time);
}

uint64_t clock_now(void)
{
    return read_clock(CLOCK_MONOTONIC) - namespace_offset;
}

struct clock_pair clock_read_pair(void)
{
    struct clock_pair best = {.uncertainty = UINT64_MAX};
    for (int i = 0; i < 5; i++) {
        uint64_t before = clock_now();
        uint64_t utc = read_clock(CLOCK_REALTIME);
        uint64_t half = (clock_now() - before + 1) / 2;
        if (half < best.uncertainty)
            best = (struct clock_pair){before + half, utc, half};
    }
    return best;
}

void clock_sleep(uint64_t nanoseconds)
{
    struct timespec time = clock_timespec(nanoseconds);
    nanosleep(&time, NULL);
}
