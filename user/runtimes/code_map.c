#include "runtimes/code_map.h"

#include <errno.h>
#include <search.h>
#include <stdbool.h>
#include <string.h>
#include <xxhash.h>

#include "base/cleanup.h"

#define MAX_REPLACED 8192
#define MAX_CODE_SIZE (1ull << 32)
/* With the tree's node, and what malloc adds. */
#define PIECE_BYTES (sizeof(struct code_piece) + 48)
#define SYMBOL_BYTES(length) (sizeof(struct code_symbol) + (length) + 24)

static void release(struct code_map *map, struct code_symbol *symbol)
{
    if (--symbol->references)
        return;
    if (map)
        map->bytes -= SYMBOL_BYTES(strlen(symbol->name));
    free(symbol);
}

static void free_piece(void *piece)
{
    release(NULL, ((struct code_piece *)piece)->symbol);
    free(piece);
}

void code_map_deinit(struct code_map *map)
{
    tdestroy(map->pieces, free_piece);
    array_for_each(piece, &map->replaced)
        release(NULL, piece->symbol);
    array_free(&map->replaced);
    *map = (struct code_map){.replacements = map->replacements};
}

/* Pieces that overlap are equal. */
static int compare(const void *left, const void *right)
{
    const struct code_piece *a = left;
    const struct code_piece *b = right;
    return (a->start >= b->end) - (a->end <= b->start);
}

static struct code_piece *find_overlap(const struct code_map *map, uint64_t start, uint64_t end)
{
    struct code_piece **node =
        tfind(&(struct code_piece){.start = start, .end = end}, &map->pieces, compare);
    return node ? *node : NULL;
}

static int insert(struct code_map *map, struct code_piece piece, uint64_t start, uint64_t end)
{
    if (start >= end)
        return 0;
    struct code_piece *copy = malloc(sizeof(*copy));
    if (copy)
        *copy = (struct code_piece){start, end, piece.since, 0, piece.symbol};
    if (!copy || !tsearch(copy, &map->pieces, compare)) {
        free(copy);
        return -ENOMEM;
    }
    piece.symbol->references++;
    map->bytes += PIECE_BYTES;
    return 0;
}

static void remember_replaced(struct code_map *map, struct code_piece piece)
{
    if (map->replaced.count == MAX_REPLACED) {
        for (size_t i = 0; i < MAX_REPLACED / 2; i++)
            release(map, map->replaced.items[i].symbol);
        map->replaced.count = MAX_REPLACED / 2;
        map->bytes -= map->replaced.count * sizeof(piece);
        memcpy(map->replaced.items, map->replaced.items + MAX_REPLACED / 2,
               map->replaced.count * sizeof(piece));
    }
    if (piece.since < piece.until && array_push(&map->replaced, piece) == 0) {
        piece.symbol->references++;
        map->bytes += sizeof(piece);
    }
}

/* Returns whether anything was there. */
static bool clear(struct code_map *map, uint64_t start, uint64_t end, uint64_t time)
{
    bool found = false;
    for (struct code_piece *old; (old = find_overlap(map, start, end)); found = true) {
        tdelete(old, &map->pieces, compare);
        map->bytes -= PIECE_BYTES;
        (void)insert(map, *old, old->start, start);
        (void)insert(map, *old, end, old->end);
        remember_replaced(map, (struct code_piece){MAX(old->start, start), MIN(old->end, end),
                                                   old->since, time, old->symbol});
        release(map, old->symbol);
        free(old);
    }
    map->replacements += found;
    return found;
}

int code_map_add(struct code_map *map, const struct code_entry *entry)
{
    uint64_t end = entry->start + entry->size;
    if (entry->size > MAX_CODE_SIZE || end <= entry->start)
        return -EINVAL;
    size_t length = strnlen(entry->name, MIN(entry->length, CODE_MAX_NAME));
    uint64_t hash = XXH3_64bits_withSeed(entry->name, length, entry->start);
    const struct code_piece *same = find_overlap(map, entry->start, end);
    if (same && same->start == entry->start && same->end == end && same->symbol->hash == hash)
        return 0;

    struct code_symbol *symbol = calloc(1, sizeof(*symbol) + length + 1);
    if (!symbol)
        return -ENOMEM;
    *symbol = (struct code_symbol){entry->start, hash, 1};
    memcpy(symbol->name, entry->name, length);
    map->bytes += SYMBOL_BYTES(length);
    /* An entry's time is often only a guess, which matters only if it has a rival. */
    uint64_t since = clear(map, entry->start, end, entry->time) ? entry->time : 0;
    int status =
        insert(map, (struct code_piece){.since = since, .symbol = symbol}, entry->start, end);
    release(map, symbol);
    return status;
}

int code_map_move(struct code_map *map, uint64_t from, const struct code_entry *to)
{
    const struct code_piece *old = find_overlap(map, from, from + 1);
    if (!old || old->symbol->start != from)
        return -ENOENT;
    AUTO_FREE char *name = strdup(old->symbol->name);
    if (!name)
        return -ENOMEM;
    /*
     * An entry with no name takes its place, so that the next one there knows that it had a rival.
     */
    int status = code_map_add(map, &(struct code_entry){from, old->end - from, to->time, "", 0});
    return status ? status
                  : code_map_add(map, &(struct code_entry){to->start, to->size, to->time, name,
                                                           strlen(name)});
}

const struct code_symbol *code_map_find(const struct code_map *map, uint64_t address, uint64_t time)
{
    const struct code_piece *piece = find_overlap(map, address, address + 1);
    for (size_t i = map->replaced.count; piece && piece->since > time;) {
        if (i-- == 0)
            return NULL;
        const struct code_piece *old = &map->replaced.items[i];
        if (address >= old->start && address < old->end && time < old->until)
            piece = old;
    }
    return piece && *piece->symbol->name ? piece->symbol : NULL;
}
