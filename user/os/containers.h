/*
 * Which container and pod a process is in, from what the node itself shows: no API server and no
 * runtime's socket is asked. The id is in the cgroup's path. The kubelet mounts a file from
 * `POD_UID/containers/NAME/` into each container, and names a log folder `NAMESPACE_POD_POD_UID`
 * before the pod's first process starts. Not thread-safe.
 */
#pragma once

#include <sys/types.h>

#include "abi/capture.h"
#include "base/map.h"
#include "os/workers.h"

#define KUBERNETES_NAME_LENGTH 253
#define KUBERNETES_LABEL_LENGTH 63

/* Borrowed. Any may be NULL. */
struct containers_options {
    const char *pod; /* with `namespace`: the pod that every process we can see is in */
    const char *namespace;
    const char *node;
    const char *pod_logs; /* else /var/log/pods */
};

/* Each text is empty if it is unknown. */
struct container {
    char id[RS_CONTAINER_ID_LENGTH + 1];
    char name[KUBERNETES_LABEL_LENGTH + 1];
    char pod[KUBERNETES_NAME_LENGTH + 1];
    char namespace[KUBERNETES_LABEL_LENGTH + 1];
};

/* Set `options` and `workers`, and zero `known`. */
struct containers {
    struct containers_options options;
    struct workers *workers; /* borrowed; NULL to read on the calling thread */
    struct map known;        /* by the hash of the cgroup's path */
};

/* Whether this process is in a container of a Kubernetes pod. */
bool containers_in_kubernetes(void);

void containers_deinit(struct containers *containers);

/*
 * `cgroup` is the process's, as /proc gives it, or NULL. The process may have ended: what others of
 * that cgroup showed is remembered. The result is never NULL, and is valid until the next call.
 * It waits for the workers, but not once they are overdue: then names may be missing.
 */
const struct container *containers_find(struct containers *containers, int procfs, pid_t pid,
                                        const char *cgroup);
