#include "runtimes/go/threads.h"

#include "base/cleanup.h"
#include "runtimes/go/traceback.h"
#include "runtimes/host_walker.h"

/* What C's thread library has on a stack, above the end that Go knows. */
#define BEYOND_GO_STACK (16ull << 10)

bool go_is_left_to_copy(struct walker *walker)
{
    (void)walker;
    return false;
}

static struct go_walk *begin_walk(void **walker, struct runtime_file file,
                                  struct thread_reading *reading)
{
    struct go_walk *walk = host_walker_begin(walker, sizeof(*walk), RS_FRAME_go, reading);
    if (walk)
        walk->layout = go_layout(file);
    return walk;
}

static void walk_labels(struct go_walk *walk)
{
    for (size_t turn = 0; turn < GO_MAX_TURNS && !walk->walker.is_over; turn++)
        walk->walker.is_over = go_turn(walk);
    host_walker_finish(&walk->walker);
}

int go_read_labels(void **walker, struct runtime_file file, uint64_t labels,
                   struct thread_reading *reading)
{
    struct go_walk *walk = begin_walk(walker, file, reading);
    if (!walk)
        return -ENOMEM;
    go_begin_labels(walk, labels);
    walk_labels(walk);
    return 0;
}

/* Empty unless the stack of this `g` holds the stack pointer. */
static struct stack_range stack_of(struct go_walk *walk, uint64_t g, uint64_t sp)
{
    struct walker *walker = &walk->walker;
    if (!g || !walker_load(walker, g, RS_GO_STACK_END + 8) ||
        sp < walker_field(walker, RS_GO_STACK_START) || sp >= walker_field(walker, RS_GO_STACK_END))
        return (struct stack_range){0};
    return (struct stack_range){sp, walker_field(walker, RS_GO_STACK_END)};
}

static void find_stacks(struct go_walk *walk, struct thread_reading *reading)
{
    /* The recorded end of the thread's own stack is only a guess. */
    bool is_on_own = walk->running == walk->own;
    struct stack_range current =
        stack_of(walk, walk->running, walker_register(&walk->walker, RS_REG_SP));
    if (!is_on_own && current.sp)
        reading->current = current;
    uint64_t left = is_on_own ? walk->goroutine : walk->own;
    struct stack_range other =
        stack_of(walk, left, walker_word_at(&walk->walker, left + walk->layout.g_sp));
    if (other.sp && other.end < UINT64_MAX - BEYOND_GO_STACK)
        reading->other = (struct stack_range){other.sp, other.end + BEYOND_GO_STACK};
}

/* A goroutine that is preempted leaves its thread in runtime.morestack, to take up another. */
static bool is_growing(struct go_walk *walk, struct go_traceback *traceback,
                       const struct rs_thread *thread, struct go_frames *frames)
{
    const __u64 *registers = thread->registers.value;
    struct go_stack own = {(pid_t)thread->tid,
                           {.pc = registers[RS_REG_PC], .sp = registers[RS_REG_SP]},
                           UINT64_MAX,
                           true};
#ifdef RS_AARCH64
    own.from.lr = registers[RS_REG_LR];
#endif
    if (go_traceback_walk(traceback, own, frames) != RS_STOP_WHOLE)
        return false;
    for (size_t i = 0; i < frames->count; i++)
        if (rs_go_code_has(&walk->layout.schedule, frames->addresses[i]))
            return false;
    return rs_go_code_has(&walk->layout.morestack, frames->addresses[frames->count - 1]);
}

/* The native unwinding ends at runtime.morestack, so the goroutine's frames go before it. */
static void add_growing_stack(struct go_walk *walk, struct runtime_file file,
                              const struct rs_thread *thread)
{
    struct walker *walker = &walk->walker;
    CLEANUP(go_traceback_deinit) struct go_traceback traceback;
    go_traceback_init(&traceback, file);
    struct go_frames frames;
    if (!is_growing(walk, &traceback, thread, &frames))
        return;
    /* While a stack is being moved, the saved pointer may still be in the old one. */
    struct go_stack stack = {(pid_t)thread->tid, walk->saved, UINT64_MAX, false};
    walker->stop = go_traceback_walk(&traceback, stack, &frames);
    walker_open_group(walker);
    for (size_t i = 0; i < frames.count && walker_has_room(walker, 1); i++)
        walker_emit(walker,
                    RS_FRAME(RS_FRAME_go, 1, (frames.addresses[i] - file.bias) % RS_GO_LABELS));
    walker_close_group(walker, RS_ANCHOR_AT_ROOT);
}

int go_read_thread(void **reader, struct runtime_file file, struct thread_reading *reading)
{
    if (!((const struct go_facts *)file.finding->facts)->has_layout)
        return 0;
    struct go_walk *walk = begin_walk(reader, file, reading);
    if (!walk)
        return -ENOMEM;
    go_begin(walk);
    find_stacks(walk, reading);
    if (!runtime_file_is_usable(file))
        return 0;
    if (go_may_be_growing(walk) && walker_has_room(&walk->walker, 1))
        add_growing_stack(walk, file, reading->thread);
    walk_labels(walk);
    return 0;
}
