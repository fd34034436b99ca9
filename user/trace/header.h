/* The first bytes of a file that is given as a trace. No state. */
#pragma once

#include "trace/scanner.h"

/* What a file was found to be. */
enum trace_content {
    TRACE_CONTENT_UNKNOWN, /* it could not be read, or it is an archive that might hold traces */
    TRACE_CONTENT_OTHER,
    TRACE_CONTENT_TRACE, /* perhaps damaged, or of a later format */
};

struct trace_header {
    enum trace_content content; /* set after a failure too */
    uint32_t version;
    bool is_damaged;
};

/*
 * Takes the file header from a scanner that is at the start, which from here on unpacks the input
 * if that is compressed. Of anything else than a trace, the error says what it is.
 */
int trace_header_read(struct scanner *scanner, const char *path, struct trace_header *header,
                      struct error *error);
