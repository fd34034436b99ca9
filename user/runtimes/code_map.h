/*
 * Names for generated code, by address and time. A new entry replaces whatever it overlaps, from
 * its time on; the rest of an older entry keeps its name. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "base/array.h"

#define CODE_MAX_NAME 1024

struct code_entry {
    uint64_t start;
    uint64_t size;
    uint64_t time;
    const char *name; /* not terminated; empty for code with no name */
    size_t length;
};

struct code_symbol {
    uint64_t start;
    uint64_t hash; /* of the start and the name */
    size_t references;
    char name[];
};

struct code_piece {
    uint64_t start;
    uint64_t end;
    uint64_t since;
    uint64_t until;
    struct code_symbol *symbol;
};

struct code_map {
    void *pieces;                      /* a search tree of those in force, of which none overlap */
    ARRAY(struct code_piece) replaced; /* the latest few thousand, oldest first */
    uint64_t replacements;
    size_t bytes;
};

void code_map_deinit(struct code_map *map);

/* Returns -EINVAL for a range that cannot be code. */
int code_map_add(struct code_map *map, const struct code_entry *entry);
/* NULL if nothing had a name there and then. Valid until the next change. */
const struct code_symbol *code_map_find(const struct code_map *map, uint64_t address,
                                        uint64_t time);

/* Where a parser puts what it finds. */
struct code_sink {
    void *context;
    void (*add)(void *context, const struct code_entry *entry);
    /* The code at `from` is now where the entry says. The entry has no name. */
    void (*move)(void *context, uint64_t from, const struct code_entry *entry);
};

int code_map_move(struct code_map *map, uint64_t from, const struct code_entry *to);
