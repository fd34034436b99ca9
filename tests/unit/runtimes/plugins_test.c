/* The shared code, with a registry of this file's own runtimes, all in this program's file. */
#include <dirent.h>
#include <fcntl.h>
#include <semaphore.h>

#include "model/module_parts.h"
#include "os/clock.h"
#include "runtimes/jit/name_fetcher.h"
#include "runtimes/process.h"
#include "runtimes/registry.h"
#include "runtimes/resolver.h"
#include "support/test.h"

#define WALKED 61
#define JIT (WALKED + 18)
#define FIRST_KIND (RS_FRAME_ANCHOR + 1)
#define LOOP 0x1000
#define GENERATED 0x900000

static struct runtime tables[JIT + 1];

#define TEN(first)                                                                              \
    &tables[(first)], &tables[(first) + 1], &tables[(first) + 2], &tables[(first) + 3],         \
        &tables[(first) + 4], &tables[(first) + 5], &tables[(first) + 6], &tables[(first) + 7], \
        &tables[(first) + 8], &tables[(first) + 9]

const struct runtime *const runtime_registry[] = {TEN(0),  TEN(10), TEN(20), TEN(30), TEN(40),
                                                  TEN(50), TEN(60), TEN(70), NULL};

static struct {
    int procfs;
    struct budget budget;
    struct workers *workers;
    struct runtimes *runtimes;
    struct module *file;
    struct module *anonymous;
    struct process *process;
    struct rs_stack_event event;
    atomic_uint looks;
    atomic_uint calls_on_main_thread;
    atomic_bool fails_to_read;
    int instances;
    sem_t resumed;
} own;

static void note_target_io(void)
{
    own.calls_on_main_thread += gettid() == own.process->pid;
}

static bool detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    (void)scan;
    note_target_io();
    own.looks += finding->runtime == tables;
    if (own.fails_to_read) {
        elf_note_failure(-EIO);
        return false;
    }
    if (finding->runtime == &tables[WALKED - 1]) {
        finding->loop_start = LOOP;
        finding->loop_end = LOOP + 16;
    }
    return true;
}

static void attach(struct runtime_instance *instance)
{
    (void)instance;
    own.instances++;
}

static void detach(struct runtime_instance *instance)
{
    (void)instance;
    own.instances--;
}

static void configure(struct runtime_file file, struct rs_runtimes *known)
{
    (void)file, (void)known;
}

static void take_note(struct runtime_instance *instance, struct cursor in, uint64_t time)
{
    (void)time;
    *(uint64_t *)instance->state = cursor_fixed(&in, 8);
}

/* Gives the number in the last note, and the runtime's kind as its caller. */
static size_t name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                         struct code_address *frames)
{
    (void)words, (void)time;
    frames[0] = (struct code_address){own.anonymous, *(uint64_t *)instance->state};
    frames[1] = (struct code_address){own.anonymous, instance->runtime->frame_kind};
    return 2;
}

static int refresh(struct name_fetch *fetch, struct error *problem)
{
    (void)problem;
    note_target_io();
    fetch->names.add(
        fetch->names.context,
        &(struct code_entry){.start = GENERATED, .size = 8, .name = "jit", .length = 3});
    return 0;
}

static void fill_registry(void)
{
    static const struct name_source names = {refresh, .interval = NS_PER_SECOND};
    for (size_t i = 0; i <= JIT; i++)
        tables[i] = (struct runtime){"fake", .detect = detect, .state_size = 8, .attach = attach,
                                     .detach = detach};
    for (size_t i = 0; i < WALKED; i++) {
        tables[i].frame_kind = FIRST_KIND + i;
        tables[i].configure = configure;
        tables[i].take_note = take_note;
        tables[i].name_frame = name_frame;
    }
    tables[JIT].names = &names;
    tables[JIT].stepping = STEP_BY_FRAME_POINTER;
}

static int set_up(void **state)
{
    (void)state;
    memset(&own, 0, sizeof(own));
    sem_init(&own.resumed, 0, 0);
    own.procfs = open("/proc", O_RDONLY | O_DIRECTORY);
    own.budget.limit = 64 * MIB;
    require(workers_create(100 * NS_PER_MS, &own.workers) == 0);
    struct runtimes_options options = {own.procfs, &own.budget, 8 * MIB, NULL, own.workers};
    require(runtimes_create(&options, &own.runtimes) == 0);
    own.file = module_create("program", MODULE_UNOPENED);
    module_attach_file(own.file, open("/proc/self/exe", O_RDONLY));
    own.file->workers = workers_hold(own.workers);
    own.file->inode = 1;
    own.anonymous = module_create("[anon]", MODULE_GENERATED);
    own.process = process_create(getpid());
    uint64_t landmark = (uintptr_t)&own;
    process_map(own.process, &(struct mapping){landmark, landmark + 8, .module = own.file}, 1);
    process_map(own.process, &(struct mapping){GENERATED, GENERATED + 8, .module = own.anonymous},
                1);
    own.event = (struct rs_stack_event){{.pid = getpid(), .tid = getpid(), .time = clock_now()},
                                        .image = 7};
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    runtimes_destroy(own.runtimes);
    process_destroy(own.process);
    module_release(own.file);
    module_release(own.anonymous);
    workers_destroy(own.workers);
    close(own.procfs);
    return own.instances || own.calls_on_main_thread;
}

