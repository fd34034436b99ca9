#include "symbols/elf_symbols.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/map.h"
#include "base/trim.h"
#include "symbols/folding.h"
#include "symbols/labels.h"
#include "symbols/stubs.h"

/* No linker's output makes a piece this much larger than was planned. */
#define MAX_EXCESS (4u << 20)

struct loader {
    const struct symbol_sources *sources;
    struct elf_file file;
    struct address_range range;
    size_t most; /* symbols */
    struct symbol_table *table;
    struct map reaching;           /* the set of earlier starts of functions that reach the range */
    struct map wanted_resolvers;   /* the set of addresses whose names PLT stubs take */
    struct symbol_table resolvers; /* the symbols at those addresses */
    /* The nearest starts on each side of the range that are not doubtful; else all addresses. */
    struct address_range sure;
    struct name_reader reader;
    struct buffer name;
    struct buffer best_name;
};

static int loader_init(struct loader *loader, struct symbol_table *table,
                       const struct symbol_sources *sources, int fd, size_t strings_block)
{
    *loader = (struct loader){.sources = sources,
                              .range = ALL_ADDRESSES,
                              .sure = ALL_ADDRESSES,
                              .most = SIZE_MAX,
                              .table = table};
    name_reader_init(&loader->reader, sources, fd, strings_block);
    return elf_file_open(&loader->file, fd);
}

static void loader_deinit(struct loader *loader)
{
    elf_file_close(&loader->file);
    map_deinit(&loader->reaching);
    map_deinit(&loader->wanted_resolvers);
    symbol_table_deinit(&loader->resolvers);
    name_reader_deinit(&loader->reader);
    buffer_deinit(&loader->name);
    buffer_deinit(&loader->best_name);
}

static int keep(struct loader *loader, const struct symbol *symbol)
{
    if (loader->table->symbols.count + loader->reaching.count >= loader->most)
        return -E2BIG;
    return array_push(&loader->table->symbols, *symbol);
}

static int take_symbol(void *context, const struct symbol *symbol)
{
    struct loader *loader = context;
    if (map_get(&loader->wanted_resolvers, symbol->start) &&
        loader->resolvers.symbols.count < loader->most &&
        array_push(&loader->resolvers.symbols, *symbol))
        return -ENOMEM;
    if (symbol->size == 0)
        return 0;
    if (!(symbol->flags & SYMBOL_DOUBTFUL) && symbol->start < loader->range.start)
        loader->sure.start = MAX(loader->sure.start, symbol->start);
    if (!(symbol->flags & SYMBOL_DOUBTFUL) && symbol->start >= loader->range.end)
        loader->sure.end = MIN(loader->sure.end, symbol->start);
    if (symbol->start >= loader->range.end)
        return 0;
    if (symbol->start >= loader->range.start)
        return keep(loader, symbol);
    if (symbol->flags & SYMBOL_UNSIZED || symbol->start + symbol->size <= loader->range.start)
        return 0;
    if (loader->reaching.count >= loader->most)
        return -E2BIG;
    return map_put(&loader->reaching, symbol->start, true);
}

/* A function that reaches into the range hides the labels there, unless a shorter alias wins. */
static int take_if_reaching(void *context, const struct symbol *symbol)
{
    struct loader *loader = context;
    return symbol->size && map_get(&loader->reaching, symbol->start) ? keep(loader, symbol) : 0;
}

typedef int symbol_visitor(void *context, const struct symbol *symbol);

struct extra_visit {
    struct loader *loader;
    symbol_visitor *visit;
};

static int visit_as_symbol(void *context, const struct extra_function *function)
{
    const struct extra_visit *extra = context;
    const struct symbol_source *source = &extra->loader->sources->of[SYMBOLS_EXTRA];
    if (function->name >= source->strings.size)
        return 0;
    struct symbol symbol = symbol_make(function->start, function->size, SYMBOL_GLOBAL | SYMBOL_WEAK,
                                       source->first_name + function->name);
    return extra->visit(extra->loader, &symbol);
}

static int visit_extra_table(struct loader *loader, symbol_visitor *visit)
{
    const struct extra_table *table = &loader->sources->extra;
    if (!table->format)
        return 0;
    return table->format->visit_functions(table, loader->file.fd, loader->range, visit_as_symbol,
                                          &(struct extra_visit){loader, visit});
}

