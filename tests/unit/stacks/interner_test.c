#include <fcntl.h>
#include <inttypes.h>

#include "stacks/interner.h"
#include "support/test.h"
#include "trace/reader.h"

#define SAMPLES 3000
#define KERNEL 0xffffffff81000000

static struct module modules[] = {{.serial = 1, .path = "/bin/a"}, {.serial = 2, .path = "/lib/b"}};

/* Few choices, so that stacks share their roots and repeat. */
static uint32_t intern_random_stack(struct interner *interner, struct buffer *expected)
{
    static const char *const reasons[] = {NULL, NULL, "too deep", "bad frame"};
    struct code_address user[6];
    uint64_t kernel[3];
    struct stack_view view = {
        .incomplete = reasons[random_below(4)], .user = user, .kernel = kernel};
    view.user_count = random_below(COUNT_OF(user) + 1);
    view.kernel_count = random_below(COUNT_OF(kernel) + 1);
    if (view.incomplete)
        buffer_printf(expected, "[incomplete: %s];", view.incomplete);
    for (size_t i = view.user_count; i-- > 0;) {
        static const char *const names[] = {"a", "b", "[unknown]"};
        size_t which = random_below(3);
        user[i] =
            (struct code_address){which < 2 ? &modules[which] : NULL, 0x1000 + random_below(2)};
        buffer_printf(expected, "%s+0x%" PRIx64 ";", names[which], user[i].address);
    }
    /* A return address at the start of a function belongs to the function before. */
    for (size_t i = view.kernel_count; i-- > 0;) {
        uint64_t past = random_below(2);
        kernel[i] = KERNEL + 0x100 + past;
        buffer_put_text(expected, i > 0 && !past ? "first_[k];" : "second_[k];");
    }
    buffer_put_text(expected, "\n");
    return interner_stack(interner, &view);
}

static void read_stacks(struct buffer *out)
{
    static uint32_t frames[TRACE_MAX_DEPTH];
    struct trace_reader *reader = NULL;
    struct error error;
    require(trace_reader_open(scratch_path("trace").text, NULL, &reader, &error) == 0);
    for (struct trace_record record; trace_reader_next(reader, &record, &error) == 1;) {
        if (record.type != TRACE_SAMPLE)
            continue;
        const struct trace_definitions *definitions = trace_reader_definitions(reader);
        size_t count = trace_stack_frames(definitions, record.sample.stack, frames);
        for (size_t i = 0; i < count; i++) {
            trace_frame_label(definitions, frames[i], out);
            buffer_put_text(out, ";");
        }
        buffer_put_text(out, "\n");
    }
    trace_reader_close(reader);
}

static const char *describe_kernel(void *context, uint64_t address)
{
    static char text[64];
    (void)context;
    snprintf(text, sizeof(text), "%s+0x%x/0x100", address < KERNEL + 0x100 ? "first" : "second",
             (unsigned)address & 0xff);
    return text;
}

