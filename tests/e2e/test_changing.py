"""Traces that a daemon paused, changed and marked on the way."""
import json
import signal

import pytest

from export_cases import expect_as_reported
from export_readers import Otlp, Perfetto, Pprof, names, read_perf_script
from harness import ringside
from traces import Trace
from written import MS, ORIGIN, Written, folded, tables


def begin(**options):
    return Written(recording="web", **options)


def two_events():
    trace = begin().sample("main;timed", 100)
    trace.change(event="page-faults", period=50).sample("main;faulting", 30, weight=50)
    trace.begin_chunk(reset=True)
    trace.sample("main;faulting", 10, weight=50).change().sample("main;again", 60).save()


def test_events_are_never_added_together():
    two_events()
    result = ringside("report")
    assert "160 samples of cpu-clock, of 200 in all," in result.stdout
    assert result.stderr == ("ringside: warning: only cpu-clock is shown; --event can choose "
                             "page-faults (40 samples)\n")
    assert folded() == folded("--event=cpu-clock") == {"app;main;timed": 100, "app;main;again": 60}
    assert folded("-e", "page-faults") == {"app;main;faulting": 40}
    assert "the 2,000 events" in ringside("report", "--event=page-faults").stdout
    assert Trace().info["events"] == {"cpu-clock": 160, "page-faults": 40}
    assert "page-faults (40 samples)" in ringside("report", "--event=cycles").stderr


def test_a_range_has_the_event_of_its_first_sample():
    two_events()
    result = ringside("report", "--from=135ms", "--to=140ms")
    assert "5 samples of page-faults" in result.stdout and result.stderr == ""


def test_each_format_names_the_chosen_event():
    two_events()
    for path in "out.pb.gz", "out.otlp", "out.perf", "out.pftrace":
        assert "cpu-clock (160" in ringside("export", "--event=page-faults", "-o", path).stderr
    pprof = Pprof("out.pb.gz")
    assert (pprof.total("page-faults"), pprof.profile.period) == (2000, 50)
    assert Otlp("out.otlp").types == [("page_faults", "count")]
    assert [heading["event"] for heading, _ in read_perf_script("out.perf")] == ["page-faults"] * 40
    perfetto = Perfetto("out.pftrace")
    timebase = [packet.trace_packet_defaults.perf_sample_defaults.timebase
                for packet in perfetto.packets if packet.HasField("trace_packet_defaults")][-1]
    assert (timebase.name, timebase.period, len(perfetto.samples)) == ("page-faults", 50, 40)


def test_files_of_different_events():
    Written().sample("timed", 10).save("a")
    Written(event="cycles", origin=2 * ORIGIN).sample("counted", 20).save("b")
    assert folded("b", "a") == {"app;timed": 10}
    assert folded("--event=cycles", "b", "a") == {"app;counted": 20}


def test_shares_go_by_weight_when_the_rate_changes():
    trace = begin().sample("main;fast", 900)
    trace.change(period=27 * MS).sample("main;slow", 100, weight=27 * MS).save()
    assert tables()["By self time"] == ["75.00% 75.00% 100 app slow", "25.00% 25.00% 900 app fast"]
    assert "percentages are of the 3.600 s" in ringside("report").stdout
    assert folded() == {"app;main;slow": 750, "app;main;fast": 250}
    assert folded("--from=900ms") == {"app;main;slow": 100}
    ringside("export", "-o", "out.pb.gz")
    pprof = Pprof("out.pb.gz")
    assert pprof.profile.period == 3.6 * MS
    expect_as_reported([(value, names(stack)) for value, stack in pprof.stacks("cpu")])


def test_folded_lines_add_up_to_the_samples_whatever_their_weights():
    trace = begin()
    for number in range(300):
        trace.sample(f"light;f{number}", weight=MS)
    trace.sample("heavy", 100, weight=9 * MS).save()
    lines = folded()
    assert sum(lines.values()) == 400 and lines["app;heavy"] == 300


def test_waits_that_are_turned_on_later():
    trace = begin().sample("before", 200).change(off_cpu=True).sample("during", 50)
    trace.idle(70).wait("sleep", running=52, blocked=68).change().sample("after", 100).save()
    assert folded("--measure=off-cpu") == {"app;sleep": 68_000}
    assert folded("--measure=wall") == {"app;sleep": 68_000, "app;during": 52_000}
    assert "not always on" in ringside("report", "--measure=wall").stderr
    assert ringside("report").stderr == "" and sum(folded().values()) == 350
    for path in "out.pb.gz", "out.perf", "out.pftrace":
        ringside("export", "--measure=wall", "-o", path)
    assert {names(stack)[0]: value for value, stack in Pprof("out.pb.gz").stacks("wall")} == {
        "before": 0, "during": 52 * MS, "sleep": 68 * MS, "after": 0}
    assert {names(stack)[0] for _, stack in read_perf_script("out.perf")} == {"during", "sleep"}
    assert len(Perfetto("out.pftrace").slices[10]) == 2


