/*
 * Where a file's function names are: .symtab and .dynsym; for a stripped file also its debug file
 * or its MiniDebugInfo; and its extra table. It holds none of their contents.
 *
 * The string tables of all sources are numbered as if they lay end to end, so one 32-bit "name
 * offset" says where any name is. After init and split it never changes, and any thread may read
 * through it, with any descriptor for the same content.
 */
#pragma once

#include "elf/debug_file.h"
#include "elf/extra_table.h"
#include "elf/reader.h"
#include "symbols/table.h"

/* Each source's name offsets start at a multiple of this. */
#define SYMBOL_SOURCE_ALIGNMENT 65536

/* Names that no file spells out. They have the first name offsets. */
#define SYMBOL_OWN_NAMES "_init\0_fini"
#define SYMBOL_NAME_INIT 0
#define SYMBOL_NAME_FINI 6

enum symbol_source_id {
    SYMBOLS_OF_FILE,
    SYMBOLS_OF_DEBUG_FILE,
    SYMBOLS_DYNAMIC,
    SYMBOLS_EXTRA,
    SYMBOL_SOURCE_COUNT,
};

struct code_section {
    uint64_t start; /* its index among the file's sections */
    uint64_t address;
    uint64_t size;
};

struct symbol_source {
    bool is_listed; /* else only its strings are wanted, as .dynsym's are for PLT stubs */
    bool has_mapping_symbols;
    struct kept_file file;     /* none if it is in the file itself */
    struct kept_file unpacked; /* its strings, if they were compressed */
    struct elf_span symbols;
    struct elf_span strings;
    uint32_t first_name; /* the name offset of its first string */
    ARRAY(struct code_section) code;
};

struct symbol_sources {
    struct symbol_source of[SYMBOL_SOURCE_COUNT];
    struct extra_table extra;
    bool has_locals;       /* as in struct symbol_table */
    bool may_fold_globals; /* see folding_is_possible */
    bool defines_versions;
    struct splits splits;
    size_t piece_size; /* 0 until it is split */
};

/* Deinit is safe after a failure. */
int symbol_sources_init(struct symbol_sources *sources, const struct elf_origin *origin);
void symbol_sources_deinit(struct symbol_sources *sources);
size_t symbol_sources_bytes(const struct symbol_sources *sources);
/* Whether the file is stripped, and no debug file made up for that. */
bool symbol_sources_lack_debug_file(const struct symbol_sources *sources);
/* Whether this origin leads to a debug file with symbols. */
bool symbol_sources_can_find_debug_file(const struct elf_origin *origin);
/* Whether the debug file has been written to. Call after reading. */
bool symbol_sources_are_stale(const struct symbol_sources *sources);

/* About how much memory a table of all the symbols takes, with their names. */
size_t symbol_sources_whole_size(const struct symbol_sources *sources);
/* Chooses ranges whose symbols take about `piece_size` bytes each, without their names. */
void symbol_sources_split(struct symbol_sources *sources, size_t piece_size);

/*
 * Calls `visit` for each function and label of the ELF symbol tables, in no order, until it returns
 * an error. A symbol's `name` is a name offset.
 */
int symbol_sources_visit(const struct symbol_sources *sources, int fd,
                         int (*visit)(void *context, const struct symbol *symbol), void *context);

/* The source that a name offset is in; SYMBOL_SOURCE_COUNT for one of SYMBOL_OWN_NAMES. */
enum symbol_source_id symbol_sources_owner(const struct symbol_sources *sources, uint32_t name);
/* A reader of one source's strings. */
struct elf_reader symbol_source_strings(const struct symbol_source *source, int fd, size_t block);
/*
 * Copies strings, from a name offset up to `size` bytes or the end of its source. Returns how many
 * bytes.
 */
size_t symbol_sources_read_strings(const struct symbol_sources *sources, int fd, uint32_t name,
                                   char *to, size_t size);
/* How much of the string at a name offset is the symbol's name. */
size_t symbol_sources_name_length(const struct symbol_sources *sources, uint32_t name,
                                  const char *text, size_t size);
