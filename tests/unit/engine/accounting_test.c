/*
 * Samples are dropped at random in the ring, the merge and the queues, or come late, while outputs
 * open, are cut and close. Each trace is checked against a model of the kernel's counters.
 */
#include "sources/sources.h"
#include "support/fake_engine.h"

#define SLOTS 2
#define RUNS 12
#define STEPS 150
#define ROOMY (64 * MIB)

enum fate {
    FATE_SENT,
    FATE_LATE,
    FATE_RING_FULL,
    FATE_MERGE_FULL,
};

/* The counters at the start or the end of a trace. */
struct edge {
    struct rs_counter cpus[FAKE_CPUS];
};

static struct model {
    struct edge now[SLOTS];
    ARRAY(uint8_t) fates[SLOTS][FAKE_CPUS]; /* by sequence, less 1 */
    ARRAY(struct fake_event) delayed;
    ARRAY(struct edge) edges[FAKE_OUTPUTS];
} model;

/* Over all runs, to show that each way of losing a sample was tried. */
static struct {
    uint64_t fates[FATE_MERGE_FULL + 1];
    uint64_t queue_full;
    uint64_t late_kept;
    uint64_t late_lost;
    uint64_t cuts;
} tried;

static bool is_roomy(unsigned output)
{
    return output < SLOTS;
}

static void take_sample(unsigned slot, unsigned cpu, enum fate fate)
{
    struct rs_counter *counter = &model.now[slot].cpus[cpu];
    counter->taken++;
    counter->dropped += fate == FATE_RING_FULL;
    tried.fates[fate]++;
    require(array_push(&model.fates[slot][cpu], (uint8_t)fate) == 0);
    struct fake_event event = {
        .slot = slot, .cpu = cpu, .time = ++fake_engine.time, .sequence = counter->taken};
    if (fate == FATE_SENT)
        fake_push(event);
    else if (fate == FATE_LATE)
        require(array_push(&model.delayed, event) == 0);
}

static void push_counters(unsigned slot)
{
    for (unsigned cpu = 0; cpu < FAKE_CPUS; cpu++)
        fake_counters(slot, cpu, model.now[slot].cpus[cpu].taken,
                      model.now[slot].cpus[cpu].dropped);
}

static void make_edge(unsigned output)
{
    push_counters(output % SLOTS);
    require(array_push(&model.edges[output], model.now[output % SLOTS]) == 0);
}

static void change_output(unsigned output)
{
    bool is_open = fake_engine.open >> output & 1;
    if (!is_open && model.edges[output].count)
        return;
    make_edge(output);
    if (!is_open) {
        fake_open(output, output % SLOTS, is_roomy(output) ? ROOMY : SMALLEST_QUEUE);
    } else if (random_below(8) == 0) {
        fake_close(output);
    } else {
        fake_cut(output);
        tried.cuts++;
    }
}

static void dispatch_and_send_delayed(void)
{
    fake_engine_run();
    array_for_each(event, &model.delayed)
        fake_push(*event);
    model.delayed.count = 0;
}

static void take_step(void)
{
    unsigned slot = (unsigned)random_below(SLOTS);
    uint64_t choice = random_below(100);
    if (choice < 65) {
        unsigned cpu = (unsigned)random_below(FAKE_CPUS);
        enum fate fate = (enum fate)random_below(FATE_MERGE_FULL + 1);
        for (uint64_t count = 1 + random_below(4); count; count--)
            take_sample(slot, cpu, fate);
    } else if (choice < 66) {
        /* More than a small queue holds, and too few for dispatch to hand any over midway. */
        dispatch_and_send_delayed();
        for (int i = 0; i < 2500; i++)
            take_sample(slot, (unsigned)random_below(FAKE_CPUS), FATE_SENT);
    } else if (choice < 72) {
        push_counters(slot);
    } else if (choice < 85) {
        change_output((unsigned)random_below(FAKE_OUTPUTS));
    } else {
        dispatch_and_send_delayed();
    }
}

