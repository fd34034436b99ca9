#include "record/watch.h"

#include <signal.h>

#include "base/text.h"
#include "support/test.h"

#define PROCESSES 5
#define SECONDS 3

static void an_alarm_needs_an_unbroken_run_above_the_threshold(void **state)
{
    (void)state;
    struct watch watch;
    watch_init(&watch,
               &(struct watch_options){.busy_percent = 50, .busy_for = SECONDS * NS_PER_SECOND});
    uint64_t time = NS_PER_SECOND;
    watch_restart(&watch, time);
    unsigned runs[PROCESSES + 1] = {0};
    for (int round = 0; round < 2000; round++) {
        if (random_below(20) == 0) {
            time += random_below(100 * NS_PER_SECOND);
            watch_restart(&watch, time);
            memset(runs, 0, sizeof(runs));
        }
        unsigned wanted = 0;
        for (unsigned pid = 1; pid <= PROCESSES; pid++) {
            uint64_t percent = random_below(4) ? 51 + random_below(200) : random_below(50);
            for (uint64_t i = 0; i < percent; i++)
                watch_sample(&watch, pid, NS_PER_SECOND / 100);
            runs[pid] = percent > 50 ? runs[pid] + 1 : 0;
            wanted |= runs[pid] >= SECONDS ? 1u << pid : 0;
        }
        assert_false(watch_tick(&watch, time + NS_PER_SECOND / 2));
        time += NS_PER_SECOND;
        assert_int_equal(watch_tick(&watch, time), wanted != 0);
        for (struct alarm alarm; watch_take_alarm(&watch, &alarm);)
            wanted ^= 1u << alarm.pid;
        assert_int_equal(wanted, 0);
    }
    assert_false(watch_death(&watch, 1, SIGSEGV));
    watch_deinit(&watch);
}

static void deaths_come_in_order_and_are_bounded(void **state)
{
    (void)state;
    struct watch watch;
    watch_init(&watch, &(struct watch_options){.deaths = true});
    for (pid_t pid = 1; pid <= 2 * WATCH_MAX_ALARMS; pid++)
        assert_true(watch_death(&watch, pid, SIGSEGV));
    struct alarm alarm;
    for (pid_t pid = 1; pid <= WATCH_MAX_ALARMS; pid++)
        assert_true(watch_take_alarm(&watch, &alarm) && alarm.pid == pid &&
                    alarm.signal == SIGSEGV);
    assert_false(watch_take_alarm(&watch, &alarm));
    watch_deinit(&watch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(an_alarm_needs_an_unbroken_run_above_the_threshold),
        cmocka_unit_test(deaths_come_in_order_and_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