def test_a_daemons_trace_with_no_waits_at_all():
    begin().sample("main", 10).save()
    result = ringside("export", "--format=perf-script", "--measure=wall", status=1)
    assert "--off-cpu" in result.stderr and result.stdout == ""


def test_running_time_under_another_event_is_not_given_to_the_samples():
    trace = begin(off_cpu=True).sample("timed", 60).change(event="cycles", off_cpu=True)
    trace.sample("counted", 40).wait("", running=100).save()
    unsampled = "[running, never sampled]"
    assert folded("--measure=wall") == {"app;timed": 60_000, f"app;{unsampled}": 40_000}
    assert folded("--measure=wall", "--event=cycles") == {
        "app;counted": 40_000, f"app;{unsampled}": 60_000}
    ringside("export", "-o", "out.pb.gz")
    assert {names(stack)[0]: value for value, stack in Pprof("out.pb.gz").stacks("wall")} == {
        "timed": 60 * MS, unsampled: 40 * MS}


@pytest.fixture
def eventful():
    trace = begin().sample("main", 100)
    trace.event("pause", number=1)
    trace.idle(250).event("unpause", number=1)
    trace.sample("main", 50).change(frequency=99, period=0).idle(100)
    trace.event("snapshot", pid=10, threads=1, paused=5000, taken_at=trace.now - MS)
    trace.event("snapshot_thread", pid=10, tid=11, name="idler", state="sleeping", syscall="poll",
                stack=trace.stack("main;poll"))
    trace.idle(100).event("killed", pid=10, signal=signal.SIGSEGV)
    trace.idle(100).event("pause", number=2)
    trace.idle(300).save()


def test_info_and_report_tell_what_happened(eventful):
    assert [Trace().info[key] for key in (
        "recording", "pauses", "paused_ns", "changes", "killed", "snapshots", "samples")
    ] == ["web", 2, 550 * MS, 1, 1, 1, 150]
    text = ringside("info").stdout
    for line in ("at 0.100 s: for 0.250 s", "at 0.700 s: for 0.300 s",
                 "at 0.400 s: cpu-clock at 99 Hz", "at 0.500 s: snapshot of process 10, 1 thread\n",
                 "at 0.600 s: process 10 died of SIGSEGV"):
        assert line in text
    assert ("With 2 pauses (0.55 s), 1 change of settings, 1 death by signal, 1 snapshot;"
            in ringside("report").stdout)
    assert "With 1 pause (0.10 s);" in ringside("report", "--to=200ms").stdout
    assert "With" not in ringside("report", "--to=50ms").stdout


def test_perfetto_shows_what_happened(eventful):
    def seen(events):
        return [(each.name, (each.start - ORIGIN) // MS, (each.end - ORIGIN) // MS)
                for each in events]

    ringside("export", "-o", "out.pftrace")
    trace = Perfetto("out.pftrace")
    assert seen(trace.slices["Pauses"]) == [("paused", 100, 350), ("paused", 700, 1000)]
    assert seen(trace.instants["Recording"]) == [
        ("changed to cpu-clock at 99 Hz, unwinding: auto, of written", 400, 400),
        ("snapshot of process 10, 1 thread", 499, 499), ("process 10 died of SIGSEGV", 600, 600)]
    assert seen(trace.instants[11]) == [("snapshot: sleeping in poll", 499, 499)]
    assert (trace.threads[11], trace.instants[11][0].stack) == ("idler", ["main", "poll"])

    ringside("export", "--from=550ms", "--to=800ms", "-o", "out.pftrace")
    trace = Perfetto("out.pftrace")
    assert seen(trace.slices["Pauses"]) == [("paused", 700, 800)]
    assert list(trace.instants) == ["Recording"] and len(trace.instants["Recording"]) == 1


def test_a_pause_that_spans_files_is_one():
    for number in range(3):
        trace = begin(origin=ORIGIN + 100 * number * MS, file=f"web-{number}.trace")
        trace.event("pause", number=1)
        trace.idle(100).save(f"{number}.trace")
    found = json.loads(ringside("info", "--json", ".").stdout)
    assert (found["pauses"], found["paused_ns"]) == (1, 300 * MS)
