/*
 * One thread runs libevent and owns every connection; each connection carries one request. Whatever
 * blocks is a task, on a thread that ends by ringing a bell. Work has a few places. All who need
 * the daemon's status share one more, so they are answered however many they are, or how busy it
 * is.
 */
#include "daemon/http.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <malloc.h>
#include <stdatomic.h>

#include "base/cleanup.h"
#include "daemon/http_reply.h"
#include "os/clock.h"
#include "os/thread.h"

#define PLACES 4
#define MAX_CONNECTIONS 64
#define MAX_REQUEST (16 * KIB)
#define REQUEST_SECONDS 10
#define STALL_SECONDS 30
#define CLOSING_SECONDS 2

struct task {
    struct http *http;
    struct thread thread;
    atomic_bool done;
};

/* It is taken until its thread has ended and its connection has closed. */
struct place {
    struct task task;
    struct connection *connection;
    const struct http_route *route;
    struct http_question question;
    struct http_answer answer;
    struct service_line line;
    struct http_relay relay;
};

struct connection {
    struct http *http;
    uint64_t number; /* rises with each; 0 if the slot is free */
    struct bufferevent *socket;
    struct evhttp_connection *handle;
    struct event *deadline;
    size_t received;
    struct evhttp_request *request;   /* until its answer is handed over */
    const struct http_route *waiting; /* for the status */
    struct place *place;
};

struct http {
    struct http_options options;
    struct http_token token;
    struct event_base *base;
    struct evhttp *server;
    struct evhttp_bound_socket *listener;
    struct thread thread;
    int bell;
    struct event *on_bell;
    atomic_bool closing;
    struct connection connections[MAX_CONNECTIONS];
    struct connection *newest; /* whose handle is not known yet */
    uint64_t accepted;
    struct place places[PLACES];
    struct task status_task;
    json_t *status; /* these two are that task's until it is joined */
    struct error status_error;
};

static void release_if_idle(struct place *place)
{
    if (!place->route || place->task.thread.running || place->connection)
        return;
    http_relay_deinit(&place->relay);
    service_line_close(&place->line);
    evhttp_clear_headers(&place->question.query);
    buffer_deinit(&place->answer.body);
    place->route = NULL;
    malloc_trim(0);
}

/* A connection whose deadline runs has asked nothing yet, and is not waited for. */
static void leave_if_done(struct http *http)
{
    for (size_t i = 0; i < MAX_CONNECTIONS; i++)
        if (http->connections[i].number && !evtimer_pending(http->connections[i].deadline, NULL))
            return;
    if (!http->listener)
        event_base_loopbreak(http->base);
}

static void count_input(struct evbuffer *input __attribute__((unused)),
                        const struct evbuffer_cb_info *change, void *argument)
{
    /* libevent limits headers and bodies, but not chunks' sizes or what follows a request. */
    struct connection *connection = argument;
    connection->received += change->n_added;
    if (connection->received > 2 * MAX_REQUEST)
        event_active(connection->deadline, EV_TIMEOUT, 0);
}

static void on_closed(struct evhttp_connection *handle __attribute__((unused)), void *argument)
{
    struct connection *connection = argument;
    /* libevent leaves an unanswered request to us if it noticed the client go. */
    if (connection->request && !evhttp_request_get_connection(connection->request))
        evhttp_request_free(connection->request);
    evbuffer_remove_cb(bufferevent_get_input(connection->socket), count_input, connection);
    event_del(connection->deadline);
    if (connection->place) {
        connection->place->connection = NULL;
        service_line_cut(&connection->place->line);
        release_if_idle(connection->place);
    }
    *connection = (struct connection){.http = connection->http, .deadline = connection->deadline};
    leave_if_done(connection->http);
}

/* libevent 2.1 tells of no new connection, but makes it the argument of its socket's callbacks. */
static void adopt_newest(struct http *http)
{
    struct connection *connection = TAKE(http->newest);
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
        connection->number = 0;
    }
    bufferevent_decref(connection->socket);
}

