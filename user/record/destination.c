#include "record/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/param.h>

#include "base/cleanup.h"
#include "os/clock.h"

/* A wait notices this soon that it has been given up. */
#define SLICE_MS 100

struct fd_destination {
    struct destination base;
    int fd;
};

int destination_write(void *destination, const void *data, size_t size)
{
    struct destination *self = destination;
    return self->abandoned ? -ECANCELED : self->write(self, data, size);
}

void destination_destroy(struct destination *destination)
{
    if (destination && destination->destroy)
        destination->destroy(destination);
}

void destination_abandon_if_stalled(struct destination *destination, uint64_t since,
                                    uint64_t patience)
{
    uint64_t stalled = destination->stalled_since;
    if (stalled && clock_now() > MAX(stalled, since) + patience)
        destination->abandoned = true;
}

static int note_stall(struct destination *destination)
{
    if (!destination->stalled_since)
        destination->stalled_since = clock_now();
    return destination->abandoned ? -ECANCELED : 0;
}

int destination_wait_out(struct destination *destination, int code)
{
    if (!destination->waits_for_room || (code != -ENOSPC && code != -EDQUOT))
        return code;
    destination->trouble = code;
    if (destination->while_waiting)
        destination->while_waiting(destination);
    clock_sleep(SLICE_MS * NS_PER_MS);
    return note_stall(destination);
}

int destination_write_to(struct destination *destination, int fd, const void *data, size_t size)
{
    int status = 0;
    for (size_t done = 0; status == 0 && done < size;) {
        ssize_t put = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));
        if (put >= 0) {
            done += (size_t)put;
            destination->stalled_since = 0;
        } else if (errno != EAGAIN) {
            status = destination_wait_out(destination, -errno);
        } else if ((status = note_stall(destination)) == 0) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, SLICE_MS);
        }
    }
    if (status == 0)
        destination->trouble = 0;
    return status;
}

static int write_fd(struct destination *self, const void *data, size_t size)
{
    return destination_write_to(self, ((struct fd_destination *)self)->fd, data, size);
}

/* Pipes and sockets have nothing to sync. */
static int sync_fd(struct destination *self)
{
    return fdatasync(((struct fd_destination *)self)->fd) && errno != EINVAL ? -errno : 0;
}

/* A network file system may tell of a failed write only at the next close, and only once. */
static int end_fd(struct destination *self, uint64_t first_time __attribute__((unused)),
                  uint64_t last_time __attribute__((unused)))
{
    int copy = fcntl(((struct fd_destination *)self)->fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return sync_fd(self);
    return close(copy) ? -errno : 0;
}

static void destroy_fd(struct destination *self)
{
    close(((struct fd_destination *)self)->fd);
    free(self);
}

struct destination *destination_for_fd(int fd, bool waits_for_room)
{
    struct fd_destination *self = malloc(sizeof(*self));
    if (!self) {
        close(fd);
        return NULL;
    }
    *self = (struct fd_destination){{.write = write_fd,
                                     .sync = sync_fd,
                                     .end = end_fd,
                                     .destroy = destroy_fd,
                                     .waits_for_room = waits_for_room},
                                    fd};
    return &self->base;
}
