#include "export/gzip.h"

#include <errno.h>
#include <limits.h>

#include "base/text.h"

#define PIECE (64 * KIB)
#define WITH_GZIP_HEADER 16
#define MEMORY_LEVEL 8
/* Above this, tables of small numbers take several times as long and get hardly smaller. */
#define LEVEL 4

static void compress_pending(struct gzip *gzip, int flush)
{
    gzip->size += gzip->pending.size;
    if (!gzip->out) {
        gzip->pending.size = 0;
        return;
    }
    z_stream *stream = &gzip->stream;
    if (!gzip->started)
        gzip->started = deflateInit2(stream, LEVEL, Z_DEFLATED, MAX_WBITS + WITH_GZIP_HEADER,
                                     MEMORY_LEVEL, Z_DEFAULT_STRATEGY) == Z_OK;
    gzip->pending.failed |= !gzip->started || gzip->pending.size > UINT_MAX;
    if (gzip->pending.failed)
        return;
    stream->next_in = gzip->pending.data;
    stream->avail_in = (uInt)gzip->pending.size;
    do {
        uint8_t piece[PIECE];
        stream->next_out = piece;
        stream->avail_out = sizeof(piece);
        deflate(stream, flush);
        fwrite(piece, 1, sizeof(piece) - stream->avail_out, gzip->out);
    } while (stream->avail_out == 0);
    gzip->pending.size = 0;
}

void gzip_drain(struct gzip *gzip)
{
    if (gzip->pending.size >= PIECE)
        compress_pending(gzip, Z_NO_FLUSH);
}

int gzip_finish(struct gzip *gzip)
{
    compress_pending(gzip, Z_FINISH);
    return gzip->pending.failed ? -ENOMEM : 0;
}

void gzip_deinit(struct gzip *gzip)
{
    if (gzip->started)
        deflateEnd(&gzip->stream);
    buffer_deinit(&gzip->pending);
}
