"""pprof, Perfetto and perf-script, as other readers see them."""
import dataclasses
import random
import re
from collections import Counter
from pathlib import Path

import pytest

import export_cases as cases
import trace_format
from export_cases import BUILD_ID, HOSTILE, MS, ORIGIN, expect_as_reported
from export_readers import Perfetto, Pprof, names, read_perf_script
from harness import WORKLOADS, cc, program, ringside, run
from test_damage import scramble
from traces import ENOUGH, TRACE, record

MEASURES = ["cpu", "off-cpu", "wall"]
FILTERS = [[], ["--pid=10"], ["--thread=worker"], ["--from=300ms", "--to=750ms"]]


def pprof(*options):
    ringside("export", "-o", "out.pb.gz", *options)
    return Pprof("out.pb.gz")


def perfetto(*options):
    ringside("export", "-o", "out.pftrace", *options)
    return Perfetto("out.pftrace")


def perf_script(*options):
    ringside("export", "-o", "out.perf", *options)
    return read_perf_script("out.perf")


def named(stacks):
    return [(weight, names(stack)) for weight, stack in stacks]


def periods(events):
    return [(int(heading["period"]), names(stack)) for heading, stack in events]


def covered(trace, tid):
    """
    The length of a thread's stretches. Where a busy machine makes the recorder carry brief waits
    over to a later record, that one reaches back into the one before, and the overlap counts once.
    """
    total = last = 0
    for wait in trace.of_type("wait"):
        end = wait["time"] - wait["age"]
        if wait["tid"] == tid:
            total += min(wait["running"] + wait["blocked"] + wait["runnable"], end - last)
            last = end
    return total


def test_a_real_recording_in_every_format():
    app = program()
    trace = record("--off-cpu", "sh", "-c", f"{app} 200; sleep 0.05; {app} 100")
    assert len(trace.within("crunch")) > ENOUGH
    weight = sum(sample["weight"] for sample in trace.samples)
    waited = sum(wait["blocked"] + wait["runnable"] for wait in trace.of_type("wait"))
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", app).stdout)[1]

    profile = pprof()
    assert profile.total("samples") == trace.info["samples"]
    assert (profile.total("cpu"), profile.total("off-cpu")) == (weight, waited)
    for measure in MEASURES:
        expect_as_reported(named(profile.stacks(measure)), f"--measure={measure}")
    first = profile.profile.mapping[0]
    assert profile.text[first.filename].endswith("/app")
    assert profile.text[first.build_id] == build_id
    address = next(stack[-1].address for _, stack in profile.stacks("cpu")
                   if names(stack)[-1:] == ["crunch"])
    assert run("addr2line", "-fe", app, hex(address)).stdout.startswith("crunch\n")

    timeline = perfetto()
    assert [(sample.time, sample.tid, sample.weight) for sample in timeline.samples] == [
        (sample["time"], sample["tid"], sample["weight"]) for sample in trace.samples]
    expect_as_reported([(sample.weight, names(sample.stack)) for sample in timeline.samples])
    slices = [each for track in timeline.slices.values() for each in track]
    assert set(timeline.slices) == {wait["tid"] for wait in trace.of_type("wait")}
    for tid, track in timeline.slices.items():
        assert sum(each.end - each.start for each in track) == covered(trace, tid)
    assert any("nanosleep" in each.name and each.end - each.start > 40 * MS for each in slices)
    assert timeline.flows and all(len(ends) == 2 for ends in timeline.flows.values())

    assert len(perf_script()) == trace.info["samples"]
    for measure in MEASURES:
        expect_as_reported(periods(perf_script(f"--measure={measure}")), f"--measure={measure}")


