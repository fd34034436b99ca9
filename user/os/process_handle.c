#include "os/process_handle.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "base/text.h"
#include "os/file.h"
#include "os/procfs.h"

#define MAX_PROC_FILE MIB
#define START_TIME_FIELD 22

int process_handle_load(const struct process_handle *process, const char *name, struct buffer *out)
{
    out->size = 0;
    AUTO_CLOSE int fd = openat(process->folder, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    char block[4096];
    ssize_t got = 0;
    while (out->size < MAX_PROC_FILE && (got = file_read_all(fd, block, sizeof(block))) > 0 &&
           !out->failed)
        buffer_put(out, block, (size_t)got);
    return out->failed ? -ENOMEM : (int)MIN(got, 0);
}

int process_handle_load_thread(const struct process_handle *process, pid_t tid, const char *name,
                               struct buffer *out)
{
    char path[64];
    snprintf(path, sizeof(path), "task/%d/%s", tid, name);
    return file_load(process->folder, tid == process->pid ? name : path, out);
}

/* -ESRCH if another thread is worth a try. One that exits meanwhile gives part of the text. */
static pid_t load_maps_through(const struct process_handle *process, pid_t tid, struct buffer *out)
{
    int status = process_handle_load_thread(process, tid, "maps", out);
    if (status == 0 && out->size)
        return tid;
    out->size = 0;
    return status == -EACCES || shortage_explains(status) ? status : -ESRCH;
}

pid_t process_handle_load_maps(const struct process_handle *process, struct buffer *out)
{
    pid_t result = load_maps_through(process, process->pid, out);
    if (result != -ESRCH)
        return result;
    CLEANUP(pid_list_deinit) struct pid_list threads = {0};
    int status = procfs_list_ids(process->folder, "task", &threads);
    if (shortage_explains(status))
        return status;
    /* The oldest come first, and those are likeliest to stay. */
    array_for_each(tid, &threads.pids) {
        if (*tid != process->pid)
            result = load_maps_through(process, *tid, out);
        if (result != -ESRCH)
            break;
    }
    return result;
}

const char *process_status_field(const char *status, const char *name)
{
    char label[32];
    int length = snprintf(label, sizeof(label), "\n%s:\t", name);
    const char *found = strstr(status, label);
    return found ? found + length : "";
}

uint32_t process_status_effective_id(const char *status, const char *field)
{
    const char *second = strchr(process_status_field(status, field), '\t');
    return second ? (uint32_t)strtoul(second, NULL, 10) : 0;
}

static int read_identity(struct process_handle *process)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    int status = process_handle_load(process, "status", &text);
    if (status)
        return status;
    process->user = process_status_effective_id(buffer_text(&text), "Uid");
    char *next = (char *)process_status_field(buffer_text(&text), "NSpid");
    for (process->inner_pid = process->pid; *next >= '0' && *next <= '9'; next += *next == '\t')
        process->inner_pid = (pid_t)strtol(next, &next, 10);

    status = process_handle_load(process, "stat", &text);
    const char *field = strrchr(buffer_text(&text), ')');
    for (int number = 2; field && number < START_TIME_FIELD; number++)
        field = strchr(field + 1, ' ');
    process->start_ticks = field ? strtoull(field, NULL, 10) : 0;
    return status;
}

