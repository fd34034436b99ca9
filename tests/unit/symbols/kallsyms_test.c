#include "support/test.h"
#include "symbols/kallsyms.h"

#define VISIBLE "0000000000000000 A fixed_percpu_data\nffffffff81000000 T _stext\n"
#define ADDRESS 0xffffffff81000110

static struct kallsyms *kallsyms;
static int procfs;
static const char *description;

static const char *describe(void *context, uint64_t address)
{
    (void)context;
    assert_int_equal(address, ADDRESS);
    return description;
}

static void start(const char *list)
{
    scratch_write_text("kallsyms", list);
    procfs = scratch_open(".");
    require(kallsyms_create(procfs, (struct kallsyms_source){NULL, describe}, &kallsyms) == 0);
}

static void stop(void)
{
    kallsyms_destroy(kallsyms);
    close(procfs);
}

static void check(const char *described, const char *expected, const char *module)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    struct kernel_name found;
    description = described;
    bool known = kallsyms_find(kallsyms, ADDRESS, &found, &name);
    assert_string_equal(buffer_text(&name), expected);
    assert_int_equal(known, *expected != 0);
    assert_int_equal(found.start, known ? ADDRESS - 0x10 : 0);
    assert_string_equal(found.module, module);
}

static void code_is_named_with_its_module(void **state)
{
    (void)state;
    start(VISIBLE);
    assert_true(kallsyms_visible(procfs));
    check("schedule+0x10/0xd0", "schedule", "[kernel]");
    check("ext4_read+0x10/0x11 [ext4]", "ext4_read", "[ext4]");
    check("_RNvCs1_6driver4open+0x10/0x20 [driver]", "driver::open", "[driver]");
    check("bpf_prog_0123456789abcdef_filter+0x10/0x20", "bpf_prog_0123456789abcdef_filter",
          "[bpf]");
    check("bpf_trampoline_42+0x10/0x20", "bpf_trampoline_42", "[bpf]");
    check("bpf_prog_add+0x10/0x20", "bpf_prog_add", "[kernel]");
    check("bpf_trampoline_get+0x10/0x20", "bpf_trampoline_get", "[kernel]");
    stop();
}

static void an_address_outside_every_function_has_no_name(void **state)
{
    (void)state;
    start(VISIBLE);
    const char *const unknown[] = {"0xffffffff81000110", "", "+0x10/0x20", "cut+0x10",
                                   "before+0x10/0x10 [ext4]"};
    for (size_t i = 0; i < COUNT_OF(unknown); i++)
        check(unknown[i], "", "[kernel]");
    stop();
}

static void code_that_has_gone_keeps_its_latest_name(void **state)
{
    (void)state;
    start(VISIBLE);
    kallsyms_add(kallsyms, ADDRESS - 0x10, ADDRESS + 0x200, "bpf_prog_old");
    kallsyms_add(kallsyms, ADDRESS - 0x10, ADDRESS + 0x100, "bpf_prog_new");
    check("0xffffffff81000110", "bpf_prog_new", "[bpf]");
    stop();
}

static void hidden_addresses_give_no_names(void **state)
{
    (void)state;
    start("0000000000000000 T _stext\n0000000000000000 T schedule\n");
    assert_false(kallsyms_visible(procfs));
    check("schedule+0x10/0xd0", "", "[kernel]");
    stop();
}

/* An address is a place in the list, times 16. */
static const char *describe_listed(void *list, uint64_t address)
{
    return ((const char **)list)[address / 16];
}

static void a_tracers_frames_end_with_its_tracepoint(void **state)
{
    (void)state;
    const char *names[] = {"bpf_get_task_stack+0x1/0x9", "0x11",
                           "bpf_trace_run1+0x1/0x9",     "__traceiter_sched_exit_tp+0x1/0x9",
                           "pipe_read+0x1/0x9",          "bpf_map_poll+0x1/0x9"};
    const uint64_t frames[] = {0x02, 0x12, 0x22, 0x32, 0x42, 0x52};
    start(VISIBLE);
    kallsyms_destroy(kallsyms);
    require(kallsyms_create(procfs, (struct kallsyms_source){names, describe_listed}, &kallsyms) ==
            0);
    assert_int_equal(kallsyms_count_tracer_frames(kallsyms, frames, 6), 4);
    assert_int_equal(kallsyms_count_tracer_frames(kallsyms, frames, 3), 3);
    assert_int_equal(kallsyms_count_tracer_frames(kallsyms, frames + 4, 2), 0);
    stop();
}

static void the_module_list_is_parsed(void **state)
{
    (void)state;
    char list[] = "broken\nnfs 8192 2 a,b, Live 0xffffffffc0002000 (OE)\n";
    char *text = list;
    struct kernel_module module;
    require(kallsyms_next_module(&text, &module));
    assert_string_equal(module.name, "nfs");
    assert_int_equal(module.size, 8192);
    assert_false(kallsyms_next_module(&text, &module));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(code_is_named_with_its_module),
        cmocka_unit_test(an_address_outside_every_function_has_no_name),
        cmocka_unit_test(code_that_has_gone_keeps_its_latest_name),
        cmocka_unit_test(hidden_addresses_give_no_names),
        cmocka_unit_test(a_tracers_frames_end_with_its_tracepoint),
        cmocka_unit_test(the_module_list_is_parsed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
