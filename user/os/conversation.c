#include "os/conversation.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/numbers.h"
#include "os/clock.h"

static int await(const struct conversation *conversation, short event)
{
    struct pollfd watched[] = {{conversation->fd, event, 0}, {conversation->cancel, POLLIN, 0}};
    uint64_t now = clock_now();
    struct timespec left =
        clock_timespec(conversation->deadline - MIN(now, conversation->deadline));
    if (now >= conversation->deadline || TEMP_FAILURE_RETRY(ppoll(watched, 2, &left, NULL)) <= 0)
        return -ETIMEDOUT;
    return watched[1].revents ? -ECANCELED : 0;
}

int conversation_send(const struct conversation *conversation, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        int status = await(conversation, POLLOUT);
        if (status)
            return status;
        ssize_t sent = send(conversation->fd, (const char *)data + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN)
            return -errno;
        done += (size_t)MAX(sent, 0);
    }
    return 0;
}

ssize_t conversation_receive(const struct conversation *conversation, void *data, size_t size)
{
    for (;;) {
        int status = await(conversation, POLLIN);
        if (status)
            return status;
        ssize_t got = recv(conversation->fd, data, size, 0);
        if (got >= 0 || errno != EAGAIN)
            return got < 0 ? -errno : got;
    }
}

int conversation_receive_all(const struct conversation *conversation, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = conversation_receive(conversation, (char *)data + done, size - done);
        if (got <= 0)
            return got ? (int)got : -ECONNRESET;
        done += (size_t)got;
    }
    return 0;
}
