/* The size of YJIT's frame at each instruction of the sequences that it makes. */
#include "runtimes/ruby/yjit.h"

#include "support/test.h"

#define START 0x10000

/* Each instruction, and the size of the frame before it runs. */
static const struct {
    const char *bytes;
    int size;
} program[] = {
    /* An entry. */
    {"\x41\x55", 8},
    {"\x41\x54", 16},
    {"\x53", 24},
    {"\x49\x89\xfc", 32},
    {"\x75\x01", 32}, /* jne */
    {"\x90", 32},
    {"\xff\xd0", 32},         /* call */
    {"\x41\xff\x65\xf8", 32}, /* the end of a method: jmp *-8(%r13) */
    /* A stub, and the trampoline that it jumps to. */
    {"\x56", 32},
    {"\x57", 40},
    {"\xeb\x01", 48},
    {"\xcc", 0},
    {"\xff\xd0", 48},
    {"\x5f", 48},
    {"\x5e", 40},
    {"\xff\xe0", 32},
    /* An exit. */
    {"\x5b", 32},
    {"\x41\x5c", 24},
    {"\x41\x5d", 16},
    {"\xc3", 8},
};

static uint8_t page[YJIT_PAGE];

static bool read_page(void *context, uint64_t address, void *bytes, size_t size)
{
    (void)context;
    if (address - START > sizeof(page) - size)
        return false;
    memcpy(bytes, page + (address - START), size);
    return true;
}

static void each_row_holds_in_all_of_its_range(void **state)
{
    (void)state;
#ifdef RS_AARCH64
    skip();
#endif
    uint64_t starts[COUNT_OF(program) + 1] = {START};
    for (size_t i = 0; i < COUNT_OF(program); i++) {
        memcpy(page + (starts[i] - START), program[i].bytes, strlen(program[i].bytes));
        starts[i + 1] = starts[i] + strlen(program[i].bytes);
    }
    assert_true(yjit_starts_with(cursor_over(page, sizeof(page))));
    for (size_t i = 0; i < COUNT_OF(program); i++) {
        struct cfi_row row;
        bool is_found =
            yjit_find_row(&(struct flow_code){.read = read_page}, starts[i], true, &row);
        assert_int_equal(is_found ? row.cfa.offset : 0, program[i].size);
        for (size_t later = i; is_found && starts[later] < row.end; later++)
            assert_int_equal(program[later].size, program[i].size);
        if (i == 3)
            assert_int_equal(row.end, starts[8]);
    }
}

static void code_with_a_frame_pointer_is_left_alone(void **state)
{
    (void)state;
    static const char entry[] = "\x55\x48\x89\xe5\x55\x41\x55\x41\x54\x53\x49\x89\xfc";
    assert_false(yjit_starts_with(cursor_over(entry, sizeof(entry))));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_row_holds_in_all_of_its_range),
        cmocka_unit_test(code_with_a_frame_pointer_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
