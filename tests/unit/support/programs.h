/* Builds small ELF files in the scratch folder. No state. */
#pragma once

#include "elf/debug_file.h"
#include "support/test.h"

/*
 * Links a program with these extra flags. It has the global functions `main` and `exported` and the
 * local one `private_work`, and calls `puts`.
 */
void program_build(const char *name, const char *flags);

#define PROGRAM_LARGE_COUNT 20000
#define PROGRAM_LARGE_STEP 32

/*
 * Links a library whose local functions, function_0 and on, lie PROGRAM_LARGE_STEP bytes apart. The
 * unwind data of each has a prologue of 8 bytes, and then a frame whose size differs from the last.
 */
void program_build_large(const char *name, const char *flags);

/* Skips the test if gcc cannot link with it. */
void program_need_linker(const char *linker);

/* A symbol's address, according to nm. */
uint64_t program_address(const char *name, const char *symbol);

/* As sstrip does. */
void program_drop_section_headers(const char *name);
