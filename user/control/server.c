#include "control/server.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "os/clock.h"

#define MAX_CONNECTIONS 128
#define PATIENCE_NS (5 * NS_PER_SECOND)
#define LAST_PATIENCE_NS NS_PER_SECOND
#define RETRY_NS (100 * NS_PER_MS)
#define READ_SIZE 4096

enum stage {
    FREE,
    READING,
    READY,
    TAKEN,
    WRITING,
};

struct connection {
    enum stage stage;
    int fd;
    pid_t peer;
    uint64_t deadline;
    struct buffer bytes; /* of the request, and then of the reply */
    size_t sent;
    json_t *request;
};

struct server {
    int listener;
    int poller;
    /* One to spare, for telling a client that there are too many. */
    struct connection connections[MAX_CONNECTIONS + 1];
};

/* Edge-triggered, since a socket is not read while its request is being worked on. */
static int watch(const struct server *server, int fd)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET};
    return epoll_ctl(server->poller, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

int server_create(int listener, int poller, struct server **result)
{
    AUTO_FREE struct server *server = calloc(1, sizeof(*server));
    if (!server)
        return -ENOMEM;
    server->listener = listener;
    server->poller = poller;
    int status = watch(server, listener);
    if (status == 0)
        *result = TAKE(server);
    return status;
}

static void hang_up(struct connection *connection)
{
    /* Closing with bytes unread would reset the connection, and could cost the peer its reply. */
    char unread[READ_SIZE];
    if (connection->fd >= 0 && shutdown(connection->fd, SHUT_RD) == 0)
        while (recv(connection->fd, unread, sizeof(unread), 0) > 0)
            continue;
    cleanup_close(&connection->fd);
    buffer_deinit(&connection->bytes);
    json_decref(connection->request);
    *connection = (struct connection){0};
}

static void write_some(struct connection *connection)
{
    const struct buffer *reply = &connection->bytes;
    while (!reply->failed && connection->sent < reply->size) {
        ssize_t put = send(connection->fd, reply->data + connection->sent,
                           reply->size - connection->sent, MSG_NOSIGNAL);
        if (put < 0 && errno == EAGAIN && clock_now() < connection->deadline)
            return;
        if (put < 0)
            break;
        connection->sent += (size_t)put;
    }
    hang_up(connection);
}

void server_destroy(struct server *server)
{
    uint64_t deadline = clock_now() + LAST_PATIENCE_NS;
    for (size_t i = 0; server && i < COUNT_OF(server->connections); i++) {
        struct connection *connection = &server->connections[i];
        while (connection->stage == WRITING && clock_now() < deadline) {
            poll(&(struct pollfd){.fd = connection->fd, .events = POLLOUT}, 1,
                 RETRY_NS / NS_PER_MS);
            write_some(connection);
        }
        if (connection->stage != FREE)
            hang_up(connection);
    }
    free(server);
}

void connection_answer(struct connection *connection, json_t *reply)
{
    buffer_deinit(&connection->bytes);
    control_put_line(&connection->bytes, reply);
    connection->stage = WRITING;
    connection->deadline = clock_now() + PATIENCE_NS;
    write_some(connection);
}

int connection_hand_over(struct connection *connection)
{
    CLEANUP(buffer_deinit) struct buffer line = {0};
    control_put_line(&line, json_pack("{s:b}", "ok", true));
    AUTO_CLOSE int fd = TAKE_FD(connection->fd);
    hang_up(connection);
    /* Nothing has been sent before, so there is room. */
    if (line.failed || send(fd, line.data, line.size, MSG_NOSIGNAL) != (ssize_t)line.size)
        return -EPIPE;
    return TAKE_FD(fd);
}

static void refuse(struct connection *connection, const char *text)
{
    struct error error;
    error_format(&error, "%s", text);
    connection_answer(connection, control_failure(&error));
}

static void parse(struct connection *connection)
{
    connection->request = json_loadb((const char *)connection->bytes.data, connection->bytes.size,
                                     JSON_REJECT_DUPLICATES, NULL);
    buffer_deinit(&connection->bytes);
    const json_t *version = json_object_get(connection->request, "version");
    if (!json_is_integer(version))
        refuse(connection,
               "bad-request: a request is one line with a JSON object, which has a 'version'");
    else if (json_integer_value(version) != CONTROL_VERSION)
        refuse(connection, "unsupported-version: this daemon speaks version 1; restart it, or use "
                           "its own `ringside ctl`");
    else
        connection->stage = READY;
}

/* Takes no byte beyond the newline: one that follows is for whoever gets the socket. */
static void read_some(struct connection *connection)
{
    while (connection->stage == READING) {
        char bytes[READ_SIZE];
        ssize_t got = recv(connection->fd, bytes, sizeof(bytes), MSG_PEEK);
        if (got < 0 && errno == EAGAIN) {
            if (clock_now() >= connection->deadline)
                refuse(connection, "timeout: no whole request came within 5 seconds");
            return;
        }
        const char *end = got > 0 ? memchr(bytes, '\n', (size_t)got) : NULL;
        got = got > 0 ? recv(connection->fd, bytes, (size_t)(end ? end + 1 - bytes : got), 0) : got;
        buffer_put(&connection->bytes, bytes, got > 0 ? (size_t)got : 0);
        if (connection->bytes.size > CONTROL_MAX_REQUEST || connection->bytes.failed)
            refuse(connection, "bad-request: a request has at most 64 KiB");
        else if (end || got <= 0)
            parse(connection);
    }
}

/* Makes room, if need be, at the cost of whoever has kept us waiting longest. */
static struct connection *find_place(struct server *server)
{
    struct connection *oldest = NULL;
    for (struct connection *at = server->connections; at < server->connections + MAX_CONNECTIONS;
         at++) {
        if (at->stage == FREE)
            return at;
        if ((at->stage == READING || at->stage == WRITING) &&
            (!oldest || at->deadline < oldest->deadline))
            oldest = at;
    }
    if (oldest)
        hang_up(oldest);
    return oldest;
}

static void admit(struct server *server, int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    bool allowed = getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
                   (peer.uid == 0 || peer.uid == geteuid());
    struct connection *place = allowed && watch(server, fd) == 0 ? find_place(server) : NULL;
    struct connection *connection = place ? place : &server->connections[MAX_CONNECTIONS];
    *connection = (struct connection){READING, fd, allowed ? peer.pid : 0,
                                      .deadline = clock_now() + PATIENCE_NS};
    if (place) {
        read_some(connection);
        return;
    }
    refuse(connection,
           allowed ? "too-many: the daemon is busy with 128 other requests; try again"
                   : "not-allowed: only root and the daemon's user may steer it; run with sudo");
    if (connection->stage != FREE)
        hang_up(connection);
}

/* Returns when to try again. A flood of connections gets no more than its turn. */
static uint64_t accept_some(struct server *server)
{
    for (size_t i = 0; i < MAX_CONNECTIONS / 4; i++) {
        int fd = accept4(server->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0)
            return errno == EAGAIN ? UINT64_MAX : clock_now() + RETRY_NS;
        admit(server, fd);
    }
    return 0;
}

uint64_t server_service(struct server *server)
{
    uint64_t due = accept_some(server);
    for (struct connection *at = server->connections; at < server->connections + MAX_CONNECTIONS;
         at++) {
        if (at->stage == READING)
            read_some(at);
        else if (at->stage == WRITING)
            write_some(at);
        if (at->stage == READING || at->stage == WRITING)
            due = MIN(due, at->deadline);
    }
    return due;
}

struct connection *server_next(struct server *server)
{
    struct connection *first = NULL;
    for (struct connection *at = server->connections; at < server->connections + MAX_CONNECTIONS;
         at++)
        if (at->stage == READY && (!first || at->deadline < first->deadline))
            first = at;
    if (first)
        first->stage = TAKEN;
    return first;
}

json_t *connection_request(const struct connection *connection)
{
    return connection->request;
}

pid_t connection_peer(const struct connection *connection)
{
    return connection->peer;
}
