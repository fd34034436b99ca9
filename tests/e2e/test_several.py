"""Several traces, or a folder of them, read as one."""
import json
import os
import resource
import shutil
from pathlib import Path

import pytest

from export_readers import Perfetto, Pprof, read_perf_script
from harness import RINGSIDE, finish, ringside, spawn
from trace_format import read_chunks
from written import MS, ORIGIN, Written, folded, tables

UTC = 1_800_000_000_000 * MS
HOUR = 3_600_000


def begin(start, booted=0, host="here", **options):
    """A trace that starts this many milliseconds after UTC, in a boot of its own if `booted`."""
    trace = Written(origin=ORIGIN + (start - booted) * MS, host=host, **options)
    trace.event("clock", monotonic=trace.now, utc=UTC + start * MS)
    return trace


def rotated(number, count=100, **options):
    """File `number` of a recording, a tenth of a second long."""
    name = f"web-{number:06}.trace"
    trace = begin(100 * number, recording="web", file=name, **options)
    trace.sample(f"main;part{number}", count)
    trace.event("lost", cpu=1, count=number)
    trace.event("counters", cpu=0, taken=count)
    trace.event("counters", cpu=1, taken=number, ring_full=number)
    os.makedirs("all", exist_ok=True)
    return trace.save(f"all/{name}", lost=number)


def info(*paths, **options):
    return json.loads(ringside("info", "--json", *paths, **options).stdout)


def parts(*numbers):
    return {f"app;main;part{number}": 100 for number in numbers}


def test_files_add_up_in_order_of_time():
    paths = [rotated(number) for number in (2, 0, 3, 1)]
    for arguments in paths, ["all"], ["all/"]:
        assert folded(*arguments) == parts(0, 1, 2, 3)
        found = info(*arguments)
        assert [found[key] for key in ("files", "taken", "samples", "lost", "duration_ns", "closed")
                ] == [4, 406, 400, 6, 400 * MS, True]
        assert found["cpus"] == [{"cpu": 0, "taken": 400, "ring_full": 0, "queue_full": 0},
                                 {"cpu": 1, "taken": 6, "ring_full": 6, "queue_full": 0}]
        assert found["bytes"] == sum(map(os.path.getsize, paths))
        result = ringside("report", *arguments)
        assert "400 samples of cpu-clock over 0.40 s in 4 files; 6 lost" in result.stdout
        assert result.stderr == ""
    assert ringside("dump", *paths).stdout == "".join(
        ringside("dump", path).stdout for path in sorted(paths))
    ringside("export", "-o", "out.perf", *paths)
    times = [float(heading["time"]) for heading, _ in read_perf_script("out.perf")]
    assert times == sorted(times) and len(times) == 400
    assert tables("--by=process", "all")["By process"] == ["100.00% 400 10 app"]


def test_a_range_counts_from_the_first_file_and_spares_the_others():
    paths = [rotated(number) for number in range(5)]
    expected = ringside("report", "--from=250ms", "--to=320ms", "all").stdout
    assert "70 of 500 samples of cpu-clock over 0.50 s in 5 files; 10 lost" in expected
    for number in 0, 1, 4:
        trace = begin(100 * number, recording="web", file=os.path.basename(paths[number]))
        trace.begin_chunk()
        data = bytearray(Path(trace.sample("main", 100).save(paths[number], number)).read_bytes())
        data[read_chunks(bytes(data))[2].offset + 60] ^= 1
        Path(paths[number]).write_bytes(data)
    assert ringside("report", "all", status=1).stderr.count("damaged") == 3
    assert ringside("report", "--from=250ms", "--to=320ms", "all").stdout == expected
    assert folded("--from=250ms", "--to=320ms", "all") == {
        "app;main;part2": 50, "app;main;part3": 20}
    assert "ends before --from" in ringside("report", "--from=1h", *paths[2:4]).stderr


def test_the_index_of_a_later_file_is_used_on_its_own_clock():
    begin(0).sample("early", 10).save("a")
    later = begin(HOUR, booted=HOUR)
    for name in "one", "two", "three":
        later.sample(name, 100).begin_chunk(reset=True)
    later.save("b")
    rows = tables(f"--from={HOUR + 150}ms", f"--to={HOUR + 210}ms", "a", "b")["By self time"]
    assert [row.split()[2::2] for row in rows] == [["50", "two"], ["10", "three"]]


@pytest.mark.parametrize("host", ["here", "there"])
def test_another_boot_or_host_is_placed_by_its_clock(host):
    before = begin(0, booted=-5 * HOUR, off_cpu=True).sample("before", 100)
    before.wait("", running=100).save("b")
    after = begin(2000, booted=1500, host=host, off_cpu=True).sample("after", 100)
    after.wait("sleep", running=30, blocked=70).save("a")
    assert info("a", "b")["duration_ns"] == 2100 * MS
    assert folded("--from=2050ms", "a", "b") == {"app;after": 50}
    assert folded("--measure=wall", "a", "b") == {
        "app;before": 100_000, "app;after": 30_000, "app;sleep": 70_000}
    assert len(tables("--by=process", "a", "b")["By process"]) == 2
    ringside("export", "-o", "out.pftrace", "a", "b")
    trace = Perfetto("out.pftrace")
    assert trace.samples[100].time - trace.samples[0].time == 2000 * MS
    assert set(trace.threads) == {10, 10_000_010}
    clocks = [[clock.timestamp for clock in packet.clock_snapshot.clocks]
              for packet in trace.packets if len(packet.clock_snapshot.clocks) == 2]
    assert [utc - own for own, utc in clocks] == [UTC - trace.samples[0].time] * 2
    ringside("export", "-o", "out.pb.gz", "a", "b")
    profile = Pprof("out.pb.gz").profile
    assert (profile.time_nanos, profile.duration_nanos) == (UTC, 2100 * MS)


