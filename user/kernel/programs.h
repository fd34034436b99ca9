/*
 * How an event source reaches its own programs and maps, which it knows by name. Unless a function
 * says otherwise, it is the control thread's.
 */
#pragma once

#include "abi/shared.h"
#include "base/array.h"
#include "base/buffer.h"
#include "kernel/kernel.h"
#include "kernel/tier.h"

/* The programs change these while they run. Any thread. */
struct rs_shared *kernel_shared(const struct kernel *kernel);
struct rs_cpu *kernel_cpu(const struct kernel *kernel, unsigned cpu);

enum kernel_tier kernel_tier(const struct kernel *kernel);
/* Returns 1 if the kernel has this tracepoint, and 0 if not. Any thread. */
int kernel_has_tracepoint(const char *name);

struct bpf_link;

/*
 * A tracepoint takes a program only once, so the slots that need it share the link. Starts zeroed.
 */
struct kernel_links {
    uint32_t users; /* bit set of slots */
    ARRAY(struct bpf_link *) links;
};

/*
 * `programs` ends with NULL, and is attached in order. One whose tracepoint is absent is skipped.
 */
int kernel_links_join(struct kernel_links *links, const struct kernel *kernel, unsigned slot,
                      const char *const *programs);
/* Safe for a slot that has not joined. */
void kernel_links_leave(struct kernel_links *links, unsigned slot);

/* Only the full tier passes the cookie on. The link owns `event`, unless this fails. */
int kernel_attach_perf_event(const struct kernel *kernel, const char *program, int event,
                             uint64_t cookie, struct bpf_link **link);
/* Accepts NULL. */
void kernel_detach(struct bpf_link *link);

/* Replaces the contents of `out` with what a task iterator writes for all threads. */
int kernel_iterate(const struct kernel *kernel, const char *program, struct buffer *out);

/* Deletes the entries of a hash map that `is_doomed` chooses by their keys. */
void kernel_delete_entries(const struct kernel *kernel, const char *map,
                           bool (*is_doomed)(const void *key, const void *context),
                           const void *context);
