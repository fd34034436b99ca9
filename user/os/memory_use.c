#include "os/memory_use.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/map.h"
#include "base/numbers.h"
#include "base/text.h"
#include "os/clock.h"
#include "os/file.h"

#define BPF_MAP "anon_inode:bpf-map"
#define PERF_BUFFER "anon_inode:[perf_event]"
#define UNNAMED_FILE "/memfd:ringside (deleted)"
#define NOTABLE_CHANGE (128 * KIB)

/* 0 if the text lacks the key. */
static size_t number_after(const char *text, const char *key)
{
    const char *found = strstr(text, key);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

/* Sets the size of perf buffers, and how much of those and of BPF maps counts as resident. */
static int read_mappings(int procfs, struct memory_use *use, size_t *counted_as_resident)
{
    AUTO_CLOSE int fd = openat(procfs, "self/smaps", O_RDONLY | O_CLOEXEC);
    AUTO_FCLOSE FILE *smaps = fd >= 0 ? fdopen(fd, "r") : NULL;
    if (!smaps)
        return -errno;
    fd = -1;
    bool is_perf = false;
    bool is_map = false;
    /* A line at a time: with many CPUs the whole text is megabytes. */
    for (char line[512]; fgets(line, sizeof(line), smaps);) {
        if (line[strspn(line, "0123456789abcdef")] == '-') {
            is_perf = strstr(line, " " PERF_BUFFER "\n");
            is_map = strstr(line, " " BPF_MAP "\n");
        } else if (is_perf && strncmp(line, "Size:", 5) == 0) {
            use->perf_buffers += number_after(line, ":") * KIB;
        } else if ((is_perf || is_map) && strncmp(line, "Rss:", 4) == 0) {
            *counted_as_resident += number_after(line, ":") * KIB;
        }
    }
    return 0;
}

/* `seen` is the set of maps and files that another descriptor has led to. */
static size_t once(struct map *seen, uint64_t key, size_t bytes)
{
    if (map_get(seen, key))
        return 0;
    (void)map_put(seen, key, true);
    return bytes;
}

static size_t map_size(int procfs, const char *descriptor, struct map *seen)
{
    char path[NAME_MAX + 16];
    snprintf(path, sizeof(path), "self/fdinfo/%s", descriptor);
    CLEANUP(buffer_deinit) struct buffer info = {0};
    if (file_load(procfs, path, &info))
        return 0;
    const char *text = buffer_text(&info);
    return once(seen, 2 * number_after(text, "\nmap_id:"), number_after(text, "\nmemlock:"));
}

/* By name, and asking no server: the number may by now be another file's, on any file system. */
static size_t file_size(int folder, const char *descriptor, struct map *seen)
{
    struct statx status;
    if (statx(folder, descriptor, AT_STATX_DONT_SYNC, STATX_INO | STATX_BLOCKS, &status))
        return 0;
    return once(seen, 2 * status.stx_ino + 1, status.stx_blocks * 512);
}

static int read_descriptors(int procfs, struct memory_use *use)
{
    AUTO_CLOSE int fd = openat(procfs, "self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;
    if (!folder)
        return -errno;
    int listed = TAKE_FD(fd);
    CLEANUP(map_deinit) struct map seen = {0};
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char target[64] = "";
        if (readlinkat(listed, entry->d_name, target, sizeof(target) - 1) < 0)
            continue;
        if (strcmp(target, BPF_MAP) == 0)
            use->bpf_maps += map_size(procfs, entry->d_name, &seen);
        else if (strcmp(target, UNNAMED_FILE) == 0)
            use->unnamed_files += file_size(listed, entry->d_name, &seen);
    }
    return 0;
}

int memory_use_update(struct memory_use *use, int procfs)
{
    struct memory_use now = {0};
    size_t counted_twice = 0;
    int status = read_mappings(procfs, &now, &counted_twice);
    if (status)
        return status;
    status = read_descriptors(procfs, &now);
    if (status)
        return status;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    status = file_load(procfs, "self/status", &text);
    if (status)
        return status;

    size_t resident = number_after(buffer_text(&text), "\nVmRSS:") * KIB;
    now.resident = resident - MIN(counted_twice, resident);
    now.shared = MIN(number_after(buffer_text(&text), "\nRssShmem:") * KIB, now.resident);
    now.total = now.resident + now.bpf_maps + now.perf_buffers + now.unnamed_files;
    now.peak = MAX(use->peak, now.total);
    /* Only a resident peak that is new can have come with what the other three are now. */
    now.resident_peak_seen = number_after(buffer_text(&text), "\nVmHWM:") * KIB;
    if (now.resident_peak_seen > MAX(use->resident_peak_seen, resident))
        now.peak = MAX(now.peak, now.total + now.resident_peak_seen - resident);
    *use = now;
    return 0;
}

static struct {
    pthread_mutex_t lock;
    struct memory_use use;
    uint64_t updated_at;
    size_t resident; /* at the last update, by statm */
} latest = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The kernel makes this file far more quickly than `status`. */
size_t memory_resident(int procfs)
{
    AUTO_CLOSE int fd = openat(procfs, "self/statm", O_RDONLY | O_CLOEXEC);
    char text[64] = "";
    if (read(fd, text, sizeof(text) - 1) < 0)
        return 0;
    return number_after(text, " ") * (size_t)getpagesize();
}

struct memory_use memory_use_now(int procfs, uint64_t max_age)
{
    size_t resident = memory_resident(procfs);
    pthread_mutex_lock(&latest.lock);
    size_t change = MAX(resident, latest.resident) - MIN(resident, latest.resident);
    bool is_stale = change > NOTABLE_CHANGE || clock_now() >= latest.updated_at + max_age;
    struct memory_use use = latest.use;
    pthread_mutex_unlock(&latest.lock);
    if (!is_stale || memory_use_update(&use, procfs))
        return use;

    pthread_mutex_lock(&latest.lock);
    /* Another thread may have seen a higher peak meanwhile. */
    use.peak = MAX(use.peak, latest.use.peak);
    latest.use = use;
    latest.resident = resident;
    latest.updated_at = clock_now();
    pthread_mutex_unlock(&latest.lock);
    return use;
}
