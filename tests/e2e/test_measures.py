"""Traces that declare their measures, and have several events at once."""
import json
import re
from collections import Counter
from pathlib import Path

import pytest

import trace_format
from daemons import Daemon
from export_cases import two_events
from export_readers import Otlp, Perfetto, Pprof, names, read_perf_script
from harness import cc, ringside, spawn, wait_until
from traces import TRACE, Trace, record
from written import MS, ORIGIN, Written, folded, tables

CLOCK, FAULTS = ("cpu-clock", MS), ("page-faults", 50)
CPU = {"main;crunch": 60 * MS, "main;both": 40 * MS}
FAULTED = {"main;touch": 1500, "main;both": 500}
WALL = {"main;crunch": 72 * MS, "main;both": 48 * MS, "main;sleep": 80 * MS}


def test_a_report_is_of_the_clock_and_names_the_rest():
    two_events()
    result = ringside("report")
    assert "100 samples of cpu-clock, of 140 in all," in result.stdout and result.stderr == ""
    assert "Other measures, for --measure: page-faults, off-cpu, wall\n" in result.stdout
    assert tables()["By self time"] == ["60.00% 60.00% 60 app crunch", "40.00% 40.00% 40 app both"]
    assert tables("--measure=cpu-clock") == tables("--measure=cpu") == tables()
    assert tables("--measure=page-faults") == tables("--event=page-faults")
    assert tables("--measure=page-faults")["By self time"] == [
        "75.00% 75.00% 30 app touch", "25.00% 25.00% 10 app both"]
    said = ringside("report", "--measure=page-faults").stdout
    assert "the 2,000 events" in said and "--measure: cpu, off-cpu, wall\n" in said


