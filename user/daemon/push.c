#include "daemon/push.h"

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <poll.h>
#include <sys/random.h>

#include "base/cleanup.h"
#include "daemon/push_formats.h"
#include "os/clock.h"
#include "os/thread.h"

#define FIRST_BACKOFF NS_PER_SECOND
#define MAX_BACKOFF (60 * NS_PER_SECOND)
#define LAST_CHANCE (5 * NS_PER_SECOND)
/* At exit, a server that is down is not worth the whole of that time. */
#define LAST_FAILURES 2
#define LOG_INTERVAL (60 * NS_PER_SECOND)
#define SHORTEST_SPAN (10 * NS_PER_MS)
#define FIRST_LOOK (10 * NS_PER_MS)

struct push {
    struct push_options options;
    struct thread reader;
    struct thread sender;
    int stop_bell;
    int sender_bell;
    _Atomic uint64_t give_up; /* 0 until it is stopped */
    atomic_bool all_read;
    struct service_line line;

    pthread_mutex_t lock; /* of these four */
    struct push_queue queue;
    size_t in_hand; /* bytes that the sender took from it */
    struct push_counts counts;
    uint64_t next_drop_log[PUSH_DROP_COUNT];

    /* The sender's own. */
    struct push_curl *curl;
    size_t max_size; /* lowered when the server asks for less */
    uint64_t backoff;
    uint64_t backoff_end;
    uint64_t asked_end; /* by Retry-After */
    uint64_t next_failure_log;
    unsigned last_failures;
    bool working; /* as far as the log has said */
};

const char *push_drop_name(enum push_drop reason)
{
    static const char *const names[PUSH_DROP_COUNT] = {"queue-full", "refused", "too-large",
                                                       "failed", "exiting"};
    return names[reason];
}

struct push_counts push_count(struct push *push)
{
    pthread_mutex_lock(&push->lock);
    struct push_counts counts = push->counts;
    counts.queued = push->queue.count + (push->in_hand != 0);
    counts.queued_bytes = push->queue.bytes + push->in_hand;
    pthread_mutex_unlock(&push->lock);
    return counts;
}

static struct error describe_counts(struct push *push)
{
    struct push_counts counts = push_count(push);
    uint64_t dropped = 0;
    for (size_t i = 0; i < PUSH_DROP_COUNT; i++)
        dropped += counts.dropped[i];
    struct error line;
    error_format(&line, "%" PRIu64 " sent, %" PRIu64 " retried, %" PRIu64 " dropped", counts.sent,
                 counts.retried, dropped);
    return line;
}

static bool is_due(uint64_t *next_log)
{
    uint64_t now = clock_now();
    bool due = now >= *next_log;
    *next_log = due ? now + LOG_INTERVAL : *next_log;
    return due;
}

static void count_drops(struct push *push, enum push_drop reason, size_t count, const char *why)
{
    pthread_mutex_lock(&push->lock);
    push->counts.dropped[reason] += count;
    bool due = count && is_due(&push->next_drop_log[reason]);
    pthread_mutex_unlock(&push->lock);
    if (due)
        log_warning("push: dropped a profile (%s): %s (%s so far)", push_drop_name(reason), why,
                    describe_counts(push).text);
}

static void enqueue(struct push *push, struct push_item *item, bool as_oldest)
{
    pthread_mutex_lock(&push->lock);
    size_t dropped = push_queue_put(&push->queue, item, as_oldest);
    push->in_hand = as_oldest ? 0 : push->in_hand;
    pthread_mutex_unlock(&push->lock);
    count_drops(push, PUSH_DROP_QUEUE_FULL, dropped, "the oldest made room");
}

static struct push_item *dequeue(struct push *push)
{
    pthread_mutex_lock(&push->lock);
    struct push_item *item = push_queue_take(&push->queue);
    push->in_hand = item ? item->trace.size : 0;
    pthread_mutex_unlock(&push->lock);
    return item;
}

