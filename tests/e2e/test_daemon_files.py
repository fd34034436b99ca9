"""Rotation, retention, a full disk, and the files that a crash leaves."""
import calendar
import fcntl
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from daemon_cases import TANGLE, burn_until, busy, identities, tangled_worker, worker
from daemons import Daemon, finished_traces
from harness import after_mounting, finish, ringside, spawn, wait_until
from traces import MAIN, Trace

FILE_NAME = re.compile(r"web-(\d{8}T\d{6}Z)-(\d{6})\.trace")
DAY = 86400


def make_older(seconds, path):
    os.utime(path, (time.time() - seconds,) * 2)


def number_of(path):
    return int(FILE_NAME.fullmatch(Path(path).name)[2])


def wait_for_files(daemon, count, name="web"):
    return daemon.wait_for(name, lambda each: each["files"] >= count, f"{count} files")


def leave_files(daemon, target, count, name="web"):
    """Runs brief recordings into the folder `web`, and returns their files."""
    earlier = set(Path("web").glob("*"))
    for _ in range(count):
        daemon.start(name, "-p", target.pid, "--rotate=1h", "-o", "web")
        daemon.ctl("stop", name)
    made = sorted(set(Path("web").glob("*")) - earlier)
    assert len(made) == count
    return made


def test_no_sample_is_dropped_or_doubled_at_a_seam(daemon):
    targets = worker("alpha"), worker("omega")
    started = time.time()
    daemon.start("web", *(f"--pid={target.pid}" for target in targets), "-F", 8000,
                 "--rotate=300ms")
    stream = daemon.stream("web")
    for target in targets:
        busy(target)
    idle = daemon.recording("web")["files"] + 1

    def enough():
        # Whatever has its final name is whole, at any moment.
        assert all(path.read_bytes().endswith(b"RSIDEEND") for path in Path("web").glob("*.trace"))
        return daemon.recording("web")["files"] >= idle + 3

    wait_until(enough, "three seams")
    final = daemon.request("stop", name="web")["recording"]
    traces = finished_traces("web", "*")
    assert identities(*traces) == identities(stream.finish())
    assert [number_of(trace.path) for trace in traces] == list(range(1, len(traces) + 1))
    assert (final["files"], final["lost"]) == (len(traces), 0)
    assert final["samples"] == sum(len(trace.samples) for trace in traces)
    assert final["bytes"] == sum(trace.path.stat().st_size for trace in traces)
    for trace, following in zip(traces[idle:], traces[idle + 1:]):
        for leaf in "alpha", "omega":
            trace.expect(f"{MAIN};work", leaf, at_least=1)
        assert following.records[0]["time"] - trace.records[0]["time"] > 0.15e9
    for trace in traces:
        start = trace.records[0]
        assert (start["recording"], start["file"]) == ("web", trace.path.name)
        stamp = time.strptime(FILE_NAME.fullmatch(trace.path.name)[1], "%Y%m%dT%H%M%SZ")
        assert started - 1 <= calendar.timegm(stamp) <= time.time()
        assert trace.info["rundown_complete"] and trace.of_type("clock")
        assert {os.path.abspath(leaf) for leaf in ("alpha", "omega")} <= {
            mapping["path"] for mapping in trace.of_type("mapping")}


def test_rotation_by_size_with_retention_by_size(daemon):
    target = tangled_worker()
    daemon.start("web", "-p", target.pid, "-F", 3000, "--rotate-size=24K")
    daemon.start("small", "-p", target.pid, "-F", 3000, "--rotate-size=24K", "--retain-size=1K")
    burn_until(target, lambda: min(each["files"] for each in daemon.status()["recordings"]) >= 2,
               "two seams")
    daemon.quit()
    *full, _ = finished_traces("web")
    for trace in full:
        trace.expect(TANGLE)
        assert trace.info["bytes"] >= 24 << 10
    [newest] = finished_traces("small", "*")
    assert int(newest.path.stem[-6:]) >= 3


def test_a_file_that_starts_during_a_pause_has_the_settings_and_the_pause(daemon):
    daemon.start("web", "-p", worker().pid, "--rotate=300ms")
    daemon.ctl("set", "web", "-F", 199)
    daemon.ctl("pause", "web")
    wait_for_files(daemon, daemon.recording("web")["files"] + 1)
    daemon.ctl("stop", "web")
    last = finished_traces("web")[-1]
    assert last.info["frequency"] == 199 and len(last.of_type("pause")) == 1


