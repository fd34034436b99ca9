#include "runtimes/jit/code_map.h"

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

const struct code_symbol code_uncertain = {.hash = 0x9e3779b97f4a7c15ull,
                                           .name = "[uncertain: address reused]"};

static void hold(struct code_symbol *symbol)
{
    if (symbol)
        symbol->references++;
}

static void release(struct code_map *map, struct code_symbol *symbol)
{
    if (!symbol || --symbol->references)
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
    *map = (struct code_map){.replacements = map->replacements, .reuses = map->reuses};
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
    piece.start = start;
    piece.end = end;
    if (copy)
        *copy = piece;
    if (!copy || !tsearch(copy, &map->pieces, compare)) {
        free(copy);
        return -ENOMEM;
    }
    hold(piece.symbol);
    map->bytes += PIECE_BYTES;
    return 0;
}

/* The caller frees it. */
static void take_out(struct code_map *map, const struct code_piece *piece)
{
    tdelete(piece, &map->pieces, compare);
    map->bytes -= PIECE_BYTES;
    memset(map->recent, 0, sizeof(map->recent));
}

static void forget_oldest(struct code_map *map)
{
    struct code_piece *pieces = map->replaced.items;
    for (size_t i = 0; i < MAX_REPLACED / 2; i++) {
        map->forgotten_until = MAX(map->forgotten_until, pieces[i].until);
        release(map, pieces[i].symbol);
    }
    map->replaced.count = MAX_REPLACED / 2;
    map->bytes -= map->replaced.count * sizeof(*pieces);
    memcpy(pieces, pieces + MAX_REPLACED / 2, map->replaced.count * sizeof(*pieces));
}

static void remember_replaced(struct code_map *map, struct code_piece piece, uint64_t until)
{
    if (map->replaced.count == MAX_REPLACED)
        forget_oldest(map);
    piece.until = until;
    if (piece.since >= until)
        return;
    if (array_push(&map->replaced, piece)) {
        map->forgotten_until = MAX(map->forgotten_until, until);
        return;
    }
    hold(piece.symbol);
    map->bytes += sizeof(piece);
}

/* Code that is partly overwritten is dead, and what runs in the rest of its place is other code. */
static bool survives(const struct code_piece *old, const struct code_piece *added, bool nests)
{
    if (!old->symbol || old->symbol->hash == added->symbol->hash)
        return true;
    return nests && old->symbol->start < added->start && old->start <= added->start &&
           added->end <= old->end;
}

