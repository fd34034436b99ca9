/*
 * Plays a runtime's table on memory that a test has built: reads a thread, hands over its notes and
 * names its frames, as the recorder does. Once played_reset has been called, the linker's wrappers
 * send every read of a process to that memory. The fuzz targets use this too. One thread.
 */
#pragma once

#include "runtimes/runtime.h"

#define PLAYED_BASE 0x7f0000000000ull

extern struct played_memory {
    bool is_in_use;
    size_t used;     /* bytes from PLAYED_BASE */
    size_t reads;    /* since the last played_walk began */
    size_t failing;  /* the number of the read that fails, from 1; or 0 */
    uint64_t absent; /* the address of a page that no read gets; or 0 */
    uint8_t bytes[4 << 20];
} played_memory;

void played_reset(void);
/* Zeroed, and aligned to 16 bytes. */
uint64_t played_allocate(size_t size);
void *played_at(uint64_t address);
/* A little-endian number of 1 to 8 bytes. */
void played_store(uint64_t address, uint64_t value, size_t size);
uint64_t played_text(const char *text);
/* Takes a fuzzer's input as changes to what has been built. */
void played_damage(struct cursor in);

/* It lasts until the next played_walk. */
struct played_stack {
    enum rs_stop stop;
    /* Leaf first, as "|name file:line;name file:line[i];", with "|" for each placed group. */
    const char *text;
    size_t frames;
    const uint64_t *words;
    size_t word_count;
};

/* `facts` are as `detect` gives them, with no bias. Aborts if a bound or a charge is wrong. */
struct played_stack played_walk(const struct runtime *runtime, void *facts,
                                const struct rs_thread *thread);