def test_a_file_is_synced_before_it_gets_its_name(daemon):
    target = worker()
    tracer = spawn("strace", "-f", "-y", "-o", "calls", "-p", daemon.pid,
                   "-e", "trace=write,writev,pwrite64,fsync,fdatasync,/^(rename|link)")
    assert "attached" in tracer.stderr.readline()
    daemon.start("web", "-p", target.pid, "--rotate=300ms")
    daemon.start("plain", "-p", target.pid)
    daemon.ctl("flush", "plain")
    flushed = Path("calls").read_text()
    wait_for_files(daemon, 1)
    daemon.ctl("stop", "web")
    daemon.ctl("stop", "plain")
    tracer.send_signal(signal.SIGINT)
    finish(tracer, status=None)

    def calls_on(name, text):
        return " ".join(re.findall(rf"^\d+ +(\w+)\(.*?{re.escape(name)}[>\"]", text, re.M))

    calls = Path("calls").read_text()
    assert re.search("write.* f(data)?sync", calls_on("/plain.trace", flushed))
    assert re.search("write.* f(data)?sync$", calls_on("/plain.trace", calls))
    traces = finished_traces("web")
    assert len(traces) >= 2
    for trace in traces:
        assert re.fullmatch(r".*write\w*( f(data)?sync)+ (rename|link)\w*",
                            calls_on(f"{trace.path.name}.part", calls))


@pytest.mark.parametrize("limit", ["--retain=1s", "--retain-size=1K"])
def test_retention_deletes_only_what_the_recording_wrote(daemon, limit):
    target = worker()
    own = leave_files(daemon, target, 3)
    leave_files(daemon, target, 1, name="web-2")
    Path("web/notes.txt").write_text("notes")
    Path("web/web-20200101T000000Z-000001.trace").write_text("not a trace")
    Path("web/web-20200101T000000Z-000002.trace").touch()
    Path("web/web-20200101T000000Z-000003.trace").mkdir()
    os.mkfifo("web/web-20200101T000000Z-000004.trace")
    shutil.copy(own[0], "web/web-20200101T000000Z-000005.trace")
    shutil.copy(own[0], "web/precious.trace")
    shutil.copy(own[0], f"{own[0]}.bak")
    linked = own.pop()
    linked.rename("elsewhere.trace")
    linked.symlink_to("../elsewhere.trace")
    foreign = set(Path("web").iterdir()) - set(own)
    for path in foreign:
        os.utime(path, (0, 0), follow_symlinks=False)
    daemon.quit()

    with Daemon() as restarted:
        restarted.start("web", "-p", target.pid, "--rotate=300ms", limit)
        wait_until(lambda: not any(path.exists() for path in own), "the old files to go")
    assert foreign <= set(Path("web").iterdir()) and Path("elsewhere.trace").exists()


def test_retention_keeps_what_is_within_its_limits(daemon):
    target = worker()
    files = leave_files(daemon, target, 5)
    assert [number_of(path) for path in files] == [1, 2, 3, 4, 5]
    os.utime(files[0], (time.time() - 7200,) * 2)
    daemon.start("web", "-p", target.pid, "--rotate=1h", "--retain=1h")
    daemon.ctl("stop", "web")
    wait_until(lambda: not files[0].exists(), "the old file to go")
    assert [number_of(path) for path in sorted(Path("web").iterdir())] == [2, 3, 4, 5, 6]

    room = int(3.5 * files[1].stat().st_size)
    daemon.start("web", "-p", target.pid, "--rotate=1h", f"--retain-size={room}B")
    daemon.quit()
    assert [number_of(path) for path in sorted(Path("web").iterdir())] == [5, 6, 7]


@pytest.mark.parametrize("output", [["-o", "small/web.trace"], ["-o", "small", "--rotate=300ms"]],
                         ids=["one-file", "rotated"])
def test_a_full_disk_costs_counted_loss_and_recording_goes_on(output):
    os.mkdir("small")
    target = tangled_worker()
    with Daemon(prefix=after_mounting("mount -t tmpfs -o size=8m none small")) as daemon:
        small = Path(f"/proc/{daemon.pid}/root{os.path.abspath('small')}")
        daemon.start("web", "-p", target.pid, "-F", 5000, "--memory=2M", *output)
        daemon.start("other", "-p", target.pid)
        with pytest.raises(OSError, match="No space left"):
            (small / "filler").write_bytes(bytes(8 << 20))

        def suffering():
            web = daemon.recording("web")
            return web["lost"] and web["output_error"] == "No space left on device"

        burn_until(target, suffering, "loss to the full disk")
        assert "No space left on device" in daemon.ctl("status").stdout
        assert daemon.recording("web")["state"] == "running"
        (small / "filler").unlink()
        daemon.ctl("flush", "web")
        assert daemon.recording("web")["output_error"] is None
        roomy = time.monotonic_ns()
        target.burn(200)
        final = daemon.request("stop", name="web")["recording"]
        traces = finished_traces(small, "*")
        assert sum(trace.info["lost"] for trace in traces) == final["lost"] > 0
        assert sum(trace.info["taken"] for trace in traces) == final["taken"]
        assert sum(sample[0] > roomy for sample in identities(*traces)) > 400
        traces[0].expect(TANGLE)
        assert daemon.stop("other").info["lost"] == 0


