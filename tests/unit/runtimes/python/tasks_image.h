/* Adds asyncio and some tasks to the process of image.h, and lists them. One thread. */
#pragma once

#include "image.h"
#include "runtimes/parked.h"
#include "runtimes/python/objects.h"

#define TASK_COUNT 3
#define INTERPRETER_TASKS 512
#define THREAD_TASKS 224

static struct {
    uint64_t dict, set, weak_set, module, future, task, coroutine, future_iterator;
} types;

static struct {
    uint64_t objects[TASK_COUNT];
    uint64_t leaves[TASK_COUNT]; /* each one's innermost coroutine */
    uint64_t coroutine_offset;
    struct parked_list list;
    size_t chosen; /* the entry that is being named */
} tasks;

/* `values` may be NULL. */
static inline uint64_t make_keys(size_t count, const char *const *keys, const uint64_t *values)
{
    uint64_t table = played_allocate(48 + 24 * count);
    store_word(table + 8, MINOR <= 10 ? 8 : 1 << 16 | 3 << 8);
    store_word(table + (MINOR <= 10 ? 32 : 24), count);
    for (size_t i = 0; i < count; i++) {
        uint64_t entry = MINOR <= 10 ? table + 56 + 24 * i : table + 40 + 16 * i;
        store_word(entry, make_text(keys[i]));
        store_word(entry + 8, values ? values[i] : 0);
    }
    return table;
}

static inline uint64_t make_dict(const char *first, uint64_t value, const char *second,
                                 uint64_t second_value)
{
    uint64_t dict = make_object(types.dict, 32);
    store_word(dict + HEAD + 16,
               make_keys(2, (const char *[]){first, second}, (uint64_t[]){value, second_value}));
    return dict;
}

static inline uint64_t make_module(const char *name, uint64_t value)
{
    uint64_t module = make_object(types.module, 32);
    store_word(module + HEAD, make_dict("__doc__", 0, name, value));
    return module;
}

/* It has its attribute where an instance that was never asked for its dictionary does. */
static inline uint64_t make_weak_set(const uint64_t *objects, size_t count)
{
    uint64_t set = make_object(types.set, 32);
    uint64_t table = played_allocate(16ul * 8);
    store_word(set + HEAD + 16, 7);
    store_word(set + HEAD + 24, table);
    store_word(table, set);
    store_word(table + 8, -1ull);
    for (size_t i = 0; i < count; i++) {
        uint64_t reference = make_object(0, 8);
        store_word(reference + HEAD, objects[i]);
        store_word(table + 32 * (i + 1), reference);
    }
    uint64_t instance = make_object(types.weak_set, 32);
    if (MINOR <= 10) {
        store_word(instance + HEAD, make_dict("_remove", 0, "data", set));
        return instance;
    }
    uint64_t values = MINOR >= 13 ? instance + HEAD + 8 : played_allocate(16);
    store_word(values + 8, set);
    if (MINOR <= 12)
        store_word(instance - (MINOR == 11 ? 32 : 24), values - (MINOR == 12));
    return instance;
}

static inline uint64_t frame_of(uint64_t coroutine)
{
    return MINOR <= 10 ? word_at(coroutine + 16) : coroutine + HEAD + (MINOR == 11 ? 64 : 56);
}

static inline void set_running(uint64_t coroutine, bool is_running)
{
    uint64_t frame = frame_of(coroutine);
    if (MINOR <= 10)
        played_store(frame + LAYOUT.frame_instruction + 12, (uint64_t)is_running - (MINOR == 10),
                     1);
    else
        played_store(frame - 5, MINOR >= 15 ? 2 + 2ull * is_running : is_running - 1ull, 1);
}

/* It is suspended at its second instruction, which is on line 3. */
static inline uint64_t make_coroutine(const char *name, uint64_t awaited)
{
    uint64_t coroutine = make_object(types.coroutine, 200);
    uint64_t code = make_code(name, 1, make_lines(4, 1));
    if (MINOR <= 10)
        store_word(coroutine + 16, played_allocate(160));
    uint64_t frame = frame_of(coroutine);
    set_instruction(frame, code, 1);
    set_running(coroutine, false);
    if (MINOR <= 10) {
        store_word(code + 48, played_allocate(48));
        played_store(word_at(code + 48) + 32 + 4, 72, 1);
        store_word(frame + 64, frame + 128);
        store_word(frame + (MINOR == 9 ? 72 : 80), MINOR == 9 ? frame + 136 : 1);
        store_word(frame + 128, awaited);
        return coroutine;
    }
    if (MINOR <= 12)
        played_store(code + LAYOUT.code_size + 5, 3, 1);
    if (MINOR <= 13)
        played_store(frame + 64, 2, 4);
    else
        store_word(frame + 64, frame + (MINOR == 14 ? 88 : 96));
    store_word(frame + 80, awaited | (MINOR >= 14));
    return coroutine;
}

