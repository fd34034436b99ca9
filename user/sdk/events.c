/*
 * What the hooks do while a recorder listens. Each one reads the clock once, encodes its events
 * into the thread's ring, and publishes them with one store, so an event is whole or absent.
 *
 * A resume says all that there is to know about its task. So any other hook can repair what a
 * recorder has missed, by writing a resume first if its task is not the one resumed last.
 */
#include <string.h>
#include <time.h>

#include "ringside/async.h"
#include "sdk/region.h"

#define INLINE static inline __attribute__((always_inline))
#define ID_BLOCK 1024
/* A ring that stays full for this long has no reader. */
#define PATIENCE_NS 2000000000ull
#define HOOKS_BETWEEN_LOOKS 256
#define ALL_FRAMES UINT32_MAX

/* The events of one hook. */
struct draft {
    struct writer *writer;
    uint8_t *at;
    uint8_t *event; /* where the one in hand starts */
    uint64_t time;
};

static SDK_THREAD_LOCAL const struct ringside_label *thread_labels;
static SDK_THREAD_LOCAL size_t thread_label_count;
/* A forked child goes on from its parent's, so the tasks that it inherits keep theirs. */
static uint64_t ids_taken;

INLINE uint64_t read_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

INLINE uint32_t read_control(void)
{
    return __atomic_load_n(__atomic_load_n(&ringside_control_, __ATOMIC_RELAXED), __ATOMIC_RELAXED);
}

INLINE uint64_t new_id(struct writer *writer)
{
    if (writer->next_id % ID_BLOCK == 0)
        writer->next_id = __atomic_fetch_add(&ids_taken, ID_BLOCK, __ATOMIC_RELAXED) + 1;
    return writer->next_id++;
}

INLINE void put_number(struct draft *draft, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *draft->at++ = (uint8_t)(value | 0x80);
    *draft->at++ = (uint8_t)value;
}

INLINE void put_change(struct draft *draft, uint64_t *last, uint64_t value)
{
    int64_t change = (int64_t)(value - *last);
    *last = value;
    for (; change < -0x40 || change >= 0x40; change >>= 7)
        *draft->at++ = (uint8_t)(change | 0x80);
    *draft->at++ = (uint8_t)(change & 0x7f);
}

INLINE void open_event(struct draft *draft, enum rs_async_event id)
{
    uint64_t delta = draft->time - draft->writer->time;
    draft->writer->time = draft->time;
    draft->event = draft->at;
    draft->event[0] = (uint8_t)id;
    draft->at += 2;
    put_number(draft, delta);
}

INLINE void close_event(struct draft *draft)
{
    size_t size = (size_t)(draft->at - draft->event) - 2;
    draft->event[1] = (uint8_t)size;
    if (size >= 0x80) {
        memmove(draft->event + 3, draft->event + 2, size);
        draft->event[1] = (uint8_t)(size | 0x80);
        draft->event[2] = (uint8_t)(size >> 7);
        draft->at++;
    }
    draft->writer->events++;
}

INLINE struct draft start_draft(struct writer *writer)
{
    uint64_t time = writer->cycles ? rs_async_cycles() : read_clock();
    return (struct draft){.writer = writer,
                          .at = writer->ring + writer->position % RS_ASYNC_RING_SIZE,
                          .time = time > writer->time ? time : writer->time};
}

INLINE void publish(const struct draft *draft)
{
    struct writer *writer = draft->writer;
    writer->position +=
        (uint32_t)(draft->at - writer->ring) - writer->position % RS_ASYNC_RING_SIZE;
    __atomic_store_n(&writer->slot->written, (uint64_t)writer->events << 32 | writer->position,
                     __ATOMIC_RELEASE);
}

static uint8_t *copy_text(uint8_t *at, const char *text, size_t size, char forbidden)
{
    for (size_t i = 0; i < size; i++)
        *at++ = (uint8_t)(text[i] == '\n' || text[i] == forbidden ? '_' : text[i]);
    return at;
}

static uint8_t *copy_labels(uint8_t *at, const struct ringside_label *labels, size_t count)
{
    const uint8_t *start = at;
    for (size_t i = 0; i < count; i++) {
        if (!labels[i].key || !labels[i].value)
            continue;
        size_t key = strnlen(labels[i].key, RS_ASYNC_MAX_LABELS);
        size_t value = strnlen(labels[i].value, RS_ASYNC_MAX_LABELS);
        if (key == 0 || (size_t)(at - start) + key + value + 2 > RS_ASYNC_MAX_LABELS)
            continue;
        if (at > start)
            *at++ = '\n';
        at = copy_text(at, labels[i].key, key, '=');
        *at++ = '=';
        at = copy_text(at, labels[i].value, value, '\n');
    }
    return at;
}

INLINE void put_labels(struct draft *draft, const struct ringside_label *labels, size_t count)
{
    if (count && draft->writer->control & RS_ASYNC_LABELS)
        draft->at = copy_labels(draft->at, labels, count);
}

