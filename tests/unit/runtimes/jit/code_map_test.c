#include "os/clock.h"
#include "runtimes/jit/perf_map.h"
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

static const struct code_sink sink = {.context = &names, .add = add, .move = move};

static const char *name_at(uint64_t address, uint64_t time)
{
    const struct code_symbol *symbol = code_map_find(&names, address, time);
    return symbol ? symbol->name : "";
}

static int add_between(uint64_t offset, uint64_t size, const char *name, uint64_t time,
                       uint64_t latest)
{
    return code_map_add(&names, &(struct code_entry){.start = BASE + offset,
                                                     .size = size,
                                                     .time = time,
                                                     .name = name,
                                                     .length = strlen(name),
                                                     .latest = latest,
                                                     .nests = true});
}

static int read_map(struct perf_map *map, const void *text, size_t size, uint64_t time)
{
    scratch_write("perf.map", text, size);
    AUTO_CLOSE int fd = scratch_open("perf.map");
    return perf_map_read(map, fd, time, &sink);
}

/* An owner that the range cuts, rather than lies inside, loses the rest of that run of bytes. */
static void overwrite(unsigned *owner, const uint64_t *starts, unsigned added, uint64_t end)
{
    uint64_t start = starts[added];
    unsigned first = owner[start];
    unsigned last = owner[end - 1];
    bool is_inside = first && starts[first] < start;
    for (uint64_t at = start; at < end; at++) {
        is_inside &= owner[at] == first;
        owner[at] = added;
    }
    for (uint64_t at = start; !is_inside && at > 0 && first && owner[at - 1] == first; at--)
        owner[at - 1] = 0;
    for (uint64_t at = end; !is_inside && at < SPACE && last && owner[at] == last; at++)
        owner[at] = 0;
}

/* Entry N takes effect at time 2N or 2N + 1. An owner of 0 is none. */
static void overlaps_agree_with_a_table_of_every_byte(void **state)
{
    (void)state;
    for (int round = 0; round < 20; round++) {
        static unsigned owner[TIMES][SPACE];
        uint64_t starts[TIMES] = {0};
        memset(owner, 0, sizeof(owner));
        for (unsigned n = 1; n < TIMES; n++) {
            starts[n] = n > 1 ? random_below(SPACE) : 0;
            uint64_t size = n > 1 ? 1 + random_below(MIN(SPACE - starts[n], 16)) : SPACE;
            char name[8];
            snprintf(name, sizeof(name), "%u", n);
            assert_int_equal(add_between(starts[n], size, name, 2ul * n, 2ul * n + 1), 0);
            memcpy(owner[n], owner[n - 1], sizeof(owner[n]));
            overwrite(owner[n], starts, n, starts[n] + size);
        }
        for (uint64_t n = 1; n < TIMES; n++) {
            for (uint64_t at = 0; at < SPACE; at++) {
                unsigned before = owner[n - 1][at];
                unsigned after = owner[n][at];
                assert_int_equal(strtol(name_at(BASE + at, 2 * n + 1), NULL, 10), after);
                if (before && after && before != after)
                    assert_ptr_equal(code_map_find(&names, BASE + at, 2 * n), &code_uncertain);
                else
                    assert_int_equal(strtol(name_at(BASE + at, 2 * n), NULL, 10),
                                     MAX(before, after));
            }
        }
        assert_string_equal(name_at(BASE + SPACE, TIMES), "");
        code_map_deinit(&names);
    }
}

static void endless_replacement_takes_bounded_memory_and_gives_no_wrong_name(void **state)
{
    (void)state;
    for (uint64_t time = 1; time <= 100000; time++)
        add_between(0, 8, time % 2 ? "a" : "b", time, 0);
    assert_true(names.bytes < MIB);
    assert_string_equal(name_at(BASE, 99999), "a");
    assert_string_equal(name_at(BASE, 100000), "b");
    assert_string_equal(name_at(BASE, 5), "");
    code_map_deinit(&names);
}

static void a_name_is_uncertain_only_if_a_rival_differs(void **state)
{
    (void)state;
    add_between(0, 8, "a", 0, 5);
    add_between(0, 8, "b", 10, 20);
    add_between(0, 8, "a", 10, 20);
    add_between(4, 16, "a", 30, 40);
    assert_string_equal(name_at(BASE + 4, 9), "a");
    assert_string_equal(name_at(BASE + 4, 15), code_uncertain.name);
    assert_string_equal(name_at(BASE + 4, 35), "a");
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
            assert_string_equal(name_at(BASE + 16 * i + 15, clock_now()), expected[i]);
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
    uint64_t times[COUNT_OF(texts)];
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        read_map(&map, texts[i], strlen(texts[i]), clock_now());
        clock_sleep(NS_PER_MS);
        times[i] = clock_now() - 1;
    }
    assert_string_equal(name_at(BASE, times[0]), "one");
    assert_string_equal(name_at(BASE, times[1]), "longer");
    assert_string_equal(name_at(BASE, times[2]), "z");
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

static void without_room_a_name_can_go_but_the_map_never_grows(void **state)
{
    (void)state;
    add_between(0, 1 << 20, "region", 0, 0);
    add_between(1 << 21, 16, "first", 0, 0);
    size_t bytes = names.bytes + 3 * sizeof(struct code_piece);
    struct code_entry entry = {BASE + (1 << 21), 16, 10, "other", 5, .nests = true};
    assert_int_equal(code_map_replace(&names, &entry), 0);
    assert_string_equal(name_at(entry.start, 10), "other");
    assert_true(code_map_find(&names, entry.start, 10)->has_predecessor);
    assert_false(code_map_find(&names, BASE, 10)->has_predecessor);
    for (entry.start = BASE + 32; entry.start < BASE + (1 << 20); entry.start += 32) {
        assert_int_equal(code_map_replace(&names, &entry), -ENOSPC);
        assert_string_equal(name_at(entry.start, 10), "");
    }
    assert_string_equal(name_at(BASE + 32, 9), "region");
    assert_true(names.bytes <= bytes + 64);
    code_map_deinit(&names);
}

static void the_start_and_the_size_of_one_method_replace_nothing(void **state)
{
    (void)state;
    uint64_t replacements = names.replacements;
    add_between(0, 1, "method", 1, 1);
    assert_string_equal(name_at(BASE + 40, 1), "");
    add_between(0, 64, "method", 5, 6);
    add_between(0, 1, "method", 7, 7);
    add_between(0, 64, "method", 8, 9);
    assert_string_equal(name_at(BASE + 40, 1), "method");
    assert_false(code_map_find(&names, BASE, 10)->has_predecessor);
    assert_int_equal(names.replacements, replacements);
    code_map_deinit(&names);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(overlaps_agree_with_a_table_of_every_byte),
        cmocka_unit_test(endless_replacement_takes_bounded_memory_and_gives_no_wrong_name),
        cmocka_unit_test(a_name_is_uncertain_only_if_a_rival_differs),
        cmocka_unit_test(without_room_a_name_can_go_but_the_map_never_grows),
        cmocka_unit_test(the_start_and_the_size_of_one_method_replace_nothing),
        cmocka_unit_test(every_spelling_of_a_map_is_read),
        cmocka_unit_test(a_map_that_is_written_afresh_is_read_afresh),
        cmocka_unit_test(a_long_line_is_cut_and_the_next_is_read),
        seeded_test(damaged_files_come_to_an_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
