/*
 * What the libFuzzer targets share. An input is a series of parts with FUZZ_MARK between them, so
 * that one can grow without moving the others. All that is handed out lasts until the input's end.
 * Only the main thread may use these.
 */
#pragma once

#include <errno.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/cleanup.h"
#include "base/cursor.h"

#define FUZZ_MARK "\xfe|\xfd|"

/* Each target defines this. */
void fuzz_one(struct cursor in);

#define require(condition) ((condition) ? (void)0 : fuzz_stop(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_stop(const char *condition, const char *file, int line);

/* A copy of the exact size, so that the sanitizer sees a read past its end. */
void *fuzz_copy(const void *data, size_t size);
/* The next part, as such a copy; empty after the last. */
struct cursor fuzz_part(struct cursor *in);
char *fuzz_text(struct cursor *in);

/* An unnamed file with these contents. */
int fuzz_file(struct cursor contents);
/* A folder of the process's own, which goes when it exits. What is put there stays. */
const char *fuzz_folder_path(void);
int fuzz_folder(void);
void fuzz_write(const char *name, struct cursor contents);
