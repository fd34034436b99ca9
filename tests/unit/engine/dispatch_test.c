/* The dispatch stage: what goes into the merge, against what the outputs' traces then say. */
#include "os/clock.h"
#include "sources/sources.h"
#include "support/fake_engine.h"

#define ROOMY (64 * MIB)
#define PARENT FAKE_PID
#define CHILD (FAKE_PID + 1)
#define CODE 0x400000

static const struct memory_output *const first = &fake_engine.outputs[0];
static const struct memory_output *const second = &fake_engine.outputs[1];

static int start(void **state)
{
    (void)state;
    fake_engine_start((const struct plugin *[]){&all_sources[SOURCE_timer]->plugin}, 1);
    fake_open(0, 0, ROOMY);
    return 0;
}

static void sample(unsigned cpu, uint64_t sequence)
{
    fake_push((struct fake_event){.cpu = cpu, .sequence = sequence});
}

/* Such as "0:1 0-2 | 1:1": CPU 0's first sample, two lost there, a cut, and CPU 1's first. */
static void expect_samples(const struct memory_output *output, const char *expected)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    array_for_each(seen, &output->seen) {
        const struct trace_record *record = &seen->record;
        if (record->type == TRACE_SAMPLE)
            buffer_printf(&text, " %d:%d", (int)record->sample.cpu, (int)record->sample.weight);
        else if (record->type == TRACE_LOST)
            buffer_printf(&text, " %d-%d", (int)record->lost.cpu, (int)record->lost.count);
        else if (record->type == TRACE_START && seen->trace)
            buffer_put_text(&text, " |");
    }
    assert_string_equal(buffer_text(&text) + (text.size > 0), expected);
}

static void expect_counters(const struct memory_output *output, size_t index,
                            struct trace_counters expected)
{
    assert_memory_equal(&memory_output_get(output, TRACE_COUNTERS, index)->record.counters,
                        &expected, sizeof(expected));
}

static void samples_leave_in_time_order_across_cpus(void **state)
{
    (void)state;
    uint64_t base = fake_engine.time;
    static const uint64_t times[FAKE_CPUS][2] = {{5, 6}, {1, 4}, {2, 3}};
    for (unsigned cpu = 0; cpu < FAKE_CPUS; cpu++)
        for (unsigned i = 0; i < 2; i++)
            fake_push((struct fake_event){
                .cpu = cpu, .event = cpu, .sequence = i + 1, .time = base + times[cpu][i]});
    fake_engine.time = base + 3;
    fake_engine_run();
    assert_int_equal(fake_engine.observed[0].weight, 1 + 1 + 2);
    fake_engine.time = base + 6;
    fake_engine_finish();
    expect_samples(first, "1:1 2:1 2:2 1:2 0:1 0:2");
    for (size_t i = 0; i < 6; i++) {
        const struct trace_record *record = &memory_output_get(first, TRACE_SAMPLE, i)->record;
        assert_int_equal(record->time, base + 1 + i);
        assert_int_equal(record->late, 0);
        assert_int_equal(record->sample.event, record->sample.cpu);
    }
}

static void a_gap_in_a_cpus_numbers_is_a_loss_at_that_place(void **state)
{
    (void)state;
    sample(0, 1);
    sample(1, 3);
    sample(0, 5);
    sample(1, 4);
    fake_engine_finish();
    expect_samples(first, "0:1 1-2 1:3 0-3 0:5 1:4");
    assert_int_equal(fake_engine.engine.slots[0].lost, 5);
    assert_int_equal(first->progress.known_lost, 5);
}

static void counters_show_losses_that_no_sample_follows_and_where_they_were(void **state)
{
    (void)state;
    sample(0, 1);
    fake_counters(0, 0, 8, 5);
    fake_counters(0, 2, 2, 2);
    /* The drain thread's and the control thread's readings can pass each other. */
    fake_counters(0, 0, 7, 4);
    fake_engine_finish();
    expect_samples(first, "0:1 0-7 2-2");
    expect_counters(first, 0, (struct trace_counters){0, 8, 5, 2});
    expect_counters(first, 1, (struct trace_counters){2, 2, 2, 0});
    expect_counters(first, 2, (struct trace_counters){0, 8, 5, 2});
    assert_int_equal(fake_engine.engine.slots[0].lost, 9);
}