/* The ABI makes .init and .fini one function each, which has no size and no unwind data. */
static int visit_section(struct loader *loader, const char *section, uint32_t name,
                         symbol_visitor *visit)
{
    GElf_Shdr header;
    if (!elf_find_section(&loader->file, section, &header))
        return 0;
    struct symbol symbol = symbol_make(header.sh_addr, header.sh_size, 0, name);
    return visit(loader, &symbol);
}

static int visit_all(struct loader *loader, symbol_visitor *visit)
{
    int status = symbol_sources_visit(loader->sources, loader->file.fd, visit, loader);
    if (status)
        return status;
    status = visit_extra_table(loader, visit);
    if (status)
        return status;
    status = visit_section(loader, ".init", SYMBOL_NAME_INIT, visit);
    if (status)
        return status;
    return visit_section(loader, ".fini", SYMBOL_NAME_FINI, visit);
}

static int compare_places(const void *left, const void *right)
{
    const struct symbol *a = left;
    const struct symbol *b = right;
    if (a->start != b->start)
        return COMPARE(a->start, b->start);
    int order = symbol_compare_kinds(a, b);
    return order ? order : COMPARE(a->name, b->name);
}

/* Of the symbols from `first` to `end`, which are of one kind. `end` if none has a name. */
static size_t index_of_best_named(struct loader *loader, const struct symbol *group, size_t first,
                                  size_t end)
{
    size_t best = end;
    for (size_t i = first; i < end; i++) {
        name_reader_copy(&loader->reader, &group[i], &loader->name);
        if (loader->name.size == 0 ||
            (best < end && symbol_compare_names(buffer_text(&loader->name),
                                                buffer_text(&loader->best_name)) >= 0))
            continue;
        best = i;
        struct buffer spare = loader->best_name;
        loader->best_name = loader->name;
        loader->name = spare;
    }
    return best;
}

/* Of the symbols at one address. `count` if none has a name. Reads only names that decide. */
static size_t index_of_best(struct loader *loader, const struct symbol *group, size_t count)
{
    for (size_t first = 0, end; first < count; first = end) {
        end = first + 1;
        while (end < count && symbol_compare_kinds(&group[end], &group[first]) == 0)
            end++;
        if (end == first + 1 && !(group[first].flags & SYMBOL_UNSIZED))
            return first;
        size_t best = index_of_best_named(loader, group, first, end);
        if (best < end)
            return best;
    }
    return count;
}

/* Leaves one symbol at each address of a sorted table, and notes what was folded into it. */
static int choose_aliases(struct loader *loader, struct symbol_table *table)
{
    struct symbol *all = table->symbols.items;
    size_t kept = 0;
    for (size_t first = 0, end; first < table->symbols.count; first = end) {
        end = first + 1;
        while (end < table->symbols.count && all[end].start == all[first].start)
            end++;
        size_t best = first + index_of_best(loader, all + first, end - first);
        if (best == end)
            continue;
        if (folding_add_twins(table, &loader->reader, &all[best], all + first, end - first))
            return -ENOMEM;
        all[kept++] = all[best];
    }
    table->symbols.count = kept;
    return loader->name.failed || loader->best_name.failed ? -ENOMEM : 0;
}

static int take_stubs(struct loader *loader, const struct named_stubs *stubs)
{
    array_sort(&loader->resolvers.symbols, compare_places);
    if (choose_aliases(loader, &loader->resolvers))
        return -ENOMEM;
    array_for_each(stub, &stubs->list) {
        struct symbol symbol = stub->symbol;
        if (stub->resolver) {
            const struct symbol *resolver = symbol_table_find(&loader->resolvers, stub->resolver);
            if (!resolver || resolver->start != stub->resolver)
                continue;
            symbol.name = resolver->name;
        }
        if (array_push(&loader->table->symbols, symbol))
            return -ENOMEM;
    }
    return 0;
}

/* A range that begins or ends among labels must take in their whole function. */
static bool widen_range(struct loader *loader)
{
    const struct symbol *first = NULL;
    const struct symbol *last = NULL;
    array_for_each(symbol, &loader->table->symbols) {
        first = first && compare_places(first, symbol) < 0 ? first : symbol;
        last = last && compare_places(last, symbol) > 0 ? last : symbol;
    }
    const struct address_range before = loader->range;
    if (first && first->flags & SYMBOL_DOUBTFUL)
        loader->range.start = loader->sure.start;
    if (last && last->flags & SYMBOL_DOUBTFUL)
        loader->range.end = loader->sure.end + (loader->sure.end < UINT64_MAX);
    return loader->range.start != before.start || loader->range.end != before.end;
}

