#include "http/metrics.h"

#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"

enum unit {
    PLAIN,
    SECONDS,  /* from nanoseconds */
    LENGTH,   /* of an array */
    PRESENCE, /* 1 unless null */
};

/* Counters are those whose names end in _total. */
struct metric {
    const char *name;
    const char *help;
    enum unit unit;
    const char *member;
    const char *inner; /* if the member is an object */
};

static const struct metric of_daemon[] = {
    {"ringside_fault", "Whether a fault in the set-up keeps the daemon idle.", PRESENCE, "fault",
     NULL},
    {"ringside_uptime_seconds", "Time since the daemon started.", SECONDS, "uptime_ns", NULL},
    {"process_cpu_seconds_total", "The daemon's own CPU time.", SECONDS, "cpu_ns", NULL},
    {"process_resident_memory_bytes", "The daemon's resident size.", PLAIN, "memory", "resident"},
    {"ringside_memory_budget_bytes", "The memory budget.", PLAIN, "memory", "budget"},
    {"ringside_memory_used_bytes", "The memory in use, as measured.", PLAIN, "memory", "used"},
    {"ringside_memory_peak_bytes", "The most that has been in use.", PLAIN, "memory", "peak"},
    {"ringside_memory_kernel_bytes", "The part in the kernel.", PLAIN, "memory", "kernel"},
    {"ringside_held_processes", "Processes held suspended.", LENGTH, "holds", NULL},
};

static const struct metric of_recording[] = {
    {"ringside_samples_taken_total", "Samples that the kernel took.", PLAIN, "taken", NULL},
    {"ringside_samples_recorded_total", "Samples that were recorded.", PLAIN, "samples", NULL},
    {"ringside_samples_lost_total", "Samples that were lost.", PLAIN, "lost", NULL},
    {"ringside_samples_incomplete_total", "Recorded samples whose stacks stop early.", PLAIN,
     "incomplete", NULL},
    {"ringside_output_bytes_total", "Bytes written.", PLAIN, "bytes", NULL},
    {"ringside_output_files_total", "Files finished.", PLAIN, "files", NULL},
    {"ringside_output_failing", "Whether the output fails now.", PRESENCE, "output_error", NULL},
    {"ringside_kept_seconds", "The time that the flight recorder holds.", SECONDS, "kept",
     "span_ns"},
    {"ringside_kept_bytes", "The memory that it takes.", PLAIN, "kept", "bytes"},
    {"ringside_saves_total", "Saves that it made by itself.", PLAIN, "kept", "saves"},
    {"ringside_streams", "Readers of the live trace.", LENGTH, "streams", NULL},
};

static const char *const daemon_states[] = {"initializing", "active", "detaching", "detached"};
static const char *const recording_states[] = {"starting", "running", "paused",
                                               "stopping", "ended",   "failed"};

static void put_heading(struct buffer *out, const char *name, const char *help)
{
    bool counter = strcmp(strrchr(name, '_'), "_total") == 0;
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
                  counter ? "counter" : "gauge");
}

static void put_label(struct buffer *out, char before, const char *key, const char *value)
{
    buffer_printf(out, "%c%s=\"", before, key);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            buffer_put_text(out, "\\");
        buffer_put(out, *value == '\n' ? "n" : value, 1);
    }
    buffer_put_text(out, "\"");
}

/* `recording` and `key` may each be NULL. */
static void put_line(struct buffer *out, const char *name, const json_t *recording, const char *key,
                     const char *text, uint64_t value, enum unit unit)
{
    buffer_put_text(out, name);
    if (recording)
        put_label(out, '{', "recording", service_text(recording, "name"));
    if (key)
        put_label(out, recording ? ',' : '{', key, text);
    buffer_put_text(out, recording || key ? "} " : " ");
    if (unit == SECONDS)
        buffer_printf(out, "%llu.%09llu\n", value / NS_PER_SECOND, value % NS_PER_SECOND);
    else
        buffer_printf(out, "%" PRIu64 "\n", value);
}

static void put_member(struct buffer *out, const struct metric *metric, const json_t *object,
                       const json_t *recording)
{
    const json_t *value = json_object_get(object, metric->member);
    value = metric->inner ? json_object_get(value, metric->inner) : value;
    if (!value)
        return;
    uint64_t number = metric->unit == LENGTH     ? json_array_size(value)
                      : metric->unit == PRESENCE ? !json_is_null(value)
                                                 : (uint64_t)json_integer_value(value);
    put_line(out, metric->name, recording, NULL, NULL, number, metric->unit);
}

static void put_single(struct buffer *out, const char *name, const char *help, uint64_t value,
                       enum unit unit)
{
    put_heading(out, name, help);
    put_line(out, name, NULL, NULL, NULL, value, unit);
}

