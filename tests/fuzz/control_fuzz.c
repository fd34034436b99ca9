/*
 * A request on the control socket, from its bytes to its reply. Each part is sent by itself. No
 * verb is carried out, since it could name any process or path.
 */
#include <sys/epoll.h>
#include <sys/socket.h>

#include "control/listener.h"
#include "daemon/verbs.h"
#include "fuzz.h"
#include "http/address.h"
#include "os/file.h"

static struct listener listener;
static struct server *server;

static void start_server(void)
{
    CLEANUP(buffer_deinit) struct buffer path = {0};
    buffer_printf(&path, "%s/socket", fuzz_folder_path());
    struct error error;
    require(listener_init(&listener, buffer_text(&path), &error) == 0);
    require(server_create(listener.fd, epoll_create1(EPOLL_CLOEXEC), &server) == 0);
}

static int parse_options(struct request *request)
{
    struct job_settings defaults;
    options_init(&job_option_table, &defaults);
    CLEANUP(job_settings_deinit) struct job_settings settings;
    int status;
    if (request->verb->needs & NEEDS_JOB)
        status = job_settings_init_changed(&settings, &defaults, request->options, &request->error);
    else
        status = job_settings_init(&settings, request->options, &request->error);
    require(status || !settings.recording.output || *settings.recording.output == '/');
    array_for_each(pid, &settings.recording.target.pids.pids)
        require(*pid > 0);
    return status;
}

static void serve(void)
{
    server_service(server);
    struct request request = {.connection = server_next(server)};
    if (!request.connection)
        return;
    int status = requests_parse(&request);
    require(status || !request.name || !strchr(request.name, '/'));
    if (status == 0 && request.options)
        status = parse_options(&request);
    connection_answer(request.connection,
                      status ? control_failure(&request.error) : json_pack("{s:b}", "ok", true));
}

void fuzz_one(struct cursor in)
{
    struct http_address unused;
    http_address_parse(fuzz_text(&(struct cursor){in.at, in.end, false}), &unused);

    if (!server)
        start_server();
    struct sockaddr_un address;
    struct error error;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(fd >= 0 && control_address(listener.path, &address, &error) == 0 &&
            connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
    for (int count = 0; count < 8 && cursor_left(&in); count++) {
        struct cursor part = fuzz_part(&in);
        send(fd, part.at, cursor_left(&part), MSG_NOSIGNAL);
        serve();
    }
    shutdown(fd, SHUT_WR);
    serve();

    /* Whatever was sent, one line of JSON comes back. */
    char line[4096];
    ssize_t size = recv(fd, line, sizeof(line), MSG_DONTWAIT);
    require(size > 0 && memchr(line, '\n', (size_t)size) == line + size - 1);
    AUTO_JSON json_t *reply = json_loadb(line, (size_t)size, 0, NULL);
    require(json_is_true(json_object_get(reply, "ok")) ||
            json_is_string(json_object_get(reply, "message")));
}
