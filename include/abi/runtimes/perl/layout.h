/*
 * Perl's frames, as BPF and the recorder exchange them.
 *
 * A frame is one word: an id for a statement in a sub, or RS_PERL_NO_FRAME. The statement is
 * described in a runtime note: before the first stack that uses it, and again every few seconds.
 * The note has the id, the kind, the line and the sub's first line, and then three parts: the sub's
 * name and its package's, each with the zero and the flags that follow a hash key, and the path.
 */
#pragma once

#include <linux/types.h>

/* One process's Perl, and where its version and build keep things. */
struct rs_perl {
    /* Variables, as abi/runtimes/variable.h has them. */
    __u64 first_interpreter; /* 0 if the build has one interpreter, in global variables */
    __u64 thread_key;        /* 0 if the build has no threads */
    /* Offsets in an interpreter; variables if there is no `first_interpreter`. */
    __u64 op;
    __u64 statement;
    __u64 stackinfo;
    __u64 catcher; /* the innermost JMPENV */
    /* Where the C libraries keep the values of a thread's keys, from the thread pointer. */
    __s16 musl_keys;  /* a pointer to them */
    __s16 glibc_keys; /* the first of `glibc_places` places, 16 bytes apart, that key 0 may have */
    __u8 glibc_places;
    __u8 context_words;
    __u8 context_sub_word;
    __u8 glob_stash;
    __u8 statement_op;       /* OP_NEXTSTATE, which OP_DBSTATE follows */
    __u8 stash_name_in_body; /* otherwise it follows the buckets */
    __u8 reserved[6];
};

enum rs_perl_kind {
    RS_PERL_SUB,
    RS_PERL_LEXICAL_SUB,
    RS_PERL_MAIN,
    RS_PERL_REQUIRE,
    RS_PERL_EVAL,
    RS_PERL_SORT,
    RS_PERL_REGEX,
    RS_PERL_DEFER,
    RS_PERL_KINDS,
};

/* It is not shown. It says that the walk was made, at a moment when no Perl code had begun. */
#define RS_PERL_NO_FRAME 0

#define RS_PERL_MAX_TEXT 512u
