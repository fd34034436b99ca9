/*
 * Names for PLT stubs: a stub has the name of whatever the dynamic linker puts in the slot that it
 * jumps through. Private to symbols. No state.
 */
#pragma once

#include "symbols/sources.h"

struct named_stub {
    struct symbol symbol; /* its `name` is a name offset, unless it has a resolver */
    uint64_t resolver;    /* if not 0, it goes by the name of the function that starts here */
};

struct named_stubs {
    ARRAY(struct named_stub) list;
};

/* Lists the stubs that reach into the range. Deinit is safe after a failure. */
int named_stubs_init(struct named_stubs *stubs, const struct symbol_sources *sources,
                     const struct elf_file *file, struct address_range range);
void named_stubs_deinit(struct named_stubs *stubs);
