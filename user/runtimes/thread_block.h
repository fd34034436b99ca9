/*
 * Learns from an ELF file how a thread finds the file's thread-local variables. A thread-local
 * symbol's value is its offset in that block. No state; it belongs on a worker.
 */
#pragma once

#include "abi/runtimes/thread_block.h"
#include "runtimes/file.h"

/* The access is RS_BLOCK_NONE if the file has no such variables, or shows no way to them. */
struct rs_thread_block thread_block_find(const struct file_scan *scan);
