#include "trace/unpacker.h"

#include <errno.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "base/text.h"

#define INPUT_SIZE (64 * KIB)
/* `xz -9` needs 65 MiB, and `zstd --ultra -22` needs 128. */
#define WINDOW_LOG 28
#define TOO_LARGE "it needs more than 256 MiB to unpack; if you trust it, add --no-limits"
#define DAMAGED "its compressed data is damaged"

/* Each step takes from `in` and gives to `out`, and moves them on. */
struct packing {
    const char *name;
    int (*begin)(struct unpacker *unpacker);
    int (*step)(struct unpacker *unpacker);
};

struct unpacker {
    const struct packing *packing;
    int fd;
    struct read_limits *limits;
    z_stream gzip;
    ZSTD_DCtx *zstd;
    lzma_stream xz;
    struct cursor in;
    uint8_t *out;
    size_t room;
    bool input_ended;
    const char *fault;
    uint8_t input[INPUT_SIZE];
};

static void advance(struct unpacker *unpacker, size_t taken, size_t given)
{
    cursor_take(&unpacker->in, taken);
    unpacker->out += given;
    unpacker->room -= given;
}

static int begin_gzip(struct unpacker *unpacker)
{
    const int gzip_header = 16;
    return inflateInit2(&unpacker->gzip, MAX_WBITS + gzip_header) == Z_OK ? 0 : -ENOMEM;
}

static int step_gzip(struct unpacker *unpacker)
{
    z_stream *stream = &unpacker->gzip;
    stream->next_in = (Bytef *)unpacker->in.at;
    stream->avail_in = (uInt)cursor_left(&unpacker->in);
    stream->next_out = unpacker->out;
    stream->avail_out = (uInt)MIN(unpacker->room, UINT_MAX);
    int status = inflate(stream, Z_NO_FLUSH);
    advance(unpacker, (size_t)(stream->next_in - unpacker->in.at),
            (size_t)(stream->next_out - unpacker->out));
    if (status == Z_MEM_ERROR)
        return -ENOMEM;
    if (status == Z_STREAM_END)
        inflateReset(stream);
    else if (status != Z_OK && status != Z_BUF_ERROR)
        unpacker->fault = DAMAGED;
    return 0;
}

static int begin_zstd(struct unpacker *unpacker)
{
    unpacker->zstd = ZSTD_createDCtx();
    if (!unpacker->zstd)
        return -ENOMEM;
    int most = ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound;
    ZSTD_DCtx_setParameter(unpacker->zstd, ZSTD_d_windowLogMax,
                           unpacker->limits ? WINDOW_LOG : most);
    return 0;
}

static int step_zstd(struct unpacker *unpacker)
{
    ZSTD_inBuffer in = {unpacker->in.at, cursor_left(&unpacker->in), 0};
    ZSTD_outBuffer out = {unpacker->out, unpacker->room, 0};
    ZSTD_ErrorCode code = ZSTD_getErrorCode(ZSTD_decompressStream(unpacker->zstd, &out, &in));
    advance(unpacker, in.pos, out.pos);
    if (code == ZSTD_error_memory_allocation)
        return -ENOMEM;
    if (code == ZSTD_error_frameParameter_windowTooLarge && unpacker->limits)
        unpacker->fault = TOO_LARGE;
    else if (code == ZSTD_error_dictionary_wrong)
        unpacker->fault = "it needs a dictionary; unpack it with `zstd -d -D DICTIONARY`";
    else if (code != ZSTD_error_no_error)
        unpacker->fault = DAMAGED;
    return 0;
}

static int begin_xz(struct unpacker *unpacker)
{
    uint64_t limit = unpacker->limits ? 1ull << WINDOW_LOG : UINT64_MAX;
    return lzma_stream_decoder(&unpacker->xz, limit, LZMA_CONCATENATED) == LZMA_OK ? 0 : -ENOMEM;
}

