/*
 * One thread runs libevent and owns every connection. Whatever blocks is a task, on a thread that
 * ends by ringing a wake-up. Work has a few worker slots, and a short queue for them. All who need
 * the daemon's status share one more, so they are answered however many they are, or how busy it
 * is.
 */
#include "http/http.h"

#include <errno.h>
#include <event2/event.h>
#include <malloc.h>
#include <stdatomic.h>

#include "base/cleanup.h"
#include "http/connections.h"
#include "http/reply.h"
#include "os/clock.h"
#include "os/thread.h"

#define WORKER_SLOTS 4
/* Half of the connections, so that a probe always finds one that is free or can be displaced. */
#define MAX_QUEUED (HTTP_MAX_CONNECTIONS / 2)
#define QUEUE_NS (5 * NS_PER_SECOND)
#define CLOSING_SECONDS 2

#define BUSY "too-many: other requests have all the worker_slots; try again later"

struct task {
    struct http *http;
    struct thread thread;
    atomic_bool done;
};

/* It is taken until its thread has ended and its connection has closed. */
struct worker_slot {
    struct task task;
    struct http_connection *connection;
    const struct http_route *route;
    struct http_question question;
    struct http_answer answer;
    struct service_line line;
    struct http_relay relay;
};

struct http {
    struct http_options options;
    struct http_token token;
    struct event_base *base;
    struct http_connections connections;
    struct thread thread;
    int wakeup;
    struct event *on_wakeup;
    struct event *usher; /* gives free worker slots to those in the queue */
    atomic_bool closing;
    struct worker_slot worker_slots[WORKER_SLOTS];
    struct task status_task;
    json_t *status; /* these two are that task's until it is joined */
    struct error status_error;
};

static void release_if_idle(struct worker_slot *slot)
{
    if (!slot->route || slot->task.thread.running || slot->connection)
        return;
    http_relay_deinit(&slot->relay);
    service_line_close(&slot->line);
    evhttp_clear_headers(&slot->question.query);
    buffer_deinit(&slot->answer.body);
    slot->route = NULL;
    malloc_trim(0);
    event_active(slot->task.http->usher, EV_TIMEOUT, 0);
}

static void on_closing(void *context __attribute__((unused)), struct http_connection *connection)
{
    if (!connection->slot)
        return;
    connection->slot->connection = NULL;
    service_line_cut(&connection->slot->line);
    release_if_idle(connection->slot);
}

static struct http *server_of(const struct http_connection *connection)
{
    return connection->all->handlers.context;
}

static void send_answer(struct http_connection *connection, struct http_answer *answer)
{
    connection->waiting = NULL;
    connection->since = clock_now();
    http_reply_send(TAKE(connection->request), answer);
}

static void refuse(struct http_connection *connection, int code, const char *text)
{
    struct http_answer answer = {0};
    http_say(&answer, code, "%s", text);
    send_answer(connection, &answer);
}

static void finish_work(struct worker_slot *slot)
{
    struct http_connection *connection = slot->connection;
    if (!connection)
        release_if_idle(slot);
    else if (!slot->answer.from_line)
        send_answer(connection, &slot->answer);
    else if (http_relay_start(&slot->relay, &connection->request, &slot->answer, slot->line.fd))
        evhttp_connection_free(connection->handle);
}

static int read_query(struct evhttp_request *request, struct evkeyvalq *query)
{
    const char *text = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request));
    return evhttp_parse_query_str(text ? text : "", query);
}

static int check_query(struct evhttp_request *request, const struct http_route *route,
                       struct error *error)
{
    CLEANUP(evhttp_clear_headers) struct evkeyvalq query;
    if (read_query(request, &query))
        return error_set(error, -EINVAL, "bad-request: a query is NAME=VALUE&NAME=VALUE");
    return http_check_parameters(route, &query, error);
}

