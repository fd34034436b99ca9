#include "base/shares.h"

#include "base/numbers.h"

#define HEADROOM 30
#define HEADROOM_OF_CACHES 80

static const struct {
    unsigned share;
    unsigned cap;
} table[] = {
#define ROW(name, share, cap) [SHARE_##name] = {share, cap},
    EACH_SHARE(ROW)};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it makes one term of a sum. */
#define TERM(name, share, cap) +(share)
_Static_assert(EACH_SHARE(TERM) == SHARES_WHOLE, "the shares must add up to the budget");
#define CHECK_CAP(name, share, cap) _Static_assert((cap) >= (share), #name " is over its cap");
EACH_SHARE(CHECK_CAP)

/* Exact, and safe from overflow. */
static size_t parts_of(size_t memory, unsigned parts)
{
    return memory / SHARES_WHOLE * parts + memory % SHARES_WHOLE * parts / SHARES_WHOLE;
}

size_t share_of(size_t memory, enum share user)
{
    return parts_of(memory, table[user].share);
}

size_t share_cap(size_t memory, enum share user)
{
    return parts_of(memory, table[user].cap);
}

size_t share_headroom(size_t memory, enum share user)
{
    bool is_cache = user == SHARE_BINARIES || user == SHARE_FILE_COPIES;
    return parts_of(memory, is_cache ? HEADROOM_OF_CACHES : HEADROOM);
}

size_t share_allowance(const struct budget *budget, enum share user, size_t held)
{
    size_t memory = budget->limit;
    size_t used = budget->used;
    size_t spoken_for = used - MIN(held, used) + share_headroom(memory, user);
    size_t room = memory - MIN(spoken_for, memory);
    return MAX(share_of(memory, user), MIN(room, share_cap(memory, user)));
}