static void stacks_come_back_through_the_reader_across_resets(void **state)
{
    (void)state;
    scratch_write_text("kallsyms", "ffffffff81000000 T first\n");
    AUTO_CLOSE int procfs = scratch_open(".");
    AUTO_CLOSE int fd = open(scratch_path("trace").text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct kallsyms_source names = {NULL, describe_kernel};
    struct kallsyms *kallsyms = NULL;
    struct trace_writer *writer = NULL;
    struct interner *interner = NULL;
    require(kallsyms_create(procfs, names, &kallsyms) == 0 &&
            trace_writer_create(write_to_fd, &fd, &writer) == 0 &&
            interner_create(writer, kallsyms, &interner) == 0);
    CLEANUP(buffer_deinit) struct buffer expected = {0};
    size_t resets = 0;
    for (uint64_t time = 1; time <= SAMPLES; time++) {
        if (interner_is_full(interner, 32768)) {
            assert_int_equal(trace_writer_flush(writer, NULL, 0), 0);
            trace_writer_reset(writer);
            interner_reset(interner);
            resets++;
        }
        uint32_t stack = intern_random_stack(interner, &expected);
        trace_writer_put(writer, &(struct trace_record){
                                     .type = TRACE_SAMPLE, .time = time, .sample.stack = stack});
    }
    assert_true(resets > 1);

    uint64_t address = KERNEL;
    struct stack_view view = {.kernel = &address, .kernel_count = 1};
    uint32_t id = interner_stack(interner, &view);
    assert_int_equal(interner_stack(interner, &(struct stack_view){0}), 0);
    assert_int_equal(trace_writer_flush(writer, NULL, 0), 0);
    assert_int_equal(interner_stack(interner, &view), id);
    assert_int_equal(trace_writer_pending(writer), 0);
    interner_destroy(interner);
    trace_writer_destroy(writer);
    kallsyms_destroy(kallsyms);

    CLEANUP(buffer_deinit) struct buffer got = {0};
    read_stacks(&got);
    assert_true(strcmp(buffer_text(&got), buffer_text(&expected)) == 0);
}

static unsigned descriptions;

/* The code is "a" at even times and "b" at odd ones, which is learnt as it is first described. */
static const char *name_as_known(uint64_t time)
{
    return time % 2 && descriptions ? "b" : "a";
}

static uint64_t identify_code(struct code_names *names, uint64_t address,
                              const struct naming *naming)
{
    (void)names;
    return address + (uint8_t)*name_as_known(naming->time);
}

static struct code_place describe_code(struct code_names *names, uint64_t address, uint64_t time,
                                       struct buffer *name)
{
    (void)names;
    descriptions++;
    buffer_put_text(name, name_as_known(time));
    return (struct code_place){CODE_COMPILED, address,
                               .identity = address + (uint8_t)*name_as_known(time)};
}

/* Interns one address at the times 1, 2 and 3. */
static void expect_names(struct code_names names, const char *expected)
{
    struct module module = {.serial = 1, .path = "[anon]", .names = &names};
    AUTO_CLOSE int fd =
        open(scratch_path("trace").text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    struct trace_writer *writer = NULL;
    struct interner *interner = NULL;
    require(trace_writer_create(write_to_fd, &fd, &writer) == 0 &&
            interner_create(writer, NULL, &interner) == 0);
    for (uint64_t time = 1; time <= 3; time++) {
        struct stack_view view = {
            .user = &(struct code_address){&module, 0x1000}, .user_count = 1, .naming.time = time};
        uint32_t stack = interner_stack(interner, &view);
        trace_writer_put(writer, &(struct trace_record){
                                     .type = TRACE_SAMPLE, .time = time, .sample.stack = stack});
    }
    assert_int_equal(trace_writer_flush(writer, NULL, 0), 0);
    interner_destroy(interner);
    trace_writer_destroy(writer);

    CLEANUP(buffer_deinit) struct buffer got = {0};
    read_stacks(&got);
    assert_string_equal(buffer_text(&got), expected);
}

static void a_name_that_changes_while_it_is_defined_is_not_kept_for_the_old(void **state)
{
    (void)state;
    expect_names((struct code_names){.identify = identify_code, .describe = describe_code},
                 "b_[j];\na_[j];\nb_[j];\n");
}

static uint64_t identify_as_a(struct code_names *names, uint64_t address,
                              const struct naming *naming)
{
    (void)names, (void)naming;
    return address + 'a';
}

/* The name is "b" only for the moment in which the first frame is described. */
static struct code_place describe_with_a_flicker(struct code_names *names, uint64_t address,
                                                 uint64_t time, struct buffer *name)
{
    (void)names;
    const char *text = time == 1 ? "b" : "a";
    buffer_put_text(name, text);
    return (struct code_place){CODE_COMPILED, address, .identity = address + (uint8_t)*text};
}

static void a_name_that_changes_and_changes_back_is_not_kept_either(void **state)
{
    (void)state;
    expect_names(
        (struct code_names){.identify = identify_as_a, .describe = describe_with_a_flicker},
        "b_[j];\na_[j];\na_[j];\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(stacks_come_back_through_the_reader_across_resets),
        cmocka_unit_test(a_name_that_changes_while_it_is_defined_is_not_kept_for_the_old),
        cmocka_unit_test(a_name_that_changes_and_changes_back_is_not_kept_either),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
