/*
 * Decides when to ask a runtime for all its names again. A runtime that reports its methods one by
 * one may drop a report, and need not show that it has. So a sample that still has no name, once
 * the reports of its time have come, is a reason to ask.
 *
 * Listings take at most a twentieth of the time. Some code has no name in any listing, so each
 * listing that does not bring the missing name doubles the pause before the next.
 *
 * Zeroed has listed nothing. One thread at a time.
 */
#pragma once

#include "runtimes/jit/code_map.h"

struct relisting {
    uint64_t started_at; /* when the last listing began, as is `ended_at` when it ended */
    uint64_t ended_at;
    uint64_t missed_address; /* of a sample that had no name; 0 if there is none */
    uint64_t missed_at;
    unsigned fruitless; /* listings in a row that did not bring the name that was missed */
    bool has_gap;       /* the runtime is known to have dropped reports since the last listing */
};

/* A sample has no name. Returns whether a listing is likely to bring it before `deadline`. */
bool relisting_note_miss(struct relisting *relisting, uint64_t address, uint64_t time,
                         uint64_t deadline);
/* `known_until` is the time up to which `map` has had the runtime's reports. */
bool relisting_is_due(struct relisting *relisting, struct code_map *map, uint64_t known_until,
                      uint64_t now);
/* After each listing, whoever asked for it. */
void relisting_note_listing(struct relisting *relisting, struct code_map *map, uint64_t start,
                            uint64_t end);
