/* The tables of functions that a report opens with. Errors are -ENOMEM. No state. */
#pragma once

#include "cli/ui/report_tables.h"

struct function_tables {
    bool self_only;
    bool leads_with_runtimes; /* where they have much of the time */
    bool charges_waits;       /* to their last frames in user space */
    bool lists_wait_sites;
    bool parts_idle_threads; /* the profile must then be `with_wait_sites` */
    const char *title_end;
};

int report_put_functions(const struct report *report, const struct function_tables *wanted);
int report_put_modules(const struct report *report, const struct function_tables *wanted);