/* Fails the test unless the condition comes true within half a minute. */
#define eventually(condition)                    \
    for (int tries = 0; !(condition); tries++) { \
        require(tries < 30000);                  \
        clock_sleep(NS_PER_MS);                  \
    }

static struct frame_resolver begin(void)
{
    return frame_resolver_begin(own.runtimes, own.process, &own.event);
}

static void send_note(uint32_t pid, uint64_t kind, uint64_t number)
{
    struct {
        struct rs_runtime_note note;
        uint64_t number;
    } record = {{{.size = sizeof(record), .pid = pid}, own.event.image, kind}, number};
    runtimes_take_note(own.runtimes, &record.note, own.event.header.time);
}

static void eighty_runtimes_are_told_apart_in_one_look(void **state)
{
    (void)state;
    for (uint64_t kind = FIRST_KIND; kind < FIRST_KIND + WALKED; kind++)
        send_note(getpid(), kind, 1000 + kind);
    struct frame_resolver resolver = begin();
    struct code_address frames[RUNTIME_MAX_INLINED];
    for (uint64_t kind = FIRST_KIND; kind < FIRST_KIND + WALKED; kind++) {
        assert_int_equal(
            frame_resolver_walked(&resolver, &(uint64_t){RS_FRAME(kind, 1, 0)}, frames), 2);
        assert_int_equal(frames[0].address, 1000 + kind);
        assert_int_equal(frames[1].address, kind);
    }
    assert_int_equal(frame_resolver_walked(&resolver, &(uint64_t){RS_FRAME(63, 1, 0)}, frames),
                     -ENOENT);

    CLEANUP(runtime_files_deinit)
    struct runtime_files files = runtime_files_find(own.process->mappings.items, 2);
    assert_int_equal(files.found.count, JIT + 1);
    for (size_t i = 0; i <= JIT; i++)
        assert_ptr_equal(files.found.items[i].finding->runtime, &tables[i]);
    assert_int_equal(own.looks, 1);
}

static void a_second_mapping_of_some_code_is_not_the_runtimes_file(void **state)
{
    (void)state;
    const struct mapping mappings[] = {
        {.start = 0x10000, .end = 0x11000, .bias = 0x8000, .module = own.file},
        {.start = 0x50000, .end = 0x60000, .bias = 0x50000, .module = own.file},
        {.start = 0x90000, .end = 0x91000, .bias = 0x88000, .module = own.file}};
    CLEANUP(runtime_files_deinit)
    struct runtime_files files = runtime_files_find(mappings, COUNT_OF(mappings));
    assert_int_equal(files.found.items[0].bias, 0x50000);
}

static void a_stack_in_an_interpreters_loop_lacks_frames_until_that_gives_one(void **state)
{
    (void)state;
    struct code_address frames[RUNTIME_MAX_INLINED];
    struct code_address inside = {own.file, LOOP + 15};
    const struct code_address outside[] = {
        {own.file, LOOP + 16}, {own.anonymous, LOOP}, {NULL, LOOP}};
    for (int stack = 0; stack < 2; stack++) {
        struct frame_resolver resolver = begin();
        assert_false(frame_resolver_lacks_frames(&resolver, outside, COUNT_OF(outside)));
        frame_resolver_walked(&resolver, &(uint64_t){RS_FRAME(FIRST_KIND, 1, 0)}, frames);
        assert_true(frame_resolver_lacks_frames(&resolver, &inside, 1));
        frame_resolver_walked(&resolver, &(uint64_t){RS_FRAME(FIRST_KIND + WALKED - 1, 1, 0)},
                              frames);
        assert_false(frame_resolver_lacks_frames(&resolver, &inside, 1));
    }
}

static void hang(struct worker_job *job)
{
    (void)job;
    sem_wait(&own.resumed);
}

static void free_job(struct worker_job *job)
{
    free(job);
}

static void stall(uint64_t key)
{
    struct worker_job *job = malloc(sizeof(*job));
    require(job);
    *job = (struct worker_job){.key = key, .what = "program", .run = hang, .release = free_job};
    require(workers_submit(own.workers, job) == 0);
}

