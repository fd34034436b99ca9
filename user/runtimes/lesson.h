/*
 * A lesson has a runtime's rules for a piece of its generated code, so that BPF can walk that code
 * without a copy of the stack. BPF knows a rule by the bytes round it (abi/learned.h), so a lesson
 * has the bytes that were read together with the rules' source. The dispatch thread's.
 */
#pragma once

#include "abi/learned.h"
#include "runtimes/resolver.h"

#define LESSON_SIZE (8 * RS_BLOCK_SIZE)

/* Whole blocks of a process's code. */
struct lesson_code {
    uint64_t start;
    size_t size;
    uint8_t bytes[LESSON_SIZE];
    uint64_t witness; /* the start of a function whose place may be used again; else 0 */
    uint8_t witness_bytes[RS_BLOCK_SIZE];
};

struct code_lesson {
    uint64_t time; /* of the stack that lacked a rule; the runtime fills in the rest */
    struct lesson_code code;
    uint32_t rules[LESSON_SIZE]; /* for each byte; RS_RULE_NO_DATA where there is none */
};

/* After frame_resolver_step has given a row: whether the runtime has lessons. */
bool frame_resolver_teaches(const struct frame_resolver *resolver);
/* Only if it has. The arguments are as for the step. */
bool frame_resolver_teach(struct frame_resolver *resolver, const struct mapping *mapping,
                          uint64_t pc, bool interrupted, struct code_lesson *lesson);
