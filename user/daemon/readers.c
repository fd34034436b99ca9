#include "daemon/readers.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/clock.h"

void readers_add(struct readers *readers, struct recording *recording,
                 const struct reader_options *options)
{
    if (array_reserve(&readers->list, 1)) {
        close(options->socket);
        return;
    }
    struct reader reader = {.socket = options->socket,
                            .end =
                                options->duration ? clock_now() + options->duration : UINT64_MAX};
    struct output_options output = {.storage = storage_for_fd(options->socket, false),
                                    .queue_limit = options->memory / 2,
                                    .intern_limit = options->memory / 2,
                                    .cut_every = options->every};
    if (recording_add_output(recording, &output, &reader.output) == 0)
        readers->list.items[readers->list.count++] = reader;
}

/* A reader that has only shut its own side, as netcat does, still wants the rest. */
static void listen_to(struct reader *reader)
{
    struct pollfd state = {.fd = reader->socket, .events = POLLIN};
    poll(&state, 1, 0);
    char byte;
    if (state.revents & (POLLHUP | POLLERR) || output_progress(reader->output).status) {
        output_storage(reader->output)->abandoned = true;
        output_close(reader->output, "the reader left");
    } else if (state.revents && recv(reader->socket, &byte, 1, 0) == 1) {
        output_close(reader->output, "interrupted");
    } else if (clock_now() >= reader->end) {
        reader->end = UINT64_MAX;
        output_close(reader->output, "time was up");
    }
}

uint64_t readers_service(struct readers *readers, struct recording *recording,
                         uint64_t closing_since)
{
    uint64_t due = UINT64_MAX;
    size_t kept = 0;
    array_for_each(reader, &readers->list) {
        if (output_progress(reader->output).done) {
            recording_remove_output(recording, reader->output);
            continue;
        }
        listen_to(reader);
        due = MIN(due, reader->end);
        if (closing_since) {
            storage_abandon_if_stalled(output_storage(reader->output), closing_since,
                                       READER_PATIENCE_NS);
            due = clock_now() + READER_CHECK_NS;
        }
        readers->list.items[kept++] = *reader;
    }
    readers->list.count = kept;
    return due;
}

void readers_abandon(struct readers *readers)
{
    array_for_each(reader, &readers->list)
        output_storage(reader->output)->abandoned = true;
}

void readers_deinit(struct readers *readers)
{
    array_free(&readers->list);
}

json_t *readers_status(const struct readers *readers)
{
    json_t *all = json_array();
    array_for_each(reader, &readers->list) {
        struct queue_progress progress = output_progress(reader->output);
        json_array_append_new(all, json_pack("{s:I, s:I, s:I}", "samples",
                                             (json_int_t)progress.totals.samples, "lost",
                                             (json_int_t)progress.known_lost, "bytes",
                                             (json_int_t)progress.bytes));
    }
    return all;
}
