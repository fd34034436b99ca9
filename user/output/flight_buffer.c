#include "output/flight_buffer.h"

#include <errno.h>
#include <pthread.h>

#include "abi/capture.h"
#include "base/text.h"
#include "os/clock.h"
#include "os/file.h"
#include "trace/splice.h"

/* Each segment names its frames again, and the oldest goes all at once; this is in between. */
#define SEGMENTS 8
#define MIN_SEGMENT_NS NS_PER_SECOND
#define MAX_SEGMENT_NS (60 * NS_PER_SECOND)

struct segment {
    atomic_uint references;
    struct budget *budget;
    uint64_t first;
    uint64_t last;
    size_t size;
    uint8_t bytes[];
};

struct flight {
    struct storage base;
    struct flight_options options;
    struct buffer open; /* the writer's, as is the next */
    size_t charged;
    atomic_uint_fast64_t open_since;
    atomic_size_t open_size;

    pthread_mutex_t lock;
    ARRAY(struct segment *) segments; /* oldest first */
    size_t bytes;
};

static void release(struct segment *segment)
{
    if (atomic_fetch_sub(&segment->references, 1) != 1)
        return;
    budget_return(segment->budget, segment->size);
    free(segment);
}

static int begin(struct storage *self, const char **file_name)
{
    ((struct flight *)self)->open_since = clock_now();
    *file_name = NULL;
    return 0;
}

static int write_some(struct storage *self, const void *data, size_t size)
{
    struct flight *flight = (struct flight *)self;
    buffer_put(&flight->open, data, size);
    flight->open_size = flight->open.size;
    budget_adjust(flight->options.budget, &flight->charged, flight->open.capacity);
    return flight->open.failed ? -ENOMEM : 0;
}

static bool holds_too_much(const struct flight *flight)
{
    struct budget *kept = flight->options.kept;
    /* The open segment's buffer can be twice its size. */
    return flight->bytes > flight->options.limit - 2 * flight_cut_size(flight) ||
           (!budget_has_room(kept, 0) && flight->bytes > kept->limit / RS_SLOTS);
}

static void drop_oldest(struct flight *flight, uint64_t now)
{
    struct segment **segments = flight->segments.items;
    size_t gone = 0;
    while (gone + 1 < flight->segments.count &&
           (holds_too_much(flight) || segments[gone]->last + flight->options.keep < now)) {
        flight->bytes -= segments[gone]->size;
        budget_return(flight->options.kept, segments[gone]->size);
        release(segments[gone++]);
    }
    flight->segments.count -= gone;
    memmove(segments, segments + gone, flight->segments.count * sizeof(void *));
}

static int end(struct storage *self, uint64_t first_time, uint64_t last_time)
{
    struct flight *flight = (struct flight *)self;
    size_t size = flight->open.size;
    struct segment *segment = malloc(sizeof(*segment) + size);
    if (!segment)
        return -ENOMEM;
    *segment = (struct segment){1, flight->options.budget, first_time, last_time, size};
    memcpy(segment->bytes, flight->open.data, size);
    budget_force(segment->budget, size);
    buffer_deinit(&flight->open);
    budget_adjust(flight->options.budget, &flight->charged, 0);

    pthread_mutex_lock(&flight->lock);
    flight->open_size = 0;
    int status = array_push(&flight->segments, segment);
    if (status == 0) {
        flight->bytes += size;
        budget_force(flight->options.kept, size);
        drop_oldest(flight, last_time);
    }
    pthread_mutex_unlock(&flight->lock);
    if (status)
        release(segment);
    return status;
}

struct flight *flight_create(const struct flight_options *options)
{
    struct flight *flight = calloc(1, sizeof(*flight));
    if (!flight)
        return NULL;
    flight->base = (struct storage){.begin = begin, .write = write_some, .end = end};
    flight->options = *options;
    pthread_mutex_init(&flight->lock, NULL);
    return flight;
}

void flight_destroy(struct flight *flight)
{
    if (!flight)
        return;
    array_for_each(segment, &flight->segments)
        release(*segment);
    array_free(&flight->segments);
    buffer_deinit(&flight->open);
    budget_return(flight->options.budget, flight->charged);
    budget_return(flight->options.kept, flight->bytes);
    pthread_mutex_destroy(&flight->lock);
    free(flight);
}

struct storage *flight_storage(struct flight *flight)
{
    return &flight->base;
}

uint64_t flight_cut_every(const struct flight *flight)
{
    return MIN(MAX(flight->options.keep / SEGMENTS, MIN_SEGMENT_NS), MAX_SEGMENT_NS);
}

size_t flight_cut_size(const struct flight *flight)
{
    return flight->options.limit / SEGMENTS;
}

struct flight_contents flight_contents(struct flight *flight, uint64_t now)
{
    pthread_mutex_lock(&flight->lock);
    size_t count = flight->segments.count;
    uint64_t first = count ? flight->segments.items[0]->first : flight->open_since;
    uint64_t last = now || !count ? now : flight->segments.items[count - 1]->last;
    struct flight_contents contents = {
        first && last > first ? MIN(last - first, flight->options.keep) : 0,
        flight->bytes + flight->open_size};
    pthread_mutex_unlock(&flight->lock);
    return contents;
}

int flight_take(struct flight *flight, uint64_t last, struct flight_range *flight_range)
{
    *flight_range = (struct flight_range){0};
    uint64_t length = last ? MIN(last, flight->options.keep) : flight->options.keep;
    pthread_mutex_lock(&flight->lock);
    size_t count = flight->segments.count;
    int status = count ? array_reserve(&flight_range->segments, count) : -ENODATA;
    if (status == 0) {
        uint64_t end_time = flight->segments.items[count - 1]->last;
        flight_range->from = end_time - MIN(length, end_time);
        array_for_each(segment, &flight->segments) {
            if ((*segment)->last <= flight_range->from)
                continue;
            (*segment)->references++;
            flight_range->segments.items[flight_range->segments.count++] = *segment;
        }
    }
    pthread_mutex_unlock(&flight->lock);
    return status;
}

void flight_range_deinit(struct flight_range *flight_range)
{
    array_for_each(segment, &flight_range->segments)
        release(*segment);
    array_free(&flight_range->segments);
}

static int add_segment(struct splice *splice, const struct segment *segment)
{
    struct trace_reader *reader;
    struct error error;
    int fd = file_from_memory(segment->bytes, segment->size);
    int status = fd < 0 ? fd : trace_reader_adopt(fd, "", &reader, &error);
    if (status)
        return status;
    status = splice_add(splice, reader);
    trace_reader_close(reader);
    return status;
}

int flight_range_write(const struct flight_range *flight_range, struct storage *storage,
                       const char *reason, const char **file_name)
{
    *file_name = NULL;
    int status = storage->begin ? storage->begin(storage, file_name) : 0;
    struct splice *splice = NULL;
    struct splice_options options = {storage_write, storage, flight_range->from, *file_name};
    status = status ? status : splice_create(&options, &splice);
    array_for_each(segment, &flight_range->segments)
        status = status ? status : add_segment(splice, *segment);
    status = status ? status : splice_finish(splice, reason);
    splice_destroy(splice);
    return status || !storage->end ? status : storage->end(storage, 0, 0);
}
