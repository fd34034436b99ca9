#include "runtimes/go.h"

#include <errno.h>

#include "base/cleanup.h"
#include "elf/go_table.h"
#include "rundown/sleeper.h"

/* The field for a thread's goroutine moves from version to version, but stays within these. */
#define THREAD_WORDS 32

/* The start of the runtime's `g`, which its assembly has fixed for every version that we know. */
struct goroutine {
    uint64_t stack_start;
    uint64_t stack_end;
    uint64_t unused[4];
    uint64_t thread;
    uint64_t saved_sp;
};

static bool read_goroutine(uint32_t tid, uint64_t address, struct goroutine *goroutine)
{
    return address && address % 8 == 0 &&
           sleeper_read_memory(tid, address, goroutine, sizeof(*goroutine)) == sizeof(*goroutine);
}

static bool holds(const struct goroutine *goroutine, uint64_t sp)
{
    return sp >= goroutine->stack_start && sp < goroutine->stack_end;
}

#ifdef RS_AARCH64
/* A `g` has a thread, whose first field is another `g` of that thread. */
static bool is_goroutine(uint32_t tid, uint64_t address)
{
    struct goroutine ours;
    struct goroutine first;
    return read_goroutine(tid, address, &ours) &&
           sleeper_read_memory(tid, ours.thread, &address, 8) == 8 &&
           read_goroutine(tid, address, &first) && first.thread == ours.thread &&
           first.stack_start < first.stack_end;
}

/* Go's code keeps it in x28. For C's sake it is also among the program's first thread-locals. */
static uint64_t running_goroutine(const struct rs_thread *thread)
{
    uint64_t words[THREAD_WORDS] = {0};
    sleeper_read_memory(thread->tid, thread->thread_pointer + 16, words, sizeof(words) - 8);
    words[THREAD_WORDS - 1] = thread->registers.value[RS_REG_X28];
    for (size_t i = 0; i < THREAD_WORDS; i++)
        if (is_goroutine(thread->tid, words[i]))
            return words[i];
    return 0;
}
#else
static uint64_t running_goroutine(const struct rs_thread *thread)
{
    uint64_t running = 0;
    sleeper_read_memory(thread->tid, thread->thread_pointer - 8, &running, sizeof(running));
    return running;
}
#endif

void go_find_stacks(const struct rs_thread *thread, struct go_stack *current,
                    struct go_stack *other)
{
    uint64_t sp = thread->registers.value[RS_REG_SP];
    uint64_t running = running_goroutine(thread);
    struct goroutine ours;
    uint64_t words[THREAD_WORDS];
    if (!read_goroutine(thread->tid, running, &ours) ||
        sleeper_read_memory(thread->tid, ours.thread, words, sizeof(words)) < sizeof(words))
        return;
    /* The thread's first field is the `g` of its own stack, whose recorded end is only a guess. */
    bool on_own_stack = words[0] == running;
    if (!on_own_stack && holds(&ours, sp))
        *current = (struct go_stack){sp, ours.stack_end};
    for (size_t i = on_own_stack; i < (on_own_stack ? THREAD_WORDS : 1); i++) {
        struct goroutine theirs;
        if (words[i] != running && read_goroutine(thread->tid, words[i], &theirs) &&
            theirs.thread == ours.thread && holds(&theirs, theirs.saved_sp)) {
            *other = (struct go_stack){theirs.saved_sp, theirs.stack_end};
            return;
        }
    }
}

static int check(const struct subject *subject, struct library library, struct error *problem)
{
    (void)subject;
    CLEANUP(elf_file_close) struct elf_file file = {0};
    if (elf_file_open(&file, module_content(library.module)) || go_table_is_known(&file))
        return 0;
    return error_set(problem, -ENOTSUP,
                     "%s is from an unknown version of Go, so only its ELF symbols and DWARF are "
                     "used; Ringside knows the tables of Go 1.18 to 1.26",
                     library.module->path);
}

const struct runtime_kind go_runtime = {.name = "Go", .check = check};
