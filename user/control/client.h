/* The asking side of docs/control-protocol.md. It blocks. Any thread; no state. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/*
 * Sends the request, which it takes over and completes with the version, and waits for the reply.
 * Returns the connection, from which a trace can be read if one follows; `reply` may be NULL. An
 * error's text starts with its code. The wait is the request's `timeout` and a little more.
 */
int control_call(const char *socket_path, json_t *request, json_t **reply, struct error *error);
