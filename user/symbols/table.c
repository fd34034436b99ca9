#include "symbols/table.h"

#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "symbols/demangle.h"

#define MAX_NAMES_SIZE (1u << 29)
/* How far back to look for a function that encloses smaller ones. */
#define MAX_NESTED 8

void symbol_table_deinit(struct symbol_table *table)
{
    array_free(&table->symbols);
    array_free(&table->twins);
    buffer_deinit(&table->names);
}

size_t symbol_table_bytes(const struct symbol_table *table)
{
    return array_bytes(&table->symbols) + array_bytes(&table->twins) + table->names.capacity;
}

int symbol_table_keep_name(struct symbol_table *table, struct symbol *symbol, const char *name,
                           size_t length)
{
    symbol->name = (uint32_t)table->names.size;
    buffer_put(&table->names, name, MIN(length, DEMANGLE_MAX_LENGTH));
    buffer_put(&table->names, "", 1);
    return table->names.failed || table->names.size > MAX_NAMES_SIZE ? -ENOMEM : 0;
}

int symbol_table_add(struct symbol_table *table, uint64_t start, uint64_t size, unsigned flags,
                     const char *name, size_t length)
{
    if (length == 0 || size == 0)
        return 0;
    struct symbol symbol = symbol_make(start, size, flags, 0);
    if (symbol_table_keep_name(table, &symbol, name, length))
        return -ENOMEM;
    return array_push(&table->symbols, symbol);
}

int symbol_compare_kinds(const struct symbol *a, const struct symbol *b)
{
    int order = COMPARE(a->flags & SYMBOL_UNSIZED, b->flags & SYMBOL_UNSIZED);
    if (order)
        return order;
    order = COMPARE(b->flags & SYMBOL_GLOBAL, a->flags & SYMBOL_GLOBAL);
    return order ? order : COMPARE(a->flags & SYMBOL_DOUBTFUL, b->flags & SYMBOL_DOUBTFUL);
}

/* So `read` wins over `__libc_read`, and `free` over `cfree`. */
int symbol_compare_names(const char *a, const char *b)
{
    int order = COMPARE(strspn(a, "_"), strspn(b, "_"));
    if (order)
        return order;
    order = COMPARE(strlen(a), strlen(b));
    return order ? order : strcmp(a, b);
}

static int compare_symbols(const void *left, const void *right, void *table)
{
    const struct symbol *a = left;
    const struct symbol *b = right;
    if (a->start != b->start)
        return COMPARE(a->start, b->start);
    int order = symbol_compare_kinds(a, b);
    return order ? order : symbol_compare_names(symbol_name(table, a), symbol_name(table, b));
}

void symbol_table_sort(struct symbol_table *table)
{
    if (table->symbols.count)
        qsort_r(table->symbols.items, table->symbols.count, sizeof(struct symbol), compare_symbols,
                table);
    symbol_table_settle(table);
}

void symbol_table_settle(struct symbol_table *table)
{
    if (table->symbols.count == 0)
        return;
    struct symbol *symbols = table->symbols.items;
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
            last->size = MIN((uint64_t)last->size, distance);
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

const char *symbol_language(const struct symbol_table *table, const struct symbol *symbol,
                            const char *name)
{
    if (address_range_has(table->extra_code, symbol->start))
        return table->extra_language;
    return demangle_is_rust(name) ? "rust" : "";
}

/* A twin that is shown by the same name needs no mark: an overload, or a constructor's variant. */
static bool show_twins(const struct symbol_table *table, const struct symbol *symbol,
                       symbol_namer *namer, void *context, struct buffer *out, size_t start)
{
    CLEANUP(buffer_deinit) struct buffer other = {0};
    CLEANUP(buffer_deinit) struct buffer shown = {0};
    size_t end = array_rank(&table->twins, symbol->start);
    size_t count = 0;
    while (count < end && table->twins.items[end - 1 - count].start == symbol->start)
        count++;
    bool has_more = count >= SYMBOL_MAX_TWINS;
    for (size_t i = end - count; i < end && !has_more; i++) {
        const char *name = namer(context, &table->twins.items[i]);
        if (!*name)
            return false;
        shown.size = 0;
        demangle_put(name, &shown);
        out->failed |= shown.failed;
        if (out->failed || (shown.size == out->size - start &&
                            memcmp(shown.data, out->data + start, shown.size) == 0))
            continue;
        if (other.size)
            has_more = strcmp(buffer_text(&shown), buffer_text(&other)) != 0;
        else
            buffer_put(&other, shown.data, shown.size);
    }
    out->failed |= other.failed;
    if (has_more || other.size)
        buffer_printf(out, SYMBOL_FOLDED_MARK "%s]", has_more ? "others" : buffer_text(&other));
    return true;
}

bool symbol_show_name(const struct symbol_table *table, const struct symbol *symbol,
                      symbol_namer *namer, void *context, struct buffer *out)
{
    const size_t start = out->size;
    const char *name = namer(context, symbol);
    if (!*name)
        return false;
    demangle_put(name, out);
    if (symbol->flags & SYMBOL_PLT)
        buffer_put_text(out, "@plt");
    if (show_twins(table, symbol, namer, context, out, start))
        return true;
    out->size = start;
    return false;
}

static const char *name_in_table(void *table, const struct symbol *symbol)
{
    return symbol_name(table, symbol);
}

void symbol_put_name(const struct symbol_table *table, const struct symbol *symbol,
                     struct buffer *out)
{
    symbol_show_name(table, symbol, name_in_table, (void *)table, out);
}
