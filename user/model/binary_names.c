/*
 * A binary's names. A small file has one table with all of them. A large one has its symbol
 * sources, and below those, pieces of the table without names, and blocks of the string tables.
 */
#include <errno.h>

#include "base/cleanup.h"
#include "elf/plt.h"
#include "model/binary_store.h"
#include "symbols/demangle.h"
#include "symbols/elf_symbols.h"

#define MAX_WHOLE_SHARES 4
/* Each piece costs a pass over the symbol table, so these are larger than other parts. */
#define PIECE_SHARES 2
#define MIN_STRINGS_BLOCK 1024

/* Keys under the sources: a piece's is even, and a block's is odd. */
#define PIECE_KEY(number) (2 * (uint64_t)(number))
#define STRINGS_KEY(first_name) (2 * (uint64_t)(first_name) + 1)
#define SOUGHT_KEY(module) (1ull << 63 | (module)->serial)

struct symbols_part {
    struct part part;
    struct symbol_table table;
    struct symbol_sources *sources; /* if not NULL, `table` is empty */
    struct workers *workers;        /* held, to close the sources' debug file */
    size_t strings_block;           /* a power of two */
    bool lacks_debug_file;
    uint64_t loaded_for; /* the serial of a module */
};

struct strings_part {
    struct part part;
    size_t size; /* less than a block only where its string table ends */
    char text[];
};

static void drop_sources(struct symbols_part *symbols)
{
    if (!symbols->sources)
        return;
    binary_close_kept_file(symbols->workers, &symbols->sources->of[SYMBOLS_OF_DEBUG_FILE].file);
    symbol_sources_deinit(symbols->sources);
    free(TAKE(symbols->sources));
}

static void destroy_symbols(struct part *part)
{
    struct symbols_part *symbols = (struct symbols_part *)part;
    drop_sources(symbols);
    workers_release(symbols->workers);
    symbol_table_deinit(&symbols->table);
    free(symbols);
}

static struct symbols_part *create_symbols(struct part **result)
{
    struct symbols_part *symbols = calloc(1, sizeof(*symbols));
    if (!symbols)
        return NULL;
    symbols->part.destroy = destroy_symbols;
    *result = &symbols->part;
    return symbols;
}

/* The vDSO's exported functions are often one jump to a body that has no symbol. */
static void name_vdso_bodies(struct symbol_table *table, const struct elf_origin *origin)
{
    CLEANUP(elf_file_close) struct elf_file file = {0};
    CLEANUP(cfi_deinit) struct cfi cfi = {0};
    if (elf_file_open(&file, origin->fd) || cfi_init(&cfi, origin))
        return;
    for (size_t i = 0, count = table->symbols.count; i < count; i++) {
        struct symbol symbol = table->symbols.items[i];
        CLEANUP(elf_data_deinit) struct elf_data code = {0};
        if (symbol.size > 16 || elf_read_loaded(&file, symbol.start, symbol.size, &code))
            continue;
        uint64_t target = plt_jump_target(code.bytes, code.size, symbol.start);
        const struct cfi_function *body = cfi_find_function(&cfi, target);
        AUTO_FREE char *name = strdup(symbol_name(table, &symbol));
        if (name && body && body->start == target)
            symbol_table_add(table, body->start, body->size, 0, name, strlen(name));
    }
    symbol_table_sort(table);
}

static int load_whole(struct symbols_part *top, const struct module *module)
{
    struct elf_origin origin = binary_origin(module);
    int status = elf_symbols_load_whole(&top->table, top->sources, origin.fd);
    if (symbol_sources_are_stale(top->sources))
        status = -EAGAIN;
    drop_sources(top);
    if (module->inode == 0)
        name_vdso_bodies(&top->table, &origin);
    top->part.bytes = sizeof(*top) + symbol_table_bytes(&top->table);
    return status;
}

