"""Clock times in --from and --to, and in what `info` and `diff` say."""
import gzip
import json
import os
import random
import re
import subprocess
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from harness import RINGSIDE, ringside, run
from trace_format import read_chunks
from written import MS, ORIGIN, Written, folded

BERLIN = ZoneInfo("Europe/Berlin")
SECOND = 1000 * MS


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", BERLIN.key)


def moment(text):
    """Nanoseconds of UTC. A text with no zone is in Berlin."""
    time = datetime.fromisoformat(text)
    return round((time if time.tzinfo else time.replace(tzinfo=BERLIN)).timestamp() * 1000) * MS


class Timed(Written):
    """Has one sample every `step` seconds, in a function that is named after the local time."""

    def __init__(self, start, booted="2025-01-01 00:00", step=60, **options):
        self.offset, self.step = moment(booted) - ORIGIN, step
        super().__init__(origin=moment(start) - self.offset, **{"host": "here", **options})
        self.read_clock()

    def read_clock(self):
        self.event("clock", monotonic=self.now, utc=self.now + self.offset)

    def run(self, count):
        for _ in range(count):
            time = datetime.fromtimestamp((self.now + self.offset) / SECOND, BERLIN)
            self.sample(f"{time:%d-%H.%M.%S}").idle(1000 * self.step - 1)
            self.begin_chunk()
            self.read_clock()
        return self

    def step_clock(self, seconds):
        self.offset += seconds * SECOND
        self.read_clock()
        return self


def sampled(*arguments):
    return sorted(stack.removeprefix("app;") for stack in folded(*arguments))


def refusal(*arguments, status=1):
    result = ringside("report", *arguments, status=status)
    assert result.stdout == "" and result.stderr.count("\n") == 1
    return result.stderr


