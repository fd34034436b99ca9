/* Shows a folder elsewhere through FUSE, and fails as planned: faulty_fs PLAN FOLDER MOUNT */
#define FUSE_USE_VERSION 31
#include <errno.h>
#include <fuse3/fuse.h>
#include <sys/stat.h>

#include "plan.h"

static struct plan *plan;
static int folder;

static const char *inside(const char *path)
{
    return path[1] ? path + 1 : ".";
}

static int result(long value)
{
    return value < 0 ? -errno : (int)value;
}

static void hang_if_planned(enum operation operation)
{
    if (plan_fails(plan, operation, true))
        while (plan->operation == operation)
            usleep(10000);
}

static int on_getattr(const char *path, struct stat *status, struct fuse_file_info *file)
{
    return result(file ? fstat((int)file->fh, status) : fstatat(folder, inside(path), status, 0));
}

static int on_create(const char *path, mode_t mode, struct fuse_file_info *file)
{
    hang_if_planned(OPEN_HANGS);
    int fd = openat(folder, inside(path), file->flags & (O_ACCMODE | O_CREAT | O_EXCL), mode);
    file->fh = (uint64_t)fd;
    /* Only then does a short write reach the writer. */
    file->direct_io = (file->flags & O_ACCMODE) != O_RDONLY;
    return fd < 0 ? -errno : 0;
}

static int on_open(const char *path, struct fuse_file_info *file)
{
    return on_create(path, 0, file);
}

static int on_read(const char *path, char *data, size_t size, off_t at, struct fuse_file_info *file)
{
    (void)path;
    hang_if_planned(READ_HANGS);
    return result(pread((int)file->fh, data, size, at));
}

static int on_write(const char *path, const char *data, size_t size, off_t at,
                    struct fuse_file_info *file)
{
    (void)path;
    if (plan_fails(plan, WRITE, true))
        return -EIO;
    size = plan_fails(plan, WRITE_SHORT, true) ? (size + 2) / 3 : size;
    return result(pwrite((int)file->fh, data, size, at));
}

static int on_flush(const char *path, struct fuse_file_info *file)
{
    (void)path, (void)file;
    return plan_fails(plan, CLOSE, true) ? -EIO : 0;
}

static int on_fsync(const char *path, int only_data, struct fuse_file_info *file)
{
    (void)path, (void)only_data, (void)file;
    return plan_fails(plan, SYNC, true) ? -EIO : 0;
}

static int on_release(const char *path, struct fuse_file_info *file)
{
    (void)path;
    return result(close((int)file->fh));
}

static int on_rename(const char *from, const char *to, unsigned flags)
{
    return result(renameat2(folder, inside(from), folder, inside(to), flags));
}

static int on_unlink(const char *path)
{
    return result(unlinkat(folder, inside(path), 0));
}

static int on_mkdir(const char *path, mode_t mode)
{
    return result(mkdirat(folder, inside(path), mode));
}

static void *on_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
    (void)connection;
    config->use_ino = config->hard_remove = true;
    config->attr_timeout = config->entry_timeout = 0;
    puts("mounted");
    fflush(stdout);
    return NULL;
}

int main(int argc, char **argv)
{
    static const struct fuse_operations operations = {.init = on_init,
                                                      .getattr = on_getattr,
                                                      .create = on_create,
                                                      .open = on_open,
                                                      .read = on_read,
                                                      .write = on_write,
                                                      .flush = on_flush,
                                                      .fsync = on_fsync,
                                                      .release = on_release,
                                                      .rename = on_rename,
                                                      .unlink = on_unlink,
                                                      .mkdir = on_mkdir};
    CHECK(argc == 4);
    plan = plan_open(argv[1]);
    folder = open(argv[2], O_PATH);
    char *arguments[] = {argv[0], "-f", argv[3], NULL};
    return fuse_main(3, arguments, &operations, NULL);
}
