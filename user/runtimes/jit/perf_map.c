#include "runtimes/jit/perf_map.h"

#include <ctype.h>
#include <errno.h>

#include "base/cleanup.h"
#include "base/cursor.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/process_root.h"

#define BLOCK_SIZE (32 * KIB)
#define MAX_BYTES_A_CALL (16 * MIB)
/* No code is this low, so such a line is the rest of a name that only looks like numbers. */
#define LOWEST_CODE 0x10000
/* A file that grows without end gets at most a fifth of a CPU. */
#define REST_FACTOR 4
#define MIN_REST_NS (2 * NS_PER_MS)
/* A file's time comes from the kernel's last tick, and some file systems round it to 2 seconds. */
#define TICK_SLACK_NS (20 * NS_PER_MS)
#define ROUNDING_SLACK_NS (2 * NS_PER_SECOND)
/* A full buffer of stdio is a multiple of this. */
#define FLUSH_SIZE 4096
/* Some JITs write a line only once the code is running. */
#define LATE_LINE_NS (20 * NS_PER_MS)

static bool skip_blanks(struct cursor *in)
{
    const uint8_t *start = in->at;
    while (cursor_match_literal(in, " ") || cursor_match_literal(in, "\t"))
        continue;
    return in->at > start;
}

static bool take_hex(struct cursor *in, uint64_t *value)
{
    if (!cursor_match_literal(in, "0x"))
        cursor_match_literal(in, "0X");
    const uint8_t *start = in->at;
    for (*value = 0; cursor_left(in) && isxdigit(*in->at) && !(*value >> 60);) {
        uint8_t digit = cursor_byte(in);
        *value = *value << 4 | (unsigned)(isdigit(digit) ? digit - '0' : (digit | 32) - 'a' + 10);
    }
    return in->at > start && (skip_blanks(in) || !cursor_left(in));
}

static void extend_name(struct perf_map *map, const void *text, size_t size)
{
    size = MIN(size, sizeof(map->name) - map->last.length);
    memcpy(map->name + map->last.length, text, size);
    map->last.length += size;
}

/* `entry` brings the times. */
static void take_line(struct perf_map *map, struct cursor line, struct code_entry entry,
                      const struct code_sink *names)
{
    line.end -= cursor_left(&line) && line.end[-1] == '\r';
    struct cursor in = line;
    entry.name = map->name;
    skip_blanks(&in);
    if (!cursor_left(&in))
        return;
    if (take_hex(&in, &entry.start) && take_hex(&in, &entry.size) && entry.start >= LOWEST_CODE) {
        map->last = entry;
        extend_name(map, in.at, cursor_left(&in));
    } else if (map->last.length < sizeof(map->name)) {
        map->last.renames = true;
        extend_name(map, "\n", 1);
        extend_name(map, line.at, cursor_left(&line));
    } else {
        return;
    }
    if (map->last.size)
        names->add(names->context, &map->last);
}

static uint64_t bytes_before(int fd, uint64_t offset)
{
    uint64_t bytes = 0;
    size_t size = MIN(offset, sizeof(bytes));
    return file_read_at(fd, &bytes, size, offset - size) ? 0 : bytes;
}

/* Returns the bytes used. A last line with no end may be cut, so it waits for the rest. */
static size_t take_block(struct perf_map *map, const uint8_t *block, size_t size,
                         struct code_entry entry, const struct code_sink *names)
{
    size_t used = 0;
    for (const uint8_t *end; (end = memchr(block + used, '\n', size - used));) {
        if (!map->in_long_line)
            take_line(map, cursor_over(block + used, (size_t)(end - block) - used), entry, names);
        map->in_long_line = false;
        used = (size_t)(end - block) + 1;
    }
    if (used || size < BLOCK_SIZE)
        return used;
    if (!map->in_long_line)
        take_line(map, cursor_over(block, size), entry, names);
    map->in_long_line = true;
    return size;
}

uint64_t perf_file_written_by(int fd, uint64_t earliest)
{
    struct stat status;
    if (fstat(fd, &status))
        return clock_now();
    struct clock_pair now = clock_read_pair();
    uint64_t written = clock_nanoseconds(status.st_mtim) + TICK_SLACK_NS +
                       (status.st_mtim.tv_nsec ? 0 : ROUNDING_SLACK_NS);
    uint64_t age = now.utc - MIN(now.utc, written);
    /* A time before `earliest` shows that the file's clock is not ours. */
    return age < now.monotonic - MIN(now.monotonic, earliest) ? now.monotonic - age : now.monotonic;
}

int perf_map_read(struct perf_map *map, int fd, uint64_t time, const struct code_sink *names)
{
    if (bytes_before(fd, map->offset) != map->last_bytes)
        *map = (struct perf_map){0};
    uint8_t block[BLOCK_SIZE];
    int status = -EAGAIN;
    for (uint64_t limit = map->offset + MAX_BYTES_A_CALL; status && map->offset < limit;) {
        ssize_t got = pread(fd, block, sizeof(block), (off_t)map->offset);
        if (got < 0)
            return -errno;
        struct code_entry entry = {
            .time = time, .latest = perf_file_written_by(fd, time), .nests = true};
        map->offset += take_block(map, block, (size_t)got, entry, names);
        status = (size_t)got < sizeof(block) ? 0 : -EAGAIN;
    }
    map->last_bytes = bytes_before(fd, map->offset);
    return status;
}

