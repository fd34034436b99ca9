#include "runtimes/dotnet/await_chains.h"

#include <stdlib.h>

#include "base/cleanup.h"

#define MAX_NESTING 512
/* For a call from before we listened. */
#define UNKNOWN_NAME "[async method]"

struct call {
    uint32_t id;
    uint32_t caller; /* 0 for a task */
    uint32_t callee;
    uint32_t creator; /* the thread, while it is undecided whether this is a task */
    uint64_t created;
    struct task_frame *name; /* a reference */
};

struct thread_state {
    /* Its latest two calls, if they are undecided. */
    uint32_t newest;
    uint32_t previous;
    uint32_t depth;
    uint32_t entered[MAX_NESTING]; /* 0 for work that is no async method's */
};

static struct call *find(const struct await_chains *chains, uint32_t id)
{
    return id ? map_get_pointer(&chains->calls, id) : NULL;
}

static void free_call(struct call *call)
{
    task_frame_release(call->name);
    free(call);
}

void await_chains_deinit(struct await_chains *chains)
{
    map_for_each(entry, &chains->calls)
        free_call(entry->pointer);
    map_for_each(entry, &chains->threads)
        free(entry->pointer);
    map_deinit(&chains->calls);
    map_deinit(&chains->threads);
}

size_t await_chains_bytes(const struct await_chains *chains)
{
    return map_bytes(&chains->calls) + chains->calls.count * (sizeof(struct call) + 16) +
           chains->threads.count * sizeof(struct thread_state);
}

/* About the task that `top` is part of, with the stack that leads to it. */
static void tell(struct await_chains *chains, const struct await_step *step,
                 enum task_event_type type, const struct call *top)
{
    const struct call *path[TASK_MAX_DEPTH];
    size_t depth = 0;
    if (!top)
        return;
    const struct call *root = top;
    /* A stack that is too deep keeps the part at its root. The ids may be forged to form a ring. */
    for (const struct call *at = top; at && depth <= 16ul * TASK_MAX_DEPTH;
         at = find(chains, at->caller))
        root = path[depth++ % TASK_MAX_DEPTH] = at;
    struct task_frame *stack = NULL;
    for (size_t level = 0; level < depth && level < TASK_MAX_DEPTH && (stack || !level); level++) {
        const struct call *call = path[(depth - 1 - level) % TASK_MAX_DEPTH];
        stack = call->name ? task_frames_again(chains->frames, stack, call->name) : NULL;
    }
    struct task_event event = {
        .type = type,
        .outcome = type == TASK_COMPLETED ? step->outcome : 0,
        .tid = step->tid,
        .task = chains->generation << 32 | root->id,
        .names = task_names_hold((struct task_names){.kind = root->name, .stack = stack})};
    chains->tell(chains->context, step->time, &event);
}

static const struct call *innermost(const struct await_chains *chains, const struct call *call)
{
    for (int depth = 0; depth < TASK_MAX_DEPTH && find(chains, call->callee); depth++)
        call = find(chains, call->callee);
    return call;
}

static void make_task(struct await_chains *chains, struct call *call)
{
    if (!call || !call->creator)
        return;
    struct await_step creation = {.time = call->created, .tid = call->creator};
    call->creator = 0;
    tell(chains, &creation, TASK_CREATED, innermost(chains, call));
}

static void decide_thread(struct await_chains *chains, struct thread_state *thread)
{
    make_task(chains, find(chains, thread->previous));
    make_task(chains, find(chains, thread->newest));
    thread->previous = thread->newest = 0;
}

static bool drop_if_idle(struct map_entry *entry, void *context)
{
    struct thread_state *thread = entry->pointer;
    (void)context;
    if (thread->depth || thread->newest)
        return false;
    free(thread);
    return true;
}

void await_chains_decide(struct await_chains *chains, uint64_t before)
{
    map_for_each(entry, &chains->threads) {
        struct thread_state *thread = entry->pointer;
        const struct call *newest = find(chains, thread->newest);
        if (!newest || newest->created < before)
            decide_thread(chains, thread);
    }
    map_remove_if(&chains->threads, drop_if_idle, NULL);
}

/*
 * Tasks keep their ids, but what is known of them may be wrong from here on; so they get new ones.
 */