static void answer_now(struct http_connection *connection, const struct http_route *route,
                       const json_t *status)
{
    struct http *http = server_of(connection);
    struct http_question question = {
        .service = http->options.service, .status = status, .push = http->options.push};
    struct http_answer answer = {0};
    read_query(connection->request, &question.query);
    route->answer(&question, &answer);
    evhttp_clear_headers(&question.query);
    send_answer(connection, &answer);
}

static bool waits_for(const struct http_connection *connection, enum http_kind kind)
{
    return connection->waiting && connection->waiting->kind == kind;
}

static void finish_status(struct http *http)
{
    http_for_each_connection(at, &http->connections) {
        if (!waits_for(at, HTTP_KIND_STATUS))
            continue;
        if (http->status)
            answer_now(at, at->waiting, http->status);
        else
            refuse(at, 503, http->status_error.text);
    }
    json_decref(TAKE(http->status));
}

static void *end_task(struct task *task)
{
    atomic_store(&task->done, true);
    wakeup_ring(task->http->wakeup);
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
    struct worker_slot *slot = argument;
    slot->route->answer(&slot->question, &slot->answer);
    return end_task(&slot->task);
}

static void begin_status(struct http_connection *connection, const struct http_route *route)
{
    struct http *http = server_of(connection);
    struct thread *thread = &http->status_task.thread;
    if (thread->running || thread_start(thread, "http-status", run_status, http) == 0)
        connection->waiting = route;
    else
        refuse(connection, 503, "failed: cannot start a thread");
}

static bool is_from_alloy(struct evhttp_request *request)
{
    const char *agent = evhttp_find_header(evhttp_request_get_input_headers(request), "User-Agent");
    return agent && strncmp(agent, "Alloy", strlen("Alloy")) == 0;
}

static void begin_work(struct http_connection *connection, struct worker_slot *slot)
{
    struct http *http = server_of(connection);
    *slot =
        (struct worker_slot){.task.http = http,
                             .connection = connection,
                             .route = TAKE(connection->waiting),
                             .question = {.service = http->options.service, .line = &slot->line},
                             .line = SERVICE_LINE_INIT};
    connection->slot = slot;
    read_query(connection->request, &slot->question.query);
    slot->question.is_from_alloy = is_from_alloy(connection->request);
    if (thread_start(&slot->task.thread, "http-work", run_work, slot))
        refuse(connection, 503, "failed: cannot start a thread");
}

static struct http_connection *first_in_queue(struct http *http)
{
    struct http_connection *first = NULL;
    http_for_each_connection(at, &http->connections)
        if (waits_for(at, HTTP_KIND_WORK) && (!first || at->since < first->since))
            first = at;
    return first;
}

static struct worker_slot *free_slot(struct http *http)
{
    for (struct worker_slot *slot = http->worker_slots; slot < http->worker_slots + WORKER_SLOTS;
         slot++)
        if (!slot->route)
            return slot;
    return NULL;
}

static void run_usher(int fd __attribute__((unused)), short what __attribute__((unused)),
                      void *argument)
{
    struct http *http = argument;
    for (struct http_connection *first; (first = first_in_queue(http));) {
        struct worker_slot *slot = free_slot(http);
        uint64_t waited = clock_now() - first->since;
        if (slot) {
            begin_work(first, slot);
        } else if (waited >= QUEUE_NS) {
            refuse(first, 503, BUSY);
        } else {
            struct timespec left = clock_timespec(QUEUE_NS - waited);
            evtimer_add(http->usher, (&(struct timeval){left.tv_sec, left.tv_nsec / 1000}));
            return;
        }
    }
}

static void queue_work(struct http_connection *connection, const struct http_route *route)
{
    struct http *http = server_of(connection);
    size_t queued = 0;
    http_for_each_connection(at, &http->connections)
        queued += waits_for(at, HTTP_KIND_WORK);
    if (queued == MAX_QUEUED) {
        refuse(connection, 503, BUSY);
        return;
    }
    connection->waiting = route;
    run_usher(-1, 0, http);
}