/* Makes room for `added`. Returns whether anything was there. */
static bool clear(struct code_map *map, const struct code_piece *added, bool nests)
{
    bool found = false;
    for (struct code_piece *old; (old = find_overlap(map, added->start, added->end));
         found = true) {
        take_out(map, old);
        struct code_piece gone = *old;
        struct code_piece rest = {.since = added->since, .settled = added->settled};
        if (survives(old, added, nests)) {
            rest = *old;
            gone.start = MAX(old->start, added->start);
            gone.end = MIN(old->end, added->end);
        }
        (void)insert(map, rest, old->start, added->start);
        (void)insert(map, rest, added->end, old->end);
        remember_replaced(map, gone, added->settled);
        if (old->symbol && strcmp(old->symbol->name, added->symbol->name) != 0) {
            map->reuses++;
            map->reused_at = MAX(map->reused_at, added->settled);
        }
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
    /* With the start as its seed, short names at nearby addresses would collide. */
    uint64_t hash =
        XXH3_64bits_withSeed(&entry->start, sizeof(entry->start), XXH3_64bits(entry->name, length));
    struct code_piece *same = find_overlap(map, entry->start, end);
    /* An entry of one byte marks only a start, so one with the size is of the same code. */
    if (same && same->symbol && same->symbol->hash == hash) {
        if (entry->size == 1)
            end = same->end;
        else if (same->end == entry->start + 1 && !find_overlap(map, same->end, end))
            same->end = end;
    }
    if (same && (same->start != entry->start || same->end != end || !same->symbol))
        same = NULL;
    if (same && same->symbol->hash == hash)
        return 0;

    struct code_symbol *symbol = calloc(1, sizeof(*symbol) + length + 1);
    if (!symbol)
        return -ENOMEM;
    *symbol = (struct code_symbol){.start = entry->start, .hash = hash, .references = 1};
    memcpy(symbol->name, entry->name, length);
    map->bytes += SYMBOL_BYTES(length);
    if (same && entry->renames) {
        symbol->has_predecessor = same->symbol->has_predecessor;
        release(map, same->symbol);
        same->symbol = symbol;
        return 0;
    }
    struct code_piece piece = {.start = entry->start,
                               .end = end,
                               .since = entry->time,
                               .settled = MAX(entry->time, entry->latest),
                               .symbol = symbol};
    /* The first code at an address has no rival, however late its entry came. */
    symbol->has_predecessor = clear(map, &piece, entry->nests);
    if (!symbol->has_predecessor)
        piece.since = piece.settled = 0;
    int status = insert(map, piece, entry->start, end);
    release(map, symbol);
    return status;
}

int code_map_replace(struct code_map *map, const struct code_entry *entry)
{
    uint64_t end = entry->start + entry->size;
    if (entry->size > MAX_CODE_SIZE || end <= entry->start)
        return -EINVAL;
    struct code_piece *old = find_overlap(map, entry->start, end);
    if (!old)
        return -ENOSPC;
    if (old->start == entry->start && old->end == end && old->symbol &&
        entry->length <= strlen(old->symbol->name))
        return code_map_add(map, entry);
    /* One piece takes the place of all, since to split any would add to the map. */
    struct code_piece freed = {entry->start, end, .since = entry->time,
                               .settled = MAX(entry->time, entry->latest)};
    for (; old; old = find_overlap(map, entry->start, end)) {
        take_out(map, old);
        freed.start = MIN(freed.start, old->start);
        freed.end = MAX(freed.end, old->end);
        remember_replaced(map, *old, freed.settled);
        release(map, old->symbol);
        free(old);
    }
    map->replacements++;
    (void)insert(map, freed, freed.start, freed.end);
    return -ENOSPC;
}

static void mark_freed(struct code_map *map, struct code_piece *piece, uint64_t time,
                       uint64_t latest)
{
    remember_replaced(map, *piece, latest);
    release(map, piece->symbol);
    *piece = (struct code_piece){piece->start, piece->end, .since = time, .settled = latest};
}

int code_map_move(struct code_map *map, uint64_t from, const struct code_entry *to)
{
    struct code_piece *old = find_overlap(map, from, from + 1);
    if (!old || !old->symbol || old->symbol->start != from)
        return -ENOENT;
    AUTO_FREE char *name = strdup(old->symbol->name);
    if (!name)
        return -ENOMEM;
    mark_freed(map, old, to->time, MAX(to->time, to->latest));
    map->replacements++;
    struct code_entry moved = *to;
    moved.name = name;
    moved.length = strlen(name);
    return code_map_add(map, &moved);
}

/* The piece that held the address before, or NULL. `position` moves back through `replaced`. */
static const struct code_piece *find_earlier(const struct code_map *map, uint64_t address,
                                             size_t *position)
{
    while (*position) {
        const struct code_piece *old = &map->replaced.items[--*position];
        if (address >= old->start && address < old->end)
            return old;
    }
    return NULL;
}

/* Each frame of each sample is looked up, and most are of a few addresses. */
static const struct code_piece *find_in_force(struct code_map *map, uint64_t address)
{
    const struct code_piece **recent =
        &map->recent[address * 0x9e3779b97f4a7c15ull >> (64 - CODE_RECENT_BITS)];
    if (!*recent || address < (*recent)->start || address >= (*recent)->end)
        *recent = find_overlap(map, address, address + 1);
    return *recent;
}

const struct code_symbol *code_map_find(struct code_map *map, uint64_t address, uint64_t time)
{
    const struct code_symbol *found = NULL;
    size_t position = map->replaced.count;
    const struct code_piece *piece = find_in_force(map, address);
    for (; piece; piece = find_earlier(map, address, &position)) {
        if (piece->symbol && piece->since <= time) {
            if (found && strcmp(found->name, piece->symbol->name) != 0)
                return &code_uncertain;
            found = piece->symbol;
        }
        if (piece->settled <= time)
            break;
    }
    if (found && !piece && time < map->forgotten_until)
        return &code_uncertain;
    return found && *found->name ? found : NULL;
}
