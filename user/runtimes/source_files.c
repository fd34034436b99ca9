#include "runtimes/source_files.h"

#include <string.h>
#include <xxhash.h>

#include "abi/hash.h"
#include "base/numbers.h"

/* Generated code can have no end of names. A file with more than this starts a new module. */
#define MAX_FUNCTIONS 4096

struct function {
    uint32_t name; /* an offset in `text` */
    uint32_t first_line;
};

struct source {
    struct code_names names;
    struct runtime_shared *shared;
    size_t charged;
    struct map numbers;   /* by a hash of the name and the first line */
    pthread_mutex_t lock; /* for `functions` and `text` */
    ARRAY(struct function) functions;
    struct buffer text;
};

static struct code_place describe(struct code_names *names, uint64_t address, uint64_t time,
                                  struct buffer *name)
{
    (void)time;
    struct source *source = (struct source *)names;
    struct code_place place = {.kind = CODE_INTERPRETED, .is_inlined = address & SOURCE_INLINED};
    size_t number = (address & ~SOURCE_INLINED) >> SOURCE_LINE_BITS;
    pthread_mutex_lock(&source->lock);
    if (number < source->functions.count) {
        const struct function *function = &source->functions.items[number];
        place.line = address & SOURCE_MAX_LINE;
        place.function = function->first_line;
        place.offset = place.line - MIN(place.line, place.function);
        buffer_put_text(name, (const char *)source->text.data + function->name);
    }
    pthread_mutex_unlock(&source->lock);
    return place;
}

static void destroy_source(struct code_names *names)
{
    struct source *source = (struct source *)names;
    runtime_shared_charge(source->shared, &source->charged, 0);
    runtime_shared_release(source->shared);
    map_deinit(&source->numbers);
    array_free(&source->functions);
    buffer_deinit(&source->text);
    free(source);
}

/* Not by a seed: XXH3 folds that into a short text, so that near texts and near seeds collide. */
static uint64_t hash_text(const char *text, uint64_t other)
{
    return hash_mix(XXH3_64bits(text, strlen(text)), other);
}

/* A module that is full stays until the sweep, under its serial, since callers have borrowed it. */
static struct module *find_file(struct source_files *sources, struct source_place place)
{
    uint64_t key = hash_text(place.path, hash_text(place.language, 0));
    struct module *earlier = map_get_pointer(&sources->modules, key);
    if (earlier && ((struct source *)earlier->names)->functions.count < MAX_FUNCTIONS)
        return earlier;
    if (earlier) {
        if (map_put_pointer(&sources->modules, earlier->serial, earlier))
            return NULL;
        map_remove(&sources->modules, key);
    }
    struct source *source = malloc(sizeof(*source));
    if (!source)
        return NULL;
    *source = (struct source){.names = {NULL, describe, destroy_source, place.language},
                              .shared = runtime_shared_hold(sources->shared),
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    struct module *module = module_create_named(place.path, &source->names);
    if (module && map_put_pointer(&sources->modules, key, module) == 0)
        return module;
    module_release(module);
    return NULL;
}

/* Without memory, it is a number that has no name. */
static uint32_t number_function(struct module *module, struct source_place place)
{
    struct source *source = (struct source *)module->names;
    uint64_t key = hash_text(place.name, place.first_line);
    uint64_t known = map_get(&source->numbers, key);
    if (known)
        return (uint32_t)known - 1;
    pthread_mutex_lock(&source->lock);
    struct function function = {(uint32_t)source->text.size, place.first_line};
    buffer_put(&source->text, place.name, strlen(place.name) + 1);
    bool failed = source->text.failed || array_push(&source->functions, function);
    pthread_mutex_unlock(&source->lock);
    if (!failed)
        (void)map_put(&source->numbers, key, source->functions.count);
    runtime_shared_charge(source->shared, &source->charged,
                          sizeof(*module) + sizeof(*source) + strlen(module->path) +
                              source->text.capacity + array_bytes(&source->functions) +
                              map_bytes(&source->numbers));
    return failed ? MAX_FUNCTIONS : (uint32_t)source->functions.count - 1;
}

struct source_function source_files_add(struct source_files *sources, struct source_place place)
{
    struct module *file = find_file(sources, place);
    return (struct source_function){file, file ? number_function(file, place) : 0};
}

static bool release_if_unused(struct map_entry *entry, void *context)
{
    (void)context;
    struct module *module = entry->pointer;
    if (module->references > 1)
        return false;
    module_release(module);
    return true;
}

void source_files_sweep(struct source_files *sources)
{
    map_remove_if(&sources->modules, release_if_unused, NULL);
}

void source_files_deinit(struct source_files *sources)
{
    map_for_each(entry, &sources->modules)
        module_release(entry->pointer);
    map_deinit(&sources->modules);
}
