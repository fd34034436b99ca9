/* The names of this architecture's system calls, from the kernel's headers. No state. */
#pragma once

/* NULL for a number that those headers did not have. */
const char *syscall_name(int number);
