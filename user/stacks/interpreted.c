#include "stacks/interpreted.h"

#include <string.h>

/* The frames that one call of an interpreter runs. */
struct group {
    const uint64_t *first;
    const uint64_t *end;
    uint64_t anchor;
    size_t owner; /* the number of that call's native frame */
};

struct groups {
    size_t count;
    struct group items[RS_MAX_USER_FRAMES];
};

/* Returns `natives` if the frame is beyond those that are known. */
static size_t find_owner(uint64_t anchor, struct unwound_frames unwound, size_t from,
                         size_t natives)
{
    const uint64_t *sp = unwound.stack_pointers;
    size_t owner = RS_ANCHOR_NATIVE(anchor);
    if (owner == RS_ANCHOR_NATIVE(RS_ANCHOR_AT_LEAF))
        return 0;
    if (owner >= RS_MAX_USER_FRAMES)
        return natives;
    if (owner >= unwound.first)
        for (owner = MAX(from, unwound.first); owner + 1 < natives; owner++)
            if ((uint32_t)(RS_ANCHOR_ADDRESS(anchor) - sp[owner]) <
                (uint32_t)(sp[owner + 1] - sp[owner]))
                break;
    return owner + 1 < natives ? MAX(owner, from) : natives;
}

/* Stops at the next anchor, or before a frame that the end of the words cuts in two. */
static const uint64_t *skip_frames(const uint64_t *at, const uint64_t *end)
{
    while (at < end && RS_FRAME_KIND(*at) != RS_FRAME_ANCHOR &&
           RS_FRAME_WORDS(*at) <= (size_t)(end - at))
        at += RS_FRAME_WORDS(*at);
    return at;
}

static bool belongs_in_loop(uint64_t anchor)
{
    return RS_ANCHOR_NATIVE(anchor) == RS_ANCHOR_NATIVE(RS_ANCHOR_IN_LOOP(0));
}

/*
 * Pairs one runtime's groups with the native frames of its loop. An interpreter pushes a frame
 * before it enters its loop and pops it before it leaves, so the two may differ at the leaf. They
 * are therefore paired from the root, if both reach it.
 */
static void pair_with_loops(struct group *groups, size_t count, struct frame_resolver *resolver,
                            struct user_stack *stack, bool is_whole)
{
    uint16_t loops[RS_MAX_USER_FRAMES];
    size_t found = 0;
    for (size_t i = 0; i < stack->count; i++)
        if (frame_resolver_is_loop(resolver, RS_ANCHOR_ADDRESS(groups->anchor), &stack->frames[i],
                                   stack->count - i))
            loops[found++] = (uint16_t)i;
    bool has_spare = is_whole && found > count &&
                     groups->anchor & (RS_ANCHOR_MAY_LACK_OUTER | RS_ANCHOR_MAY_LACK_INNER);
    /* A leaf that is the loop may have no frame yet. */
    if (has_spare && found == count + 1 && loops[0] == 0)
        has_spare = frame_resolver_unlinks_frames(resolver, RS_ANCHOR_ADDRESS(groups->anchor),
                                                  stack->frames, loops[found - 1]);
    if (has_spare) {
        stack->stop = RS_STOP_NOT_CAPTURED;
        is_whole = !(groups->anchor & RS_ANCHOR_MAY_LACK_OUTER);
    }
    for (size_t i = 0; i < count; i++) {
        size_t loop = is_whole ? MAX(i + found, count) - count : i;
        groups[i].owner = loop < found ? loops[loop] : is_whole ? 0 : stack->count;
        if (is_whole && i + found < count && groups[i].anchor & RS_ANCHOR_NEEDS_LOOP)
            groups[i].end = groups[i].first;
    }
}

static void place_in_loops(struct groups *groups, struct frame_resolver *resolver,
                           struct user_stack *stack, bool is_whole)
{
    for (size_t first = 0, end = 0; first < groups->count; first = end) {
        uint64_t anchor = groups->items[first].anchor | RS_ANCHOR_NEEDS_LOOP;
        while (end < groups->count && (groups->items[end].anchor | RS_ANCHOR_NEEDS_LOOP) == anchor)
            end++;
        if (belongs_in_loop(anchor))
            pair_with_loops(&groups->items[first], end - first, resolver, stack, is_whole);
    }
}

/* Stable, and quick for groups that are in order already. */
static void sort_by_owner(struct groups *groups)
{
    for (size_t i = 1; i < groups->count; i++) {
        struct group group = groups->items[i];
        size_t at = i;
        for (; at > 0 && groups->items[at - 1].owner > group.owner; at--)
            groups->items[at] = groups->items[at - 1];
        groups->items[at] = group;
    }
}