@pytest.mark.parametrize("by", ["the next daemon", "the next recording"])
def test_a_crash_is_recovered(daemon, by):
    target = worker()
    daemon.start("web", "-p", target.pid, "--rotate=1h")
    target.burn(150)
    daemon.ctl("flush", "web")
    daemon.kill()
    [part] = Path("web").iterdir()
    assert part.suffix == ".part" and not Trace(part).info["closed"]
    written = identities(Trace(part))
    with part.open("ab") as torn:
        torn.write(b"RSCK" + bytes(range(100)))
    foreign = [Path("web/web-20200101T000000Z-000001.trace.part"), Path("web/download.part")]
    for path in foreign:
        shutil.copy(part, path)
    content = part.read_bytes()

    with Daemon(path="ctl.sock" if by == "the next daemon" else "other.sock") as successor:
        if by == "the next recording":
            successor.start("web", "-p", target.pid, "--rotate=1h")
        wait_until(part.with_suffix("").exists, "the file to get its name")
    recovered, *later = finished_traces("web")
    recovered.expect_work()
    assert identities(recovered) == written and not part.exists()
    assert [number_of(trace.path) for trace in later] == [2] * (by == "the next recording")
    assert all(path.read_bytes() == content for path in foreign)


def test_a_file_that_a_live_daemon_is_writing_is_not_recovered(daemon):
    target = worker()
    daemon.start("web", "-p", target.pid, "--rotate=1h")
    target.burn(50)
    daemon.ctl("flush", "web")
    [part] = Path("web").iterdir()
    with Daemon(path="other.sock") as rival:
        rival.ctl("start", "web", "-p", target.pid, "--rotate=1h", status=None)
    assert part.exists()
    target.burn(100)
    daemon.ctl("stop", "web")
    Trace(part.with_suffix("")).check().expect_work()


def test_limits_that_delete_need_a_clear_unit(daemon):
    target = worker()
    [earlier] = leave_files(daemon, target, 1)
    make_older(3 * DAY, earlier)
    start = "-p", target.pid, "--rotate=1h", "-o", "web"
    for name, text, cause in [("retain", "7", "needs a unit"), ("retain", "1M", "or months"),
                              ("retain-size", "500", "needs a unit"),
                              ("keep", "5", "needs a unit")]:
        variable = f"RINGSIDE_{name.upper().replace('-', '_')}"
        refused = ringside("daemon", "--socket=other.sock", "--name=web", *start, status=2,
                           env={**os.environ, variable: text})
        assert re.match(f"ringside: {variable}: --{name} .*{cause}", refused.stderr)
        assert cause in daemon.ctl("start", "web", *start, f"--{name}={text}", status=2).stderr
        options = {"pids": [target.pid], "rotate": "1h", "output": os.path.abspath("web")}
        for value, words in (text, cause), (int(text.strip("M")), "at least"):
            reply = daemon.ask("start", name="web",
                               options={**options, name.replace("-", "_"): value})
            assert reply["code"] == "bad-request" and words in reply["message"]
    daemon.start("web", *start, "--retain=7d", "--retain-size=2Gi")
    daemon.ctl("stop", "web")
    assert earlier.exists()
    for retain, stays in ("2w", True), ("2d 12h", False):
        daemon.request("start", name="web", options={**options, "retain": retain})
        daemon.ctl("stop", "web")
        assert earlier.exists() == stays


def on_host(name, *prefix):
    return Daemon(path=f"{name}.sock", prefix=(
        *prefix, "unshare", "--uts", "sh", "-ec", f'hostname {name}; exec "$@"', "-"))


def test_a_new_pod_takes_over_the_files_of_the_old_one_once_that_has_ended():
    target = worker()
    with on_host("old") as old, on_host("new") as new:
        [expired] = leave_files(old, target, 1)
        old.start("web", "-p", target.pid, "--rotate=1h")
        target.burn(150)
        old.ctl("flush", "web")
        [part] = Path("web").glob("*.part")
        written = identities(Trace(part))
        with part.open("rb") as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        # So only the lock says that the old pod is alive.
        old.process.send_signal(signal.SIGSTOP)
        make_older(2 * DAY, expired)
        make_older(DAY / 2, part)
        new.start("web", "-p", target.pid, "--rotate=300ms", "--retain=1d")
        wait_for_files(new, 1)
        assert expired.exists() and part.exists()
        old.kill()
        wait_until(lambda: not expired.exists() and not part.exists(), "the takeover")
    assert identities(Trace(part.with_suffix("")).check()) == written