static int step_xz(struct unpacker *unpacker)
{
    lzma_stream *stream = &unpacker->xz;
    stream->next_in = unpacker->in.at;
    stream->avail_in = cursor_left(&unpacker->in);
    stream->next_out = unpacker->out;
    stream->avail_out = unpacker->room;
    lzma_ret status = lzma_code(stream, LZMA_RUN);
    advance(unpacker, (size_t)(stream->next_in - unpacker->in.at),
            (size_t)(stream->next_out - unpacker->out));
    if (status == LZMA_MEM_ERROR)
        return -ENOMEM;
    if (status != LZMA_OK && status != LZMA_BUF_ERROR)
        unpacker->fault = status == LZMA_MEMLIMIT_ERROR ? TOO_LARGE : DAMAGED;
    return 0;
}

static const struct packing *packing_of(struct cursor start)
{
    static const struct packing gzip = {"gzip", begin_gzip, step_gzip};
    static const struct packing zstd = {"zstd", begin_zstd, step_zstd};
    static const struct packing xz = {"xz", begin_xz, step_xz};
    uint32_t magic = (uint32_t)cursor_fixed(&start, 4);
    if ((magic & 0xffffff) == 0x088b1f)
        return &gzip;
    /* pzstd starts with a skippable frame. */
    if (magic == ZSTD_MAGICNUMBER ||
        (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START)
        return &zstd;
    return magic == 0x587a37fd && cursor_fixed(&start, 2) == 'Z' ? &xz : NULL;
}

bool unpacker_knows(struct cursor start)
{
    return packing_of(start) != NULL;
}

int unpacker_create(int fd, struct cursor start, struct read_limits *limits,
                    struct unpacker **result)
{
    struct unpacker *unpacker = calloc(1, sizeof(*unpacker));
    if (!unpacker)
        return -ENOMEM;
    unpacker->packing = packing_of(start);
    unpacker->fd = fd;
    unpacker->limits = limits;
    size_t size = MIN(cursor_left(&start), sizeof(unpacker->input));
    unpacker->in = cursor_over(memcpy(unpacker->input, start.at, size), size);
    if (unpacker->packing->begin(unpacker)) {
        unpacker_destroy(unpacker);
        return -ENOMEM;
    }
    *result = unpacker;
    return 0;
}

void unpacker_destroy(struct unpacker *unpacker)
{
    if (!unpacker)
        return;
    inflateEnd(&unpacker->gzip);
    ZSTD_freeDCtx(unpacker->zstd);
    lzma_end(&unpacker->xz);
    free(unpacker);
}

static int refill(struct unpacker *unpacker)
{
    ssize_t got = TEMP_FAILURE_RETRY(read(unpacker->fd, unpacker->input, sizeof(unpacker->input)));
    if (got < 0)
        return -errno;
    unpacker->in = cursor_over(unpacker->input, (size_t)got);
    unpacker->input_ended = got == 0;
    read_limits_add_input(unpacker->limits, (uint64_t)got);
    return 0;
}

ssize_t unpacker_read(struct unpacker *unpacker, void *data, size_t size)
{
    unpacker->out = data;
    unpacker->room = size;
    /* A step comes before a read, since the library may hold output for which there was no room. */
    while (!unpacker->fault && !unpacker->input_ended && unpacker->room == size) {
        int status = unpacker->packing->step(unpacker);
        if (status == 0 && unpacker->room == size && !cursor_left(&unpacker->in))
            status = refill(unpacker);
        if (status)
            return status;
    }
    size_t given = size - unpacker->room;
    if (!read_limits_count(unpacker->limits, READ_LIMIT_UNPACKED, given))
        return -ENOMEM;
    return (ssize_t)given;
}

const char *unpacker_name(const struct unpacker *unpacker)
{
    return unpacker->packing->name;
}

const char *unpacker_fault(const struct unpacker *unpacker)
{
    return unpacker->fault;
}
