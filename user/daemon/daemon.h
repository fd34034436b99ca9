/*
 * The daemon: one thread that answers the control socket and looks after every recording, and never
 * waits for a client, an output or a target. docs/daemon.md says what it does.
 *
 * Order of calls: create, after which clients can connect; run; destroy. One thread.
 */
#pragma once

#include "control/protocol.h"
#include "daemon/kubernetes.h"
#include "engine/engine.h"

/* Every pointer and descriptor is borrowed. */
struct daemon_options {
    const char *socket;
    struct engine_options engine;
    const char *name;  /* of its own recording */
    json_t *recording; /* its own recording's options, as for `start`; or NULL */
    int quit_fd;       /* readable when the daemon is to quit */
    enum kubernetes_role role;
    /* If set, a fault in setting up is told to this, and the daemon stays up, idle. */
    void (*stay_up)(const struct error *fault);
};

struct daemon;

int daemon_create(const struct daemon_options *options, struct daemon **result,
                  struct error *error);
/* Returns once it has quit: 0 if every trace was closed whole. */
int daemon_run(struct daemon *daemon, struct error *error);
/* Frees nothing if a thread is still stuck in the kernel, so the process should then exit. */
void daemon_destroy(struct daemon *daemon);