static void put_thread_labels(struct draft *draft)
{
    open_event(draft, RS_ASYNC_THREAD_LABELS);
    put_labels(draft, thread_labels, thread_label_count);
    close_event(draft);
}

static void write_reset(struct writer *writer, uint32_t control)
{
    writer->control = control;
    writer->cycles = control & RS_ASYNC_CYCLES;
    writer->overflowed_at = 0;
    writer->run = writer->time = writer->task = writer->dispatch = 0;
    writer->depth = writer->trusted = 0;
    struct draft draft = start_draft(writer);
    open_event(&draft, RS_ASYNC_RESET);
    put_number(&draft, writer->cycles);
    close_event(&draft);
    if (thread_label_count)
        put_thread_labels(&draft);
    publish(&draft);
}

/* The first loss is marked in the ring, which always has room left for that. */
static void lose_hook(struct writer *writer, uint32_t control)
{
    if (!writer->overflowed_at) {
        struct draft draft = start_draft(writer);
        open_event(&draft, RS_ASYNC_OVERFLOW);
        close_event(&draft);
        publish(&draft);
        writer->overflowed_at = read_clock();
        writer->control = 0;
    }
    uint64_t lost = __atomic_load_n(&writer->slot->lost, __ATOMIC_RELAXED) + 1;
    __atomic_store_n(&writer->slot->lost, lost, __ATOMIC_RELAXED);
    if (lost % HOOKS_BETWEEN_LOOKS == 0 && read_clock() - writer->overflowed_at > PATIENCE_NS)
        ringside_give_up_(control);
}

/* Moves the limit on, and to the ring's start if need be. Returns false if the ring is full. */
static bool make_room(struct writer *writer)
{
    /* For a reset, a hook, and then an overflow. */
    const uint32_t margin = 2 * RS_ASYNC_MAX_WRITE;
    uint32_t unread = writer->position - __atomic_load_n(&writer->slot->read, __ATOMIC_ACQUIRE);
    uint32_t room = unread < RS_ASYNC_RING_SIZE ? RS_ASYNC_RING_SIZE - unread : 0;
    uint32_t to_end = RS_ASYNC_RING_SIZE - writer->position % RS_ASYNC_RING_SIZE;
    if (room <= 2 * margin)
        return false;
    if (to_end <= margin) {
        writer->ring[RS_ASYNC_RING_SIZE - to_end] = RS_ASYNC_WRAP;
        writer->position += to_end;
        room -= to_end;
        to_end = RS_ASYNC_RING_SIZE;
    }
    writer->limit = writer->position + (room < to_end ? room : to_end) - margin;
    return true;
}

static __attribute__((noinline)) struct writer *prepare(void)
{
    struct writer *writer = ringside_writer_ ? ringside_writer_ : ringside_claim_();
    uint32_t control = writer ? read_control() : 0;
    if (!(control & RS_ASYNC_TASKS))
        return NULL;
    if (!make_room(writer)) {
        lose_hook(writer, control);
        return NULL;
    }
    if (control != writer->control)
        write_reset(writer, control);
    return writer;
}

/* NULL if this hook is to write nothing. */
INLINE struct writer *ready_writer(void)
{
    struct writer *writer = ringside_writer_;
    bool ready = writer && writer->control && writer->control == read_control() &&
                 (int32_t)(writer->limit - writer->position) > 0;
    return __builtin_expect(ready, 1) ? writer : prepare();
}

/* Of a running task's stack, only the top `changed` frames can differ from what was written. */
INLINE void put_stack(struct draft *draft, const struct ringside_frame *top, uint32_t changed)
{
    struct writer *writer = draft->writer;
    uint32_t depth = top ? top->depth : 0;
    uint32_t count = depth < RS_ASYNC_MAX_DEPTH ? depth : RS_ASYNC_MAX_DEPTH;
    uint32_t same = depth > changed ? depth - changed : 0;
    same = same < writer->trusted ? same : writer->trusted;
    uint32_t kept = count < writer->depth ? count : writer->depth;
    uint32_t level = depth;
    for (const struct ringside_frame *frame = top; frame && level > same; frame = frame->caller) {
        if (--level >= RS_ASYNC_MAX_DEPTH)
            continue;
        struct site *site = &writer->levels[level];
        if (level < writer->depth && site->function == frame->function &&
            site->file == frame->file && site->line == frame->line)
            continue;
        *site = (struct site){frame->function, frame->file, frame->line,
                              site_id(frame->function, frame->file, frame->line)};
        kept = level < kept ? level : kept;
    }
    writer->depth = writer->trusted = count;
    put_number(draft, kept);
    put_number(draft, depth);
    for (level = kept; level < count; level++)
        put_number(draft, writer->levels[level].id);
}

