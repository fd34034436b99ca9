/* ringside ctl: sends one request, and shows its reply. */
#include <errno.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "cli/cli.h"
#include "cli/commands/result.h"
#include "cli/options/ctl_options.h"
#include "cli/ui/ctl_status.h"
#include "control/client.h"
#include "daemon/service.h"
#include "os/file.h"
#include "trace/codec.h"

#define TRAILER_MAGIC_SIZE (sizeof(TRACE_TRAILER_MAGIC) - 1)

/* Without the program's name, so that the code comes first. */
static int fail(const char *code, const struct error *error)
{
    fprintf(stderr, "%s%s\n", code, error->text);
    return EXIT_FAILED;
}

static volatile sig_atomic_t stream = -1;

/* The first of each signal asks the daemon to close the trace; the next ends us as usual. */
static void ask_for_end(int signal __attribute__((unused)))
{
    int before = errno;
    send(stream, "\n", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    errno = before;
}

static void end_stream_on_signal(int connection)
{
    stream = connection;
    struct sigaction action = {.sa_handler = ask_for_end, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

/* Returns -ECONNRESET if the trace did not come whole. */
static int copy_trace(int connection, int output)
{
    char bytes[TRAILER_MAGIC_SIZE + 65536] = {0};
    for (;;) {
        ssize_t got =
            read(connection, bytes + TRAILER_MAGIC_SIZE, sizeof(bytes) - TRAILER_MAGIC_SIZE);
        if (got <= 0)
            return memcmp(bytes, TRACE_TRAILER_MAGIC, TRAILER_MAGIC_SIZE) == 0 ? 0 : -ECONNRESET;
        int status = file_write_all(output, bytes + TRAILER_MAGIC_SIZE, (size_t)got);
        if (status)
            return status;
        memmove(bytes, bytes + got, TRAILER_MAGIC_SIZE);
    }
}

static int receive_trace(const struct ctl_options *options, struct result *result, int connection)
{
    struct error error;
    AUTO_CLOSE int output = result_open(result, false, &error);
    if (output < 0)
        return fail("failed: ", &error);
    result_settle(result);
    if (strcmp(options->verb, "stream") == 0)
        end_stream_on_signal(connection);
    int status = copy_trace(connection, output);
    if (status == 0 && close(TAKE_FD(output)))
        status = -errno;
    if (status == -ECONNRESET)
        error_format(&error, "the daemon cut the trace short, as it does to a reader that stalls, "
                             "or for a reason that it logs; what came before can be read");
    else if (status)
        error_format(&error, "cannot write the trace: %s", strerror(-status));
    if (status)
        return fail("failed: ", &error);
    return result_finish_default(result);
}

static int show(const struct ctl_options *options, json_t *reply)
{
    json_t *status = json_object_get(reply, "status");
    json_t *snapshot = json_object_get(reply, "snapshot");
    const char *text = json_string_value(json_object_get(reply, "text"));
    if (json_is_false(json_object_get(snapshot, "exact")))
        log_warning("the threads never all came to rest, so these stacks are not of one instant");
    if (options->json)
        cli_print_json(json_incref(status ? status : snapshot), true);
    else if (status)
        ctl_status_print(stdout, status);
    else if (text)
        fputs(text, stdout);
    if (strcmp(options->verb, "stop") == 0) {
        fputs("ringside: ", stderr);
        ctl_status_print_counts(stderr, json_object_get(reply, "recording"));
    }
    return cli_close_output(stdout, "the reply");
}

int cli_ctl(int argc, char **argv)
{
    CLEANUP(ctl_options_deinit) struct ctl_options options;
    ctl_options_parse(&options, argc, argv);
    const struct command_options *command = &options.start.command;
    struct error error;
    int status = command->arguments ? command_check(command, &error) : 0;
    if (status)
        return cli_fail_to_run(status, &error);

    CLEANUP(result_deinit) struct result result = {0};
    if (options.output)
        result_init(&result, options.output);

    if (wanted_range_was_typed(&options.range) &&
        service_put_range(options.socket, options.request, &options.range, &error))
        return fail("", &error);
    AUTO_JSON json_t *reply = NULL;
    AUTO_CLOSE int connection = control_call(options.socket, TAKE(options.request), &reply, &error);
    if (connection < 0)
        return fail("", &error);
    if (command->arguments)
        return cli_fail_to_run(command_become(command, &error), &error);
    return options.output ? receive_trace(&options, &result, connection) : show(&options, reply);
}
