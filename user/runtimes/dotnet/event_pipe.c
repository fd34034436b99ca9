/* The protocol is in the dotnet/diagnostics repository, as design-docs/ipc-protocol.md. */
#include "runtimes/dotnet/event_pipe.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/un.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/conversation.h"

#define MAGIC "DOTNET_IPC_V1"
#define HEADER_SIZE 20
#define SET_EVENT_PIPE 2
#define STOP_TRACING 1
#define COLLECT_TRACING_2 3
#define COLLECT_TRACING_3 4
#define REPLY_OK 0x00ff
#define FORMAT_NETTRACE 1
#define LEVEL_VERBOSE 5
#define ANSWER_NS (5 * NS_PER_SECOND)
#define RUNDOWN_NS (30 * NS_PER_SECOND)

static int connect_to(const struct process_handle *process)
{
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    const char *folder = process_handle_variable(process, "TMPDIR", &storage);
    char path[2 * sizeof(struct sockaddr_un)];
    snprintf(path, sizeof(path), "%.108s/dotnet-diagnostic-%d-%" PRIu64 "-socket",
             *folder ? folder : "/tmp", process->inner_pid, process->start_ticks);
    return process_root_connect(process, path);
}

int event_pipe_explain(int code, struct error *problem)
{
    if (code == -ENOENT)
        return error_set(
            problem, code,
            ".NET has no diagnostics socket, so its methods will have no names; start it "
            "without DOTNET_EnableDiagnostics=0, and with a /tmp that it can write to");
    if (code == -ENOTSUP)
        return error_set(problem, code,
                         "this version of .NET is unknown, so its methods will have no names; "
                         "Ringside needs .NET 8 or later");
    return error_set(
        problem, code, ".NET's methods will have no names, since asking it failed: %s%s",
        strerror(-code), code == -EACCES ? "; run with sudo, or grant CAP_DAC_OVERRIDE" : "");
}

static int send_request(const struct conversation *conversation, uint8_t command,
                        const struct buffer *body)
{
    CLEANUP(buffer_deinit) struct buffer message = {0};
    buffer_put(&message, MAGIC, sizeof(MAGIC));
    buffer_put_fixed(&message, HEADER_SIZE + body->size, 2);
    buffer_put(&message, (uint8_t[]){SET_EVENT_PIPE, command, 0, 0}, 4);
    buffer_put(&message, body->data, body->size);
    return message.failed || body->failed
               ? -ENOMEM
               : conversation_send(conversation, message.data, message.size);
}

static int receive_session_id(const struct conversation *conversation, uint64_t *id)
{
    uint8_t header[HEADER_SIZE];
    int status = conversation_receive_all(conversation, header, sizeof(header));
    if (status)
        return status;
    struct cursor in = cursor_over(header, sizeof(header));
    if (!cursor_match(&in, MAGIC, sizeof(MAGIC)))
        return -EBADMSG;
    uint64_t size = cursor_fixed(&in, 2);
    if (cursor_fixed(&in, 2) != REPLY_OK || size != HEADER_SIZE + sizeof(*id))
        return -ENOTSUP;
    return conversation_receive_all(conversation, id, sizeof(*id));
}

static int start(struct event_pipe *pipe, const struct process_handle *process,
                 const struct event_pipe_options *options, uint8_t command)
{
    *pipe = (struct event_pipe){.options = *options, .process = process, .fd = connect_to(process)};
    if (pipe->fd < 0)
        return pipe->fd;
    CLEANUP(buffer_deinit) struct buffer body = {0};
    buffer_put_fixed(&body, options->buffer_mib, 4);
    buffer_put_fixed(&body, FORMAT_NETTRACE, 4);
    buffer_put_fixed(&body, options->rundown, 1);
    if (command == COLLECT_TRACING_3)
        buffer_put_fixed(&body, false, 1); /* no stacks */
    buffer_put_fixed(&body, 1, 4);         /* one provider */
    buffer_put_fixed(&body, options->keywords, 8);
    buffer_put_fixed(&body, LEVEL_VERBOSE, 4);
    size_t length = strlen(options->provider) + 1;
    buffer_put_fixed(&body, length, 4);
    for (size_t i = 0; i < length; i++)
        buffer_put_fixed(&body, (uint8_t)options->provider[i], 2);
    buffer_put_fixed(&body, 0, 4); /* no arguments */
    struct conversation conversation = {pipe->fd, options->cancel, clock_now() + ANSWER_NS};
    int status = send_request(&conversation, command, &body);
    if (status)
        return status;
    return receive_session_id(&conversation, &pipe->id);
}

/* Before .NET 9, every event takes its thread's stack. */
int event_pipe_start(struct event_pipe *pipe, const struct process_handle *process,
                     const struct event_pipe_options *options)
{
    int status = start(pipe, process, options, COLLECT_TRACING_3);
    if (status != -ENOTSUP)
        return status;
    event_pipe_close(pipe);
    return start(pipe, process, options, COLLECT_TRACING_2);
}

int event_pipe_read(struct event_pipe *pipe, uint64_t deadline)
{
    struct conversation conversation = {pipe->fd, pipe->options.cancel, deadline};
    int status = 0;
    while (status == 0 && !pipe->stream.ended) {
        uint8_t block[16384];
        ssize_t got = conversation_receive(&conversation, block, sizeof(block));
        status = got > 0 ? nettrace_feed(&pipe->stream, block, (size_t)got, pipe->options.take,
                                         pipe->options.context)
                 : got   ? (int)got
                         : -ECONNRESET;
    }
    return status;
}

static int ask_to_stop(const struct event_pipe *pipe, int fd)
{
    CLEANUP(buffer_deinit) struct buffer body = {0};
    buffer_put_fixed(&body, pipe->id, 8);
    return send_request(&(struct conversation){fd, -1, clock_now() + ANSWER_NS}, STOP_TRACING,
                        &body);
}

/* The runtime answers only after it has sent everything, so the answer is not waited for. */
int event_pipe_stop(struct event_pipe *pipe)
{
    AUTO_CLOSE int fd = connect_to(pipe->process);
    int status = fd;
    if (fd >= 0)
        status = ask_to_stop(pipe, fd);
    pipe->id = 0;
    if (status)
        return status;
    return event_pipe_read(pipe, clock_now() + RUNDOWN_NS);
}

/* A runtime has only 64 sessions, and may not notice that the reader of a quiet one has gone. */
void event_pipe_close(struct event_pipe *pipe)
{
    if (pipe->id && !pipe->stream.ended) {
        AUTO_CLOSE int fd = connect_to(pipe->process);
        if (fd >= 0)
            ask_to_stop(pipe, fd);
    }
    cleanup_close(&pipe->fd);
    nettrace_deinit(&pipe->stream);
    *pipe = EVENT_PIPE_EMPTY;
}