static inline void make_types(void)
{
    uint64_t future_size = HEAD + (MINOR <= 10 ? 136 : MINOR <= 12 ? 112 : 96);
    tasks.coroutine_offset = future_size + 8;
    types.dict = make_type("dict", 0, PYTHON_IS_DICT);
    types.set = make_type("set", 0, 0);
    types.module = make_type("module", 0, 0);
    types.weak_set = make_type("WeakSet", HEAD, MINOR >= 13 ? 20 : MINOR >= 11 ? 16 : 0);
    types.coroutine = make_type("coroutine", 0, 0);
    types.future_iterator = make_type("_asyncio.FutureIter", 0, 0);
    types.future = make_type("_asyncio.Future", future_size, 0);
    types.task = make_type("_asyncio.Task",
                           future_size + (MINOR <= 10   ? 40
                                          : MINOR <= 12 ? 48
                                          : MINOR == 13 ? 32
                                                        : 56),
                           0);
    store_word(types.task + HEAD + 240, types.future);
    store_word(types.module + HEAD + 272, HEAD);
    store_word(types.weak_set + HEAD + 272, MINOR <= 10 ? HEAD : 0);
    store_word(types.weak_set + HEAD +
                   (MINOR == 11   ? 856
                    : MINOR <= 14 ? 864
                                  : 872),
               make_keys(2, (const char *[]){"_remove", "data"}, NULL));
}

static inline uint64_t node_of(size_t task)
{
    return tasks.objects[task] + tasks.coroutine_offset + 24;
}

static inline void link_nodes(uint64_t node, uint64_t next)
{
    store_word(node, next);
    store_word(next + 8, node);
}

/* The thread has the first two tasks, and the interpreter the third. */
static inline uint64_t make_compiled_module(void)
{
    uint64_t module = make_module("Task", types.task);
    uint64_t state = played_allocate(32);
    uint64_t table = played_allocate(104);
    store_word(module + HEAD + (MINOR >= 15 ? 8 : 16), state);
    store_word(state + 8, make_weak_set(NULL, 0));
    store_word(state + 24, table);
    const uint64_t words[13] = {word_at(types.task + HEAD + 16),
                                [5] = tasks.coroutine_offset,
                                tasks.coroutine_offset + 24,
                                INTERPRETER_SIZE,
                                INTERPRETER_TASKS,
                                [12] = THREAD_TASKS};
    memcpy(played_at(table), words, sizeof(words));
    link_nodes(image.thread + THREAD_TASKS, node_of(0));
    link_nodes(node_of(0), node_of(1));
    link_nodes(node_of(1), image.thread + THREAD_TASKS);
    link_nodes(image.interpreter + INTERPRETER_TASKS, node_of(2));
    link_nodes(node_of(2), image.interpreter + INTERPRETER_TASKS);
    return module;
}

/* Task N is named "tN". It is in outerN, which awaits innerN, which awaits a future. */
static inline void build_tasks(struct version version)
{
    begin_image(version);
    image.thread = add_thread(image.interpreter, OWN_THREAD, make_idle_top());
    make_types();
    for (size_t i = 0; i < TASK_COUNT; i++) {
        char digit = (char)('0' + i);
        uint64_t task = tasks.objects[i] = make_object(types.task, 200);
        tasks.leaves[i] = make_coroutine((char[]){'i', 'n', 'n', 'e', 'r', digit, 0},
                                         make_object(types.future_iterator, 8));
        store_word(task + tasks.coroutine_offset - 8, make_object(types.future, 160));
        store_word(task + tasks.coroutine_offset,
                   make_coroutine((char[]){'o', 'u', 't', 'e', 'r', digit, 0}, tasks.leaves[i]));
        store_word(task + tasks.coroutine_offset + 8, make_text((char[]){'t', digit, 0}));
    }
    uint64_t module = make_module(MINOR <= 11 ? "_all_tasks" : "_scheduled_tasks",
                                  make_weak_set(tasks.objects, MINOR <= 13 ? TASK_COUNT : 0));
    store_word(
        image.interpreter + image.facts.interpreter_modules,
        make_dict("_asyncio", MINOR >= 14 ? make_compiled_module() : 0, "asyncio.tasks", module));
}

/* Replaces tasks.list. */
static inline void list_tasks(uint64_t deadline)
{
    parked_deinit(&tasks.list);
    parked_init(&tasks.list, &(struct rs_thread){0}, 1 << 20, deadline);
    played_memory.reads = 0;
    struct runtime_finding finding = {.facts = &image.facts};
    python_runtime.list_parked((struct runtime_file){.finding = &finding}, &tasks.list);
}

static inline int read_chosen_task(void **reader, struct runtime_file file,
                                   struct thread_reading *reading)
{
    (void)reader, (void)file;
    const struct rs_stack_event *event =
        parked_stack(&tasks.list, tasks.list.entries.items[tasks.chosen].stack);
    buffer_put(&reading->words, event + 1, event->user_words * sizeof(uint64_t));
    buffer_put(&reading->notes, tasks.list.notes.data, tasks.list.notes.size);
    reading->stop = event->stop;
    return 0;
}

static inline struct played_stack name_task(size_t entry)
{
    struct runtime runtime = python_runtime;
    runtime.read_thread = read_chosen_task;
    tasks.chosen = entry;
    return played_walk(&runtime, &image.facts, &(struct rs_thread){0});
}
