#include "runtimes/jit/relisting.h"

#include "os/clock.h"

#define REST_FACTOR 19
#define LEAST_REST_NS NS_PER_SECOND
#define MAX_DOUBLINGS 6u

static uint64_t rested_at(const struct relisting *relisting, unsigned doublings)
{
    uint64_t rest = MAX(LEAST_REST_NS, (relisting->ended_at - relisting->started_at) * REST_FACTOR);
    return relisting->ended_at + (rest << MIN(doublings, MAX_DOUBLINGS));
}

static bool lacks_name(const struct relisting *relisting, struct code_map *map)
{
    return !code_map_find(map, relisting->missed_address, relisting->missed_at);
}

bool relisting_note_miss(struct relisting *relisting, uint64_t address, uint64_t time,
                         uint64_t deadline)
{
    if (time <= relisting->started_at)
        return false;
    if (!relisting->missed_address) {
        relisting->missed_address = address;
        relisting->missed_at = time;
    }
    return relisting->fruitless == 0 && rested_at(relisting, 0) < deadline;
}

bool relisting_is_due(struct relisting *relisting, struct code_map *map, uint64_t known_until,
                      uint64_t now)
{
    if (relisting->missed_address && !lacks_name(relisting, map))
        relisting->missed_address = 0;
    if (relisting->has_gap)
        return now >= rested_at(relisting, 0);
    return relisting->missed_address && relisting->missed_at <= known_until &&
           now >= rested_at(relisting, relisting->fruitless);
}

void relisting_note_listing(struct relisting *relisting, struct code_map *map, uint64_t start,
                            uint64_t end)
{
    relisting->started_at = start;
    relisting->ended_at = end;
    relisting->has_gap = false;
    if (!relisting->missed_address || relisting->missed_at > start)
        return;
    relisting->fruitless = lacks_name(relisting, map) ? relisting->fruitless + 1 : 0;
    relisting->missed_address = 0;
}
