/* Turns the notes and the words of Python's frames into names and lines. No state. */
#pragma once

#include "runtimes/runtime.h"

/* The table's `take_note` and `name_frame`. */
void python_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time);
size_t python_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                         struct code_address *frames);

/* The line of an instruction, by the table of Python 3.11 and later; `first` if it has none. */
uint32_t python_find_line(struct cursor table, uint32_t first, uint32_t instruction);
