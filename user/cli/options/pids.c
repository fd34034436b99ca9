#include "cli/options/pids.h"

#include <errno.h>

#include "base/cleanup.h"
#include "cli/cli.h"

void cli_add_pids(struct pid_list *list, const char *option, const char *text)
{
    int status = pid_list_parse(list, text);
    if (status == -ENODATA)
        cli_usage_error("%s was given no PID; did the command that lists them find nothing?",
                        option);
    if (status == -ENOMEM) {
        struct error error;
        error_system(&error, status, "read the PIDs");
        exit(cli_fail(&error));
    }
    if (status)
        cli_usage_error("%s takes process ids, with commas or spaces between them, not '%s'",
                        option, text);
}

pid_t cli_one_pid(const char *option, const char *text, pid_t earlier)
{
    CLEANUP(pid_list_deinit) struct pid_list list = {0};
    cli_add_pids(&list, option, text);
    size_t count = list.pids.count + (earlier && !pid_list_has(&list, earlier));
    if (count > 1)
        cli_usage_error("%s takes one process here, but was given %zu; `pgrep -o` picks the oldest",
                        option, count);
    return list.pids.items[0];
}
