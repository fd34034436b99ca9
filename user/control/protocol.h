/* What both ends of docs/control-protocol.md share. No state. */
#pragma once

#include <jansson.h>
#include <sys/un.h>

#include "base/error.h"
#include "base/text.h"

#define CONTROL_VERSION 1
#define CONTROL_DEFAULT_SOCKET "/run/ringside.sock"
#define CONTROL_MAX_REQUEST (64 * KIB)
#define CONTROL_DEFAULT_TIMEOUT_NS (10 * NS_PER_SECOND)
#define CONTROL_MAX_TIMEOUT_NS (24 * 3600 * NS_PER_SECOND)

static inline void control_release(json_t **value)
{
    json_decref(*value);
}

#define AUTO_JSON __attribute__((cleanup(control_release)))

int control_address(const char *path, struct sockaddr_un *address, struct error *error);

/* Any bytes as a JSON string, escaped as in `dump`; `null` for NULL. */
json_t *control_text(const char *text);
/* JSON's integers are signed, so a value beyond them becomes the largest. */
void control_put_number(json_t *object, const char *name, uint64_t value);
/* The reply for an error, whose text may start with its code. */
json_t *control_failure(const struct error *error);
/* Appends the message, with the version added, as one line; and frees it. */
void control_put_line(struct buffer *out, json_t *message);