static void on_deadline(int fd __attribute__((unused)), short what __attribute__((unused)),
                        void *argument)
{
    struct connection *connection = argument;
    evhttp_connection_free(connection->handle);
}

static bool yields_before(const struct connection *one, const struct connection *other)
{
    return !one->waiting == !other->waiting ? one->number < other->number : !one->waiting;
}

/* Silent connections cannot keep out a probe: the oldest that waits for nothing makes room. */
static struct connection *make_room(struct http *http)
{
    struct connection *chosen = http->connections;
    for (struct connection *at = chosen; at < http->connections + MAX_CONNECTIONS; at++) {
        if (!at->number)
            return at;
        if (chosen->place || (!at->place && yields_before(at, chosen)))
            chosen = at;
    }
    evhttp_connection_free(chosen->handle);
    return chosen;
}

static struct bufferevent *on_accepted(struct event_base *base, void *argument)
{
    struct http *http = argument;
    adopt_newest(http);
    struct connection *connection = make_room(http);
    connection->socket = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!connection->socket)
        return NULL;
    bufferevent_incref(connection->socket);
    connection->number = ++http->accepted;
    http->newest = connection;
    /* That runs before the loop next polls, and so before the connection's first byte. */
    event_active(http->on_bell, EV_READ, 0);
    return connection->socket;
}

/* Such as too many open files. The socket stays readable, and the loop would spin. */
static void on_accept_failed(struct evconnlistener *listener __attribute__((unused)),
                             void *argument __attribute__((unused)))
{
    clock_sleep(100 * NS_PER_MS);
}

static void send_answer(struct connection *connection, struct http_answer *answer)
{
    http_reply_send(TAKE(connection->request), answer);
}

static void refuse(struct connection *connection, int code, const char *text)
{
    struct http_answer answer = {0};
    http_say(&answer, code, "%s", text);
    send_answer(connection, &answer);
}

static void finish_work(struct place *place)
{
    struct connection *connection = place->connection;
    if (!connection)
        release_if_idle(place);
    else if (!place->answer.from_line)
        send_answer(connection, &place->answer);
    else if (http_relay_start(&place->relay, &connection->request, &place->answer, place->line.fd))
        evhttp_connection_free(connection->handle);
}

static int read_query(struct evhttp_request *request, struct evkeyvalq *query)
{
    const char *text = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request));
    return evhttp_parse_query_str(text ? text : "", query);
}

static void answer_now(struct connection *connection, const struct http_route *route,
                       const json_t *status)
{
    struct http *http = connection->http;
    struct http_question question = {
        .service = http->options.service, .status = status, .push = http->options.push};
    struct http_answer answer = {0};
    read_query(connection->request, &question.query);
    route->answer(&question, &answer);
    evhttp_clear_headers(&question.query);
    send_answer(connection, &answer);
}

static void finish_status(struct http *http)
{
    for (struct connection *at = http->connections; at < http->connections + MAX_CONNECTIONS;
         at++) {
        const struct http_route *route = TAKE(at->waiting);
        if (route && http->status)
            answer_now(at, route, http->status);
        else if (route)
            refuse(at, 503, http->status_error.text);
    }
    json_decref(TAKE(http->status));
}

static void *end_task(struct task *task)
{
    atomic_store(&task->done, true);
    bell_ring(task->http->bell);
    return NULL;
}

static bool join_if_done(struct task *task)
{
    if (!atomic_exchange(&task->done, false))
        return false;
    thread_join(&task->thread);
    return true;
}

static void *run_status(void *argument)
{
    struct http *http = argument;
    http->status = service_status(http->options.service, &http->status_error);
    return end_task(&http->status_task);
}

static void *run_work(void *argument)
{
    struct place *place = argument;
    place->route->answer(&place->question, &place->answer);
    return end_task(&place->task);
}