static void a_late_sample_is_kept_unless_it_was_counted_as_lost(void **state)
{
    (void)state;
    uint64_t taken_at = ++fake_engine.time;
    fake_engine.time += 100;
    fake_counters(0, 1, 1, 0);
    fake_engine_run();
    fake_push((struct fake_event){.cpu = 0, .sequence = 1, .time = taken_at});
    fake_push((struct fake_event){.cpu = 1, .sequence = 1, .time = taken_at});
    fake_engine_finish();
    expect_samples(first, "1-1 0:1");
    const struct trace_record *late = &memory_output_get(first, TRACE_SAMPLE, 0)->record;
    assert_true(late->late > 100);
    assert_int_equal(late->time - late->late, taken_at);
}

static void slots_have_their_own_numbers_outputs_and_observers(void **state)
{
    (void)state;
    fake_attach(RS_SLOTS - 1);
    fake_open(1, RS_SLOTS - 1, ROOMY);
    sample(0, 1);
    fake_push((struct fake_event){.slot = RS_SLOTS - 1, .sequence = 4});
    fake_push((struct fake_event){.slot = 7, .sequence = 9});
    fake_counters(7, 0, 20, 0);
    sample(0, 2);
    fake_engine_finish();
    expect_samples(first, "0:1 0:2");
    expect_samples(second, "0-3 0:4");
    assert_int_equal(fake_engine.observed[0].weight, 3);
    assert_int_equal(fake_engine.observed[RS_SLOTS - 1].weight, 4);
    assert_int_equal(fake_engine.engine.slots[0].lost, 0);
}

static void a_slot_that_is_used_again_counts_from_the_start(void **state)
{
    (void)state;
    sample(0, 1);
    sample(0, 2);
    fake_close(0);
    fake_message(MESSAGE_DETACH, 0, 0);
    sample(0, 3);
    fake_engine_run();
    assert_true(engine_slot_is_detached(&fake_engine.engine, 0));
    assert_int_equal(fake_engine.observed[0].weight, 3);
    fake_attach(0);
    fake_open(1, 0, ROOMY);
    sample(0, 1);
    fake_engine_finish();
    expect_samples(first, "0:1 0:2");
    expect_samples(second, "0:1");
}

static void an_output_counts_only_from_its_opening_to_its_close(void **state)
{
    (void)state;
    sample(0, 3);
    fake_counters(0, 0, 4, 3);
    fake_open(1, 0, ROOMY);
    sample(0, 6);
    fake_counters(0, 0, 6, 4);
    fake_close(1);
    sample(0, 8);
    fake_engine_finish();
    expect_samples(first, "0-2 0:3 0-1 0-1 0:6 0-1 0:8");
    expect_samples(second, "0-1 0:6");
    expect_counters(second, 0, (struct trace_counters){0, 2, 1, 0});
}

static void a_full_queue_costs_only_its_own_output(void **state)
{
    (void)state;
    fake_open(1, 0, SMALLEST_QUEUE);
    for (uint64_t sequence = 1; sequence <= 4000; sequence++)
        sample(0, sequence);
    fake_counters(0, 0, 4000, 0);
    fake_engine_finish();
    assert_int_equal(memory_output_count(first, TRACE_SAMPLE), 4000);
    uint64_t kept = memory_output_count(second, TRACE_SAMPLE);
    assert_in_range(kept, 1, 3999);
    expect_counters(second, 0, (struct trace_counters){0, 4000, 0, 4000 - kept});
    assert_int_equal(second->progress.known_lost, 4000 - kept);
    assert_int_equal(fake_engine.engine.slots[0].lost, 0);
}

static void start_program(pid_t pid, const char *path)
{
    fake_notice(SIDEBAND_EXEC, pid, pid, 0);
    fake_map(pid, CODE, path);
}

