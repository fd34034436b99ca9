/*
 * The memory that a program shares through libringside, through the decoder into the task model.
 * The first part is the names. Each further one is a round: a byte for the slot and what is wrong
 * with it, a byte for the quota, and what is added to its ring.
 */
#include <fcntl.h>
#include <sys/mman.h>

#include "abi/async.h"
#include "async/buffers.h"
#include "async/model.h"
#include "fuzz.h"
#include "os/clock.h"

#define PID 4242
#define SLOTS 4
#define MOST_BYTES (64 * KIB)

enum {
    SLOT_MASK = SLOTS - 1,
    EXITS = 4,
    OVERWRITES_SLOT = 8,
    OVERWRITES_HEADER = 16,
    SWITCHES_GROUPS = 32,
    WRAPS = 64,
};

static void check_names(struct task_names names)
{
    unsigned depth = 0;
    for (const struct task_frame *frame = names.stack; frame; frame = frame->caller, depth++)
        require(*frame->function);
    require(depth <= TASK_MAX_DEPTH && (!names.stack || names.stack->depth == depth));
}

static void take_news(void *context, uint64_t time, const struct task_news *news)
{
    (void)context, (void)time;
    check_names(news->names);
}

static void take_view(void *context, const struct task_view *view)
{
    (void)context;
    check_names(view->names);
}

static bool take_event(void *model, uint64_t time, const struct task_event *event, bool vital)
{
    (void)vital;
    task_model_apply(model, time, event);
    return true;
}

static void put_at(int fd, uint64_t offset, struct cursor bytes)
{
    require(pwrite(fd, bytes.at, cursor_left(&bytes), (off_t)offset) >= 0);
}

static void write_round(int fd, struct rs_async_header *header, unsigned choice, struct cursor in)
{
    unsigned index = choice & SLOT_MASK;
    struct rs_async_slot *slot = &header->slots[index];
    slot->state = choice & EXITS ? RS_ASYNC_EXITED : RS_ASYNC_LIVE;
    slot->tid = PID + index;
    if (choice & OVERWRITES_SLOT) {
        slot->written = cursor_fixed(&in, 8);
        slot->lost = cursor_fixed(&in, 8);
        slot->state = cursor_byte(&in);
    }
    if (choice & OVERWRITES_HEADER) {
        header->control ^= cursor_byte(&in);
        header->slots_used = (uint32_t)cursor_fixed(&in, 2);
        header->unplaced = cursor_fixed(&in, 8);
    }
    uint32_t offset = (uint32_t)slot->written % RS_ASYNC_RING_SIZE;
    put_at(fd, RS_ASYNC_RING_OFFSET(index) + offset, in);
    slot->written += 1ull << 32 | (choice & WRAPS ? RS_ASYNC_RING_SIZE - offset : cursor_left(&in));
}

void fuzz_one(struct cursor in)
{
    static struct async_pool pool = {.limit = MOST_BYTES};
    static struct workers *workers;
    if (!workers)
        require(workers_create(WORKERS_PATIENCE_NS, &workers) == 0);
    AUTO_CLOSE int fd = memfd_create("fuzz", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    require(fd >= 0 && ftruncate(fd, RS_ASYNC_FILE_SIZE) == 0 &&
            fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    struct rs_async_header *header =
        mmap(NULL, sizeof(*header), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(header != MAP_FAILED);
    header->magic = RS_ASYNC_MAGIC;
    header->slots_used = SLOTS;
    put_at(fd, RS_ASYNC_NAMES_OFFSET + RS_ASYNC_SITE_UNIT, fuzz_part(&in));

    struct async_buffers_options options = {.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0),
                                            .namespaces = {.procfs = -1, .pid = PID},
                                            .workers = workers,
                                            .groups = RS_ASYNC_ALL,
                                            .names_limit = MOST_BYTES,
                                            .pool = &pool};
    struct async_buffers *buffers;
    require(async_buffers_create(&options, &buffers) == 0);
    struct task_model model = {.tell = take_news, .limit = 4 * KIB};
    for (uint64_t now = NS_PER_SECOND; cursor_left(&in); now += NS_PER_SECOND / 2) {
        struct cursor part = fuzz_part(&in);
        unsigned choice = cursor_byte(&part);
        struct async_round round = {take_event, &model, now, cursor_byte(&part), .accounts = false};
        if (choice & SWITCHES_GROUPS)
            async_buffers_switch(buffers, RS_ASYNC_TASKS);
        write_round(fd, header, choice, part);
        async_buffers_read(buffers, &round);
        check_names(task_model_thread(&model, PID, PID).names);
        task_model_visit(&model, PID, take_view, NULL);
        task_model_settle(&model, now, PID);
        task_model_sweep(&model);
    }
    async_buffers_destroy(buffers);
    task_model_deinit(&model);
    require(model.bytes == 0 && pool.bytes == 0);
    munmap(header, sizeof(*header));
}
