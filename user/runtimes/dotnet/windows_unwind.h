/* Windows' unwind data, which .NET uses on Linux too, as a row of CFI. No state. */
#pragma once

#include "base/cursor.h"
#include "unwind/cfi.h"

#define WINDOWS_UNWIND_HEADER 4
#define WINDOWS_MAX_UNWIND 66
#define WINDOWS_MAX_EPILOGUE 24

struct windows_place {
    const uint8_t *unwind; /* all of windows_unwind_size */
    uint64_t offset;       /* of the pc in its function */
    uint64_t function_size;
    struct cursor code; /* from the pc, if that is about to run; else empty */
};

/* From the header. 0 for data that is of another version, too long, or continued elsewhere. */
size_t windows_unwind_size(const uint8_t *header);
bool windows_find_row(const struct windows_place *place, struct cfi_row *row);
