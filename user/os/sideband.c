#include "os/sideband.h"

#include <errno.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/cursor.h"
#include "os/clock.h"
#include "os/perf.h"

#define MAX_NOTICE (PATH_MAX + 256)
#define LEAST_SIZE ((size_t)16 << 10) /* a few notices of the longest kind */

#define MAX_THROTTLED 16

struct throttle {
    uint64_t timer;
    uint64_t since; /* 0 in an unused entry */
    pid_t pid;
};

struct mapped_event {
    int fd;
    struct perf_event_mmap_page *page; /* NULL unless it is open */
    size_t mapped;
};

struct sideband {
    struct mapped_event notices;
    struct mapped_event bell; /* its buffer is never read, and once it is full, it wakes nobody */
    unsigned cpu;
    struct throttle throttles[MAX_THROTTLED];
    uint64_t last_time;
    bool loss_reported;
    uint8_t notice[MAX_NOTICE];
};

size_t sideband_least_size(void)
{
    return MAX(LEAST_SIZE, (size_t)getpagesize());
}

size_t sideband_footprint(size_t size)
{
    return size + 3 * (size_t)getpagesize();
}

static int open_mapped(struct perf_event_attr *attributes, unsigned cpu, size_t size,
                       struct mapped_event *event)
{
    AUTO_CLOSE int fd = perf_open(attributes, cpu, -1);
    if (fd < 0)
        return fd;
    size_t page_size = (size_t)getpagesize();
    size_t mapped = page_size + MAX(size, page_size);
    void *page = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return errno == EPERM ? -ENOBUFS : -errno;
    *event = (struct mapped_event){TAKE_FD(fd), page, mapped};
    return 0;
}

static void close_mapped(const struct mapped_event *event)
{
    if (!event->page)
        return;
    munmap(event->page, event->mapped);
    close(event->fd);
}

int sideband_open(unsigned cpu, size_t size, struct sideband **result)
{
    struct perf_event_attr bell = {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .mmap = true,
        .watermark = true,
        .wakeup_watermark = 1,
    };
    /* No `build_id`: the kernel then also flags other tools' notices as carrying one. */
    struct perf_event_attr notices = {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .sample_type = PERF_SAMPLE_TIME,
        .sample_id_all = true,
        .mmap = true,
        .mmap2 = true,
        .comm = true,
        .comm_exec = true,
        .task = true,
        .ksymbol = true,
        .use_clockid = true,
        .clockid = CLOCK_MONOTONIC,
        .watermark = true,
        .wakeup_watermark = (uint32_t)(size / 4),
    };
    struct sideband *sideband = calloc(1, sizeof(*sideband));
    if (!sideband)
        return -ENOMEM;
    /* The kernel writes to the newer event first, so a notice is there before its bell rings. */
    int status = open_mapped(&bell, cpu, 0, &sideband->bell);
    if (status == 0)
        status = open_mapped(&notices, cpu, size, &sideband->notices);
    if (status) {
        sideband_close(sideband);
        return status;
    }
    sideband->cpu = cpu;
    sideband->last_time = clock_now();
    *result = sideband;
    return 0;
}

void sideband_close(struct sideband *sideband)
{
    if (!sideband)
        return;
    close_mapped(&sideband->bell);
    close_mapped(&sideband->notices);
    free(sideband);
}

int sideband_fd(const struct sideband *sideband)
{
    return sideband->notices.fd;
}

int sideband_bell_fd(const struct sideband *sideband)
{
    return sideband->bell.fd;
}

void sideband_wind_bell(struct sideband *sideband)
{
    struct perf_event_mmap_page *page = sideband->bell.page;
    __atomic_store_n(&page->data_tail, __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE),
                     __ATOMIC_SEQ_CST);
}

static pid_t take_pid(struct cursor *in)
{
    int64_t pid = cursor_fixed_signed(in, 4);
    return pid > 0 ? (pid_t)pid : 0;
}

static void parse_mapping(struct cursor *in, struct sideband_event *event)
{
    struct procfs_mapping *mapping = &event->mapping;
    event->pid = take_pid(in);
    event->tid = take_pid(in);
    mapping->start = cursor_fixed(in, 8);
    mapping->end = mapping->start + cursor_fixed(in, 8);
    mapping->offset = cursor_fixed(in, 8);
    unsigned major = (unsigned)cursor_fixed(in, 4);
    mapping->device = makedev(major, (unsigned)cursor_fixed(in, 4));
    mapping->inode = cursor_fixed(in, 8);
    cursor_take(in, 8); /* the inode's generation */
    event->is_writable = cursor_fixed(in, 4) & PROT_WRITE;
    cursor_take(in, 4); /* the flags */
    mapping->path = cursor_string(in);
}

