/* The name of the service that a process is a part of, for a store of profiles. No state. */
#pragma once

#include "base/buffer.h"

/* Each text is "" if it is unknown. */
struct workload {
    const char *namespace; /* in Kubernetes, as is `container_name` */
    const char *container_name;
    const char *container_id;
    const char *cgroup;
    const char *program;
};

/*
 * Appends NAMESPACE/CONTAINER in Kubernetes, as Grafana Alloy has it; on a host, the systemd unit;
 * and otherwise the program. It is the same for all replicas and instances, and across restarts.
 */
void workload_put_name(const struct workload *workload, struct buffer *out);
