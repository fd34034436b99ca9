/* The reader, on shared memory that the test fills by hand: well, badly, and while it is read. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "abi/async.h"
#include "os/clock.h"
#include "support/listener.h"

#define PID 4242
#define SERVE 1 /* the one site */

static struct listener listener;
static struct rs_async_header *header;
static int memory; /* a descriptor for all of the shared memory */
static int procfs;

/* Stands for the file's lock, which a program holds while it writes from memory that is stuck. */
static pthread_mutex_t file_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint punches;

int fallocate(int fd, int mode, off_t offset, off_t len)
{
    punches++;
    pthread_mutex_lock(&file_lock);
    pthread_mutex_unlock(&file_lock);
    return (int)syscall(SYS_fallocate, fd, mode, offset, len);
}

static int make_file(off_t size, int seals)
{
    int fd = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    uint64_t magic = RS_ASYNC_MAGIC;
    require(fd >= 0 && ftruncate(fd, size) == 0 && pwrite(fd, &magic, sizeof(magic), 0) > 0 &&
            fcntl(fd, F_ADD_SEALS, seals) == 0);
    return fd;
}

static int set_up(void **state)
{
    int fd = make_file(RS_ASYNC_FILE_SIZE, F_SEAL_SHRINK);
    header = mmap(NULL, RS_ASYNC_FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    memory = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    procfs = procfs_open(&(struct error){0});
    require(header != MAP_FAILED && memory >= 0 && procfs >= 0);
    strcpy((char *)header + RS_ASYNC_NAMES_OFFSET + SERVE * RS_ASYNC_SITE_UNIT + 4, "serve");
    require(listener_adopt(&listener, fd, PID, RS_ASYNC_ALL, false) == 0);
    header->slots_used = 2;
    for (unsigned slot = 0; slot < 2; slot++)
        header->slots[slot] = (struct rs_async_slot){.state = RS_ASYNC_LIVE, .tid = PID + slot};
    return random_restart(state);
}

static int tear_down(void **state)
{
    (void)state;
    listener_detach(&listener);
    listener_await_jobs(getpid());
    close(memory);
    close(procfs);
    return munmap(header, RS_ASYNC_FILE_SIZE);
}

static uint8_t *ring(unsigned slot)
{
    return (uint8_t *)header + RS_ASYNC_RING_OFFSET(slot);
}

/* Each number is a uleb, and the first is the time. */
#define PUT(slot, id, ...) \
    put_event(slot, id, (const uint64_t[]){__VA_ARGS__}, COUNT_OF(((uint64_t[]){__VA_ARGS__})))

static void put_event(unsigned slot, uint8_t id, const uint64_t *numbers, size_t count)
{
    CLEANUP(buffer_deinit) struct buffer event = {0};
    buffer_put(&event, (uint8_t[]){id, 0}, 2);
    for (size_t i = 0; i < count; i++)
        buffer_put_uleb(&event, numbers[i]);
    event.data[1] = (uint8_t)(event.size - 2);
    uint64_t *written = &header->slots[slot].written;
    memcpy(ring(slot) + (uint32_t)*written % RS_ASYNC_RING_SIZE, event.data, event.size);
    *written += (1ull << 32) + event.size;
}

static void put_good_start(unsigned slot)
{
    PUT(slot, RS_ASYNC_RESET, clock_now());
    PUT(slot, RS_ASYNC_RESUME, 0, 1 + slot, SERVE, 0, 0, 0, 1, SERVE);
}

static const char *shown(unsigned slot)
{
    listener_catch_up(&listener);
    return listener_describe(&listener, PID, PID + (pid_t)slot);
}

static void other_files_are_refused(void **state)
{
    (void)state;
    scratch_write_text("plain", "RSASYNC1");
    int wrong_magic = make_file(RS_ASYNC_FILE_SIZE, F_SEAL_SHRINK);
    require(pwrite(wrong_magic, "2", 1, 7) == 1);
    int files[] = {make_file(RS_ASYNC_FILE_SIZE, 0), make_file(4096, F_SEAL_SHRINK),
                   make_file(RS_ASYNC_FILE_SIZE, F_SEAL_SHRINK | F_SEAL_WRITE),
                   scratch_open("plain"), wrong_magic};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_int_equal(listener_adopt(&listener, files[i], PID, RS_ASYNC_ALL, false), -EPROTO);
}

static void unknown_events_are_passed_over_by_their_length(void **state)
{
    (void)state;
    put_good_start(0);
    PUT(0, 200, 0, RS_ASYNC_SUSPEND, 3, 0, 0, 0);
    PUT(0, RS_ASYNC_ENTER, 0, 0, 1, 2, SERVE, /* a later release's field */ 77);
    assert_string_equal(shown(0), "serve;serve");
    assert_int_equal(listener.counts.events, 3);
    assert_int_equal(listener.counts.lost, 0);
}

static void put_fault(int fault)
{
    if (fault == 0)
        PUT(0, RS_ASYNC_ENTER, 0, 0, 5, 6, SERVE); /* keeps frames that there are not */
    else if (fault == 1)
        PUT(0, RS_ASYNC_ENTER, 0, 0, 1, 2, UINT64_MAX); /* a site outside the names */
    else if (fault == 2)
        PUT(0, RS_ASYNC_ENTER, 0, 0, 1, 200, SERVE); /* too few sites */
    else if (fault == 3)
        PUT(0, RS_ASYNC_ENTER, 3600 * NS_PER_SECOND, 0, 1, 1); /* in the future */
    else if (fault == 4)
        PUT(0, RS_ASYNC_WRAP, 0); /* far from the end */
    else if (fault == 5)
        header->slots[0].written += RS_ASYNC_RING_SIZE + 1;
    else if (fault == 6)
        header->slots[0].written -= 1;
    else
        PUT(0, RS_ASYNC_COMPLETE, 0, 0x7f, SERVE, 0); /* task 0 */
}

static void a_fault_costs_only_its_thread_until_it_starts_afresh(void **state)
{
    (void)state;
    put_good_start(1);
    for (int fault = 0; fault < 8; fault++) {
        put_good_start(0);
        assert_string_equal(shown(0), "serve");
        uint32_t control = header->control;
        uint64_t lost = listener.counts.lost;
        put_fault(fault);
        assert_string_equal(shown(0), "");
        assert_true(listener.counts.lost > lost);
        assert_int_equal(header->control, control + RS_ASYNC_REVISION);
        PUT(0, RS_ASYNC_RESUME, 0, 1, SERVE, 0, 0, 0, 1, SERVE);
        assert_string_equal(shown(0), "");
        assert_string_equal(shown(1), "serve");
    }
}

static void a_locked_file_holds_up_no_round(void **state)
{
    (void)state;
    for (int i = 0; i < 5000; i++)
        put_good_start(0);
    assert_string_equal(shown(0), "serve");
    pthread_mutex_lock(&file_lock);
    header->slots[1].state = RS_ASYNC_EXITED;
    listener.skew = 2 * NS_PER_SECOND;
    punches = 0;
    listener_catch_up(&listener);
    while (!punches)
        clock_sleep(NS_PER_MS);
    PUT(0, RS_ASYNC_ENTER, 0, 0, 1, 2, SERVE);
    assert_string_equal(shown(0), "serve;serve");
    assert_int_equal(header->slots[1].state, RS_ASYNC_EXITED);

    /* These are where the ring is about to be zeroed. */
    for (int i = 0; i < 5000; i++)
        put_good_start(0);
    assert_string_equal(shown(0), "");
    assert_int_equal(listener.counts.lost, 10000);
    pthread_mutex_unlock(&file_lock);
    listener_wait_for_reclaim();
    assert_int_equal(header->slots[1].state, RS_ASYNC_FREE);
    listener_catch_up(&listener);
    put_good_start(0);
    assert_string_equal(shown(0), "serve");

    pthread_mutex_lock(&file_lock);
    async_buffers_destroy(TAKE(listener.buffers));
    pthread_mutex_unlock(&file_lock);
}

/* The reader takes this process for one in a container, in which its threads have the same ids. */
static void listen_as_to_a_container(void)
{
    async_buffers_destroy(TAKE(listener.buffers));
    listener_wait_for_reclaim();
    struct async_buffers_options options = {
        .fd = fcntl(memory, F_DUPFD_CLOEXEC, 0),
        .namespaces = {.procfs = procfs, .pid = getpid(), .nested = true},
        .workers = listener_workers(),
        .groups = RS_ASYNC_ALL,
        .names_limit = MIB,
        .pool = &listener_pool};
    header->slots[0].tid = (uint32_t)getpid();
    header->slots_used = 1;
    require(async_buffers_create(&options, &listener.buffers) == 0);
    put_good_start(0);
}

static void a_ring_in_a_container_waits_for_a_worker_to_find_its_thread(void **state)
{
    (void)state;
    listen_as_to_a_container();
    listener.watermark = 55;
    listener_catch_up(&listener);
    assert_int_equal(listener.counts.events, 0);
    assert_int_equal(async_buffers_watermark(listener.buffers), 55);
    listener_await_jobs(getpid());
    listener_catch_up(&listener);
    assert_string_equal(listener_describe(&listener, getpid(), getpid()), "serve");
    assert_int_equal(async_buffers_watermark(listener.buffers), UINT64_MAX);
}

static void wait_for_file_lock(struct worker_job *job)
{
    (void)job;
    pthread_mutex_lock(&file_lock);
    pthread_mutex_unlock(&file_lock);
}

static void keep_job(struct worker_job *job)
{
    (void)job;
}

static void a_writer_that_wakes_calls_off_a_trim_that_has_not_begun(void **state)
{
    (void)state;
    for (int i = 0; i < 5000; i++)
        put_good_start(0);
    assert_string_equal(shown(0), "serve");
    static struct worker_job job = {.run = wait_for_file_lock, .release = keep_job};
    job.key = workers_process_key(PID);
    pthread_mutex_lock(&file_lock);
    require(workers_submit(listener_workers(), &job) == 0);
    listener.skew = 2 * NS_PER_SECOND;
    listener_catch_up(&listener);
    for (int i = 0; i < 5000; i++)
        put_good_start(0);
    listener_catch_up(&listener);
    pthread_mutex_unlock(&file_lock);
    listener_wait_for_reclaim();
    assert_string_equal(shown(0), "serve");
    assert_int_equal(listener.counts.lost, 0);
}

static void a_ring_waits_for_its_thread_only_for_the_grace(void **state)
{
    (void)state;
    listen_as_to_a_container();
    static struct worker_job job = {.run = wait_for_file_lock, .release = keep_job};
    job.key = workers_process_key(getpid());
    pthread_mutex_lock(&file_lock);
    require(workers_submit(listener_workers(), &job) == 0);
    listener.watermark = 55;
    listener_catch_up(&listener);
    listener.watermark = 66;
    listener_catch_up(&listener);
    uint64_t held_at = async_buffers_watermark(listener.buffers);
    listener.skew = ASYNC_LOOKUP_GRACE_NS + 1;
    listener_catch_up(&listener);
    pthread_mutex_unlock(&file_lock);
    listener_await_jobs(getpid());
    assert_int_equal(held_at, 55);
    assert_int_equal(async_buffers_watermark(listener.buffers), UINT64_MAX);
    assert_int_equal(listener.counts.events, 1);
    assert_string_equal(listener_describe(&listener, getpid(), getpid()), "");
}

static void an_impossible_count_is_one_loss(void **state)
{
    (void)state;
    header->slots[0].lost = 1000;
    listener_catch_up(&listener);
    assert_int_equal(listener.counts.lost, 1000);
    header->slots[0].lost = 999;
    header->slots[1].lost = header->unplaced = 1ull << 50;
    header->slots[1].written = 0xfffffff0ull << 32 | 30;
    listener_catch_up(&listener);
    assert_int_equal(listener.counts.lost, 1004);
}

static void make_endless_stacks(void)
{
    memset((char *)header + RS_ASYNC_NAMES_OFFSET, 'x', RS_ASYNC_NAMES_SIZE);
    for (size_t at = 0; at < RS_ASYNC_NAMES_SIZE - 8; at += 200)
        sprintf((char *)header + RS_ASYNC_NAMES_OFFSET + at, "%zx", at);
    for (int round = 0; round < 30; round++) {
        PUT(0, RS_ASYNC_RESET, clock_now());
        for (int i = 0; i < 1000; i++)
            PUT(0, RS_ASYNC_CREATE, 0, 1 + (uint64_t)round, 1, 0, 3, random_below(200000),
                random_below(200000), 1);
        listener.skew += NS_PER_SECOND;
        listener_catch_up(&listener);
        assert_true(async_buffers_bytes(listener.buffers) < 6 * MIB);
    }
    assert_true(listener.counts.lost > 0);
}

static void endless_new_stacks_take_bounded_memory(void **state)
{
    (void)state;
    make_endless_stacks();
    assert_true(listener_pool.bytes > MIB);
}

static void in_a_full_pool_a_process_gets_its_share_and_no_more(void **state)
{
    (void)state;
    listener_pool.members += 63;
    listener_pool.bytes += listener_pool.limit;
    put_good_start(1);
    assert_string_equal(shown(1), "serve");
    make_endless_stacks();
    listener_pool.members -= 63;
    listener_pool.bytes -= listener_pool.limit;
    assert_in_range(listener_pool.bytes, 1, 2 * listener_pool.limit / 64);
}

static void deep_stacks_take_bounded_time(void **state)
{
    (void)state;
    uint64_t create[120] = {0, 0, SERVE, 0, COUNT_OF(create) - 5};
    for (size_t i = 5; i < COUNT_OF(create); i++)
        create[i] = SERVE;
    for (unsigned slot = 0; slot < 2; slot++) {
        put_good_start(slot);
        for (int i = 0; i < 15000; i++)
            put_event(slot, RS_ASYNC_CREATE, create, COUNT_OF(create));
    }
    listener_catch_up(&listener);
    assert_in_range(listener.counts.events * create[4], 2000000, 2100000);
    assert_int_equal(listener.counts.events + listener.counts.lost, 30002);
    put_good_start(1);
    assert_string_equal(shown(1), "serve");
}

static void put_plausible_events(unsigned slot)
{
    put_good_start(slot);
    for (int i = 0; i < 20; i++)
        PUT(slot, (uint8_t)(1 + random_below(14)), 0, random_below(3), random_below(2),
            random_below(3), random_below(3), random_below(2), random_below(3), SERVE, SERVE,
            SERVE);
}

static void damage_anywhere_is_survived(void **state)
{
    (void)state;
    for (int round = 0; round < 3000; round++) {
        header->slots[0] = (struct rs_async_slot){
            .state = RS_ASYNC_LIVE, .tid = PID, .written = header->slots[0].read % 100000};
        uint8_t *start = ring(0) + header->slots[0].written;
        put_plausible_events(0);
        random_damage(start, 200);
        if (round % 16 == 0)
            random_damage((uint8_t *)header, 384);
        listener_catch_up(&listener);
        task_model_sweep(&listener.model);
    }
    assert_true(listener.counts.events > 1000);
}

static void *scribble(void *stop)
{
    for (uint64_t noise = 1; !*(atomic_bool *)stop; noise = noise * 6364136223846793005 + 1) {
        ring(0)[(noise >> 40) % 4096] = (uint8_t)(noise >> 32) % 16;
        __atomic_store_n(&header->slots[0].written, noise >> 52, __ATOMIC_RELAXED);
    }
    return NULL;
}

static void a_ring_that_changes_while_it_is_read_harms_no_other(void **state)
{
    (void)state;
    atomic_bool stop = false;
    pthread_t thread;
    require(pthread_create(&thread, NULL, scribble, &stop) == 0);
    for (int round = 0; round < 2000 || listener.counts.lost == 0; round++) {
        uint32_t end = (uint32_t)header->slots[1].written;
        if (end < MIB)
            put_good_start(1);
        assert_string_equal(shown(1), "serve");
    }
    stop = true;
    pthread_join(thread, NULL);
}

#define ring_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(other_files_are_refused),
        ring_test(unknown_events_are_passed_over_by_their_length),
        ring_test(a_fault_costs_only_its_thread_until_it_starts_afresh),
        ring_test(endless_new_stacks_take_bounded_memory),
        ring_test(in_a_full_pool_a_process_gets_its_share_and_no_more),
        ring_test(a_locked_file_holds_up_no_round),
        ring_test(a_writer_that_wakes_calls_off_a_trim_that_has_not_begun),
        ring_test(a_ring_in_a_container_waits_for_a_worker_to_find_its_thread),
        ring_test(a_ring_waits_for_its_thread_only_for_the_grace),
        ring_test(an_impossible_count_is_one_loss),
        ring_test(deep_stacks_take_bounded_time),
        ring_test(damage_anywhere_is_survived),
        ring_test(a_ring_that_changes_while_it_is_read_harms_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
