/* PHP's table. */
#include <errno.h>

#include "runtimes/runtime.h"

static bool detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    (void)scan;
    error_set(&finding->problem, -ENOTSUP, "PHP's own frames cannot be read");
    return true;
}

const struct runtime php_runtime = {.name = "PHP", .export = "zend_execute", .detect = detect};
