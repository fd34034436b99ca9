#include "os/procfs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/mount.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "base/text.h"
#include "os/file.h"

static const char *status_field(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? found + strlen(label) : "";
}

/* NSpid lists our PID in each namespace from the mount's down to ours. */
static int check_namespace(int procfs)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    int status = file_load(procfs, "self/status", &text);
    if (status)
        return status;
    const char *pids = status_field(buffer_text(&text), "\nNSpid:\t");
    return pids[strspn(pids, "0123456789")] == '\t' ? -EXDEV : 0;
}

int procfs_open(struct error *error)
{
    AUTO_CLOSE int mounted = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int status = mounted < 0 ? -errno : check_namespace(mounted);
    if (shortage_explains(status))
        return error_system(error, status, "read /proc");
    if (status == 0)
        return TAKE_FD(mounted);

    AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "proc", FSOPEN_CLOEXEC);
    int fd = -1;
    if (context >= 0 && syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
        fd = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
    if (fd < 0)
        return error_set(
            error, -errno,
            "/proc is missing or belongs to another PID namespace; run `mount -t proc proc /proc`");
    return fd;
}

int procfs_list_ids(int parent, const char *path, struct pid_list *list)
{
    AUTO_CLOSE int fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return -errno;
    (void)TAKE_FD(fd);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        uint64_t number;
        if (text_parse_count(entry->d_name, &number) == 0 && array_push(&list->pids, (pid_t)number))
            return -ENOMEM;
    }
    return 0;
}

int procfs_list_processes(int procfs, struct pid_list *list)
{
    return procfs_list_ids(procfs, ".", list);
}

int procfs_list_threads(int procfs, pid_t pid, struct pid_list *list)
{
    char path[32];
    snprintf(path, sizeof(path), "%d/task", pid);
    return procfs_list_ids(procfs, path, list);
}

int procfs_load(int procfs, pid_t pid, const char *name, struct buffer *out)
{
    char path[64];
    snprintf(path, sizeof(path), "%d/%s", pid, name);
    return file_load(procfs, path, out);
}

int procfs_read_status(int procfs, pid_t pid, struct procfs_status *status)
{
    CLEANUP(buffer_deinit) struct buffer contents = {0};
    int result = procfs_load(procfs, pid, "status", &contents);
    if (result)
        return result;
    const char *text = buffer_text(&contents);
    status->pid = (pid_t)strtol(status_field(text, "\nTgid:\t"), NULL, 10);
    status->parent = (pid_t)strtol(status_field(text, "\nPPid:\t"), NULL, 10);
    status->tracer = (pid_t)strtol(status_field(text, "\nTracerPid:\t"), NULL, 10);
    status->uid = (uid_t)strtoul(status_field(text, "\nUid:\t"), NULL, 10);
    status->threads = (unsigned)strtoul(status_field(text, "\nThreads:\t"), NULL, 10);
    status->code_size = KIB * (strtoull(status_field(text, "\nVmExe:\t"), NULL, 10) +
                               strtoull(status_field(text, "\nVmLib:\t"), NULL, 10));
    status->state = *status_field(text, "\nState:\t");
    return status->pid ? 0 : -ESRCH;
}

bool procfs_is_kernel_thread(int procfs, pid_t pid)
{
    enum {
        FIELDS_BEFORE_FLAGS = 7,
        KERNEL_THREAD = 0x200000
    };
    CLEANUP(buffer_deinit) struct buffer text = {0};
    /* Only a process with memory can be stuck in an exec, for which reading `stat` would wait. */
    if (procfs_load(procfs, pid, "status", &text) || strstr(buffer_text(&text), "\nVmSize:"))
        return false;
    /* The name before the other fields may hold anything, brackets too. */
    const char *at =
        procfs_load(procfs, pid, "stat", &text) ? NULL : strrchr(buffer_text(&text), ')');
    for (int i = 0; at && i < FIELDS_BEFORE_FLAGS; i++)
        at = strchr(at + 1, ' ');
    return at && strtoul(at, NULL, 10) & KERNEL_THREAD;
}

/* Reads a number and the one separator after it. */
static uint64_t take_number(char **at, int base)
{
    uint64_t value = strtoull(*at, at, base);
    *at += **at != '\0';
    return value;
}

bool procfs_next_range(char **text, struct procfs_mapping *mapping, struct procfs_access *access)
{
    for (char *at; (at = strsep(text, "\n"));) {
        mapping->start = take_number(&at, 16);
        mapping->end = take_number(&at, 16);
        if (strnlen(at, 5) < 5 || mapping->start >= mapping->end)
            continue;
        *access = (struct procfs_access){at[2] == 'x', at[3] == 's'};
        at += 5;
        mapping->offset = take_number(&at, 16);
        unsigned major = (unsigned)take_number(&at, 16);
        mapping->device = makedev(major, (unsigned)take_number(&at, 16));
        mapping->inode = take_number(&at, 10);
        mapping->path = at + strspn(at, " ");
        return true;
    }
    return false;
}

bool procfs_next_mapping(char **text, struct procfs_mapping *mapping)
{
    for (struct procfs_access access; procfs_next_range(text, mapping, &access);)
        if (access.executes)
            return true;
    return false;
}

bool procfs_is_anonymous(const struct procfs_mapping *mapping)
{
    return mapping->inode == 0 || strcmp(mapping->path, "/dev/zero" PROCFS_DELETED) == 0 ||
           strcmp(mapping->path, "/anon_hugepage" PROCFS_DELETED) == 0;
}

size_t procfs_path_length(const char *path)
{
    size_t length = strlen(path);
    size_t mark = strlen(PROCFS_DELETED);
    bool deleted = length > mark && strcmp(path + length - mark, PROCFS_DELETED) == 0;
    return deleted ? length - mark : length;
}

bool procfs_is_deleted(const struct procfs_mapping *mapping)
{
    return mapping->path[procfs_path_length(mapping->path)] != '\0';
}

bool procfs_has_capability(int capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, sets) == 0 &&
           sets[CAP_TO_INDEX(capability)].effective & 1u << (capability & 31);
}
