/* Python's table of lines, .NET's stream of events, and its unwind data. */
#include "runtimes/dotnet/nettrace.h"
#include "runtimes/dotnet/windows_unwind.h"
#include "runtimes/python/lines.h"
#include "support/test.h"

static void lines_agree_with_python_itself(void **state)
{
    (void)state;
    scratch_need("Python 3.11",
                 "/usr/bin/python3 -c 'import sys; assert sys.hexversion >= 0x30b0000'");
    scratch_write_text(
        "lines.py",
        "import argparse, struct, sys\n"
        "def put(code):\n"
        "    lines = [p[0] if p[0] is not None else code.co_firstlineno\n"
        "             for p in code.co_positions()]\n"
        "    sys.stdout.buffer.write(struct.pack(f'{3 + len(lines)}I', code.co_firstlineno,\n"
        "        len(code.co_linetable), len(lines), *lines) + code.co_linetable)\n"
        "    [put(inner) for inner in code.co_consts if type(inner) is type(code)]\n"
        "put(compile(open(argparse.__file__).read(), '', 'exec'))\n");
    scratch_run("/usr/bin/python3 lines.py >lines");
    CLEANUP(buffer_deinit) struct buffer all = {0};
    scratch_load("lines", &all);
    size_t checked = 0;
    for (struct cursor in = cursor_over(all.data, all.size); cursor_left(&in);) {
        uint32_t first = (uint32_t)cursor_fixed(&in, 4);
        uint64_t size = cursor_fixed(&in, 4);
        struct cursor lines = cursor_split(&in, cursor_fixed(&in, 4) * 4);
        struct cursor table = cursor_split(&in, size);
        for (uint32_t i = 0; cursor_left(&lines); i++, checked++)
            assert_int_equal(python_find_line((struct python_lines){table, first, 11, true}, i),
                             cursor_fixed(&lines, 4));
    }
    assert_true(checked > 10000);
}

static void put_object(struct buffer *out, const char *type, const struct buffer *body)
{
    buffer_put(out, "\5\5\1\2\0\0\0\2\0\0\0", 11);
    buffer_put_fixed(out, strlen(type), 4);
    buffer_printf(out, "%s\6", type);
    if (strcmp(type, "Trace") != 0) {
        buffer_put_fixed(out, body->size, 4);
        buffer_put_fixed(out, 0, (0 - out->size) % 4);
    }
    buffer_put(out, body->data, body->size);
    buffer_put(out, "\6", 1);
}

static void make_stream(struct buffer *out)
{
    static const char provider[] = NETTRACE_RUNTIME_NAME;
    static const uint8_t block_header[20] = {20, 0, 1};
    CLEANUP(buffer_deinit) struct buffer body = {0};
    buffer_put(out, "Nettrace\x14\0\0\0!FastSerialization.1", 32);
    buffer_put(&body, (uint8_t[48]){0}, 48);
    put_object(out, "Trace", &body);

    body.size = 0;
    buffer_put(&body, block_header, sizeof(block_header));
    buffer_put(&body, (uint8_t[]){128, 0, 8 + 2 * sizeof(provider), 7, 0, 0, 0}, 7);
    for (size_t i = 0; i < sizeof(provider); i++)
        buffer_put_fixed(&body, (uint8_t)provider[i], 2);
    buffer_put_fixed(&body, 143, 4);
    put_object(out, "MetadataBlock", &body);

    /* The second event keeps the first's kind, thread and size. Their text is U+1F600 and "é". */
    body.size = sizeof(block_header);
    buffer_put(&body, "\x87\7\0\1\2\x2a\x64\6\x3d\xd8\x00\xde\0\0", 14);
    buffer_put(&body, "\0\5\xe9\0\0\0\0\0", 8);
    put_object(out, "EventBlock", &body);
    buffer_put(out, "\1", 1);
}

static void describe_event(void *context, const struct nettrace_event *event)
{
    struct cursor in = event->payload;
    buffer_printf(context, "%d %u %lu %lu ", event->provider, event->id, event->thread,
                  event->time);
    nettrace_take_text(&in, context);
    buffer_put_text(context, ";");
}

