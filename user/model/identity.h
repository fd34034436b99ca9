/* Tells whether two files, or one file at two times, have the same content. It reads the files. */
#pragma once

#include "model/module.h"

/* A hash of what names and unwinding depend on; 0 if the file is not ELF or cannot be read. */
uint64_t file_identity(int fd);

/* Whether the module's file is still the one that was opened, as far as can be told. */
bool module_is_as_opened(const struct module *module);
