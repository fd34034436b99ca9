/*
 * What a queue lets in, and how it counts the rest. Its thread takes nothing until the queue is
 * published, so each test decides how full the queue is.
 */
#include "base/shares.h"
#include "support/memory_output.h"

#define LIMIT MIB
#define ENTRY_SIZE KIB
#define FULL_COUNT (LIMIT / ENTRY_SIZE)

static struct budget budget;
static struct memory_output output;
static uint64_t now;
static atomic_size_t released;

/* Shows in the trace as a pause, whose number is the count of this type's entries so far. */
static void write_entry(struct encoder *encoder, const struct entry *entry)
{
    uint64_t *count = entry->state;
    (*count)++;
    encoder_put(encoder, &(struct trace_record){
                             .type = TRACE_PAUSE, .time = entry->time, .pause = {*count}});
}

static void release_values(const void *values)
{
    (void)values;
    released++;
}

static const struct entry_type apples = {"apples", 8, write_entry, release_values, .state_size = 8};
static const struct entry_type pears = {"pears", 8, write_entry, release_values, .state_size = 8};

static void put_record(enum trace_type type, enum queue_priority priority)
{
    queue_put_record(output.queue, &(struct trace_record){.type = type, .time = ++now}, NULL,
                     priority);
}

static int start(void **state)
{
    (void)state;
    budget.limit = 64 * MIB;
    budget.used = released = 0;
    memory_output_init(&output, &budget, LIMIT);
    put_record(TRACE_START, QUEUE_ALWAYS);
    return 0;
}

static void finish(void)
{
    queue_put_end(output.queue, ++now);
    memory_output_finish(&output);
}

static int stop(void **state)
{
    (void)state;
    if (output.queue)
        finish();
    memory_output_deinit(&output);
    assert_int_equal(budget.used, 0);
    return 0;
}

static bool put(const struct entry_type *type, enum queue_priority priority)
{
    return queue_put_entry(output.queue, ++now, type, ENTRY_SIZE, priority);
}

/* Puts apples until one is dropped, and returns how many were let in. */
static size_t fill(enum queue_priority priority)
{
    size_t count = 0;
    while (put(&apples, priority)) {
        count++;
        require(count < 100 * FULL_COUNT);
    }
    return count;
}

static void fill_to_the_last_byte(void)
{
    fill(QUEUE_DROPPABLE);
    static const struct entry_type crumbs = {.write = write_entry, .state_size = 8};
    while (queue_put_entry(output.queue, now, &crumbs, 0, QUEUE_DROPPABLE))
        continue;
}

static void each_priority_stops_at_its_own_level(void **state)
{
    (void)state;
    size_t count = fill(QUEUE_HALF);
    assert_in_range(count, FULL_COUNT * 4 / 10, FULL_COUNT * 55 / 100);
    count += fill(QUEUE_MOST);
    assert_in_range(count, FULL_COUNT * 65 / 100, FULL_COUNT * 8 / 10);
    count += fill(QUEUE_DROPPABLE);
    assert_in_range(count, FULL_COUNT * 85 / 100, FULL_COUNT);
    count += fill(QUEUE_BEYOND);
    size_t most = budget.limit - share_headroom(budget.limit, SHARE_QUEUES);
    assert_in_range(budget.used, most, most + LIMIT);
    assert_true(put(&apples, QUEUE_UNLESS_STALLED));
    assert_true(put(&apples, QUEUE_ALWAYS));
    finish();
    assert_int_equal(memory_output_count(&output, TRACE_PAUSE), count + 2);
    assert_int_equal(released, count + 2);
    assert_int_equal(memory_output_lost(&output, "apples"), 4);
}

static void behind_stalled_storage_a_full_queue_takes_only_what_it_must(void **state)
{
    (void)state;
    output.storage.stalled_since = 1;
    assert_true(put(&apples, QUEUE_BEYOND));
    assert_true(put(&apples, QUEUE_UNLESS_STALLED));
    fill(QUEUE_DROPPABLE);
    assert_false(put(&apples, QUEUE_BEYOND));
    assert_false(put(&apples, QUEUE_UNLESS_STALLED));
    assert_true(put(&apples, QUEUE_ALWAYS));
}

static void with_the_budget_spent_a_queue_still_has_its_guaranteed_room(void **state)
{
    (void)state;
    budget_force(&budget, budget.limit);
    size_t count = fill(QUEUE_MOST);
    assert_true(count > 0);
    count += fill(QUEUE_DROPPABLE);
    assert_in_range(count, SMALLEST_QUEUE / ENTRY_SIZE / 2, SMALLEST_QUEUE / ENTRY_SIZE);
    budget_return(&budget, budget.limit);
}

static void drops_are_counted_by_kind_and_told_once(void **state)
{
    (void)state;
    fill_to_the_last_byte();
    for (int i = 0; i < 3; i++)
        assert_false(put(&pears, QUEUE_DROPPABLE));
    for (int i = 0; i < 5; i++)
        put_record(TRACE_EXIT, QUEUE_DROPPABLE);
    /* A later one makes up for it, so it is no loss. */
    put_record(TRACE_COUNTERS, QUEUE_DROPPABLE);
    queue_put_snapshot(output.queue, ++now, "", 1);
    put_record(TRACE_STOP, QUEUE_ALWAYS);
    put_record(TRACE_STOP, QUEUE_ALWAYS);
    finish();
    assert_int_equal(memory_output_count(&output, TRACE_EXIT), 0);
    assert_int_equal(memory_output_count(&output, TRACE_LOST_EVENTS), 3);
    assert_int_equal(memory_output_lost(&output, "apples"), 1);
    assert_int_equal(memory_output_lost(&output, "pears"), 3);
    assert_int_equal(memory_output_lost(&output, "events"), 6);
    assert_int_equal(output.progress.lost_events, 10);
}