/* Each runtime's groups go from the leaf to the root, and one runtime's follow another's. */
static void find_groups(const uint64_t *at, const uint64_t *end, struct unwound_frames unwound,
                        size_t natives, struct groups *groups)
{
    uint64_t kind = RS_FRAME_NATIVE;
    size_t owner = 0;
    while (at < end && RS_FRAME_KIND(*at) == RS_FRAME_ANCHOR &&
           groups->count < COUNT_OF(groups->items)) {
        uint64_t anchor = *at;
        const uint64_t *first = at + 1;
        at = skip_frames(first, end);
        if (belongs_in_loop(anchor))
            groups->items[groups->count++] = (struct group){first, at, anchor, 0};
        if (anchor & RS_ANCHOR_STANDS_FOR) {
            if (at != first && RS_ANCHOR_NATIVE(anchor) < natives)
                groups->items[groups->count++] =
                    (struct group){first, at, anchor, RS_ANCHOR_NATIVE(anchor)};
            continue;
        }
        if (anchor == RS_ANCHOR_UNPLACED)
            owner = 0;
        if (at == first || anchor == RS_ANCHOR_UNPLACED || belongs_in_loop(anchor))
            continue;
        owner = find_owner(anchor, unwound, RS_FRAME_KIND(*first) == kind ? owner : 0, natives);
        kind = RS_FRAME_KIND(*first);
        groups->items[groups->count++] = (struct group){first, at, anchor, owner};
    }
}

static void add(struct user_stack *stack, struct code_address frame)
{
    if (stack->count < RS_MAX_USER_FRAMES)
        stack->frames[stack->count++] = frame;
    else
        stack->stop = RS_STOP_TOO_DEEP;
}

static void add_walked(struct user_stack *stack, struct frame_resolver *resolver,
                       const uint64_t *words)
{
    struct code_address frames[RUNTIME_MAX_INLINED];
    int count = frame_resolver_walked(resolver, words, frames);
    if (count < 0 && stack->stop == RS_STOP_WHOLE)
        stack->stop = RS_STOP_BAD_FRAME;
    for (int i = 0; i < count; i++)
        add(stack, frames[i]);
}

/* Returns how many native frames the group stands for. */
static size_t add_group(struct user_stack *stack, struct frame_resolver *resolver,
                        const struct group *group)
{
    for (const uint64_t *at = group->first; at < group->end; at += RS_FRAME_WORDS(*at))
        add_walked(stack, resolver, at);
    return (group->anchor & RS_ANCHOR_STANDS_FOR) != 0;
}

/* `natives` are the `count` frames from the group's own on. Returns how many it has used. */
static size_t replace_natives(struct user_stack *stack, struct frame_resolver *resolver,
                              const struct group *group, const struct code_address *natives,
                              size_t count)
{
    size_t used = 0;
    for (const uint64_t *at = group->first; at < group->end && used < count; used++) {
        if (frame_resolver_is_loop(resolver, RS_FRAME_KIND(*at), natives + used, count - used))
            add_walked(stack, resolver, at);
        else
            add(stack, natives[used]);
        at += RS_FRAME_WORDS(*at);
    }
    return used;
}

void interpreted_merge(const struct rs_stack_event *event, struct frame_resolver *resolver,
                       struct unwound_frames unwound, struct user_stack *stack)
{
    const uint64_t *words = stack_event_user_words(event);
    size_t first_word = stack_event_native_count(event);
    enum rs_stop stop = event->runtime_stop;
    size_t run_words = unwound.runs ? unwound.runs->size / sizeof(uint64_t) : 0;
    if (run_words && stop == RS_STOP_NONE)
        stop = RS_STOP_WHOLE;
    if (first_word == event->user_words && run_words == 0 &&
        (stop == RS_STOP_NONE || stop == RS_STOP_WHOLE))
        return;
    struct groups groups;
    groups.count = 0;
    if (run_words) {
        const uint64_t *runs = (const uint64_t *)unwound.runs->data;
        find_groups(runs, runs + run_words, unwound, stack->count, &groups);
    }
    find_groups(words + first_word, words + event->user_words, unwound, stack->count, &groups);
    place_in_loops(&groups, resolver, stack, stop == RS_STOP_WHOLE && stack->stop == RS_STOP_WHOLE);
    sort_by_owner(&groups);

    struct code_address natives[RS_MAX_USER_FRAMES];
    size_t native_count = stack->count;
    memcpy(natives, stack->frames, native_count * sizeof(*natives));
    stack->count = 0;
    size_t native = 0;
    for (size_t i = 0; i < groups.count; i++) {
        const struct group *group = &groups.items[i];
        for (; native < group->owner; native++)
            add(stack, natives[native]);
        if (!(group->anchor & RS_ANCHOR_REPLACES))
            native += add_group(stack, resolver, group);
        else if (native == group->owner)
            native +=
                replace_natives(stack, resolver, group, natives + native, native_count - native);
    }
    /* Native frames beyond a cut would seem to call the last frame before it. */
    bool is_cut = (stop == RS_STOP_TOO_DEEP || stop == RS_STOP_STORM) && stack->count;
    for (; !is_cut && native < native_count; native++)
        add(stack, natives[native]);
    if (is_cut || stack->stop == RS_STOP_WHOLE)
        stack->stop = stop;
    stack->task.names.labels = resolver->labels;
}
