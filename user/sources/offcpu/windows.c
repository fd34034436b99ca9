#include "sources/offcpu/windows.h"

#include <errno.h>

#include "base/text.h"

#define WRITERS_TIMEOUT_NS NS_PER_SECOND

/* An interrupt's end is attached before its start, so that the count never stays raised. */
#define ATTACHED_PROGRAMS                                                                        \
    "on_irq_handler_exit", "on_softirq_exit", "on_hrtimer_expire_exit", "on_irq_handler_entry",  \
        "on_softirq_entry", "on_hrtimer_expire_entry", "on_move", "on_end_of_life", "on_waking", \
        "on_switch", "on_resume"

static const char *const attached_programs[] = {ATTACHED_PROGRAMS, NULL};
static const char *const loaded_programs[] = {ATTACHED_PROGRAMS, "list_threads",
                                              "list_waits_so_far", "list_last_waits", NULL};

static int configure(struct rs_settings *settings)
{
    int found = kernel_has_tracepoint("sched_exit_tp");
    settings->has_sched_exit = found > 0;
    return MIN(found, 0);
}

const struct kernel_part wait_windows_part = {loaded_programs, "accounts", configure};

static struct rs_offcpu_shared *shared_of(const struct wait_windows *windows)
{
    return &kernel_shared(windows->kernel)->offcpu;
}

int wait_windows_attach(struct wait_windows *windows, unsigned slot)
{
    if (kernel_tier(windows->kernel) == KERNEL_TIER_BASIC && windows->links.users & ~(1u << slot))
        return -EBUSY;
    shared_of(windows)->lone_slot = slot;
    return kernel_links_join(&windows->links, windows->kernel, slot, attached_programs);
}

void wait_windows_detach(struct wait_windows *windows, unsigned slot)
{
    wait_window_close(windows, slot);
    kernel_links_leave(&windows->links, slot);
}

static bool is_of_slot(const void *key, const void *slot)
{
    return ((const struct rs_account_key *)key)->slot == *(const unsigned *)slot;
}

static void delete_accounts(const struct wait_windows *windows, unsigned slot)
{
    kernel_delete_entries(windows->kernel, wait_windows_part.map, is_of_slot, &slot);
}

void wait_window_open(struct wait_windows *windows, unsigned slot, uint64_t time)
{
    /* A switch that was under way may have opened an account just after the last window closed. */
    delete_accounts(windows, slot);
    shared_of(windows)->windows[slot] = (struct rs_wait_window){.since = time};
    __atomic_fetch_or(&shared_of(windows)->open_slots, 1u << slot, __ATOMIC_SEQ_CST);
}

static int list_with(struct wait_windows *windows, const char *program, unsigned slot,
                     struct buffer *out)
{
    kernel_shared(windows->kernel)->listing.slot = (uint8_t)slot;
    return kernel_iterate(windows->kernel, program, out);
}

int wait_window_list(struct wait_windows *windows, unsigned slot, struct buffer *out)
{
    return list_with(windows, "list_waits_so_far", slot, out);
}

int wait_window_end(struct wait_windows *windows, unsigned slot, uint64_t time, struct buffer *out)
{
    /* From here on no account changes, once the switches that are under way have finished. */
    __atomic_store_n(&shared_of(windows)->windows[slot].until, time, __ATOMIC_SEQ_CST);
    int status = kernel_await_writers(windows->kernel, WRITERS_TIMEOUT_NS);
    if (status)
        return status;
    return list_with(windows, "list_last_waits", slot, out);
}

void wait_window_close(struct wait_windows *windows, unsigned slot)
{
    uint32_t bit = 1u << slot;
    if (__atomic_fetch_and(&shared_of(windows)->open_slots, ~bit, __ATOMIC_SEQ_CST) & bit)
        delete_accounts(windows, slot);
}

uint64_t wait_window_take_unaccounted(struct wait_windows *windows, unsigned slot)
{
    return __atomic_exchange_n(&shared_of(windows)->windows[slot].unaccounted, 0, __ATOMIC_RELAXED);
}
