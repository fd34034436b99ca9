/*
 * The memory that libringside shares with a recorder: one sealed memfd for each process.
 *
 *     header | a slot for each thread | names | a ring for each slot
 *
 * The library also maps the first page as executable. It never runs it, but the kernel reports such
 * a mapping at once, which is how a recorder finds the file. A recorder holds flock() on it, since
 * a ring has one reader. Programs outlive releases: change only what an old reader passes over.
 */
#pragma once

#include <stdint.h>

#define RS_ASYNC_NAME "ringside-async"
#define RS_ASYNC_MAGIC 0x31434e5953415352ull /* "RSASYNC1" */
/* If this variable is set, a program writes events from its first hook, before it is found. */
#define RS_ASYNC_EARLY_VARIABLE "RINGSIDE_EARLY_TASKS"

#define RS_ASYNC_SLOTS 512
#define RS_ASYNC_RING_SIZE (2u << 20)
#define RS_ASYNC_NAMES_OFFSET (128u << 10)
#define RS_ASYNC_RINGS_OFFSET (4u << 20)
#define RS_ASYNC_RING_OFFSET(slot) (RS_ASYNC_RINGS_OFFSET + (uint64_t)(slot) * RS_ASYNC_RING_SIZE)
#define RS_ASYNC_FILE_SIZE RS_ASYNC_RING_OFFSET(RS_ASYNC_SLOTS)

#define RS_ASYNC_MAX_DEPTH 255
#define RS_ASYNC_MAX_NAME 255
#define RS_ASYNC_MAX_LABELS 512 /* bytes of `key=value` lines */
/* No hook writes more than this, so a writer is never further ahead of its `written`. */
#define RS_ASYNC_MAX_WRITE 4096

/* The control word is the groups that are on, and a revision above them. */
enum rs_async_control {
    RS_ASYNC_TASKS = 1,     /* the other groups need this one */
    RS_ASYNC_FUNCTIONS = 2, /* changes to a stack while its task runs */
    RS_ASYNC_LABELS = 4,
    RS_ASYNC_ALL = 7,
    RS_ASYNC_CYCLES = 0x80, /* not a group: times are to be those of rs_async_cycles */
    RS_ASYNC_GROUPS = 0xff,
    RS_ASYNC_REVISION = 0x100, /* one step; revision 0 is the library's own */
};

/* 0 where there is no such counter. */
static inline uint64_t rs_async_cycles(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    /* Without the barrier, the counter may be read before the work that an event reports. */
    uint64_t cycles;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(cycles));
    return cycles;
#else
    return 0;
#endif
}

enum rs_async_state {
    RS_ASYNC_FREE,
    RS_ASYNC_CLAIMED,
    RS_ASYNC_LIVE,
    RS_ASYNC_EXITED, /* the recorder reads what is left, zeroes the slot and frees it */
};

/* Positions in a ring only grow, and wrap at 2^32, as does the count of events. */
struct rs_async_slot {
    uint64_t written; /* events << 32 | the position after the last one */
    uint64_t lost;    /* hooks that found the ring full */
    uint32_t state;
    uint32_t tid; /* in the program's own PID namespace */
    uint8_t writer_padding[40];
    uint32_t read; /* the recorder's position */
    uint8_t reader_padding[60];
};

struct rs_async_header {
    uint64_t magic;
    uint32_t control;
    uint8_t control_padding[52];
    uint32_t slots_used; /* no higher one has ever been claimed */
    uint32_t unused;
    uint64_t unplaced; /* hooks of threads that found no free slot */
    uint8_t padding[48];
    struct rs_async_slot slots[RS_ASYNC_SLOTS];
};

/*
 * A site is an await point in a function. Its id, times RS_ASYNC_SITE_UNIT, is an offset into the
 * names, where there is a u32 line, the function and the file, each with a NUL. Id 0 is unknown.
 */
#define RS_ASYNC_SITE_UNIT 16
#define RS_ASYNC_NAMES_SIZE (RS_ASYNC_RINGS_OFFSET - RS_ASYNC_NAMES_OFFSET)

/*
 * An event is its id (a byte), the length of the rest (uleb), the time since the thread's last
 * event (uleb), and its fields. No event wraps around the ring's end. A reset's one field is 1 if
 * times are cycles from then on, and 0 for nanoseconds of the program's CLOCK_MONOTONIC.
 *
 *     task, dispatch   sleb: the difference from the thread's last one
 *     kind             uleb: a site
 *     stack            uleb frames kept from the root of the thread's last stack, uleb depth, and a
 *                      uleb site for each further frame, up to RS_ASYNC_MAX_DEPTH in all
 *     labels           the rest of the event
 */
enum rs_async_event {
    RS_ASYNC_WRAP,          /* this byte alone, and not counted: go on from the ring's start */
    RS_ASYNC_RESET,         /* all that deltas refer to is 0 again, also for this event's time */
    RS_ASYNC_OVERFLOW,      /* events are lost from now until a reset */
    RS_ASYNC_CREATE,        /* task, kind, stack. Its parent is the task that runs on the thread */
    RS_ASYNC_RESUME,        /* task, kind, the task's dispatch, its top frame's, stack, labels */
    RS_ASYNC_SUSPEND,       /* stack. This and the next four are about the task resumed last */
    RS_ASYNC_ENTER,         /* the top frame's dispatch, stack */
    RS_ASYNC_CONTINUE,      /* the same, when a function is resumed */
    RS_ASYNC_LEAVE,         /* the same, when one has completed */
    RS_ASYNC_UNWIND,        /* the same, when an exception has ended some */
    RS_ASYNC_COMPLETE,      /* task, kind, uleb outcome */
    RS_ASYNC_TASK_LABELS,   /* task, kind, labels */
    RS_ASYNC_THREAD_LABELS, /* labels */
};
