/* HotSpot's frames, as BPF and the recorder exchange them. */
#pragma once

#include "abi/unwind.h"

#define RS_JVM_HEAPS 3

/* A member of a struct: its offset, and its size in bytes. 0 is a member that is not there. */
#define RS_JVM_FIELD(offset, size) ((__u16)((offset) | (size) << 12))
#define RS_JVM_FIELD_OFFSET(field) ((field) & 0xfffu)
#define RS_JVM_FIELD_SIZE(field) ((field) >> 12)

/*
 * Where one process keeps things. All of it comes from the process's own tables, apart from the
 * slots of the interpreter's frames. A member that is a *place* is a pointer if it has 8 bytes, and
 * otherwise an offset from its blob.
 */
struct rs_jvm {
    struct rs_code_range code; /* the code cache; empty until the JVM has started */
    __u64 segment_maps[RS_JVM_HEAPS];
    __u64 interpreter_size; /* the address of that number, which shrinks during start-up */
    __u64 collections;      /* the address of the collector's count, or 0 */
    __u64 unloadings;       /* the address of a count that rises before a class is unloaded */
    __u64 library;          /* libjvm's code lies within `library_size` of this */
    __u32 library_size;
    /* From the start of the code cache. */
    __u32 heaps[RS_JVM_HEAPS]; /* ascending; ~0 for one that is not there */
    __u32 interpreter;
    __u32 call_return; /* where Java returns to in the stub through which C++ calls it */

    /* Fields of a heap block and the blob in it, from the block's start. */
    __u16 is_used;
    __u16 size;
    __u16 header_size;
    __u16 name;
    __u16 code_begin; /* a place */
    __u16 frame_size;
    __u16 frame_complete;
    __u16 method;
    __u16 compile_id;
    __u16 deoptimiser;    /* a place */
    __u16 mh_deoptimiser; /* a place */
    __u16 original_pc;
    __u16 debug_data; /* a place, which the next three fields count from */
    __u16 pcs;
    __u16 pcs_end;
    __u16 scopes;        /* or a pointer */
    __u16 metadata_base; /* a place */
    __u16 metadata;
    __u16 nmethod_size; /* sizeof */

    /* Offsets in the metadata. */
    __u16 klass_source; /* 0 if it is in the pool */
    __u8 klass_name;
    __u8 method_const;
    __u8 const_pool;
    __u8 const_words;
    __u8 const_flags;
    __u8 const_code_size;
    __u8 const_name;
    __u8 const_size; /* sizeof */
    __u8 pool_holder;
    __u8 pool_length;
    __u8 pool_source;
    __u8 pool_size; /* sizeof */
    __u8 symbol_length;
    __u8 symbol_references;
    __u8 symbol_body;

    __u8 block_size; /* sizeof */
    __u8 segment_shift;
    __u8 skips_zero; /* 1 if compressed numbers have no zero byte */
    /* Words below an interpreter's frame pointer. */
    __u8 bytecode_slot;
    __u8 mirror_slot; /* 0 if there is none */
};

/*
 * A frame is one word, whose value is the id of a *site*: a stub, or a place in a method with the
 * methods that it was inlined into. The recorder knows these few, and gets notes of the others.
 */
enum rs_jvm_site {
    RS_JVM_CALL_STUB = 1,
    RS_JVM_INTERPRETER, /* between two frames */
    RS_JVM_GAP,         /* a virtual thread's frames that have not been thawed */
    RS_JVM_FIXED_SITES,
};

/* A note starts with one of these, and an id. */
enum rs_jvm_note {
    RS_JVM_NOTE_SITE,   /* its scopes, innermost first */
    RS_JVM_NOTE_STUB,   /* a part that starts with its name */
    RS_JVM_NOTE_METHOD, /* parts: its class's name, its own, its file's, and its table of lines */
    RS_JVM_NOTE_UNREAD, /* a Method's address; some of what that leads to is not resident */
};

/* A scope is the id of a method, and an index in its bytecode. */
#define RS_JVM_MAX_SCOPES 64
#define RS_JVM_INDEX_BITS 16
#define RS_JVM_NO_INDEX 0xffffu
#define RS_JVM_STUB_NAME_SIZE 64
