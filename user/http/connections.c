#include "http/connections.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>

#include "base/cleanup.h"
#include "http/reply.h"
#include "os/clock.h"

#define MAX_REQUEST (16 * KIB)
/* libevent takes about 100 bytes for a header, however short. */
#define MAX_LINES 256
#define REQUEST_SECONDS 10
#define STALL_SECONDS 30
/* A client that sends its request at once is never displaced; a crowd of idle ones soon is. */
#define CHANCE_NS (250 * NS_PER_MS)
#define LOOK_AGAIN_US 20000

static void leave_if_done(struct http_connections *all)
{
    if (all->listener)
        return;
    http_for_each_connection(at, all)
        if (at->has_asked)
            return;
    event_base_loopbreak(all->base);
}

static bool has_sent_too_much(const struct http_connection *connection)
{
    return connection->bytes_received > 2 * MAX_REQUEST || connection->lines_received > MAX_LINES;
}

/* libevent limits headers and bodies, but not chunks' sizes or what follows a request. */
static void count_input(struct evbuffer *input, const struct evbuffer_cb_info *change,
                        void *argument)
{
    struct http_connection *connection = argument;
    if (!change->n_added)
        return;
    connection->bytes_received += change->n_added;
    struct evbuffer_ptr at;
    evbuffer_ptr_set(input, &at, evbuffer_get_length(input) - change->n_added, EVBUFFER_PTR_SET);
    while ((at = evbuffer_search(input, "\n", 1, &at)).pos >= 0) {
        connection->lines_received++;
        evbuffer_ptr_set(input, &at, 1, EVBUFFER_PTR_ADD);
    }
    if (has_sent_too_much(connection))
        event_active(connection->deadline, EV_TIMEOUT, 0);
}

static void on_closed(struct evhttp_connection *handle __attribute__((unused)), void *argument)
{
    struct http_connection *connection = argument;
    struct http_connections *all = connection->all;
    /* libevent leaves an unanswered request to us if it noticed the client go. */
    if (connection->request && !evhttp_request_get_connection(connection->request))
        evhttp_request_free(connection->request);
    evbuffer_remove_cb(bufferevent_get_input(connection->socket), count_input, connection);
    event_del(connection->deadline);
    all->handlers.on_closing(all->handlers.context, connection);
    *connection = (struct http_connection){.deadline = connection->deadline};
    event_active(all->doorman, EV_TIMEOUT, 0);
    leave_if_done(all);
}

static void turn_away(struct http_connection *connection, const char *status, const char *reason)
{
    if (!connection->has_asked)
        http_reply_unasked(bufferevent_getfd(connection->socket), status, reason);
    evhttp_connection_free(connection->handle);
}

static void on_deadline(int fd __attribute__((unused)), short what __attribute__((unused)),
                        void *argument)
{
    struct http_connection *connection = argument;
    if (has_sent_too_much(connection))
        turn_away(connection, "400 Bad Request", "bad-request: the request is too long");
    else
        turn_away(connection, "408 Request Timeout", "timeout: no whole request came in time");
}

/* libevent 2.1 tells of no new connection, but makes it the argument of its socket's callbacks. */
static void adopt_newest(struct http_connections *all)
{
    struct http_connection *connection = TAKE(all->newest);
    if (!connection)
        return;
    void *handle = NULL;
    bufferevent_getcb(connection->socket, NULL, NULL, NULL, &handle);
    connection->handle = handle;
    if (handle) {
        evhttp_connection_set_closecb(handle, on_closed, connection);
        evbuffer_add_cb(bufferevent_get_input(connection->socket), count_input, connection);
        evtimer_add(connection->deadline, &(struct timeval){.tv_sec = REQUEST_SECONDS});
    } else {
        connection->all = NULL;
    }
    bufferevent_decref(connection->socket);
}

static struct http_connection *find_free(struct http_connections *all)
{
    http_for_each_connection(at, all)
        if (!at->all)
            return at;
    return NULL;
}

/* Among connections that wait only for their client. Returns whether there was one. */
static bool displace_the_slowest(struct http_connections *all)
{
    struct http_connection *slowest = NULL;
    http_for_each_connection(at, all)
        if (!at->request && !at->slot && (!slowest || at->since < slowest->since))
            slowest = at;
    if (!slowest || clock_now() < slowest->since + CHANCE_NS)
        return false;
    turn_away(slowest, "503 Service Unavailable",
              "too-many: others needed this connection before its request came; try again");
    return true;
}

