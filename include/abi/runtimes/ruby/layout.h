/*
 * CRuby's frames, as BPF and the recorder exchange them.
 *
 * A frame's value is an id for one instruction of one method or block, or 0 if that could not be
 * read. A note describes the id before the first stack that uses it, and again every few seconds:
 *
 *     the id; the line and the first line; the label; the file; a separator; the class's name
 *
 * The separator is '#' or '.', or 0 for code that is no method of a named class. A method written
 * in C has no file.
 */
#pragma once

#include "abi/runtimes/thread_block.h"

#define RS_RUBY_UNKNOWN_SLOT 0xffff
#define RS_RUBY_MAX_TEXT 512u

/* Where a class keeps its name, and a singleton class the object that it is for. */
enum rs_ruby_classes {
    RS_RUBY_IN_TABLE,  /* among its variables, in a hash table */
    RS_RUBY_IN_SHAPES, /* among its variables, which its shape lists */
    RS_RUBY_IN_FIELDS,
};

/* One process's interpreter, and where its version keeps things. */
struct rs_ruby {
    struct rs_thread_block block;
    __u64 symbols; /* where the array of all ids' names is; or 0 */
    __u16 slot;    /* of the current execution context, in the block */
    __u16 singleton_flag;
    __u8 has_small_objects; /* all are of 40 bytes, and the first line is a Ruby integer */
    __u8 classes;
    __u8 frame_size;
    __u8 context_machine_stack;
    __u8 thread_context;
    __u8 body_lines;
    __u8 body_local_code;
    __u8 class_attached;
    __u8 reserved[4];
};
