#include <fcntl.h>

#include "base/shares.h"
#include "model/binary.h"
#include "os/clock.h"
#include "support/programs.h"

/* Longer than the tick by which file times move. */
#define TICK_US 25000

#define cache_test(test) cmocka_unit_test_setup_teardown(test, start, stop)

static struct budget budget;
static struct binary_cache binaries;
static struct workers *workers;
static struct module_cache *modules;
static ARRAY(struct module *) held;
static int procfs;

static int start(void **state)
{
    (void)state;
    budget.limit = SIZE_MAX / 2;
    binaries = (struct binary_cache){.budget = &budget, .limit = SIZE_MAX};
    procfs = scratch_open(".");
    return workers_create(WORKERS_PATIENCE_NS / 4, &workers) ||
           module_cache_create(procfs, workers, &modules);
}

static int stop(void **state)
{
    (void)state;
    for (size_t i = 0; i < held.count; i++)
        module_release(held.items[i]);
    array_free(&held);
    module_cache_destroy(modules);
    workers_destroy(workers);
    binary_cache_deinit(&binaries);
    close(procfs);
    return budget.used != 0;
}

/* As for a process that has gone, so that the file is opened by its path. */
static struct module *get_mapped_at(const char *name, uint64_t time)
{
    struct path path = scratch_path(name);
    struct stat status;
    require(stat(path.text, &status) == 0);
    struct procfs_mapping mapping = {0x1000, 0x2000, 0, status.st_dev, status.st_ino, path.text};
    struct module *module =
        module_cache_get(modules, &(struct module_request){1, time, &mapping, true});
    require(module && array_push(&held, module) == 0);
    return module;
}

static struct module *get(const char *name)
{
    usleep(TICK_US);
    return get_mapped_at(name, clock_now());
}

static struct binary *attach(struct module *module)
{
    binary_attach(&binaries, module, clock_now());
    return module->binary;
}

static void check_name(struct module *module, uint64_t address, const char *expected)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    bool named;
    attach(module);
    binary_find_function(module, address, &named, &name);
    assert_string_equal(buffer_text(&name), expected);
    assert_int_equal(named, *expected != 0);
}

/* Two programs of the same size and code, which differ in one name. */
static uint64_t build_twins(const char *build_id)
{
    char flags[96];
    snprintf(flags, sizeof(flags), "-Wl,--build-id=%s", build_id);
    program_build("a", flags);
    snprintf(flags, sizeof(flags), "-Wl,--build-id=%s -Dprivate_work=another_name", build_id);
    program_build("b", flags);
    return program_address("a", "private_work");
}

static void identity_is_content(void **state)
{
    (void)state;
    static const char *const ids[] = {"none", "0xabcd"};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        uint64_t address = build_twins(ids[i]);
        scratch_run("rm -f copy && cp a copy");
        struct module *a = get("a");
        assert_ptr_equal(get("a"), a);
        assert_non_null(attach(a));
        assert_ptr_equal(attach(get("copy")), a->binary);
        check_name(a, address, "private_work");
        check_name(get("b"), address, "another_name");
    }
}

static void a_replaced_file_keeps_its_names(void **state)
{
    (void)state;
    uint64_t address = build_twins("sha1");
    struct module *old = get("a");
    scratch_run("mv b a");
    check_name(get("a"), address, "another_name");
    check_name(old, address, "private_work");
}

static void a_file_rewritten_in_place_never_lends_its_new_names(void **state)
{
    (void)state;
    for (int progress = 0; progress < 3; progress++) {
        uint64_t address = build_twins(progress ? "0xabcd" : "none");
        scratch_run("echo %d >> a && touch -d '1 week ago' a", progress);
        struct module *old = get("a");
        if (progress > 0)
            assert_non_null(attach(old));
        if (progress > 1)
            check_name(old, address, "private_work");
        uint64_t before = clock_now();
        usleep(TICK_US);
        scratch_run("cat b > a && echo %d >> a", progress);
        check_name(old, address, progress > 1 ? "private_work" : "");
        assert_null(binary_cfi(old, 0));
        assert_int_equal(get_mapped_at("a", before)->kind, MODULE_UNOPENED);
        check_name(get("a"), address, "another_name");
    }
}

static void a_fresh_file_keeps_its_names_when_it_is_rewritten(void **state)
{
    (void)state;
    uint64_t address = build_twins("sha1");
    struct module *old = get("a");
    usleep(TICK_US);
    scratch_run("cat b > a");
    check_name(old, address, "private_work");
    assert_non_null(cfi_find_function(binary_cfi(old, 0), address));
    check_name(get("a"), address, "another_name");
}