int process_handle_init(struct process_handle *process, int procfs, pid_t pid)
{
    *process = PROCESS_HANDLE_EMPTY;
    process->pid = pid;
    char name[16];
    snprintf(name, sizeof(name), "%d", pid);
    process->folder = openat(procfs, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return process->folder < 0 ? -errno : 0;
}

static int open_through(struct process_handle *process, pid_t tid)
{
    char path[48];
    snprintf(path, sizeof(path), "task/%d/root", tid);
    process->root = openat(process->folder, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (process->root < 0)
        return -errno;
    snprintf(path, sizeof(path), "task/%d/mem", tid);
    process->memory = openat(process->folder, path, O_RDONLY | O_CLOEXEC);
    if (process->memory >= 0)
        return 0;
    if (errno != EACCES)
        return -errno;
    /* The file's mode admits only its owner. process_vm_readv needs just the right to trace. */
    char byte;
    errno = 0;
    if (process_read_thread_memory(tid, 0, &byte, 1) == 0 && errno != EFAULT)
        return -EACCES;
    process->memory_tid = tid;
    return 0;
}

int process_handle_open(struct process_handle *process, pid_t tid)
{
    int status = open_through(process, process->pid);
    /* The main thread may have left. */
    if (process->root < 0 && tid != process->pid)
        status = open_through(process, tid);
    if (status)
        return status;
    return read_identity(process);
}

void process_handle_deinit(struct process_handle *process)
{
    cleanup_close(&process->folder);
    cleanup_close(&process->root);
    cleanup_close(&process->memory);
    *process = PROCESS_HANDLE_EMPTY;
}

bool process_handle_exists(const struct process_handle *process)
{
    return faccessat(process->folder, "stat", F_OK, 0) == 0;
}

void process_handle_confirm(struct process_handle *process, uint64_t landmark)
{
    char byte;
    bool has_memory = process->memory >= 0 || process->memory_tid;
    if (!landmark || !has_memory || !process_handle_is_alive(process))
        return;
    if (!process_handle_read(process, landmark, &byte, 1))
        process_handle_deinit(process);
}

bool process_handle_is_alive(const struct process_handle *process)
{
    /*
     * An address with nothing there is an error; memory that has gone is an empty file. But the
     * memory of vfork's child is its parent's, and outlasts it.
     */
    char byte;
    return process_handle_exists(process) &&
           (process->memory < 0 || pread(process->memory, &byte, 1, 0) != 0);
}

size_t process_read_thread_memory(pid_t tid, uint64_t address, void *out, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is another process's address. */
    struct iovec theirs = {(void *)(uintptr_t)address, size};
    ssize_t got = process_vm_readv(tid, &(struct iovec){out, size}, 1, &theirs, 1, 0);
    return got > 0 ? (size_t)got : 0;
}

/* The id is looked up anew by each read, so it must still be this process's afterwards. */
static size_t read_by_id(const struct process_handle *process, uint64_t address, void *out,
                         size_t size)
{
    size_t got = process_read_thread_memory(process->memory_tid, address, out, size);
    char path[32];
    snprintf(path, sizeof(path), "task/%d", process->memory_tid);
    return faccessat(process->folder, path, F_OK, 0) == 0 ? got : 0;
}

size_t process_handle_read_some(const struct process_handle *process, uint64_t address, void *out,
                                size_t size)
{
    if (process->memory_tid)
        return read_by_id(process, address, out, size);
    if (address > INT64_MAX)
        return 0;
    /* Unlike process_vm_readv, this never waits for a userfaultfd. It stops only at a hole. */
    ssize_t got = TEMP_FAILURE_RETRY(pread(process->memory, out, size, (off_t)address));
    return got > 0 ? (size_t)got : 0;
}

bool process_handle_read(const struct process_handle *process, uint64_t address, void *out,
                         size_t size)
{
    return process_handle_read_some(process, address, out, size) == size;
}

uint64_t process_handle_word(const struct process_handle *process, uint64_t address)
{
    uint64_t word;
    return process_handle_read(process, address, &word, sizeof(word)) ? word : 0;
}

const char *process_handle_variable(const struct process_handle *process, const char *name,
                                    struct buffer *storage)
{
    process_handle_load(process, "environ", storage);
    const char *all = buffer_text(storage);
    size_t length = strlen(name);
    for (size_t at = 0; !storage->failed && at < storage->size; at += strlen(all + at) + 1)
        if (strncmp(all + at, name, length) == 0 && all[at + length] == '=')
            return all + at + length + 1;
    return "";
}
