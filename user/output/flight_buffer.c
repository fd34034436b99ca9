#include "output/flight_buffer.h"

#include <errno.h>
#include <pthread.h>

#include "abi/capture.h"
#include "base/shares.h"
#include "base/text.h"
#include "os/clock.h"
#include "os/file.h"
#include "trace/splice.h"

/* More segments would repeat the frames' names more often; fewer would drop more at once. */
#define SEGMENTS 8
#define MIN_SEGMENT_NS NS_PER_SECOND
#define MAX_SEGMENT_NS (60 * NS_PER_SECOND)

/* UTC less monotonic time, during a segment. Of several steps of the clock, the last is kept. */
struct segment_clock {
    uint64_t utc_offset;
    uint64_t stepped_at; /* 0 if it was not */
    uint64_t later_utc_offset;
};

struct segment {
    atomic_uint references;
    struct budget *budget;
    uint64_t first;
    uint64_t last;
    struct segment_clock clock;
    size_t size;
    uint8_t bytes[];
};

struct flight_buffer {
    struct storage base;
    struct flight_buffer_options options;
    struct buffer open; /* the segment being written; only the writer uses it */
    size_t charged;     /* to the budget, for `open` */
    atomic_uint_fast64_t open_since;
    atomic_size_t open_size;

    pthread_mutex_t lock;             /* guards the members below */
    ARRAY(struct segment *) segments; /* oldest first */
    size_t bytes;
    struct segment_clock open_clock;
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
    struct flight_buffer *flight = (struct flight_buffer *)self;
    struct clock_pair now = clock_read_pair();
    uint64_t utc_offset = now.utc - now.monotonic;
    pthread_mutex_lock(&flight->lock);
    flight->open_clock = (struct segment_clock){utc_offset, 0, utc_offset};
    flight->open_since = now.monotonic;
    pthread_mutex_unlock(&flight->lock);
    *file_name = NULL;
    return 0;
}

static void follow_clock(struct flight_buffer *flight)
{
    struct clock_pair now = clock_read_pair();
    struct segment_clock *clock = &flight->open_clock;
    pthread_mutex_lock(&flight->lock);
    if (clock_map_is_step(clock->later_utc_offset, now.utc - now.monotonic))
        *clock = (struct segment_clock){clock->utc_offset, now.monotonic, now.utc - now.monotonic};
    pthread_mutex_unlock(&flight->lock);
}

static int write_some(struct storage *self, const void *data, size_t size)
{
    struct flight_buffer *flight = (struct flight_buffer *)self;
    follow_clock(flight);
    buffer_put(&flight->open, data, size);
    flight->open_size = flight->open.size;
    budget_adjust(flight->options.budget, &flight->charged, flight->open.capacity);
    return flight->open.failed ? -ENOMEM : 0;
}

static bool holds_too_much(const struct flight_buffer *flight)
{
    struct budget *kept = flight->options.kept;
    struct budget *budget = flight->options.budget;
    /* The open segment's buffer can be twice its size. */
    if (flight->bytes > flight->options.limit - 2 * flight_buffer_cut_size(flight))
        return true;
    /* History cannot be had again, so what was borrowed for it is the last to be given back. */
    bool must_repay =
        !budget_has_room(budget, 0) && kept->used > share_of(budget->limit, SHARE_FLIGHT);
    return (must_repay || !budget_has_room(kept, 0)) && flight->bytes > kept->limit / RS_SLOTS;
}

static void drop_oldest(struct flight_buffer *flight, uint64_t now)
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
    struct flight_buffer *flight = (struct flight_buffer *)self;
    size_t size = flight->open.size;
    struct segment *segment = malloc(sizeof(*segment) + size);
    if (!segment)
        return -ENOMEM;
    *segment = (struct segment){1,         flight->options.budget, first_time,
                                last_time, flight->open_clock,     size};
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

struct flight_buffer *flight_buffer_create(const struct flight_buffer_options *options)
{
    struct flight_buffer *flight = calloc(1, sizeof(*flight));
    if (!flight)
        return NULL;
    flight->base = (struct storage){.begin = begin, .write = write_some, .end = end};
    flight->options = *options;
    pthread_mutex_init(&flight->lock, NULL);
    return flight;
}

void flight_buffer_destroy(struct flight_buffer *flight)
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

struct storage *flight_buffer_storage(struct flight_buffer *flight)
{
    return &flight->base;
}

