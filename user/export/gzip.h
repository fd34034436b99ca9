/*
 * A gzip stream, written piece by piece. Errors of the output are left for its owner to find.
 * Set `out`, and zero the rest. One thread at a time.
 */
#pragma once

#include <stdio.h>
#include <zlib.h>

#include "base/buffer.h"

struct gzip {
    FILE *out;             /* NULL to only count */
    size_t size;           /* of what was taken from `pending` */
    struct buffer pending; /* the caller appends to this */
    z_stream stream;
    bool started;
};

/* Compresses what is pending, if there is enough of it to be worth a call. */
void gzip_drain(struct gzip *gzip);
/* Ends the stream. Returns -ENOMEM if memory ran out at any point. */
int gzip_finish(struct gzip *gzip);
void gzip_deinit(struct gzip *gzip);
