#include "http/reply.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>

#include "base/cleanup.h"
#include "base/text.h"

#define RETRY_SECONDS "5"

static void put_headers(struct evhttp_request *request, const struct http_answer *answer)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", answer->type);
    evhttp_add_header(headers, "Connection", "close");
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    if (answer->file_name) {
        char text[64];
        snprintf(text, sizeof(text), "attachment; filename=\"%s\"", answer->file_name);
        evhttp_add_header(headers, "Content-Disposition", text);
    }
    /* With this, `go tool pprof` shows the body of an error. */
    if (answer->code >= 400)
        evhttp_add_header(headers, "X-Go-Pprof", "1");
    if (answer->code == 401)
        evhttp_add_header(headers, "WWW-Authenticate", "Basic realm=\"Ringside\"");
    if (answer->code == 405)
        evhttp_add_header(headers, "Allow", "GET, HEAD");
    if (answer->code == 503)
        evhttp_add_header(headers, "Retry-After", RETRY_SECONDS);
}

void http_reply_unasked(int socket, const char *status, const char *reason)
{
    CLEANUP(buffer_deinit) struct buffer reply = {0};
    buffer_printf(&reply,
                  "HTTP/1.1 %s\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close\r\n"
                  "%sContent-Length: %zu\r\n\r\n%s\n",
                  status, *status == '5' ? "Retry-After: " RETRY_SECONDS "\r\n" : "",
                  strlen(reason) + 1, reason);
    /* Nothing has been sent before, so there is room. */
    send(socket, reply.data, reply.size, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void http_reply_send(struct evhttp_request *request, struct http_answer *answer)
{
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    bool has_body = answer->body.size && evhttp_request_get_command(request) != EVHTTP_REQ_HEAD;
    if (answer->body.failed ||
        (has_body && evbuffer_add(body, answer->body.data, answer->body.size))) {
        evhttp_send_error(request, HTTP_INTERNAL, NULL);
    } else {
        put_headers(request, answer);
        evhttp_send_reply(request, answer->code, NULL, NULL);
    }
    buffer_deinit(&answer->body);
}

static void on_relayed(struct evhttp_connection *handle __attribute__((unused)), void *argument)
{
    struct http_relay *relay = argument;
    event_add(relay->readable, NULL);
}

/* One piece at a time, so that a slow client's backlog stays in the daemon's bounded queue. */
static void on_readable(int fd, short what __attribute__((unused)), void *argument)
{
    struct http_relay *relay = argument;
    struct evhttp_request *request = *relay->request;
    uint8_t bytes[sizeof(relay->tail) + 64 * KIB];
    uint8_t *fresh = mempcpy(bytes, relay->tail, sizeof(relay->tail));
    ssize_t got = recv(fd, fresh, sizeof(bytes) - sizeof(relay->tail), MSG_DONTWAIT);
    struct evbuffer *piece = evhttp_request_get_output_buffer(request);
    if (got < 0 && errno == EAGAIN) {
        event_add(relay->readable, NULL);
    } else if (got > 0 && evbuffer_add(piece, fresh, (size_t)got) == 0) {
        memcpy(relay->tail, bytes + got, sizeof(relay->tail));
        evhttp_send_reply_chunk_with_cb(request, piece, on_relayed, relay);
    } else if (got <= 0 && memcmp(relay->tail, TRACE_TRAILER_MAGIC, sizeof(relay->tail)) == 0) {
        evhttp_send_reply_end(TAKE(*relay->request));
    } else {
        /* Without the last chunk, the client knows that its download is cut short. */
        evhttp_connection_free(evhttp_request_get_connection(request));
    }
}

int http_relay_start(struct http_relay *relay, struct evhttp_request **request,
                     const struct http_answer *answer, int fd)
{
    struct event_base *base = evhttp_connection_get_base(evhttp_request_get_connection(*request));
    *relay = (struct http_relay){.request = request,
                                 .readable = event_new(base, fd, EV_READ, on_readable, relay)};
    if (!relay->readable || event_add(relay->readable, NULL))
        return -ENOMEM;
    put_headers(*request, answer);
    evhttp_send_reply_start(*request, answer->code, NULL);
    return 0;
}

void http_relay_deinit(struct http_relay *relay)
{
    if (relay->readable)
        event_free(TAKE(relay->readable));
}
