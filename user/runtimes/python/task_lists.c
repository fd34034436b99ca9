/*
 * Up to 3.13, all tasks are in a weak set of the module asyncio.tasks. From 3.14 that has only the
 * tasks of its own class, and those of _asyncio.Task are in a linked list of their thread, or of
 * their interpreter once the thread has ended.
 */
#include "runtimes/python/task_lists.h"

#include "base/cleanup.h"

#define MAX_INTERPRETERS 4096
#define MAX_THREADS 65536
#define MAX_STATE_WORDS 64
#define STEPS_BETWEEN_CLOCKS 1024

/* The words of _AsyncioDebug. */
enum {
    TASK_SIZE,
    TASK_COROUTINE = 5,
    TASK_NODE,
    INTERPRETER_SIZE,
    INTERPRETER_TASKS,
    THREAD_TASKS = 12,
};

struct search {
    struct python_memory *memory;
    const struct python_facts *facts;
    struct parked_list *list;
    struct python_tasks *tasks;
};

/* What the state of the module _asyncio points to; or 0. */
struct module_state {
    uint64_t offsets;
    uint64_t other_tasks; /* a weak set of the tasks that other libraries have registered */
};

/*
 * The layout of the state is published nowhere. The table of offsets is known by the sizes that it
 * gives for a task and for an interpreter, and the set by its class.
 */
static struct module_state read_state(const struct search *search, uint64_t module)
{
    enum {
        TYPE_SIZE = 16
    };
    struct python_memory *memory = search->memory;
    uint64_t head = memory->shapes.head;
    uint64_t task_size =
        python_word(memory, python_attribute(memory, module, "Task") + head + TYPE_SIZE);
    uint64_t state = python_word(memory, module + head + (memory->shapes.minor >= 15 ? 8 : 16));
    struct module_state found = {0};
    for (uint64_t i = 0; task_size && !found.offsets && i < MAX_STATE_WORDS; i++) {
        uint64_t word = python_word(memory, state + 8 * i);
        /* Not every word is a pointer. */
        size_t failures = memory->failures;
        if (python_word(memory, word + 8ull * TASK_SIZE) == task_size &&
            python_word(memory, word + 8ull * INTERPRETER_SIZE) == search->facts->interpreter_size)
            found.offsets = word;
        else if (strcmp(python_type_of(memory, word)->name, "WeakSet") == 0)
            found.other_tasks = word;
        memory->failures = failures;
    }
    return found;
}

/*
 * The list is circular, and a node has the next node and then the previous one. A node that does
 * not point back has been unlinked meanwhile, or the one before it has: that is then read again.
 */
static void read_list(const struct search *search, uint64_t head, uint64_t node_offset)
{
    struct python_memory *memory = search->memory;
    __auto_type found = &search->tasks->objects.addresses;
    size_t before = found->count;
    for (size_t step = 1; step <= 2ul * PYTHON_MAX_ITEMS && found->count < PYTHON_MAX_ITEMS;
         step++) {
        if (step % STEPS_BETWEEN_CLOCKS == 0 && !parked_has_time(search->list))
            return;
        uint64_t last = found->count > before ? found->items[found->count - 1] + node_offset : head;
        uint64_t next = python_word(memory, last);
        /* A thread's list is zeroed before its first use, and after its last. */
        if (last == head && (next == 0 || next == head))
            return;
        if (!next || python_word(memory, next + 8) != last)
            found->count -= found->count > before;
        else if (next == head)
            return;
        else if (array_push(found, next - node_offset))
            break;
    }
    memory->failures++;
}

static void read_lists(const struct search *search, uint64_t interpreter, uint64_t module)
{
    struct python_memory *memory = search->memory;
    const struct rs_python *python = &search->facts->layout;
    struct module_state state = read_state(search, module);
    python_read_weak_set(memory, state.other_tasks, &search->tasks->objects);
    uint64_t table = state.offsets;
    if (!table) {
        memory->failures++;
        return;
    }
    search->tasks->coroutine_offset = python_word(memory, table + 8ull * TASK_COROUTINE);
    uint64_t node = python_word(memory, table + 8ull * TASK_NODE);
    uint64_t thread_tasks = python_word(memory, table + 8ull * THREAD_TASKS);
    uint64_t thread = python_word(memory, interpreter + python->interpreter_threads);
    for (size_t i = 0; thread && i < MAX_THREADS && parked_has_time(search->list); i++) {
        uint64_t next = python_word(memory, thread + python->thread_next);
        read_list(search, thread + thread_tasks, node);
        thread = next;
    }
    memory->failures += thread != 0;
    read_list(search, interpreter + python_word(memory, table + 8ull * INTERPRETER_TASKS), node);
}

static void search_interpreter(const struct search *search, uint64_t interpreter)
{
    struct python_memory *memory = search->memory;
    uint8_t minor = memory->shapes.minor;
    uint64_t modules = python_word(memory, interpreter + search->facts->interpreter_modules);
    uint64_t module = modules ? python_dict_get(memory, modules, "asyncio.tasks") : 0;
    if (!module)
        return;
    uint64_t set = python_attribute(memory, module, minor < 12 ? "_all_tasks" : "_scheduled_tasks");
    python_read_weak_set(memory, set, &search->tasks->objects);
    uint64_t compiled = minor >= 14 ? python_dict_get(memory, modules, "_asyncio") : 0;
    if (strcmp(python_type_of(memory, compiled)->name, "module") == 0)
        read_lists(search, interpreter, compiled);
}

void python_find_tasks(struct python_memory *memory, const struct python_facts *facts,
                       uint64_t runtime, struct parked_list *list, struct python_tasks *tasks)
{
    struct search search = {memory, facts, list, tasks};
    uint64_t interpreter = python_word(memory, runtime + facts->layout.interpreters);
    for (size_t i = 0; interpreter && i < MAX_INTERPRETERS && parked_has_time(list); i++) {
        search_interpreter(&search, interpreter);
        interpreter = python_word(memory, interpreter + facts->layout.interpreter_next);
    }
    memory->failures += interpreter != 0;
}
