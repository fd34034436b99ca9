/*
 * Finds and checks the memory that a process shares through libringside, which maps one page of it
 * as executable so that the recorder hears of it. No state.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "abi/async.h"

/* Whether an executable mapping of this path is the sign of such memory. */
bool async_is_marker(const char *path);
/*
 * Returns a descriptor for the file behind a marker, by way of a thread of the process. It may wait
 * for that process, and belongs on a worker. The file is proven to be a sealed memfd, so reading or
 * closing it waits for no file system.
 */
int async_open_marker(int procfs, pid_t tid, uint64_t start, uint64_t end, uint64_t inode);
/* Also locks the file. -EBUSY: another recorder has it. -EPROTO: the library did not make it. */
int async_map_header(int fd, struct rs_async_header **result);
