/*
 * What a Go program's file says of its runtime. A stripped one has no symbols for that, so the
 * addresses are those that some of the runtime's functions use, and the offsets are from the type
 * data that its collector needs. No state.
 */
#pragma once

#include "abi/runtimes/go/layout.h"
#include "runtimes/file.h"
#include "runtimes/go/code.h"
#include "runtimes/go/table.h"

#define GO_MAX_G_SIZE 1024

/* Addresses are the file's own. */
struct go_facts {
    bool has_layout; /* perhaps even in a version that is too new for the rest */
    struct rs_go layout;
    struct go_table table;
    uint16_t g_size;
    uint16_t g_status;
    uint16_t g_id;
    uint16_t g_wait_reason;
    uint16_t g_syscall_sp;
    uint16_t g_syscall_pc;
    /* Only the process's memory shows which of these is `allgs`, and which the wait reasons. */
    struct go_operands goroutine_lists;
    struct go_operands reason_lists;
};

/* The table's `detect`. */
bool go_detect(const struct file_scan *scan, struct runtime_finding *finding);
/* With the addresses of the process. */
struct rs_go go_layout(struct runtime_file file);
