/* Records to bytes and back, and the framing constants of docs/trace-format.md. No state. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "trace/records.h"

#define TRACE_MAGIC "RINGSIDE"
#define TRACE_VERSION 1
#define TRACE_FILE_HEADER_SIZE 12

#define TRACE_CHUNK_MAGIC "RSCK"
#define TRACE_CHUNK_HEADER_SIZE 48
#define TRACE_CHUNK_CHECKSUM_OFFSET 40
#define TRACE_CHUNK_MAX_SIZE (64u << 20)

#define TRACE_TRAILER_MAGIC "RSIDEEND"
#define TRACE_TRAILER_SIZE 16

enum trace_chunk_kind {
    TRACE_CHUNK_MANIFEST = 1,
    TRACE_CHUNK_RECORDS,
    TRACE_CHUNK_FOOTER,
};

#define TRACE_CHUNK_RESET 1 /* flag: definitions start again from 1 */

struct trace_chunk {
    uint16_t kind;
    uint16_t flags;
    uint32_t number;
    uint32_t point_size; /* of the sequence point, which comes first in the body */
    uint32_t body_size;
    uint32_t raw_size;
    uint64_t first_time;
    uint64_t last_time;
    uint64_t checksum;
};

void trace_encode_manifest(struct buffer *out);
/* Returns -EBADMSG if the manifest is damaged, or gives a known type other fields than ours. */
int trace_check_manifest(struct cursor manifest);

/* `clock` is the time of the chunk's previous timed record; each call moves it on. */
void trace_encode_record(struct buffer *out, const struct trace_record *record, uint64_t *clock);
/* Passes over the samples that come next, undecoded, while they are before `from` or from `to` on.
 */
void trace_pass_samples(struct cursor *in, uint64_t *clock, uint64_t from, uint64_t to);
/* Returns 1, or 0 after passing over a record of an unknown type, or -EBADMSG. */
int trace_decode_record(struct cursor *in, struct trace_record *record, uint64_t *clock);
