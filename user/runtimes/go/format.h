/* What Go's linker puts in a program, as the layers that load ELF files take it. Constant. */
#pragma once

#include "elf/extra_table.h"

extern const struct extra_format go_format;
