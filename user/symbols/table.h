/*
 * Names by address. Add, then sort, then find; finding changes nothing. Zeroed is empty. One thread
 * builds it, and then any may search it.
 */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "base/splits.h"

enum symbol_flag {
    SYMBOL_GLOBAL = 1,
    SYMBOL_UNSIZED = 2, /* its size is only the distance to whatever follows */
    SYMBOL_PLT = 4,
    SYMBOL_WEAK = 8,      /* or otherwise apt to be a second name, as an IFUNC is */
    SYMBOL_STATIC = 16,   /* it is known to be private to its source file */
    SYMBOL_DOUBTFUL = 32, /* it may be a label inside a function, and not the start of one */
};

#define SYMBOL_MAX_SIZE ((1u << 26) - 1)
/* The list of a symbol's twins may be incomplete if it has this many. */
#define SYMBOL_MAX_TWINS 16
/* What follows the name of code that several functions share. */
#define SYMBOL_FOLDED_MARK " [folded with "

struct symbol {
    uint64_t start;
    uint32_t size : 26;
    uint32_t flags : 6;
    uint32_t name; /* an offset in `names`, unless the table's maker says otherwise */
};

static inline struct symbol symbol_make(uint64_t start, uint64_t size, unsigned flags,
                                        uint32_t name)
{
    return (struct symbol){start, MIN(size, SYMBOL_MAX_SIZE), flags, name};
}

/* Which of two symbols at one address people know: less than 0 for `a`. Kinds decide first. */
int symbol_compare_kinds(const struct symbol *a, const struct symbol *b);
int symbol_compare_names(const char *a, const char *b);

struct symbol_table {
    ARRAY(struct symbol) symbols;
    ARRAY(struct symbol) twins; /* sorted: other functions that were folded into those symbols */
    struct buffer names;
    struct address_range extra_code; /* what the file's extra table covers, if it has one */
    const char *extra_language;
    bool has_locals; /* no function lacks a symbol, so an unsized one really reaches the next */
};

void symbol_table_deinit(struct symbol_table *table);
size_t symbol_table_bytes(const struct symbol_table *table);

/* For an unsized symbol, `size` is the most that it could be. */
int symbol_table_add(struct symbol_table *table, uint64_t start, uint64_t size, unsigned flags,
                     const char *name, size_t length);
/* Keeps a name in `names`, and gives it to the symbol. */
int symbol_table_keep_name(struct symbol_table *table, struct symbol *symbol, const char *name,
                           size_t length);
/* Of several names for an address, keeps the one that people know. */
void symbol_table_sort(struct symbol_table *table);
/* The last step of a sort: drops aliases and labels inside functions, and ends unsized symbols. */
void symbol_table_settle(struct symbol_table *table);
const struct symbol *symbol_table_find(const struct symbol_table *table, uint64_t address);

static inline const char *symbol_name(const struct symbol_table *table, const struct symbol *symbol)
{
    return (const char *)table->names.data + symbol->name;
}

/* The language of the file's extra table, or "rust", or "" for any other. */
const char *symbol_language(const struct symbol_table *table, const struct symbol *symbol,
                            const char *name);

/* Gives a symbol's name as the file has it, valid until the next call; "" if it cannot be read. */
typedef const char *symbol_namer(void *context, const struct symbol *symbol);

/*
 * Appends a symbol's name as it is shown: C++ and Rust demangled, `@plt` after a stub's, and what
 * it was folded with. Returns false, and appends nothing, if a name cannot be read.
 */
bool symbol_show_name(const struct symbol_table *table, const struct symbol *symbol,
                      symbol_namer *namer, void *context, struct buffer *out);
/* As symbol_show_name, for a table that has its names. */
void symbol_put_name(const struct symbol_table *table, const struct symbol *symbol,
                     struct buffer *out);
