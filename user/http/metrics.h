/* The daemon's status, in Prometheus's text format. No state. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "push/push.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* `status` is as in docs/control-protocol.md. */
void metrics_put_status(struct buffer *out, const json_t *status);
void metrics_put_push(struct buffer *out, const struct push_counts *counts);

/* Whether the recording of this name, or with NULL any, is sampling. */
bool metrics_is_recording(const json_t *status, const char *name);
