/* V8's frames, as BPF and the recorder exchange them. */
#pragma once

#include <linux/types.h>

/*
 * A frame's value is an id and, below it, an offset in the code of that id. An offset that needs
 * more bits is in a second word.
 */
#define RS_NODE_OFFSET_BITS 16
#define RS_NODE_ID_BITS 40
#define RS_NODE_NO_OFFSET 0xffffffffu

/* The ids that no note describes. */
enum rs_node_id {
    RS_NODE_UNNAMED,
    RS_NODE_HIDDEN, /* stands for no frame */
    RS_NODE_REGEXP,
    RS_NODE_FIRST_ID,
};

/*
 * A note's first word. Its second is an id.
 *
 * A function: its Script's address (0 for a builtin), type, id and line offset; its position in the
 * source; then its name, its inferred name and its script's name. Each text is a list of pieces,
 * which are a word with the bytes of a character and then a part. A zero ends the list.
 *
 * Code is told of in several notes, whose third words count from 0. A table: its rs_node_table, and
 * a part to append to it. The last: the code's rs_node_tier, and the layout's `position_flag_bits`,
 * `safepoint_count` and `bare_maglev`. A note may come before the recorder has found the file, so
 * it needs no more.
 */
enum rs_node_note {
    RS_NODE_FUNCTION_NOTE,
    RS_NODE_TABLE_NOTE,
    RS_NODE_CODE_NOTE,
};

enum rs_node_table {
    RS_NODE_FUNCTIONS,  /* ids: of the code's own function, and then of each inlined call's */
    RS_NODE_POSITIONS,  /* V8's source position table */
    RS_NODE_INLININGS,  /* optimized code: V8's array of InliningPosition */
    RS_NODE_OFFSETS,    /* baseline code: how much machine code each bytecode has */
    RS_NODE_BYTECODES,  /* baseline code */
    RS_NODE_SIZES,      /* baseline code: of each bytecode, at each of three scales of operands */
    RS_NODE_SAFEPOINTS, /* discarded and bare code: all that follows its instructions */
    RS_NODE_DEOPTIMIZATION, /* bare code: the elements of its deoptimization data */
    RS_NODE_TRANSLATIONS,   /* bare code */
    RS_NODE_TABLES,
};

enum rs_node_tier {
    RS_NODE_INTERPRETED, /* Ignition. An offset is in the bytecode. */
    RS_NODE_BASELINE,    /* Sparkplug */
    RS_NODE_OPTIMIZED,   /* Maglev and TurboFan */
    /* V8 has pointed the return addresses into these at calls of its deoptimizer. */
    RS_NODE_DISCARDED_MAGLEV,
    RS_NODE_DISCARDED_TURBOFAN,
    RS_NODE_BARE_MAGLEV, /* it has inlined calls and no positions; discarded or not */
};

#define RS_NODE_MAX_TABLE (256u << 10)
#define RS_NODE_MAX_INLININGS 1024
#define RS_NODE_INLINING_SIZE 16

/* A pointer to an object on V8's heap has 1 added, and a small integer is in a word's top half. */
#define RS_NODE_TAG 1

/* These are the same in every version that is read. */
#define RS_NODE_MAP_TYPE 12
#define RS_NODE_ARRAY_LENGTH 8
#define RS_NODE_ARRAY_DATA 16
#define RS_NODE_SCRIPT_SOURCE 8
#define RS_NODE_SCRIPT_NAME 16
#define RS_NODE_SCRIPT_LINE_OFFSET 24
#define RS_NODE_SCRIPT_ID 64
#define RS_NODE_STRING_LENGTH 12
#define RS_NODE_STRING_FIRST 16  /* characters, or the string that this one leads to */
#define RS_NODE_STRING_SECOND 24 /* a second half, a slice's offset, or external characters */

/* A string's type is less than RS_NODE_STRING_TYPES, and made of these bits. */
#define RS_NODE_STRING_TYPES 128
#define RS_NODE_STRING_SHAPE 7
#define RS_NODE_STRING_ONE_BYTE 8
#define RS_NODE_STRING_UNCACHED 16 /* external, and only a virtual call gives its characters */

enum rs_node_string_shape {
    RS_NODE_SEQUENTIAL = 0,
    RS_NODE_CONS = 1,
    RS_NODE_EXTERNAL = 2,
    RS_NODE_SLICED = 3,
    RS_NODE_THIN = 5,
};

struct rs_node {
    /* The machine code of the file that holds V8, and V8's builtins within that. */
    __u64 text;
    __u64 builtins;
    __u32 text_size;
    __u32 builtins_size;

    __u64 sizes;      /* V8's table for RS_NODE_SIZES */
    __u16 sizes_size; /* 0 if the file does not say where that is */

    __u8 position_flag_bits; /* below the code offset, in an entry of a source position table */
    __u8 safepoint_count;    /* its offset in a table of safepoints */

    /* Sets of frame types, one bit for each. */
    __u64 stub_frames; /* those that only lead from one function to another */
    __u64 exit_frames; /* those by which V8's code calls C++ */
    __u8 entry_frame;
    __u8 construct_entry_frame;
    __u8 regexp_frame; /* 0 if regular expressions leave no marker */

    __u8 regexp_kind; /* of Code */
    __u8 baseline_kind;
    __u8 bare_maglev;    /* V8's major version if its Maglev makes no table of positions; or 0 */
    __u8 names_builtins; /* the file has no symbols for them */

    /* Instance types. */
    __u16 bytecode_type;
    __u16 bytes_type;       /* of the arrays that hold tables */
    __u16 plain_bytes_type; /* which some releases still use for some tables */
    __u16 code_type;
    __u16 debug_info_type; /* 0 if one never takes a Script's place */
    __u16 scope_type;
    __u16 script_type;
    __u16 shared_type;

    /* Offsets in objects. */
    __u8 function_shared;
    __u8 shared_name;
    __u8 shared_script;
    __u8 shared_literal_id;
    __u8 scope_variables;
    __u8 scope_start; /* 0 if it follows the names */
    __u8 bytecode_positions;
    __u8 bytecode_data;
    __u8 header_size; /* of the object that holds machine code */
    __u8 code_start;  /* 0 if that object is the Code itself */
    __u8 code_flags;
    __u8 code_size;
    __u8 code_data; /* deoptimization data, or baseline code's bytecode; its table is next */

    /* Offsets in deoptimization data. */
    __u8 data_literals;
    __u8 data_optimization; /* the function is next, then its inlinings, then where exits start */
    __u8 is_shared_wrapped;
};
