/*
 * Undoes what other tools' uprobes have done to a copy of a stack (abi/uprobes.h). Private to
 * unwind. No state.
 */
#pragma once

#include "unwind/frame.h"

/* The true return address of the newest call whose `stack` is within `slack` above `least`; or 0.
 */
uint64_t uprobes_find_return(const struct frame *frame, uint64_t least, uint64_t slack);

/* For a word that was read from the stack at `slot`: what was there before a probe replaced it. */
uint64_t uprobes_true_word(const struct frame *frame, uint64_t slot, uint64_t word);

/*
 * Gives the leaf the pc and stack pointer that the program has, apart from the probe in hand.
 * Returns false, and leaves it as it was, if they cannot be known.
 */
bool uprobes_settle_leaf(struct frame *frame);

/* The architecture's part of that, for every moment but RS_PROBE_RETURNING. */
bool uprobes_settle_moment(struct frame *frame, enum rs_probe_moment moment);
