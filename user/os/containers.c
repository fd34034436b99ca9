#include "os/containers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "os/cgroup_paths.h"
#include "os/procfs.h"

#define HEX_DIGITS "0123456789abcdef"
#define LABEL_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
/* A static pod's uid is a hash; any other is a UUID. */
#define HASH_LENGTH 32
#define UUID_LENGTH 36
#define MAX_KNOWN 1024
/* A container's first process is in its cgroup before it has its mounts. Many never get a name. */
#define MAX_ATTEMPTS 32

struct entry {
    struct container container;
    char pod_uid[UUID_LENGTH + 1];
    unsigned attempts;
};

#define SET_TEXT(array, text, length) snprintf(array, sizeof(array), "%.*s", (int)(length), text)

static bool is_uid_length(size_t length)
{
    return length == UUID_LENGTH || length == HASH_LENGTH;
}

/* As in /kubepods/podUID/ID. systemd writes the dashes as underscores. */
static void read_pod_uid(const char *cgroup, struct entry *entry)
{
    for (const char *at = cgroup; (at = strstr(at, "pod"));) {
        at += strlen("pod");
        size_t length = strspn(at, HEX_DIGITS "-_");
        if (is_uid_length(length))
            SET_TEXT(entry->pod_uid, at, length);
    }
    for (char *mark = entry->pod_uid; (mark = strchr(mark, '_'));)
        *mark = '-';
}

/* The source of the termination log's mount ends in /UID/containers/NAME/HEX. */
static bool read_mount(const char *source, struct entry *entry)
{
    const char *marker = strstr(source, "/containers/");
    const char *before = marker ? memrchr(source, '/', (size_t)(marker - source)) : NULL;
    if (!before)
        return false;
    const char *uid = before + 1;
    size_t uid_length = (size_t)(marker - uid);
    const char *name = marker + strlen("/containers/");
    size_t length = strspn(name, LABEL_LETTERS);
    if (!is_uid_length(uid_length) || strspn(uid, HEX_DIGITS "-") != uid_length || !length ||
        name[length] != '/' || strchr(name + length + 1, '/'))
        return false;
    if (*entry->pod_uid && strncmp(entry->pod_uid, uid, uid_length) != 0)
        return false;
    SET_TEXT(entry->pod_uid, uid, uid_length);
    SET_TEXT(entry->container.name, name, length);
    return true;
}

static void read_mounts(int procfs, pid_t pid, struct entry *entry)
{
    enum {
        SOURCE_FIELD = 4
    };
    CLEANUP(buffer_deinit) struct buffer text = {0};
    if (procfs_load(procfs, pid, "mountinfo", &text) || !*buffer_text(&text))
        return;
    entry->attempts++;
    char *rest = (char *)text.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        const char *field = NULL;
        for (int i = 0; i < SOURCE_FIELD; i++)
            field = strsep(&line, " ");
        if (field && read_mount(field, entry))
            return;
    }
}

/* No part of NAMESPACE_POD_UID can hold an underscore. */
static void read_pod_logs(const char *path, struct entry *entry)
{
    AUTO_CLOSEDIR DIR *folder = opendir(path);
    for (const struct dirent *item; folder && (item = readdir(folder));) {
        const char *first = strchr(item->d_name, '_');
        const char *last = strrchr(item->d_name, '_');
        if (first == last || strcmp(last + 1, entry->pod_uid) != 0)
            continue;
        SET_TEXT(entry->container.namespace, item->d_name, first - item->d_name);
        SET_TEXT(entry->container.pod, first + 1, last - first - 1);
        return;
    }
}

/*
 * Fills in a copy of an entry on a worker. It owns all that it uses, since it may be left behind.
 */
struct lookup {
    struct worker_job job;
    atomic_uint references;
    struct entry entry;
    int procfs;
    pid_t pid; /* 0 to read the pods' logs */
    char pod_logs[];
};

static void fill_entry(int procfs, pid_t pid, const char *pod_logs, struct entry *entry)
{
    if (pid)
        read_mounts(procfs, pid, entry);
    else
        read_pod_logs(pod_logs, entry);
}

