#include "recording/triggers.h"

#include <signal.h>

#include "base/text.h"
#include "support/test.h"

#define PROCESSES 5
#define SECONDS 3

static void a_trigger_needs_an_unbroken_run_above_the_threshold(void **state)
{
    (void)state;
    struct triggers triggers;
    triggers_init(&triggers, &(struct triggers_options){.busy_percent = 50,
                                                        .busy_for = SECONDS * NS_PER_SECOND});
    uint64_t time = NS_PER_SECOND;
    triggers_observer(&triggers).on_restart(&triggers, time);
    unsigned runs[PROCESSES + 1] = {0};
    for (int round = 0; round < 2000; round++) {
        if (random_below(20) == 0) {
            time += random_below(100 * NS_PER_SECOND);
            triggers_observer(&triggers).on_restart(&triggers, time);
            memset(runs, 0, sizeof(runs));
        }
        unsigned wanted = 0;
        for (unsigned pid = 1; pid <= PROCESSES; pid++) {
            uint64_t percent = random_below(4) ? 51 + random_below(200) : random_below(50);
            for (uint64_t i = 0; i < percent; i++)
                triggers_observer(&triggers).on_sample(&triggers, pid, 0, NS_PER_SECOND / 100);
            /* Another event's weights are not time. */
            triggers_observer(&triggers).on_sample(&triggers, pid, 1, NS_PER_SECOND);
            runs[pid] = percent > 50 ? runs[pid] + 1 : 0;
            wanted |= runs[pid] >= SECONDS ? 1u << pid : 0;
        }
        assert_false(triggers_observer(&triggers).on_tick(&triggers, time + NS_PER_SECOND / 2));
        time += NS_PER_SECOND;
        assert_int_equal(triggers_observer(&triggers).on_tick(&triggers, time), wanted != 0);
        for (struct trigger trigger; triggers_take(&triggers, &trigger);)
            wanted ^= 1u << trigger.pid;
        assert_int_equal(wanted, 0);
    }
    assert_false(triggers_observer(&triggers).on_death(&triggers, 1, SIGSEGV));
    triggers_deinit(&triggers);
}

static void deaths_come_in_order_and_are_bounded(void **state)
{
    (void)state;
    struct triggers triggers;
    triggers_init(&triggers, &(struct triggers_options){.deaths = true});
    for (pid_t pid = 1; pid <= 2 * MAX_TRIGGERS; pid++)
        assert_true(triggers_observer(&triggers).on_death(&triggers, pid, SIGSEGV));
    struct trigger trigger;
    for (pid_t pid = 1; pid <= MAX_TRIGGERS; pid++)
        assert_true(triggers_take(&triggers, &trigger) && trigger.pid == pid &&
                    trigger.signal == SIGSEGV);
    assert_false(triggers_take(&triggers, &trigger));
    triggers_deinit(&triggers);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(a_trigger_needs_an_unbroken_run_above_the_threshold),
        cmocka_unit_test(deaths_come_in_order_and_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