def test_a_range_can_have_a_length():
    Timed("2026-01-31 02:31:05", step=1).run(10).save()
    two = ["31-02.31.10", "31-02.31.11"]
    for start in "02:31:10", "5", "-5", str(moment("2026-01-31 02:31:10") // SECOND):
        assert sampled("--from", start, "--to=+2s") == two, start
    assert sampled("--since=2026-01-31 02:31:00", "--until=+6s") == ["31-02.31.05"]
    assert "outside the traces" in refusal("--from=2026-01-31 02:31:00", "--to=+2s")
    assert "write + before" in refusal("--from=02:31:10", "--to=8s")
    assert "02:31:10 to 02:31:12 CET (2.00 s)" in ringside("report", "--from=5", "--to=+2").stdout


def test_a_time_is_taken_as_people_paste_it():
    Timed("2026-01-31 02:31:05", step=1).run(10).save()
    at = moment("2026-01-31 02:31:10") // SECOND
    dates = [run("date", f"--date=@{at}", *form, env={**os.environ, "TZ": zone}).stdout.strip()
             for form in ([], ["-Is"], ["-Ins"], ["-R"], ["--rfc-3339=ns"], ["+%a %d %b %Y %r %Z"])
             for zone in (BERLIN.key, "UTC", "America/Los_Angeles", "Asia/Kathmandu")]
    for text in [
            *dates, "02:31:10", "2:31:10", "2:31:10 am", " 02:31:10\r\n", "02:31:09.5",
            "01:31:10Z", "01:31:10 utc", "07:01:10+05:30", "2026-01-31 02:31:10",
            "2026-01-31T01:31:10Z", "2026-01-31t01:31:10z", "2026-01-30T20:31:10-05",
            f"@{at}", f"@{at - 1}.25", f"@{at}000", f"@{at}000000", f"@{at}000000000",
            "Jan 31 02:31:10", "Sat 2026-01-31 02:31:10 CET", "2026-01-31T02:31:10+0100",
            "2026-01-31 01:31:09.123 UTC", "2026-01-31 02:31:09.123456+01",
            "[31/Jan/2026:02:31:10 +0100]", "2026/01/31 02:31:10", "2026-01-31 02:31:09,123",
            "[2026-01-31 01:31:10 +0000]", "[31/Jan/2026 02:31:10]", "31 Jan 2026 02:31:09.123",
            "2026-01-31 02:31:10 +0100 CET", "20260131T013110Z", "5", "5s", "-5s", "-5000ms"]:
        assert sampled("--from", text) == [f"31-02.31.{s}" for s in range(10, 15)], text
    assert sampled("--to", "02:31:07") == ["31-02.31.05", "31-02.31.06"]
    assert sampled("--from", "02:31:07", "--to", "+1.5") == ["31-02.31.07", "31-02.31.08"]
    assert sampled("--from=-3", "--to=-1") == ["31-02.31.12", "31-02.31.13"]
    assert sampled("--from", *dates[0].split(), "--to", "2026-01-31", "02:31:11",
                   "ringside.trace") == ["31-02.31.10"]
    assert len(sampled("--from=02:31:10", "--from=01:31:10Z")) == 5
    for overhang in (["--from=02:31"], ["--to=02:32"], ["--from=02:00", "--to=03:00"],
                     ["--from=2026-01-31"], ["--from=-1h"], ["--to=2026-02-01"], ["--to=-0"]):
        assert len(sampled(*overhang)) == 10, overhang


def test_times_that_count_from_now():
    start = datetime.now(BERLIN).replace(hour=12, minute=0, second=0, microsecond=0) - timedelta(1)
    Timed(start.isoformat(), step=3600).run(3).save()
    assert sampled("--from", "yesterday 13:00", "--to", "today") == [
        f"{start:%d}-13.00.00", f"{start:%d}-14.00.00"]
    assert len(sampled("--from", "3 days ago", "--to", "now")) == 3
    assert "is outside the traces" in refusal("--from", "5 min ago")


@pytest.mark.parametrize("options, cause", [
    (["--from=25:00"], "no time of day"), (["--from=02:75"], "no time of day"),
    (["--from=01/02/2026 02:31"], "no date in the order"), (["--from=02:31 02:35"], "no time of"),
    (["--from=2026-02-30"], "no such day"), (["--from=2026-03-29 02:30"], "daylight saving"),
    (["--from=02:31 IST"], "write an offset"), (["--from=02:31+01:07"], "no time zone has"),
    (["--from=@"], "seconds since 1970"), ([f"--from=@{'9' * 30}"], "too far in the future"),
    (["--from=-soon"], "does not start with a number"), (["--from=5 parsecs"], "unit"),
    (["--from=02:31", "--from=02:32"], "given twice"), (["--to=0"], "later than the start"),
    (["--from=02:31", "--to=02:31"], "later than --from"),
    (["--from=-1m", "--to=-2m"], "later than --from"),
    (["--from=2026-01-31 02:31", "--to=2026-01-31T01:30Z"], "later than --from")])
def test_what_is_no_range_is_refused_before_any_trace_is_read(options, cause):
    assert cause in refusal(*options, "absent.trace", status=2)


def test_a_time_of_day_is_found_across_midnight_and_the_new_year():
    Timed("2025-12-31 23:50").run(20).save()
    expected = ["01-00.00.00", "01-00.01.00", "31-23.58.00", "31-23.59.00"]
    assert sampled("--from=23:58", "--to=00:02") == expected
    assert sampled("--from=Dec 31 23:58", "--to=Jan  1 00:02") == expected
    assert sampled("--from=2025-12-31 23:58", "--to=00:02") == expected
    assert sampled("--from=23:58", "--to=2026-01-01 00:02") == expected
    assert len(sampled("--from=00:08", "--to=01:00")) == 2
    covered = "; the traces cover 2025-12-31 23:50:00 to 2026-01-01 00:10:00 CET\n"
    for options in (["--from=12:00"], ["--to=12:00"], ["--from=01:00", "--to=02:00"],
                    ["--from=2026-01-01 00:11"], ["--to=2025-12-31 23:50"], ["--to=-1h"]):
        assert refusal(*options).endswith("is outside the traces" + covered), options
    for options in (["--from=00:05", "--to=00:02"], ["--from=23:55", "--to=23:40"],
                    ["--from=-1m", "--to=00:02"]):
        assert refusal(*options).endswith("ends before it starts" + covered), options


def test_a_time_that_the_traces_have_twice_is_ambiguous():
    Timed("2026-01-30 02:00", step=3600).run(26).save("days")
    assert refusal("--from=02:31", "--to=03:31", "days") == (
        "ringside: '02:31' is ambiguous: it can be '2026-01-30 02:31:00' or '2026-01-31 02:31:00'; "
        "the traces cover 2026-01-30 02:00:00 to 2026-01-31 04:00:00 CET\n")
    assert "is ambiguous" in refusal("--to=03:00", "days")
    assert sampled("--from=2026-01-31 02:31:00", "--to=03:31", "days") == ["31-03.00.00"]
    assert sampled("--from=12:00", "--to=13:00", "days") == ["30-12.00.00"]

    Timed("2026-10-25 01:00", step=1800).run(8).save("repeated")
    for options in (["--from=02:30"], ["--from=2026-10-25 02:30"], ["--from=01:00", "--to=02:30"]):
        assert "'2026-10-25 02:30:00+02:00' or '2026-10-25 02:30:00+01:00'" in refusal(
            *options, "repeated")
    assert sum(folded("--from=01:30", "--to=03:00", "repeated").values()) == 5
    assert sum(folded("--from=02:30 CEST", "repeated").values()) == 5
    assert sum(folded("--from=2026-10-25 02:30:00+01:00", "repeated").values()) == 3
    Timed("2026-10-25 02:00+01:00", step=600).run(6).save("second")
    assert sampled("--from=02:10", "--to=02:20", "second") == ["25-02.10.00"]


def test_gaps_reboots_and_the_file_that_is_being_written():
    os.mkdir("all")
    Timed("2026-01-31 02:00").run(10).save("all/a.trace")
    Timed("2026-01-31 02:10").run(10).save("all/b.trace")
    last = Path(Timed("2026-01-31 03:00", booted="2026-01-31 02:59").run(10).save("all/c.trace"))
    assert sampled("--from=02:19", "--to=03:01", "all") == ["31-02.19.00", "31-03.00.00"]
    assert sampled("--from=02:30", "--to=03:01", "all") == ["31-03.00.00"]
    assert refusal("--from=02:30", "--to=02:40", "all").endswith(
        "is in a gap, when nothing was recorded; the traces cover 2026-01-31 02:00:00 to 02:20:00 "
        "CET and 2026-01-31 03:00:00 to 03:10:00 CET\n")
    assert "is in a gap" in refusal("--from=-30m", "--to=-20m", "all")
    assert ("Stretches 2 2026-01-31 02:00:00 to 02:20:00 CET, at 0.000 s: for 1200.000 s"
            in " ".join(ringside("info", "all").stdout.split()))

    data = last.read_bytes()
    last.unlink()
    Path("all/c.trace.part").write_bytes(data[:read_chunks(data)[-1].offset])
    Path("all/d.trace.part").touch()
    assert sampled("--from=-2m", "all") == sampled("--from=03:08", "all") == [
        "31-03.08.00", "31-03.09.00"]
    assert ringside("report", "--from=02:05", "--to=02:15", "all").stderr == ""
    assert len(sampled("--from=1m", "all")) == 19


@pytest.mark.parametrize("form", ["file", "folder", "gzip", "pipe"])
def test_the_clock_is_followed_through_a_suspend_and_a_step_back(form):
    trace = Timed("2026-01-31 02:00").run(10).step_clock(3600).run(10).step_clock(-180).run(10)
    os.mkdir("all")
    data = Path(trace.save("all/a.trace")).read_bytes()
    Path("a.gz").write_bytes(gzip.compress(data))

    def export(*options, status=0):
        path = {"file": "all/a.trace", "folder": "all", "gzip": "a.gz", "pipe": "-"}[form]
        result = subprocess.run([RINGSIDE, "export", "--format=folded", *options, path], input=data,
                                capture_output=True)
        assert result.returncode == status, result.stderr
        return (result.stderr if status else result.stdout).decode()

    assert export("--from=03:12", "--to=03:13") == "app;31-03.12.00 1\n"
    assert export("--from=03:25", "--to=03:26") == "app;31-03.25.00 1\n"
    assert export("--from=02:09", "--to=03:11") == "app;31-02.09.00 1\napp;31-03.10.00 1\n"
    assert export("--from=03:16", "--to=03:21").count(" 2\n") == 3
    assert "is in a gap" in export("--from=02:30", "--to=02:40", status=1)
    assert "since the clock was set" in export("--from=03:18", "--to=03:25", status=1)


def test_any_range_has_the_samples_whose_clock_times_are_in_it():
    chance = random.Random(1)
    os.mkdir("all")
    start = datetime(2026, 1, 31, 22)
    booted = start - timedelta(hours=1)
    every = []
    for number in range(12):
        trace = Timed(str(start), str(booted), step=20, boot="one", recording="web")
        for _ in range(2):
            count, pause = chance.randrange(1, 30), chance.choice([0, 0, 700])
            every += [start + timedelta(seconds=20 * i) for i in range(count)]
            trace.run(count).step_clock(pause)
            start += timedelta(seconds=20 * count + pause)
            booted += timedelta(seconds=pause)
        trace.save(f"all/{number}.trace")
        start += timedelta(seconds=chance.choice([0, 0, 300]))
    for _ in range(30):
        first, last = sorted(chance.sample(every, 2))
        edges = first - timedelta(seconds=chance.randrange(400)), last + timedelta(seconds=1)
        assert sampled(f"--from={edges[0]:%T}", f"--to={edges[1]:%T}", "all") == sorted(
            f"{time:%d-%H.%M.%S}" for time in every if edges[0] <= time < edges[1])


def test_hosts_that_ran_at_once_are_both_in_the_range():
    Timed("2026-01-31 02:00").run(10).save("a")
    Timed("2026-01-31 02:05", booted="2026-01-20 00:00", host="there").run(10).save("b")
    assert Counter(folded("--from=02:09", "--to=02:11", "a", "b")) == {
        "app;31-02.09.00": 2, "app;31-02.10.00": 1}


def test_a_trace_with_no_clock_takes_only_offsets():
    Written().sample("early", 10).sample("late", 10).save()
    assert folded("--from=-10ms") == {"app;late": 10}
    assert "needs clock readings, which the traces lack; the traces cover 0.020 s" in refusal(
        "--from=02:31")


def test_endless_input_that_is_no_trace_is_not_copied():
    result = run("sh", "-c", 'yes | "$0" report --from=02:31 -', RINGSIDE, status=1)
    assert "standard input" in result.stderr


def test_info_gives_times_that_from_takes():
    trace = Timed("2026-07-31 02:31:10.250").run(2).step_clock(3600).run(1)
    trace.event("killed", pid=10, signal=11)
    trace.run(1).save()
    text = ringside("info").stdout
    assert "Started             2026-07-31 02:31:10.250 CEST\n" in text
    assert "Ended               2026-07-31 03:35:10.250 CEST\n" in text
    death = re.search(r"  (\S+ \S+), at 180.000 s: process 10 died", text)[1]
    assert sampled("--from", death) == ["31-03.34.10"]
    info = json.loads(ringside("info", "--json").stdout)
    assert (info["started"], info["ended"]) == ("2026-07-31T00:31:10Z", "2026-07-31T01:35:10Z")
    assert info["marks"] == [{"kind": "death", "time": "2026-07-31T01:34:10.250000000Z",
                              "text": "process 10 died of SIGSEGV", "offset_ns": 180 * SECOND,
                              "duration_ns": 0}]
    assert [sampled("--from", part["from"], "--to", part["to"]) for part in info["stretches"]] == [
        ["31-02.31.10", "31-02.32.10"], ["31-03.33.10", "31-03.34.10"]]


def test_each_side_of_a_diff_has_its_own_times():
    Timed("2026-01-30 02:00").run(10).save("friday")
    Timed("2026-01-31 01:55").run(20).save("saturday")
    lines = ringside("diff", "friday", "saturday", "--from=02:02", "--to=02:04",
                     "--pid=10").stdout.splitlines()
    assert ", from 2026-01-30 02:02:00 to 02:04:00 CET, with --pid 10;" in lines[0]
    assert ", from 2026-01-31 02:02:00 to 02:04:00 CET, with --pid 10;" in lines[1]
    text = ringside("diff", "saturday", "saturday", "--before-to=01:56", "--from=02:14").stdout
    assert re.findall(r"31-[\d.]+", text.partition("Function")[2]) in (
        ["31-01.55.00", "31-02.14.00"], ["31-02.14.00", "31-01.55.00"])
    assert "cannot compare friday: the range from '02:12' is outside the traces" in ringside(
        "diff", "friday", "saturday", "--from=02:12", status=2).stderr
