/*
 * CPython's frames, as BPF and the recorder exchange them.
 *
 * A frame has an id for its code object, and its position in that code. The code is described in a
 * runtime note: before the first stack that uses it, and again every few seconds. A note has
 *
 *     the id, 0, the first line, struct rs_python_shapes, the name, the file's name, the lines
 *
 * of which the last three are parts that hold an object from its length on. A long table of lines
 * goes on in further notes, each with the id, the number of bytes before its part, and the part.
 */
#pragma once

#include <linux/types.h>

#define RS_PYTHON_ABSENT 0xffff

/* What it takes to decode a string or a table of lines. */
struct rs_python_shapes {
    __u8 minor;        /* 11 for Python 3.11 */
    __u8 head;         /* the size of every object's header, which ends with its type */
    __u8 kind_shift;   /* where a string's state has the width of its characters */
    __u8 ascii_data;   /* from a string's length to its characters, if they are ASCII */
    __u8 compact_data; /* the same if they are not */
    __u8 reserved[3];
};

/* One process's interpreter, and where its version keeps things. */
struct rs_python {
    __u64 runtime; /* _PyRuntime, as abi/runtimes/variable.h has it */
    __u64 loop;    /* _PyEval_EvalFrameDefault */
    struct rs_python_shapes shapes;
    __u16 interpreters;
    __u16 interpreter_next;
    __u16 interpreter_threads;
    __u16 thread_next;
    __u16 thread_id;
    __u16 thread_frame;    /* absent if only the C frame points to the frame */
    __u16 thread_cframe;   /* absent if calls of the interpreter have no C frames */
    __u16 cframe_frame;    /* absent unless `thread_frame` is */
    __u16 cframe_previous; /* absent if `thread_cframe` is */
    __u16 frame_previous;
    __u16 frame_code;
    __u16 frame_instruction; /* a pointer; or a number, if `frame_owner` is absent */
    __u16 frame_owner;       /* absent if each frame has a call of the interpreter to itself */
    __u16 frame_is_entry;    /* absent unless a flag marks the first frame of each call */
    __u16 frame_copy;        /* absent unless each thread has its own copy of the instructions */
    __u16 code_name;
    __u16 code_file;
    __u16 code_lines;
    __u16 code_first_line;
    __u16 code_version; /* absent if code objects have no serial number */
    __u16 code_copies;  /* absent if `frame_copy` is */
    __u16 code_size;    /* up to its instructions, if it holds them itself */
    __u16 reserved[2];
};

/* From an object's length, which follows its header. */
#define RS_PYTHON_TEXT_HASH 8
#define RS_PYTHON_TEXT_STATE 16
#define RS_PYTHON_BYTES_DATA 16

/*
 * A frame's value is the id and the position, which is the number of the instruction plus one. A
 * later position takes a second word.
 */
#define RS_PYTHON_ID_BITS 43
#define RS_PYTHON_POSITION_BITS 13
#define RS_PYTHON_NOT_BEGUN 0u
#define RS_PYTHON_UNKNOWN_POSITION 0xffffffffu

#define RS_PYTHON_MAX_TEXT 512u        /* bytes of a string, from its length on */
#define RS_PYTHON_MAX_LINES (1u << 19) /* bytes of a table; later instructions have no line */

/* The state's bits, from `kind_shift` on. */
#define RS_PYTHON_WIDTH(state) ((state) & 7)
#define RS_PYTHON_IS_COMPACT(state) ((state) >> 3 & 1) /* the characters follow */
#define RS_PYTHON_IS_ASCII(state) ((state) >> 4 & 1)
