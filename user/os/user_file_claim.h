/*
 * A new trace's hold on its name. The file has mode 0600, and stays locked for as long as any copy
 * of its descriptor is open. An earlier trace becomes PATH.old, in place of the one before it.
 * Anything else at either name is left alone, and the claim fails. Until a claim is settled it can
 * be undone. Zeroed is no claim. One thread at a time.
 */
#pragma once

#include "os/user_file.h"

struct user_file_claim_options {
    struct user_file_owner owner;
    int stream_flags; /* are added for a device or a FIFO */
    bool only_new;    /* leave even an earlier trace where it is */
};

struct user_file_claim {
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
int user_file_claim_init(struct user_file_claim *claim, const char *path,
                         const struct user_file_claim_options *options, struct error *error);
/* The new trace is to stay. */
void user_file_claim_settle(struct user_file_claim *claim);
/* Closes the descriptor. Unless the claim is settled, puts the earlier traces back. */
void user_file_claim_deinit(struct user_file_claim *claim);