/* `nanoseconds` may be UINT64_MAX. */
static void wait_for_bell(int bell, uint64_t nanoseconds)
{
    struct timespec time = clock_timespec(nanoseconds);
    ppoll(&(struct pollfd){.fd = bell, .events = POLLIN}, 1,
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
    return status ? status : open_stream(push, service_text(recording, "name"), error);
}

static void read_traces(struct push *push)
{
    struct push_item *item;
    int status;
    while ((status = push_item_read(push->line.fd, push->queue.limit, &item)) == -EFBIG || item) {
        if (item)
            enqueue(push, item, false);
        else
            count_drops(push, PUSH_DROP_TOO_LARGE, 1,
                        "it is larger than the queue; raise --push-queue, or lower --push-every");
        bell_ring(push->sender_bell);
    }
    count_drops(push, PUSH_DROP_FAILED, status != 0,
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
        wait_for_bell(push->stop_bell, pause);
        pause = MIN(2 * pause, NS_PER_SECOND);
    }
    atomic_store(&push->all_read, true);
    bell_ring(push->sender_bell);
    return NULL;
}

/* The random part keeps a fleet from coming back all at once. */
static void back_off(struct push *push, uint64_t asked, const struct error *why)
{
    push->backoff = push->backoff ? MIN(2 * push->backoff, MAX_BACKOFF) : FIRST_BACKOFF;
    uint64_t random = 0;
    if (getrandom(&random, sizeof(random), GRND_NONBLOCK) < 0)
        random = clock_now();
    uint64_t wait = MAX(asked, push->backoff / 2) + random % (push->backoff / 2);
    push->backoff_end = clock_now() + wait;
    push->asked_end = clock_now() + asked;
    push->last_failures += atomic_load(&push->give_up) != 0;
    if (!is_due(&push->next_failure_log))
        return;
    push->working = false;
    log_warning("push: %s; trying again in %.1f s (%s so far)", why->text,
                (double)wait / NS_PER_SECOND, describe_counts(push).text);
}

static void count_success(struct push *push, const struct service_export *export)
{
    pthread_mutex_lock(&push->lock);
    push->counts.sent++;
    push->counts.sent_samples += export->measure == MEASURE_CPU ? export->samples : 0;
    push->counts.last_success = clock_read_pair().utc;
    pthread_mutex_unlock(&push->lock);
    push->backoff = 0;
    /* A server's limit may have been raised, or have been a passing fault. */
    push->max_size = MIN(push->max_size + push->max_size / 16, push->options.max_size);
    if (!push->working)
        log_notice("push: the server is taking profiles (%s so far)", describe_counts(push).text);
    push->working = true;
}

/* Returns whether this profile is to be tried again. */
static bool post(struct push *push, struct push_item *item, struct push_profile *profile)
{
    pthread_mutex_lock(&push->lock);
    push->counts.retried += item->tried;
    pthread_mutex_unlock(&push->lock);
    struct push_response response;
    struct error why;
    enum push_verdict verdict = push_curl_post(push->curl, &profile->request, &response, &why)
                                    ? PUSH_TRY_LATER
                                    : push_judge(push->options.format, &response, &why);
    if (verdict == PUSH_TAKEN)
        count_success(push, &profile->export);
    else if (verdict == PUSH_REFUSED)
        count_drops(push, PUSH_DROP_REFUSED, 1, why.text);
    else if (verdict == PUSH_TRY_LATER)
        back_off(push, response.retry_after, &why);
    if (verdict == PUSH_TRY_SMALLER) {
        push->max_size = profile->size / 2;
        push->asked_end = push->backoff_end = clock_now() + response.retry_after;
        if (is_due(&push->next_failure_log))
            log_warning("push: %s; merging stacks to fit in %s (--push-max-size sets that)",
                        why.text, text_size(push->max_size).text);
    }
    return verdict == PUSH_TRY_LATER || verdict == PUSH_TRY_SMALLER;
}

/* Returns whether the item has more to be sent. */
static bool attempt(struct push *push, struct push_item *item)
{
    CLEANUP(push_profile_deinit) struct push_profile profile = {0};
    struct error error;
    int status = push_profile_make(&profile, &push->options, item, push->max_size, &error);
    uint64_t half = (item->span ? item->span : push->options.every) / 2;
    if (status == -E2BIG && half >= SHORTEST_SPAN) {
        item->span = half;
        return true;
    }
    if (status) {
        bool too_large = status == -EFBIG || status == -E2BIG;
        count_drops(push, too_large ? PUSH_DROP_TOO_LARGE : PUSH_DROP_FAILED, 1, error.text);
        push->max_size = push->options.max_size;
    }
    item->tried = !status && !profile.empty && post(push, item, &profile);
    if (item->tried)
        return true;
    pthread_mutex_lock(&push->lock);
    push->counts.lost_samples += item->from || item->measure ? 0 : profile.export.lost;
    pthread_mutex_unlock(&push->lock);
    item->measure = profile.has_next ? MEASURE_OFF_CPU : MEASURE_CPU;
    item->from += profile.has_next ? 0 : item->span;
    return profile.has_next || (item->span && item->from <= profile.export.length);
}

static void *run_sender(void *argument)
{
    struct push *push = argument;
    for (;;) {
        bell_clear(push->sender_bell);
        bool all_read = atomic_load(&push->all_read);
        uint64_t give_up = atomic_load(&push->give_up);
        uint64_t now = clock_now();
        uint64_t start = give_up ? push->asked_end : push->backoff_end;
        if (give_up && (MAX(now, start) >= give_up || push->last_failures >= LAST_FAILURES))
            return NULL;
        if (now < start) {
            wait_for_bell(push->sender_bell, start - now);
            continue;
        }
        struct push_item *item = dequeue(push);
        if (item && attempt(push, item)) {
            enqueue(push, item, true);
        } else if (item) {
            push_item_destroy(item);
            malloc_trim(0);
        } else if (all_read) {
            return NULL;
        } else {
            wait_for_bell(push->sender_bell, give_up ? give_up - now : UINT64_MAX);
        }
    }
}

static void release(struct push *push)
{
    push_stop(push);
    thread_join(&push->sender);
    service_line_cut(&push->line);
    thread_join(&push->reader);
    for (struct push_item *item; (item = dequeue(push)); push_item_destroy(item))
        push->counts.dropped[PUSH_DROP_EXITING]++;
    push_curl_destroy(push->curl);
    cleanup_close(&push->stop_bell);
    cleanup_close(&push->sender_bell);
}

int push_create(const struct push_options *options, struct push **result, struct error *error)
{
    AUTO_FREE struct push *push = malloc(sizeof(*push));
    if (!push)
        return error_system(error, -ENOMEM, "start pushing");
    *push = (struct push){.options = *options,
                          .stop_bell = bell_create(),
                          .sender_bell = bell_create(),
                          .line = SERVICE_LINE_INIT,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .queue.limit = options->queue_size,
                          .max_size = options->max_size};
    int status = push_curl_create(&push->options, &push->give_up, &push->curl, error);
    if (!status) {
        status = MIN(MIN(push->stop_bell, push->sender_bell), 0);
        status = status ? status : thread_start(&push->reader, "push-read", run_reader, push);
        status = status ? status : thread_start(&push->sender, "push-send", run_sender, push);
        if (status)
            error_system(error, status, "start pushing");
    }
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
    bell_ring(push->stop_bell);
    bell_ring(push->sender_bell);
}

void push_destroy(struct push *push)
{
    if (!push)
        return;
    release(push);
    log_notice("push: %s in all", describe_counts(push).text);
    free(push);
}
