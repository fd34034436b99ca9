/*
 * The records that BPF sends through the rings. Each starts with an rs_record, and a reader skips
 * one whose type it does not know.
 *
 * Every source sends its stacks in the same form, the stack event:
 *
 *     rs_stack_event | the source's values | kernel frames | user frames | rs_copy, if any
 *
 * Both lists of frames start at the leaf. abi/frames.h has the form of the user frames.
 */
#pragma once

#include <linux/types.h>

#include "abi/frames.h"
#include "abi/registers.h"
#include "abi/unwind.h"
#include "abi/uprobes.h"

#define RS_NAME_SIZE 16
#define RS_MAX_VALUE_WORDS 16
#define RS_MAX_KERNEL_FRAMES 127
#define RS_COPY_PAGE 4096u
#define RS_COPY_PAGES 17 /* 64 KiB above the stack pointer, wherever that is in its page */
#define RS_PAGED_COPY_PAGES 1024

enum rs_record_type {
    RS_RECORD_WAKE,         /* a bare header, which only wakes the recorder */
    RS_RECORD_DEATH,        /* an rs_death */
    RS_RECORD_CGROUP,       /* an rs_cgroup_change */
    RS_RECORD_ARGUMENTS,    /* an rs_arguments */
    RS_RECORD_RUNTIME_NOTE, /* an rs_runtime_note */
    RS_RECORD_STACK_PAGE,   /* an rs_stack_page */
    /* Stack events. Their values are in the header of their source, under abi/sources/. */
    RS_RECORD_SAMPLE,
    RS_RECORD_WAIT,
    RS_RECORD_WAIT_STACK,
    RS_RECORD_TYPES,
};

struct rs_record {
    __u8 type;
    __u8 slot;
    __u8 event;     /* for a source with several events in one slot: which one */
    __u8 is_urgent; /* the recorder should dispatch it as soon as the order allows */
    __u32 size;     /* in bytes, with this header */
    __u32 pid;
    __u32 tid;
    __u64 time;
};

struct rs_stack_event {
    struct rs_record header;
    __u64 image;       /* differs after an exec, and for another process with this PID */
    __u64 table_time;  /* rs_table.time of the table that was walked */
    __u64 unmapped_at; /* as in rs_process */
    char name[RS_NAME_SIZE];
    __u8 value_words;
    __u8 kernel_frames;
    __u16 user_words;
    __u8 stop;         /* enum rs_stop: why the native walk ended */
    __u8 runtime_stop; /* the same for the runtimes' walks; RS_STOP_NONE if none was made */
    __u8 has_copy;
    __u8 leaf_is_doubted; /* it was left by a row with RS_RULE_DOUBTED */
    /* Rises whenever the image's mappings change, and wraps. 0 if the kernel has no such count. */
    __u32 mappings_version;
};

#define RS_COPY_CODE 512
#define RS_COPY_WHOLE 0xffffffffu /* it has no holes, and may be of any size */
#define RS_COPY_PAGED 0xfffffffeu /* its bytes are in rs_stack_pages */
#define RS_NO_PAGE 0              /* the key of a page that could not be read */

/*
 * Followed by `size` bytes of the stack, the rs_probed_returns, and `other_size` bytes of another
 * stack. One that is RS_COPY_PAGED has, in place of those `size` bytes, the key of each page that
 * has some of them.
 */
struct rs_copy {
    struct rs_registers registers;
    __u64 stack_top; /* the stack pointer with which the program started */
    __u64 start;
    __u32 size;
    /* One bit for each page, from the one that holds `start`; or RS_COPY_WHOLE or RS_COPY_PAGED */
    __u32 readable;
    __u32 first_frame; /* the native frame that the registers belong to */
    __u32 interrupted; /* their pc is an instruction about to run, not a return address */
    /* A stack that the thread left for this one, such as the one that a signal interrupted. */
    __u64 other_start;
    __u64 other_size;
    struct rs_probes probes;
    /* The code round the walk's last frame, which may be generated, and be gone when it is read. */
    __u64 code_start; /* 0 if there is none */
    __u8 code[RS_COPY_CODE];
};

/* How far after the rs_copy its other stack's bytes are. */
static inline __u64 rs_copy_other_offset(const struct rs_copy *copy)
{
    return copy->size + copy->probes.return_count * sizeof(struct rs_probed_return);
}

/* It comes before the first event whose copy has its key, and serves later ones too. */
struct rs_stack_page {
    struct rs_record header;
    __u64 key; /* a hash of the words and their process */
    __u64 words[RS_COPY_PAGE / sizeof(__u64)];
};

#define RS_MAX_STACK_WORDS (RS_MAX_VALUE_WORDS + RS_MAX_KERNEL_FRAMES + RS_MAX_USER_WORDS)
/* User words beyond RS_MAX_USER_FRAMES take their room from the copy. */
#define RS_MAX_RECORD                                                                \
    (sizeof(struct rs_stack_event) +                                                 \
     (RS_MAX_STACK_WORDS - RS_MAX_USER_WORDS + RS_MAX_USER_FRAMES) * sizeof(__u64) + \
     sizeof(struct rs_copy) + (__u64)RS_COPY_PAGES * RS_COPY_PAGE +                  \
     RS_MAX_PROBED_RETURNS * sizeof(struct rs_probed_return))

/* A target was ended by a signal. */
struct rs_death {
    struct rs_record header;
    char name[RS_NAME_SIZE];
    __u64 signal;
};

#define RS_MAX_ARGUMENTS 16384

/* A target has made an exec. */
struct rs_arguments {
    struct rs_record header;
    char name[RS_NAME_SIZE];
    __u32 slots;  /* bit set of those whose target it is */
    __u32 length; /* of all the arguments, each with its NUL */
    /* To the record's end. If that is less than `length`, half is their start and half their end.
     */
    char text[];
};

#define RS_CONTAINER_ID_LENGTH 64
#define RS_CGROUP_NAME_SIZE 256
#define RS_CGROUP_PATH_SIZE 1024 /* no name starts past this */

/* A cgroup's path, from the root of the recorder's cgroup namespace. */
struct rs_cgroup_path {
    __u16 hierarchy; /* its id; 0 for v2 */
    __u16 ups;       /* how many times the path starts with "/.." */
    __u32 size;      /* of the names, which is all that is sent of them */
    char names[RS_CGROUP_PATH_SIZE + RS_CGROUP_NAME_SIZE]; /* innermost first; each ends in NUL */
};

/* A process is in this cgroup from now on. */
struct rs_cgroup_change {
    struct rs_record header;
    struct rs_cgroup_path path;
};

/* What a runtime's walker tells the recorder apart from frames. The runtime's own bytes follow. */
struct rs_runtime_note {
    struct rs_record header;
    __u64 image;   /* as in rs_stack_event */
    __u64 runtime; /* the enum rs_frame_kind of its frames */
};
