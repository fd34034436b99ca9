/*
 * A process as it was at the merge's current time: its threads and its executable mappings.
 * Nothing reports munmap, so a mapping stays until another takes its place. One thread at a time.
 */
#pragma once

#include "base/extents.h"
#include "base/map.h"
#include "model/module.h"

struct mapping {
    uint64_t start;
    uint64_t end;
    uint64_t offset;
    uint64_t bias;         /* an address, less this, is the module's own */
    uint64_t since;        /* a kernel table older than this may hold other code here */
    uint64_t known_from;   /* if it was read from /proc: when; what was here before is unknown */
    uint64_t noted_at;     /* when it was last reported, or read */
    uint64_t gone_at;      /* a time by which it was unmapped; 0 unless that is known */
    uint64_t shared_inode; /* of anonymous memory that processes can share; else 0 */
    struct module *module; /* a reference */
    /* The file that was mapped here before, for as long as this may prove to be a copy of it. */
    struct {
        uint64_t inode; /* 0 if there is none */
        uint64_t since; /* its `since`, unless a table has had other code here meanwhile */
    } displaced;
    uint32_t rows_version; /* of its binary's rows, as the kernel's table has them */
    bool sampled;          /* so it belongs in the kernel's table */
    bool retried;          /* its file was looked for a second time */
    bool is_program;       /* of the file that the process executed */
    bool is_moved_text;    /* /proc has other memory here, which was seen to match the file */
};

struct thread_name {
    pid_t tid;
    char name[16];
};

/* What /proc said about a process. */
struct process_facts {
    pid_t pid;
    pid_t parent;
    uint64_t asked_at; /* no later than when the reading began */
    uint64_t read_at;  /* when the reading ended */
    char *command;
    char *cgroup; /* a line of /proc/PID/cgroup */
    ARRAY(struct thread_name) threads;
    ARRAY(struct mapping) mappings;
};

/* The process's unwind table in the kernel. */
struct unwind_table {
    struct extent extent; /* empty if there is none */
    uint64_t time;
    bool outdated;
    bool lacks_rows; /* it is right as far as it goes, but its binaries have more rows now */
    uint32_t generated_rule; /* of its mappings of generated code */
    /* Its place in the list of processes that have a table; `link` points at what points to it. */
    struct process *next;
    struct process **link;
};

struct process {
    pid_t pid;
    pid_t parent;
    char name[16];          /* of its main thread; "" if it is not known */
    char *command;          /* NULL if it is not known, as is `cgroup` */
    char *cgroup;           /* a line of /proc/PID/cgroup */
    uint64_t image;         /* as in rs_stack_event; 0 until the first sample */
    bool uncertain;         /* notices about it may have been missed */
    uint32_t known_version; /* the latest of its mappings of which none was missed, or 0 */
    uint64_t exited_at;
    uint64_t refreshed_at;
    uint64_t unmapped_at;  /* as in rs_process */
    bool awaits_program;   /* it has made an exec, and has mapped no file since */
    bool awaits_arguments; /* it has made an exec, of which BPF has not told */
    bool has_arguments;    /* BPF told of the exec of its program, in it or in an ancestor */
    bool may_have_moved_code;
    bool searched_for_runtimes; /* since it last mapped a file */
    uint64_t move_checked_at;
    uint64_t move_rested_at; /* when the rest that its checks have earned will be over */
    /* For the mappings that have `displaced`; see engine/process_checks.c. */
    struct {
        bool may_exist;
        uint8_t tries;   /* checks since the last such mapping came */
        uint32_t checks; /* in all */
        uint64_t retry_at;
        uint64_t rest_until;
    } copies;
    uint64_t code_size; /* the kernel's count of its executable bytes at the last check, or 0 */
    bool has_gone_mappings;
    uint64_t recorded_by; /* outputs whose traces describe it */
    uint32_t death_told;  /* slots */
    struct unwind_table table;
    uint64_t effort_paid_until; /* for the decoding of its code; see stacks/code_view.c */
    struct map threads;
    ARRAY(struct mapping) mappings; /* sorted, and none overlap */
    size_t room_before;             /* their block starts this many items earlier */
};

struct process *process_create(pid_t pid);
void process_destroy(struct process *process);
/* A stack was taken with this `mappings_version`; see rs_stack_event. */
void process_note_version(struct process *process, uint32_t version);
/* Whether no notice is missing that matters to such a stack. */
bool process_knows_mappings(const struct process *process, uint32_t version);
/* Puts the process in a list of those that have a table, which it leaves when it is destroyed. */
void process_link_table(struct process *process, struct process **first);
void process_unlink_table(struct process *process);
void process_facts_destroy(struct process_facts *facts);

/* Takes over the reference to `module`. */
struct mapping mapping_make(const struct procfs_mapping *range, struct module *module);

/* Takes a reference of its own to the module. */
struct mapping mapping_part(const struct mapping *whole, uint64_t start, uint64_t end);

/* Lays a mapping over whatever was there, and takes its own reference to the module. */
int process_map(struct process *process, const struct mapping *mapping, uint64_t time);
struct mapping *process_find_mapping(const struct process *process, uint64_t address);
void process_clear_mappings(struct process *process);
/* Some code was seen to be gone at this time. Nothing says which, so none counts as sampled. */
void process_note_unmapping(struct process *process, uint64_t time);
/* Takes the command and the cgroup. Returns whether either has changed. */
bool process_describe(struct process *process, const char *command, const char *cgroup);
/* Takes the name if it is the main thread's. */
void process_name_thread(struct process *process, pid_t tid, const char *name);
int process_inherit(struct process *child, const struct process *parent);

/*
 * Brings in what /proc said. Notices are exact, so this only fills gaps; unless some were missed,
 * in which case only the mappings that /proc confirms are kept.
 */
int process_apply_facts(struct process *process, const struct process_facts *facts, uint64_t time);

/*
 * Nothing reports mremap. It shows as a file that /proc has at a new place and no longer at its
 * old one, or as generated code that has gone while some is in a file's place. Returns whether any
 * had moved.
 */
bool process_follow_moves(struct process *process, const struct process_facts *facts,
                          uint64_t time);
/*
 * Where /proc shows a mapping to be a copy of the file that it displaced, puts the file back, and
 * calls `restored`.
 */
void process_restore_moved_text(struct process *process, const struct process_facts *facts,
                                uint64_t time,
                                void (*restored)(void *context, const struct mapping *mapping),
                                void *context);
/* Sets `gone_at` in each mapping of a file that /proc no longer has. */
void process_note_gone_mappings(struct process *process, const struct process_facts *facts);
/* Removes the mappings that were gone before `time`, and calls `dropping` for each first. */
void process_drop_gone_mappings(struct process *process, uint64_t time,
                                void (*dropping)(void *context, const struct mapping *mapping),
                                void *context);
