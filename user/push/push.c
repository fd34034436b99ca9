#include "push/push.h"

#include <errno.h>
#include <poll.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/thread.h"
#include "push/sender.h"

/* At exit: from the stop, or from the last profile that the store took. */
#define LAST_CHANCE (5 * NS_PER_SECOND)
/* Kubernetes and the systemd unit wait for 30 seconds. */
#define LONGEST_EXIT (20 * NS_PER_SECOND)
/* At exit, a server that is down is not worth the whole of that time. */
#define LAST_FAILURES 2
#define FIRST_LOOK (10 * NS_PER_MS)
/* A slice that was read is not kept through a longer wait. */
#define SHORT_WAIT NS_PER_SECOND

struct push {
    struct push_options options;
    struct thread reader;
    struct thread sending;
    int stop_wakeup;
    int sender_wakeup;
    _Atomic uint64_t give_up; /* 0 until it is stopped */
    atomic_bool all_read;
    struct service_line line;
    struct push_totals totals;
    struct push_sender sender;

    pthread_mutex_t lock; /* of the queue, and of what the sender took from it */
    struct push_queue queue;
    size_t bytes_in_hand;
    size_t parts_in_hand;
};

struct push_counts push_count(struct push *push)
{
    pthread_mutex_lock(&push->lock);
    struct push_counts counts = push_totals_read(&push->totals);
    counts.queued = push_queue_count_parts(&push->queue) + push->parts_in_hand;
    counts.queued_bytes = push->queue.bytes + push->bytes_in_hand;
    pthread_mutex_unlock(&push->lock);
    return counts;
}

/* Takes over a new item, or the one in hand. */
static void enqueue(struct push *push, struct push_item *item)
{
    pthread_mutex_lock(&push->lock);
    if (item->serial)
        push->bytes_in_hand = push->parts_in_hand = 0;
    else
        atomic_store(&push->sender.has_news, true);
    size_t dropped = 0;
    if (item->parts.count)
        dropped = push_queue_put(&push->queue, item);
    else
        push_item_destroy(item);
    pthread_mutex_unlock(&push->lock);
    push_totals_drop(&push->totals, PUSH_DROP_QUEUE_FULL, dropped, "the oldest made room");
}

/* `is_empty` tells whether the queue had no item at all. */
static struct push_item *dequeue(struct push *push, bool with_failed, bool *is_empty)
{
    pthread_mutex_lock(&push->lock);
    *is_empty = push->queue.count == 0;
    atomic_store(&push->sender.has_news, false);
    struct push_item *item = push_queue_take(&push->queue, with_failed);
    push->bytes_in_hand = item ? item->trace.size : 0;
    push->parts_in_hand = item ? item->parts.count : 0;
    pthread_mutex_unlock(&push->lock);
    return item;
}

/* `nanoseconds` may be UINT64_MAX. */
static void wait_for_wakeup(int wakeup, uint64_t nanoseconds)
{
    struct timespec time = clock_timespec(nanoseconds);
    ppoll(&(struct pollfd){.fd = wakeup, .events = POLLIN}, 1,
          nanoseconds == UINT64_MAX ? NULL : &time, NULL);
}

static int open_stream(struct push *push, const char *name, struct error *error)
{
    json_t *request = json_pack("{sssssI}", "verb", "stream", "name", name, "every",
                                (json_int_t)push->options.every);
    return service_line_open(&push->line, push->options.service, request, error);
}

/* Asking by name first waits out the daemon's start, so hardly a sample is missed. */
static int join_recording(struct push *push, struct error *error)
{
    const struct service *service = push->options.service;
    if (open_stream(push, service->own_recording, error) == 0)
        return 0;
    AUTO_JSON json_t *recording = NULL;
    int status = service_find_recording(service, NULL, &recording, error);
    if (status)
        return status;
    return open_stream(push, service_text(recording, "name"), error);
}

static void read_traces(struct push *push)
{
    struct push_item *item;
    int status;
    while ((status = push_item_read(push->line.fd, push->queue.limit, &item)) == -EFBIG || item) {
        if (item)
            enqueue(push, item);
        else
            push_totals_drop(
                &push->totals, PUSH_DROP_TOO_LARGE, 1,
                "it is larger than the queue; raise --push-queue, or lower --push-every");
        wakeup_ring(push->sender_wakeup);
    }
    push_totals_drop(&push->totals, PUSH_DROP_FAILED, status != 0,
                     status == -ENOMEM ? "memory ran out" : "the daemon cut its trace short");
}

/* These need no word from here: there is just nothing to push, or the daemon has said why. */
static bool is_idle(const struct error *error)
{
    static const char *const codes[] = {"not-recording", "no-such-recording", "ended",
                                        "no-daemon",     "detached",          "already-detaching"};
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (service_error_is(error, codes[i]))
            return true;
    return false;
}

