/*
 * CPython's frames, as BPF and the recorder exchange them.
 *
 * A frame has an id for its code object, and the number of its instruction. The code is described
 * in a runtime note: before the first stack that uses it, and again every few seconds. The note
 * has the id, the first line, the qualified name and the file's name, each after the width of its
 * characters, and the table of lines.
 */
#pragma once

#include <linux/types.h>

#define RS_PYTHON_ABSENT 0xffff
#define RS_PYTHON_OBJECT_SIZE 256u /* the most that the walk reads of one object */

/* One process's interpreter, and where its version keeps things. */
struct rs_python {
    __u64 interpreters; /* where the head of their list is */
    __u64 code_type;
    __u16 interpreter_next;
    __u16 interpreter_threads;
    __u16 thread_next;
    __u16 thread_id;
    __u16 thread_frame;
    __u16 cframe_frame; /* RS_PYTHON_ABSENT if the thread points straight to its frame */
    __u16 cframe_previous;
    __u16 frame_previous;
    __u16 frame_code;
    __u16 frame_instruction;
    __u16 frame_owner;
    __u16 frame_is_entry; /* RS_PYTHON_ABSENT if an entry has a frame of its own */
    __u16 code_name;
    __u16 code_file;
    __u16 code_lines;
    __u16 code_first_line;
    __u16 code_instructions;
    __u16 text_ascii_data;
    __u16 reserved[2];
};

/* A frame's value is the id and the instruction. A later instruction takes a second word. */
#define RS_PYTHON_ID_BITS 43
#define RS_PYTHON_INSTRUCTION_BITS 13
#define RS_PYTHON_MAX_INSTRUCTION 0xfffffu

#define RS_PYTHON_MAX_TEXT 512u