static void run_lookup(struct worker_job *job)
{
    struct lookup *lookup = (struct lookup *)job;
    fill_entry(lookup->procfs, lookup->pid, lookup->pod_logs, &lookup->entry);
}

static void release_lookup(struct worker_job *job)
{
    struct lookup *lookup = (struct lookup *)job;
    if (atomic_fetch_sub(&lookup->references, 1) != 1)
        return;
    cleanup_close(&lookup->procfs);
    free(lookup);
}

/* Returns -ENOMEM if no worker could take it on. */
static int fill_on_worker(struct workers *workers, int procfs, pid_t pid, const char *pod_logs,
                          struct entry *entry)
{
    /* To learn the logs' device we would have to touch it. No file system has the number 0. */
    uint64_t key = pid ? workers_process_key(pid) : workers_device_key(0);
    if (workers_is_stalled(workers, key))
        return -ETIMEDOUT;
    size_t size = strlen(pod_logs) + 1;
    struct lookup *lookup = malloc(sizeof(*lookup) + size);
    if (!lookup)
        return -ENOMEM;
    *lookup = (struct lookup){
        .job = {.key = key, .what = lookup->pod_logs, .run = run_lookup, .release = release_lookup},
        .references = 2,
        .entry = *entry,
        .procfs = fcntl(procfs, F_DUPFD_CLOEXEC, 0),
        .pid = pid};
    memcpy(lookup->pod_logs, pod_logs, size);
    int status = workers_submit(workers, &lookup->job);
    if (status)
        lookup->references = 1;
    else if (workers_await(workers, &lookup->job))
        *entry = lookup->entry;
    release_lookup(&lookup->job);
    return status;
}

/* Reads the mounts of `pid` or, if that is 0, the pods' logs. */
static void look_up(const struct containers *containers, int procfs, pid_t pid, struct entry *entry)
{
    const char *pod_logs = containers->options.pod_logs ?: "/var/log/pods";
    if (!containers->workers ||
        fill_on_worker(containers->workers, procfs, pid, pod_logs, entry) == -ENOMEM)
        fill_entry(procfs, pid, pod_logs, entry);
}

bool containers_in_kubernetes(void)
{
    /* The kubelet sets this in every container. */
    return getenv("KUBERNETES_SERVICE_HOST") != NULL;
}

void containers_deinit(struct containers *containers)
{
    map_for_each(known, &containers->known)
        free(known->pointer);
    map_deinit(&containers->known);
}

static struct entry *add_entry(struct containers *containers, uint64_t key, const char *cgroup)
{
    if (containers->known.count >= MAX_KNOWN)
        containers_deinit(containers);
    AUTO_FREE struct entry *entry = calloc(1, sizeof(*entry));
    if (!entry || map_put_pointer(&containers->known, key, entry))
        return NULL;
    SET_TEXT(entry->container.id, cgroup_path_find_container(cgroup, strlen(cgroup)) ?: "",
             RS_CONTAINER_ID_LENGTH);
    read_pod_uid(cgroup, entry);
    const struct containers_options *options = &containers->options;
    SET_TEXT(entry->container.pod, options->pod ?: "", KUBERNETES_NAME_LENGTH);
    SET_TEXT(entry->container.namespace, options->namespace ?: "", KUBERNETES_LABEL_LENGTH);
    return TAKE(entry);
}

const struct container *containers_find(struct containers *containers, int procfs, pid_t pid,
                                        const char *cgroup)
{
    static const struct container unknown;
    cgroup = cgroup ?: "";
    uint64_t key = XXH3_64bits(cgroup, strlen(cgroup));
    struct entry *entry =
        map_get_pointer(&containers->known, key) ?: add_entry(containers, key, cgroup);
    if (!entry)
        return &unknown;
    struct container *container = &entry->container;
    /* In a cgroup namespace of our own, our container's path is just "/". */
    bool is_contained = *container->id || (strcmp(cgroup, "/") == 0 && pid == getpid());
    if (!is_contained || entry->attempts >= MAX_ATTEMPTS)
        return container;
    if (!*container->name)
        look_up(containers, procfs, pid, entry);
    else if (!*container->pod)
        entry->attempts++;
    if (*entry->pod_uid && !*container->pod)
        look_up(containers, procfs, 0, entry);
    return container;
}
