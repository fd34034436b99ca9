#include "fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <sanitizer/common_interface_defs.h>

#include "os/file.h"

static ARRAY(void *) copies;
static ARRAY(int) files;
static char folder_path[] = "/dev/shm/ringside-fuzz-XXXXXX";
static int folder = -1;

void fuzz_stop(const char *condition, const char *file, int line)
{
    /* Standard error is closed, since the code under test warns there. */
    char text[512];
    snprintf(text, sizeof(text), "%s:%d: not true: %s", file, line, condition);
    __sanitizer_report_error_summary(text);
    abort();
}

void *fuzz_copy(const void *data, size_t size)
{
    /* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): the sanitizer's is never NULL. */
    void *copy = malloc(size);
    require(copy && array_push(&copies, copy) == 0);
    return size ? memcpy(copy, data, size) : copy;
}

struct cursor fuzz_part(struct cursor *in)
{
    const uint8_t *mark = memmem(in->at, cursor_left(in), FUZZ_MARK, sizeof(FUZZ_MARK) - 1);
    size_t size = mark ? (size_t)(mark - in->at) : cursor_left(in);
    void *copy = fuzz_copy(cursor_take(in, size), size);
    cursor_match_literal(in, FUZZ_MARK);
    return cursor_over(copy, size);
}

char *fuzz_text(struct cursor *in)
{
    struct cursor part = fuzz_part(in);
    char *text = strndup((const char *)part.at, cursor_left(&part));
    require(text && array_push(&copies, text) == 0);
    return text;
}

int fuzz_file(struct cursor contents)
{
    int fd = file_from_memory(contents.at, cursor_left(&contents));
    require(fd >= 0 && array_push(&files, fd) == 0);
    return fd;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder_path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int fuzz_folder(void)
{
    if (folder < 0) {
        require(mkdtemp(folder_path) && atexit(remove_folder) == 0);
        folder = open(folder_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        require(folder >= 0);
    }
    return folder;
}

const char *fuzz_folder_path(void)
{
    fuzz_folder();
    return folder_path;
}

void fuzz_write(const char *name, struct cursor contents)
{
    AUTO_CLOSE int fd = openat(fuzz_folder(), name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    require(fd >= 0 && file_write_all(fd, contents.at, cursor_left(&contents)) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_one(cursor_over(data, size));
    while (copies.count)
        free(copies.items[--copies.count]);
    while (files.count)
        close(files.items[--files.count]);
    return 0;
}
