#include "base/parts.h"

#include <stddef.h>

/* A part's entry in its parent's map, which is up to three quarters empty, and malloc's headers. */
#define OVERHEAD 128

void parts_init(struct parts *parts, struct budget *budget, size_t limit, enum share user)
{
    *parts = (struct parts){.budget = budget, .limit = limit, .user = user};
    parts->idle.older = parts->idle.newer = &parts->idle;
    pthread_mutex_init(&parts->lock, NULL);
}

void parts_deinit(struct parts *parts)
{
    pthread_mutex_destroy(&parts->lock);
}

static void charge(struct parts *parts, size_t bytes)
{
    parts->bytes += bytes;
    if (parts->budget)
        budget_force(parts->budget, bytes);
}

static void refund(struct parts *parts, size_t bytes)
{
    parts->bytes -= bytes;
    if (parts->budget)
        budget_return(parts->budget, bytes);
}

static void leave_ring(struct part *part)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a doomed part has left the ring. */
    part->older->newer = part->newer;
    part->newer->older = part->older;
}

static void hold(struct part *part)
{
    if (part->holders++ == 0)
        leave_ring(part);
}

/* `doomed` is a list, through `older`, of parts to destroy once the lock is free. */
static void doom(struct parts *parts, struct part *part, struct part **doomed)
{
    refund(parts, part->bytes + OVERHEAD);
    parts->dropped += part->bytes;
    part->older = *doomed;
    *doomed = part;
}

static void release(struct parts *parts, struct part *part, struct part **doomed)
{
    if (--part->holders)
        return;
    if (!part->parent) {
        doom(parts, part, doomed);
        return;
    }
    part->newer = &parts->idle;
    part->older = parts->idle.older;
    part->older->newer = parts->idle.older = part;
}

static void detach(struct parts *parts, struct part *part, struct part **doomed)
{
    struct part *parent = part->parent;
    if (!parent)
        return;
    part->parent = NULL;
    map_remove(&parent->children, part->key);
    if (parent->children.count == 0)
        map_deinit(&parent->children);
    release(parts, parent, doomed);
}

/* While the rest of the recorder needs the budget, the cache makes do with less. */
static bool is_over(const struct parts *parts)
{
    if (!parts->budget || parts->bytes > parts->limit)
        return true;
    return parts->bytes > share_allowance(parts->budget, parts->user, parts->bytes);
}

static void settle_and_unlock(struct parts *parts, struct part *doomed)
{
    while (parts->idle.newer != &parts->idle && is_over(parts)) {
        struct part *oldest = parts->idle.newer;
        leave_ring(oldest);
        detach(parts, oldest, &doomed);
        doom(parts, oldest, &doomed);
    }
    pthread_mutex_unlock(&parts->lock);
    while (doomed) {
        struct part *part = doomed;
        doomed = part->older;
        map_deinit(&part->children);
        part->destroy(part);
    }
}

void parts_close(struct parts *parts)
{
    pthread_mutex_lock(&parts->lock);
    budget_return(parts->budget, parts->bytes);
    parts->budget = NULL;
    settle_and_unlock(parts, NULL);
}

struct part *parts_find(struct parts *parts, struct part *parent, uint64_t key)
{
    pthread_mutex_lock(&parts->lock);
    struct part *part = map_get_pointer(&parent->children, key);
    if (part)
        hold(part);
    pthread_mutex_unlock(&parts->lock);
    return part;
}

struct part *parts_add(struct parts *parts, struct part *parent, uint64_t key, struct part *part)
{
    struct part *doomed = NULL;
    pthread_mutex_lock(&parts->lock);
    charge(parts, part->bytes + OVERHEAD);
    struct part *result = map_get_pointer(&parent->children, key);
    if (result) {
        hold(result);
        doom(parts, part, &doomed);
    } else {
        result = part;
        part->holders = 1;
        part->key = key;
        /* Without memory for the entry, it serves this once. */
        if (map_put_pointer(&parent->children, key, part) == 0) {
            part->parent = parent;
            parent->holders++;
        }
    }
    settle_and_unlock(parts, doomed);
    return result;
}

void parts_release(struct parts *parts, struct part *part)
{
    if (!part)
        return;
    struct part *doomed = NULL;
    pthread_mutex_lock(&parts->lock);
    release(parts, part, &doomed);
    settle_and_unlock(parts, doomed);
}

void parts_hold(struct parts *parts, struct part *part)
{
    pthread_mutex_lock(&parts->lock);
    hold(part);
    pthread_mutex_unlock(&parts->lock);
}

/* NOLINTNEXTLINE(misc-no-recursion): trees are a few levels deep. */
static void forget_children(struct parts *parts, struct part *part, struct part **doomed)
{
    map_for_each(entry, &part->children) {
        struct part *child = entry->pointer;
        hold(child);
        forget_children(parts, child, doomed);
        child->parent = NULL;
        part->holders--;
        release(parts, child, doomed);
    }
    map_deinit(&part->children);
}

void parts_forget(struct parts *parts, struct part *part)
{
    struct part *doomed = NULL;
    pthread_mutex_lock(&parts->lock);
    forget_children(parts, part, &doomed);
    detach(parts, part, &doomed);
    settle_and_unlock(parts, doomed);
}

void parts_reserve(struct parts *parts, size_t bytes)
{
    pthread_mutex_lock(&parts->lock);
    charge(parts, bytes);
    settle_and_unlock(parts, NULL);
}

void parts_unreserve(struct parts *parts, size_t bytes)
{
    pthread_mutex_lock(&parts->lock);
    refund(parts, bytes);
    pthread_mutex_unlock(&parts->lock);
}

void parts_set_limit(struct parts *parts, size_t limit)
{
    pthread_mutex_lock(&parts->lock);
    parts->limit = limit;
    settle_and_unlock(parts, NULL);
}

bool parts_take_dropped(struct parts *parts, size_t bytes)
{
    pthread_mutex_lock(&parts->lock);
    bool reached = parts->dropped >= bytes;
    if (reached)
        parts->dropped = 0;
    pthread_mutex_unlock(&parts->lock);
    return reached;
}
