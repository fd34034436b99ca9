"""Several events in one of a daemon's recordings, while it is steered."""
from collections import Counter

import pytest

from counters import expect_all_counted, kernel_counters, let_sleep
from daemons import Daemon, finished_traces
from harness import Worker, cc, program, wait_until

CLOCK, FAULTS = "cpu-clock", "page-faults"
CLOCK_FIRST, CLOCK_SECOND = f"{CLOCK},{FAULTS}", f"{FAULTS},{CLOCK}"


@pytest.fixture(params=["full tier", "basic tier"])
def steered(request, folder, monkeypatch):
    if request.param == "basic tier":
        monkeypatch.setenv("RINGSIDE_WITHOUT", "loop")
    # Exact counts need a ring that holds a whole burst of faults, however late it is drained.
    with Daemon("--ring-size=32M") as running:
        yield running


def split_at_changes(trace):
    """For each stretch, the samples in the workloads' leaves by event and leaf."""
    stretches, names = [Counter()], {}
    for record in trace.records:
        if record["type"] in ("settings", "pause", "unpause"):
            stretches.append(Counter())
        elif record["type"] == "measure":
            names[record["event"]] = record["event_name"]
        elif record["type"] == "sample":
            for leaf in {"crunch", "touch"} & set(record["stack"]):
                stretches[-1][names[record["event"]], leaf] += record["weight"]
    return stretches


def test_each_sample_is_of_an_event_that_was_set_at_its_time(steered):
    burner, faulter = Worker(program()), Worker(cc("faulter", "main.c", "fault_work.c"))
    targets = f"{burner.pid},{faulter.pid}"
    steps = [(["start", "-p", targets, "-e", CLOCK_FIRST, "-c", 200000], CLOCK_FIRST),
             (["set", "-e", FAULTS, "-c", 1], FAULTS),
             (["set", "-e", CLOCK_SECOND, "-F", 999], CLOCK_SECOND),
             (["pause"], ""),
             (["set", "-e", f"minor-faults,{FAULTS}", "-c", 1], ""),
             (["unpause"], f"minor-faults,{FAULTS}"),
             (["set", "-e", CLOCK, "-F", 999], CLOCK)]
    for (verb, *options), _ in steps:
        steered.ctl(verb, "web", *options)
        burner.burn(50)
        # At a frequency, 2,000 faults are over too soon to be sure of a sample.
        faulter.burn(100000 if "-F" in options else 2000)
    let_sleep(burner, faulter)
    counters = kernel_counters(steered.pid)
    trace = steered.stop("web")
    expect_all_counted([trace], counters)

    stretches = split_at_changes(trace)
    for weights, (_, events) in zip(stretches, steps, strict=True):
        assert {event for event, _ in weights} <= set(events.split(","))
        assert (weights[CLOCK, "crunch"] > 20e6) == (CLOCK in events)
        assert not weights[FAULTS, "crunch"]
    assert stretches[1][FAULTS, "touch"] == 2000
    assert stretches[2][FAULTS, "touch"] > 0
    assert stretches[5][FAULTS, "touch"] == stretches[5]["minor-faults", "touch"] == 2000


@pytest.mark.parametrize("lists", [[CLOCK_SECOND], [CLOCK_SECOND, CLOCK_FIRST]],
                         ids=["second", "moved"])
def test_save_above_goes_by_the_clock_wherever_it_is_in_the_list(daemon, lists):
    target = Worker(program())
    daemon.start("web", "-p", target.pid, "-e", lists[0], "--keep=1m", "--save-above=5",
                 "--save-after=1s")
    for events in lists[1:]:
        daemon.ctl("set", "web", "-e", events)
    assert daemon.refusal("set", "web", "-e", FAULTS) == "bad-request"
    wait_until(lambda: target.burn(100) or daemon.recording("web")["kept"]["saves"], "a save")
    daemon.quit()
    [trace] = finished_traces(".", "*.saved-*")
    trace.expect_work()
