/* What was missed is asked for again. This process plays the runtime. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "os/clock.h"
#include "runtimes/dotnet/dotnet.h"
#include "support/test.h"

#define PATIENCE_MS 30000
#define RUNDOWN_FLAG_OFFSET 28

static struct {
    int procfs;
    struct workers *workers;
    struct runtime_shared *shared;
    struct runtime_target *target;
    int listener;
    struct sockaddr_un address;
} own;

static int set_up(void **state)
{
    (void)state;
    own.procfs = open("/proc", O_RDONLY | O_DIRECTORY);
    require(workers_create(WORKERS_PATIENCE_NS, &own.workers) == 0);
    own.shared =
        runtime_shared_create(&(struct runtime_shared_options){own.procfs, own.workers, 1 << 20});
    own.target = runtime_target_create(own.shared, getpid());
    require(runtime_target_open(own.target, getpid(), 0));
    const struct process_handle *process = runtime_target_await(own.target);
    require(process);
    const char *folder = getenv("TMPDIR");
    own.address.sun_family = AF_UNIX;
    snprintf(own.address.sun_path, sizeof(own.address.sun_path),
             "%s/dotnet-diagnostic-%d-%" PRIu64 "-socket", folder && *folder ? folder : "/tmp",
             getpid(), process->start_ticks);
    own.listener = socket(AF_UNIX, SOCK_STREAM, 0);
    require(own.listener >= 0);
    return bind(own.listener, (struct sockaddr *)&own.address, sizeof(own.address)) ||
           listen(own.listener, 8);
}

static int tear_down(void **state)
{
    (void)state;
    unlink(own.address.sun_path);
    close(own.listener);
    runtime_target_release(own.target);
    runtime_shared_stop(own.shared);
    runtime_shared_release(own.shared);
    workers_destroy(own.workers);
    return close(own.procfs);
}

static void put(int fd, const void *data, size_t size)
{
    require(fd >= 0);
    assert_int_equal(send(fd, data, size, MSG_NOSIGNAL), size);
}

/* Passes over requests to stop one. */
static int accept_session(bool rundown)
{
    for (;;) {
        require(poll(&(struct pollfd){own.listener, POLLIN, 0}, 1, PATIENCE_MS) == 1);
        AUTO_CLOSE int fd = accept(own.listener, NULL, NULL);
        uint8_t request[512];
        if (read(fd, request, sizeof(request)) <= RUNDOWN_FLAG_OFFSET)
            continue;
        assert_int_equal(request[RUNDOWN_FLAG_OFFSET], rundown);
        put(fd, "DOTNET_IPC_V1\0\x1c\0\xff\0\0\0\1\0\0\0\0\0\0\0", 28);
        return TAKE_FD(fd);
    }
}

static void a_broken_task_session_is_opened_again(void **state)
{
    (void)state;
    struct task_session *tasks;
    struct task_session_options options = {
        {&dotnet_runtime, 0}, own.workers, own.procfs, getpid(), 1 << 20};
    require(task_session_start(&options, &tasks) == 0);
    close(accept_session(false));
    close(accept_session(false));
    task_session_destroy(tasks);
}

static void lost_method_events_bring_another_rundown(void **state)
{
    (void)state;
    static const char start[] = "Nettrace\x14\0\0\0!FastSerialization.1";
    static const char block[] = "\5\5\1\2\0\0\0\2\0\0\0\12\0\0\0EventBlock\6\41\0\0\0\0\0"
                                "\24\0\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
                                "\203\7\0\1\0\1\0"  /* a thread's first event */
                                "\202\5\1\0\1\0\6"; /* and its seventh */
    struct name_fetcher *fetcher =
        name_fetcher_create(own.shared, own.target, dotnet_runtime.names, (struct runtime_file){0});
    name_fetcher_touch(fetcher);
    AUTO_CLOSE int methods = accept_session(false);
    AUTO_CLOSE int first = accept_session(true);
    put(first, start, sizeof(start) - 1);
    put(first, "\1", 1);
    put(methods, start, sizeof(start) - 1);
    put(methods, block, sizeof(block) - 1);
    AUTO_CLOSE int second = accept_session(true);
    name_fetcher_dismiss(fetcher);
}

/* An offered name can be seen before the call that adds it has returned. */
static atomic_uint offers_begun;
static atomic_uint offers_ended;

/* Like a file that is followed, it gives its name once. */
static int offer_name(struct name_fetch *fetch, struct error *problem)
{
    (void)problem;
    if (!fetch->state) {
        fetch->state = malloc(1);
        offers_begun++;
        fetch->names.add(
            fetch->names.context,
            &(struct code_entry){.start = 4096, .size = 8, .name = "name", .length = 4});
        offers_ended++;
    }
    return 0;
}

static void a_refused_name_is_fetched_once_there_is_room(void **state)
{
    (void)state;
    static const struct name_source source = {offer_name, free, .interval = 10 * NS_PER_MS};
    size_t charged = 0;
    runtime_shared_charge(own.shared, &charged, own.shared->limit);
    struct name_fetcher *fetcher =
        name_fetcher_create(own.shared, own.target, &source, (struct runtime_file){0});
    struct module *module = name_fetcher_module(fetcher, &(struct module){.path = "code"}, 0, NULL);
    CLEANUP(buffer_deinit) struct buffer name = {0};
    for (int turn = 0; !name.size && turn < PATIENCE_MS / 10; turn++) {
        name_fetcher_touch(fetcher);
        if (offers_ended)
            runtime_shared_charge(own.shared, &charged, 0);
        clock_sleep(10 * NS_PER_MS);
        module->names->describe(module->names, 4096, clock_now(), &name);
    }
    assert_string_equal(buffer_text(&name), "name");
    assert_int_equal(offers_begun, 2);
    module_release(module);
    name_fetcher_dismiss(fetcher);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_refused_name_is_fetched_once_there_is_room, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(lost_method_events_bring_another_rundown, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_broken_task_session_is_opened_again, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
