/*
 * Shows a folder elsewhere through FUSE: hung_fs FOLDER MOUNT. While the file FOLDER/hang-CALL
 * exists, that call hangs, and the file FOLDER/hung says that one does. Processes that are named
 * "spared" are still served, as is `env`, which starts them.
 */
#define FUSE_USE_VERSION 31
#include <errno.h>
#include <fuse3/fuse.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int folder;

static bool is_spared(void)
{
    char path[32];
    char name[16] = {0};
    snprintf(path, sizeof(path), "/proc/%d/comm", fuse_get_context()->pid);
    int fd = open(path, O_RDONLY);
    bool spared = read(fd, name, sizeof(name) - 1) > 0 &&
                  (strcmp(name, "spared\n") == 0 || strcmp(name, "env\n") == 0);
    close(fd);
    return spared;
}

static void hang_while(const char *flag)
{
    if (faccessat(folder, flag, F_OK, 0) || is_spared())
        return;
    close(openat(folder, "hung", O_WRONLY | O_CREAT, 0644));
    while (faccessat(folder, flag, F_OK, 0) == 0)
        usleep(10000);
}

static int on_getattr(const char *path, struct stat *status, struct fuse_file_info *file)
{
    (void)file;
    hang_while("hang-getattr");
    return fstatat(folder, path[1] ? path + 1 : ".", status, 0) ? -errno : 0;
}

static int on_open(const char *path, struct fuse_file_info *file)
{
    hang_while("hang-open");
    int fd = openat(folder, path + 1, O_RDONLY);
    file->fh = (uint64_t)fd;
    /* Else each open would drop the pages that a spared process runs from. */
    file->keep_cache = true;
    /* And the others must not be served from those pages. */
    file->direct_io = !is_spared();
    return fd < 0 ? -errno : 0;
}

static int on_read(const char *path, char *data, size_t size, off_t at, struct fuse_file_info *file)
{
    (void)path;
    hang_while("hang-read");
    ssize_t got = pread((int)file->fh, data, size, at);
    return got < 0 ? -errno : (int)got;
}

static int on_flush(const char *path, struct fuse_file_info *file)
{
    (void)path, (void)file;
    hang_while("hang-flush");
    return 0;
}

static int on_release(const char *path, struct fuse_file_info *file)
{
    (void)path;
    return close((int)file->fh);
}

static void *on_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
    connection->want &= ~(unsigned)FUSE_CAP_AUTO_INVAL_DATA;
    config->use_ino = true;
    config->attr_timeout = config->entry_timeout = 0;
    puts("mounted");
    fflush(stdout);
    return NULL;
}

int main(int argc, char **argv)
{
    static const struct fuse_operations operations = {.init = on_init,
                                                      .getattr = on_getattr,
                                                      .open = on_open,
                                                      .read = on_read,
                                                      .flush = on_flush,
                                                      .release = on_release};
    if (argc != 3)
        return 2;
    folder = open(argv[1], O_PATH);
    char *arguments[] = {argv[0], "-f", argv[2], NULL};
    return fuse_main(3, arguments, &operations, NULL);
}
