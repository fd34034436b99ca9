/*
 * Names for generated code, by address and time. A new entry replaces whatever it overlaps. Most
 * sources can only say between which two times that happened, and between those the name is
 * uncertain:
 *
 *     add a                    add b, with time 10 and latest 15
 *     find at 9: a             find at 10 to 14: code_uncertain          find at 15: b
 *
 * Zeroed is empty. One thread at a time.
 */
#pragma once

#include <stdbool.h>

#include "base/array.h"

#define CODE_MAX_NAME 1024
#define CODE_RECENT_BITS 8

struct code_entry {
    uint64_t start;
    uint64_t size;
    uint64_t time;    /* the code was not there before this */
    const char *name; /* not terminated; empty for code with no name */
    size_t length;
    uint64_t latest; /* the code was there by this time; 0 if `time` is exact */
    bool nests;      /* it may be a part of an older entry, whose other parts then stay */
    bool renames;    /* it is the last entry's code, with more of its name */
};

struct code_symbol {
    uint64_t start;
    uint64_t hash; /* of the start and the name */
    size_t references;
    bool has_predecessor; /* other code had been at its address */
    char name[];
};

struct code_piece {
    uint64_t start;
    uint64_t end;
    uint64_t since;             /* it may have been there from this time */
    uint64_t settled;           /* whatever was there before had gone by this time */
    uint64_t until;             /* it had gone itself by this time */
    struct code_symbol *symbol; /* NULL where code was freed */
};

struct code_map {
    void *pieces;                      /* a search tree of those in force, of which none overlap */
    ARRAY(struct code_piece) replaced; /* the latest few thousand, oldest first */
    uint64_t forgotten_until;          /* `replaced` lacks pieces from before this time */
    uint64_t replacements;
    uint64_t reuses;    /* those replacements in which the name changed */
    uint64_t reused_at; /* the last of those had happened by this time */
    size_t bytes;
    /* Pieces of the tree that were found lately, by a hash of the address. Each may be NULL. */
    const struct code_piece *recent[1 << CODE_RECENT_BITS];
};

void code_map_deinit(struct code_map *map);

/* Returns -EINVAL for a range that cannot be code. */
int code_map_add(struct code_map *map, const struct code_entry *entry);
/*
 * For want of room: adds the entry only if that takes no more memory. Otherwise it returns -ENOSPC,
 * and whatever the entry overlaps loses its name.
 */
int code_map_replace(struct code_map *map, const struct code_entry *entry);

/* Stands for an address that may have held either of two functions. */
extern const struct code_symbol code_uncertain;

/* NULL if nothing had a name there and then. Valid until the next change. */
const struct code_symbol *code_map_find(struct code_map *map, uint64_t address, uint64_t time);

/* Where a parser puts what it finds. */
struct code_sink {
    void *context;
    void (*add)(void *context, const struct code_entry *entry);
    /* The code at `from` is now where the entry says. The entry has no name. */
    void (*move)(void *context, uint64_t from, const struct code_entry *entry);
};

int code_map_move(struct code_map *map, uint64_t from, const struct code_entry *to);