def test_lines_and_inlined_frames():
    record(cc("app", "main.c", "inlined.c", "-g"), 200)
    profile = pprof("--lines")
    expect_as_reported(named(profile.stacks("cpu")), "--lines")
    first = profile.profile.mapping[0]
    assert first.has_filenames and first.has_line_numbers and first.has_inline_frames
    places = [frames for frames in profile.frames.values() if frames[-1].name == "mix"]
    assert places
    for frames in places:
        assert names(frames) == ["work", "digest", "mix"]
        assert {frame.file for frame in frames} == {str(WORKLOADS / "inlined.c")}
        expected = run("addr2line", "-ie", "app", hex(frames[0].address)).stdout
        assert [str(frame.line) for frame in frames[::-1]] == re.findall(r"\.c:(\d+)", expected)

    samples = perfetto("--lines").samples
    expect_as_reported([(sample.weight, names(sample.stack)) for sample in samples], "--lines")
    leaves = {tuple(sample.stack[-3:]) for sample in samples if sample.stack[-1].name == "mix"}
    assert leaves == set(map(tuple, places))
    events = perf_script("--lines")
    expect_as_reported(periods(events), "--lines")
    assert {stack[-1].module for _, stack in events if stack[-1].name == "mix"} == {"inlined"}


@pytest.mark.parametrize("filters", FILTERS, ids=" ".join)
def test_filters_agree_with_report(filters):
    cases.server()
    profile = pprof(*filters)
    for measure in MEASURES:
        expect_as_reported(named(profile.stacks(measure)), f"--measure={measure}", *filters)
    expect_as_reported([(each.weight, names(each.stack)) for each in perfetto(*filters).samples],
                       *filters)
    for measure in MEASURES:
        options = f"--measure={measure}", *filters
        events = periods(perf_script(*options))
        expect_as_reported(events, *options)
        assert sum(period for period, _ in events) == profile.total(measure)


def test_pprof_measures_labels_and_heading():
    cases.server()
    profile = pprof("--measure=wall")
    assert profile.types == [("samples", "count"), *((name, "nanoseconds") for name in MEASURES)]
    assert [profile.total(name) for name, _ in profile.types[:3]] == [1000, 1000 * MS, 1100 * MS]
    # Each of the six sampled stacks gets its share of the running time in whole nanoseconds.
    assert 0 <= 2213 * MS - profile.total("wall") < 6
    assert profile.total("samples", thread="worker", tid=11, process="server", pid=10) == 300
    assert named(profile.stacks("wall", tid=21)) == [(3 * MS, ["[running, never sampled]"])]
    heading = profile.profile
    assert profile.text[heading.default_sample_type] == "wall"
    assert (heading.time_nanos, heading.duration_nanos, heading.period) == (18 * 10**17, 10**9, MS)
    assert "7 lost, 50 incomplete" in profile.text[heading.comment[0]]
    assert pprof("--from=0.2", "--to=0.5").profile.duration_nanos == 300 * MS


def test_pprof_counts_events_that_are_not_time():
    made = cases.Made(event="page-faults")
    made.run(0, 3, "main")
    made.finish(3)
    assert pprof().types == [("samples", "count"), ("page-faults", "count")]


def spans(events):
    return [(each.name, (each.start - ORIGIN) / MS, (each.end - ORIGIN) / MS) for each in events]


def test_perfetto_slices_and_wakeups():
    cases.server()
    trace = perfetto()
    assert trace.processes == {10: "server", 20: "cron"}
    assert trace.threads == {10: "server", 11: "worker", 20: "cron", 21: "tiny"}
    assert spans(trace.slices[10]) == [
        ("running", 0, 500), ("blocked in join", 500, 980), ("waiting for a CPU", 980, 1000)]
    assert trace.slices[10][1].stack == ["main", "join", "schedule"]
    assert list(trace.flows.values()) == [[(11, ORIGIN + 980 * MS), (10, ORIGIN + 980 * MS)]]
    assert spans(trace.instants[11]) == [("woken by an interrupt", 500, 500), ("wakes", 980, 980)]
    assert spans(trace.slices[11]) == [
        ("blocked in idle", 0, 500), ("running, with brief waits", 500, 1000)]
    assert trace.slices[11][1].arguments == {
        "running_ns": 400 * MS, "blocked_ns": 60 * MS, "runnable_ns": 40 * MS, "waits": 9}
    assert (trace.lost, spans(trace.instants["Lost samples"])) == (7, [("lost", 600, 600)])
    assert trace.samples[0].stack[0][2:4] == ("/opt/app", BUILD_ID)
    defaults = trace.packets[0].trace_packet_defaults
    assert defaults.timestamp_clock_id == trace.packets[1].clock_snapshot.primary_trace_clock == 3


