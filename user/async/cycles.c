#include "async/cycles.h"

#include <fcntl.h>
#include <string.h>

#include "abi/async.h"
#include "abi/registers.h"
#include "base/cleanup.h"
#include "os/clock.h"
#include "os/file.h"

/* Over less than this, the readings' own error would show in the rate. */
#define LEAST_SPAN_NS (5 * NS_PER_MS)

bool cycles_are_steady(void)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    return rs_async_cycles() &&
           file_load(AT_FDCWD, "/sys/devices/system/clocksource/clocksource0/current_clocksource",
                     &name) == 0 &&
           strcmp(buffer_text(&name), RS_CYCLES_CLOCK "\n") == 0;
}

/* The best of several, since an interrupt may come between the readings. */
static struct cycles_pair read_pair(void)
{
    struct cycles_pair best = {0};
    uint64_t least = UINT64_MAX;
    for (int i = 0; i < 5; i++) {
        uint64_t before = clock_now();
        uint64_t reading = rs_async_cycles();
        uint64_t span = clock_now() - before;
        if (span < least)
            best = (struct cycles_pair){reading, before + span / 2};
        least = span < least ? span : least;
    }
    return best;
}

void cycles_update(struct cycles *cycles)
{
    struct cycles_pair now = cycles->latest = read_pair();
    /* The counter starts again after the machine has slept. */
    if (!cycles->newer.time || now.cycles <= cycles->newer.cycles) {
        cycles->older = cycles->newer = now;
        return;
    }
    if (now.time - cycles->newer.time >= LEAST_SPAN_NS) {
        cycles->older = cycles->newer;
        cycles->newer = now;
    }
    cycles->nanoseconds =
        (double)(now.time - cycles->older.time) / (double)(now.cycles - cycles->older.cycles);
}
