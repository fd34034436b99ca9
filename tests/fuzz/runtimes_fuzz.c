/*
 * What language runtimes write, send and keep in memory. The first byte picks the reader. The
 * linker puts the functions below in place of those that reach a process, so none is ever touched.
 */
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>

#include "fuzz.h"
#include "os/file.h"
#include "runtimes/dotnet_tasks.h"
#include "runtimes/go.h"
#include "runtimes/jvm.h"
#include "runtimes/managed.h"
#include "runtimes/perf_map.h"
#include "runtimes/python.h"
#include "runtimes/python_code.h"

#define JIT_CODE 0x100000000ull

static struct cursor memory; /* it is at every multiple of 64 KiB */
static struct cursor stream; /* what each connection is sent */
static int peers[8];
static size_t peer_count;
static struct subject subject;
static int procfs = -1;

bool __wrap_subject_read(const struct subject *whose, uint64_t address, void *out, size_t size);
size_t __wrap_sleeper_read_memory(__u32 tid, __u64 address, void *out, size_t size);
int __wrap_subject_connect(const struct subject *whose, const char *path);
uint64_t __wrap_subject_word(const struct subject *whose, uint64_t address);

bool __wrap_subject_read(const struct subject *whose, uint64_t address, void *out, size_t size)
{
    (void)whose;
    struct cursor in = memory;
    cursor_take(&in, (uint16_t)address);
    const uint8_t *bytes = cursor_take(&in, size);
    return !in.failed && memcpy(out, bytes, size);
}

uint64_t __wrap_subject_word(const struct subject *whose, uint64_t address)
{
    uint64_t word;
    return __wrap_subject_read(whose, address, &word, sizeof(word)) ? word : 0;
}

size_t __wrap_sleeper_read_memory(__u32 tid, __u64 address, void *out, size_t size)
{
    (void)tid;
    return __wrap_subject_read(NULL, address, out, size) ? size : 0;
}

int __wrap_subject_connect(const struct subject *whose, const char *path)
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

static void end_listing(void *map, uint64_t time)
{
    code_map_end_listing(map, time);
}

/* The file grows by a part at a time. */
static void follow_file(struct cursor in, bool is_jitdump)
{
    CLEANUP(code_map_deinit) struct code_map map = {0};
    struct code_sink sink = {&map, add_code, move_code, end_listing};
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
        if (time % 3 == 0)
            sink.end_listing(&map, time);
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
    struct inquiry inquiry = {
        .subject = &subject, .cancel = -1, .names = {&map, add_code, move_code, end_listing}};
    struct error problem;
    dotnet_runtime.names->refresh(&inquiry, &problem);
    dotnet_runtime.names->close(inquiry.state);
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
    struct dotnet_tasks *tasks;
    require(dotnet_tasks_start(&(struct dotnet_tasks_options){procfs, getpid(), 16 * KIB},
                               &tasks) == 0);
    dotnet_tasks_stop(tasks);
    while (dotnet_tasks_take(tasks, &(struct dotnet_tasks_round){.put = take_task_event}) !=
           UINT64_MAX)
        sched_yield();
    dotnet_tasks_destroy(tasks);
}

/* The process's memory is its library's file. */
static struct module module_of(struct cursor contents)
{
    memory = contents;
    return (struct module){.path = "library", .fd = fuzz_file(contents), .copy = -1};
}

static void read_dotnet_code(struct cursor in)
{
    struct cursor addresses = fuzz_part(&in);
    struct module module = module_of(fuzz_part(&in));
    struct mapping mapping = {
        .start = JIT_CODE, .end = JIT_CODE + 64 * KIB, .bias = JIT_CODE, .module = &module};
    struct process process = {.mappings = {&mapping, 1, 1}};
    CLEANUP(managed_forget) struct managed managed = {.subject = &subject, .layout = {32, 36}};
    struct error problem;
    managed_find_layout((struct library){&module, 0}, &managed.layout, &problem);
    for (int i = 0; i < 4; i++) {
        struct cfi_row row;
        managed_find_row(&managed, &process, &mapping, JIT_CODE + cursor_fixed(&addresses, 2),
                         i % 2, &row);
    }
}

static void name_python_frames(struct cursor descriptions, struct cursor words)
{
    struct python_sources sources = {.commons = commons_create(MIB)};
    struct python_codes codes = {0};
    CLEANUP(buffer_deinit) struct buffer name = {0};
    python_codes_add(&codes, &sources, descriptions, 1);
    while (cursor_left(&words)) {
        uint64_t address;
        struct module *source =
            python_codes_place(&codes, &sources, cursor_fixed(&words, 8), 1, &address);
        if (source)
            source->names->describe(source->names, address, 1, &name);
    }
    python_codes_forget(&codes, &sources, UINT64_MAX);
    python_sources_deinit(&sources);
    require(sources.commons->bytes == 0);
    commons_release(sources.commons);
}

static void read_python_codes(struct cursor in)
{
    struct cursor words = fuzz_part(&in);
    name_python_frames(fuzz_part(&in), words);
}

static void read_python_memory(struct cursor in)
{
    struct module module = module_of(in);
    CLEANUP(python_reader_deinit) struct python_reader reader = {0};
    struct error problem;
    if (python_describe_library((struct library){&module, 0}, &reader.python, &problem))
        return;
    require(python_read_thread(&reader, &(struct rs_thread){.thread_pointer = 1}) == 0);
    require(reader.words.size <= RS_MAX_USER_FRAMES * sizeof(uint64_t));
    name_python_frames(cursor_over(reader.codes.data, reader.codes.size),
                       cursor_over(reader.words.data, reader.words.size));
}

static void read_jvm_flags(struct cursor in)
{
    struct module module = module_of(in);
    struct jvm_flags flags;
    jvm_read_flags(&subject, (struct library){&module, 0}, &flags);
}

static void read_goroutines(struct cursor in)
{
    memory = in;
    struct go_stack current = {0};
    struct go_stack other = {0};
    go_find_stacks(&(struct rs_thread){.thread_pointer = 8}, &current, &other);
    require(current.sp <= current.end && other.sp <= other.end);
}

void fuzz_one(struct cursor in)
{
    static void (*const readers[])(struct cursor) = {
        read_perf_map,      read_jitdump,     read_dotnet_methods,
        read_dotnet_tasks,  read_dotnet_code, read_python_codes,
        read_python_memory, read_jvm_flags,   read_goroutines};
    if (procfs < 0) {
        procfs = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        require(subject_init(&subject, procfs, getpid(), getpid()) == 0);
    }
    size_t chosen = cursor_byte(&in) % COUNT_OF(readers);
    readers[chosen](in);
    while (peer_count)
        close(peers[--peer_count]);
}
