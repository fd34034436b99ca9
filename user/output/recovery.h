/*
 * Whose a trace file is, whether it may still be written, and how one that a crash left unfinished
 * is closed. No state.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What a file's start record must say for it to be ours. Its host may be any: pods change names. */
struct trace_origin {
    const char *recording;
    const char *file; /* "" for a file that the user named */
};

#define RECOVERY_THIS_HOST 0
#define RECOVERY_UNKNOWN_HOST 1

struct file_facts {
    uint64_t host; /* a RECOVERY_ constant, or a hash of another host's name */
    bool is_blank; /* it ends before its first record, and so names no host or recording */
    bool is_locked;
    uint64_t size;
    uint64_t occupied;   /* bytes of the disk */
    uint64_t changed_at; /* UTC */
};

/* Returns false unless the file is ours, or blank. */
bool recovery_inspect(int folder, const char *name, const struct trace_origin *origin,
                      struct file_facts *facts);

/* How long another host's file must stay unchanged before its lack of a lock is believed. */
uint64_t recovery_quiet_time(int folder);
bool recovery_may_be_in_use(const struct file_facts *facts, uint64_t quiet_time);

/*
 * Gives the file a footer, unless it has one, and then its final name, which may be the same.
 * Returns -ENOENT, and changes nothing, if it is not ours or may still be written.
 */
int recovery_finish(int folder, const char *name, const char *final_name,
                    const struct trace_origin *origin);

/* Deletes the file, and what an interrupted recovery of it left. */
int recovery_delete(int folder, const char *name);

/* Renames without replacing, and syncs the folder. */
int recovery_rename(int folder, const char *name, const char *final_name);