static void begin_status(struct connection *connection, const struct http_route *route)
{
    struct thread *thread = &connection->http->status_task.thread;
    if (thread->running || thread_start(thread, "http-status", run_status, connection->http) == 0)
        connection->waiting = route;
    else
        refuse(connection, 503, "failed: cannot start a thread");
}

static void begin_work(struct connection *connection, const struct http_route *route)
{
    struct http *http = connection->http;
    struct place *place = http->places;
    while (place < http->places + PLACES && place->route)
        place++;
    if (place == http->places + PLACES) {
        refuse(connection, 429, "too-many: other requests have all the places; try again later");
        return;
    }
    *place = (struct place){.task.http = http,
                            .connection = connection,
                            .route = route,
                            .question = {.service = http->options.service, .line = &place->line},
                            .line = SERVICE_LINE_INIT};
    connection->place = place;
    read_query(connection->request, &place->question.query);
    if (thread_start(&place->task.thread, "http-work", run_work, place))
        refuse(connection, 503, "failed: cannot start a thread");
}

/* Returns whether the request may go on. If not, it has been answered. */
static bool admit(struct connection *connection, const struct http_route *route)
{
    struct evhttp_request *request = connection->request;
    const char *authorization =
        evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
    enum http_verdict verdict = route && route->kind == HTTP_KIND_STATUS
                                    ? HTTP_TOKEN_ACCEPTED
                                    : http_token_check(&connection->http->token, authorization);
    struct evkeyvalq query;
    bool well_formed = read_query(request, &query) == 0;
    evhttp_clear_headers(&query);
    enum evhttp_cmd_type method = evhttp_request_get_command(request);
    if (verdict == HTTP_TOKEN_UNSET)
        refuse(connection, 403, "not-allowed: the daemon has no token to check; its log says why");
    else if (verdict == HTTP_TOKEN_WRONG)
        refuse(connection, 401, "not-allowed: send the token as Bearer, or as the Basic password");
    else if (!route)
        refuse(connection, 404, "bad-request: there is no such route; see /");
    else if (method != EVHTTP_REQ_GET && method != EVHTTP_REQ_HEAD)
        refuse(connection, 405, "bad-request: use GET");
    else if (!well_formed)
        refuse(connection, 400, "bad-request: a query is NAME=VALUE&NAME=VALUE");
    return connection->request;
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct http *http = argument;
    struct connection *connection = http->connections;
    while (connection < http->connections + MAX_CONNECTIONS &&
           connection->handle != evhttp_request_get_connection(request))
        connection++;
    if (connection == http->connections + MAX_CONNECTIONS) {
        evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
        return;
    }
    connection->request = request;
    event_del(connection->deadline);
    /* Reading on, though nothing more is parsed, is how a client is seen to go away. */
    bufferevent_data_cb on_written;
    bufferevent_event_cb on_failed;
    bufferevent_getcb(connection->socket, NULL, &on_written, &on_failed, NULL);
    bufferevent_setcb(connection->socket, NULL, on_written, on_failed, connection->handle);
    bufferevent_set_timeouts(connection->socket, NULL, &(struct timeval){.tv_sec = STALL_SECONDS});
    bufferevent_enable(connection->socket, EV_READ);

    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    const struct http_route *route = http_find_route(path ? path : "");
    if (!admit(connection, route))
        return;
    if (route->kind == HTTP_KIND_PAGE)
        answer_now(connection, route, NULL);
    else if (route->kind == HTTP_KIND_STATUS)
        begin_status(connection, route);
    else if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        refuse(connection, 200, "");
    else
        begin_work(connection, route);
}

