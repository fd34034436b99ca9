/* Each item of the merge goes to the plug-in that owns its type, and to no other. */
#include "os/clock.h"
#include "sources/sources.h"
#include "support/fake_engine.h"

#define MADE_UP_RECORD (RS_RECORD_TYPES + 1)
#define CODE 0x400000

static const struct memory_output *const output = &fake_engine.outputs[0];

struct made_up_message {
    uint8_t type;
    char letter;
};

/* A made-up plug-in, which notes each call with a letter. */
struct made_up {
    const struct plugin_host *host;
    struct buffer calls;
};

static void note(void *self, char letter)
{
    buffer_put(&((struct made_up *)self)->calls, &letter, 1);
}

static int create(const struct plugin_host *host, void **self)
{
    struct made_up *state = malloc(sizeof(*state));
    require(state);
    *state = (struct made_up){.host = host};
    *self = state;
    return 0;
}

static void destroy(void *self)
{
    buffer_deinit(&((struct made_up *)self)->calls);
    free(self);
}

static void write_entry(struct encoder *encoder, const struct entry *entry)
{
    struct trace_wait wait = {.pid = entry->stack->pid,
                              .blocked = *(const uint64_t *)entry->values,
                              .stack =
                                  interner_stack(encoder_interner(encoder), &entry->stack->frames)};
    encoder_put(encoder,
                &(struct trace_record){.type = TRACE_WAIT, .time = entry->time, .wait = wait});
}

static const struct entry_type made_up_entry = {.values_size = 8, .write = write_entry};

static void take_record(void *self, struct dispatch *dispatch, const struct rs_record *record)
{
    note(self, 'r');
    const struct rs_stack_event *event = (const void *)record;
    const struct user_stack *stack = dispatch_finish_stack(dispatch, event, true);
    for_each_bit(bit, dispatch_outputs(dispatch, 1u << record->slot)) {
        void *values = queue_put_stack(dispatch_queue(dispatch, bit), dispatch_time(dispatch),
                                       &made_up_entry, event, stack, QUEUE_ALWAYS);
        memcpy(values, stack_event_values(event), made_up_entry.values_size);
    }
}

static void take_message(void *self, struct dispatch *dispatch, const void *message)
{
    (void)dispatch;
    note(self, ((const struct made_up_message *)message)->letter);
}

static void on_slot_reset(void *self, struct dispatch *dispatch, unsigned slot)
{
    (void)dispatch;
    note(self, (char)('0' + slot));
}

static void on_notice(void *self, struct dispatch *dispatch, const struct process *process,
                      const struct sideband_event *event, const struct module *module)
{
    (void)dispatch;
    assert_int_equal(process->pid, event->pid);
    note(self, module ? 'm' : 'n');
}

static void amend_stack(void *self, struct dispatch *dispatch, const struct rs_record *record,
                        uint64_t since, struct user_stack *stack)
{
    (void)dispatch;
    (void)record;
    (void)since;
    note(self, 'a');
    stack->task.id = 77;
}

static void sweep(void *self, struct dispatch *dispatch)
{
    (void)dispatch;
    note(self, 's');
}

static const struct plugin made_up = {.record_types = 1 << MADE_UP_RECORD,
                                      .create = create,
                                      .destroy = destroy,
                                      .take_record = take_record,
                                      .take_message = take_message,
                                      .on_slot_reset = on_slot_reset,
                                      .on_notice = on_notice,
                                      .amend_stack = amend_stack,
                                      .sweep = sweep};

static const struct plugin messages_only = {
    .create = create, .destroy = destroy, .take_message = take_message};

static void start_with(const struct plugin *a, const struct plugin *b, const struct plugin *c)
{
    fake_engine_start((const struct plugin *[]){a, b, c}, 3);
    fake_open(0, 0, MIB);
    fake_notice(SIDEBAND_EXEC, FAKE_PID, FAKE_PID, 0);
    fake_map(FAKE_PID, CODE, "/nowhere/one");
}

static const char *calls_of(size_t index)
{
    return buffer_text(&((struct made_up *)engine_plugin(&fake_engine.engine, index))->calls);
}

static void send_letter(size_t index, char letter)
{
    const struct made_up *self = engine_plugin(&fake_engine.engine, index);
    struct made_up_message message = {self->host->message_type, letter};
    memcpy(engine_push_item(self->host->engine, ++fake_engine.time, sizeof(message)), &message,
           sizeof(message));
}

