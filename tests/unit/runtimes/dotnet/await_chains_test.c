#include "base/text.h"
#include "runtimes/dotnet/await_chains.h"
#include "support/test.h"

static void put_stack(struct buffer *out, const struct task_frame *frame)
{
    for (; frame; frame = frame->caller)
        buffer_put_text(out, frame->function);
}

/* Such as `R3:cba `: task 3 was resumed in c, which b called, which a called. */
static void describe(void *context, uint64_t time, const struct task_event *event)
{
    static const char letters[] = {[TASK_CREATED] = 'C',
                                   [TASK_RESUMED] = 'R',
                                   [TASK_SUSPENDED] = 'S',
                                   [TASK_COMPLETED] = 'E',
                                   [TASK_PROCESS_ENDED] = 'X'};
    (void)time;
    buffer_printf(context, "%c%u:", letters[event->type], (unsigned)event->task);
    put_stack(context, event->names.stack);
    buffer_put_text(context, " ");
    task_names_release(event->names);
}

/*
 * Each step is a letter of "cwelrx", in the order of their types, an id, and a name or another id.
 */
static void expect(const char *steps, const char *expected)
{
    static const char types[] = "cwelrx";
    CLEANUP(buffer_deinit) struct buffer seen = {0};
    CLEANUP(task_frames_deinit) struct task_frames frames = {.limit = MIB};
    CLEANUP(await_chains_deinit)
    struct await_chains chains = {
        .tell = describe, .context = &seen, .frames = &frames, .most_calls = 1000};
    for (size_t at = 0; at < strlen(steps); at += 4)
        await_chains_apply(
            &chains, &(struct await_step){.time = at,
                                          .tid = 1,
                                          .type = (uint8_t)(strchr(types, steps[at]) - types),
                                          .id = (uint32_t)(steps[at + 1] - '0'),
                                          .awaited = (uint32_t)(steps[at + 2] - '0'),
                                          .name = task_frames_get(
                                              &frames, NULL, (char[]){steps[at + 2], 0}, "", 0)});
    await_chains_decide(&chains, UINT64_MAX);
    assert_string_equal(buffer_text(&seen), expected);
}

static void calls_that_are_awaited_at_once_are_one_task(void **state)
{
    (void)state;
    expect("c1c w19 c2b w21 c3a w32 e1. r1. e2. c4d w49 w24 l.. l..",
           "C3:cba R3:cba S3:ba R3:ba S3:dba ");
}

static void a_call_that_is_not_is_a_task_of_its_own(void **state)
{
    (void)state;
    expect("c1b w19 c2c w29 c3a w31 e1. r1. l..", "C1:b C2:c C3:a R1:b E1:b ");
}

static void nothing_is_believed_across_a_loss(void **state)
{
    (void)state;
    expect("c1b w19 c2a w21 x.. e1. l..", "X0: ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_that_are_awaited_at_once_are_one_task),
        cmocka_unit_test(a_call_that_is_not_is_a_task_of_its_own),
        cmocka_unit_test(nothing_is_believed_across_a_loss),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
