/*
 * The jitdump format, version 1, as in Linux's tools/perf/Documentation/jitdump-specification.txt.
 */
#include <errno.h>
#include <fnmatch.h>

#include "base/cursor.h"
#include "os/clock.h"
#include "os/file.h"
#include "runtimes/jit/perf_map.h"

#define MAGIC 0x4a695444
#define FILE_HEADER_SIZE 40
#define RECORD_HEADER_SIZE 16
#define MAX_RECORD_SIZE (256 * MIB)
#define MAX_RECORDS_A_CALL 100000
#define FLAG_OTHER_CLOCK 1

enum {
    CODE_LOAD,
    CODE_MOVE,
};

bool jitdump_is_path(const char *path)
{
    return fnmatch("*/jit-[0-9]*.dump", path, 0) == 0;
}

static int read_header(struct jitdump *dump, int fd)
{
    uint8_t bytes[FILE_HEADER_SIZE];
    if (file_read_at(fd, bytes, sizeof(bytes), 0))
        return 0;
    struct cursor in = cursor_over(bytes, sizeof(bytes));
    uint64_t magic = cursor_fixed(&in, 4);
    cursor_take(&in, 4);
    uint64_t size = cursor_fixed(&in, 4);
    cursor_take(&in, 20);
    if (magic != MAGIC || size < FILE_HEADER_SIZE)
        return -EBADMSG;
    *dump =
        (struct jitdump){.offset = size, .has_times = !(cursor_fixed(&in, 8) & FLAG_OTHER_CLOCK)};
    return 0;
}

/* `entry` brings the times. */
static void take_record(uint64_t kind, struct cursor in, struct code_entry entry,
                        const struct code_sink *names)
{
    cursor_take(&in, 16);
    uint64_t from = kind == CODE_MOVE ? cursor_fixed(&in, 8) : 0;
    entry.start = cursor_fixed(&in, 8);
    entry.size = cursor_fixed(&in, 8);
    cursor_take(&in, 8);
    entry.name = (const char *)in.at;
    entry.length = cursor_left(&in);
    if (!in.failed && kind == CODE_LOAD)
        names->add(names->context, &entry);
    else if (!in.failed && kind == CODE_MOVE)
        names->move(names->context, from, &entry);
}

int jitdump_read(struct jitdump *dump, int fd, uint64_t time, const struct code_sink *names)
{
    struct stat file;
    if (fstat(fd, &file))
        return -errno;
    int status = dump->offset ? 0 : read_header(dump, fd);
    uint64_t now = clock_now();
    uint64_t latest = perf_file_written_by(fd, time);
    for (unsigned count = 0; dump->offset && dump->offset < (uint64_t)file.st_size; count++) {
        if (count == MAX_RECORDS_A_CALL)
            return -EAGAIN;
        uint8_t bytes[RECORD_HEADER_SIZE + 40 + CODE_MAX_NAME];
        uint64_t left = (uint64_t)file.st_size - dump->offset;
        size_t got = MIN(sizeof(bytes), left);
        if (got < RECORD_HEADER_SIZE || file_read_at(fd, bytes, got, dump->offset))
            break;
        struct cursor in = cursor_over(bytes, got);
        uint64_t kind = cursor_fixed(&in, 4);
        uint64_t size = cursor_fixed(&in, 4);
        uint64_t own_time = cursor_fixed(&in, 8);
        if (size < RECORD_HEADER_SIZE || size > MAX_RECORD_SIZE)
            return -EBADMSG;
        if (size > left)
            break;
        /* Some JITs use the time of day. */
        struct code_entry entry = {.time = time, .latest = latest};
        if (dump->has_times && own_time <= now)
            entry.time = entry.latest = own_time;
        take_record(kind, cursor_split(&in, MIN(size, got) - RECORD_HEADER_SIZE), entry, names);
        dump->last_time = entry.time;
        dump->offset += size;
    }
    dump->is_cut = dump->offset < (uint64_t)file.st_size;
    return status;
}
