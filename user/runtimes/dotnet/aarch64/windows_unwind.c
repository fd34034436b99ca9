/* arm64 has another format, which is not read. Detection of the runtime tells the user so. */
#include "runtimes/dotnet/windows_unwind.h"

size_t windows_unwind_size(const uint8_t *header)
{
    (void)header;
    return 0;
}

bool windows_find_row(const struct windows_place *place, struct cfi_row *row)
{
    (void)place;
    (void)row;
    return false;
}
