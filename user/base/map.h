/*
 * A hash map from 64-bit keys to numbers or pointers. A value of 0 means absent. Zeroed is empty.
 * It owns nothing that its values point to. Not thread-safe.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct map_entry {
    uint64_t key;
    union {
        uint64_t value;
        void *pointer;
    };
};

struct map {
    struct map_entry *entries;
    size_t capacity; /* 0 or a power of two */
    size_t count;
};

void map_deinit(struct map *map);
int map_put(struct map *map, uint64_t key, uint64_t value);
void map_remove(struct map *map, uint64_t key);

/* Keys come from outside, so a large map has a secret: the place where its entries happen to be. */
static inline size_t map_hash(const struct map *map, uint64_t key)
{
    const uint64_t golden = 0x9e3779b97f4a7c15ull;
    if (map->capacity <= 256)
        return (key ^ key >> 32) * golden >> 32;
    __uint128_t product = (__uint128_t)(key ^ (uintptr_t)map->entries * golden) * golden;
    return ((uint64_t)(product >> 64) ^ (uint64_t)product) * golden >> 32;
}

/* Asks for the memory that a look-up will need. GCC drops a call whose only effect is that. */
static inline __attribute__((always_inline)) void map_prefetch(const struct map *map, uint64_t key)
{
    if (map->capacity)
        __builtin_prefetch(&map->entries[map_hash(map, key) & (map->capacity - 1)]);
}

/* The entry with this key, or the free one where it would go. The map must have a capacity. */
static inline struct map_entry *map_probe(const struct map *map, uint64_t key)
{
    for (size_t i = map_hash(map, key);; i++) {
        struct map_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->value || entry->key == key)
            return entry;
    }
}

static inline uint64_t map_get(const struct map *map, uint64_t key)
{
    return map->capacity ? map_probe(map, key)->value : 0;
}

static inline void *map_get_pointer(const struct map *map, uint64_t key)
{
    return map->capacity ? map_probe(map, key)->pointer : NULL;
}

static inline int map_put_pointer(struct map *map, uint64_t key, void *pointer)
{
    return map_put(map, key, (uintptr_t)pointer);
}

static inline size_t map_bytes(const struct map *map)
{
    return map->capacity * sizeof(struct map_entry);
}

/* Removes every entry for which `drop` returns true. It may be asked twice about one that stays. */
void map_remove_if(struct map *map, bool (*drop)(struct map_entry *entry, void *context),
                   void *context);

/* The body must not add or remove entries. */
#define map_for_each(entry, map)                                           \
    for (struct map_entry * (entry) = (map)->entries;                      \
         (entry) && (entry) < (map)->entries + (map)->capacity; (entry)++) \
        if ((entry)->value)
