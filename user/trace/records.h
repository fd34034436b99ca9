/*
 * Every record type of a trace, described once. The structs, the manifest, the encoder, the
 * decoder and `ringside dump` all follow from the lists here; docs/trace-format.md gives the
 * meanings. To stay readable by every release: never reuse an id or a name, and add fields only at
 * the end of a list, raising the type's version.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* clang-format off */
/*    id  version  name */
#define TRACE_TYPES(T) \
    T( 1, 1, string,   STRING)   \
    T( 2, 2, module,   MODULE)   \
    T( 3, 4, frame,    FRAME)    \
    T( 4, 1, stack,    STACK)    \
    T( 5, 5, start,    START)    \
    T( 6, 1, clock,    CLOCK)    \
    T( 7, 3, sample,   SAMPLE)   \
    T( 8, 1, lost,     LOST)     \
    T( 9, 1, counters, COUNTERS) \
    T(10, 3, process,  PROCESS)  \
    T(11, 1, thread,   THREAD)   \
    T(12, 2, mapping,  MAPPING)  \
    T(13, 1, fork,     FORK)     \
    T(14, 1, exec,     EXEC)     \
    T(15, 1, exit,     EXIT)     \
    T(16, 1, rundown,  RUNDOWN)  \
    T(17, 1, kernel_module, KERNEL_MODULE) \
    T(18, 1, lost_events,   LOST_EVENTS)   \
    T(19, 2, stop,     STOP)     \
    T(20, 1, index,    INDEX)    \
    T(21, 1, totals,   TOTALS)   \
    T(22, 2, wait,     WAIT)     \
    T(23, 1, pause,    PAUSE)    \
    T(24, 1, unpause,  UNPAUSE)  \
    T(25, 2, settings, SETTINGS) \
    T(26, 1, killed,   KILLED)   \
    T(27, 1, snapshot, SNAPSHOT) \
    T(28, 1, snapshot_thread, SNAPSHOT_THREAD) \
    T(29, 1, task,     TASK)     \
    T(30, 1, task_span, TASK_SPAN) \
    T(31, 1, task_end, TASK_END) \
    T(32, 1, task_events, TASK_EVENTS) \
    T(33, 2, snapshot_task, SNAPSHOT_TASK) \
    T(34, 1, throttled, THROTTLED) \
    T(35, 1, recap,    RECAP)    \
    T(36, 1, gap,      GAP)      \
    T(37, 1, measure,  MEASURE)

#define TRACE_STRING_FIELDS(F, s)   F(s, TEXT, text)
#define TRACE_MODULE_FIELDS(F, s)   F(s, TEXT, path) F(s, BYTES, build_id) F(s, TEXT, go_build_id)
#define TRACE_FRAME_FIELDS(F, s)    F(s, UINT, kind) F(s, UINT, module) F(s, UINT, name) \
                                    F(s, UINT, function) F(s, UINT, offset) \
                                    F(s, UINT, file) F(s, UINT, line) F(s, UINT, language) \
                                    F(s, FLAG, inlined)
#define TRACE_STACK_FIELDS(F, s)    F(s, UINT, parent) F(s, UINTS, frames)
#define TRACE_START_FIELDS(F, s)    F(s, TEXT, event) F(s, UINT, frequency) F(s, UINT, period) \
                                    F(s, TEXT, unwind) F(s, TEXT, target) F(s, TEXT, host) \
                                    F(s, TEXT, kernel) F(s, TEXT, machine) F(s, UINT, cpus) \
                                    F(s, TEXT, recorder) F(s, FLAG, off_cpu) \
                                    F(s, TEXT, recording) F(s, TEXT, file) F(s, FLAG, async) \
                                    F(s, TEXT, boot) F(s, UINT, pid_namespace) F(s, TEXT, os)
#define TRACE_CLOCK_FIELDS(F, s)    F(s, UINT, monotonic) F(s, UINT, utc) F(s, UINT, uncertainty)
#define TRACE_SAMPLE_FIELDS(F, s)   F(s, UINT, pid) F(s, UINT, tid) F(s, UINT, cpu) \
                                    F(s, UINT, weight) F(s, UINT, unwinder) \
                                    F(s, FLAG, incomplete) F(s, UINT, stack) \
                                    F(s, UINT, task) F(s, UINT, task_kind) F(s, TEXT, labels) \
                                    F(s, UINT, event)
#define TRACE_LOST_FIELDS(F, s)     F(s, UINT, cpu) F(s, UINT, count)
#define TRACE_COUNTERS_FIELDS(F, s) F(s, UINT, cpu) F(s, UINT, taken) F(s, UINT, ring_full) \
                                    F(s, UINT, queue_full)
#define TRACE_PROCESS_FIELDS(F, s)  F(s, UINT, pid) F(s, UINT, parent) F(s, TEXT, command) \
                                    F(s, TEXT, cgroup) F(s, TEXT, container) \
                                    F(s, TEXT, container_name) F(s, TEXT, pod) \
                                    F(s, TEXT, namespace) F(s, TEXT, node) F(s, TEXT, hierarchy)
