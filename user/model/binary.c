/* The cache of binaries, and their code. */
#include <errno.h>
#include <malloc.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "model/binary_store.h"
#include "os/clock.h"

/* Small enough that some dozens of large files can each have several parts in the cache. */
#define SHARES_IN_LIMIT 256
#define MIN_SHARE (16 * KIB)
#define MAX_SHARE (1 * MIB)
#define CODE_BLOCK 4096

static size_t limit_of(const struct binary_cache *cache)
{
    return cache->limit ? cache->limit : SIZE_MAX;
}

static struct binary_store *store_create(const struct binary_cache *cache)
{
    struct binary_store *store = calloc(1, sizeof(*store));
    if (!store)
        return NULL;
    store->references = 1;
    store->formats = cache->formats;
    store->share = MIN(MAX(limit_of(cache) / SHARES_IN_LIMIT, MIN_SHARE), MAX_SHARE);
    parts_init(&store->parts, cache->budget, limit_of(cache), SHARE_BINARIES);
    pthread_mutex_init(&store->lock, NULL);
    return store;
}

static void destroy(struct binary *binary)
{
    parts_forget(&binary->store->parts, &binary->root);
    array_free(&binary->rows.runs);
    free(binary);
}

void binary_store_release(struct binary_store *store)
{
    if (!store || atomic_fetch_sub(&store->references, 1) != 1)
        return;
    /* A module that somebody's stuck job holds will still count down its binary's users. */
    map_for_each(entry, &store->binaries)
        if (((struct binary *)entry->pointer)->users == 0)
            destroy(entry->pointer);
    map_deinit(&store->binaries);
    map_deinit(&store->retry_at);
    map_deinit(&store->identities);
    map_deinit(&store->verified);
    array_free(&store->lent);
    array_free(&store->borrowers);
    parts_deinit(&store->parts);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

int binary_store_lend(struct binary *binary, struct part *part)
{
    struct binary_store *store = binary->store;
    for (size_t i = store->lent.count; i-- > 0;) {
        if (store->lent.items[i] == part) {
            parts_release(&store->parts, part);
            return 0;
        }
    }
    if (array_push(&store->borrowers, binary) || array_push(&store->lent, part)) {
        parts_release(&store->parts, part);
        return -ENOMEM;
    }
    return 0;
}

static void end_loans(struct binary_store *store)
{
    array_for_each(binary, &store->borrowers)
        (*binary)->last_cfi = NULL;
    array_for_each(part, &store->lent)
        parts_release(&store->parts, *part);
    store->borrowers.count = store->lent.count = 0;
}

void binary_cache_deinit(struct binary_cache *cache)
{
    flow_memory_deinit(&cache->flow);
    if (!cache->store)
        return;
    end_loans(cache->store);
    parts_close(&cache->store->parts);
    binary_store_release(TAKE(cache->store));
}

static struct binary *find_or_create(struct binary_store *store, uint64_t identity)
{
    struct binary *found = map_get_pointer(&store->binaries, identity);
    if (found)
        return found;
    AUTO_FREE struct binary *binary = calloc(1, sizeof(*binary));
    if (!binary || map_put_pointer(&store->binaries, identity, binary))
        return NULL;
    binary->identity = identity;
    binary->store = store;
    binary->root = PART_ROOT;
    return TAKE(binary);
}

static void attach(struct binary_store *store, struct module *module)
{
    uint64_t identity = binary_get_identity(store, module);
    struct binary *binary = identity ? find_or_create(store, identity) : NULL;
    if (!binary)
        return;
    binary->users++;
    module->binary_users = &binary->users;
    __atomic_store_n(&module->binary, binary, __ATOMIC_RELEASE);
}

void binary_attach(struct binary_cache *cache, struct module *module, uint64_t now)
{
    if (!cache->store)
        cache->store = store_create(cache);
    struct binary_store *store = cache->store;
    if (!store)
        return;
    if (now != store->lent_at)
        end_loans(store);
    store->lent_at = now;
    if (!module->binary && module->kind == MODULE_ELF && !module->rewritten)
        attach(store, module);
    if (module->binary)
        module->binary->used_at = now;
}

void binary_visit_all(const struct binary *member,
                      void (*visit)(void *context, struct binary *binary), void *context)
{
    map_for_each(entry, &member->store->binaries)
        visit(context, entry->pointer);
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
    array_for_each(run, &binary->rows.runs)
        sweep->release(sweep->context, run->extent);
    destroy(binary);
    return true;
}

static bool has_passed(struct map_entry *entry, void *now)
{
    return entry->value <= *(const uint64_t *)now;
}

void binary_cache_sweep(struct binary_cache *cache,
                        void (*release)(void *context, struct extent rows), void *context)
{
    struct binary_store *store = cache->store;
    if (!store)
        return;
    end_loans(store);
    map_remove_if(&store->binaries, destroy_if_unused, &(struct sweep){release, context});
    parts_set_limit(&store->parts, limit_of(cache));
    pthread_mutex_lock(&store->lock);
    map_remove_if(&store->retry_at, has_passed, &(uint64_t){clock_now()});
    pthread_mutex_unlock(&store->lock);
    /* Dropped parts leave holes in the heap, which stay resident until they are given back. */
    if (parts_take_dropped(&store->parts, SHARES_IN_LIMIT / 4 * store->share))
        malloc_trim(0);
}

struct code_block {
    struct part part;
    size_t size;
    uint8_t bytes[CODE_BLOCK];
};

static void destroy_code_block(struct part *part)
{
    free(part);
}

static int load_code_block(const struct part_request *request, struct part **result)
{
    struct code_block *block = calloc(1, sizeof(*block));
    if (!block)
        return -ENOMEM;
    block->part = (struct part){.bytes = sizeof(*block), .destroy = destroy_code_block};
    *result = &block->part;
    binary_of(request->module)->code_loads++;
    uint64_t offset = (request->key - BINARY_KEY_CODE) * CODE_BLOCK;
    block->size = MIN(CODE_BLOCK, (uint64_t)request->module->status.st_size - offset);
    return elf_read_at(module_content(request->module), block->bytes, block->size, offset);
}

static bool read_cached(struct module *module, uint64_t offset, uint8_t *bytes, size_t size)
{
    struct binary *binary = binary_of(module);
    for (size_t done = 0; done < size;) {
        uint64_t at = offset + done;
        struct part *part = binary_get_part(&(struct part_request){
            module, &binary->root, BINARY_KEY_CODE + at / CODE_BLOCK, load_code_block, 0});
        if (!part)
            return false;
        size_t length = MIN(size - done, CODE_BLOCK - at % CODE_BLOCK);
        memcpy(bytes + done, ((struct code_block *)part)->bytes + at % CODE_BLOCK, length);
        parts_release(&binary->store->parts, part);
        done += length;
    }
    return true;
}

static bool read_file(struct module *module, uint64_t offset, void *bytes, size_t size)
{
    uint64_t file_size = (uint64_t)module->status.st_size;
    if (module->rewritten || offset > file_size || size > file_size - offset)
        return false;
    if (binary_of(module))
        return read_cached(module, offset, bytes, size);
    return module_read(module, offset, bytes, size);
}

bool binary_read_code(const struct module *module, uint64_t address, void *bytes, size_t size)
{
    array_for_each(segment, &module->elf.code) {
        uint64_t inside = address - segment->address;
        /* A job takes a reference to the module, and may find that it was rewritten. */
        if (inside < segment->size && size <= segment->size - inside)
            return read_file((struct module *)module, segment->offset + inside, bytes, size);
    }
    return false;
}