static void a_hard_link_has_its_own_path(void **state)
{
    (void)state;
    program_build("git", "");
    scratch_run("ln -f git git-upload-pack");
    get("git");
    struct path path = scratch_path("git-upload-pack");
    assert_string_equal(get("git-upload-pack")->path, path.text);
}

static void a_label_does_not_name_the_stripped_code_after_it(void **state)
{
    (void)state;
    scratch_write_text("code.s", ".globl label\nlabel: .cfi_startproc\n.fill 8\n.cfi_endproc\n"
                                 "unnamed: .cfi_startproc\n.fill 8\n.cfi_endproc\n");
    scratch_run("gcc -shared -nostdlib -Wl,-z,noexecstack code.s -o full && objcopy -S full code");
    uint64_t label = program_address("full", "label");
    struct module *module = get("code");
    check_name(module, label + 7, "label");
    check_name(module, label + 9, "");
    bool named;
    assert_int_equal(binary_find_function(module, label + 9, &named, NULL), label + 8);
}

static void count_release(void *count, struct extent rows)
{
    (void)rows;
    ++*(int *)count;
}

static void the_limit_holds_while_loading_and_what_was_dropped_loads_again(void **state)
{
    (void)state;
    binaries.limit = 512 << 10;
    program_build_large("large", "");
    struct module *modules_of[6];
    for (size_t i = 0; i < COUNT_OF(modules_of); i++) {
        scratch_run(
            "cp large large%zu && truncate -s +%zu large%zu && touch -d '1 week ago' large%zu", i,
            i, i, i);
        char name[16];
        snprintf(name, sizeof(name), "large%zu", i);
        modules_of[i] = get(name);
    }
    uint64_t first = program_address("large", "function_0");
    size_t most = 0;
    for (int round = 0; round < 600; round++) {
        struct module *module = modules_of[random_below(COUNT_OF(modules_of))];
        unsigned number = (unsigned)random_below(PROGRAM_LARGE_COUNT);
        uint64_t address = first + PROGRAM_LARGE_STEP * number;
        char name[32];
        snprintf(name, sizeof(name), "function_%u", number);
        check_name(module, address + 1, name);
        assert_int_equal(cfi_find_function(binary_cfi(module, address), address)->start, address);
        most = MAX(most, budget.used);
    }
    assert_in_range(most, binaries.limit / 2, binaries.limit);

    int released = 0;
    /* Others take the whole budget, and the cache falls back to its share. */
    budget.limit = 3 * binaries.limit;
    budget_force(&budget, budget.limit);
    binary_cache_sweep(&binaries, count_release, &released);
    budget_return(&budget, budget.limit);
    assert_in_range(budget.used, 1, share_of(budget.limit, SHARE_BINARIES));
    binaries.limit = 1;
    binary_cache_sweep(&binaries, count_release, &released);
    assert_true(released == 0 && budget.used == 0);
    check_name(modules_of[0], first, "function_0");
}

static void unwind_data_outlasts_the_limit_until_the_next_stack(void **state)
{
    (void)state;
    binaries.limit = 1;
    program_build_large("large", "");
    struct module *module = get("large");
    uint64_t first = program_address("large", "function_0");
    binary_attach(&binaries, module, 1);
    const struct cfi *cfi = binary_cfi(module, first);
    assert_ptr_not_equal(
        binary_cfi(module, first + PROGRAM_LARGE_STEP * (PROGRAM_LARGE_COUNT - 1ull)), cfi);
    binary_attach(&binaries, module, 1);
    assert_true(cfi_find_function(cfi, first) && budget.used > cfi_bytes(cfi));
    binary_attach(&binaries, module, 2);
    assert_int_equal(budget.used, 0);
}

static void a_large_file_rewritten_in_place_gives_no_wrong_name(void **state)
{
    (void)state;
    binaries.limit = 1 << 20;
    program_build_large("large", "");
    scratch_run("sed s/function_/impostor_/g large > other && touch -d '1 week ago' large");
    uint64_t first = program_address("large", "function_0");
    struct module *module = get("large");
    check_name(module, first, "function_0");
    usleep(TICK_US);
    scratch_run("cat other > large");
    unsigned unnamed = 0;
    for (unsigned number = 0; number < PROGRAM_LARGE_COUNT; number += 7) {
        CLEANUP(buffer_deinit) struct buffer name = {0};
        bool named;
        binary_find_function(module, first + PROGRAM_LARGE_STEP * number, &named, &name);
        assert_true(!named || strncmp(buffer_text(&name), "function_", 9) == 0);
        unnamed += !named;
    }
    assert_true(unnamed > 0 && module->rewritten);
    check_name(module, first, "function_0");
}

