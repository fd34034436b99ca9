/*
 * A process to unwind, built by hand: code, symbols, a .debug_frame and a copy of a stack. Places
 * in the code are given as the file's addresses, and `fake_pc` turns one into the process's.
 */
#pragma once

#include "support/test.h"
#include "unwind/unwinder.h"

#define FAKE_BIAS 0x550000000000ull
#define FAKE_CODE_SIZE 0x4000
#define FAKE_GENERATED 0x660000000000ull /* a page of code that has no file */
#define FAKE_GONE 0x670000000000ull      /* a page of a file that cannot be read */
#define FAKE_STACK 0x7f0000000000ull
#define FAKE_LEARNED 256
#define FAKE_STACK_WORDS 2048

/* A string literal as the two arguments that give bytes. */
#define BYTES(literal) literal, sizeof(literal) - 1

struct fake_process {
    uint8_t code[FAKE_CODE_SIZE];
    uint8_t generated[4096];
    bool keeps_frame_pointer;
    struct flow_span learned[FAKE_LEARNED];
    size_t learned_count;
    uint64_t symbol_starts[FAKE_CODE_SIZE];
    struct buffer debug_frame;
    struct cfi cfi;
    struct rs_copy copy;
    uint64_t stack[FAKE_STACK_WORDS];
    uint64_t frames[RS_MAX_USER_FRAMES];
    size_t count;
};

extern struct fake_process fake;

#define fake_test(test) cmocka_unit_test_setup_teardown(test, fake_start, fake_stop)
int fake_start(void **state);
int fake_stop(void **state);

static inline uint64_t fake_pc(uint64_t address)
{
    return FAKE_BIAS + address;
}

static inline uint64_t fake_slot(size_t word)
{
    return FAKE_STACK + 8 * word;
}

/* Adds an FDE. Its CIE has the state after a call, and factors of 1 and -8. */
void fake_cfi(uint64_t start, uint64_t size, const char *instructions, size_t length);
/* Lists the functions afresh. */
const struct cfi *fake_index(void);
/* These two return the process's address of what follows. */
uint64_t fake_code(uint64_t address, const char *bytes, size_t size);
uint64_t fake_call(uint64_t address, uint64_t target);
void fake_symbol(uint64_t start, uint64_t size);

/* The compact rule that unwinding last had learned for an address of the process, or 0. */
uint32_t fake_learned(uint64_t address);
/* The callbacks, after listing the functions afresh. */
struct unwind_process fake_callbacks(void);
/* Unwinds into `fake.frames`. */
enum rs_stop fake_unwind(uint64_t pc);
