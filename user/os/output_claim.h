/*
 * A new trace's hold on its name. The file has mode 0600, and stays locked for as long as any copy
 * of its descriptor is open. An earlier trace becomes PATH.old, in place of the one before it.
 * Anything else at either name is left alone, and the claim fails. Until a claim is settled it can
 * be undone. Zeroed is no claim. One thread at a time.
 */
#pragma once

#include "os/output.h"

struct output_claim_options {
    struct output_owner owner;
    int stream_flags; /* are added for a device or a FIFO */
    bool only_new;    /* leave even an earlier trace where it is */
};

struct output_claim {
    char *path;
    int fd;
    /* What an undo needs. */
    bool created;
    char *old;    /* where the earlier trace is, or NULL */
    char *oldest; /* where the one before it is hidden, or NULL */
};

/*
 * "-" is standard output; devices and FIFOs are opened as they are. Returns -EBUSY if the file is
 * being written, and -EEXIST if it may not be replaced. Deinit is needed after a failure too.
 */
int output_claim_init(struct output_claim *claim, const char *path,
                      const struct output_claim_options *options, struct error *error);
/* The new trace is to stay. */
void output_claim_settle(struct output_claim *claim);
/* Closes the descriptor. Unless the claim is settled, puts the earlier traces back. */
void output_claim_deinit(struct output_claim *claim);