static bool is_in_state(const json_t *object, const char *state)
{
    return strcmp(service_text(object, "state"), state) == 0;
}

bool metrics_is_recording(const json_t *status, const char *name)
{
    size_t at;
    const json_t *recording;
    json_array_foreach(json_object_get(status, "recordings"), at, recording)
        if (is_in_state(recording, "running") &&
            (!name || strcmp(service_text(recording, "name"), name) == 0))
            return is_in_state(status, "active");
    return false;
}

static void put_recordings(struct buffer *out, const json_t *recordings)
{
    size_t at;
    const json_t *recording;
    const char *name = "ringside_recording_state";
    put_heading(out, name, "1 for the state that the recording is in.");
    json_array_foreach(recordings, at, recording)
        for (size_t i = 0; i < COUNT_OF(recording_states); i++)
            put_line(out, name, recording, "state", recording_states[i],
                     is_in_state(recording, recording_states[i]), PLAIN);

    for (size_t i = 0; i < COUNT_OF(of_recording); i++) {
        put_heading(out, of_recording[i].name, of_recording[i].help);
        json_array_foreach(recordings, at, recording)
            put_member(out, &of_recording[i], recording, recording);
    }

    name = "ringside_incomplete_stacks_total";
    put_heading(out, name, "Recorded samples whose stacks stop early, by reason.");
    json_array_foreach(recordings, at, recording) {
        const char *reason;
        const json_t *count;
        json_object_foreach(json_object_get(recording, "incomplete_by_reason"), reason, count)
            put_line(out, name, recording, "reason", reason, (uint64_t)json_integer_value(count),
                     PLAIN);
    }
}

static void put_stalls(struct buffer *out, const json_t *stalls)
{
    size_t of_pipeline = 0;
    size_t at;
    const json_t *stall;
    json_array_foreach(stalls, at, stall)
        of_pipeline += json_is_true(json_object_get(stall, "pipeline"));
    const char *name = "ringside_stalls";
    put_heading(out, name, "Threads that make no progress now, by kind.");
    put_line(out, name, NULL, "kind", "pipeline", of_pipeline, PLAIN);
    put_line(out, name, NULL, "kind", "worker", json_array_size(stalls) - of_pipeline, PLAIN);
}

void metrics_put_status(struct buffer *out, const json_t *status)
{
    const char *name = "ringside_build_info";
    put_heading(out, name, "The daemon's version.");
    put_line(out, name, NULL, "version", service_text(status, "version"), 1, PLAIN);
    name = "ringside_state";
    put_heading(out, name, "1 for the state that the daemon is in.");
    for (size_t i = 0; i < COUNT_OF(daemon_states); i++)
        put_line(out, name, NULL, "state", daemon_states[i], is_in_state(status, daemon_states[i]),
                 PLAIN);
    put_single(out, "ringside_ready", "Whether any recording is sampling.",
               metrics_is_recording(status, NULL), PLAIN);
    for (size_t i = 0; i < COUNT_OF(of_daemon); i++) {
        put_heading(out, of_daemon[i].name, of_daemon[i].help);
        put_member(out, &of_daemon[i], status, NULL);
    }
    put_stalls(out, json_object_get(status, "stalls"));
    put_recordings(out, json_object_get(status, "recordings"));
}

void metrics_put_push(struct buffer *out, const struct push_counts *counts)
{
    put_single(out, "ringside_push_sent_total", "Profiles that the server took.", counts->sent,
               PLAIN);
    put_single(out, "ringside_push_retried_total", "Attempts after a profile's first.",
               counts->retried, PLAIN);
    const char *name = "ringside_push_dropped_total";
    put_heading(out, name, "Profiles that were given up, by reason.");
    for (enum push_drop reason = 0; reason < PUSH_DROP_COUNT; reason++)
        put_line(out, name, NULL, "reason", push_drop_name(reason), counts->dropped[reason], PLAIN);
    put_single(out, "ringside_push_sent_samples_total", "Samples in the profiles that it took.",
               counts->sent_samples, PLAIN);
    put_single(out, "ringside_push_lost_samples_total",
               "Samples that were lost before they reached a profile.", counts->lost_samples,
               PLAIN);
    put_single(out, "ringside_push_queued_profiles", "Profiles not yet sent or given up.",
               counts->queued, PLAIN);
    put_single(out, "ringside_push_queued_bytes", "The memory that they take.",
               counts->queued_bytes, PLAIN);
    put_single(out, "ringside_push_last_success_timestamp_seconds",
               "When the server last took a profile, or 0.", counts->last_success, SECONDS);
}
