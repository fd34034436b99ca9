/*
 * Reads a file or a pipe that gzip, zstd or xz compressed, front to back. Streams that follow each
 * other are read as one, as those programs do. One thread at a time.
 */
#pragma once

#include <sys/types.h>

#include "base/cursor.h"
#include "trace/read_limits.h"

struct unpacker;

/* Whether input that starts with these bytes is for an unpacker. Six bytes are enough. */
bool unpacker_knows(struct cursor start);

/*
 * `start` is what was read of `fd` already, and unpacker_knows it. The descriptor and the limits
 * are borrowed. Fails with -ENOMEM.
 */
int unpacker_create(int fd, struct cursor start, struct read_limits *limits,
                    struct unpacker **result);
void unpacker_destroy(struct unpacker *unpacker);

/* As read(2), but with a negative errno. Input that is cut short or has a fault just ends. */
ssize_t unpacker_read(struct unpacker *unpacker, void *data, size_t size);

/* "gzip", "zstd" or "xz". */
const char *unpacker_name(const struct unpacker *unpacker);
/* Why the input ended early; NULL if it has not, or was only cut short. */
const char *unpacker_fault(const struct unpacker *unpacker);
