#include "cli/ui/ctl_status.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "sources/options.h"

static uint64_t number(const json_t *object, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

/* NULL if it is absent. The daemon has escaped it. */
static const char *text(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static const char *word(const json_t *object, const char *name)
{
    return text(object, name) ? text(object, name) : "?";
}

static struct short_text duration(const json_t *object, const char *name)
{
    uint64_t seconds = number(object, name) / NS_PER_SECOND;
    struct short_text result;
    if (seconds < 60)
        snprintf(result.text, sizeof(result.text), "%.1f s",
                 (double)number(object, name) / NS_PER_SECOND);
    else if (seconds < 3600)
        snprintf(result.text, sizeof(result.text), "%" PRIu64 " min %" PRIu64 " s", seconds / 60,
                 seconds % 60);
    else
        snprintf(result.text, sizeof(result.text), "%" PRIu64 " h %" PRIu64 " min", seconds / 3600,
                 seconds / 60 % 60);
    return result;
}

void ctl_status_print_counts(FILE *out, const json_t *recording)
{
    fprintf(out, "%s samples, %s lost, %s incomplete",
            text_count(number(recording, "samples")).text,
            text_count(number(recording, "lost")).text,
            text_count(number(recording, "incomplete")).text);
    if (text(recording, "output"))
        fprintf(out, "; wrote %s to %s", text_size(number(recording, "bytes")).text,
                text(recording, "output"));
    if (number(recording, "files") > 1)
        fprintf(out, ", in %s files", text_count(number(recording, "files")).text);
    fputc('\n', out);
}

static void print_kept(FILE *out, const json_t *kept)
{
    fprintf(out, "  keeps %s of %s, in %s\n", duration(kept, "span_ns").text,
            duration(kept, "limit_ns").text, text_size(number(kept, "bytes")).text);
    if (text(kept, "last_save"))
        fprintf(out, "  saves by itself: %s, the last as %s\n",
                text_count(number(kept, "saves")).text, text(kept, "last_save"));
    if (text(kept, "save_error"))
        fprintf(out, "  ERROR: %s\n", text(kept, "save_error"));
}

static void print_recording(FILE *out, const json_t *recording)
{
    fprintf(out, "\n%s: %s", word(recording, "name"), word(recording, "state"));
    if (text(recording, "reason"))
        fprintf(out, " (%s)", text(recording, "reason"));
    CLEANUP(buffer_deinit) struct buffer sources = {0};
    source_options_summarize(recording, &sources);
    fprintf(out, ", %s\n  %s; %s\n  ", duration(recording, "elapsed_ns").text,
            word(recording, "target"), buffer_text(&sources));
    ctl_status_print_counts(out, recording);
    if (text(recording, "output_error"))
        fprintf(out, "  ERROR: cannot write: %s\n", text(recording, "output_error"));
    if (json_is_object(json_object_get(recording, "kept")))
        print_kept(out, json_object_get(recording, "kept"));
    const json_t *streams = json_object_get(recording, "streams");
    for (size_t i = 0; i < json_array_size(streams); i++) {
        const json_t *stream = json_array_get(streams, i);
        fprintf(out, "  a stream has %s samples, and lost %s\n",
                text_count(number(stream, "samples")).text,
                text_count(number(stream, "lost")).text);
    }
}

void ctl_status_print(FILE *out, const json_t *status)
{
    const json_t *memory = json_object_get(status, "memory");
    fprintf(out,
            "Daemon %" PRIu64 ": %s. Up %s, with %s of CPU time.\nMemory: %s of %s, of which %s is "
            "in the kernel. The peak was %s.\n",
            number(status, "pid"), word(status, "state"), duration(status, "uptime_ns").text,
            duration(status, "cpu_ns").text, text_size(number(memory, "used")).text,
            text_size(number(memory, "budget")).text, text_size(number(memory, "kernel")).text,
            text_size(number(memory, "peak")).text);
    if (text(status, "fault"))
        fprintf(out, "ERROR: %s\n", text(status, "fault"));
    const json_t *stalls = json_object_get(status, "stalls");
    for (size_t i = 0; i < json_array_size(stalls); i++) {
        const json_t *stall = json_array_get(stalls, i);
        bool stops_all = json_is_true(json_object_get(stall, "pipeline"));
        fprintf(out, "Stalled for %s: %s%s\n", duration(stall, "duration_ns").text,
                word(stall, "what"), stops_all ? ", so nothing is being recorded" : "");
    }
    const json_t *holds = json_object_get(status, "holds");
    for (size_t i = 0; i < json_array_size(holds); i++) {
        const json_t *hold = json_array_get(holds, i);
        fprintf(out, "Process %" PRIu64 " is suspended, for another %s at most.\n",
                number(hold, "pid"), duration(hold, "lease_left_ns").text);
    }
    const json_t *recordings = json_object_get(status, "recordings");
    if (json_array_size(recordings) == 0)
        fputs("No recordings.\n", out);
    for (size_t i = 0; i < json_array_size(recordings); i++)
        print_recording(out, json_array_get(recordings, i));
}
