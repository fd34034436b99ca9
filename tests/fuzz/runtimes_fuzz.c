/*
 * What language runtimes write, send and keep in memory. The first byte picks the reader. The
 * linker puts the functions below in place of those that reach a process, so none is ever touched.
 */
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>

#include "fuzz.h"
#include "os/file.h"
#include "runtimes/dotnet/dotnet.h"
#include "runtimes/dotnet/methods.h"
#include "runtimes/jit/perf_map.h"

#define JIT_CODE 0x100000000ull

static struct cursor memory; /* it is at every multiple of 64 KiB */
static struct cursor stream; /* what each connection is sent */
static int peers[8];
static size_t peer_count;
static struct workers *workers;
static struct runtime_target *target;
static const struct process_handle *handle;
static int procfs = -1;

bool __wrap_process_handle_read(const struct process_handle *whose, uint64_t address, void *out,
                                size_t size);
size_t __wrap_process_read_thread_memory(pid_t tid, uint64_t address, void *out, size_t size);
int __wrap_process_root_connect(const struct process_handle *whose, const char *path);
uint64_t __wrap_process_handle_word(const struct process_handle *whose, uint64_t address);

const char *__lsan_default_suppressions(void);

/*
 * The leak check cannot stop the workers' threads, which are a process of their own. So it may look
 * while a new worker is not yet in its list.
 */
const char *__lsan_default_suppressions(void)
{
    return "leak:start_worker";
}

bool __wrap_process_handle_read(const struct process_handle *whose, uint64_t address, void *out,
                                size_t size)
{
    (void)whose;
    struct cursor in = memory;
    cursor_take(&in, (uint16_t)address);
    const uint8_t *bytes = cursor_take(&in, size);
    return !in.failed && memcpy(out, bytes, size);
}

uint64_t __wrap_process_handle_word(const struct process_handle *whose, uint64_t address)
{
    uint64_t word;
    return __wrap_process_handle_read(whose, address, &word, sizeof(word)) ? word : 0;
}

size_t __wrap_process_read_thread_memory(pid_t tid, uint64_t address, void *out, size_t size)
{
    (void)tid;
    return __wrap_process_handle_read(NULL, address, out, size) ? size : 0;
}

int __wrap_process_root_connect(const struct process_handle *whose, const char *path)
{
    (void)whose, (void)path;
    int ends[2];
    if (peer_count == COUNT_OF(peers) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends))
        return -ECONNREFUSED;
    send(ends[1], stream.at, cursor_left(&stream), 0);
    shutdown(ends[1], SHUT_WR);
    peers[peer_count++] = ends[1];
    return ends[0];
}

static void add_code(void *map, const struct code_entry *entry)
{
    if (code_map_add(map, entry) == 0)
        code_map_find(map, entry->start + entry->size / 2, entry->time - 1);
}

static void move_code(void *map, uint64_t from, const struct code_entry *entry)
{
    code_map_move(map, from, entry);
}

/* The file grows by a part at a time. */
static void follow_file(struct cursor in, bool is_jitdump)
{
    CLEANUP(code_map_deinit) struct code_map map = {0};
    struct code_sink sink = {&map, add_code, move_code};
    struct perf_map text = {0};
    struct jitdump dump = {0};
    int fd = fuzz_file(cursor_over(NULL, 0));
    for (uint64_t time = 1; time < 8 && cursor_left(&in); time++) {
        struct cursor part = fuzz_part(&in);
        require(file_write_all(fd, part.at, cursor_left(&part)) == 0);
        if (is_jitdump)
            jitdump_read(&dump, fd, time, &sink);
        else
            perf_map_read(&text, fd, time, &sink);
    }
}

static void read_perf_map(struct cursor in)
{
    follow_file(in, false);
}

static void read_jitdump(struct cursor in)
{
    follow_file(in, true);
}

static void read_dotnet_methods(struct cursor in)
{
    stream = in;
    CLEANUP(code_map_deinit) struct code_map map = {0};
    struct name_fetch fetch = {
        .process = handle, .cancel = -1, .names = {&map, add_code, move_code}};
    struct error problem;
    dotnet_runtime.names->refresh(&fetch, &problem);
    dotnet_runtime.names->close(fetch.state);
}

static bool take_task_event(void *context, uint64_t time, const struct task_event *event,
                            bool vital)
{
    (void)context, (void)time, (void)vital;
    require(!event->names.stack || event->names.stack->depth <= TASK_MAX_DEPTH);
    task_names_release(event->names);
    return true;
}

static void read_dotnet_tasks(struct cursor in)
{
    stream = in;
    struct task_session *tasks;
    require(task_session_start(
                &(struct task_session_options){
                    {&dotnet_runtime, 0}, workers, procfs, getpid(), 16 * KIB},
                &tasks) == 0);
    task_session_stop(tasks);
    while (task_session_take(tasks, &(struct task_session_round){.put = take_task_event}) !=
           UINT64_MAX)
        sched_yield();
    task_session_destroy(tasks);
}

static struct module module;
static struct runtime_finding finding;

/* The process's memory is its library's file. A file that cannot be opened has zeroed facts. */
static struct runtime_file file_of(const struct runtime *runtime, struct cursor contents)
{
    static uint64_t facts[64];
    memset(facts, 0, sizeof(facts));
    memory = contents;
    module =
        (struct module){.references = 1, .path = "library", .fd = fuzz_file(contents), .copy = -1};
    finding = (struct runtime_finding){.runtime = runtime, .facts = facts};
    struct file_scan scan;
    if (file_scan_init(&scan, &module) == 0)
        runtime->detect(&scan, &finding);
    else
        error_format(&finding.problem, "not ELF");
    file_scan_deinit(&scan);
    return (struct runtime_file){.module = &module, .finding = &finding};
}

static void read_dotnet_code(struct cursor in)
{
    struct cursor addresses = fuzz_part(&in);
    struct runtime_file file = file_of(&dotnet_runtime, fuzz_part(&in));
    struct mapping mapping = {
        .start = JIT_CODE, .end = JIT_CODE + 64 * KIB, .bias = JIT_CODE, .module = &module};
    struct process process = {.mappings = {&mapping, 1, 1}};
    struct method_layout layout = {32, 36};
    if (runtime_file_is_usable(file))
        layout = *(const struct method_layout *)finding.facts;
    CLEANUP(dotnet_methods_deinit) struct dotnet_methods methods;
    dotnet_methods_init(&methods, NULL, target, layout);
    for (int i = 0; i < 4; i++) {
        struct cfi_row row;
        struct generated_frame frame = {&process, &mapping, JIT_CODE + cursor_fixed(&addresses, 2)};
        dotnet_methods_find_row(&methods, frame, i % 2, &row);
    }
}

void fuzz_one(struct cursor in)
{
    static void (*const readers[])(struct cursor) = {
        read_perf_map, read_jitdump, read_dotnet_methods, read_dotnet_tasks, read_dotnet_code};
    if (procfs < 0) {
        procfs = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        require(workers_create(WORKERS_PATIENCE_NS, &workers) == 0);
        target = runtime_target_create(
            runtime_shared_create(&(struct runtime_shared_options){.procfs = procfs}), getpid());
        require(runtime_target_open(target, getpid(), 0));
        handle = runtime_target_await(target);
    }
    size_t chosen = cursor_byte(&in) % COUNT_OF(readers);
    readers[chosen](in);
    while (peer_count)
        close(peers[--peer_count]);
}