static int take_range(struct loader *loader)
{
    int status = visit_all(loader, take_symbol);
    if (status == 0 && widen_range(loader)) {
        loader->table->symbols.count = loader->resolvers.symbols.count = 0;
        map_deinit(&loader->reaching);
        status = visit_all(loader, take_symbol);
    }
    if (status || loader->reaching.count == 0)
        return status;
    return visit_all(loader, take_if_reaching);
}

static int take_all(struct loader *loader)
{
    CLEANUP(named_stubs_deinit) struct named_stubs stubs;
    if (named_stubs_init(&stubs, loader->sources, &loader->file, loader->range))
        return -ENOMEM;
    array_for_each(stub, &stubs.list)
        if (stub->resolver && map_put(&loader->wanted_resolvers, stub->resolver, true))
            return -ENOMEM;
    int status = take_range(loader);
    if (status)
        return status;
    return take_stubs(loader, &stubs);
}

/* Leaves one symbol for each function. */
static int find_functions(struct loader *loader)
{
    struct symbol_table *table = loader->table;
    int status = take_all(loader);
    if (status)
        return status;
    array_sort(&table->symbols, compare_places);
    if (labels_drop_by_name(table, &loader->reader) || choose_aliases(loader, table))
        return -ENOMEM;
    symbol_table_settle(table);
    return labels_drop_by_flow(table, &loader->file);
}

/* After a failure the table is empty: with a symbol missing, a label could name its code. */
static int load(struct loader *loader)
{
    struct symbol_table *table = loader->table;
    int status = find_functions(loader);
    if (status) {
        symbol_table_deinit(table);
        return status;
    }
    array_trim(&table->symbols);
    array_trim(&table->twins);
    const struct extra_table *extra = &loader->sources->extra;
    table->extra_code = extra->code;
    table->extra_language = extra->format ? extra->format->language : "";
    table->has_locals = loader->sources->has_locals;
    return 0;
}

int elf_symbols_load_piece(struct symbol_table *table, const struct symbol_sources *sources, int fd,
                           uint64_t address)
{
    CLEANUP(loader_deinit) struct loader loader;
    int status = loader_init(&loader, table, sources, fd, ELF_READER_PROBE);
    if (status)
        return status;
    loader.range = (struct address_range){splits_lead(&sources->splits, address),
                                          splits_range(&sources->splits, address).end};
    loader.most = (4 * sources->piece_size + MAX_EXCESS) / sizeof(struct symbol);
    status = load(&loader);
    if (symbol_sources_are_stale(sources))
        return -ESTALE;
    return status == -E2BIG ? 0 : status;
}

int elf_symbols_load_whole(struct symbol_table *table, const struct symbol_sources *sources, int fd)
{
    CLEANUP(loader_deinit) struct loader loader;
    int status = loader_init(&loader, table, sources, fd, SIZE_MAX);
    if (status)
        return status;
    status = load(&loader);
    array_for_each(twin, &table->twins) {
        struct cursor name = name_reader_read(&loader.reader, twin);
        if (symbol_table_keep_name(table, twin, (const char *)name.at, cursor_left(&name))) {
            symbol_table_deinit(table);
            return -ENOMEM;
        }
    }
    /* Each symbol is added again over itself, now with its name. */
    size_t count = table->symbols.count;
    table->symbols.count = 0;
    for (size_t i = 0; status == 0 && i < count; i++) {
        struct symbol symbol = table->symbols.items[i];
        struct cursor name = name_reader_read(&loader.reader, &symbol);
        status = symbol_table_add(table, symbol.start, symbol.size, symbol.flags,
                                  (const char *)name.at, cursor_left(&name));
    }
    buffer_trim(&table->names);
    return status;
}

int elf_symbols_load(struct symbol_table *table, const struct elf_origin *origin)
{
    CLEANUP(symbol_sources_deinit) struct symbol_sources sources;
    int status = symbol_sources_init(&sources, origin);
    if (status)
        return status;
    return elf_symbols_load_whole(table, &sources, origin->fd);
}
