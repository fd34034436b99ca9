/*
 * x86, in either width: whether a word can be a return address. Private to this folder. No state.
 */
#pragma once

#include "unwind/frame.h"

enum call {
    NO_CALL,
    CALL_ANYWHERE, /* indirect, through a PLT stub, by a signal, or in code that we cannot read */
    CALL_DIRECT,   /* to `target` */
};

enum call call_in_slot(struct frame *frame, uint64_t slot, uint64_t *target);
/* A word that cannot be read, or that points to code that cannot, may be one. */
bool may_hold_return_address(struct frame *frame, uint64_t from, uint64_t to);
