/* Turns the notes and the words of Python's frames into names and lines. No state. */
#pragma once

#include "runtimes/runtime.h"

/* The table's `take_note` and `name_frame`. */
void python_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time);
size_t python_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                         struct code_address *frames);

/* Adds a string as UTF-8, or as much of it as `object` has. That begins at the string's length. */
void python_put_text(struct buffer *out, struct cursor object, struct rs_python_shapes shapes);
