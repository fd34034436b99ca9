#include "runtimes/go/goroutines.h"

#include "base/cleanup.h"
#include "runtimes/go/threads.h"
#include "runtimes/go/traceback.h"
#include "runtimes/host_walker.h"

#define BATCH 512
#define TRIES 8
#define MAX_GOROUTINES (1ull << 30)
#define MAX_REASON 64
/* In every version it is the wait reason after the empty one. */
#define FIRST_REASON "GC assist marking"
#define UNREADABLE "the process's memory could not be read"

/* The runtime's `_Gidle` and so on. */
enum status {
    IDLE = 0,
    RUNNABLE = 1,
    RUNNING = 2,
    SYSCALL = 3,
    WAITING = 4,
    DEAD = 6,
    COPYSTACK = 8,
    PREEMPTED = 9,
    LEAKED = 10,
    DEAD_EXTRA = 11,
    BEING_SCANNED = 0x1000, /* a flag, added to any of the others */
};

struct slice {
    uint64_t items;
    uint64_t count;
    uint64_t capacity;
};

/* A copy of a `g`. A word can be read at any offset of the original. */
struct goroutine {
    uint8_t bytes[GO_MAX_G_SIZE + 8];
};

struct listing {
    struct runtime_file file;
    const struct go_facts *facts;
    struct parked_list *list;
    pid_t tid;
    uint64_t reasons; /* the address of their texts, or 0 */
    char reason_texts[UINT8_MAX + 1][MAX_REASON];
    void *label_walker;
    struct go_traceback traceback;
    struct go_frames frames;
};

static bool read_memory(const struct listing *listing, uint64_t address, void *out, size_t size)
{
    return process_read_thread_memory(listing->tid, address, out, size) == size;
}

static uint64_t word_of(const struct goroutine *goroutine, unsigned offset)
{
    uint64_t word;
    memcpy(&word, goroutine->bytes + offset, sizeof(word));
    return word;
}

static enum status status_of(const struct listing *listing, const struct goroutine *goroutine)
{
    return (uint32_t)word_of(goroutine, listing->facts->g_status) & ~(uint32_t)BEING_SCANNED;
}

static bool read_goroutine(const struct listing *listing, uint64_t address,
                           struct goroutine *goroutine)
{
    memset(goroutine->bytes + listing->facts->g_size, 0, sizeof(uint64_t));
    return read_memory(listing, address, goroutine->bytes, listing->facts->g_size);
}

/* Leaves the text empty unless the list has a short string at this index. */
static void read_reason(const struct listing *listing, uint64_t reasons, unsigned index, char *text)
{
    uint64_t string[2];
    bool is_read = read_memory(listing, reasons + index * sizeof(string), string, sizeof(string)) &&
                   string[1] < MAX_REASON && read_memory(listing, string[0], text, string[1]);
    text[is_read ? string[1] : 0] = 0;
}

static uint64_t find_reasons(const struct listing *listing)
{
    const struct go_operands *lists = &listing->facts->reason_lists;
    for (size_t i = 0; i < lists->count; i++) {
        char text[MAX_REASON];
        read_reason(listing, lists->addresses[i] + listing->file.bias, 1, text);
        if (strcmp(text, FIRST_REASON) == 0)
            return lists->addresses[i] + listing->file.bias;
    }
    return 0;
}

static const char *state_of(struct listing *listing, const struct goroutine *goroutine)
{
    static const char *const names[] = {
        [RUNNABLE] = "runnable", [RUNNING] = "running",     [SYSCALL] = "syscall",
        [WAITING] = "waiting",   [COPYSTACK] = "copystack", [PREEMPTED] = "preempted",
        [LEAKED] = "leaked"};
    enum status status = status_of(listing, goroutine);
    uint8_t reason = goroutine->bytes[listing->facts->g_wait_reason];
    char *text = listing->reason_texts[reason];
    if ((status == WAITING || status == LEAKED) && reason && listing->reasons) {
        if (!*text)
            read_reason(listing, listing->reasons, reason, text);
        if (*text)
            return text;
    }
    return status < COUNT_OF(names) && names[status] ? names[status] : "unknown";
}

/* The other variables that runtime.allgadd uses are followed by pointers, or by zeroes. */
static uint64_t find_goroutines(const struct listing *listing, uint64_t *count)
{
    const struct go_operands *lists = &listing->facts->goroutine_lists;
    for (size_t i = 0; i < lists->count; i++) {
        uint64_t address = lists->addresses[i] + listing->file.bias;
        struct slice all;
        uint64_t first;
        struct goroutine goroutine;
        if (read_memory(listing, address, &all, sizeof(all)) && all.count &&
            all.count <= all.capacity && all.capacity <= MAX_GOROUTINES &&
            read_memory(listing, all.items, &first, sizeof(first)) &&
            read_goroutine(listing, first, &goroutine)) {
            *count = all.count;
            return address;
        }
    }
    return 0;
}

