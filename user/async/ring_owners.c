#include "async/ring_owners.h"

#include <errno.h>

#include "async/event.h"
#include "base/cleanup.h"

void ring_owners_deinit(struct ring_owners *owners)
{
    async_lookup_release(TAKE(owners->lookup));
    namespaces_deinit(&owners->namespaces);
}

void ring_owners_collect(struct ring_owners *owners)
{
    if (!owners->lookup)
        return;
    int status = async_lookup_status(owners->lookup);
    owners->is_overdue = status == -ETIMEDOUT;
    if (status)
        return;
    namespaces_deinit(&owners->namespaces);
    owners->namespaces = async_lookup_finish(TAKE(owners->lookup)).namespaces;
    owners->finished = owners->begun;
}

void ring_owners_find(const struct ring_owners *owners, struct ring_owner *owner,
                      const struct ring_claim *claim)
{
    if (!owner->listing)
        *owner = (struct ring_owner){.found_at = claim->now, .listing = owners->begun + 1};
    uint32_t tid = namespaces_thread(&owners->namespaces, claim->own_tid);
    bool is_certain = !owners->namespaces.nested || owners->finished >= owner->listing ||
                      (tid && claim->trusts_listing);
    bool is_too_late = claim->cannot_wait || owners->is_overdue ||
                       claim->now > owner->found_at + ASYNC_LOOKUP_GRACE_NS;
    if (!is_certain && !is_too_late)
        return;
    owner->tid = tid && tid < TASK_UNKNOWN_THREAD ? tid : claim->stand_in;
}

void ring_owners_ask(struct ring_owners *owners)
{
    if (owners->lookup)
        return;
    if (async_lookup_threads(owners->workers, &owners->namespaces, &owners->lookup) == 0)
        owners->begun++;
}
