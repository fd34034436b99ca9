#include "model/binary.h"

#include <string.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "elf/plt.h"
#include "os/file.h"
#include "symbols/elf_symbols.h"

/* 0 if the file cannot be read. */
static uint64_t hash_range(int fd, uint64_t start, uint64_t size, uint64_t hash)
{
    uint8_t block[65536];
    for (uint64_t at = 0; at < size; at += sizeof(block)) {
        size_t length = MIN(sizeof(block), size - at);
        if (file_read_at(fd, block, length, start + at))
            return 0;
        hash = XXH3_64bits_withSeed(block, length, hash);
    }
    return hash;
}

/*
 * A build id covers the code but not the names: it survives stripping, and GNU ld gives the same
 * one to builds that differ only in what their functions are called.
 */
static uint64_t identify(int fd)
{
    CLEANUP(elf_file_close) struct elf_file file = {0};
    if (elf_file_open(&file, fd))
        return 0;
    struct elf_build_id id;
    elf_read_build_id(&file, &id);
    if (id.size == 0)
        return hash_range(fd, 0, file.size, file.size);

    static const char *const sections[] = {".strtab", ".gnu_debuglink", ".gnu_debugdata"};
    uint64_t hash = XXH3_64bits_withSeed(id.bytes, id.size, file.size);
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        GElf_Shdr header;
        if (elf_find_section(&file, sections[i], &header) && header.sh_offset <= file.size)
            hash = hash_range(fd, header.sh_offset,
                              MIN(header.sh_size, file.size - header.sh_offset), hash);
    }
    return hash;
}

/* Call after reading: a file can be rewritten under an open descriptor, as by `cp`. */
static bool still_has_content(struct module *module)
{
    if (module->copy < 0 && !module_is_untouched(module) &&
        identify(module->fd) != module->binary->identity)
        module->rewritten = true;
    return !module->rewritten;
}

/* Deleting or renaming a file touches it too. `cp -p` can hide from all but the build id. */
static bool is_as_opened(const struct module *module)
{
    if (module->copy >= 0 || module_is_untouched(module))
        return true;
    CLEANUP(elf_summary_deinit) struct elf_summary now = {0};
    return module_is_unchanged(module) && elf_summary_init(&now, module->fd) == 0 &&
           (now.build_id.size == 0 || elf_same_build_id(&now.build_id, &module->elf.build_id));
}

static struct binary *create(struct binary_cache *cache, uint64_t identity)
{
    AUTO_FREE struct binary *binary = calloc(1, sizeof(*binary));
    if (!binary || map_put_pointer(&cache->binaries, identity, binary))
        return NULL;
    binary->identity = identity;
    binary->budget = cache->budget;
    pthread_mutex_init(&binary->cfi_lock, NULL);
    pthread_mutex_init(&binary->names_lock, NULL);
    return TAKE(binary);
}

void binary_attach(struct binary_cache *cache, struct module *module, uint64_t now)
{
    if (!module->binary && module->kind == MODULE_ELF && !module->rewritten) {
        uint64_t identity = identify(module_content(module));
        if (identity == 0 || !is_as_opened(module)) {
            module->rewritten = true;
            return;
        }
        struct binary *binary = map_get_pointer(&cache->binaries, identity);
        binary = binary ? binary : create(cache, identity);
        if (!binary)
            return;
        binary->users++;
        module->binary_users = &binary->users;
        module->binary = binary;
    }
    if (module->binary)
        module->binary->used_at = now;
}

static void charge(struct binary *binary, size_t bytes)
{
    binary->bytes += bytes;
    budget_force(binary->budget, bytes);
}

static struct elf_origin origin_of(const struct module *module)
{
    return (struct elf_origin){
        .fd = module_content(module), .root = module->root, .path = module->path};
}

const struct cfi *binary_cfi(struct module *module, uint64_t address)
{
    (void)address;
    struct binary *binary = module->binary;
    if (!binary)
        return NULL;
    if (atomic_load_explicit(&binary->cfi_loaded, memory_order_acquire))
        return &binary->cfi;
    pthread_mutex_lock(&binary->cfi_lock);
    if (!binary->cfi_loaded && !module->rewritten) {
        struct elf_origin origin = origin_of(module);
        if (cfi_init(&binary->cfi, &origin))
            cfi_deinit(&binary->cfi);
        if (still_has_content(module)) {
            charge(binary, cfi_bytes(&binary->cfi));
            binary->cfi_loaded = true;
        } else {
            cfi_deinit(&binary->cfi);
        }
    }
    pthread_mutex_unlock(&binary->cfi_lock);
    return binary->cfi_loaded ? &binary->cfi : NULL;
}

/* The vDSO's exported functions are often one jump to a body that has no symbol. */
static void name_vdso_bodies(struct module *module)
{
    struct symbol_table *table = &module->binary->symbols;
    const struct cfi *cfi = binary_cfi(module, 0);
    for (size_t i = 0, count = table->symbols.count; cfi && i < count; i++) {
        struct symbol symbol = table->symbols.items[i];
        uint8_t code[16];
        if (symbol.size > sizeof(code) ||
            !binary_read_code(module, symbol.start, code, symbol.size))
            continue;
        uint64_t target = plt_jump_target(code, symbol.size, symbol.start);
        const struct cfi_function *body = cfi_find_function(cfi, target);
        AUTO_FREE char *name = strdup(symbol_name(table, &symbol));
        if (name && body && body->start == target)
            symbol_table_add(table, body->start, body->size, 0, name, strlen(name));
    }
    symbol_table_sort(table);
}