@pytest.mark.parametrize("more", [[], ["--event=page-faults"]])
def test_running_time_is_shared_over_the_clock_alone(more):
    two_events()
    assert folded("--measure=wall", *more) == {
        f"app;{stack}": time // 1000 for stack, time in WALL.items()}


@pytest.mark.parametrize("command", [["report"], ["export", "-ffolded"], ["diff", TRACE],
                                     ["export", "-fperf-script"]])
def test_a_wrong_name_gets_the_list(command):
    result = ringside(*command, two_events(), "--measure=cycles", status=2)
    assert "no measure 'cycles'; choose from cpu, page-faults, off-cpu, wall\n" in result.stderr
    assert result.stdout == ""


def test_a_measure_and_an_event_must_agree():
    two_events()
    assert "not of --event" in ringside("report", "--measure=page-faults", "-ecpu-clock",
                                        status=2).stderr


def test_info():
    info = Trace(two_events()).info
    assert (info["event"], info["samples"]) == ("page-faults", 140)
    assert info["events"] == {"page-faults": 40, "cpu-clock": 100}
    assert info["measures"] == [
        {"name": "cpu", "unit": "nanoseconds", "event": "cpu-clock", "frequency": 0, "period": MS,
         "samples": 100},
        {"name": "page-faults", "unit": "count", "event": "page-faults", "frequency": 0,
         "period": 50, "samples": 40},
        {"name": "off-cpu", "unit": "nanoseconds"}, {"name": "wall", "unit": "nanoseconds"}]
    lines = [" ".join(line.split()) for line in ringside("info").stdout.splitlines()]
    assert {"cpu-clock, one in 1000000", "Measures cpu, page-faults, off-cpu, wall"} <= set(lines)


def test_pprof_and_otlp_have_a_type_for_each():
    two_events()
    for path in "out.pb.gz", "out.otlp":
        assert ringside("export", "-o", path).stderr == ""
    pprof, otlp = Pprof("out.pb.gz"), Otlp("out.otlp")
    assert pprof.types == [("samples", "count"), ("cpu", "nanoseconds"), ("page-faults", "count"),
                           ("off-cpu", "nanoseconds"), ("wall", "nanoseconds")]
    assert (len(pprof.profile.sample), pprof.profile.period) == (4, MS)
    for profile, faults in (pprof, "page-faults"), (otlp, "page_faults"):
        assert [profile.folded(kind) for kind in ("cpu", faults, "wall")] == [CPU, FAULTED, WALL]
        assert profile.folded("samples") == {"main;crunch": 60, "main;both": 40}
    assert (otlp.profiles["cpu"].period, otlp.profiles["page_faults"].period) == (MS, 50)


def test_pprof_of_the_second_measure():
    two_events()
    ringside("export", "--measure=page-faults", "--max-samples=1", "-o", "out.pb.gz")
    pprof = Pprof("out.pb.gz")
    assert pprof.text[pprof.profile.default_sample_type] == "page-faults"
    assert [list(sample.value) for sample in pprof.profile.sample] == [
        [40, 100 * MS, 2000, 80 * MS, 200 * MS]]
    ringside("export", "--measure=page-faults", "--one-measure", "-o", "out.pb.gz")
    pprof = Pprof("out.pb.gz")
    assert pprof.types == [("samples", "count"), ("page_faults", "count")]
    assert (pprof.folded("page_faults"), pprof.profile.period) == (FAULTED, 50)


def test_perf_script_has_each_sample_under_its_event():
    def events(*options, kinds=1):
        said = ringside("export", "-o", "out.perf", *options).stderr
        assert ("most readers keep only the first" in said) == (kinds > 1)
        return Counter((heading["event"], names(stack)[-1])
                       for heading, stack in read_perf_script("out.perf", kinds))

    two_events()
    faults = {("page-faults", "touch"): 30, ("page-faults", "both"): 10}
    assert events(kinds=2) == {**faults, ("cpu-clock", "crunch"): 60, ("cpu-clock", "both"): 40}
    assert events("--measure=page-faults") == faults
    assert ("wall-clock", "touch") not in events("--measure=wall")


def test_formats_of_one_measure_say_so():
    two_events()
    said = ringside("export", "-o", "out.pftrace").stderr
    assert "only cpu was written; --measure can choose page-faults, off-cpu, wall" in said
    assert sum(sample.weight for sample in Perfetto("out.pftrace").samples) == 100 * MS
    assert ringside("export", "--measure=page-faults", "-o", "out.pftrace").stderr == ""
    assert sum(sample.weight for sample in Perfetto("out.pftrace").samples) == 2000
    assert "takes no --measure" in ringside("export", "--measure=page-faults", "-o", "out.afdo",
                                            status=2).stderr


def test_a_measure_in_bytes_needs_only_its_declaration():
    trace = Written().declare(CLOCK)
    trace.event("measure", name="allocated", unit="bytes", event=1, event_name="malloc", period=512)
    trace.sample("main;crunch", 5).sample("main;grow", 4, weight=512, event=1).save()
    for path in "out.pb.gz", "out.otlp":
        ringside("export", "-o", path)
    for profile in Pprof("out.pb.gz"), Otlp("out.otlp"):
        assert ("allocated", "bytes") in profile.types
        assert profile.folded("allocated") == {"main;grow": 2048}
    assert "of the 2,048 bytes" in ringside("report", "--measure=allocated").stdout


def test_a_sum_of_a_later_release_is_passed_over():
    trace = Written().declare(CLOCK)
    trace.event("measure", name="live", unit="bytes", sum=99)
    assert [each["name"] for each in Trace(trace.sample("main").save()).info["measures"]] == ["cpu"]


def test_numbers_that_change_with_the_settings():
    trace = Written(recording="web").declare(CLOCK).sample("alone", 10)
    trace.change(event="page-faults").declare(FAULTS, CLOCK)
    trace.sample("touch", 3, weight=50).sample("second", 20, event=1)
    trace.change().declare(CLOCK, FAULTS).sample("first", 30).sample("touch", 4, weight=50, event=1)
    trace.change(event="page-faults").declare(FAULTS).sample("touch", 5, weight=50).save()
    assert folded() == {"app;alone": 10, "app;second": 20, "app;first": 30}
    assert folded("--measure=page-faults") == {"app;touch": 12}
    assert ringside("export", "-o", "out.pb.gz").stderr == ""
    assert [Pprof("out.pb.gz").total(kind) for kind in ("cpu", "page-faults")] == [60 * MS, 600]


@pytest.mark.parametrize("choice", [[], ["--measure=page-faults"], ["--event=page-faults"]])
def test_a_companion_is_whole_whenever_it_joined(choice):
    trace = Written(recording="web").declare(CLOCK).sample("alone", 10)
    trace.change(event="cycles").declare(("cycles", 7)).sample("stranger", 2, weight=7)
    trace.change(event="page-faults").declare(FAULTS).sample("early", 5, weight=50)
    trace.change().declare(CLOCK, FAULTS).sample("both", 30).sample("late", 4, weight=50, event=1)
    trace.save()
    said = ringside("export", *choice, "-o", "out.pb.gz").stderr
    assert said.endswith(" is shown; --event can choose cycles (2 samples)\n")
    pprof = Pprof("out.pb.gz")
    assert pprof.folded("cpu") == {"alone": 10 * MS, "both": 30 * MS}
    assert pprof.folded("page-faults") == {"early": 250, "late": 200}
    assert len(pprof.profile.sample) == 4
    assert ringside("report", *choice).stderr.endswith("can choose cycles (2 samples)\n")


def test_a_real_change_of_events():
    target = spawn(cc("app", "faults_and_work.c"), 1000, 600_000)
    with Daemon() as daemon:
        daemon.start("web", "-p", target.pid, "--off-cpu")
        wait_until(lambda: daemon.status()["recordings"][0]["taken"] > 100, "samples")
        daemon.ctl("set", "web", "-e", "cpu-clock,minor-faults", "-F", 200)
        wait_until(lambda: daemon.status()["recordings"][0]["taken"] > 300, "more samples")
        daemon.ctl("stop", "web")
    assert "; also minor-faults at 200 Hz\n" in ringside("info", "web.trace").stdout
    ringside("export", "web.trace", "-o", "usual.pb.gz")
    ringside("export", "web.trace", "--measure=minor-faults", "-o", "chosen.pb.gz")
    for kind in "cpu", "wall":
        assert Pprof("chosen.pb.gz").folded(kind) == Pprof("usual.pb.gz").folded(kind) != {}


@pytest.mark.parametrize("output, more, kept", [
    ("out.folded", [], 1), ("out.folded", ["--off-cpu"], 1), ("out.pb.gz", [], 0)])
def test_a_format_of_one_event_does_not_lose_the_others(output, more, kept):
    said = ringside("record", "-ecpu-clock,page-faults", *more, "-o", output,
                    cc("app", "faults_and_work.c"), 5000, 100).stderr
    traces = re.findall(r"the other events are kept in (\S+), for", said)
    assert len(traces) == len(list(Path().glob("*.trace"))) == kept
    assert all(folded("--measure=page-faults", path) for path in traces)


def test_an_event_with_no_samples_says_so():
    Written().declare(CLOCK, FAULTS).sample("main", 3).save()
    assert "that event was never sampled" in ringside("report", "--measure=page-faults").stderr


def test_files_with_and_without_declarations():
    Written(event="page-faults").sample("old", 7, weight=50).save("a")
    two_events("b", origin=2 * ORIGIN)
    assert folded("--measure=page-faults", "a", "b") == {
        "app;old": 7, "app;main;touch": 30, "app;main;both": 10}
    assert folded("--measure=cpu-clock", "a", "b") == {"app;main;crunch": 60, "app;main;both": 40}
    ringside("export", "-o", "out.pb.gz", "a", "b")
    assert [Pprof("out.pb.gz").total(kind) for kind in ("cpu", "page-faults")] == [100 * MS, 2350]


def test_diff_matches_measures_by_event():
    Written(event="page-faults").sample("main;touch", 10, weight=50).sample(
        "main;both", 10, weight=50).save("a")
    two_events("b", faults=990)
    assert "cannot compare page-faults with cpu-clock" in ringside("diff", "a", "b",
                                                                   status=2).stderr
    rows = ringside("diff", "--measure=page-faults", "a", "b").stdout.splitlines()
    assert "50.00% 99.00% +49.00 grew app touch" in [" ".join(row.split()) for row in rows]


def test_overlapping_traces_repeat_only_the_event_that_they_share():
    def begin(*events):
        trace = Written(event=events[0][0], host="here").declare(*events)
        trace.event("clock", monotonic=trace.now, utc=1_800_000_000_000 * MS)
        trace.event("rundown", reason="start")
        trace.event("process", pid=10, command="app")
        trace.event("rundown", reason="start", end=True, complete=True)
        return trace

    begin(("cpu-clock", MS // 2)).sample("fine", 100).save("a")
    begin(FAULTS, CLOCK).sample("touch", 50, weight=50).sample("coarse", 50, event=1).save("b")
    assert folded("a", "b") == {"app;fine": 100}
    assert folded("--measure=page-faults", "a", "b") == {"app;touch": 50}


def test_the_index_does_not_skip_declarations():
    trace = Written(event="page-faults")
    trace.event("clock", monotonic=trace.now, utc=1_800_000_000_000 * MS)
    trace.begin_chunk()
    trace.declare(FAULTS, CLOCK).sample("early", 50, event=1)
    for name in "middle", "late":
        trace.begin_chunk(reset=True)
        trace.sample(name, 50, event=1)
    trace.save()
    assert folded("--from=120ms") == {"app;late": 30}
    assert tables("--from=120ms")["By self time"] == ["100.00% 100.00% 30 app late"]


def test_events_stay_apart_when_their_declarations_are_lost():
    trace = Written(recording="web").declare(CLOCK).sample("known", 2)
    trace.begin_chunk()
    trace.change(event="page-faults").declare(FAULTS, CLOCK)
    trace.begin_chunk(reset=True)
    trace.sample("touch", 3, weight=50).sample("crunch", 4, event=1)
    data = bytearray(Path(trace.save()).read_bytes())
    data[trace_format.read_chunks(data)[2].offset + 50] ^= 1
    Path(TRACE).write_bytes(data)
    assert json.loads(ringside("info", "--json", status=1).stdout)["events"] == {
        "cpu-clock": 2, "[unknown]": 3, "[unknown 1]": 4}
    assert ringside("export", "-ffolded", status=1).stdout == "app;known 2\n"
    assert ringside("export", "-ffolded", "-e[unknown 1]", status=1).stdout == "app;crunch 4\n"


def test_a_range_after_the_last_file_is_no_wrong_name():
    two_events("a"), two_events("b", origin=2 * ORIGIN)
    assert "ends before --from" in ringside("report", "--measure=page-faults", "--from=9s",
                                            "a", "b").stderr


@pytest.mark.parametrize("events", [("cpu-clock", "page-faults"), ("page-faults", "cpu-clock")])
def test_a_real_recording_of_both(events):
    pages, milliseconds = 20_000, 300
    trace = record(*(f"-e{event}" for event in events), "--off-cpu",
                   cc("app", "faults_and_work.c"), pages, milliseconds)
    assert [each["name"] for each in trace.info["measures"]] == [
        "cpu", "page-faults", "off-cpu", "wall"]
    ringside("export", "-o", "out.pb.gz")
    pprof = Pprof("out.pb.gz")

    def within(kind, function):
        return sum(value for value, stack in pprof.stacks(kind) if function in names(stack))

    assert within("cpu", "crunch") == pytest.approx(milliseconds * MS, rel=0.2)
    assert within("page-faults", "touch") == pytest.approx(pages, rel=0.2)
    assert within("page-faults", "crunch") < pages / 20
    for number, event in enumerate(events):
        samples = [each for each in trace.samples if each["event"] == number]
        assert trace.info["events"][event] == len(samples) == sum(
            folded("--measure", event).values())
        assert pprof.total("cpu" if event == "cpu-clock" else event) == sum(
            each["weight"] for each in samples)
    assert tables()["By self time"][0].endswith(" crunch")
    assert tables("--measure=page-faults")["By self time"][0].endswith(" touch")
