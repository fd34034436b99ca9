#include "runtimes/python/tasks.h"

#include "abi/runtimes/python/walk.h"
#include "base/cleanup.h"
#include "runtimes/python/awaits.h"
#include "runtimes/python/task_lists.h"

#define KIND "asyncio task"
#define MAX_READINGS 6

struct listing {
    struct python_memory memory;
    struct python_tasks tasks;
    struct parked_list *list;
    void *walker_state;
    struct python_walk *walk;
    struct python_awaits awaits;
    /* The task in hand. */
    struct buffer name;
    struct buffer state;
    struct buffer earlier; /* its words at the last reading */
};

/* The objects that a task refers to. Zeroed if it is finished, or no task. */
struct task {
    uint64_t coroutine;
    uint64_t name;
    uint64_t waiter; /* the future that it waits for */
};

/*
 * An _asyncio.Task has its waiter, its coroutine and its name in a row. Some patch releases have
 * added fields before those, but none after them.
 */
static uint64_t coroutine_offset(const struct listing *listing, const struct python_type *task)
{
    uint8_t minor = listing->memory.shapes.minor;
    if (minor >= 14)
        return listing->tasks.coroutine_offset;
    return task->size - (minor <= 10 ? 32 : minor <= 12 ? 40 : 24);
}

static bool is_pending(struct listing *listing, uint64_t future)
{
    struct python_memory *memory = &listing->memory;
    const struct python_type *type = python_type_of(memory, future);
    const struct python_type *compiled = python_find_base(memory, type, "_asyncio.Future");
    if (!compiled) {
        /* The class has the first state. */
        uint64_t state = python_attribute(memory, future, "_state");
        return !python_text_is(memory, state, "FINISHED") &&
               !python_text_is(memory, state, "CANCELLED");
    }
    uint8_t minor = memory->shapes.minor;
    uint64_t state_from_end = minor <= 10 ? 64 : minor <= 12 ? 40 : 8;
    return python_number(memory, future + compiled->size - state_from_end, 4) == 0;
}

static struct task read_task(struct listing *listing, uint64_t object)
{
    struct python_memory *memory = &listing->memory;
    const struct python_type *type = python_type_of(memory, object);
    const struct python_type *compiled = python_find_base(memory, type, "_asyncio.Task");
    if (!is_pending(listing, object))
        return (struct task){0};
    if (!compiled)
        return (struct task){python_attribute(memory, object, "_coro"),
                             python_attribute(memory, object, "_name"),
                             python_attribute(memory, object, "_fut_waiter")};
    uint64_t coroutine = object + coroutine_offset(listing, compiled);
    return (struct task){python_word(memory, coroutine), python_word(memory, coroutine + 8),
                         python_word(memory, coroutine - 8)};
}

/* From 3.12, a task that was given no name has only its number, until the name is asked for. */
static void put_name(struct python_memory *memory, uint64_t name, struct buffer *out)
{
    enum {
        DIGIT_BITS = 30
    };
    python_read_text(memory, name, out);
    if (memory->shapes.minor < 12 || !(python_type_of(memory, name)->flags & PYTHON_IS_INT))
        return;
    uint64_t body = name + memory->shapes.head;
    uint64_t digits = python_word(memory, body) >> 3;
    uint64_t number = python_number(memory, body + 8, 4);
    if (digits == 2)
        number += python_number(memory, body + 12, 4) << DIGIT_BITS;
    if (digits == 1 || digits == 2)
        buffer_printf(out, "Task-%llu", (unsigned long long)number);
}

static void put_state(struct listing *listing, struct task task, struct buffer *out)
{
    const char *type = python_type_of(&listing->memory, task.waiter)->name;
    if (listing->awaits.progress == PYTHON_NOT_STARTED)
        buffer_put_text(out, "not started");
    else if (!*type || strcmp(type, "NoneType") == 0 || !is_pending(listing, task.waiter))
        buffer_put_text(out, "ready");
    else
        buffer_printf(out, "await %s", strrchr(type, '.') ? strrchr(type, '.') + 1 : type);
}

static bool add_frame(struct python_walk *walk, uint64_t frame)
{
    struct walker *walker = &walk->walker;
    const struct rs_python *python = &walk->layout;
    /* No note has this id, so the frame has no name. */
    if (!frame) {
        walker_emit(walker, RS_FRAME(RS_FRAME_python, 1, 0));
        return true;
    }
    if (!walker_load(walker, frame, python_frame_size(python)) ||
        !python_load_code(walker, python, &walk->code))
        return false;
    bool needs_note = python_emit(walker, python, &walk->code);
    while (needs_note || walk->code.lines_left) {
        python_describe(walk);
        needs_note = false;
    }
    return true;
}

