#include "trace/header.h"

#include <errno.h>

#include "trace/foreign.h"

static int refuse(struct scanner *scanner, const char *path, struct trace_header *header,
                  struct error *error)
{
    struct cursor start;
    int status = scanner_peek(scanner, FOREIGN_START_SIZE, &start);
    if (status)
        return error_set(error, status, "cannot read %s: %s", path, strerror(-status));
    const struct unpacker *unpacker = scanner->unpacker;
    if (unpacker && unpacker_fault(unpacker))
        return error_set(error, -EBADMSG, "cannot unpack %s as %s: %s", path,
                         unpacker_name(unpacker), unpacker_fault(unpacker));
    const struct foreign_kind *kind = foreign_identify(start);
    if (kind && kind->may_hold_traces)
        return error_set(error, -EBADMSG, "%s is %s, which Ringside does not read; %s", path,
                         kind->name, kind->remedy);
    header->content = TRACE_CONTENT_OTHER;
    if (kind)
        return error_set(error, -EBADMSG, "%s is %s, not a Ringside trace; %s", path, kind->name,
                         kind->remedy);
    if (cursor_left(&start))
        return error_set(error, -EBADMSG, "%s is not a Ringside trace", path);
    return error_set(error, -EBADMSG, "%s is empty%s", path, unpacker ? ", or cut short" : "");
}

static int peek_unpacked(struct scanner *scanner, struct cursor *start)
{
    int status = scanner_peek(scanner, TRACE_FILE_HEADER_SIZE, start);
    if (status || !unpacker_knows(*start))
        return status;
    status = scanner_unpack(scanner);
    if (status)
        return status;
    return scanner_peek(scanner, TRACE_FILE_HEADER_SIZE, start);
}

int trace_header_read(struct scanner *scanner, const char *path, struct trace_header *header,
                      struct error *error)
{
    *header = (struct trace_header){0};
    struct cursor start;
    int status = peek_unpacked(scanner, &start);
    if (status)
        return error_set(error, status, "cannot read %s: %s", path, strerror(-status));
    uint64_t magic;
    memcpy(&magic, TRACE_MAGIC, sizeof(magic));
    /* No other kind of file comes within a bit of the magic. */
    int wrong_bits = __builtin_popcountll(cursor_fixed(&start, sizeof(magic)) ^ magic);
    if (wrong_bits > 1)
        return refuse(scanner, path, header, error);
    header->content = TRACE_CONTENT_TRACE;
    header->version = (uint32_t)cursor_fixed(&start, 4);
    header->is_damaged = wrong_bits || header->version == 0;
    if (header->version > TRACE_VERSION)
        return error_set(
            error, -EPROTO,
            "%s has format version %u, and this Ringside reads up to %u; use a newer Ringside",
            path, header->version, TRACE_VERSION);
    /* These bytes are in hand, so nothing can fail. */
    return scanner_take(scanner, TRACE_FILE_HEADER_SIZE, &start);
}