static void *run_reader(void *argument)
{
    struct push *push = argument;
    struct error logged = {0};
    for (uint64_t pause = FIRST_LOOK; !atomic_load(&push->give_up);) {
        struct error error;
        if (join_recording(push, &error) == 0) {
            read_traces(push);
            service_line_close(&push->line);
            logged.text[0] = 0;
            pause = FIRST_LOOK;
        } else if (!is_idle(&error) && strcmp(error.text, logged.text) != 0) {
            logged = error;
            log_warning("push: cannot read the recording '%s', or an only one: %s",
                        push->options.service->own_recording, error.text);
        }
        wait_for_wakeup(push->stop_wakeup, pause);
        pause = MIN(2 * pause, NS_PER_SECOND);
    }
    atomic_store(&push->all_read, true);
    wakeup_ring(push->sender_wakeup);
    return NULL;
}

static void rest(struct push *push, uint64_t nanoseconds)
{
    if (nanoseconds > SHORT_WAIT)
        push_parts_release(&push->sender.parts);
    wait_for_wakeup(push->sender_wakeup, nanoseconds);
}

/* Returns whether the store took anything. */
static bool send_round(struct push *push, struct push_item *item)
{
    bool has_progress = push_sender_send(&push->sender, item);
    enqueue(push, item);
    return has_progress;
}

static void send_until_stopped(struct push *push)
{
    const struct push_sender *sender = &push->sender;
    for (wakeup_clear(push->sender_wakeup); !atomic_load(&push->give_up);
         wakeup_clear(push->sender_wakeup)) {
        uint64_t now = clock_now();
        uint64_t start = MAX(sender->asked_end, sender->pause_end);
        if (now < start) {
            rest(push, start - now);
            continue;
        }
        bool is_empty;
        struct push_item *item = dequeue(push, now >= sender->retry_at, &is_empty);
        if (item)
            send_round(push, item);
        else
            rest(push, is_empty ? UINT64_MAX : sender->retry_at - now);
    }
}

static void send_what_is_left(struct push *push)
{
    struct push_sender *sender = &push->sender;
    uint64_t latest = atomic_load(&push->give_up) - LAST_CHANCE + LONGEST_EXIT;
    for (sender->failures = 0; sender->failures < LAST_FAILURES;) {
        wakeup_clear(push->sender_wakeup);
        bool all_read = atomic_load(&push->all_read);
        uint64_t give_up = atomic_load(&push->give_up);
        uint64_t now = clock_now();
        if (MAX(now, sender->asked_end) >= give_up)
            return;
        if (now < sender->asked_end) {
            rest(push, sender->asked_end - now);
            continue;
        }
        bool is_empty;
        struct push_item *item = dequeue(push, all_read, &is_empty);
        if (!item && all_read)
            return;
        if (!item)
            rest(push, give_up - now);
        else if (send_round(push, item))
            atomic_store(&push->give_up, MIN(clock_now() + LAST_CHANCE, latest));
    }
}

static void *run_sender(void *argument)
{
    send_until_stopped(argument);
    send_what_is_left(argument);
    return NULL;
}

static void release(struct push *push)
{
    push_stop(push);
    thread_join(&push->sending);
    service_line_cut(&push->line);
    thread_join(&push->reader);
    push_totals_drop(&push->totals, PUSH_DROP_EXITING, push_queue_count_parts(&push->queue),
                     "there is no more time to send it");
    while (push->queue.count)
        push_item_destroy(push_queue_take(&push->queue, true));
    push_sender_deinit(&push->sender);
    cleanup_close(&push->stop_wakeup);
    cleanup_close(&push->sender_wakeup);
}

static int start_sending(struct push *push, struct error *error)
{
    int status =
        push_sender_init(&push->sender, &push->options, &push->totals, &push->give_up, error);
    if (status)
        return status;
    status = MIN(MIN(push->stop_wakeup, push->sender_wakeup), 0);
    if (!status)
        status = thread_start(&push->reader, "push-read", run_reader, push);
    if (!status)
        status = thread_start(&push->sending, "push-send", run_sender, push);
    return status ? error_system(error, status, "start pushing") : 0;
}

int push_create(const struct push_options *options, struct push **result, struct error *error)
{
    AUTO_FREE struct push *push = malloc(sizeof(*push));
    if (!push)
        return error_system(error, -ENOMEM, "start pushing");
    *push = (struct push){.options = *options,
                          .stop_wakeup = wakeup_create(),
                          .sender_wakeup = wakeup_create(),
                          .line = SERVICE_LINE_INIT,
                          .totals = PUSH_TALLY_INIT,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .queue.limit = options->queue_size};
    push->options.every = push_profile_length(options->every);
    int status = start_sending(push, error);
    if (status) {
        release(push);
        return status;
    }
    log_notice("pushing to %.*s", (int)strcspn(options->url, "?"), options->url);
    *result = TAKE(push);
    return 0;
}

void push_stop(struct push *push)
{
    if (!push || atomic_load(&push->give_up))
        return;
    atomic_store(&push->give_up, clock_now() + LAST_CHANCE);
    wakeup_ring(push->stop_wakeup);
    wakeup_ring(push->sender_wakeup);
}

void push_destroy(struct push *push)
{
    if (!push)
        return;
    release(push);
    log_notice("push: %s in all", push_totals_describe(&push->totals).text);
    free(push);
}