static void load_symbols(struct module *module)
{
    struct binary *binary = module->binary;
    struct elf_origin origin = origin_of(module);
    elf_symbols_load(&binary->symbols, &origin);
    if (module->inode == 0)
        name_vdso_bodies(module);
    binary->symbols_loaded = still_has_content(module);
    if (binary->symbols_loaded)
        charge(binary, symbol_table_bytes(&binary->symbols));
    else
        symbol_table_deinit(&binary->symbols);
}

/* A symbol with no size must not lend its name to stripped code that happens to follow it. */
static bool really_covers(const struct symbol_table *table, const struct symbol *symbol,
                          const struct cfi *cfi, uint64_t address)
{
    if (!(symbol->flags & SYMBOL_UNSIZED) || symbol->start == address)
        return true;
    if (!cfi || cfi_function_starts_between(cfi, symbol->start, address))
        return false;
    return table->has_locals || cfi_find_function(cfi, address);
}

uint64_t binary_find_function(struct module *module, uint64_t address, bool *named,
                              struct buffer *name)
{
    struct binary *binary = module->binary;
    *named = false;
    if (!binary)
        return address;
    pthread_mutex_lock(&binary->names_lock);
    if (!binary->symbols_loaded && !module->rewritten)
        load_symbols(module);
    const struct symbol *symbol = symbol_table_find(&binary->symbols, address);
    const struct cfi *cfi =
        !symbol || symbol->flags & SYMBOL_UNSIZED ? binary_cfi(module, 0) : NULL;
    const struct cfi_function *function = cfi ? cfi_find_function(cfi, address) : NULL;
    uint64_t start = function ? function->start : address;
    if (symbol && really_covers(&binary->symbols, symbol, cfi, address)) {
        *named = true;
        start = symbol->start;
        if (name)
            symbol_put_name(&binary->symbols, symbol, name);
    }
    pthread_mutex_unlock(&binary->names_lock);
    return start;
}

const char *binary_language(struct module *module, uint64_t address)
{
    struct binary *binary = module->binary;
    if (!binary)
        return "";
    pthread_mutex_lock(&binary->names_lock);
    const struct symbol *symbol = symbol_table_find(&binary->symbols, address);
    const char *language = symbol ? symbol_language(&binary->symbols, symbol) : "";
    pthread_mutex_unlock(&binary->names_lock);
    return language;
}

bool binary_read_code(const struct module *module, uint64_t address, void *bytes, size_t size)
{
    array_for_each(segment, &module->elf.code) {
        uint64_t inside = address - segment->address;
        if (inside < segment->size && size <= segment->size - inside)
            return !module->rewritten &&
                   file_read_at(module_content(module), bytes, size, segment->offset + inside) == 0;
    }
    return false;
}

static void unload(struct binary *binary)
{
    budget_return(binary->budget, atomic_exchange(&binary->bytes, 0));
    symbol_table_deinit(&binary->symbols);
    cfi_deinit(&binary->cfi);
    binary->symbols_loaded = false;
    binary->cfi_loaded = false;
}

static void destroy(struct binary *binary)
{
    unload(binary);
    pthread_mutex_destroy(&binary->cfi_lock);
    pthread_mutex_destroy(&binary->names_lock);
    free(binary);
}

void binary_cache_deinit(struct binary_cache *cache)
{
    map_for_each(entry, &cache->binaries)
        destroy(entry->pointer);
    map_deinit(&cache->binaries);
}

struct sweep {
    void (*release)(void *context, struct extent rows);
    void *context;
};

static bool destroy_if_unused(struct map_entry *entry, void *context)
{
    const struct sweep *sweep = context;
    struct binary *binary = entry->pointer;
    if (binary->users)
        return false;
    sweep->release(sweep->context, binary->rows.extent);
    destroy(binary);
    return true;
}

/* Returns whether to try again. The one in use last stays, or a large program would thrash. */
static bool unload_least_used(struct binary_cache *cache)
{
    size_t total = 0;
    uint64_t newest = 0;
    struct binary *oldest = NULL;
    map_for_each(entry, &cache->binaries) {
        struct binary *binary = entry->pointer;
        total += binary->bytes;
        newest = MAX(newest, binary->used_at);
        if (binary->bytes && (!oldest || binary->used_at < oldest->used_at))
            oldest = binary;
    }
    if (total <= cache->limit || !oldest || oldest->used_at == newest ||
        pthread_mutex_trylock(&oldest->names_lock))
        return false;
    unload(oldest);
    pthread_mutex_unlock(&oldest->names_lock);
    return true;
}

void binary_cache_sweep(struct binary_cache *cache,
                        void (*release)(void *context, struct extent rows), void *context)
{
    map_remove_if(&cache->binaries, destroy_if_unused, &(struct sweep){release, context});
    while (unload_least_used(cache))
        continue;
}