static void drops_at_a_traces_very_end_are_told_in_that_trace(void **state)
{
    (void)state;
    fill(QUEUE_DROPPABLE);
    queue_put_cut(output.queue, ++now);
    put_record(TRACE_START, QUEUE_ALWAYS);
    assert_false(put(&pears, QUEUE_HALF));
    finish();
    const char *lost[] = {"apples", "pears"};
    for (size_t trace = 0; trace < COUNT_OF(lost); trace++) {
        const struct seen *seen = memory_output_get(&output, TRACE_LOST_EVENTS, trace);
        assert_string_equal(seen->text, lost[trace]);
        assert_int_equal(seen->trace, trace);
    }
}

static void put_sample(uint64_t sequence)
{
    static const struct user_stack stack = {.stop = RS_STOP_NO_STACK};
    struct rs_stack_event event = {.header = {.pid = 1, .tid = 1, .time = ++now}};
    queue_put_sample(output.queue, now, &event, &stack,
                     &(struct sample_values){.sequence = sequence, .weight = 1});
}

static void a_dropped_sample_is_a_lost_sample_and_no_lost_event(void **state)
{
    (void)state;
    const uint64_t taken = 20000;
    for (uint64_t sequence = 1; sequence <= taken; sequence++)
        put_sample(sequence);
    uint64_t known_lost = queue_progress(output.queue).known_lost;
    queue_put_record(output.queue,
                     &(struct trace_record){TRACE_COUNTERS, ++now, .counters.taken = taken}, NULL,
                     QUEUE_ALWAYS);
    finish();
    assert_in_range(known_lost, 1, taken - 1);
    assert_int_equal(memory_output_count(&output, TRACE_SAMPLE), taken - known_lost);
    assert_int_equal(memory_output_get(&output, TRACE_LOST, 0)->record.lost.count, known_lost);
    assert_int_equal(memory_output_count(&output, TRACE_LOST_EVENTS), 0);
}

static void each_type_of_entry_has_its_own_state_which_outlasts_a_cut(void **state)
{
    (void)state;
    put(&apples, QUEUE_DROPPABLE);
    put(&pears, QUEUE_DROPPABLE);
    queue_put_cut(output.queue, ++now);
    put_record(TRACE_START, QUEUE_ALWAYS);
    put(&apples, QUEUE_DROPPABLE);
    finish();
    const uint64_t counts[] = {1, 1, 2};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        assert_int_equal(memory_output_get(&output, TRACE_PAUSE, i)->record.pause.number,
                         counts[i]);
}

static void a_sync_gets_through_a_full_queue(void **state)
{
    (void)state;
    fill_to_the_last_byte();
    assert_false(queue_has_room(output.queue));
    queue_put_sync(output.queue, ++now, (struct queue_sync){.ticket = 9});
    finish();
    assert_int_equal(output.progress.ticket, 9);
}

static void put_thread(uint64_t pid, uint64_t tid, const char *name)
{
    struct trace_record record = {
        .type = TRACE_THREAD, .time = ++now, .thread = {pid, tid, trace_text(name)}};
    queue_put_record(output.queue, &record, NULL, QUEUE_ALWAYS);
}

static void name_thread(struct encoder *encoder, const struct entry *entry)
{
    encoder_name_thread(encoder, entry->time, entry->stack);
}

static void a_sleeping_main_thread_is_named_once_more_after_a_reset(void **state)
{
    (void)state;
    put_thread(1, 1, "server");
    /* So many names pass the limit of definitions. */
    const uint64_t strangers = 150000;
    for (uint64_t tid = 0; tid < strangers; tid++)
        put_thread(10, 11 + tid, "");
    static const struct user_stack no_frames;
    static const struct entry_type naming = {.write = name_thread};
    for (uint32_t tid = 2; tid <= 3; tid++) {
        struct rs_stack_event event = {.header = {.pid = 1, .tid = tid}, .name = "worker"};
        queue_put_stack(output.queue, ++now, &naming, &event, &no_frames, QUEUE_ALWAYS);
    }
    finish();
    assert_int_equal(memory_output_count(&output, TRACE_THREAD), 1 + strangers + 3);
    const struct seen *again = memory_output_get(&output, TRACE_THREAD, 1 + strangers);
    assert_int_equal(again->record.thread.tid, 1);
    assert_int_equal(again->record.thread.name.size, strlen("server"));
}

#define queue_test(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        queue_test(each_priority_stops_at_its_own_level),
        queue_test(behind_stalled_storage_a_full_queue_takes_only_what_it_must),
        queue_test(with_the_budget_spent_a_queue_still_has_its_guaranteed_room),
        queue_test(drops_are_counted_by_kind_and_told_once),
        queue_test(drops_at_a_traces_very_end_are_told_in_that_trace),
        queue_test(a_dropped_sample_is_a_lost_sample_and_no_lost_event),
        queue_test(each_type_of_entry_has_its_own_state_which_outlasts_a_cut),
        queue_test(a_sync_gets_through_a_full_queue),
        queue_test(a_sleeping_main_thread_is_named_once_more_after_a_reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
