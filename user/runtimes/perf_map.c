#include "runtimes/perf_map.h"

#include <ctype.h>
#include <errno.h>

#include "base/cleanup.h"
#include "base/cursor.h"
#include "os/clock.h"
#include "os/file.h"

#define BLOCK_SIZE (32 * KIB)
#define MAX_BYTES_A_CALL (16 * MIB)
/* No code is this low, so such a line is the rest of a name that only looks like numbers. */
#define LOWEST_CODE 0x10000
/* A file that grows without end gets at most a fifth of a CPU. */
#define REST_FACTOR 4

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

static void take_line(struct perf_map *map, struct cursor line, uint64_t time,
                      const struct code_sink *names)
{
    line.end -= cursor_left(&line) && line.end[-1] == '\r';
    struct cursor in = line;
    struct code_entry entry = {.time = time, .name = map->name};
    skip_blanks(&in);
    if (!cursor_left(&in))
        return;
    if (take_hex(&in, &entry.start) && take_hex(&in, &entry.size) && entry.start >= LOWEST_CODE) {
        map->last = entry;
        extend_name(map, in.at, cursor_left(&in));
    } else if (map->last.length < sizeof(map->name)) {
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
static size_t take_block(struct perf_map *map, const uint8_t *block, size_t size, uint64_t time,
                         const struct code_sink *names)
{
    size_t used = 0;
    for (const uint8_t *end; (end = memchr(block + used, '\n', size - used));) {
        if (!map->in_long_line)
            take_line(map, cursor_over(block + used, (size_t)(end - block) - used), time, names);
        map->in_long_line = false;
        used = (size_t)(end - block) + 1;
    }
    if (used || size < BLOCK_SIZE)
        return used;
    if (!map->in_long_line)
        take_line(map, cursor_over(block, size), time, names);
    map->in_long_line = true;
    return size;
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
        map->offset += take_block(map, block, (size_t)got, time, names);
        status = (size_t)got < sizeof(block) ? 0 : -EAGAIN;
    }
    map->last_bytes = bytes_before(fd, map->offset);
    return status;
}

int perf_map_open(const struct subject *subject)
{
    char path[32];
    snprintf(path, sizeof(path), "/tmp/perf-%d.map", subject->inner_pid);
    return subject_open_file(subject, path);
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

int jitdump_check(const struct subject *subject, int fd, struct error *problem)
{
    if (subject_owns(subject, fd))
        return 0;
    return error_set(problem, -EPERM,
                     "its jitdump is ignored, since it is not a regular file of its user");
}

struct following {
    int fd;
    struct perf_map map;
    struct jitdump dump;
};

static bool was_deleted(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_nlink == 0;
}

static int follow_map(struct following *following, struct inquiry *inquiry, struct error *problem)
{
    int fd =
        following->fd < 0 || was_deleted(following->fd) ? perf_map_open(inquiry->subject) : -ENOENT;
    if (fd >= 0) {
        cleanup_close(&following->fd);
        *following = (struct following){.fd = fd};
    }
    if (following->fd >= 0)
        return perf_map_read(&following->map, following->fd, inquiry->known_until, &inquiry->names);
    if (fd != -ENOENT && fd != -ESTALE)
        perf_map_explain(fd, problem);
    inquiry->rest = PERF_FILES_INTERVAL_NS;
    return 0;
}

int perf_files_refresh(struct inquiry *inquiry, struct error *problem)
{
    if (!inquiry->state && (inquiry->state = calloc(1, sizeof(struct following))))
        ((struct following *)inquiry->state)->fd = -1;
    struct following *following = inquiry->state;
    if (!following)
        return -ENOMEM;
    uint64_t start = clock_now();
    bool has_dump = inquiry->module && jitdump_is_path(inquiry->module->path);
    if (has_dump && following->dump.offset == 0 &&
        jitdump_check(inquiry->subject, inquiry->module->fd, problem))
        return -EPERM;
    int status = has_dump ? jitdump_read(&following->dump, inquiry->module->fd,
                                         inquiry->known_until, &inquiry->names)
                          : follow_map(following, inquiry, problem);
    if (status == -EBADMSG)
        error_format(problem, "its jitdump is damaged, so some of its code will have no names");
    if (status == -EAGAIN)
        inquiry->rest = (clock_now() - start) * REST_FACTOR;
    return status;
}

void perf_files_close(void *state)
{
    cleanup_close(&((struct following *)state)->fd);
    free(state);
}

const struct name_source perf_files = {
    .refresh = perf_files_refresh, .close = perf_files_close, .interval = PERF_FILES_INTERVAL_NS};
