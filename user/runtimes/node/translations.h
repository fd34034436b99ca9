/*
 * Decodes the frame translations of V8 12.9 and 13.6, from which its deoptimizer rebuilds the
 * interpreter's frames. In those releases nothing else says what Maglev has inlined at a call. No
 * state.
 */
#pragma once

#include "base/cursor.h"

#define NODE_MAX_TRANSLATED 32

/* The functions of one translation, outermost first, as indices into their code's literals. */
struct node_translation {
    size_t count;
    uint32_t literals[NODE_MAX_TRANSLATED];
};

/*
 * `data` has the elements of the code's deoptimization data, and `point` is a safepoint's index
 * into that. Each operation takes one from `effort`. Returns false if that or a table runs out.
 */
bool node_translate(uint64_t major, struct cursor data, struct cursor translations, uint32_t point,
                    size_t *effort, struct node_translation *out);
