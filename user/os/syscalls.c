#include "os/syscalls.h"

#include <asm/unistd.h>

#include "base/array.h"

static const char *const names[] = {
#include "syscall_names.inc"
};

const char *syscall_name(int number)
{
    return number >= 0 && (size_t)number < COUNT_OF(names) ? names[number] : NULL;
}
