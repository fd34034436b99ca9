/*
 * x86, in either width: whether a word can be a return address. Private to this folder. No state.
 */
#pragma once

#include "unwind/frame.h"

enum call call_in_slot(struct frame *frame, uint64_t slot, uint64_t *target);
