/*
 * An engine with no kernel and no threads of its own. The test plays the rings, the side band and
 * the control thread, on a clock that ticks once for each item, and runs the dispatch stage itself.
 * Slot 0 is attached from the start. Only the main thread may use it.
 */
#pragma once

#include "engine/control.h"
#include "engine/dispatch.h"
#include "support/memory_output.h"

#define FAKE_CPUS MEMORY_OUTPUT_CPUS
#define FAKE_OUTPUTS 4
/* Above the kernel's limit, so that no real process is ever read. */
#define FAKE_PID 5000000
#define FAKE_MAPPING_SIZE 0x1000

/* What a slot's observer has been told. */
struct observed {
    struct slot_observer observer;
    uint64_t restarts;
    uint64_t weight;
    uint64_t deaths;
    uint64_t ticks;
};

struct fake_engine {
    struct engine engine;
    uint64_t time; /* of the latest item */
    struct observed observed[RS_SLOTS];
    struct memory_output outputs[FAKE_OUTPUTS];
    unsigned slot_of[FAKE_OUTPUTS];
    uint64_t open; /* bit set of outputs */
};

extern struct fake_engine fake_engine;

void fake_engine_start(const struct plugin *const *plugins, size_t count);
/* A CMocka teardown. */
int fake_engine_stop(void **state);

/* Dispatches all that has been pushed. */
void fake_engine_run(void);
/* Ends the open outputs, and reads all of them back. */
void fake_engine_finish(void);

struct message *fake_message(enum message_type type, unsigned slot, uint64_t outputs);
void fake_attach(unsigned slot);
void fake_open(unsigned output, unsigned slot, size_t queue_limit);
void fake_cut(unsigned output);
void fake_close(unsigned output);
void fake_counters(unsigned slot, unsigned cpu, uint64_t taken, uint64_t ring_full);

void fake_notice(enum sideband_kind kind, pid_t pid, pid_t tid, pid_t parent);
/* Maps a file that cannot be opened, so that its frames are named `NAME+0xOFFSET`. */
void fake_map(pid_t pid, uint64_t start, const char *path);

/* A stack event with one user frame, or none if `address` is 0. Zeroed fields get defaults. */
struct fake_event {
    unsigned type; /* of the record, which may be an unknown one; RS_RECORD_SAMPLE by default */
    unsigned slot;
    unsigned cpu;
    unsigned event;
    pid_t pid;
    uint64_t time;
    uint64_t image;
    uint64_t address;
    uint64_t sequence;  /* a sample's, and also its weight, so that the trace shows it */
    const void *values; /* for any other type */
    size_t values_size;
};

struct rs_stack_event *fake_push(struct fake_event event);