static void sample_in(pid_t pid, uint64_t image, uint64_t sequence)
{
    fake_push((struct fake_event){
        .pid = pid, .image = image, .sequence = sequence, .address = CODE + 0x10});
}

static void expect_stack(const struct memory_output *output, size_t index, const char *expected)
{
    assert_string_equal(memory_output_get(output, TRACE_SAMPLE, index)->text, expected);
}

static void each_trace_of_a_cut_output_stands_alone(void **state)
{
    (void)state;
    fake_open(1, 0, ROOMY);
    start_program(PARENT, "/nowhere/one");
    sample_in(PARENT, 1, 1);
    fake_counters(0, 0, 3, 2);
    fake_cut(0);
    sample_in(PARENT, 1, 5);
    fake_counters(0, 0, 5, 3);
    fake_engine_finish();
    expect_samples(first, "0:1 0-2 | 0-1 0:5");
    expect_counters(first, 1, (struct trace_counters){0, 2, 1, 0});
    expect_stack(first, 1, "one+0x10");
    assert_int_equal(memory_output_get(first, TRACE_PROCESS, 1)->trace, 1);
    assert_int_equal(memory_output_get(first, TRACE_MAPPING, 1)->trace, 1);
    expect_samples(second, "0:1 0-2 0-1 0:5");
    assert_int_equal(memory_output_count(second, TRACE_MAPPING), 1);
}

static void a_child_has_its_parents_code_until_its_exec(void **state)
{
    (void)state;
    start_program(PARENT, "/nowhere/one");
    sample_in(PARENT, 1, 1);
    fake_notice(SIDEBAND_FORK, CHILD, CHILD, PARENT);
    fake_map(PARENT, CODE, "/nowhere/two");
    sample_in(CHILD, 2, 2);
    fake_notice(SIDEBAND_EXEC, CHILD, CHILD, 0);
    sample_in(CHILD, 3, 3);
    fake_map(CHILD, CODE, "/nowhere/three");
    sample_in(CHILD, 3, 4);
    sample_in(PARENT, 1, 5);
    fake_engine_finish();
    expect_stack(first, 0, "one+0x10");
    expect_stack(first, 1, "one+0x10");
    assert_non_null(
        strstr(memory_output_get(first, TRACE_SAMPLE, 2)->text, "[incomplete: unknown code]"));
    expect_stack(first, 3, "three+0x10");
    expect_stack(first, 4, "two+0x10");
    assert_int_equal(memory_output_get(first, TRACE_FORK, 0)->record.fork.parent, PARENT);
    assert_int_equal(memory_output_get(first, TRACE_EXEC, 0)->record.exec.pid, CHILD);
}

static void an_output_hears_only_of_its_own_processes(void **state)
{
    (void)state;
    fake_attach(1);
    fake_message(MESSAGE_CONFIGURE, 1, 0)->settings.no_inherit = true;
    fake_open(1, 1, ROOMY);
    fake_attach(2);
    fake_open(2, 2, ROOMY);
    start_program(PARENT, "/nowhere/one");
    sample_in(PARENT, 1, 1);
    fake_push((struct fake_event){.slot = 1, .sequence = 1});
    fake_notice(SIDEBAND_FORK, CHILD, CHILD, PARENT);
    fake_notice(SIDEBAND_EXIT, CHILD, CHILD, 0);
    fake_notice(SIDEBAND_EXIT, PARENT, PARENT, 0);
    fake_engine_finish();
    assert_int_equal(memory_output_count(first, TRACE_EXIT), 2);
    assert_int_equal(memory_output_count(second, TRACE_EXIT), 1);
    assert_int_equal(memory_output_count(second, TRACE_FORK), 0);
    assert_int_equal(memory_output_count(&fake_engine.outputs[2], TRACE_EXIT), 0);
    assert_int_equal(memory_output_count(&fake_engine.outputs[2], TRACE_MAPPING), 0);
}

static bool is_known_after_a_second(pid_t pid)
{
    fake_engine.time += NS_PER_SECOND;
    fake_message(MESSAGE_FLUSH, 0, 0);
    fake_engine_run();
    return dispatch_find_process(fake_engine.engine.dispatch, pid);
}