def test_perfetto_slices_do_not_overlap_when_brief_waits_are_carried_over():
    made = cases.Made(off_cpu=True)
    made.waited(10, "main;read", running=3, blocked=5)
    made.waited(20, "main;read", running=6, blocked=6, count=4)
    made.finish(20)
    slices = perfetto().slices[10]
    assert spans(slices) == [
        ("running", 2, 5), ("blocked in read", 5, 10), ("running, with brief waits", 10, 20)]
    assert slices[-1].arguments["blocked_ns"] == 6 * MS


@pytest.mark.parametrize("inner", ["__syscall_cancel;__syscall_cancel_arch", "libc.so.6+0x8f9ee"])
def test_perfetto_names_a_block_after_the_call_and_not_the_inside_of_glibc(inner):
    made = cases.Made(off_cpu=True)
    made.waited(10, f"main;read;{inner}", running=3, blocked=5)
    made.finish(10)
    assert spans(perfetto().slices[10]) == [("running", 2, 5), ("blocked in read", 5, 10)]


def test_perfetto_cuts_slices_to_the_range():
    cases.server()
    trace = perfetto("--from=400ms", "--to=550ms")
    assert spans(trace.slices[10]) == [("running", 400, 500), ("blocked in join", 500, 550)]
    assert not trace.flows and not trace.lost


def test_perfetto_gets_the_kernel_and_processes_as_it_wants_them():
    cases.server()
    trace = perfetto()
    assert {frame.module for each in trace.samples for frame in each.stack} == {
        "/opt/app", "/kernel", ""}
    assert [(process.pid, *process.cmdline) for packet in trace.packets
            for process in packet.process_tree.processes] == [(10, "server"), (20, "cron")]


def test_perf_script_has_the_layout_of_perf():
    cases.server()
    text = ringside("export", "--format=perf-script", "--from=700ms", "--to=701ms").stdout
    assert re.fullmatch(r"worker 10/11 \[000\] 1.700500:    1000000 cpu-clock: \n"
                        r"\t {15}4 write\+0x4 \(\[kernel.kallsyms\]\)\n"
                        r"\t {12}\w{4} render\+0x4 \(/opt/app\)\n"
                        r"\t {12}\w{4} main\+0x4 \(/opt/app\)\n\n", text)


def test_hostile_names_stay_text():
    cases.hostile()
    shown = list(HOSTILE.values())
    profile = pprof("--arguments")
    for name in shown:
        assert named(profile.stacks("samples", thread=name)) == [(10, [name])]
    trace = perfetto("--arguments")
    assert list(trace.threads.values()) == shown
    assert Counter(sample.stack[0].name for sample in trace.samples) == dict.fromkeys(shown, 10)
    assert Counter((heading["thread"], *names(stack)) for heading, stack
                   in perf_script("--arguments")) == {
        (name.replace(";", ":"), name.replace("(", "{")): 10 for name in shown}
    ringside("export", "--arguments", "-o", "out.folded")
    folded = [name.replace(";", ":") for name in shown]
    assert sorted(Path("out.folded").read_text(encoding="utf-8").splitlines()) == sorted(
        f"{name};{name} 10" for name in folded)
    for path in "out.perf", "out.folded":
        assert not re.search(rb"[\x00-\x08\x0b-\x1f\x7f]", Path(path).read_bytes())


@pytest.mark.parametrize("name", ["html", "pprof", "perfetto", "perf-script"])
def test_damage_behind_valid_checksums(name):
    cases.server(every=20)
    manifest, records, footer = trace_format.read_chunks(Path(TRACE).read_bytes())
    for seed in range(150):
        contents = scramble(records.contents, random.Random(seed))
        Path(TRACE).write_bytes(trace_format.write_chunks(
            [manifest, dataclasses.replace(records, contents=contents), footer]))
        result = ringside("export", f"--format={name}", "-o", "out", status=None)
        assert result.returncode in (0, 1), f"seed {seed}: {result.stderr}"
        assert re.fullmatch(r"(ringside: .*\n)*", result.stderr), f"seed {seed}: {result.stderr}"
        assert "memory" not in result.stderr, f"seed {seed}"