static void a_large_file_that_is_deleted_keeps_its_names(void **state)
{
    (void)state;
    binaries.limit = 1 << 20;
    program_build_large("large", "");
    scratch_run("touch -d '1 week ago' large");
    uint64_t first = program_address("large", "function_0");
    struct module *module = get("large");
    check_name(module, first, "function_0");
    usleep(TICK_US);
    scratch_run("rm large");
    check_name(module, first + PROGRAM_LARGE_STEP * 15000ull, "function_15000");
}

static void a_debug_file_rewritten_in_place_gives_no_wrong_name(void **state)
{
    (void)state;
    binaries.limit = 1 << 20;
    program_build_large("full", "-Wl,--build-id=none");
    scratch_run("objcopy --only-keep-debug full names && objcopy -S --add-gnu-debuglink=names full "
                "large && strip -s -R .dynsym large && sed s/function_/impostor_/g names > other");
    uint64_t first = program_address("full", "function_0");
    struct module *module = get("large");
    check_name(module, first, "function_0");
    usleep(TICK_US);
    scratch_run("cat other > names");
    check_name(module, first + PROGRAM_LARGE_STEP * 15000ull, "");
}

/* A job that holds up a file system's queue, as a hung call would. */
static struct {
    struct worker_job job;
    int pipe[2];
} blocker;

static void block(struct worker_job *job)
{
    (void)job;
    require(read(blocker.pipe[0], &(char){0}, 1) == 0);
    close(blocker.pipe[0]);
}

static void forget_job(struct worker_job *job)
{
    (void)job;
}

static void stall(const struct module *module)
{
    blocker.job = (struct worker_job){
        .key = workers_device_key(module->device), .run = block, .release = forget_job};
    require(pipe(blocker.pipe) == 0 && workers_submit(workers, &blocker.job) == 0);
}

static void a_stalled_file_has_no_names_only_until_it_answers(void **state)
{
    (void)state;
    uint64_t address = build_twins("sha1");
    struct module *attached = get("a");
    struct module *unattached = get("b");
    assert_non_null(attach(attached));
    stall(attached);
    check_name(attached, address, "");
    check_name(unattached, address, "");
    assert_null(binary_cfi(attached, address));
    assert_false(binary_read_code(attached, address, &(char){0}, 1));
    assert_true(binary_is_delayed(attached) && binary_is_delayed(unattached));

    close(blocker.pipe[1]);
    for (int turn = 0; turn < 5000 && (!attach(unattached) || binary_is_delayed(attached)); turn++)
        usleep(1000);
    assert_true(budget.used > 0); /* the late result was kept */
    check_name(attached, address, "private_work");
    check_name(unattached, address, "another_name");
    assert_non_null(binary_cfi(attached, address));
}

static void a_failed_read_is_tried_again(void **state)
{
    (void)state;
    uint64_t address = build_twins("sha1");
    scratch_run("touch -d '1 week ago' a");
    struct module *module = get("a");
    assert_non_null(attach(module));
    /* Through this descriptor the file has the same status, and every read fails. */
    AUTO_CLOSE int good = dup(module->fd);
    AUTO_CLOSE int unreadable = open(scratch_path("a").text, O_PATH | O_CLOEXEC);
    require(good >= 0 && unreadable >= 0 && dup2(unreadable, module->fd) >= 0);
    check_name(module, address, "");
    assert_true(binary_is_delayed(module) && !module->rewritten);
    require(dup2(good, module->fd) >= 0);
    while (binary_is_delayed(module))
        usleep(10000);
    check_name(module, address, "private_work");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cache_test(identity_is_content),
        cache_test(a_replaced_file_keeps_its_names),
        cache_test(a_file_rewritten_in_place_never_lends_its_new_names),
        cache_test(a_fresh_file_keeps_its_names_when_it_is_rewritten),
        cache_test(a_hard_link_has_its_own_path),
        cache_test(a_label_does_not_name_the_stripped_code_after_it),
        cache_test(the_limit_holds_while_loading_and_what_was_dropped_loads_again),
        cache_test(unwind_data_outlasts_the_limit_until_the_next_stack),
        cache_test(a_large_file_rewritten_in_place_gives_no_wrong_name),
        cache_test(a_large_file_that_is_deleted_keeps_its_names),
        cache_test(a_debug_file_rewritten_in_place_gives_no_wrong_name),
        cache_test(a_stalled_file_has_no_names_only_until_it_answers),
        cache_test(a_failed_read_is_tried_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
