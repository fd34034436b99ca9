/*
 * Chains of libuv requests, on the loop and on its thread pool. Some fail, and some are cancelled.
 *
 *     sudo ringside record --async -- build/examples/libuv 5
 */
#include <stdio.h>
#include <stdlib.h>

#include <ringside/uv.h>

#define CONNECTIONS 8

struct connection {
    ringside_uv_fs_t file;
    ringside_uv_work_t query;
    ringside_uv_work_t prefetch;
    unsigned requests;
    unsigned outstanding;
};

static const struct ringside_label routes[] = {{"route", "/orders"}, {"route", "/users"}};
static uint64_t end;

static void serve(struct connection *connection);

__attribute__((noinline)) static void parse_rows(void)
{
    for (unsigned long i = 0, sum = 1; i < 500000; i++) {
        sum = sum * 31 + (i ^ sum >> 7);
        __asm__ volatile("" : "+r"(sum));
    }
}

static void run_query(uv_work_t *request)
{
    (void)request;
    uv_sleep(2);
    parse_rows();
}

static void run_prefetch(uv_work_t *request)
{
    (void)request;
}

static void on_work_done(uv_work_t *request, int status)
{
    (void)status;
    struct connection *connection = request->data;
    if (--connection->outstanding == 0 && uv_hrtime() < end)
        serve(connection);
}

static void on_page_found(uv_fs_t *request)
{
    struct connection *connection = request->data;
    uv_loop_t *loop = request->loop;
    uv_fs_req_cleanup(request);
    connection->outstanding = 2;
    ringside_uv_queue_work(loop, &connection->query, "query_database", run_query, on_work_done);
    ringside_uv_queue_work(loop, &connection->prefetch, "prefetch", run_prefetch, on_work_done);
    uv_cancel((uv_req_t *)&connection->prefetch.request);
}

static void on_root_found(uv_fs_t *request)
{
    struct connection *connection = request->data;
    uv_fs_req_cleanup(request);
    connection->requests++;
    ringside_uv_label(&routes[connection->requests % 4 != 0], 1);
    uv_fs_stat(request->loop, request, connection->requests % 7 ? "." : "no such page",
               RINGSIDE_UV(fs, &connection->file, "handle_request", on_page_found));
}

static void serve(struct connection *connection)
{
    uv_fs_stat(uv_default_loop(), &connection->file.request, "/",
               RINGSIDE_UV(fs, &connection->file, "serve", on_root_found));
}

int main(int argc, char **argv)
{
    double seconds = argc == 2 ? atof(argv[1]) : 0;
    if (seconds <= 0) {
        fprintf(stderr, "usage: %s SECONDS\n", argv[0]);
        return 2;
    }
    end = uv_hrtime() + (uint64_t)(seconds * 1e9);
    static struct connection connections[CONNECTIONS];
    for (struct connection *next = connections; next < connections + CONNECTIONS; next++) {
        next->file.request.data = next->query.request.data = next->prefetch.request.data = next;
        serve(next);
    }
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
