#include "control/protocol.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "base/shortage.h"

static const char *const codes[] = {
    "no-such-recording", "name-taken",      "ended",
    "not-kept",          "no-such-process", "already-traced",
    "already-suspended", "not-suspended",   "initializing",
    "already-detaching", "detached",        "no-daemon",
    "holding-process",   "timeout",         "too-many",
    "not-allowed",       "bad-request",     "unsupported-version",
};

int control_address(const char *path, struct sockaddr_un *address, struct error *error)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (!*path || strlen(path) >= sizeof(address->sun_path))
        return error_set(error, -ENAMETOOLONG,
                         "a socket's path has 1 to %zu bytes; choose another with --socket",
                         sizeof(address->sun_path) - 1);
    memcpy(address->sun_path, path, strlen(path));
    return 0;
}

json_t *control_text(const char *text)
{
    if (!text)
        return json_null();
    CLEANUP(buffer_deinit) struct buffer escaped = {0};
    text_put_escaped(&escaped, text, strlen(text));
    return json_string(buffer_text(&escaped));
}

void control_put_number(json_t *object, const char *name, uint64_t value)
{
    json_object_set_new(object, name, json_integer((json_int_t)MIN(value, INT64_MAX)));
}

json_t *control_failure(const struct error *error)
{
    const char *code = "failed";
    const char *message = error->text;
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        size_t length = strlen(codes[i]);
        if (strncmp(error->text, codes[i], length) == 0 &&
            strncmp(error->text + length, ": ", 2) == 0) {
            code = codes[i];
            message += length + 2;
        }
    }
    return json_pack("{s:b, s:s, s:o}", "ok", false, "code", code, "message",
                     control_text(message));
}

void control_put_line(struct buffer *out, json_t *message)
{
    unsigned shortages = shortage_count();
    AUTO_JSON json_t *line = json_pack("{s:i}", "version", CONTROL_VERSION);
    AUTO_FREE char *text =
        json_object_update(line, message) ? NULL : json_dumps(line, JSON_COMPACT);
    json_decref(message);
    /* Jansson can leave out what it had no memory for, and still succeed. */
    out->failed |= !text || shortage_count() != shortages;
    buffer_printf(out, "%s\n", text ? text : "");
}
