/*
 * CPython's frames, as BPF and the recorder exchange them.
 *
 * They follow the native ones among a sample's user frames, one word each, leaf first, and so
 * travel wherever those do. A frame's word has an id for its code, and that code is described in a
 * record of its own: before the first sample that uses it, and again every few seconds.
 */
#pragma once

#include "abi/capture.h"

#define RS_PYTHON_ABSENT 0xffff

/* One process's interpreter, and where its version keeps things. */
struct rs_python {
    __u64 image;        /* as in rs_sample */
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

#define RS_PYTHON_ID_BITS 43
#define RS_PYTHON_MAX_INSTRUCTION 0xfffffu
#define RS_PYTHON_FRAME(id, instruction) ((__u64)(id) << 20 | (instruction))
#define RS_PYTHON_FRAME_ID(word) ((word) >> 20)

/*
 * Ends the frames that one call of the interpreter runs. It has the low half of an address in that
 * call's native frame, and that frame's number if the walk has found it.
 */
#define RS_PYTHON_ENTRY(native, address) (1ull << 63 | (__u64)(native) << 32 | (__u32)(address))
#define RS_PYTHON_IS_ENTRY(word) ((word) >> 63)
#define RS_PYTHON_ENTRY_NATIVE(word) ((word) >> 32 & 0xffff)

/* The last word: how many come before it, and an rs_stop. No code has such an address. */
#define RS_PYTHON_END_MARK 0xa5c3e1969c5aull
#define RS_PYTHON_END(count, stop) (RS_PYTHON_END_MARK << 16 | (__u64)(stop) << 11 | (count))
#define RS_PYTHON_IS_END(word) ((word) >> 16 == RS_PYTHON_END_MARK)
#define RS_PYTHON_END_COUNT(word) ((word) & 0x7ff)
#define RS_PYTHON_END_STOP(word) ((word) >> 11 & 0x1f)

#define RS_PYTHON_MAX_TEXT 512u
#define RS_PYTHON_MAX_LINES 8192u

/* Followed by the qualified name, the file's name and the table of lines; then up to 7 more. */
struct rs_python_code {
    __u64 id;
    __u32 first_line;
    __u16 sizes[3]; /* in bytes */
    __u8 widths[2]; /* of the texts' characters */
    __u32 size;     /* of the whole */
};

#define RS_PYTHON_MAX_CODE \
    (sizeof(struct rs_python_code) + 2ull * RS_PYTHON_MAX_TEXT + RS_PYTHON_MAX_LINES + 8)

/* Remembers which code was described lately, and each thread's state. All CPUs share it. */
#define RS_PYTHON_MEMO_BITS 13

struct rs_python_memo {
    __u64 key;
    __u64 value;
};