static void a_stream_reads_the_same_however_it_arrives(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    make_stream(&bytes);
    for (size_t step = 1; step <= bytes.size; step++) {
        CLEANUP(nettrace_deinit) struct nettrace stream = {0};
        CLEANUP(buffer_deinit) struct buffer seen = {0};
        for (size_t at = 0; at < bytes.size; at += step)
            assert_int_equal(nettrace_feed(&stream, bytes.data + at, MIN(step, bytes.size - at),
                                           describe_event, &seen),
                             0);
        assert_true(stream.ended);
        assert_string_equal(buffer_text(&seen), "1 143 42 100 😀;1 143 42 105 é;");
    }
}

static void a_damaged_stream_is_refused_or_read(void **state)
{
    (void)state;
    unsigned refused = 0;
    for (int round = 0; round < 3000; round++) {
        CLEANUP(buffer_deinit) struct buffer bytes = {0};
        CLEANUP(buffer_deinit) struct buffer seen = {0};
        CLEANUP(nettrace_deinit) struct nettrace stream = {0};
        make_stream(&bytes);
        random_damage(bytes.data, bytes.size);
        int status = nettrace_feed(&stream, bytes.data, bytes.size, describe_event, &seen);
        assert_true(status == 0 || status == -EBADMSG);
        refused += status != 0;
    }
    assert_true(refused > 500);
}

static void each_instruction_of_a_managed_method_has_its_rule(void **state)
{
    (void)state;
    /* push rbp; push r15; sub $24, rsp; nop; add $24, rsp; pop r15; pop rbp; jmp elsewhere */
    static const uint8_t code[] =
        "\x55\x41\x57\x48\x83\xec\x18\x90\x48\x83\xc4\x18\x41\x5f\x5d\xe9\0\1\0";
    static const uint8_t unwind[] = {1, 7, 3, 0, 7, 0x22, 3, 0xf0, 1, 0x50};
    static const int64_t depths[][2] = {{0, 8},  {1, 16},  {3, 24},  {7, 48},
                                        {8, 48}, {12, 24}, {14, 16}, {15, 8}};
    assert_int_equal(windows_unwind_size(unwind), sizeof(unwind));
    for (size_t i = 0; i < COUNT_OF(depths); i++) {
        uint64_t at = (uint64_t)depths[i][0];
        struct cfi_row row;
        require(windows_find_row(&(struct windows_place){unwind, at, sizeof(code),
                                                         cursor_over(code + at, sizeof(code) - at)},
                                 &row));
        assert_true(row.cfa.number == RS_REG_SP && row.registers[RS_REG_PC].offset == -8);
        assert_int_equal(row.cfa.offset, depths[i][1]);
        assert_int_equal(row.registers[RS_REG_FP].offset, depths[i][1] > 8 ? -16 : 0);
        assert_int_equal(row.registers[15].offset, depths[i][1] > 16 ? -24 : 0);
    }
}

static void a_frame_register_stands_in_for_a_stack_that_varies(void **state)
{
    (void)state;
    /* push rbp; sub $0x400, rsp; lea 0x400(rsp), rbp */
    static const uint8_t unwind[] = {1, 16, 6, 0xf5, 16, 11, 0x40, 0, 0, 0, 8, 1, 0x80, 0, 1, 0x50};
    struct cfi_row row;
    require(windows_find_row(&(struct windows_place){unwind, 50, 100, {0}}, &row));
    assert_true(row.cfa.number == RS_REG_FP && row.cfa.offset == 16);
    assert_int_equal(row.registers[RS_REG_FP].offset, -16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_agree_with_python_itself),
        cmocka_unit_test(a_stream_reads_the_same_however_it_arrives),
        seeded_test(a_damaged_stream_is_refused_or_read),
        cmocka_unit_test(each_instruction_of_a_managed_method_has_its_rule),
        cmocka_unit_test(a_frame_register_stands_in_for_a_stack_that_varies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
