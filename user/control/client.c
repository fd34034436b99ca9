#include "control/client.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "control/protocol.h"
#include "os/clock.h"

/* So that it is the daemon, which knows more, that reports a timeout. */
#define SLACK_NS (5 * NS_PER_SECOND)
#define MAX_REPLY (512 * MIB)
#define READ_SIZE 65536

static int connect_to(const char *path, uint64_t patience, struct error *error)
{
    struct sockaddr_un address;
    struct error cause;
    if (control_address(path, &address, &cause))
        return error_set(error, -ENAMETOOLONG, "no-daemon: %s", cause.text);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval limit = {.tv_sec = (time_t)(patience / NS_PER_SECOND)};
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) == 0 &&
        connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0)
        return TAKE_FD(fd);
    if (errno == EACCES)
        return error_set(error, -errno,
                         "not-allowed: %s is for root and the daemon's user; run with sudo", path);
    if (errno == EAGAIN)
        return error_set(error, -ETIMEDOUT, "timeout: the daemon at %s takes no connections", path);
    return error_set(
        error, -errno,
        "no-daemon: nothing answers at %s (%m); start `ringside daemon`, or give --socket", path);
}

/* Takes no byte beyond the newline, since a trace may follow. */
static int read_line(int fd, uint64_t deadline, struct buffer *line)
{
    for (uint64_t now; (now = clock_now()) < deadline;) {
        struct timespec left = clock_timespec(deadline - now);
        if (ppoll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, &left, NULL) != 1)
            continue;
        char *space = line->size < MAX_REPLY ? buffer_extend(line, READ_SIZE) : NULL;
        if (!space)
            return -ENOMEM;
        ssize_t got = recv(fd, space, READ_SIZE, MSG_PEEK);
        const char *end = got > 0 ? memchr(space, '\n', (size_t)got) : NULL;
        got = got > 0 ? recv(fd, space, (size_t)(end ? end + 1 - space : got), 0) : got;
        if (got <= 0)
            return -ECONNRESET;
        line->size -= READ_SIZE - (size_t)got;
        if (end)
            return 0;
    }
    return -ETIMEDOUT;
}

static int check_reply(const json_t *reply, struct error *error)
{
    if (json_is_true(json_object_get(reply, "ok")))
        return 0;
    const char *code = json_string_value(json_object_get(reply, "code"));
    const char *message = json_string_value(json_object_get(reply, "message"));
    return code && message
               ? error_set(error, -EREMOTEIO, "%s: %s", code, message)
               : error_set(error, -EPROTO, "no-daemon: what answers on the socket is not Ringside");
}

int control_call(const char *socket_path, json_t *request, json_t **reply, struct error *error)
{
    uint64_t timeout = (uint64_t)json_integer_value(json_object_get(request, "timeout"));
    uint64_t patience =
        MIN(timeout ? timeout : CONTROL_DEFAULT_TIMEOUT_NS, CONTROL_MAX_TIMEOUT_NS) + SLACK_NS;
    CLEANUP(buffer_deinit) struct buffer line = {0};
    control_put_line(&line, request);
    if (line.failed)
        return error_set(error, -ENOMEM, "failed: cannot make the request");
    AUTO_CLOSE int fd = connect_to(socket_path, patience, error);
    if (fd < 0)
        return fd;
    /* If the daemon hangs up first, its reply says why. */
    send(fd, line.data, line.size, MSG_NOSIGNAL);
    line.size = 0;
    int status = read_line(fd, clock_now() + patience, &line);
    if (status == -ETIMEDOUT)
        return error_set(error, status, "timeout: the daemon did not answer; it may be stopped");
    if (status)
        return error_set(error, status, "no-daemon: the daemon hung up without an answer");
    AUTO_JSON json_t *answer = json_loadb((const char *)line.data, line.size, 0, NULL);
    status = check_reply(answer, error);
    if (status == 0 && reply)
        *reply = TAKE(answer);
    if (status)
        return status;
    return TAKE_FD(fd);
}