static void run_doorman(int fd __attribute__((unused)), short what __attribute__((unused)),
                        void *argument)
{
    struct http_connections *all = argument;
    adopt_newest(all);
    if (!all->listener)
        return;
    if (find_free(all) || displace_the_slowest(all))
        evconnlistener_enable(evhttp_bound_socket_get_listener(all->listener));
    else
        evtimer_add(all->doorman, &(struct timeval){.tv_usec = LOOK_AGAIN_US});
}

/* The listener is enabled only while a slot is free. */
static struct bufferevent *on_accepted(struct event_base *base, void *argument)
{
    struct http_connections *all = argument;
    adopt_newest(all);
    struct http_connection *connection = find_free(all);
    connection->socket = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!connection->socket)
        return NULL;
    bufferevent_incref(connection->socket);
    connection->all = all;
    connection->since = clock_now();
    all->newest = connection;
    if (!find_free(all))
        evconnlistener_disable(evhttp_bound_socket_get_listener(all->listener));
    /* The doorman runs before the loop next polls, and so before the connection's first byte. */
    event_active(all->doorman, EV_TIMEOUT, 0);
    return connection->socket;
}

/* Such as too many open files. The socket stays readable, and the loop would spin. */
static void on_accept_failed(struct evconnlistener *listener __attribute__((unused)),
                             void *argument __attribute__((unused)))
{
    clock_sleep(100 * NS_PER_MS);
}

static struct http_connection *find_asker(struct http_connections *all,
                                          struct evhttp_request *request)
{
    http_for_each_connection(at, all)
        if (at->handle == evhttp_request_get_connection(request))
            return at;
    return NULL;
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct http_connections *all = argument;
    struct http_connection *connection = find_asker(all, request);
    if (!connection) {
        evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
        return;
    }
    /* Its deadline is about to fire, and answers it. */
    if (has_sent_too_much(connection))
        return;
    connection->request = request;
    connection->has_asked = true;
    connection->since = clock_now();
    event_del(connection->deadline);
    /* Reading on, though nothing more is parsed, is how a client is seen to go away. */
    bufferevent_data_cb on_written;
    bufferevent_event_cb on_failed;
    bufferevent_getcb(connection->socket, NULL, &on_written, &on_failed, NULL);
    bufferevent_setcb(connection->socket, NULL, on_written, on_failed, connection->handle);
    bufferevent_set_timeouts(connection->socket, NULL, &(struct timeval){.tv_sec = STALL_SECONDS});
    bufferevent_enable(connection->socket, EV_READ);
    all->handlers.on_request(all->handlers.context, connection);
}

int http_connections_init(struct http_connections *all, struct event_base *base, int listening,
                          struct http_handlers handlers)
{
    AUTO_CLOSE int fd = listening;
    *all = (struct http_connections){.handlers = handlers,
                                     .base = base,
                                     .server = evhttp_new(base),
                                     .doorman = evtimer_new(base, run_doorman, all)};
    if (!all->server || !all->doorman)
        return -ENOMEM;
    http_for_each_connection(at, all) {
        at->deadline = evtimer_new(base, on_deadline, at);
        if (!at->deadline)
            return -ENOMEM;
    }
    evhttp_set_max_headers_size(all->server, MAX_REQUEST);
    evhttp_set_max_body_size(all->server, MAX_REQUEST);
    evhttp_set_bevcb(all->server, on_accepted, all);
    evhttp_set_gencb(all->server, on_request, all);
    struct evconnlistener *listener =
        evconnlistener_new(base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (!listener)
        return -ENOMEM;
    fd = -1;
    evconnlistener_set_error_cb(listener, on_accept_failed);
    all->listener = evhttp_bind_listener(all->server, listener);
    if (!all->listener) {
        evconnlistener_free(listener);
        return -ENOMEM;
    }
    return 0;
}

void http_connections_stop(struct http_connections *all)
{
    if (all->listener)
        evhttp_del_accept_socket(all->server, TAKE(all->listener));
    leave_if_done(all);
}

void http_connections_deinit(struct http_connections *all)
{
    adopt_newest(all);
    if (all->server)
        evhttp_free(all->server);
    http_for_each_connection(at, all)
        if (at->deadline)
            event_free(at->deadline);
    if (all->doorman)
        event_free(all->doorman);
}