int perf_map_open(const struct process_handle *process)
{
    char path[32];
    snprintf(path, sizeof(path), "/tmp/perf-%d.map", process->inner_pid);
    return process_root_open_file(process, path);
}

int perf_map_explain(int code, struct error *problem)
{
    if (code == -ESTALE)
        return error_set(problem, code,
                         "its perf map is ignored, since it is older than the process");
    if (code == -EPERM || code == -EINVAL)
        return error_set(problem, code,
                         "its perf map is ignored, since it is not a regular file of its user");
    return error_system(problem, code, "open its perf map");
}

int jitdump_check(const struct process_handle *process, int fd, struct error *problem)
{
    if (process_root_owns(process, fd))
        return 0;
    return error_set(problem, -EPERM,
                     "its jitdump is ignored, since it is not a regular file of its user");
}

struct following {
    int fd;
    struct perf_map map;
    struct jitdump dump;
    uint64_t size;       /* of the map, at the last look */
    uint64_t grew_after; /* the map's latest growth came after this time */
    bool is_buffered;    /* at the last look */
};

static bool was_deleted(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_nlink == 0;
}

/* A writer that flushes only when its buffer is full stops anywhere, and holds back the rest. */
static bool ends_like_a_buffer(int fd, uint64_t size)
{
    char last;
    return size % FLUSH_SIZE == 0 || file_read_at(fd, &last, 1, size - 1) || last != '\n';
}

/* Lines that come out of a buffer may be as old as the flush before them. */
static int read_buffered_map(struct following *following, struct name_fetch *fetch)
{
    struct stat status;
    if (fstat(following->fd, &status))
        return -errno;
    uint64_t size = (uint64_t)status.st_size;
    bool is_buffered = ends_like_a_buffer(following->fd, size);
    uint64_t time =
        is_buffered || following->is_buffered ? following->grew_after : fetch->known_until;
    int result = perf_map_read(&following->map, following->fd, time, &fetch->names);
    if (result)
        return result;
    if (size != following->size)
        following->grew_after = fetch->known_until;
    following->size = size;
    following->is_buffered = is_buffered;
    if (is_buffered)
        fetch->flushed_until = following->grew_after;
    return 0;
}

static int follow_map(struct following *following, struct name_fetch *fetch, bool may_buffer,
                      struct error *problem)
{
    int fd =
        following->fd < 0 || was_deleted(following->fd) ? perf_map_open(fetch->process) : -ENOENT;
    if (fd >= 0) {
        cleanup_close(&following->fd);
        *following = (struct following){.fd = fd, .grew_after = fetch->known_until};
    }
    if (following->fd >= 0 && may_buffer)
        return read_buffered_map(following, fetch);
    if (following->fd >= 0)
        return perf_map_read(&following->map, following->fd, fetch->known_until, &fetch->names);
    if (fd != -ENOENT && fd != -ESTALE)
        perf_map_explain(fd, problem);
    fetch->rest = PERF_FILES_INTERVAL_NS;
    return 0;
}

int perf_files_refresh(struct name_fetch *fetch, bool may_buffer, struct error *problem)
{
    if (!fetch->state) {
        fetch->state = malloc(sizeof(struct following));
        if (!fetch->state)
            return -ENOMEM;
        *(struct following *)fetch->state = (struct following){.fd = -1};
    }
    struct following *following = fetch->state;
    uint64_t start = clock_now();
    fetch->rest = MIN_REST_NS;
    bool has_dump = fetch->file.module && jitdump_is_path(fetch->file.module->path);
    if (has_dump && following->dump.offset == 0 &&
        jitdump_check(fetch->process, fetch->file.module->fd, problem))
        return -EPERM;
    int status = has_dump ? jitdump_read(&following->dump, fetch->file.module->fd,
                                         fetch->known_until, &fetch->names)
                          : follow_map(following, fetch, may_buffer, problem);
    if (has_dump && following->dump.is_cut)
        fetch->flushed_until = following->dump.last_time;
    if (status == -EBADMSG)
        error_format(problem, "its jitdump is damaged, so some of its code will have no names");
    if (status == -EAGAIN)
        fetch->rest = (clock_now() - start) * REST_FACTOR;
    return status;
}

void perf_files_close(void *state)
{
    cleanup_close(&((struct following *)state)->fd);
    free(state);
}

static int refresh_any_jit(struct name_fetch *fetch, struct error *problem)
{
    return perf_files_refresh(fetch, true, problem);
}

const struct name_source perf_files = {.refresh = refresh_any_jit,
                                       .close = perf_files_close,
                                       .interval = PERF_FILES_INTERVAL_NS,
                                       .wary_interval = PERF_FILES_WARY_INTERVAL_NS,
                                       .lag = LATE_LINE_NS};
