/*
 * Unwinds a copy of a stack in user space, with full CFI. It keeps no state, and learns about the
 * process only through the callbacks, which take the process's addresses.
 */
#pragma once

#include "abi/capture.h"
#include "unwind/flow/memory.h"

/* The most instructions that are decoded for one stack. */
#define UNWIND_MAX_EFFORT (4 * FLOW_MAX_EFFORT)

struct unwind_code {
    const struct cfi *cfi; /* NULL for generated code */
    uint64_t bias;
};

/* The first of a run of frames that a runtime steps through by itself. */
struct unwind_run {
    size_t number; /* in the stack */
    struct rs_registers registers;
    bool interrupted;
    const uint8_t *stack; /* from its stack pointer on */
    size_t size;
};

struct unwind_process {
    void *context;
    /* Returns RS_STOP_NONE if the address is in code that can be looked at, else why not. */
    enum rs_stop (*locate)(void *context, uint64_t address, struct unwind_code *code);
    /* Reads instructions, from a mapped file or generated code. */
    bool (*read_code)(void *context, uint64_t address, void *bytes, size_t size);
    /*
     * Where the symbol that covers the address starts, or 0. Appends its name, unless that is NULL.
     */
    uint64_t (*symbol_start)(void *context, uint64_t address, struct buffer *name);
    /*
     * May be NULL. For a frame in generated code: RS_STOP_NONE with a row, RS_STOP_NO_TABLE to
     * go by its instructions, or why there is no way on.
     */
    enum rs_stop (*generated_row)(void *context, uint64_t pc, bool interrupted,
                                  struct cfi_row *row);
    /* May be NULL. Whether a frame in generated code starts a run. */
    bool (*starts_run)(void *context, uint64_t pc);
    /* Returns RS_STOP_NONE if it has changed the registers to those of the run's caller. */
    enum rs_stop (*step_run)(void *context, struct unwind_run *run);
    /* May be NULL. Whether all generated code has its own frame pointer whenever it calls. */
    bool (*keeps_frame_pointer)(void *context);
    /* May be NULL. Whether a file's code there is of the kind that its runtime generates. */
    bool (*is_like_generated)(void *context, uint64_t address);
    /* May be NULL. Gets compact rules that no table has, found for the frame at `address`. */
    void (*learn)(void *context, uint64_t address, const struct flow_lesson *lesson);
    /* May be NULL. The jump by which generated code goes back into an interpreter's loop. */
    const struct flow_dispatch *dispatch;
    struct flow_memory *memory; /* may be NULL */
    uint64_t image;             /* as in rs_stack_event */
    uint32_t *effort;           /* instructions that may yet be decoded; NULL for a stack's worth */
    uint64_t unlearned;         /* a frame's address whose rule is to be learned again; or 0 */
    uint64_t *stack_pointers;   /* may be NULL; gets each frame's, at the same index */
    bool is_compat;             /* the thread runs 32-bit code */
};

/*
 * Appends to `frames`, which has room for RS_MAX_USER_FRAMES, leaf first. Each is an address inside
 * the running or calling instruction. `copy` is followed by its bytes.
 */
enum rs_stop unwind_copy(const struct unwind_process *process, const struct rs_copy *copy,
                         uint64_t *frames, size_t *count);

/*
 * Whether the unwind data is true at an instruction that is about to run, for a stack that was
 * walked on that assumption. The true rule is learned either way.
 */
bool unwind_data_holds(const struct unwind_process *process, uint64_t pc);