#define TRACE_THREAD_FIELDS(F, s)   F(s, UINT, pid) F(s, UINT, tid) F(s, TEXT, name)
#define TRACE_MAPPING_FIELDS(F, s)  F(s, UINT, pid) F(s, UINT, module) F(s, UINT, start) \
                                    F(s, UINT, size) F(s, UINT, offset) F(s, FLAG, program)
#define TRACE_FORK_FIELDS(F, s)     F(s, UINT, pid) F(s, UINT, tid) F(s, UINT, parent) \
                                    F(s, UINT, parent_tid)
#define TRACE_EXEC_FIELDS(F, s)     F(s, UINT, pid) F(s, TEXT, name)
#define TRACE_EXIT_FIELDS(F, s)     F(s, UINT, pid) F(s, UINT, tid)
#define TRACE_RUNDOWN_FIELDS(F, s)  F(s, TEXT, reason) F(s, FLAG, end) F(s, FLAG, complete)
#define TRACE_KERNEL_MODULE_FIELDS(F, s) F(s, TEXT, name) F(s, UINT, size)
#define TRACE_LOST_EVENTS_FIELDS(F, s)   F(s, TEXT, what) F(s, UINT, count)
#define TRACE_STOP_FIELDS(F, s)     F(s, TEXT, reason) F(s, FLAG, has_status) F(s, UINT, status)
#define TRACE_INDEX_FIELDS(F, s)    F(s, UINT, offset) F(s, UINT, first) F(s, UINT, last) \
                                    F(s, FLAG, reset)
#define TRACE_TOTALS_FIELDS(F, s)   F(s, UINT, taken) F(s, UINT, samples) F(s, UINT, lost) \
                                    F(s, UINT, late) F(s, UINT, incomplete)
#define TRACE_WAIT_FIELDS(F, s)     F(s, UINT, pid) F(s, UINT, tid) F(s, UINT, running) \
                                    F(s, UINT, blocked) F(s, UINT, runnable) F(s, UINT, age) \
                                    F(s, UINT, count) F(s, UINT, waker_pid) F(s, UINT, waker_tid) \
                                    F(s, FLAG, interrupt) F(s, FLAG, incomplete) F(s, UINT, stack) \
                                    F(s, TEXT, labels)
#define TRACE_PAUSE_FIELDS(F, s)    F(s, UINT, number)
#define TRACE_UNPAUSE_FIELDS(F, s)  F(s, UINT, number)
#define TRACE_SETTINGS_FIELDS(F, s) F(s, TEXT, event) F(s, UINT, frequency) F(s, UINT, period) \
                                    F(s, TEXT, unwind) F(s, TEXT, target) F(s, FLAG, off_cpu) \
                                    F(s, FLAG, async)
#define TRACE_KILLED_FIELDS(F, s)   F(s, UINT, pid) F(s, UINT, signal)
#define TRACE_SNAPSHOT_FIELDS(F, s) F(s, UINT, pid) F(s, UINT, threads) F(s, UINT, paused) \
                                    F(s, FLAG, exact) F(s, UINT, taken_at)
#define TRACE_SNAPSHOT_THREAD_FIELDS(F, s) F(s, UINT, pid) F(s, UINT, tid) F(s, TEXT, name) \
                                    F(s, TEXT, state) F(s, TEXT, syscall) F(s, UINT, stack)
#define TRACE_TASK_FIELDS(F, s)     F(s, UINT, pid) F(s, UINT, tid) F(s, UINT, kind) \
                                    F(s, UINT, task) F(s, UINT, parent)
#define TRACE_TASK_SPAN_FIELDS(F, s) F(s, UINT, pid) F(s, UINT, tid) F(s, UINT, kind) \
                                    F(s, UINT, stack) F(s, TEXT, labels) F(s, UINT, task) \
                                    F(s, UINT, waited) F(s, UINT, running)
#define TRACE_TASK_END_FIELDS(F, s) F(s, UINT, pid) F(s, UINT, tid) F(s, UINT, kind) \
                                    F(s, UINT, outcome) F(s, TEXT, labels) F(s, UINT, task) \
                                    F(s, UINT, duration)
#define TRACE_TASK_EVENTS_FIELDS(F, s) F(s, UINT, pid) F(s, UINT, tid) F(s, UINT, events) \
                                    F(s, UINT, lost) F(s, UINT, forgotten)
#define TRACE_SNAPSHOT_TASK_FIELDS(F, s) F(s, UINT, pid) F(s, UINT, tid) F(s, UINT, kind) \
                                    F(s, UINT, stack) F(s, TEXT, labels) F(s, UINT, task) \
                                    F(s, UINT, age) F(s, TEXT, state) F(s, TEXT, name)
#define TRACE_THROTTLED_FIELDS(F, s) F(s, UINT, cpu) F(s, UINT, duration)
#define TRACE_RECAP_FIELDS(F, s)    F(s, UINT, reset) F(s, UINT, strings) F(s, UINT, modules) \
                                    F(s, UINT, frames) F(s, UINT, stacks) F(s, UINT, names) \
                                    F(s, UINT, settings)
