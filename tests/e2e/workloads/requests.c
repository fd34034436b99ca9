/* The libuv requests that the example does not make. Each is freed by its own callback. */
#include <sys/socket.h>

#include <ringside/uv.h>

#include "workload.h"

#define NEW(type) ((ringside_uv_##type##_t *)calloc(1, sizeof(ringside_uv_##type##_t)))

static uv_pipe_t stream;

FRAME static void on_shutdown(uv_shutdown_t *request, int status)
{
    CHECK(status == 0);
    free(request);
    burn(50);

    ringside_uv_write_t refused;
    uv_buf_t text = uv_buf_init("late", 4);
    CHECK(ringside_uv_submitted(&refused.trace,
                                uv_write(&refused.request, (uv_stream_t *)&stream, &text, 1,
                                         RINGSIDE_UV(write, &refused, "too_late", NULL))) < 0);
}

static void on_written(uv_write_t *request, int status)
{
    CHECK(status == 0);
    free(request);
    ringside_uv_shutdown_t *next = NEW(shutdown);
    uv_shutdown(&next->request, (uv_stream_t *)&stream,
                RINGSIDE_UV(shutdown, next, "hang_up", on_shutdown));
}

static void on_random(uv_random_t *request, int status, void *bytes, size_t size)
{
    CHECK(status == 0);
    free(request);
    ringside_uv_write_t *next = NEW(write);
    uv_buf_t text = uv_buf_init(bytes, (unsigned)size);
    uv_write(&next->request, (uv_stream_t *)&stream, &text, 1,
             RINGSIDE_UV(write, next, "send_key", on_written));
}

static void on_resolved(uv_getaddrinfo_t *request, int status, struct addrinfo *found)
{
    static char key[16];
    CHECK(status == 0);
    uv_freeaddrinfo(found);
    free(request);
    ringside_uv_random_t *next = NEW(random);
    uv_random(uv_default_loop(), &next->request, key, sizeof(key), 0,
              RINGSIDE_UV(random, next, "make_key", on_random));
}

int main(void)
{
    int pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    CHECK(uv_pipe_init(uv_default_loop(), &stream, 0) == 0 && uv_pipe_open(&stream, pair[0]) == 0);
    ringside_uv_getaddrinfo_t *first = NEW(getaddrinfo);
    uv_getaddrinfo(uv_default_loop(), &first->request,
                   RINGSIDE_UV(getaddrinfo, first, "resolve", on_resolved), "127.0.0.1", NULL,
                   &(struct addrinfo){.ai_flags = AI_NUMERICHOST});
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