static void check_loss(unsigned output, const struct trace_lost *lost, uint64_t before)
{
    require(before + lost->count <= model.fates[output % SLOTS][lost->cpu].count);
    for (uint64_t i = before; i < before + lost->count; i++) {
        enum fate fate = model.fates[output % SLOTS][lost->cpu].items[i];
        assert_false(fate == FATE_SENT && is_roomy(output));
        tried.queue_full += fate == FATE_SENT;
        tried.late_lost += fate == FATE_LATE;
    }
}

static void check_trace(unsigned output, size_t trace)
{
    const struct edge *start = &model.edges[output].items[trace];
    const struct edge *end = start + 1;
    struct edge reached = *start;
    struct trace_counters last[FAKE_CPUS] = {0};
    uint64_t lost[FAKE_CPUS] = {0};
    array_for_each(seen, &fake_engine.outputs[output].seen) {
        const struct trace_record *record = &seen->record;
        if (seen->trace != trace)
            continue;
        if (record->type == TRACE_SAMPLE) {
            /* Its weight is its number, so every gap before it has been told, in its place. */
            __u64 *taken = &reached.cpus[record->sample.cpu].taken;
            assert_int_equal(record->sample.weight, *taken + 1);
            (*taken)++;
            tried.late_kept += record->late > 0;
        } else if (record->type == TRACE_LOST) {
            check_loss(output, &record->lost, reached.cpus[record->lost.cpu].taken);
            reached.cpus[record->lost.cpu].taken += record->lost.count;
            lost[record->lost.cpu] += record->lost.count;
        } else if (record->type == TRACE_COUNTERS) {
            last[record->counters.cpu] = record->counters;
        }
    }
    for (unsigned cpu = 0; cpu < FAKE_CPUS; cpu++) {
        assert_int_equal(reached.cpus[cpu].taken, end->cpus[cpu].taken);
        assert_int_equal(last[cpu].taken, end->cpus[cpu].taken - start->cpus[cpu].taken);
        assert_int_equal(last[cpu].ring_full, end->cpus[cpu].dropped - start->cpus[cpu].dropped);
        assert_int_equal(last[cpu].queue_full, lost[cpu] - last[cpu].ring_full);
    }
}

static void check_slot(unsigned slot)
{
    const struct slot_state *state = &fake_engine.engine.slots[slot];
    uint64_t taken = 0;
    for (unsigned cpu = 0; cpu < FAKE_CPUS; cpu++) {
        taken += model.now[slot].cpus[cpu].taken;
        array_free(&model.fates[slot][cpu]);
    }
    assert_int_equal(state->by_stop[RS_STOP_NO_STACK] + state->lost, taken);
}

static void run_once(void)
{
    model = (struct model){0};
    fake_engine_start((const struct plugin *[]){&all_sources[SOURCE_timer]->plugin}, 1);
    fake_attach(1);
    for (int step = 0; step < STEPS; step++)
        take_step();
    for (unsigned slot = 0; slot < SLOTS; slot++)
        push_counters(slot);
    for_each_bit(output, fake_engine.open)
        make_edge((unsigned)output);
    fake_engine_finish();
    for (unsigned output = 0; output < FAKE_OUTPUTS; output++) {
        size_t traces = fake_engine.outputs[output].traces.count;
        assert_int_equal(traces + (traces > 0), model.edges[output].count);
        for (size_t trace = 0; trace < traces; trace++)
            check_trace(output, trace);
        array_free(&model.edges[output]);
    }
    for (unsigned slot = 0; slot < SLOTS; slot++)
        check_slot(slot);
    array_free(&model.delayed);
    fake_engine_stop(NULL);
}

static void every_sample_is_written_or_counted_in_its_place(void **state)
{
    (void)state;
    for (int run = 0; run < RUNS; run++)
        run_once();
    for (size_t fate = 0; fate < COUNT_OF(tried.fates); fate++)
        assert_true(tried.fates[fate] > 100);
    assert_true(tried.queue_full && tried.late_kept && tried.late_lost && tried.cuts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(every_sample_is_written_or_counted_in_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