uint64_t flight_buffer_cut_every(const struct flight_buffer *flight)
{
    return MIN(MAX(flight->options.keep / SEGMENTS, MIN_SEGMENT_NS), MAX_SEGMENT_NS);
}

size_t flight_buffer_cut_size(const struct flight_buffer *flight)
{
    return flight->options.limit / SEGMENTS;
}

struct flight_buffer_contents flight_buffer_contents(struct flight_buffer *flight, uint64_t now)
{
    pthread_mutex_lock(&flight->lock);
    size_t count = flight->segments.count;
    uint64_t first = count ? flight->segments.items[0]->first : flight->open_since;
    uint64_t last = now || !count ? now : flight->segments.items[count - 1]->last;
    struct flight_buffer_contents contents = {
        first && last > first ? MIN(last - first, flight->options.keep) : 0,
        flight->bytes + flight->open_size};
    pthread_mutex_unlock(&flight->lock);
    return contents;
}

static int map_segment(struct clock_map *map, uint64_t start, uint64_t end,
                       struct segment_clock clock)
{
    if (start >= end)
        return 0;
    struct clock_span span = {start, end, clock.utc_offset};
    if (clock.stepped_at && clock.stepped_at < end &&
        clock_map_follow(map, &span, clock.stepped_at, clock.later_utc_offset))
        return -ENOMEM;
    return clock_map_add(map, span);
}

int flight_buffer_map_clocks(struct flight_buffer *flight, uint64_t now, struct clock_map *map)
{
    pthread_mutex_lock(&flight->lock);
    size_t count = flight->segments.count;
    uint64_t ended = count ? flight->segments.items[count - 1]->last : flight->open_since;
    uint64_t oldest = MAX(now, ended) - MIN(MAX(now, ended), flight->options.keep);
    bool failed = false;
    array_for_each(entry, &flight->segments) {
        const struct segment *segment = *entry;
        failed |= map_segment(map, MAX(segment->first, oldest), segment->last, segment->clock) != 0;
    }
    failed |= ended && map_segment(map, MAX(ended, oldest), now, flight->open_clock);
    pthread_mutex_unlock(&flight->lock);
    return failed ? -ENOMEM : 0;
}

int flight_buffer_take(struct flight_buffer *flight, struct flight_times times,
                       struct flight_range *range)
{
    *range = (struct flight_range){.to = times.to};
    uint64_t length = times.last ? MIN(times.last, flight->options.keep) : flight->options.keep;
    pthread_mutex_lock(&flight->lock);
    size_t count = flight->segments.count;
    int status = count ? array_reserve(&range->segments, count) : -ENODATA;
    if (status == 0) {
        uint64_t end_time = flight->segments.items[count - 1]->last;
        range->from = times.from ? times.from : end_time - MIN(length, end_time);
        array_for_each(segment, &flight->segments) {
            if ((*segment)->last <= range->from || (times.to && (*segment)->first >= times.to))
                continue;
            (*segment)->references++;
            range->segments.items[range->segments.count++] = *segment;
        }
    }
    pthread_mutex_unlock(&flight->lock);
    return status;
}

void flight_range_deinit(struct flight_range *range)
{
    array_for_each(segment, &range->segments)
        release(*segment);
    array_free(&range->segments);
}

static int add_segment(struct splice *splice, const struct segment *segment)
{
    struct trace_reader *reader;
    struct error error;
    int fd = file_from_memory(segment->bytes, segment->size);
    if (fd < 0)
        return fd;
    int status = trace_reader_adopt(fd, "", &reader, &error);
    if (status)
        return status;
    status = splice_add(splice, reader);
    trace_reader_close(reader);
    return status;
}

static int splice_range(struct splice *splice, const struct flight_range *range, const char *reason)
{
    array_for_each(segment, &range->segments) {
        int status = add_segment(splice, *segment);
        if (status)
            return status;
    }
    return splice_finish(splice, reason);
}

int flight_range_write(const struct flight_range *range, struct storage *storage,
                       const char *reason, const char **file_name)
{
    *file_name = NULL;
    if (storage->begin) {
        int status = storage->begin(storage, file_name);
        if (status)
            return status;
    }
    struct splice *splice;
    struct splice_options options = {.output = storage_write,
                                     .context = storage,
                                     .from = range->from,
                                     .file_name = *file_name,
                                     .to = range->to};
    int status = splice_create(&options, &splice);
    if (status)
        return status;
    status = splice_range(splice, range, reason);
    splice_destroy(splice);
    if (status || !storage->end)
        return status;
    return storage->end(storage, 0, 0);
}
