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
};

#define SYMBOL_MAX_SIZE ((1u << 29) - 1)

struct symbol {
    uint64_t start;
    uint32_t size : 29;
    uint32_t flags : 3;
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

/* Appends a symbol's name as it is shown: C++ and Rust demangled, and `@plt` after a stub's. */
void symbol_show_name(const struct symbol *symbol, const char *name, struct buffer *out);

static inline void symbol_put_name(const struct symbol_table *table, const struct symbol *symbol,
                                   struct buffer *out)
{
    symbol_show_name(symbol, symbol_name(table, symbol), out);
}
