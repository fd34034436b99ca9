/* The state of a walk through HotSpot's frames, and the moves that its steps share. See walk.h. */
#pragma once

#include "abi/runtimes/jvm/layout.h"
#include "abi/runtimes/stepper.h"

#define JVM_MAX_FRAME (1ull << 20)
/* Words below an interpreter's frame pointer, on both architectures. */
#define JVM_SENDER_SP_SLOT 1
#define JVM_LAST_SP_SLOT 2
#define JVM_METHOD_SLOT 3
#define JVM_SLOTS 9
/* A guess that has led to this many is not taken back. */
#define JVM_CALLERS_THAT_PROVE 4

#define JVM_NO_HEIGHT (2 * JVM_MAX_FRAME)

enum jvm_phase {
    JVM_AT_BLOB,
    JVM_AT_INTERPRETER,
    JVM_AT_CALL_STUB,
    JVM_FIND_BLOB,
    JVM_FIND_SCOPE,
    JVM_READ_STUB,
    JVM_READ_SCOPE,
    JVM_READ_METHOD,
    JVM_NOTE_METHOD,
    JVM_NOTE_SITE,
    JVM_LEAVE,
    JVM_BEGIN_DOUBT,
    JVM_DECODE,
    JVM_FOLLOW,
    JVM_GUESS,
    JVM_TRY_WAY,
};

enum jvm_kind {
    JVM_NOTHING,
    JVM_COMPILED,
    JVM_INTERPRETED,
    JVM_STUB,
    JVM_OWN_STUB, /* one that only libjvm calls */
    JVM_ACCESSOR, /* a stub with no frame, through which native code reads a field */
    JVM_UPCALL,   /* a stub through which foreign code calls Java */
    JVM_BARRIER,  /* where the oldest thawed frame of a virtual thread returns to */
};

/* How far the instructions round a leaf's pc say that its frame is built. */
enum jvm_shape {
    JVM_BUILT,
    JVM_BARE,      /* as just after the call */
    JVM_PUSHED,    /* it has only the caller's frame pointer and the return address */
    JVM_ALLOCATED, /* it has its full size, and the frame pointer is in its register */
};

struct jvm_blob {
    __u64 start;
    __u64 size;
    __u64 frame_size; /* in bytes; 0 if it is not fixed */
    __u64 built_at;   /* the end of a compiled method's prologue */
    __u32 kind;       /* enum jvm_kind */
    bool passes_on; /* a stub that jumps on to a method, so an older frame may have called it too */
};

/* A way from a frame to its caller. */
struct jvm_way {
    __u64 sp; /* the caller's; 0 if there is no such way */
    __u64 pc; /* the return address, unless `slot` has it */
    __u64 slot;
    __u64 fp_slot;   /* 0 if the caller has the same frame pointer */
    bool needs_call; /* the caller must call this very blob */
    bool is_native;  /* the caller is in libjvm */
};

/* A frame whose caller is found by trial. */
struct jvm_doubt {
    struct run_frame frame;
    struct jvm_blob blob; /* JVM_NOTHING if there is no such frame */
    __u32 shape;          /* enum jvm_shape */
    __u32 guesses;
    __u32 count;   /* of the walker's words, with the frame's */
    __u32 callers; /* that the guess in hand has led to */
    __u64 height;  /* how far its caller's stack pointer is above its own, or JVM_NO_HEIGHT */
};

enum jvm_flow {
    JVM_GOES_ON,
    JVM_SPILLS, /* it goes on, and has an operand on the stack */
    JVM_BRANCHES,
    JVM_JUMPS,
    JVM_RETURNS,
    JVM_JUMPS_AWAY, /* to a register */
    JVM_POPS_SP,
    JVM_LOADS_LINK, /* arm64: the frame pointer and the return address */
    JVM_IS_LOST /* it traps, is no instruction, or saves the stack pointer or gives it some other
                   value */
};

struct jvm_instruction {
    __u32 size;
    __u32 flow;     /* enum jvm_flow */
    __s64 popped;   /* what it adds to the stack pointer */
    __s64 distance; /* of a branch or a jump, from its own end; or to the end of a loaded link */
};

/* A path through the instructions that a compiled frame has yet to run. See pushes.h. */
struct jvm_path {
    __u64 pc;
    __u64 window; /* the address of the last load */
    __s64 popped;
    __s64 most_popped;
    __u64 exit; /* the furthest target of a branch forward */
    __s64 popped_at_exit;
    __u32 has_pushed;
    __u32 length;
    __u32 quiet; /* instructions that have left the stack alone, since its pointer last moved */
    struct jvm_instruction instruction;
};

