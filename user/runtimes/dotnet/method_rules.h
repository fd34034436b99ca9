/* How to leave a frame of one .NET method: as a row of CFI, and as rules for BPF. No state. */
#pragma once

#include "runtimes/dotnet/method_search.h"
#include "runtimes/lesson.h"

/* `code` starts at `pc` if that is about to run, and is empty for a return address. */
bool dotnet_method_row(const struct dotnet_method *method, uint64_t pc, struct cursor code,
                       struct cfi_row *row);
/* For the frame at `pc`. Returns false if the lesson's code shows that the method has gone. */
bool dotnet_method_fill_lesson(const struct dotnet_method *method, uint64_t pc, bool interrupted,
                               struct code_lesson *lesson);
