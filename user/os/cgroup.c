#include "os/cgroup.h"

#include <errno.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "os/file.h"

bool cgroup_is_removed(int cgroup)
{
    return faccessat(cgroup, "cgroup.procs", F_OK, 0) && errno == ENOENT;
}

static int list_own(int cgroup, struct pid_list *list)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    /* A threaded cgroup refuses to list processes. The rundown finds them from their threads. */
    if (file_load(cgroup, "cgroup.procs", &text))
        file_load(cgroup, "cgroup.threads", &text);
    char *end;
    for (const char *at = buffer_text(&text);; at = end) {
        long pid = strtol(at, &end, 10);
        if (end == at)
            return text.failed ? -ENOMEM : 0;
        if (pid > 0 && array_push(&list->pids, (pid_t)pid))
            return -ENOMEM;
    }
}

int cgroup_list_processes(int cgroup, struct pid_list *list)
{
    int status = list_own(cgroup, list);
    AUTO_CLOSE int fd = openat(cgroup, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return status;
    (void)TAKE_FD(fd);
    for (const struct dirent *entry; status == 0 && (entry = readdir(folder));) {
        bool dots = entry->d_name[0] == '.' &&
                    (!entry->d_name[1] || (entry->d_name[1] == '.' && !entry->d_name[2]));
        if (entry->d_type != DT_DIR || dots)
            continue;
        AUTO_CLOSE int child = openat(cgroup, entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (child >= 0)
            status = cgroup_list_processes(child, list);
    }
    return status;
}