static int load_top(const struct part_request *request, struct part **result)
{
    const struct module *module = request->module;
    struct symbols_part *top = create_symbols(result);
    if (!top)
        return -ENOMEM;
    top->sources = malloc(sizeof(*top->sources));
    if (!top->sources)
        return -ENOMEM;
    struct elf_origin origin = binary_origin(module);
    int status = symbol_sources_init(top->sources, &origin);
    if (status)
        return status;
    top->lacks_debug_file = symbol_sources_lack_debug_file(top->sources);
    top->loaded_for = module->serial;
    size_t share = binary_of(module)->store->share;
    if (symbol_sources_whole_size(top->sources) <= MAX_WHOLE_SHARES * share || module->inode == 0)
        return load_whole(top, module);

    symbol_sources_split(top->sources, PIECE_SHARES * share);
    top->workers = module->workers ? workers_hold(module->workers) : NULL;
    top->strings_block = MIN_STRINGS_BLOCK;
    while (top->strings_block < MIN(share / 16, SYMBOL_SOURCE_ALIGNMENT))
        top->strings_block *= 2;
    top->part.bytes = sizeof(*top) + sizeof(*top->sources) + symbol_sources_bytes(top->sources);
    return 0;
}

static int load_piece(const struct part_request *request, struct part **result)
{
    const struct symbol_sources *sources = ((const struct symbols_part *)request->parent)->sources;
    struct symbols_part *piece = create_symbols(result);
    if (!piece)
        return -ENOMEM;
    size_t number = request->key / 2;
    uint64_t start = number ? sources->splits.list.items[number - 1].start : 0;
    int status =
        elf_symbols_load_piece(&piece->table, sources, module_content(request->module), start);
    piece->part.bytes = sizeof(*piece) + symbol_table_bytes(&piece->table);
    return status;
}

static void destroy_plain(struct part *part)
{
    free(part);
}

static int load_strings(const struct part_request *request, struct part **result)
{
    const struct symbols_part *top = (const struct symbols_part *)request->parent;
    struct strings_part *strings = malloc(sizeof(*strings) + top->strings_block);
    if (!strings)
        return -ENOMEM;
    strings->part =
        (struct part){.bytes = sizeof(*strings) + top->strings_block, .destroy = destroy_plain};
    *result = &strings->part;
    strings->size = symbol_sources_read_strings(top->sources, module_content(request->module),
                                                (uint32_t)(request->key / 2), strings->text,
                                                top->strings_block);
    return symbol_sources_are_stale(top->sources) ? -ESTALE : 0;
}

/* Its part only says that there is none. If there is one, the symbols are stale. */
static int seek_debug_file(const struct part_request *request, struct part **result)
{
    struct elf_origin origin = binary_origin(request->module);
    if (symbol_sources_can_find_debug_file(&origin))
        return -ESTALE;
    *result = malloc(sizeof(**result));
    if (!*result)
        return -ENOMEM;
    **result = (struct part){.bytes = sizeof(**result), .destroy = destroy_plain};
    return 0;
}

/* Files with the same content share their symbols, but only one's root may have the debug file. */
static struct symbols_part *get_top(struct module *module, struct binary *binary)
{
    /* A whole load has the string tables in memory as well as the names. */
    struct part_request request = {module, &binary->root, BINARY_KEY_SYMBOLS, load_top,
                                   3 * MAX_WHOLE_SHARES};
    struct symbols_part *top = (struct symbols_part *)binary_get_part(&request);
    if (!top || !top->lacks_debug_file || top->loaded_for == module->serial)
        return top;
    struct part *sought = binary_get_part(
        &(struct part_request){module, &top->part, SOUGHT_KEY(module), seek_debug_file, 0});
    parts_release(&binary->store->parts, sought ? sought : &top->part);
    return sought ? top : (struct symbols_part *)binary_get_part(&request);
}

/* The parts that one address needs, held, and the symbol that covers it. */
struct lookup {
    struct module *module;
    struct parts *parts;
    struct symbols_part *top;
    struct symbols_part *piece;
    const struct symbol_table *table;
    const struct symbol *symbol; /* may be NULL */
    struct buffer name;
};

static void lookup_init(struct lookup *lookup, struct module *module, uint64_t address)
{
    *lookup = (struct lookup){.module = module};
    struct binary *binary = binary_of(module);
    if (!binary)
        return;
    lookup->parts = &binary->store->parts;
    lookup->top = get_top(module, binary);
    struct symbols_part *top = lookup->top;
    if (top && top->sources) {
        uint64_t key = PIECE_KEY(array_rank(&top->sources->splits.list, address));
        lookup->piece = (struct symbols_part *)binary_get_part(
            &(struct part_request){module, &top->part, key, load_piece, 3 * PIECE_SHARES});
    }
    if (!top || (top->sources && !lookup->piece))
        return;
    lookup->table = lookup->piece ? &lookup->piece->table : &top->table;
    lookup->symbol = symbol_table_find(lookup->table, address);
}

