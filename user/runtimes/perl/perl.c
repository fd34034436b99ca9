/* Perl's table. */
#include <errno.h>

#include "runtimes/runtime.h"

static bool detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    (void)scan;
    error_set(&finding->problem, -ENOTSUP, "Perl's own frames cannot be read");
    return true;
}

const struct runtime perl_runtime = {.name = "Perl", .export = "perl_run", .detect = detect};
