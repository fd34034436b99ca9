/*
 * A lesson has a runtime's rules for a piece of its generated code, so that BPF can walk that code
 * without a copy of the stack. BPF knows a rule by the bytes round it and by those of a witness
 * (abi/learned.h). The former come with the stack that lacked the rule, so teaching needs no I/O.
 * The dispatch thread's.
 */
#pragma once

#include "abi/capture.h"
#include "abi/learned.h"
#include "runtimes/resolver.h"

#define LESSON_SIZE RS_COPY_CODE

/* Whole blocks of a process's code, among which is the frame's address. */
struct lesson_code {
    uint64_t start;
    size_t size;
    uint8_t bytes[LESSON_SIZE];
    uint64_t witness; /* the runtime's: where the function starts, if its place may be used again */
    uint8_t witness_bytes[RS_BLOCK_SIZE];
};

struct code_lesson {
    uint64_t time; /* of the stack that lacked a rule */
    struct lesson_code code;
    uint32_t
        rules[LESSON_SIZE]; /* the runtime's, for each byte; RS_RULE_NO_DATA where there is none */
};

/* After frame_resolver_step has given a row: whether the runtime has lessons. */
bool frame_resolver_teaches(const struct frame_resolver *resolver);
/* Only if it has, and the event has a copy. The arguments are as for the step. */
bool frame_resolver_teach(struct frame_resolver *resolver, const struct mapping *mapping,
                          uint64_t pc, bool interrupted, struct code_lesson *lesson);