static void lookup_deinit(struct lookup *lookup)
{
    parts_release(lookup->parts, (struct part *)lookup->piece);
    parts_release(lookup->parts, (struct part *)lookup->top);
    buffer_deinit(&lookup->name);
}

/* Appends the string at a name offset to lookup->name. It may lie in several blocks. */
static bool read_string(struct lookup *lookup, uint32_t offset)
{
    size_t block = lookup->top->strings_block;
    while (lookup->name.size < DEMANGLE_MAX_LENGTH && !lookup->name.failed) {
        size_t inside = offset % block;
        struct strings_part *strings =
            (struct strings_part *)binary_get_part(&(struct part_request){
                lookup->module, &lookup->top->part, STRINGS_KEY(offset - inside), load_strings, 0});
        if (!strings)
            return false;
        size_t length =
            inside < strings->size ? strnlen(strings->text + inside, strings->size - inside) : 0;
        buffer_put(&lookup->name, strings->text + inside, length);
        parts_release(lookup->parts, &strings->part);
        if (inside + length < block)
            break;
        offset += (uint32_t)length;
    }
    return true;
}

/* A symbol_namer, for the symbols of the lookup's table. */
static const char *lookup_name(void *context, const struct symbol *symbol)
{
    struct lookup *lookup = context;
    if (!lookup->piece)
        return symbol_name(lookup->table, symbol);
    lookup->name.size = 0;
    if (!read_string(lookup, symbol->name))
        return "";
    const char *text = buffer_text(&lookup->name);
    lookup->name.size =
        symbol_sources_name_length(lookup->top->sources, symbol->name, text, lookup->name.size);
    return buffer_text(&lookup->name);
}

/* A symbol with no size must not lend its name to stripped code that happens to follow it. */
static bool really_covers(const struct lookup *lookup, const struct cfi *cfi, uint64_t address)
{
    const struct symbol *symbol = lookup->symbol;
    if (!(symbol->flags & SYMBOL_UNSIZED) || symbol->start == address)
        return true;
    if (!cfi || cfi_function_starts_between(cfi, symbol->start, address))
        return false;
    return lookup->table->has_locals || cfi_find_function(cfi, address);
}

/* Leaves lookup->symbol set only if it is the function's. Returns where the function starts. */
static uint64_t find_start(struct lookup *lookup, uint64_t address)
{
    if (lookup->symbol && !(lookup->symbol->flags & SYMBOL_UNSIZED))
        return lookup->symbol->start;
    struct part *held;
    const struct cfi *cfi = binary_get_cfi(lookup->module, address, &held);
    const struct cfi_function *function = cfi ? cfi_find_function(cfi, address) : NULL;
    uint64_t start = function ? function->start : address;
    if (lookup->symbol && really_covers(lookup, cfi, address))
        start = lookup->symbol->start;
    else
        lookup->symbol = NULL;
    parts_release(lookup->parts, held);
    return start;
}

uint64_t binary_find_function(struct module *module, uint64_t address, bool *named,
                              struct buffer *name)
{
    CLEANUP(lookup_deinit) struct lookup lookup;
    lookup_init(&lookup, module, address);
    *named = false;
    if (!lookup.parts)
        return address;
    uint64_t start = find_start(&lookup, address);
    if (!lookup.symbol)
        return start;
    /* The unwinder takes a named start for an entry, which a label or a cold part is not. */
    *named = !(lookup.symbol->flags & SYMBOL_DOUBTFUL);
    if (!name)
        return start;
    bool is_shown = symbol_show_name(lookup.table, lookup.symbol, lookup_name, &lookup, name);
    *named = *named && is_shown && !strstr(lookup_name(&lookup, lookup.symbol), ".cold");
    return start;
}

const char *binary_language(struct module *module, uint64_t address)
{
    CLEANUP(lookup_deinit) struct lookup lookup;
    lookup_init(&lookup, module, address);
    if (!lookup.symbol)
        return "";
    return symbol_language(lookup.table, lookup.symbol, lookup_name(&lookup, lookup.symbol));
}
