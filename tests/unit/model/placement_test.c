/* Which module a mapping gets, of a process that has gone. */
#include "model/binary.h"
#include "os/clock.h"
#include "support/programs.h"

/* Longer than the tick by which file times move. */
#define TICK_US 25000
#define PAGE 4096

static struct workers *workers;
static struct module_cache *modules;
static ARRAY(struct module *) held;

static int start(void **state)
{
    (void)state;
    AUTO_CLOSE int empty_procfs = scratch_open(".");
    return workers_create(WORKERS_PATIENCE_NS, &workers) ||
           module_cache_create(empty_procfs, workers, &modules);
}

static int stop(void **state)
{
    (void)state;
    while (held.count)
        module_release(held.items[--held.count]);
    array_free(&held);
    module_cache_destroy(modules);
    workers_destroy(workers);
    return 0;
}

#define cache_test(test) cmocka_unit_test_setup_teardown(test, start, stop)

/* A page of the scratch file "file". */
static struct procfs_mapping page_at(uint64_t offset)
{
    static struct path path;
    path = scratch_path("file");
    struct stat status;
    require(stat(path.text, &status) == 0);
    return (struct procfs_mapping){PAGE, 2 * PAGE, offset, status.st_dev, status.st_ino, path.text};
}

static uint64_t next_tick(void)
{
    usleep(TICK_US);
    return clock_now();
}

static struct module *get(struct procfs_mapping mapping, uint64_t time)
{
    struct module *module =
        module_cache_get(modules, &(struct module_request){1, time, &mapping, true});
    require(module && array_push(&held, module) == 0);
    return module;
}

static bool needs_worker(struct procfs_mapping mapping)
{
    struct module *module =
        module_cache_order(modules, &(struct module_request){1, clock_now(), &mapping, true});
    require(module && array_push(&held, module) == 0);
    return module->opening != NULL;
}

static void a_file_born_later_is_another_whatever_its_times(void **state)
{
    (void)state;
    program_build("a", "");
    uint64_t before = next_tick();
    next_tick();
    scratch_run("rm -f file && cp -p a file");
    assert_int_equal(get(page_at(0), before)->kind, MODULE_UNOPENED);
    assert_int_equal(get(page_at(0), next_tick())->kind, MODULE_ELF);
}

static void a_file_on_another_device_is_another(void **state)
{
    (void)state;
    /* Not in the scratch folder, which may be on an overlay, where devices say nothing. */
    program_build("a", "");
    char path[] = "/dev/shm/ringside-XXXXXX";
    AUTO_CLOSE int fd = mkstemp(path);
    struct stat status;
    require(fd >= 0 && fstat(fd, &status) == 0);
    scratch_run("cat a > %s", path);
    struct procfs_mapping mapping = {PAGE, 2 * PAGE, 0, status.st_dev + 1, status.st_ino, path};
    enum module_kind elsewhere = get(mapping, next_tick())->kind;
    mapping.device = status.st_dev;
    enum module_kind here = get(mapping, next_tick())->kind;
    unlink(path);
    assert_true(elsewhere == MODULE_UNOPENED && here == MODULE_ELF);
}

/* Where "file" has the nth ELF header after its start. */
static uint64_t start_of_image(int nth)
{
    CLEANUP(buffer_deinit) struct buffer file = {0};
    scratch_load("file", &file);
    size_t at = 0;
    while (nth && (at += PAGE) + SELFMAG <= file.size)
        nth -= memcmp(file.data + at, ELFMAG, SELFMAG) == 0;
    require(nth == 0);
    return at;
}

static bool has_build_id(const struct module *module, uint8_t first_byte)
{
    return module->kind == MODULE_ELF && module->elf.build_id.bytes[0] == first_byte;
}

static void build_images(void)
{
    program_build("a", "-Wl,-z,noseparate-code,--build-id=0xaaaa");
    program_build("b", "-Wl,-z,noseparate-code,--build-id=0xbbbb");
    scratch_run("truncate -s %%%d a b && head -c %d /dev/zero > gap", PAGE, PAGE);
}

static void each_image_has_one_module(void **state)
{
    (void)state;
    build_images();
    scratch_run("cat gap a b > file");
    struct module *a = get(page_at(start_of_image(1)), next_tick());
    struct module *b = get(page_at(start_of_image(2)), next_tick());
    assert_true(has_build_id(a, 0xaa) && has_build_id(b, 0xbb));
    assert_false(module_is_same_file(a, b));
    assert_ptr_equal(get(page_at(start_of_image(1)), next_tick()), a);
    assert_int_equal(get(page_at(start_of_image(2) - PAGE), next_tick())->kind, MODULE_GENERATED);

    scratch_run("cat gap b a > file");
    assert_true(has_build_id(get(page_at(start_of_image(1)), next_tick()), 0xbb));
}

static void an_image_may_be_in_the_outer_programs_code_segment(void **state)
{
    (void)state;
    build_images();
    scratch_write_text("inner.s", ".section .rodata\n.balign 4096\n.incbin \"b\"\n"
                                  ".section .note.GNU-stack,\"\"\n");
    program_build("file", "inner.s -Wl,-z,noseparate-code,--build-id=0xcccc");
    assert_true(has_build_id(get(page_at(start_of_image(1)), next_tick()), 0xbb));
    assert_true(has_build_id(get(page_at(0), next_tick()), 0xcc));
}

static void a_jits_file_is_searched_only_a_few_times(void **state)
{
    (void)state;
    scratch_run("rm -f file && truncate -s 1M file");
    uint64_t time = next_tick();
    get(page_at(PAGE), time);
    assert_true(needs_worker(page_at(PAGE)));
    for (uint64_t page = 2; page < 32; page++)
        assert_int_equal(get(page_at(page * PAGE), time)->kind, MODULE_GENERATED);
    assert_false(needs_worker(page_at(100 * PAGE)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cache_test(a_file_born_later_is_another_whatever_its_times),
        cache_test(a_file_on_another_device_is_another),
        cache_test(each_image_has_one_module),
        cache_test(an_image_may_be_in_the_outer_programs_code_segment),
        cache_test(a_jits_file_is_searched_only_a_few_times),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
