#include "runtimes/perf_map.h"
#include "support/test.h"

#define BASE 0x100000
#define SPACE 64
#define TIMES 200

static struct code_map names;

static void add(void *context, const struct code_entry *entry)
{
    code_map_add(context, entry);
}

static void move(void *context, uint64_t from, const struct code_entry *entry)
{
    code_map_move(context, from, entry);
}

static const struct code_sink sink = {&names, add, move};

static const char *name_at(uint64_t address, uint64_t time)
{
    const struct code_symbol *symbol = code_map_find(&names, address, time);
    return symbol ? symbol->name : "";
}

static int read_map(struct perf_map *map, const void *text, size_t size, uint64_t time)
{
    scratch_write("perf.map", text, size);
    AUTO_CLOSE int fd = scratch_open("perf.map");
    return perf_map_read(map, fd, time, &sink);
}

static void overlaps_agree_with_a_table_of_every_byte(void **state)
{
    (void)state;
    for (int round = 0; round < 20; round++) {
        static unsigned owner[TIMES][SPACE];
        memset(owner, 0, sizeof(owner));
        code_map_add(&names, &(struct code_entry){BASE, SPACE, 0, "0", 1});
        for (unsigned time = 1; time < TIMES; time++) {
            uint64_t start = random_below(SPACE);
            uint64_t size = 1 + random_below(MIN(SPACE - start, 16));
            char name[8];
            size_t length = (size_t)snprintf(name, sizeof(name), "%u", time);
            assert_int_equal(
                code_map_add(&names, &(struct code_entry){BASE + start, size, time, name, length}),
                0);
            for (uint64_t at = 0; at < SPACE; at++)
                owner[time][at] = at - start < size ? time : owner[time - 1][at];
        }
        for (unsigned time = 0; time < TIMES; time++)
            for (uint64_t at = 0; at < SPACE; at++)
                assert_int_equal(strtol(name_at(BASE + at, time), NULL, 10), owner[time][at]);
        assert_string_equal(name_at(BASE + SPACE, TIMES), "");
        code_map_deinit(&names);
    }
}

static void endless_replacement_takes_bounded_memory_and_gives_no_wrong_name(void **state)
{
    (void)state;
    for (uint64_t time = 1; time <= 100000; time++)
        code_map_add(&names, &(struct code_entry){BASE, 8, time, time % 2 ? "a" : "b", 1});
    assert_true(names.bytes < MIB);
    assert_string_equal(name_at(BASE, 99999), "a");
    assert_string_equal(name_at(BASE, 100000), "b");
    assert_string_equal(name_at(BASE, 5), "");
    code_map_deinit(&names);
}

static void every_spelling_of_a_map_is_read(void **state)
{
    (void)state;
    static const char text[] = "\n100000 10 plain\n"
                               "0x0000000000100010 0X0000000000000010 void a.B.c(int, long)\r\n\r\n"
                               "  100020\t10\ttabs\n"
                               "100030 10 first\nsecond\nbad add face\n"
                               "100040 10 \n"
                               "100050 10 twice\n100050 10 twice\n"
                               "100060 30 outer\n100070 10 inner\n"
                               "100090 0 empty\n"
                               "ffffffffffffff00 1000 wraps\n"
                               "1000a0 10 cut";
    static const char *const expected[] = {"plain", "void a.B.c(int, long)",
                                           "tabs",  "first\nsecond\nbad add face",
                                           "",      "twice",
                                           "outer", "inner",
                                           "outer", "",
                                           ""};
    /* However it is split between two reads. */
    for (size_t part = 0; part < sizeof(text); part++) {
        struct perf_map map = {0};
        assert_int_equal(read_map(&map, text, part, 0), 0);
        assert_int_equal(read_map(&map, text, sizeof(text) - 1, 1), 0);
        for (size_t i = 0; i < COUNT_OF(expected); i++)
            assert_string_equal(name_at(BASE + 16 * i + 15, 2), expected[i]);
        assert_string_equal(name_at(0, 2), "");
        code_map_deinit(&names);
    }
}

static void a_map_that_is_written_afresh_is_read_afresh(void **state)
{
    (void)state;
    struct perf_map map = {0};
    static const char *const texts[] = {"100000 8 one\n", "100000 8 longer\n100008 8 x\n",
                                        "100000 8 z\n"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        read_map(&map, texts[i], strlen(texts[i]), i * 10);
    assert_string_equal(name_at(BASE, 5), "one");
    assert_string_equal(name_at(BASE, 15), "longer");
    assert_string_equal(name_at(BASE, 25), "z");
    code_map_deinit(&names);
}

static void a_long_line_is_cut_and_the_next_is_read(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    buffer_printf(&text, "100000 8 n%0200000d 8 tail\n100008 8 next\n", 100008);
    struct perf_map map = {0};
    assert_int_equal(read_map(&map, text.data, text.size, 0), 0);
    assert_int_equal(strlen(name_at(BASE, 0)), CODE_MAX_NAME);
    assert_string_equal(name_at(BASE + 8, 0), "next");
    code_map_deinit(&names);
}

static void damaged_files_come_to_an_end(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer good = {0};
    static const uint32_t header[10] = {0x4a695444, 1, 40};
    buffer_put(&good, header, sizeof(header));
    for (uint64_t i = 0; i < 8; i++) {
        uint64_t at = BASE + 16 * i;
        uint64_t load[] = {64ull << 32, i, 0, at, at, 16, 0, 'a' + i};
        uint64_t moved[] = {64ull << 32 | 1, i, 0, 0, at, at + 0x1000, 16, 0};
        buffer_put(&good, load, sizeof(load));
        buffer_put(&good, moved, sizeof(moved));
    }
    for (int round = 0; round < 1000; round++) {
        uint8_t bytes[40 + 8 * 128];
        memcpy(bytes, good.data, sizeof(bytes));
        if (round)
            random_damage(bytes, sizeof(bytes));
        assert_int_equal(read_map(&(struct perf_map){0}, bytes, sizeof(bytes), 0), 0);
        AUTO_CLOSE int fd = scratch_open("perf.map");
        int status = jitdump_read(&(struct jitdump){0}, fd, 0, &sink);
        assert_true(status == 0 || (round && status == -EBADMSG));
        if (round == 0)
            assert_string_equal(name_at(BASE + 0x1070, 100), "h");
        code_map_deinit(&names);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(overlaps_agree_with_a_table_of_every_byte),
        cmocka_unit_test(endless_replacement_takes_bounded_memory_and_gives_no_wrong_name),
        cmocka_unit_test(every_spelling_of_a_map_is_read),
        cmocka_unit_test(a_map_that_is_written_afresh_is_read_afresh),
        cmocka_unit_test(a_long_line_is_cut_and_the_next_is_read),
        seeded_test(damaged_files_come_to_an_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