def test_hosts_that_ran_at_the_same_time_do_not_overlap():
    for host in "here", "there":
        for start in 0, 100:
            begin(start, host=host).sample(host, 100).save(f"{host}-{start}.trace")
    result = ringside("report", "--by=process", "--from=50ms", ".")
    assert result.stderr == "" and result.stdout.count("50.00%") == 2
    assert "300 of 400 samples of cpu-clock over 0.20 s" in result.stdout


def test_a_pid_that_is_used_again_between_files():
    for start, command in (0, "first"), (100, "first"), (5000, "second"):
        trace = begin(start)
        trace.event("process", pid=10, command=command)
        trace.sample("main", 10).save(f"{start}.trace")
    assert tables("--by=process", ".")["By process"] == [
        "66.67% 20 10 app first", "33.33% 10 10 app second"]


def test_a_folder_names_each_trace_that_it_leaves_out():
    for number in 1, 2:
        rotated(number)
    os.rename(rotated(3), "all/web-000003.trace.part")
    os.rename(rotated(4), "all/web.trace.old")
    os.rename(rotated(5), "all/.hidden.trace")
    os.mkdir("all/monday")
    os.rename(rotated(6), "all/monday/web.trace")
    os.rename(rotated(7), "all/any-name")
    shutil.copy("all/web-000001.trace", "all/web-copy.trace")
    os.mkfifo("all/pipe.trace")
    os.mkfifo("all/pipe")
    os.mkdir("all/empty")
    Path("all/notes").write_text("nothing of interest")
    ringside("export", "-o", "all/web.trace.pb.gz", "all/any-name")
    assert folded("all") == parts(1, 2, 7)
    warnings = ringside("report", "all").stderr.splitlines()
    assert {line.split()[2]: line.partition("since it ")[2] for line in warnings} == {
        "all/web-000003.trace.part": "is not finished; name it to read it",
        "all/web.trace.old": "was replaced by a later recording; name it to read it",
        "all/.hidden.trace": "is hidden; name it to read it",
        "all/monday": "is a folder; name it to read it",
        "all/pipe.trace": "is not a regular file; name it to read it",
        "all/web-copy.trace": "is a copy of all/web-000001.trace"}
    os.symlink("nowhere", "all/link.trace")
    assert "cannot open all/link.trace" in ringside("report", "all", status=1).stderr


@pytest.mark.parametrize("spoil, status, words", [
    (lambda data: b"", 1, "is empty"),
    (lambda data: b"some text that is long enough", 1, "not a Ringside trace"),
    (lambda data: data[:read_chunks(data)[1].offset + 60], 1, "before its first record"),
    (lambda data: data[:-20] + b"x" + data[-19:], 1, "is damaged after byte"),
    (lambda data: data[:-20], 0, "was not closed"),
])
def test_one_bad_file_among_good_ones(spoil, status, words):
    _, bad, _ = (Path(rotated(number)) for number in range(3))
    bad.write_bytes(spoil(bad.read_bytes()))
    result = ringside("export", "--format=folded", "all", status=status)
    assert {"app;main;part0 100", "app;main;part2 100"} <= set(result.stdout.splitlines())
    warning, *rest = result.stderr.splitlines()
    assert str(bad) in warning and words in warning and len(rest) == status
    found = info("all", status=status)
    assert found["taken"] == found["samples"] + found["lost"]
    assert (found["closed"], found["damaged"]) == (False, bool(status))


def test_missing_files():
    os.mkdir("none")
    assert "none has no finished trace" in ringside("report", "none", status=1).stderr
    assert "none of the traces" in ringside("report", "none", "absent", status=1).stderr
    for other in "none", "absent", "/dev/null":
        result = ringside("report", rotated(0), other, status=1)
        assert "part0" in result.stdout and other in result.stderr
    many = ringside("report", "all", *(f"absent{number}" for number in range(50)), status=1).stderr
    assert len(many.splitlines()) == 12 and "50 of the traces" in many


def test_retention_may_delete_a_file_meanwhile():
    # More output than a pipe holds, so the reader waits within the first file.
    rotated(0, count=5000), rotated(50), rotated(51)
    process = spawn(RINGSIDE, "export", "--format=perf-script", "all")
    assert os.read(process.stdout.fileno(), 1)
    os.unlink("all/web-000050.trace")
    result = finish(process)
    assert "part51" in result.stdout and "part50" not in result.stdout
    assert "web-000050.trace was deleted before it could be read" in result.stderr


def test_thousands_of_files():
    for number in range(2000):
        rotated(number, count=1)
    result = ringside("report", "all",
                      preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16)))
    assert "2,000 samples of cpu-clock over 199.90 s in 2,000 files" in result.stdout


def test_diff_takes_folders():
    rotated(0), rotated(1)
    begin(0).sample("main;part1", 100).save("after")
    table = ringside("diff", "all", "after").stdout
    assert "50.00% 100.00%  +50.00    grew  app     part1" in table


def test_an_export_never_replaces_one_of_its_traces():
    paths = rotated(0), rotated(1)
    for arguments in paths, ["all"]:
        assert "trace itself" in ringside("export", "-f", "folded", "-o", paths[1], *arguments,
                                          status=2).stderr