/* This timer's entry, or else the one that is best spared. */
static struct throttle *find_throttle(struct sideband *sideband, uint64_t timer)
{
    struct throttle *oldest = sideband->throttles;
    for (size_t i = 0; i < MAX_THROTTLED; i++) {
        if (sideband->throttles[i].timer == timer)
            return &sideband->throttles[i];
        oldest = sideband->throttles[i].since < oldest->since ? &sideband->throttles[i] : oldest;
    }
    return oldest;
}

/* The next tick ends a throttle. One that seems longer was of an idle CPU, or an absent cgroup. */
static uint64_t tick_length(void)
{
    struct timespec tick = {0};
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    return clock_nanoseconds(tick);
}

static bool parse_throttle(struct sideband *sideband, bool begins, struct cursor *in,
                           struct sideband_event *event)
{
    cursor_take(in, 8); /* the time */
    uint64_t timer = cursor_fixed(in, 8);
    cursor_take(in, 8); /* the id again */
    event->pid = take_pid(in);
    struct throttle *entry = find_throttle(sideband, timer);
    struct throttle earlier = *entry;
    *entry = (struct throttle){timer, begins ? event->time : 0, event->pid};
    event->kind = SIDEBAND_THROTTLED;
    event->throttled.timer = timer;
    event->throttled.duration = MIN(event->time - earlier.since, tick_length());
    event->throttled.cpu = sideband->cpu;
    event->throttled.first_pid = earlier.pid;
    return !begins && earlier.timer == timer && earlier.since;
}

static bool parse(struct sideband *sideband, const struct perf_event_header *header,
                  struct cursor *in, struct sideband_event *event)
{
    switch (header->type) {
    case PERF_RECORD_THROTTLE:
    case PERF_RECORD_UNTHROTTLE:
        return parse_throttle(sideband, header->type == PERF_RECORD_THROTTLE, in, event);
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        event->kind = header->type == PERF_RECORD_FORK ? SIDEBAND_FORK : SIDEBAND_EXIT;
        event->pid = take_pid(in);
        event->parent = take_pid(in);
        event->tid = take_pid(in);
        event->parent_tid = take_pid(in);
        return event->pid != 0;
    case PERF_RECORD_COMM:
        event->kind = header->misc & PERF_RECORD_MISC_COMM_EXEC ? SIDEBAND_EXEC : SIDEBAND_NAME;
        event->pid = take_pid(in);
        event->tid = take_pid(in);
        snprintf(event->name, sizeof(event->name), "%s", cursor_string(in));
        return event->pid != 0;
    case PERF_RECORD_MMAP2:
        event->kind = SIDEBAND_MAPPING;
        parse_mapping(in, event);
        return event->pid != 0;
    case PERF_RECORD_KSYMBOL:
        event->kind = SIDEBAND_KERNEL_SYMBOL;
        event->mapping.start = cursor_fixed(in, 8);
        event->mapping.end = event->mapping.start + cursor_fixed(in, 4);
        cursor_take(in, 2);
        bool removed = cursor_fixed(in, 2) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
        event->mapping.path = cursor_string(in);
        return !removed;
    default:
        return false;
    }
}

static void copy_out(const struct sideband *sideband, uint64_t position, void *out, size_t size)
{
    const struct perf_event_mmap_page *page = sideband->notices.page;
    const uint8_t *data = (const uint8_t *)page + page->data_offset;
    size_t start = position & (page->data_size - 1);
    size_t first = MIN(size, page->data_size - start);
    memcpy(mempcpy(out, data + start, first), data, size - first);
}

void sideband_drain(struct sideband *sideband,
                    void (*handle)(void *context, const struct sideband_event *event),
                    void *context)
{
    struct perf_event_mmap_page *page = sideband->notices.page;
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE);
    uint64_t tail = page->data_tail;
    /*
     * The kernel admits a loss only with its next notice, which may be long after the samples that
     * the loss spoils. So once the ring has been nearly full, assume one at that point.
     */
    uint64_t nearly_full = tail + page->data_size - MAX_NOTICE;
    bool assumed = false;

    while (tail < head) {
        struct perf_event_header header;
        copy_out(sideband, tail, &header, sizeof(header));
        size_t size = MIN(header.size, MAX_NOTICE);
        if (size < sizeof(header) + sizeof(uint64_t))
            break;
        copy_out(sideband, tail, sideband->notice, size);
        tail += header.size;

        if (header.type == PERF_RECORD_LOST ? !sideband->loss_reported
                                            : !assumed && tail > nearly_full) {
            handle(context,
                   &(struct sideband_event){.kind = SIDEBAND_LOST, .time = sideband->last_time});
            assumed = true;
        }
        struct sideband_event event = {0};
        struct cursor in = cursor_over(sideband->notice + sizeof(header), size - sizeof(header));
        memcpy(&event.time, in.end - sizeof(event.time), sizeof(event.time));
        sideband->last_time = event.time;
        sideband->loss_reported = assumed;
        if (parse(sideband, &header, &in, &event) && !in.failed)
            handle(context, &event);
    }
    __atomic_store_n(&page->data_tail, head, __ATOMIC_RELEASE);
}
