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
    struct outlet_options outlet = {.destination = destination_for_fd(options->socket, false),
                                    .queue_limit = options->memory / 2,
                                    .intern_limit = options->memory / 2,
                                    .cut_every = options->every};
    if (recording_add_outlet(recording, &outlet, &reader.outlet) == 0)
        readers->list.items[readers->list.count++] = reader;
}

/* One that has only shut its own side, as netcat does, still wants the rest. */
static void listen_to(struct reader *reader)
{
    struct pollfd state = {.fd = reader->socket, .events = POLLIN};
    poll(&state, 1, 0);
    char byte;
    if (state.revents & (POLLHUP | POLLERR) || outlet_progress(reader->outlet).status) {
        outlet_destination(reader->outlet)->abandoned = true;
        outlet_close(reader->outlet, "the reader left");
    } else if (state.revents && recv(reader->socket, &byte, 1, 0) == 1) {
        outlet_close(reader->outlet, "interrupted");
    } else if (clock_now() >= reader->end) {
        reader->end = UINT64_MAX;
        outlet_close(reader->outlet, "time was up");
    }
}

uint64_t readers_service(struct readers *readers, struct recording *recording,
                         uint64_t closing_since)
{
    uint64_t due = UINT64_MAX;
    size_t kept = 0;
    array_for_each(reader, &readers->list) {
        if (outlet_progress(reader->outlet).done) {
            recording_remove_outlet(recording, reader->outlet);
            continue;
        }
        listen_to(reader);
        due = MIN(due, reader->end);
        if (closing_since) {
            destination_abandon_if_stalled(outlet_destination(reader->outlet), closing_since,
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
        outlet_destination(reader->outlet)->abandoned = true;
}

void readers_deinit(struct readers *readers)
{
    array_free(&readers->list);
}

json_t *readers_status(const struct readers *readers)
{
    json_t *all = json_array();
    array_for_each(reader, &readers->list) {
        struct sink_progress progress = outlet_progress(reader->outlet);
        json_array_append_new(all, json_pack("{s:I, s:I, s:I}", "samples",
                                             (json_int_t)progress.totals.samples, "lost",
                                             (json_int_t)progress.known_lost, "bytes",
                                             (json_int_t)progress.bytes));
    }
    return all;
}