INLINE void put_task(struct draft *draft, struct ringside_task *task)
{
    if (!task->id)
        task->id = new_id(draft->writer);
    put_change(draft, &draft->writer->task, task->id);
    put_number(draft, site_id(task->kind, NULL, 0));
}

INLINE void put_dispatch(struct draft *draft, const struct ringside_task *task,
                         const struct ringside_frame *top)
{
    const void *dispatch = top && top->dispatch ? top->dispatch : task->dispatch;
    put_change(draft, &draft->writer->dispatch, (uintptr_t)dispatch);
}

INLINE void put_resume(struct draft *draft, struct ringside_task *task,
                       const struct ringside_frame *top)
{
    task->run = draft->writer->run = new_id(draft->writer);
    open_event(draft, RS_ASYNC_RESUME);
    put_task(draft, task);
    put_dispatch(draft, task, NULL);
    put_dispatch(draft, task, top);
    put_stack(draft, top, ALL_FRAMES);
    put_labels(draft, task->labels, task->label_count);
    close_event(draft);
}

INLINE bool is_resumed_last(const struct writer *writer, const struct ringside_task *task)
{
    return writer->run && writer->run == task->run;
}

void ringside_create_(struct ringside_task *task, const struct ringside_frame *top)
{
    struct writer *writer = ready_writer();
    if (!writer)
        return;
    struct draft draft = start_draft(writer);
    open_event(&draft, RS_ASYNC_CREATE);
    put_task(&draft, task);
    put_stack(&draft, top, ALL_FRAMES);
    writer->trusted = 0;
    close_event(&draft);
    publish(&draft);
}

void ringside_resume_(struct ringside_task *task, const struct ringside_frame *top)
{
    struct writer *writer = ready_writer();
    if (!writer) {
        task->run = 0;
        return;
    }
    struct draft draft = start_draft(writer);
    put_resume(&draft, task, top);
    publish(&draft);
}

void ringside_suspend_(struct ringside_task *task, const struct ringside_frame *top)
{
    struct writer *writer = ready_writer();
    if (!writer)
        return;
    struct draft draft = start_draft(writer);
    if (__builtin_expect(!is_resumed_last(writer, task), 0))
        put_resume(&draft, task, top);
    writer->run = 0;
    open_event(&draft, RS_ASYNC_SUSPEND);
    put_stack(&draft, top, ALL_FRAMES);
    close_event(&draft);
    publish(&draft);
}

void ringside_complete_(struct ringside_task *task, enum ringside_outcome outcome)
{
    struct writer *writer = ready_writer();
    if (!writer)
        return;
    struct draft draft = start_draft(writer);
    if (is_resumed_last(writer, task))
        writer->run = 0;
    open_event(&draft, RS_ASYNC_COMPLETE);
    put_task(&draft, task);
    put_number(&draft, outcome);
    close_event(&draft);
    publish(&draft);
}

static void change_stack(struct ringside_task *task, const struct ringside_frame *top,
                         enum rs_async_event id)
{
    struct writer *writer = ready_writer();
    if (!writer || (!(writer->control & RS_ASYNC_FUNCTIONS) && is_resumed_last(writer, task)))
        return;
    struct draft draft = start_draft(writer);
    if (__builtin_expect(!is_resumed_last(writer, task), 0))
        put_resume(&draft, task, top);
    open_event(&draft, id);
    put_dispatch(&draft, task, top);
    /* The caller's await point may be new too. */
    put_stack(&draft, top, 2);
    close_event(&draft);
    publish(&draft);
}

void ringside_enter_(struct ringside_task *task, const struct ringside_frame *top)
{
    change_stack(task, top, RS_ASYNC_ENTER);
}

void ringside_continue_(struct ringside_task *task, const struct ringside_frame *top)
{
    change_stack(task, top, RS_ASYNC_CONTINUE);
}

void ringside_leave_(struct ringside_task *task, const struct ringside_frame *top)
{
    change_stack(task, top, RS_ASYNC_LEAVE);
}

void ringside_unwind_(struct ringside_task *task, const struct ringside_frame *top)
{
    change_stack(task, top, RS_ASYNC_UNWIND);
}

void ringside_label_(struct ringside_task *task)
{
    struct writer *writer = ready_writer();
    if (!writer || !(writer->control & RS_ASYNC_LABELS))
        return;
    struct draft draft = start_draft(writer);
    open_event(&draft, RS_ASYNC_TASK_LABELS);
    put_task(&draft, task);
    put_labels(&draft, task->labels, task->label_count);
    close_event(&draft);
    publish(&draft);
}

void ringside_thread_label(const struct ringside_label *labels, size_t count)
{
    thread_labels = labels;
    thread_label_count = count;
    struct writer *writer = ringside_enabled() ? ready_writer() : NULL;
    if (!writer)
        return;
    struct draft draft = start_draft(writer);
    put_thread_labels(&draft);
    publish(&draft);
}
