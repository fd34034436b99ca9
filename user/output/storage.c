#include "output/storage.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "os/clock.h"

/* A wait notices this soon that it has been given up. */
#define SLICE_MS 100

struct fd_storage {
    struct storage base;
    int fd;
};

int storage_write(void *storage, const void *data, size_t size)
{
    struct storage *self = storage;
    return self->abandoned ? -ECANCELED : self->write(self, data, size);
}

void storage_destroy(struct storage *storage)
{
    if (storage && storage->destroy)
        storage->destroy(storage);
}

void storage_abandon_if_stalled(struct storage *storage, uint64_t since, uint64_t patience)
{
    uint64_t stalled = storage->stalled_since;
    if (stalled && clock_now() > MAX(stalled, since) + patience)
        storage->abandoned = true;
}

static int note_stall(struct storage *storage)
{
    if (!storage->stalled_since)
        storage->stalled_since = clock_now();
    return storage->abandoned ? -ECANCELED : 0;
}

int storage_wait_out(struct storage *storage, int code)
{
    if (!storage->waits_for_room || (code != -ENOSPC && code != -EDQUOT))
        return code;
    storage->trouble = code;
    if (storage->while_waiting)
        storage->while_waiting(storage);
    clock_sleep(SLICE_MS * NS_PER_MS);
    return note_stall(storage);
}

int storage_write_to(struct storage *storage, int fd, const void *data, size_t size)
{
    int status = 0;
    for (size_t done = 0; status == 0 && done < size;) {
        ssize_t put = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));
        if (put >= 0) {
            done += (size_t)put;
            storage->stalled_since = 0;
        } else if (errno != EAGAIN) {
            status = storage_wait_out(storage, -errno);
        } else if ((status = note_stall(storage)) == 0) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, SLICE_MS);
        }
    }
    if (status == 0)
        storage->trouble = 0;
    return status;
}

static int write_fd(struct storage *self, const void *data, size_t size)
{
    return storage_write_to(self, ((struct fd_storage *)self)->fd, data, size);
}

/* Pipes and sockets have nothing to sync. */
static int sync_fd(struct storage *self)
{
    return fdatasync(((struct fd_storage *)self)->fd) && errno != EINVAL ? -errno : 0;
}

/* A network file system may tell of a failed write only at the next close, and only once. */
static int end_fd(struct storage *self, uint64_t first_time __attribute__((unused)),
                  uint64_t last_time __attribute__((unused)))
{
    int copy = fcntl(((struct fd_storage *)self)->fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return sync_fd(self);
    return close(copy) ? -errno : 0;
}

static void destroy_fd(struct storage *self)
{
    close(((struct fd_storage *)self)->fd);
    free(self);
}

struct storage *storage_for_fd(int fd, bool waits_for_room)
{
    struct fd_storage *self = malloc(sizeof(*self));
    if (!self) {
        close(fd);
        return NULL;
    }
    *self = (struct fd_storage){{.write = write_fd,
                                 .sync = sync_fd,
                                 .end = end_fd,
                                 .destroy = destroy_fd,
                                 .waits_for_room = waits_for_room},
                                fd};
    return &self->base;
}
