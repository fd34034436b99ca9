/*
 * Keeps what the walk's notes tell of HotSpot's code, and names its frames. The dispatch thread's.
 */
#pragma once

#include "abi/runtimes/jvm/layout.h"
#include "base/cursor.h"
#include "runtimes/runtime.h"

/* `in` is after the note's kind, which is not RS_JVM_NOTE_UNREAD. */
void jvm_describe(struct runtime_instance *instance, const struct rs_jvm *layout,
                  enum rs_jvm_note kind, struct cursor in, uint64_t time);
/* The table's `name_frame`. */
size_t jvm_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                      struct code_address *frames);
