/*
 * The table that each language runtime fills in. Its folder defines one, and registry.c lists it.
 * Only `name`, and `export` or `detect`, are needed.
 *
 * A runtime's frames come in one of two ways, or in both:
 *
 * - *Walked*: its BPF walker adds frames of its own kind to a stack event. It has `frame_kind`,
 *   `configure` and `name_frame`, and `read_thread` for the threads that BPF cannot walk. If the
 * native walk cannot get through its code, it has a stepper (stepper.h).
 * - *Generated*: they are native frames in code that it made. It has `names`, and `stepping`
 *   if there is a surer way through that code than following its instructions.
 *
 * Each group of functions says where it runs. Those of the dispatch thread, which finishes every
 * recording's stacks, may not touch the target: they hand that to a job (job.h).
 */
#pragma once

#include "abi/frames.h"
#include "abi/threads.h"
#include "model/process.h"
#include "runtimes/described.h"
#include "runtimes/file.h"
#include "runtimes/libraries.h"
#include "runtimes/target.h"
#include "unwind/cfi.h"

/* The most frames that one raw frame can stand for, by inlining. */
#define RUNTIME_MAX_INLINED 64

/* One runtime in one process. The dispatch thread's. */
struct runtime_instance {
    const struct runtime *runtime;
    struct runtime_shared *shared;
    void *state;                   /* of `state_size`; it starts zeroed */
    struct runtime_file file;      /* empty while only a note has shown that the runtime is there */
    struct runtime_target *target; /* whoever needs it opens it */
    pid_t tid;                     /* a thread that lived at the last note or stack */
    struct source_files *sources;  /* of all runtimes and processes */
    struct described described;    /* what its notes have told; swept and freed for it */
    /* `name_frame` may set the stack's labels here. They must last until its next call. */
    struct task_labels *labels;
};

/* How generated code leads to its caller. */
enum runtime_stepping {
    STEP_BY_INSTRUCTIONS,
    STEP_BY_FRAME_POINTER, /* at a call; a leaf may still have no frame */
    STEP_BY_RUNTIME,       /* by the table's `step`, which takes a copy of the stack */
    STEP_IMPOSSIBLE,
};

/* A native frame in generated code. */
struct generated_frame {
    const struct process *process;
    const struct mapping *mapping;
    uint64_t address; /* the process's */
};

struct stack_range {
    uint64_t sp; /* 0 if there is none */
    uint64_t end;
};

/* What a process's runtimes add, one after another, to the copy of a thread that is not running. */
struct thread_reading {
    const struct rs_thread *thread;
    struct stack_range current; /* the stack that it is on, if that is one of the runtime's */
    struct stack_range other;   /* a stack that it came from, to be copied too */
    struct buffer words;        /* as abi/frames.h has them, and fewer than RS_MAX_USER_WORDS */
    struct buffer notes;        /* whole rs_runtime_note records */
    size_t note_limit;          /* in bytes, beyond which frames stay unnamed; 0 for the default */
    enum rs_stop stop;          /* as rs_stack_event.runtime_stop */
};

/* How many more words a runtime may add. The native leaf takes one. */
static inline uint32_t thread_reading_room(const struct thread_reading *reading)
{
    return RS_MAX_USER_WORDS - 1 - (uint32_t)(reading->words.size / sizeof(uint64_t));
}

/* Says why a runtime's walk ended. Another runtime's broken walk outweighs a whole one. */
static inline void thread_reading_finish(struct thread_reading *reading, enum rs_stop stop)
{
    if (reading->stop == RS_STOP_NONE || stop != RS_STOP_WHOLE)
        reading->stop = stop;
}

struct code_lesson;
struct name_source;
struct parked_list;
struct stepper;
struct task_session_type;

struct runtime {
    const char *name;                   /* as users know it */
    struct runtime_libraries libraries; /* for reports */

    /* Detection: on a worker, once for each file. */
    const char *export; /* a symbol that its file must export */
    size_t facts_size;
    /* Returns whether the file holds the runtime, and fills in the finding. */
    bool (*detect)(const struct file_scan *scan, struct runtime_finding *finding);

    /* It stands for runtimes that cannot be read, and its facts are a struct unreadable_facts. */
    bool is_unreadable;

