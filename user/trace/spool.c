#include "trace/spool.h"

#include <errno.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "base/text.h"
#include "os/file.h"
#include "trace/header.h"

#define BLOCK_SIZE MIB

static int open_unnamed(const char *folder)
{
    AUTO_FREE char *path = NULL;
    if (asprintf(&path, "%s/ringside-XXXXXX", folder) < 0)
        return -ENOMEM;
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    unlink(path);
    return fd;
}

static int check_start(int copy, const char *name, struct error *error)
{
    CLEANUP(scanner_deinit) struct scanner scanner = {.fd = copy};
    struct trace_header header;
    lseek(copy, 0, SEEK_SET);
    int status = trace_header_read(&scanner, name, &header, error);
    lseek(copy, 0, SEEK_END);
    return status;
}

int trace_spool(int fd, const char *name, struct error *error)
{
    const char *folder = secure_getenv("TMPDIR");
    folder = folder && *folder ? folder : P_tmpdir;
    AUTO_FREE char *block = malloc(BLOCK_SIZE);
    AUTO_CLOSE int copy = block ? open_unnamed(folder) : -ENOMEM;
    int status = MIN(copy, 0);
    for (bool is_first = true; status == 0; is_first = false) {
        ssize_t got = file_read_all(fd, block, BLOCK_SIZE);
        if (got < 0)
            return error_set(error, (int)got, "cannot read %s: %s", name, strerror((int)-got));
        status = file_write_all(copy, block, (size_t)got);
        int fault = status == 0 && is_first ? check_start(copy, name, error) : 0;
        if (fault)
            return fault;
        if (status == 0 && got < (ssize_t)BLOCK_SIZE) {
            lseek(copy, 0, SEEK_SET);
            return TAKE_FD(copy);
        }
    }
    return error_set(error, status,
                     "cannot keep a copy of %s in %s, to find the range in it: %s; set TMPDIR",
                     name, folder, strerror(-status));
}