/* Replaces the reading's words. Returns false if something could not be read. */
static bool add_frames(struct listing *listing, struct thread_reading *reading)
{
    struct walker *walker = &listing->walk->walker;
    const struct python_awaits *awaits = &listing->awaits;
    reading->words.size = walker->count = 0;
    walker->stop = awaits->is_cut ? RS_STOP_TOO_DEEP : RS_STOP_WHOLE;
    python_code_begin(&listing->walk->code);
    for (size_t i = awaits->is_cut ? 0 : awaits->count; i-- > 0 && walker_has_room(walker, 2);)
        if (!add_frame(listing->walk, awaits->frames[i]))
            return false;
    reading->stop = walker->stop;
    return true;
}

static bool has_same_bytes(const struct buffer *a, const struct buffer *b)
{
    return a->size == b->size && (a->size == 0 || memcmp(a->data, b->data, a->size) == 0);
}

/* Reads it until two readings in a row agree. Returns false if it is not a parked task. */
static bool read_parked(struct listing *listing, uint64_t object, struct thread_reading *reading)
{
    struct python_memory *memory = &listing->memory;
    struct task earlier = {0};
    for (int i = 0; i < MAX_READINGS; i++) {
        size_t failures = memory->failures;
        struct task task = read_task(listing, object);
        python_follow_awaits(memory, &listing->walk->layout, task.coroutine, &listing->awaits);
        enum python_progress progress = listing->awaits.progress;
        bool is_parked =
            task.coroutine && progress != PYTHON_RUNNING && progress != PYTHON_FINISHED;
        if (!is_parked && failures == memory->failures)
            return false;
        listing->name.size = listing->state.size = 0;
        put_name(memory, task.name, &listing->name);
        put_state(listing, task, &listing->state);
        bool is_read = progress != PYTHON_CHANGING && failures == memory->failures &&
                       add_frames(listing, reading);
        if (is_read && memcmp(&task, &earlier, sizeof(task)) == 0 &&
            has_same_bytes(&reading->words, &listing->earlier))
            return true;
        earlier = is_read ? task : (struct task){0};
        listing->earlier.size = 0;
        buffer_put(&listing->earlier, reading->words.data, reading->words.size);
    }
    reading->words.size = listing->state.size = 0;
    reading->stop = RS_STOP_NOT_CAPTURED;
    buffer_put_text(&listing->state, "changing");
    /* What was freed after the list was read may be anything by now. */
    return python_find_base(memory, python_type_of(memory, object), "_asyncio.Task") ||
           python_attribute(memory, object, "_coro");
}

static int compare_addresses(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

/* `reading` keeps the notes of an object that is passed over, since they are sent only once. */
static void add_tasks(struct listing *listing, struct thread_reading *reading)
{
    __auto_type addresses = &listing->tasks.objects.addresses;
    /* A task that moves to another list meanwhile may have been found twice. */
    array_sort(addresses, compare_addresses);
    for (size_t i = 0; i < addresses->count && parked_has_time(listing->list); i++) {
        uint64_t object = addresses->items[i];
        if ((i && object == addresses->items[i - 1]) || !read_parked(listing, object, reading))
            continue;
        struct parked_task task = {KIND, object, buffer_text(&listing->name),
                                   buffer_text(&listing->state)};
        if (!parked_add(listing->list, task))
            return;
        reading = parked_begin(listing->list);
    }
}

static void destroy_listing(struct listing **pointer)
{
    struct listing *listing = *pointer;
    if (!listing)
        return;
    python_memory_deinit(&listing->memory);
    python_objects_deinit(&listing->tasks.objects);
    host_walker_close(listing->walker_state);
    buffer_deinit(&listing->name);
    buffer_deinit(&listing->state);
    buffer_deinit(&listing->earlier);
    free(listing);
}

void python_list_tasks(struct runtime_file file, struct parked_list *list)
{
    struct thread_reading *reading = parked_begin(list);
    CLEANUP(destroy_listing) struct listing *listing = calloc(1, sizeof(*listing));
    if (listing)
        listing->walk = host_walker_begin(&listing->walker_state, sizeof(*listing->walk),
                                          RS_FRAME_python, reading);
    if (!listing || !listing->walk) {
        parked_cut(list, "memory ran out");
        return;
    }
    struct python_walk *walk = listing->walk;
    walk->layout = python_layout(file);
    listing->list = list;
    listing->memory =
        (struct python_memory){.tid = (pid_t)list->thread.tid, .shapes = walk->layout.shapes};
    python_find_tasks(&listing->memory, file.finding->facts,
                      walker_variable_address(&walk->walker, walk->layout.runtime), list,
                      &listing->tasks);
    if (listing->memory.failures)
        parked_cut(list, "asyncio's own list could not be read");
    add_tasks(listing, reading);
    host_walker_finish(&walk->walker);
}
