/* Gives the kernel the rules of a runtime's lesson. No state. */
#pragma once

#include "kernel/kernel.h"
#include "runtimes/lesson.h"

/* `image` is as in rs_stack_event, and `address` is where a frame was. */
void lesson_give(struct kernel *kernel, uint64_t image, uint64_t address,
                 struct code_lesson *lesson);
