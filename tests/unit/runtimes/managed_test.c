/* The search for .NET's methods, in this process's own memory. */
#include <fcntl.h>

#include "runtimes/managed.h"
#include "support/test.h"

static void code_full_of_false_headers_costs_a_sample_few_reads(void **state)
{
    (void)state;
    static uint64_t code[65536];
    for (size_t i = 0; i < COUNT_OF(code); i++)
        code[i] = 1ull << 40;
    AUTO_CLOSE int procfs = open("/proc", O_RDONLY | O_DIRECTORY);
    CLEANUP(subject_deinit) struct subject subject = SUBJECT_EMPTY;
    assert_int_equal(subject_init(&subject, procfs, getpid(), getpid()), 0);
    struct module module = {.fd = -1};
    struct mapping mapping = {
        .start = (uintptr_t)code, .end = (uintptr_t)code + sizeof(code), .module = &module};
    struct process process = {.mappings = {.items = &mapping, .count = 1}};
    CLEANUP(managed_forget) struct managed managed = {.subject = &subject, .layout = {32, 36}};

    /* Each sample gets further, until all its frames are remembered. */
    const size_t frames = 20;
    for (size_t sample = 0; sample <= frames / 4; sample++) {
        managed.reads = 0;
        struct cfi_row row;
        for (size_t i = 1; i <= frames; i++)
            assert_false(
                managed_find_row(&managed, &process, &mapping, mapping.end - 64 * i, true, &row));
        assert_in_range(managed.reads, sample == 0, MANAGED_READS_A_SAMPLE);
    }
    assert_int_equal(managed.functions.count, frames);
    assert_int_equal(managed.reads, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(code_full_of_false_headers_costs_a_sample_few_reads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
