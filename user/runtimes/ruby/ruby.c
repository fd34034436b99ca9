/* Ruby's table. */
#include <errno.h>

#include "runtimes/runtime.h"

static bool detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    (void)scan;
    error_set(&finding->problem, -ENOTSUP, "Ruby's own frames cannot be read");
    return true;
}

const struct runtime ruby_runtime = {
    .name = "Ruby", .export = "rb_define_method", .detect = detect};