static void a_new_plug_in_gets_its_records_messages_and_hooks_in_order(void **state)
{
    (void)state;
    start_with(&all_sources[SOURCE_timer]->plugin, &made_up, &messages_only);
    fake_message(MESSAGE_RESTART, 0, 0);
    send_letter(1, 'X');
    struct fake_event own = {MADE_UP_RECORD, .address = CODE + 8, .values = &(uint64_t){42}, 8};
    fake_push(own);
    send_letter(2, 'Y');
    fake_push((struct fake_event){.sequence = 1});
    fake_message(MESSAGE_FLUSH, 0, 0);
    own.slot = 3;
    fake_push(own);
    fake_attach(3);
    fake_push(own);
    fake_message(MESSAGE_DETACH, 3, 0);
    fake_push(own);
    fake_engine_finish();
    assert_string_equal(calls_of(1), "nm0Xrasr3");
    assert_string_equal(calls_of(2), "Y");
    assert_int_equal(fake_engine.observed[0].restarts, 1);
    assert_int_equal(memory_output_count(output, TRACE_WAIT), 1);
    assert_int_equal(memory_output_get(output, TRACE_WAIT, 0)->record.wait.blocked, 42);
    assert_string_equal(memory_output_get(output, TRACE_WAIT, 0)->text, "one+0x8");
    assert_int_equal(memory_output_get(output, TRACE_SAMPLE, 0)->record.sample.task, 77);
}

/* All of it but the type is a wait that the trace would show. */
static struct rs_stack_event *push_wait_as(unsigned type, uint64_t address, uint64_t stack_time)
{
    struct rs_wait wait = {.life = fake_engine.time,
                           .totals.blocked = 5,
                           .blocked = 5,
                           .end = fake_engine.time,
                           .stack_time = stack_time,
                           .count = 1};
    return fake_push((struct fake_event){type, .address = address, .values = &wait, sizeof(wait)});
}

static void an_unknown_type_is_never_taken_for_a_wait(void **state)
{
    (void)state;
    start_with(&all_sources[SOURCE_timer]->plugin, &all_sources[SOURCE_offcpu]->plugin,
               &messages_only);
    for (unsigned type = RS_RECORD_TYPES; type < MESSAGE_NOTICE; type++)
        push_wait_as(type, CODE + 1, 0);
    push_wait_as(RS_RECORD_WAIT, CODE + 2, 0);
    fake_engine_finish();
    assert_int_equal(memory_output_count(output, TRACE_WAIT), 1);
    assert_string_equal(memory_output_get(output, TRACE_WAIT, 0)->text, "one+0x2");
    assert_int_equal(output->progress.totals.taken, 0);
}

static void a_type_that_nobody_owns_is_skipped(void **state)
{
    (void)state;
    start_with(&all_sources[SOURCE_timer]->plugin, &made_up, &messages_only);
    push_wait_as(RS_RECORD_WAIT, CODE, 0);
    push_wait_as(RS_RECORD_WAIT_STACK, CODE, 0);
    fake_push((struct fake_event){.sequence = 1});
    fake_engine_finish();
    assert_string_equal(calls_of(1), "nma");
    assert_int_equal(memory_output_count(output, TRACE_WAIT), 0);
    assert_int_equal(output->progress.totals.taken, 1);
}

/* Returns the stack's time. */
static uint64_t push_wait_stack(uint64_t address)
{
    struct rs_wait_stack values = {0};
    fake_push((struct fake_event){RS_RECORD_WAIT_STACK, .address = address, .values = &values,
                                  sizeof(values)});
    return fake_engine.time;
}

static void sweep_and_end_wait(uint64_t stack_time)
{
    fake_message(MESSAGE_FLUSH, 0, 0);
    push_wait_as(RS_RECORD_WAIT, 0, stack_time)->stop = RS_STOP_SENT_EARLIER;
}

/* A stack that was kept would keep the file open. */
static void a_waits_stack_is_kept_only_while_its_file_is_mapped(void **state)
{
    (void)state;
    start_with(&all_sources[SOURCE_timer]->plugin, &all_sources[SOURCE_offcpu]->plugin,
               &messages_only);
    uint64_t stack_time = push_wait_stack(CODE + 1);
    fake_map(FAKE_PID, CODE + FAKE_MAPPING_SIZE, "/nowhere/beside");
    sweep_and_end_wait(stack_time);
    fake_map(FAKE_PID, CODE, "/nowhere/two");
    sweep_and_end_wait(stack_time);

    stack_time = push_wait_stack(CODE + 2);
    sweep_and_end_wait(stack_time);
    fake_notice(SIDEBAND_EXEC, FAKE_PID, FAKE_PID, 0);
    sweep_and_end_wait(stack_time);
    fake_engine_finish();
    const char *expected[] = {"one+0x1", "[incomplete: not captured]", "two+0x2",
                              "[incomplete: not captured]"};
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_string_equal(memory_output_get(output, TRACE_WAIT, i)->text, expected[i]);
}

#define plugin_test(test) cmocka_unit_test_teardown(test, fake_engine_stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        plugin_test(a_new_plug_in_gets_its_records_messages_and_hooks_in_order),
        plugin_test(an_unknown_type_is_never_taken_for_a_wait),
        plugin_test(a_type_that_nobody_owns_is_skipped),
        plugin_test(a_waits_stack_is_kept_only_while_its_file_is_mapped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