static void forget_all(struct await_chains *chains, const struct await_step *step)
{
    await_chains_deinit(chains);
    chains->generation++;
    chains->tell(chains->context, step->time, &(struct task_event){.type = TASK_PROCESS_ENDED});
}

static struct call *add_call(struct await_chains *chains, uint32_t id, struct task_frame *name)
{
    AUTO_FREE struct call *call = id && !find(chains, id) ? malloc(sizeof(*call)) : NULL;
    if (!call || map_put_pointer(&chains->calls, id, call))
        return NULL;
    name = name ? name : task_frames_get(chains->frames, NULL, UNKNOWN_NAME, "", 0);
    *call = (struct call){.id = id, .name = task_frame_hold(name)};
    return TAKE(call);
}

static void on_called(struct await_chains *chains, struct thread_state *thread,
                      const struct await_step *step)
{
    make_task(chains, find(chains, thread->previous));
    thread->previous = thread->newest;
    struct call *call = add_call(chains, step->id, step->name);
    thread->newest = call ? call->id : 0;
    if (call) {
        call->creator = step->tid;
        call->created = step->time;
    }
}

static void on_waits(struct await_chains *chains, struct thread_state *thread,
                     const struct await_step *step)
{
    struct call *waiter = find(chains, step->id);
    waiter = waiter ? waiter : add_call(chains, step->id, NULL);
    struct call *awaited = find(chains, step->awaited);
    uint32_t last_call = step->id == thread->newest ? thread->previous : thread->newest;
    bool is_callee = waiter && awaited && awaited->creator && awaited->id == last_call;
    if (waiter)
        waiter->callee = is_callee ? awaited->id : 0;
    if (is_callee) {
        awaited->caller = waiter->id;
        awaited->creator = 0;
    }
    make_task(chains, find(chains, thread->previous));
    thread->previous = 0;
    if (step->id != thread->newest)
        decide_thread(chains, thread);
}

static void on_entered(struct await_chains *chains, struct thread_state *thread,
                       const struct await_step *step)
{
    struct call *call = find(chains, step->id);
    decide_thread(chains, thread);
    make_task(chains, call);
    if (thread->depth < MAX_NESTING)
        thread->entered[thread->depth] = call ? call->id : 0;
    thread->depth++;
    if (!call)
        return;
    call->callee = 0;
    tell(chains, step, TASK_RESUMED, call);
}

static void on_left(struct await_chains *chains, struct thread_state *thread,
                    const struct await_step *step)
{
    decide_thread(chains, thread);
    if (thread->depth == 0)
        return;
    thread->depth--;
    const struct call *call =
        thread->depth < MAX_NESTING ? find(chains, thread->entered[thread->depth]) : NULL;
    if (call)
        tell(chains, step, TASK_SUSPENDED, innermost(chains, call));
}

/* Its caller goes on next, on this thread or another. */
static void on_returned(struct await_chains *chains, struct thread_state *thread,
                        const struct await_step *step)
{
    struct call *call = find(chains, step->id);
    if (!call)
        return;
    decide_thread(chains, thread);
    make_task(chains, call);
    const struct call *caller = find(chains, call->caller);
    tell(chains, step, caller ? TASK_SUSPENDED : TASK_COMPLETED, caller ? caller : call);
    map_remove(&chains->calls, call->id);
    free_call(call);
}

void await_chains_apply(struct await_chains *chains, const struct await_step *step)
{
    if (step->type == AWAIT_LOST ||
        chains->calls.count + chains->threads.count * 32 >= chains->most_calls)
        forget_all(chains, step);
    struct thread_state *thread = map_get_pointer(&chains->threads, step->tid);
    if (!thread) {
        thread = calloc(1, sizeof(*thread));
        if (!thread || map_put_pointer(&chains->threads, step->tid, thread)) {
            free(thread);
            return;
        }
    }
    static void (*const handlers[])(struct await_chains *, struct thread_state *,
                                    const struct await_step *) = {
        [AWAIT_CALLED] = on_called, [AWAIT_WAITS] = on_waits,       [AWAIT_ENTERED] = on_entered,
        [AWAIT_LEFT] = on_left,     [AWAIT_RETURNED] = on_returned,
    };
    if (step->type != AWAIT_LOST)
        handlers[step->type](chains, thread, step);
}
