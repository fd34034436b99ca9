#include "cli/options/pids.h"

#include "base/cleanup.h"
#include "cli/cli.h"
#include "control/option_values.h"

void cli_add_pids(struct pid_list *list, const char *option, const char *text)
{
    struct error error;
    cli_check_usage(option_read_pids(list, option, text, &error), &error);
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