static void on_bell(int bell, short what __attribute__((unused)), void *argument)
{
    struct http *http = argument;
    bell_clear(bell);
    adopt_newest(http);
    if (join_if_done(&http->status_task))
        finish_status(http);
    for (struct place *place = http->places; place < http->places + PLACES; place++)
        if (join_if_done(&place->task))
            finish_work(place);
    if (atomic_load(&http->closing) && http->listener) {
        evhttp_del_accept_socket(http->server, TAKE(http->listener));
        event_base_loopexit(http->base, &(struct timeval){.tv_sec = CLOSING_SECONDS});
        leave_if_done(http);
    }
}

static void *run_loop(void *argument)
{
    struct http *http = argument;
    event_base_dispatch(http->base);
    adopt_newest(http);
    return NULL;
}

static int set_up(struct http *http, int descriptor)
{
    AUTO_CLOSE int fd = descriptor;
    if (http->bell < 0)
        return http->bell;
    if (!(http->base = event_base_new()) || !(http->server = evhttp_new(http->base)) ||
        !(http->on_bell = event_new(http->base, http->bell, EV_READ | EV_PERSIST, on_bell, http)) ||
        event_add(http->on_bell, NULL))
        return -ENOMEM;
    for (struct connection *at = http->connections; at < http->connections + MAX_CONNECTIONS;
         at++) {
        at->http = http;
        if (!(at->deadline = evtimer_new(http->base, on_deadline, at)))
            return -ENOMEM;
    }
    evhttp_set_max_headers_size(http->server, MAX_REQUEST);
    evhttp_set_max_body_size(http->server, MAX_REQUEST);
    evhttp_set_bevcb(http->server, on_accepted, http);
    evhttp_set_gencb(http->server, on_request, http);
    struct evconnlistener *listener = evconnlistener_new(
        http->base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (!listener)
        return -ENOMEM;
    fd = -1;
    evconnlistener_set_error_cb(listener, on_accept_failed);
    if (!(http->listener = evhttp_bind_listener(http->server, listener))) {
        evconnlistener_free(listener);
        return -ENOMEM;
    }
    return 0;
}

int http_create(const struct http_options *options, struct http **result, struct error *error)
{
    struct http_bound bound;
    AUTO_CLOSE int fd = http_address_listen(&options->address, &bound, error);
    if (fd < 0)
        return fd;
    struct http *http = calloc(1, sizeof(*http));
    if (!http)
        return error_system(error, -ENOMEM, "start the HTTP server");
    http->options = *options;
    http->status_task.http = http;
    http->bell = bell_create();
    if (options->no_auth)
        http->token.open = true;
    else if (options->token_path)
        http->token.path = options->token_path;
    else
        http->token.given = options->token;
    http_token_init(&http->token, options->service->socket_path);

    int status = set_up(http, TAKE_FD(fd));
    status = status ? status : thread_start(&http->thread, "http", run_loop, http);
    if (status) {
        http_destroy(http);
        return error_system(error, status, "start the HTTP server");
    }
    if (options->no_auth)
        log_warning("authentication is off (--no-auth), so %s %s can read every process's stacks",
                    bound.loopback ? "any local user who connects to" : "whoever can reach",
                    bound.text);
    log_notice("listening on http://%s", bound.text);
    *result = http;
    return 0;
}

void http_destroy(struct http *http)
{
    if (!http)
        return;
    atomic_store(&http->closing, true);
    bell_ring(http->bell);
    thread_join(&http->thread);
    if (http->server)
        evhttp_free(http->server);
    thread_join(&http->status_task.thread);
    json_decref(http->status);
    for (struct place *place = http->places; place < http->places + PLACES; place++) {
        thread_join(&place->task.thread);
        release_if_idle(place);
    }
    for (size_t i = 0; i < MAX_CONNECTIONS && http->connections[i].deadline; i++)
        event_free(http->connections[i].deadline);
    if (http->on_bell)
        event_free(http->on_bell);
    if (http->base)
        event_base_free(http->base);
    cleanup_close(&http->bell);
    http_token_deinit(&http->token);
    free(http);
}
