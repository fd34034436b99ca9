/*
 * libringside: tells `ringside record --async` which task a thread runs, and who awaits it.
 *
 * A runtime keeps a ringside_task for each task and a ringside_frame for each async function in it,
 * and calls a hook at each change. The library keeps no pointer to either, so they may be moved or
 * freed between hooks.
 *
 *     ringside_frame_init(&top, NULL, "serve");
 *     ringside_task_create(&task, "serve", &top);
 *     ...
 *     ringside_task_resume(&task, &top, RINGSIDE_DISPATCH);
 *     run(...);
 *     ringside_frame_await(&top, __FILE__, __LINE__);
 *     ringside_task_suspend(&task, &top);       before another thread can resume it
 *     ...
 *     ringside_task_complete(&task, RINGSIDE_DONE);
 *
 * Hooks never block, abort or change errno. Any thread may call them, one at a time for each task,
 * but no signal handler may. Names and files are known by their address, so they must stay as they
 * are while the process lives: use literals. Each hook is also exported, for other languages.
 */
#ifndef RINGSIDE_ASYNC_H
#define RINGSIDE_ASYNC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RINGSIDE_API __attribute__((visibility("default")))
#ifndef RINGSIDE_HOOK
#define RINGSIDE_HOOK static inline
#endif

/*
 * Says where the logical stack goes in a sample: in place of the function that evaluates this. That
 * function must stay on the thread's stack while the task runs. With NULL instead, the logical
 * stack goes before the thread's whole stack.
 */
#define RINGSIDE_DISPATCH __builtin_return_address(0)

/* The members of these two are private. */
struct ringside_frame {
    const struct ringside_frame *caller;
    const char *function;
    const char *file;
    uint32_t line;
    uint32_t depth;
    const void *dispatch;
};

struct ringside_task {
    const char *kind;
    const void *dispatch;
    const struct ringside_label *labels;
    size_t label_count;
    uint64_t id;
    uint64_t run;
};

struct ringside_label {
    const char *key;
    const char *value;
};

enum ringside_outcome {
    RINGSIDE_DONE,
    RINGSIDE_FAILED,
    RINGSIDE_CANCELLED,
};

/* For the hooks below alone. */
RINGSIDE_API extern const uint32_t *ringside_control_;
RINGSIDE_API void ringside_create_(struct ringside_task *task, const struct ringside_frame *top);
RINGSIDE_API void ringside_resume_(struct ringside_task *task, const struct ringside_frame *top);
RINGSIDE_API void ringside_suspend_(struct ringside_task *task, const struct ringside_frame *top);
RINGSIDE_API void ringside_complete_(struct ringside_task *task, enum ringside_outcome outcome);
RINGSIDE_API void ringside_enter_(struct ringside_task *task, const struct ringside_frame *top);
RINGSIDE_API void ringside_continue_(struct ringside_task *task, const struct ringside_frame *top);
RINGSIDE_API void ringside_leave_(struct ringside_task *task, const struct ringside_frame *top);
RINGSIDE_API void ringside_unwind_(struct ringside_task *task, const struct ringside_frame *top);
RINGSIDE_API void ringside_label_(struct ringside_task *task);

/* Whether a recorder may be listening. Hooks must be called either way, for one that comes late. */
RINGSIDE_HOOK int ringside_enabled(void)
{
    const uint32_t *control = __atomic_load_n(&ringside_control_, __ATOMIC_ACQUIRE);
    return (int)(__atomic_load_n(control, __ATOMIC_RELAXED) & 1);
}

/* `caller` is the function that awaits this one, or NULL. It must stay in place while this does. */
RINGSIDE_HOOK void ringside_frame_init(struct ringside_frame *frame,
                                       const struct ringside_frame *caller, const char *function)
{
    frame->caller = caller;
    frame->function = function;
    frame->file = NULL;
    frame->line = 0;
    frame->depth = caller ? caller->depth + 1 : 1;
    frame->dispatch = NULL;
}

/* Sets the function's await point, which goes out with the next hook. */
RINGSIDE_HOOK void ringside_frame_await(struct ringside_frame *frame, const char *file,
                                        uint32_t line)
{
    frame->file = file;
    frame->line = line;
}

/* The task waits in `top` until it is resumed. Its parent is the task that runs on this thread. */
RINGSIDE_HOOK void ringside_task_create(struct ringside_task *task, const char *kind,
                                        const struct ringside_frame *top)
{
    task->kind = kind;
    task->dispatch = NULL;
    task->labels = NULL;
    task->label_count = 0;
    task->id = 0;
    task->run = 0;
    if (ringside_enabled())
        ringside_create_(task, top);
}

/* This thread runs the task from now. One task may be resumed while another runs. */
RINGSIDE_HOOK void ringside_task_resume(struct ringside_task *task, struct ringside_frame *top,
                                        const void *dispatch)
{
    task->dispatch = dispatch;
    top->dispatch = dispatch;
    if (ringside_enabled())
        ringside_resume_(task, top);
}

RINGSIDE_HOOK void ringside_task_suspend(struct ringside_task *task,
                                         const struct ringside_frame *top)
{
    if (ringside_enabled())
        ringside_suspend_(task, top);
}

/* For a task that runs on this thread, or one that waits. */
RINGSIDE_HOOK void ringside_task_complete(struct ringside_task *task, enum ringside_outcome outcome)
{
    if (ringside_enabled())
        ringside_complete_(task, outcome);
}

/* The running task's top function has called this one. */
RINGSIDE_HOOK void ringside_frame_enter(struct ringside_task *task, struct ringside_frame *frame,
                                        const void *dispatch)
{
    frame->dispatch = dispatch;
    if (ringside_enabled())
        ringside_enter_(task, frame);
}

/* A function goes on, and is the top one. Its caller is on the running task's stack. */
RINGSIDE_HOOK void ringside_frame_resume(struct ringside_task *task, struct ringside_frame *frame,
                                         const void *dispatch)
{
    frame->dispatch = dispatch;
    if (ringside_enabled())
        ringside_continue_(task, frame);
}

/* A function has completed, so its caller is the top one. */
RINGSIDE_HOOK void ringside_frame_leave(struct ringside_task *task,
                                        const struct ringside_frame *frame)
{
    if (ringside_enabled())
        ringside_leave_(task, frame->caller);
}

/* An exception has ended this function and all those that it awaited. */
RINGSIDE_HOOK void ringside_frame_unwind(struct ringside_task *task,
                                         const struct ringside_frame *frame)
{
    if (ringside_enabled())
        ringside_unwind_(task, frame->caller);
}

/*
 * Replaces the task's labels. The array and its texts are borrowed until the next such call or the
 * task's end. Labels past 512 bytes in all are left out.
 */
RINGSIDE_HOOK void ringside_task_label(struct ringside_task *task,
                                       const struct ringside_label *labels, size_t count)
{
    task->labels = labels;
    task->label_count = count;
    if (ringside_enabled())
        ringside_label_(task);
}

/* The same for the calling thread. A task's label hides its thread's of the same key. */
RINGSIDE_API void ringside_thread_label(const struct ringside_label *labels, size_t count);

/* For a language with no RINGSIDE_DISPATCH: calls `run` with the value that it has there. */
RINGSIDE_API void ringside_call(void (*run)(void *argument, const void *dispatch), void *argument);

#ifdef __cplusplus
}
#endif

#endif
