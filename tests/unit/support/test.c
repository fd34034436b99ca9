#include "support/test.h"

#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <spawn.h>
#include <sys/wait.h>

#include "base/text.h"
#include "os/file.h"

#define DEFAULT_SEED 1

static uint64_t random_state;
static char folder[256];

void test_stop(const char *condition, const char *file, int line)
{
    _assert_true(0, condition, file, line);
    abort();
}

int write_to_fd(void *fd, const void *data, size_t size)
{
    return file_write_all(*(const int *)fd, data, size);
}

int random_restart(void **state)
{
    (void)state;
    static bool printed;
    const char *text = getenv("RINGSIDE_SEED");
    random_state = DEFAULT_SEED;
    if (text && text_parse_count(text, &random_state)) {
        print_error("RINGSIDE_SEED must be a decimal number\n");
        return -1;
    }
    if (!printed)
        print_message("RINGSIDE_SEED=%" PRIu64 "\n", random_state);
    printed = true;
    return 0;
}

/* The high halves of two steps of a linear congruential generator; the low halves are weak. */
uint64_t random_next(void)
{
    uint64_t value = 0;
    for (int half = 0; half < 2; half++) {
        random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
        value = value << 32 | random_state >> 32;
    }
    return value;
}

uint64_t random_below(uint64_t limit)
{
    return limit ? (random_next() >> 8) % limit : 0;
}

uint64_t random_wide(void)
{
    uint64_t shift = random_below(64);
    return random_next() >> shift;
}

void random_damage(uint8_t *bytes, size_t size)
{
    static const uint8_t edges[] = {0, 1, 0x7f, 0x80, 0xff};
    for (uint64_t count = 1 + random_below(4); count > 0; count--) {
        size_t at = random_below(size);
        size_t length = random_below(4) ? 1 : 1 + random_below(8);
        uint64_t value = random_below(2) ? random_below(256) : edges[random_below(sizeof(edges))];
        memset(bytes + at, (int)value, MIN(length, size - at));
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

struct path scratch_path(const char *name)
{
    if (!*folder) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof(folder), "%s/ringside-unit-XXXXXX", parent ? parent : "/tmp");
        require(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    struct path path;
    snprintf(path.text, sizeof(path.text), "%s/%s", folder, name);
    return path;
}

void scratch_write(const char *name, const void *data, size_t size)
{
    /* No O_TRUNC: ext4 answers it with a flush to disk, and some tests write thousands of times. */
    AUTO_CLOSE int fd = open(scratch_path(name).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0700);
    require(fd >= 0 && file_write_all(fd, data, size) == 0 && ftruncate(fd, (off_t)size) == 0);
}

void scratch_write_text(const char *name, const char *text)
{
    scratch_write(name, text, strlen(text));
}

void scratch_load(const char *name, struct buffer *out)
{
    require(file_load(AT_FDCWD, scratch_path(name).text, out) == 0 && out->data);
}

int scratch_open(const char *name)
{
    int fd = open(scratch_path(name).text, O_RDONLY | O_CLOEXEC);
    require(fd >= 0);
    return fd;
}

static bool succeeds(const char *command)
{
    struct path here = scratch_path("");
    char *arguments[] = {"sh", "-c", "cd \"$0\" && eval \"$1\"", here.text, (char *)command, NULL};
    pid_t pid;
    int status;
    return posix_spawnp(&pid, "sh", NULL, NULL, arguments, environ) == 0 &&
           waitpid(pid, &status, 0) == pid && status == 0;
}

void scratch_run(const char *format, ...)
{
    char command[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof(command), format, arguments);
    va_end(arguments);
    if (!succeeds(command))
        fail_msg("failed: %s", command);
}

void scratch_need(const char *what, const char *command)
{
    char quiet[512];
    snprintf(quiet, sizeof(quiet), "(%s) >/dev/null 2>&1", command);
    if (!succeeds(quiet)) {
        print_message("skipped: needs %s\n", what);
        skip();
    }
}
