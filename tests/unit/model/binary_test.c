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
    binaries = (struct binary_cache){.budget = &budget, .limit = SIZE_MAX};
    procfs = scratch_open(".");
    return workers_create(WORKERS_PATIENCE_NS, &workers) ||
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

static void a_sweep_unloads_the_least_used_which_then_loads_again(void **state)
{
    (void)state;
    uint64_t address = build_twins("sha1");
    struct module *a = get("a");
    struct module *b = get("b");
    check_name(a, address, "private_work");
    check_name(b, address, "another_name");
    binaries.limit = 0;
    int released = 0;
    binary_cache_sweep(&binaries, count_release, &released);
    assert_true(released == 0 && a->binary->bytes == 0 && b->binary->bytes > 0);
    assert_int_equal(budget.used, b->binary->bytes);
    check_name(a, address, "private_work");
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
        cache_test(a_sweep_unloads_the_least_used_which_then_loads_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
