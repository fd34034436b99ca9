/*
 * What every unit test needs: CMocka, seeded random numbers and a scratch folder, which is the
 * program's own and goes when it exits. Only the main thread may use these.
 */
#pragma once

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/cleanup.h"

/* An assertion that static analysis knows not to return. */
#define require(condition) ((condition) ? (void)0 : test_stop(#condition, __FILE__, __LINE__))
_Noreturn void test_stop(const char *condition, const char *file, int line);

/* Each test starts from the seed, so that its inputs do not depend on the tests before it. */
#define seeded_test(test) cmocka_unit_test_setup(test, random_restart)
int random_restart(void **state);
uint64_t random_next(void);
uint64_t random_below(uint64_t limit);
/* A number of any length in bits. */
uint64_t random_wide(void);
/* Overwrites a few bytes, often with the values that parsers get wrong. */
void random_damage(uint8_t *bytes, size_t size);

/* An output for a trace writer, whose context points to a descriptor. */
int write_to_fd(void *fd, const void *data, size_t size);

struct path {
    char text[512];
};

struct path scratch_path(const char *name);
/* Rewrites in place if the file exists. */
void scratch_write(const char *name, const void *data, size_t size);
void scratch_write_text(const char *name, const char *text);
void scratch_load(const char *name, struct buffer *out);
int scratch_open(const char *name);
/* Runs a shell command in the folder. The test fails if the command does. */
void scratch_run(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Runs a shell command in the folder, and skips the test if that shows `what` to be missing. */
void scratch_need(const char *what, const char *command);
