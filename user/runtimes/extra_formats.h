/* The formats of the tables that the registry's runtimes keep in ELF files. No state. */
#pragma once

#include "elf/extra_table.h"

/* An extra_format_list, to hand to the layers that load files. */
const struct extra_format *runtime_extra_formats(size_t index);
