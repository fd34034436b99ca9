/*
 * What a daemon in a pod needs from its manifest. Each fault comes with the change that mends it,
 * in the words of the files in deploy/. No state.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

enum kubernetes_role {
    KUBERNETES_NONE,
    KUBERNETES_SIDECAR,
    KUBERNETES_DEBUG, /* an ephemeral container */
    KUBERNETES_NODE,  /* a DaemonSet's pod */
};

/*
 * Fails if recording cannot work, and warns of each thing that would only make it poorer. With
 * `everything`, the target is every process that the role is meant to see.
 */
int kubernetes_check(enum kubernetes_role role, bool everything, struct error *error);

/* The budget to use if none is given. It leaves room in our cgroup's limit for all the rest. */
size_t kubernetes_default_memory(enum kubernetes_role role);
