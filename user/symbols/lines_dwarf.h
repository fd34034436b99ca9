/*
 * One file's DWARF, indexed by address. libdw's own look-up needs .debug_aranges, which clang
 * leaves out, and walks a whole unit for each address. One thread at a time.
 */
#pragma once

#include <elfutils/libdw.h>

#include "base/buffer.h"
#include "base/map.h"
#include "elf/elf_file.h"
#include "symbols/lines.h"

/* Addresses that belong to a unit or to a function. */
struct dwarf_range {
    uint64_t start;
    uint64_t end;
    Dwarf_Die die;
    size_t unit;
};

struct dwarf_ranges {
    ARRAY(struct dwarf_range) sorted;
};

struct dwarf_unit {
    Dwarf_Die die;      /* has the lines */
    Dwarf_Die contents; /* has the functions: the same, unless they were split off */
    bool indexed;
    bool lacks_split_part;
    struct dwarf_ranges functions;
};

struct dwarf_file {
    struct elf_file file;
    struct buffer image; /* the debug sections unpacked, where libdw cannot do that */
    Elf *unpacked;
    Dwarf *dwarf;
    bool indexed;
    ARRAY(struct dwarf_unit) units;
    struct dwarf_ranges ranges;
    struct map
        calls; /* by the address of a function's or a call's entry: the calls inlined in it */
};

/* The texts belong to the file, and may be NULL. */
struct dwarf_scope {
    const char *name;   /* mangled, if the compiler gave that */
    const char *folder; /* what `file` is relative to */
    const char *file;
    uint32_t line;
    uint32_t start_line;
    uint32_t discriminator;
};

struct dwarf_scopes {
    ARRAY(struct dwarf_scope) outermost_first;
    const char *producer;  /* the compiler's name; may be NULL */
    uint64_t entry;        /* where the real function starts; 0 if unknown */
    bool lacks_split_part; /* the unit's functions are in a .dwo file that was not found */
};

/* `fd` is borrowed. Closing is safe after a failure, and on a zeroed struct. */
int dwarf_file_open(struct dwarf_file *file, int fd);
void dwarf_file_close(struct dwarf_file *file);

/* Replaces `scopes` with the function at an address and those inlined into it; at least one. */
int dwarf_file_find(struct dwarf_file *file, uint64_t address, struct dwarf_scopes *scopes);
bool dwarf_file_find_unit(struct dwarf_file *file, uint64_t address, Dwarf_Die *die);
/* As lines_list_runs. */
int dwarf_file_list_runs(struct dwarf_file *file, uint64_t address, struct lines_runs *runs);
