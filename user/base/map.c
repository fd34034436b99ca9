#include "base/map.h"

#include <errno.h>
#include <stdlib.h>

#include "base/shortage.h"

void map_deinit(struct map *map)
{
    free(map->entries);
    *map = (struct map){0};
}

static int grow(struct map *map)
{
    struct map larger = {.capacity = map->capacity ? map->capacity * 2 : 8, .count = map->count};
    larger.entries = calloc(larger.capacity, sizeof(*larger.entries));
    if (!larger.entries)
        return shortage_note();
    map_for_each(entry, map)
        *map_probe(&larger, entry->key) = *entry;
    free(map->entries);
    *map = larger;
    return 0;
}

int map_put(struct map *map, uint64_t key, uint64_t value)
{
    if (map->count >= map->capacity / 4 * 3 && grow(map))
        return -ENOMEM;
    struct map_entry *entry = map_probe(map, key);
    map->count += !entry->value;
    *entry = (struct map_entry){.key = key, .value = value};
    return 0;
}

static void remove_entry(struct map *map, struct map_entry *entry)
{
    entry->value = 0;
    map->count--;
    /* A probe stops at a free entry, so those that follow the hole must find their place again. */
    for (size_t i = (size_t)(entry - map->entries) + 1;; i++) {
        struct map_entry *next = &map->entries[i & (map->capacity - 1)];
        struct map_entry moved = *next;
        if (!moved.value)
            return;
        next->value = 0;
        *map_probe(map, moved.key) = moved;
    }
}

void map_remove(struct map *map, uint64_t key)
{
    if (map_get(map, key))
        remove_entry(map, map_probe(map, key));
}

void map_remove_if(struct map *map, bool (*drop)(struct map_entry *entry, void *context),
                   void *context)
{
    for (size_t i = 0; i < map->capacity; i++)
        while (map->entries[i].value && drop(&map->entries[i], context))
            remove_entry(map, &map->entries[i]);
}