    /* If its linker puts a table of its native functions in ELF files. It needs no detection. */
    const struct extra_format *extra_format;

    /* An instance's life: on the dispatch thread. */
    size_t state_size;
    void (*attach)(struct runtime_instance *instance);
    /* Follows `attach` in a forked child. Without it, a child's state starts afresh. */
    void (*fork)(struct runtime_instance *child, const struct runtime_instance *parent);
    /* Every two seconds: gives up what it can if room is tight, and settles its charges. */
    void (*sweep)(struct runtime_instance *instance, uint64_t now);
    void (*detach)(struct runtime_instance *instance);

    enum runtime_stepping stepping; /* through its generated code, if it has any */

    /* Walked frames: on the dispatch thread. */
    enum rs_frame_kind frame_kind; /* RS_FRAME_NATIVE if it has no walker */
    /* Fills in its member of `known`, which BPF then hands on to forked children. */
    void (*configure)(struct runtime_file file, struct rs_runtimes *known);
    /* In place of `configure` and `read_thread`, if its frames are on the native stack. */
    const struct stepper *stepper;
    /* `in` has the runtime's own bytes of an rs_runtime_note. */
    void (*take_note)(struct runtime_instance *instance, struct cursor in, uint64_t time);
    /* Gives 0 to RUNTIME_MAX_INLINED frames, leaf first, whose modules last until a sweep. */
    size_t (*name_frame)(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                         struct code_address *frames);
    /*
     * For RS_ANCHOR_IN_LOOP, if the finding's loop does not say which native frames run a group.
     * Judges the first of the frames; the others are its callers.
     */
    bool (*is_loop)(struct runtime_instance *instance, const struct code_address *frames,
                    size_t count);
    /* Whether this native frame starts code whose frames are not linked to its callers'. */
    bool (*unlinks_frames)(struct code_address frame);
    /* Changes each native frame that is the loop under another name into the loop. Leaf first. */
    void (*gather_loop)(struct runtime_instance *instance, const struct process *process,
                        struct code_address *frames, size_t count);

    /*
     * Generated code. Of several runtimes with `names` in a process, the registry's first counts.
     */
    const char *language; /* as in a trace's frames */
    const struct name_source *names;
    const struct name_source *jitdump_names; /* instead, if it writes one; NULL to ignore that */
    /* On the dispatch thread, before each stack. Says whether code may have been replaced. */
    void (*begin_stack)(struct runtime_instance *instance, bool has_code_changed);
    /*
     * On the dispatch thread. The address is about to run if `interrupted`, else a return address.
     * Unless the stepping is STEP_BY_RUNTIME, false leaves the frame to that stepping.
     */
    bool (*step)(struct runtime_instance *instance, struct generated_frame frame, bool interrupted,
                 struct cfi_row *row);
    /*
     * For code whose frame a call makes, unlike any of the ABI's. Whether the instruction that is
     * about to run comes before that.
     */
    bool (*awaits_frame)(const struct flow_code *code, uint64_t pc);
    /* On the dispatch thread, after `step`, if BPF lacked the rule. May wait. See lesson.h. */
    bool (*teach)(struct runtime_instance *instance, struct generated_frame frame, bool interrupted,
                  struct code_lesson *lesson);
    /*
     * On the dispatch thread. May change the address to be named. False if no name will ever come.
     */
    bool (*find_name_address)(struct runtime_instance *instance, struct generated_frame *frame);

    /* Threads that are not running: where waiting is allowed. `reader` is NULL at first. */
    int (*read_thread)(void **reader, struct runtime_file file, struct thread_reading *reading);
    void (*close_reader)(void *reader);
    /* For a snapshot, and only if the file is usable: adds the tasks that are on no thread. */
    void (*list_parked)(struct runtime_file file, struct parked_list *list);

    /* If it tells of its async tasks. See task_session.h. */
    const struct task_session_type *tasks;

    /* For doctor, which may wait, and only if the file is usable. Says what the process lacks. */
    int (*check)(const struct process_handle *process, struct runtime_file file,
                 struct error *problem);
};

static inline bool runtime_is_walked(const struct runtime *runtime)
{
    return runtime->configure || runtime->stepper;
}