static void a_process_is_kept_until_a_while_after_its_last_thread(void **state)
{
    (void)state;
    start_program(PARENT, "/nowhere/one");
    fake_notice(SIDEBAND_FORK, PARENT, CHILD, PARENT);
    fake_notice(SIDEBAND_EXIT, PARENT, PARENT, 0);
    assert_true(is_known_after_a_second(PARENT));
    fake_notice(SIDEBAND_EXIT, PARENT, CHILD, 0);
    fake_message(MESSAGE_FLUSH, 0, 0);
    sample_in(PARENT, 1, 1);
    assert_false(is_known_after_a_second(PARENT));
    assert_int_equal(fake_engine.observed[0].ticks, 3);
    fake_engine_finish();
    expect_stack(first, 0, "one+0x10");
}

static void expect_no_name(size_t index)
{
    const char *stack = memory_output_get(first, TRACE_SAMPLE, index)->text;
    assert_non_null(strstr(stack, "[incomplete: mappings unknown]"));
    assert_null(strstr(stack, "one"));
}

static void an_exec_that_went_unseen_gives_no_old_names(void **state)
{
    (void)state;
    start_program(PARENT, "/nowhere/one");
    sample_in(PARENT, 1, 1);
    sample_in(PARENT, 2, 2);
    fake_engine_finish();
    expect_stack(first, 0, "one+0x10");
    expect_no_name(1);
}

static void lost_notices_are_told_and_give_no_old_names(void **state)
{
    (void)state;
    start_program(PARENT, "/nowhere/one");
    fake_notice(SIDEBAND_LOST, 0, 0, 0);
    sample_in(PARENT, 1, 1);
    fake_engine_finish();
    expect_no_name(0);
    assert_string_equal(memory_output_get(first, TRACE_LOST_EVENTS, 0)->text, "notices");
    assert_true(engine_has_lost_notices(&fake_engine.engine, 0));
}

static void a_death_is_told_once(void **state)
{
    (void)state;
    start_program(PARENT, "/nowhere/one");
    for (unsigned cpu = 0; cpu < 2; cpu++) {
        uint64_t time = ++fake_engine.time;
        struct rs_death *death =
            merge_push(merge_source(fake_engine.engine.merge, cpu), time, sizeof(*death));
        require(death);
        *death = (struct rs_death){{RS_RECORD_DEATH, .pid = PARENT, .time = time}, .signal = 11};
    }
    fake_engine_finish();
    assert_int_equal(memory_output_count(first, TRACE_KILLED), 1);
    assert_int_equal(memory_output_get(first, TRACE_KILLED, 0)->record.killed.signal, 11);
    assert_int_equal(fake_engine.observed[0].deaths, 1);
}

#define dispatch_test(test) cmocka_unit_test_setup_teardown(test, start, fake_engine_stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        dispatch_test(samples_leave_in_time_order_across_cpus),
        dispatch_test(a_gap_in_a_cpus_numbers_is_a_loss_at_that_place),
        dispatch_test(counters_show_losses_that_no_sample_follows_and_where_they_were),
        dispatch_test(a_late_sample_is_kept_unless_it_was_counted_as_lost),
        dispatch_test(slots_have_their_own_numbers_outputs_and_observers),
        dispatch_test(a_slot_that_is_used_again_counts_from_the_start),
        dispatch_test(an_output_counts_only_from_its_opening_to_its_close),
        dispatch_test(a_full_queue_costs_only_its_own_output),
        dispatch_test(each_trace_of_a_cut_output_stands_alone),
        dispatch_test(a_child_has_its_parents_code_until_its_exec),
        dispatch_test(an_output_hears_only_of_its_own_processes),
        dispatch_test(a_process_is_kept_until_a_while_after_its_last_thread),
        dispatch_test(an_exec_that_went_unseen_gives_no_old_names),
        dispatch_test(lost_notices_are_told_and_give_no_old_names),
        dispatch_test(a_death_is_told_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
