#include "push/verdict.h"

#include <ctype.h>

#include "base/cleanup.h"
#include "base/cursor.h"
#include "base/text.h"

#define MAX_QUOTED 300

struct phrase {
    const char *text;
    enum push_verdict verdict;
};

/*
 * Pyroscope's status says little: 400, 422, 429 and 500 each stand for faults of several kinds,
 * and which depends on its version. The first of these phrases in its message decides.
 */
static const struct phrase phrases[] = {
    {"max_profile_size", PUSH_TRY_SMALLER},
    {"max_profile_stacktrace_samples", PUSH_TRY_SMALLER},
    {"size exceeds", PUSH_TRY_SMALLER},
    {"message larger than max", PUSH_TRY_SMALLER},
    {"outside of ingestion window", PUSH_TOO_OLD},
    /* It has kept the series that it knew, which another try would add again. */
    {"series limit exceeded", PUSH_REFUSED},
    /* It quotes a profile's labels only in a complaint about that profile. */
    {"'{}'", PUSH_REFUSED},
    {"invalid_argument", PUSH_REFUSED},
    {"rate limit", PUSH_TRY_SLOWER},
    {"resource_exhausted", PUSH_TRY_SLOWER},
    {"unavailable", PUSH_TRY_LATER},
    {"deadline_exceeded", PUSH_TRY_LATER},
    {"deadline exceeded", PUSH_TRY_LATER},
    {"canceled", PUSH_TRY_LATER},
    /* A fault behind its front door, such as too few live replicas or a failed write to disk. */
    {"failed: unknown: ", PUSH_TRY_LATER},
    {"failed: internal: ", PUSH_TRY_LATER},
};

/* The last field of this number: its bytes, or none and its value. */
static struct cursor find_field(struct cursor in, uint64_t field, uint64_t *value)
{
    struct cursor found = cursor_over(NULL, 0);
    while (cursor_left(&in)) {
        uint64_t tag = cursor_uleb(&in);
        uint64_t number = cursor_uleb(&in);
        if ((tag & 7) != 0 && (tag & 7) != 2)
            break;
        struct cursor bytes = cursor_split(&in, tag & 7 ? MIN(number, cursor_left(&in)) : 0);
        if (tag >> 3 == field && tag & 7)
            found = bytes;
        else if (tag >> 3 == field && value)
            *value = number;
    }
    return found;
}

/* Labels are left out: they are long, and a target chooses some, so they could hold any phrase. */
static void put_without_labels(struct buffer *out, struct cursor text)
{
    const uint8_t *open = cursor_left(&text) ? memmem(text.at, cursor_left(&text), "'{", 2) : NULL;
    if (open) {
        text_put_escaped(out, text.at, (size_t)(open + 2 - text.at));
        const uint8_t *close = text.end;
        for (const uint8_t *at = open + 2; at + 1 < text.end; at++)
            close = memcmp(at, "}'", 2) == 0 ? at : close;
        text.at = close;
    }
    while (cursor_left(&text) && isspace(text.end[-1]))
        text.end--;
    text_put_escaped(out, text.at, cursor_left(&text));
}

static enum push_verdict verdict_of(enum push_format format, long code, const char *message)
{
    if (code / 100 == 2)
        return PUSH_TAKEN;
    if (code == 413)
        return PUSH_TRY_SMALLER;
    if (code == 400 || code == 422 || code == 429 || code == 500)
        for (size_t i = 0; i < COUNT_OF(phrases); i++)
            if (strstr(message, phrases[i].text))
                return phrases[i].verdict;
    if (code == 429)
        return PUSH_TRY_SLOWER;
    /* OTLP forbids another try after any other status. */
    if (code >= 502 && code <= 504)
        return PUSH_TRY_LATER;
    return format == PUSH_PYROSCOPE && (code == 408 || code >= 500) ? PUSH_TRY_LATER : PUSH_REFUSED;
}

static const char *remedy_for(long code)
{
    if (code == 401 || code == 403)
        return "; check --push-credentials and --push-tenant";
    return code == 404 || code / 100 == 3 ? "; check --push and --push-format" : "";
}

enum push_verdict push_judge(enum push_format format, const struct push_exchange *exchange,
                             struct error *why)
{
    if (!exchange->code) {
        *why = exchange->fault;
        return PUSH_TRY_LATER;
    }
    struct cursor text = cursor_over(exchange->answer.data, exchange->answer.size);
    bool is_status = cursor_left(&text) && (*text.at == 0x08 || *text.at == 0x12);
    uint64_t rejected = 0;
    /* OTLP's success has a partial_success first, and its failure is a Status. */
    if (format == PUSH_OTLP && exchange->code / 100 == 2) {
        text = find_field(text, 1, NULL);
        find_field(text, 1, &rejected);
    }
    /* Both have a message second. */
    if (format == PUSH_OTLP && (rejected || is_status))
        text = find_field(text, 2, NULL);
    CLEANUP(buffer_deinit) struct buffer message = {0};
    put_without_labels(&message, text);
    const char *shown = buffer_text(&message);
    error_format(why, "the server answered %ld%s%.*s%s", exchange->code, *shown ? ": " : "",
                 (int)text_cut_length(shown, MAX_QUOTED), shown, remedy_for(exchange->code));
    return rejected ? PUSH_REFUSED : verdict_of(format, exchange->code, shown);
}