struct jvm_method {
    __u64 address;
    __u64 id;
    __u64 code; /* where its bytecode starts; 0 if that could not be read */
    __u64 code_size;
    __u64 lines_size;
    __u64 symbols[3]; /* the class's name, its own and the file's */
    __u64 sizes[3];
    bool is_read;
};

struct jvm_walk {
    struct walker walker;
    struct rs_jvm layout;
    struct run_frame frame;
    __u32 phase;      /* enum jvm_phase */
    bool is_first;    /* of its run */
    bool calls_stub;  /* so that a compiled frame need not be at a safepoint */
    bool calls_other; /* than the stub that it was guessed to call, so it can be no stub itself */
    __u64 interpreter_size;
    __u64 collections; /* plus one; 0 until it is read */
    struct jvm_blob blob;
    struct jvm_doubt doubt;
    struct jvm_path path;
    struct jvm_way way;
    __u64 slots[JVM_SLOTS + 2]; /* of an interpreter's frame, up to its return address */

    /* The site of the frame in hand. */
    __u64 site;
    __u64 key; /* of its memo; 0 for none */
    __u64 segment;
    __u32 hops;
    __u32 follows_call; /* the pc does */
    __u32 low;          /* PcDescs in [low, high) are still to be searched */
    __u32 high;
    __u64 found; /* the PcDesc at `high` */
    __u64 scope; /* an offset in `scopes_start` */
    __u64 scopes_start;
    __u64 metadata;
    __u64 bytecodes[2]; /* that an interpreter may be at, the likelier first */
    __u32 index;
    __u32 scope_count;
    struct jvm_method method;
    __u64 scopes[RS_JVM_MAX_SCOPES];
};

/* Of the last load. No test, since each would be a path for the verifier. */
WALKER_INLINE __u64 jvm_field(const struct jvm_walk *walk, __u64 field)
{
    __u64 half = RS_JVM_FIELD_SIZE(field) * 4 & 63;
    return walker_field(&walk->walker, field & 511) & ((1ull << half << half) - 1);
}

WALKER_INLINE __u64 jvm_place(const struct jvm_walk *walk, __u64 field, __u64 base)
{
    return jvm_field(walk, field) + (base & ((RS_JVM_FIELD_SIZE(field) >> 3) - 1));
}

/* This many words below an interpreter's frame pointer. */
WALKER_INLINE __u64 jvm_slot(const struct jvm_walk *walk, __u64 number)
{
    return walk->slots[walker_at_most(JVM_SLOTS - number, JVM_SLOTS)];
}

WALKER_INLINE bool jvm_is_interpreter(const struct jvm_walk *walk, __u64 pc)
{
    return pc - walk->layout.code.start - walk->layout.interpreter < walk->interpreter_size;
}

/* The top bit of its value keeps it from the ids of methods and of the fixed sites. */
WALKER_INLINE __u64 jvm_site_id(__u64 hash)
{
    return RS_FRAME_VALUE(hash) | 1ull << (RS_FRAME_VALUE_BITS - 1);
}

/* Steps return whether the run is over, so most end with this. */
WALKER_INLINE bool jvm_next(struct jvm_walk *walk, enum jvm_phase phase)
{
    walk->phase = phase;
    return false;
}

/* What is in hand is no frame, so some guess was wrong. */
WALKER_INLINE bool jvm_fail(struct jvm_walk *walk)
{
    return jvm_next(walk, JVM_GUESS);
}

WALKER_INLINE bool jvm_stop(struct jvm_walk *walk, enum rs_stop stop)
{
    walk->walker.stop = stop;
    return true;
}

/* Returns false without room. */
WALKER_INLINE bool jvm_emit(struct jvm_walk *walk, __u64 site)
{
    if (!walker_has_room(&walk->walker, 1))
        return false;
    walker_emit(&walk->walker, RS_FRAME(RS_FRAME_jvm, 1, site));
    return true;
}

/* The way out of a frame that ends at `top` with the caller's frame pointer and return address. */
WALKER_INLINE struct jvm_way jvm_way_below(__u64 top)
{
    return (struct jvm_way){.sp = top, .slot = top - 8, .fp_slot = top - 16};
}