def test_two_hosts_in_one_folder_lose_nothing():
    target = worker()
    with on_host("one") as keeping, on_host("other") as deleting:
        keeping.start("web", "-p", target.pid, "--rotate=100ms")
        deleting.start("web", "-p", target.pid, "--rotate=100ms", "--retain-size=1K")
        target.burn(300)
        wait_for_files(deleting, 5)
        deleting.ctl("stop", "web")
        final = keeping.request("stop", name="web")["recording"]
    kept = [trace for trace in finished_traces("web", "*") if trace.records[0]["host"] == "one"]
    assert len(kept) == final["files"]
    assert sum(len(trace.samples) for trace in kept) == final["samples"]


def test_a_neighbour_that_restarts_keeps_its_files():
    target = worker()
    with on_host("one") as restarting, on_host("other") as deleting:
        restarting.start("web", "-p", target.pid, "--rotate=1h")
        deleting.start("web", "-p", target.pid, "--rotate=100ms", "--retain=1s")
        target.burn(100)
        restarting.ctl("flush", "web")
        [part] = Path("web").glob("*-000001.trace.part")
        restarting.kill()
        wait_until(part.with_suffix("").exists, "the recovery")
        wait_for_files(deleting, deleting.recording("web")["files"] + 4)
        assert part.with_suffix("").exists()


def test_where_locks_may_not_reach_another_hosts_file_must_long_be_still():
    """ramfs stands for a network file system, and a dead writer for one whose lock is not seen."""
    target = worker()
    os.mkdir("shared")
    with on_host("near", *after_mounting("mount -t ramfs none shared")) as near:
        shared = Path(f"/proc/{near.pid}/root{os.path.abspath('shared')}")
        far = on_host("far")
        far.start("web", "-p", target.pid, "--rotate=1h", "-o", shared)
        far.kill()
        [part] = shared.iterdir()
        for seconds, is_left in (120, True), (3600, False):
            make_older(seconds, part)
            near.start("web", "-p", target.pid, "--rotate=1h", "-o", "shared")
            near.ctl("stop", "web")
            assert part.exists() == is_left
        Trace(part.with_suffix("")).check()


def test_a_crash_before_the_first_record_leaves_nothing_for_good(daemon):
    target = worker()
    [whole] = leave_files(daemon, target, 1)
    data = whole.read_bytes()
    manifest_end = data.index(b"RSCK", data.index(b"RSCK") + 1)
    contents = b"", data[:manifest_end], b"not a trace", b""
    parts = [Path(f"web/web-20200101T000000Z-00000{i}.trace.part") for i in range(2, 6)]
    for part, content in zip(parts, contents):
        part.write_bytes(content)
        make_older(3600, part)
    with parts[-1].open("ab") as being_written:
        fcntl.flock(being_written, fcntl.LOCK_EX)
        daemon.start("web", "-p", target.pid, "--rotate=1h")
        daemon.ctl("stop", "web")
    assert [part.exists() for part in parts] == [False, False, True, True]


def test_a_limit_that_the_disk_cannot_hold_costs_the_oldest_files_and_not_the_new():
    os.mkdir("small")
    size = 16 * os.sysconf("SC_PAGE_SIZE")
    with Daemon(prefix=after_mounting(f"mount -t tmpfs -o size={size} none small")) as daemon:
        small = Path(f"/proc/{daemon.pid}/root{os.path.abspath('small')}")
        daemon.start("web", "-p", worker().pid, "-o", "small", "--rotate=100ms", "--retain-size=2G")
        wait_for_files(daemon, 20)
        assert daemon.log.read_text().count("the oldest files go early") == 1

        def room_taken():
            return sum(path.stat().st_blocks * 512 for path in small.glob("*.trace"))

        # Another program that takes all the room there is gets no more than half.
        daemon.ctl("stop", "web")
        while room_taken() > size / 2:
            min(small.glob("*.trace")).unlink()
        with pytest.raises(OSError, match="No space left"):
            (small / "filler").write_bytes(bytes(size))
        before = set(small.glob("*.trace"))
        start = daemon.spawn_ctl("start", "web", "-p", worker().pid, "-o", "small", "--rotate=1h",
                                 "--retain-size=2G")
        wait_until(lambda: daemon.status()["recordings"] and start.poll() is not None, "the stall")
        assert daemon.recording("web")["output_error"] and set(small.glob("*.trace")) == before
        (small / "filler").unlink()
