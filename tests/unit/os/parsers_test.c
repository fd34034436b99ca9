#include <sys/sysmacros.h>

#include "os/cpus.h"
#include "os/procfs.h"
#include "support/test.h"

static void cpu_lists_are_parsed(void **state)
{
    (void)state;
    struct cpus cpus;
    assert_int_equal(cpus_parse("0-2,63-64,8191\n", &cpus), 0);
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
        assert_int_equal(cpus_has(&cpus, cpu), cpu <= 2 || cpu == 63 || cpu == 64 || cpu == 8191);
    assert_int_equal(cpus_count(&cpus), 6);
    assert_int_equal(cpus_parse("\n", &cpus), 0);
    assert_int_equal(cpus_count(&cpus), 0);
}

static void bad_cpu_lists_are_refused(void **state)
{
    (void)state;
    static const char *const bad[] = {"x", "3-1", "1,,2", "1x", "-1", "0-", "1 2", "+1"};
    struct cpus cpus;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        if (cpus_parse(bad[i], &cpus) != -EINVAL)
            fail_msg("accepted \"%s\"", bad[i]);
    assert_int_equal(cpus_parse("8192", &cpus), -ERANGE);
}

static const char MAPS[] = "1000-2000 r--p 00000000 fe:01 7   /bin/a\n"
                           "2000-5000 r-xp 00001000 103:1a 4294967299   /my app/a (deleted)\n"
                           "\n"
                           "7000-8000 rwxp 00000000 00:00 0 \n"
                           "ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0  [vsyscall]";

static void only_executable_mappings_are_taken(void **state)
{
    (void)state;
    AUTO_FREE char *copy = strdup(MAPS);
    char *text = copy;
    struct procfs_mapping mapping;
    require(procfs_next_mapping(&text, &mapping));
    assert_true(mapping.start == 0x2000 && mapping.end == 0x5000 && mapping.offset == 0x1000);
    assert_int_equal(mapping.device, makedev(0x103, 0x1a));
    assert_int_equal(mapping.inode, 4294967299);
    assert_string_equal(mapping.path, "/my app/a (deleted)");
    require(procfs_next_mapping(&text, &mapping));
    assert_true(mapping.start == 0x7000 && mapping.inode == 0 && !*mapping.path);
    require(procfs_next_mapping(&text, &mapping));
    assert_string_equal(mapping.path, "[vsyscall]");
    assert_false(procfs_next_mapping(&text, &mapping));
}

static void damaged_maps_give_no_empty_range(void **state)
{
    (void)state;
    for (int i = 0; i < 5000; i++) {
        AUTO_FREE char *copy = strndup(MAPS, 1 + random_below(sizeof(MAPS)));
        require(copy);
        random_damage((uint8_t *)copy, strlen(copy));
        struct procfs_mapping mapping;
        for (char *text = copy; procfs_next_mapping(&text, &mapping);)
            assert_true(mapping.start < mapping.end && strlen(mapping.path) < sizeof(MAPS));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cpu_lists_are_parsed),
        cmocka_unit_test(bad_cpu_lists_are_refused),
        cmocka_unit_test(only_executable_mappings_are_taken),
        seeded_test(damaged_maps_give_no_empty_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