/* A goroutine keeps its index, but the array moves as it grows, and the old one is freed. */
static bool read_batch(const struct listing *listing, uint64_t all, uint64_t first, size_t count,
                       uint64_t *addresses)
{
    uint64_t items = 0;
    for (int try = 0; try < TRIES; try++) {
        uint64_t now;
        if (!read_memory(listing, all, &now, sizeof(now)))
            return false;
        if (now && now == items)
            return true;
        bool is_read = read_memory(listing, now + first * sizeof(*addresses), addresses,
                                   count * sizeof(*addresses));
        items = is_read ? now : 0;
    }
    return false;
}

static void read_frames(struct listing *listing, const struct goroutine *goroutine,
                        struct thread_reading *reading)
{
    const struct go_facts *facts = listing->facts;
    const struct rs_go *go = &facts->layout;
    struct go_stack stack = {.tid = listing->tid, .end = word_of(goroutine, RS_GO_STACK_END)};
    stack.from = (struct go_saved){.pc = word_of(goroutine, facts->g_syscall_pc),
                                   .sp = word_of(goroutine, facts->g_syscall_sp)};
    if (!stack.from.sp)
        stack.from = (struct go_saved){.pc = word_of(goroutine, go->g_pc),
                                       .sp = word_of(goroutine, go->g_sp),
                                       .lr = word_of(goroutine, go->g_lr)};
    reading->stop = RS_STOP_BAD_FRAME;
    if (stack.from.sp < word_of(goroutine, RS_GO_STACK_START) || stack.from.sp >= stack.end)
        return;
    reading->stop = go_traceback_walk(&listing->traceback, stack, &listing->frames);
    buffer_put(&reading->words, listing->frames.addresses,
               listing->frames.count * sizeof(uint64_t));
}

static bool has_ended(enum status status)
{
    return status == IDLE || status == DEAD || status == DEAD_EXTRA;
}

static bool is_at_rest(enum status status)
{
    return status == RUNNABLE || status == SYSCALL || status == WAITING || status == PREEMPTED ||
           status == LEAKED;
}

/*
 * Returns whether the listing is to go on. A `g` counts the times that it has stopped running, and
 * has the bounds of its stack. So if it is the same afterwards, the stack that was read is sound.
 */
static bool add_goroutine(struct listing *listing, uint64_t address)
{
    const struct go_facts *facts = listing->facts;
    struct goroutine copies[2];
    bool is_read = read_goroutine(listing, address, &copies[0]);
    for (int try = 0; is_read; try++) {
        const struct goroutine *goroutine = &copies[try % 2];
        struct goroutine *again = &copies[(try + 1) % 2];
        enum status status = status_of(listing, goroutine);
        if (has_ended(status))
            return true;
        struct thread_reading *reading = parked_begin(listing->list);
        reading->stop = RS_STOP_NOT_CAPTURED;
        bool has_frames = try < TRIES && is_at_rest(status);
        if (has_frames)
            read_frames(listing, goroutine, reading);
        uint64_t labels = word_of(goroutine, facts->layout.g_labels);
        if (labels)
            reading->words.failed |=
                go_read_labels(&listing->label_walker, listing->file, labels, reading) != 0;
        is_read = read_goroutine(listing, address, again);
        if (try == TRIES || (is_read && has_frames && memcmp(goroutine, again, facts->g_size) == 0))
            return parked_add(listing->list,
                              (struct parked_task){"goroutine", word_of(goroutine, facts->g_id),
                                                   NULL, state_of(listing, goroutine)});
    }
    parked_cut(listing->list, UNREADABLE);
    return false;
}

static void add_all(struct listing *listing)
{
    uint64_t count;
    uint64_t all = find_goroutines(listing, &count);
    if (!all) {
        parked_cut(listing->list, "Go's list of goroutines was not found");
        return;
    }
    for (uint64_t first = 0; first < count && parked_has_time(listing->list); first += BATCH) {
        uint64_t addresses[BATCH];
        size_t size = MIN(count - first, BATCH);
        if (!read_batch(listing, all, first, size, addresses)) {
            parked_cut(listing->list, UNREADABLE);
            return;
        }
        for (size_t i = 0; i < size; i++)
            if (addresses[i] && !add_goroutine(listing, addresses[i]))
                return;
    }
}

void go_list_goroutines(struct runtime_file file, struct parked_list *list)
{
    AUTO_FREE struct listing *listing = calloc(1, sizeof(*listing));
    if (!listing) {
        parked_cut(list, "memory ran out");
        return;
    }
    listing->file = file;
    listing->facts = file.finding->facts;
    listing->list = list;
    listing->tid = (pid_t)list->thread.tid;
    listing->reasons = find_reasons(listing);
    go_traceback_init(&listing->traceback, file);
    add_all(listing);
    go_traceback_deinit(&listing->traceback);
    host_walker_close(listing->label_walker);
}