#define TRACE_GAP_FIELDS(F, s)      F(s, UINT, offset) F(s, UINT, size) F(s, FLAG, names) \
                                    F(s, FLAG, settings)
#define TRACE_MEASURE_FIELDS(F, s)  F(s, TEXT, name) F(s, TEXT, unit) F(s, UINT, sum) \
                                    F(s, UINT, event) F(s, TEXT, event_name) \
                                    F(s, UINT, frequency) F(s, UINT, period)
/* clang-format on */

/* How a measure adds up. */
enum trace_sum {
    TRACE_SUM_WEIGHTS, /* of the samples of its event */
    TRACE_SUM_WAITS,   /* time blocked, or waiting for a CPU */
    TRACE_SUM_ELAPSED, /* the waits, and each thread's running time shared over its event's samples
                        */
};

enum trace_frame_kind {
    TRACE_FRAME_NATIVE,
    TRACE_FRAME_KERNEL,
    TRACE_FRAME_INCOMPLETE, /* a root that stands for missing callers; its name is the reason */
    TRACE_FRAME_ASYNC,      /* of a task's logical stack */
    TRACE_FRAME_JIT,
    TRACE_FRAME_INTERPRETED, /* its module is a source file, and its addresses are lines */
};

enum trace_task_outcome {
    TRACE_TASK_DONE,
    TRACE_TASK_FAILED,
    TRACE_TASK_CANCELLED,
};

/* What finished a sample's user stack. */
enum trace_unwinder {
    TRACE_UNWINDER_NONE, /* it has none */
    TRACE_UNWINDER_KERNEL,
    TRACE_UNWINDER_USER,
    TRACE_UNWINDER_FRAME_POINTER,
};

/* The low two bits give the encoding, so a reader can pass over a kind that it does not know. */
enum trace_kind {
    TRACE_KIND_UINT = 0,
    TRACE_KIND_TEXT = 1,
    TRACE_KIND_FLAG = 4,
    TRACE_KIND_BYTES = 5,
    TRACE_KIND_UINTS = 9,
};

#define TRACE_KIND_IS_NUMBER(kind) (((kind) & 3) == 0)

/* Borrowed, and not terminated. */
struct trace_bytes {
    const void *data;
    size_t size;
};

static inline struct trace_bytes trace_text(const char *text)
{
    return (struct trace_bytes){text, text ? strlen(text) : 0};
}

static inline bool trace_text_is(struct trace_bytes bytes, const char *text)
{
    return bytes.size == strlen(text) && (!bytes.size || memcmp(bytes.data, text, bytes.size) == 0);
}

#define TRACE_C_TYPE_UINT uint64_t
#define TRACE_C_TYPE_FLAG uint64_t
#define TRACE_C_TYPE_TEXT struct trace_bytes
#define TRACE_C_TYPE_BYTES struct trace_bytes
#define TRACE_C_TYPE_UINTS struct trace_bytes /* ULEB128 numbers, back to back */

#define TRACE_DECLARE_FIELD(type, kind, name) TRACE_C_TYPE_##kind name;
#define TRACE_DECLARE_STRUCT(id, version, name, NAME)    \
    struct trace_##name {                                \
        TRACE_##NAME##_FIELDS(TRACE_DECLARE_FIELD, name) \
    };
#define TRACE_DECLARE_ID(id, version, name, NAME) TRACE_##NAME = (id),
#define TRACE_DECLARE_MEMBER(id, version, name, NAME) struct trace_##name name;

TRACE_TYPES(TRACE_DECLARE_STRUCT)

enum trace_type {
    TRACE_TYPES(TRACE_DECLARE_ID) TRACE_TYPE_LIMIT
};

struct trace_record {
    enum trace_type type;
    uint64_t time; /* 0 for definitions and the footer */
    uint64_t late; /* how much earlier the true time is */
    union {
        TRACE_TYPES(TRACE_DECLARE_MEMBER)
    };
};

struct trace_field {
    const char *name;
    enum trace_kind kind;
    size_t offset; /* in struct trace_record */
};

struct trace_schema {
    const char *name;
    enum trace_type type;
    unsigned version;
    const struct trace_field *fields;
    size_t field_count;
};

static inline bool trace_is_definition(enum trace_type type)
{
    return type <= TRACE_STACK;
}

/* Counts a record that is written, for the recap of the next chunk. */
void trace_recap_add(struct trace_recap *recap, const struct trace_record *record);

/* NULL for an id that this release does not know. */
const struct trace_schema *trace_schema(uint64_t type);

static inline uint64_t *trace_number_field(const struct trace_record *record,
                                           const struct trace_field *field)
{
    return (uint64_t *)((char *)record + field->offset);
}

static inline struct trace_bytes *trace_bytes_field(const struct trace_record *record,
                                                    const struct trace_field *field)
{
    return (struct trace_bytes *)((char *)record + field->offset);
}
