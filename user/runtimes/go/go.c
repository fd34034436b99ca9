#include "runtimes/go/go.h"

#include "runtimes/go/format.h"
#include "runtimes/go/table.h"

/* The field for a thread's goroutine moves from version to version, but stays within these. */
#define THREAD_WORDS 32
/* What C's thread library has on a stack, above the end that Go knows. */
#define BEYOND_GO_STACK (16ull << 10)

/* The start of the runtime's `g`, which its assembly has fixed for every version that we know. */
struct goroutine {
    uint64_t stack_start;
    uint64_t stack_end;
    uint64_t unused[4];
    uint64_t thread;
    uint64_t saved_sp;
};

static bool read_goroutine(pid_t tid, uint64_t address, struct goroutine *goroutine)
{
    return address && address % 8 == 0 &&
           process_read_thread_memory(tid, address, goroutine, sizeof(*goroutine)) ==
               sizeof(*goroutine);
}

static bool holds(const struct goroutine *goroutine, uint64_t sp)
{
    return sp >= goroutine->stack_start && sp < goroutine->stack_end;
}

#ifdef RS_AARCH64
/* A `g` has a thread, whose first field is another `g` of that thread. */
static bool is_goroutine(pid_t tid, uint64_t address)
{
    struct goroutine ours;
    struct goroutine first;
    return read_goroutine(tid, address, &ours) &&
           process_read_thread_memory(tid, ours.thread, &address, 8) == 8 &&
           read_goroutine(tid, address, &first) && first.thread == ours.thread &&
           first.stack_start < first.stack_end;
}

/* Go's code keeps it in x28. For C's sake it is also among the program's first thread-locals. */
static uint64_t running_goroutine(const struct rs_thread *thread)
{
    uint64_t words[THREAD_WORDS] = {0};
    process_read_thread_memory((pid_t)thread->tid, thread->thread_pointer + 16, words,
                               sizeof(words) - 8);
    words[THREAD_WORDS - 1] = thread->registers.value[RS_REG_X28];
    for (size_t i = 0; i < THREAD_WORDS; i++)
        if (is_goroutine((pid_t)thread->tid, words[i]))
            return words[i];
    return 0;
}
#else
static uint64_t running_goroutine(const struct rs_thread *thread)
{
    uint64_t running = 0;
    process_read_thread_memory((pid_t)thread->tid, thread->thread_pointer - 8, &running,
                               sizeof(running));
    return running;
}
#endif

void go_find_stacks(const struct rs_thread *thread, struct stack_range *current,
                    struct stack_range *other)
{
    uint64_t sp = thread->registers.value[RS_REG_SP];
    uint64_t running = running_goroutine(thread);
    struct goroutine ours;
    uint64_t words[THREAD_WORDS];
    if (!read_goroutine((pid_t)thread->tid, running, &ours) ||
        process_read_thread_memory((pid_t)thread->tid, ours.thread, words, sizeof(words)) <
            sizeof(words))
        return;
    /* The thread's first field is the `g` of its own stack, whose recorded end is only a guess. */
    bool on_own_stack = words[0] == running;
    if (!on_own_stack && holds(&ours, sp))
        *current = (struct stack_range){sp, ours.stack_end};
    for (size_t i = on_own_stack; i < (on_own_stack ? THREAD_WORDS : 1); i++) {
        struct goroutine theirs;
        if (words[i] != running && read_goroutine((pid_t)thread->tid, words[i], &theirs) &&
            theirs.thread == ours.thread && holds(&theirs, theirs.saved_sp)) {
            *other = (struct stack_range){theirs.saved_sp, theirs.stack_end};
            return;
        }
    }
}

static int read_thread(void **reader, struct runtime_file file, struct thread_reading *reading)
{
    (void)reader;
    (void)file;
    struct stack_range other = {0};
    go_find_stacks(reading->thread, &reading->current, &other);
    if (other.sp)
        reading->other = (struct stack_range){other.sp, other.end + BEYOND_GO_STACK};
    return 0;
}

static bool detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    if (!go_file_is_go(&scan->elf))
        return false;
    if (!go_table_is_known(&scan->elf))
        error_format(&finding->problem,
                     "%s is from an unknown version of Go, so only its ELF symbols and DWARF are "
                     "used; Ringside knows the tables of Go 1.18 to 1.26",
                     scan->path);
    return true;
}

const struct runtime go_runtime = {
    .name = "Go", .detect = detect, .extra_format = &go_format, .read_thread = read_thread};
