#include "symbols/table.h"

#include <errno.h>
#include <string.h>

#include "symbols/demangle.h"

#define MAX_NAMES_SIZE (1u << 29)
/* How far back to look for a function that encloses smaller ones. */
#define MAX_NESTED 8

void symbol_table_deinit(struct symbol_table *table)
{
    array_free(&table->symbols);
    buffer_deinit(&table->names);
}

size_t symbol_table_bytes(const struct symbol_table *table)
{
    return table->symbols.count * sizeof(struct symbol) + table->names.size;
}

int symbol_table_add(struct symbol_table *table, uint64_t start, uint64_t size, unsigned flags,
                     const char *name, size_t length)
{
    if (length == 0 || size == 0)
        return 0;
    struct symbol symbol = {start, (uint32_t)MIN(size, UINT32_MAX), flags,
                            (uint32_t)table->names.size};
    buffer_put(&table->names, name, MIN(length, DEMANGLE_MAX_LENGTH));
    buffer_put(&table->names, "", 1);
    if (table->names.failed || table->names.size > MAX_NAMES_SIZE)
        return -ENOMEM;
    return array_push(&table->symbols, symbol);
}

/* So `read` wins over `__libc_read`, and `free` over `cfree`. */
static int compare_symbols(const void *left, const void *right, void *table)
{
    const struct symbol *a = left;
    const struct symbol *b = right;
    if (a->start != b->start)
        return COMPARE(a->start, b->start);
    const char *a_name = symbol_name(table, a);
    const char *b_name = symbol_name(table, b);
    int order = COMPARE(a->flags & SYMBOL_UNSIZED, b->flags & SYMBOL_UNSIZED);
    order = order ? order : COMPARE(b->flags & SYMBOL_GLOBAL, a->flags & SYMBOL_GLOBAL);
    order = order ? order : COMPARE(strspn(a_name, "_"), strspn(b_name, "_"));
    order = order ? order : COMPARE(strlen(a_name), strlen(b_name));
    return order ? order : strcmp(a_name, b_name);
}

void symbol_table_sort(struct symbol_table *table)
{
    if (table->symbols.count == 0)
        return;
    struct symbol *symbols = table->symbols.items;
    qsort_r(symbols, table->symbols.count, sizeof(*symbols), compare_symbols, table);
    struct symbol *last = symbols;
    uint64_t sized_end = 0; /* the furthest that any function so far reaches */
    for (const struct symbol *next = symbols + 1; next < symbols + table->symbols.count; next++) {
        uint64_t distance = next->start - last->start;
        if (!(last->flags & SYMBOL_UNSIZED))
            sized_end = MAX(sized_end, last->start + last->size);
        bool label_inside = next->flags & SYMBOL_UNSIZED && next->start < sized_end;
        if (distance == 0 || label_inside)
            continue;
        if (last->flags & SYMBOL_UNSIZED)
            last->size = (uint32_t)MIN(last->size, distance);
        *++last = *next;
    }
    table->symbols.count = (size_t)(last - symbols) + 1;
}

const struct symbol *symbol_table_find(const struct symbol_table *table, uint64_t address)
{
    size_t rank = array_rank(&table->symbols, address);
    for (size_t back = 1; back <= MIN(rank, MAX_NESTED); back++) {
        const struct symbol *symbol = &table->symbols.items[rank - back];
        if (address - symbol->start < symbol->size)
            return symbol;
    }
    return NULL;
}

const char *symbol_language(const struct symbol_table *table, const struct symbol *symbol)
{
    if (symbol->start >= table->go_start && symbol->start < table->go_end)
        return "go";
    return demangle_is_rust(symbol_name(table, symbol)) ? "rust" : "";
}

void symbol_put_name(const struct symbol_table *table, const struct symbol *symbol,
                     struct buffer *out)
{
    demangle_put(symbol_name(table, symbol), out);
    if (symbol->flags & SYMBOL_PLT)
        buffer_put_text(out, "@plt");
}
