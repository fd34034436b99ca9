/*
 * PHP's frames, as BPF and the recorder exchange them. A frame has one of three lengths:
 *
 *     1   a function's id; and its line, counted from 1 at the function's first, or 0
 *     2   the id; then the line, or RS_PHP_UNREAD plus the address of the instruction
 *     3   whether no frame is beneath it; then the addresses of the function and the instruction
 *
 * Addresses are for what lies in opcache's shared memory, in a page that this process has not yet
 * touched and BPF therefore cannot read. The recorder reads it.
 *
 * A note has the id, the enum rs_php_code and the first line; and then the function's name, its
 * class and its file. Each of the three is a word and a part. The word is 0 if the part has the
 * text. Else it is the string's address, or RS_PHP_UNREAD plus that of a pointer to the string.
 */
#pragma once

#include <linux/types.h>

#include "abi/registers.h"

/* One process's engine, and where its version keeps things. */
struct rs_php {
    __u64 globals; /* executor_globals, as abi/runtimes/variable.h has it */
    __u64 loop;    /* execute_ex */
    __u32 loop_size;
    __u16 globals_frame;
    __u8 function_handler; /* of an internal function */
    __u8 function_op_count;
    __u8 function_ops;
    __u8 function_file;
    __u8 function_first_line;
    __u8 generator_frame;
    __u8 generator_parent;
    __u8 generator_placeholder;
    __u8 reserved[2];
};

/* These offsets and numbers are the same from 7.4 to 8.5. */
#define RS_PHP_GLOBALS_BAILOUT 416
#define RS_PHP_FRAME_OP 0
#define RS_PHP_FRAME_FUNCTION 24
#define RS_PHP_FRAME_THIS 32
#define RS_PHP_FRAME_FLAGS 40
#define RS_PHP_FRAME_PREVIOUS 48
#define RS_PHP_FUNCTION_NAME 8
#define RS_PHP_FUNCTION_CLASS 16
#define RS_PHP_CLASS_NAME 8
#define RS_PHP_STRING_TYPE 4
#define RS_PHP_STRING_HASH 8
#define RS_PHP_STRING_LENGTH 16
#define RS_PHP_STRING_TEXT 24
#define RS_PHP_OP_LINE 24
#define RS_PHP_OP_CODE 28
#define RS_PHP_OP_SIZE 32

#define RS_PHP_IS_STRING(type) (((type) & 15) == 6)
#define RS_PHP_CALL_TOP (1u << 17) /* the frame was entered by a call of execute_ex */
#define RS_PHP_YIELD_FROM 166

/* The VM's registers for the running frame and its instruction: GCC's, and the tail-call VM's. */
#ifdef RS_AARCH64
#define RS_PHP_REG_FRAME 27
#define RS_PHP_REG_TAIL_FRAME 20
#else
#define RS_PHP_REG_FRAME 14
#define RS_PHP_REG_TAIL_FRAME 12
#endif
#define RS_PHP_REG_OP (RS_PHP_REG_FRAME + 1)
#define RS_PHP_REG_TAIL_OP (RS_PHP_REG_TAIL_FRAME + 1)

/* A function's first byte, but for RS_PHP_SCRIPT. */
enum rs_php_code {
    RS_PHP_INTERNAL = 1,
    RS_PHP_USER = 2,
    RS_PHP_EVAL = 4,
    RS_PHP_SCRIPT = 256, /* RS_PHP_USER, with no frame beneath it */
};

#define RS_PHP_ID_BITS 43
#define RS_PHP_LINE_BITS 13
#define RS_PHP_UNREAD (1ull << 63)
/* Frames of one word, whose id no function has. */
#define RS_PHP_NO_FRAME 0 /* says that the engine has none */
#define RS_PHP_UNNAMED 1

#define RS_PHP_MAX_TEXT 1024u
