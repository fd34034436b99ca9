/*
 * Sends and receives on a socket that does not block, until a deadline or a cancellation. The
 * descriptors are borrowed. One thread at a time.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct conversation {
    int fd;
    int cancel; /* each call gives up once this is readable; may be -1 */
    uint64_t deadline;
};

int conversation_send(const struct conversation *conversation, const void *data, size_t size);
/* Returns the bytes that have come, which are 0 only at the end; or -ETIMEDOUT or -ECANCELED. */
ssize_t conversation_receive(const struct conversation *conversation, void *data, size_t size);
int conversation_receive_all(const struct conversation *conversation, void *data, size_t size);