static void a_file_that_hangs_is_looked_into_later(void **state)
{
    (void)state;
    stall(workers_device_key(own.file->device));
    for (int stack = 0; stack < 3; stack++)
        assert_null(begin().known);
    sem_post(&own.resumed);
    eventually(begin().known);
    assert_int_equal(own.looks, 1);
}

static void a_file_that_fails_to_read_is_looked_into_again(void **state)
{
    (void)state;
    own.fails_to_read = true;
    assert_null(begin().known);
    own.fails_to_read = false;
    eventually(begin().known);
    assert_int_equal(own.looks, 2);
}

static bool has_root_open(void)
{
    AUTO_CLOSEDIR DIR *folder = opendir("/proc/self/fd");
    require(folder);
    int fd = dirfd(folder);
    require(fd >= 0);
    char target[2];
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (readlinkat(fd, entry->d_name, target, sizeof(target)) == 1)
            return true;
    return false;
}

/* Returns a reference to the module of a generated frame whose name has come. */
static struct module *name_generated_frame(void)
{
    struct frame_resolver resolver = begin();
    struct module *module =
        frame_resolver_generated(&resolver, process_find_mapping(own.process, GENERATED), GENERATED)
            .module;
    module->names->identify(module->names, GENERATED, &(struct naming){.time = clock_now()});
    assert_true(has_root_open());
    return module_hold(module);
}

static void expect_only_the_name_to_stay(struct module *named)
{
    /* This file and the process's mapping have a reference each. */
    eventually(own.file->references == 2 && !has_root_open());
    assert_int_equal(own.instances, 0);
    CLEANUP(buffer_deinit) struct buffer name = {0};
    named->names->describe(named->names, GENERATED, clock_now(), &name);
    assert_string_equal(buffer_text(&name), "jit");
    module_release(named);
}

static void a_kept_stack_holds_no_file_that_was_unmapped(void **state)
{
    (void)state;
    struct module *named = name_generated_frame();
    runtimes_note_unmapped(own.runtimes, getpid(), own.file);
    expect_only_the_name_to_stay(named);
}

static void a_kept_stack_holds_nothing_of_a_process_that_has_ended(void **state)
{
    (void)state;
    struct module *named = name_generated_frame();
    runtimes_note_end(own.runtimes, getpid(), clock_now());
    runtimes_sweep(own.runtimes, clock_now());
    assert_int_equal(own.instances, WALKED + 1);
    runtimes_sweep(own.runtimes, clock_now() + 5 * NS_PER_SECOND);
    expect_only_the_name_to_stay(named);
}

static void copy_number(struct runtime_instance *child, const struct runtime_instance *parent)
{
    memcpy(child->state, parent->state, sizeof(uint64_t));
}

static void a_child_inherits_only_the_state_of_a_runtime_that_follows_forks(void **state)
{
    (void)state;
    send_note(getpid(), FIRST_KIND, 11);
    send_note(getpid(), FIRST_KIND + 1, 22);
    struct runtime_process *parent = begin().known;
    assert_false(runtime_process_must_hand_on(parent, clock_now()));
    tables[0].fork = copy_number;
    assert_true(runtime_process_must_hand_on(parent, clock_now()));
    runtime_process_inherit(runtimes_add_process(own.runtimes, 1, own.event.image, 1), parent);
    tables[0].fork = NULL;

    struct process child = {.pid = 1};
    struct frame_resolver resolver = frame_resolver_begin(own.runtimes, &child, &own.event);
    struct code_address frames[RUNTIME_MAX_INLINED];
    for (uint64_t i = 0; i < 2; i++) {
        frame_resolver_walked(&resolver, &(uint64_t){RS_FRAME(FIRST_KIND + i, 1, 0)}, frames);
        assert_int_equal(frames[0].address, i ? 0 : 11);
    }
}

#define plugin_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    fill_registry();
    const struct CMUnitTest tests[] = {
        plugin_test(eighty_runtimes_are_told_apart_in_one_look),
        plugin_test(a_second_mapping_of_some_code_is_not_the_runtimes_file),
        plugin_test(a_stack_in_an_interpreters_loop_lacks_frames_until_that_gives_one),
        plugin_test(a_file_that_hangs_is_looked_into_later),
        plugin_test(a_file_that_fails_to_read_is_looked_into_again),
        plugin_test(a_kept_stack_holds_no_file_that_was_unmapped),
        plugin_test(a_kept_stack_holds_nothing_of_a_process_that_has_ended),
        plugin_test(a_child_inherits_only_the_state_of_a_runtime_that_follows_forks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
