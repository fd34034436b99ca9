#include "model/binary.h"
#include "os/clock.h"
#include "support/programs.h"

static void check(struct module *module, const char *symbol, const char *shown, bool is_entry)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    uint64_t start = program_address("code.so", symbol);
    bool named;
    assert_int_equal(binary_find_function(module, start, &named, &name), start);
    assert_string_equal(buffer_text(&name), shown);
    assert_int_equal(named, is_entry);
}

static void a_name_does_not_always_come_with_an_entry(void **state)
{
    (void)state;
    scratch_write_text("code.s", ".globl _Z5parsev\n_Z5parsev: ret\n"
                                 "case_in_a_table: ret\n"
                                 ".type _Z5parsev.cold, @function\n_Z5parsev.cold: ret\n");
    scratch_run("gcc -shared -nostdlib -Wl,-z,noexecstack code.s -o code.so");
    struct path path = scratch_path("code.so");
    struct stat file;
    struct workers *workers;
    struct module_cache *modules;
    AUTO_CLOSE int procfs = scratch_open(".");
    require(stat(path.text, &file) == 0 && workers_create(WORKERS_PATIENCE_NS, &workers) == 0 &&
            module_cache_create(procfs, workers, &modules) == 0);
    /* A file is believed only if it is older than its mapping, and file times are coarse. */
    usleep(25000);
    struct procfs_mapping mapping = {0x1000, 0x2000, 0, file.st_dev, file.st_ino, path.text};
    struct module *module =
        module_cache_get(modules, &(struct module_request){1, clock_now(), &mapping, true});
    struct budget budget = {.limit = SIZE_MAX / 2};
    struct binary_cache binaries = {.budget = &budget, .limit = SIZE_MAX};
    binary_attach(&binaries, module, clock_now());

    check(module, "_Z5parsev", "parse", true);
    check(module, "case_in_a_table", "case_in_a_table", false);
    check(module, "_Z5parsev.cold", "parse", false);

    module_release(module);
    module_cache_destroy(modules);
    workers_destroy(workers);
    binary_cache_deinit(&binaries);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_name_does_not_always_come_with_an_entry)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
