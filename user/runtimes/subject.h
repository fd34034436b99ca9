/*
 * A process whose runtime we ask for names. Its files, sockets and memory are its own to forge,
 * and we may be root; so all contact goes through here. Any thread may use it, once it is made.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"

struct subject {
    pid_t pid;
    pid_t inner_pid; /* as it knows itself */
    uid_t user;
    uint64_t start_ticks;
    /* These stay with this very process, whoever has its PID later. */
    int folder;
    int root;
    int memory; /* unlike process_vm_readv, this never waits for a userfaultfd */
};

#define SUBJECT_EMPTY ((struct subject){.folder = -1, .root = -1, .memory = -1})

/* `tid` is any thread that lives. Deinit is safe after a failure. */
int subject_init(struct subject *subject, int procfs, pid_t pid, pid_t tid);
void subject_deinit(struct subject *subject);
/* With descriptors of its own. */
struct subject subject_copy(const struct subject *subject);

/* False once it has been reaped. Unlike the next four, this does not wait for its memory. */
bool subject_exists(const struct subject *subject);
/*
 * A forked child has often started another program by the time that its samples get here. This
 * empties the subject if it has nothing at `landmark`, unless that is 0.
 */
void subject_confirm(struct subject *subject, uint64_t landmark);
/* False once it has ended, or started another program. */
bool subject_is_alive(const struct subject *subject);
bool subject_read(const struct subject *subject, uint64_t address, void *out, size_t size);
/* 0 if it cannot be read. */
uint64_t subject_word(const struct subject *subject, uint64_t address);

/* Reads a file of its /proc folder, of which only the first MiB. */
int subject_load(const struct subject *subject, const char *name, struct buffer *out);
/* A variable of its first environment, or "". `storage` holds the result. */
const char *subject_variable(const struct subject *subject, const char *name,
                             struct buffer *storage);
/* What follows "\nNAME:\t" in the text of a status file, or "". */
const char *subject_status_field(const char *status, const char *name);
/* The effective one of a status file's "Uid" or "Gid". */
uint32_t subject_effective_id(const char *status, const char *field);

/* Whether, in its user namespace, we are root or have its own user and group. */
bool subject_sees_us_as_own(const struct subject *subject);
/* Whether this is a regular file of its user or of root. */
bool subject_owns(const struct subject *subject, int fd);

/* These paths are inside its root, and no link leads out of that. Each returns a descriptor. */

/* A folder that its user may write in; -EROFS if not. */
int subject_open_folder(const struct subject *subject, const char *path);
/* A regular file of its user or of root, written in its lifetime; -ESTALE if earlier. */
int subject_open_file(const struct subject *subject, const char *path);
/* A socket on which this very process listens. Does not wait, and the result does not block. */
int subject_connect(const struct subject *subject, const char *path);

/* A conversation on a socket. */
struct exchange {
    int fd;
    int cancel; /* gives up once this is readable; may be -1 */
    uint64_t deadline;
};

int exchange_send(const struct exchange *exchange, const void *data, size_t size);
/* Returns the bytes that have come, which are 0 only at the end; or -ETIMEDOUT or -ECANCELED. */
ssize_t exchange_receive(const struct exchange *exchange, void *data, size_t size);
int exchange_receive_all(const struct exchange *exchange, void *data, size_t size);