/* Returns whether the request may go on. If not, it has been answered. */
static bool admit(struct http_connection *connection, const struct http_route *route)
{
    struct evhttp_request *request = connection->request;
    const char *authorization =
        evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
    enum http_verdict verdict =
        route && route->kind == HTTP_KIND_STATUS
            ? HTTP_TOKEN_ACCEPTED
            : http_token_check(&server_of(connection)->token, authorization);
    struct error error;
    enum evhttp_cmd_type method = evhttp_request_get_command(request);
    if (verdict == HTTP_TOKEN_UNSET)
        refuse(connection, 403, "not-allowed: the daemon has no token to check; its log says why");
    else if (verdict == HTTP_TOKEN_WRONG)
        refuse(connection, 401, "not-allowed: send the token as Bearer, or as the Basic password");
    else if (!route)
        refuse(connection, 404, "bad-request: there is no such route; see /");
    else if (method != EVHTTP_REQ_GET && method != EVHTTP_REQ_HEAD)
        refuse(connection, 405, "bad-request: use GET");
    else if (check_query(request, route, &error))
        refuse(connection, 400, error.text);
    return connection->request;
}

static void on_request(void *context __attribute__((unused)), struct http_connection *connection)
{
    struct evhttp_request *request = connection->request;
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
        queue_work(connection, route);
}

static void on_wakeup(int wakeup, short what __attribute__((unused)), void *argument)
{
    struct http *http = argument;
    wakeup_clear(wakeup);
    if (join_if_done(&http->status_task))
        finish_status(http);
    for (struct worker_slot *slot = http->worker_slots; slot < http->worker_slots + WORKER_SLOTS;
         slot++)
        if (join_if_done(&slot->task))
            finish_work(slot);
    if (atomic_exchange(&http->closing, false)) {
        event_base_loopexit(http->base, &(struct timeval){.tv_sec = CLOSING_SECONDS});
        http_connections_stop(&http->connections);
    }
}

static void *run_loop(void *argument)
{
    struct http *http = argument;
    event_base_dispatch(http->base);
    return NULL;
}

static int set_up(struct http *http, int descriptor)
{
    AUTO_CLOSE int fd = descriptor;
    if (http->wakeup < 0)
        return http->wakeup;
    http->base = event_base_new();
    if (!http->base)
        return -ENOMEM;
    http->on_wakeup = event_new(http->base, http->wakeup, EV_READ | EV_PERSIST, on_wakeup, http);
    http->usher = evtimer_new(http->base, run_usher, http);
    if (!http->on_wakeup || !http->usher || event_add(http->on_wakeup, NULL))
        return -ENOMEM;
    return http_connections_init(&http->connections, http->base, TAKE_FD(fd),
                                 (struct http_handlers){http, on_request, on_closing});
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
    http->wakeup = wakeup_create();
    if (options->no_auth)
        http->token.open = true;
    else if (options->token_path)
        http->token.path = options->token_path;
    else
        http->token.given = options->token;
    http_token_init(&http->token, options->service->socket_path);

    int status = set_up(http, TAKE_FD(fd));
    if (status == 0)
        status = thread_start(&http->thread, "http", run_loop, http);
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
    wakeup_ring(http->wakeup);
    thread_join(&http->thread);
    http_connections_deinit(&http->connections);
    thread_join(&http->status_task.thread);
    json_decref(http->status);
    for (struct worker_slot *slot = http->worker_slots; slot < http->worker_slots + WORKER_SLOTS;
         slot++) {
        thread_join(&slot->task.thread);
        release_if_idle(slot);
    }
    if (http->usher)
        event_free(http->usher);
    if (http->on_wakeup)
        event_free(http->on_wakeup);
    if (http->base)
        event_base_free(http->base);
    cleanup_close(&http->wakeup);
    http_token_deinit(&http->token);
    free(http);
}
