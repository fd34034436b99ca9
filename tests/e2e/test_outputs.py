"""Nothing that is being written, or is not ours, is replaced; and a name tells the truth."""
import os
import re
import stat
from pathlib import Path

import pytest

from harness import RINGSIDE, Worker, after_mounting, finish, program, ringside, run, spawn
from traces import TRACE, Trace


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def start(leaf, *options):
    """A recording of a command that runs until its input ends."""
    return Worker(RINGSIDE, "record", *options, program(output=leaf, leaf=leaf))


def end(worker):
    """Returns where it says that its result is."""
    worker.burn(100)
    return re.search(r"B to (\S+)\n", finish(worker.process).stderr)[1]


def test_runs_in_one_folder_each_keep_their_result():
    first, second = start("alpha"), start("omega")
    assert "ringside.3.trace" in ringside("record", "-q", "true").stderr
    assert end(second) == "ringside.2.trace"
    assert "ringside.4.trace" in ringside("record", "-q", "true").stderr
    assert end(first) == TRACE
    Trace().check().expect_work("alpha")
    Trace("ringside.2.trace").check().expect_work("omega")


@pytest.mark.parametrize("name", [TRACE, "out.folded"])
def test_a_chosen_name_in_use_is_refused_before_the_command_starts(name):
    first = start("alpha", "-o", name)
    second = ringside("record", "-o", name, "echo", "began", status=1)
    assert f"a recording is writing {name}" in second.stderr and second.stdout == ""
    assert end(first) == name
    assert sorted(os.listdir()) == ["alpha", name]
    assert "alpha" in (ringside("report").stdout if name == TRACE else Path(name).read_text())


@pytest.mark.parametrize("options, winners", [([], 4), (["-o", TRACE], 1)])
def test_runs_that_start_together(options, winners):
    ringside("record", "true")
    earlier = Path(TRACE).read_bytes()
    runs = [spawn(RINGSIDE, "record", "--memory=16M", *options, "sh", "-c", "echo $$; exec cat")
            for _ in range(4)]
    began = [(process, int(pid)) for process in runs if (pid := process.stdout.readline())]
    assert len(began) == winners
    for process, pid in began:
        path = re.search(r"B to (\S+)\n", finish(process).stderr)[1]
        assert Trace(path).check().of_type("exec")[0]["pid"] == pid
    assert Path(f"{TRACE}.old").read_bytes() == earlier and len(os.listdir()) == winners + 1


def writers(daemon, pid):
    """Each command that writes a trace, up to its -o."""
    ctl = ["ctl", "--socket", daemon.path]
    daemon.start("kept", "-p", pid, "--keep=1m")
    return [["record", "-p", pid, "-d", "10ms"], ["snapshot", "-p", pid], [*ctl, "save", "kept"],
            [*ctl, "stream", "kept", "-d", "10ms"], [*ctl, "start", "other", "-p", pid],
            ["daemon", "--socket=second", "-p", pid]]


def test_a_live_file_is_not_replaced(daemon):
    worker = Worker(program())
    daemon.start("web", "-p", worker.pid)
    ringside("record", "true")
    recorder = start("alpha", "-o", "recorded")
    for name in "web.trace", "recorded":
        for command in [*writers(daemon, worker.pid), ["export", "--format=html"]]:
            assert "is writing" in ringside(*command, "-o", name, status=1).stderr
        daemon.ctl("stop", "kept")
    worker.burn(100)
    daemon.stop("web").expect_work()
    Trace(end(recorder)).check().expect_work("alpha")
    assert not list(Path().glob("*.old"))


def test_a_file_behind_standard_output_is_safe():
    with open("out", "w") as out:
        recorder = spawn(RINGSIDE, "record", "-o", "-", "sh", "-c", "echo; exec cat", stdout=out)
    recorder.stderr.readline()
    assert "is writing" in ringside("record", "-o", "out", "true", status=1).stderr
    finish(recorder)
    Path("log").write_text("precious\n")
    with open("log", "a") as log:
        ringside("export", "--format=html", "-o", "/dev/stdout", "out", stdout=log)
    assert Path("log").read_text().startswith("precious\n<!DOCTYPE")


def test_a_file_that_is_no_trace_stays(daemon):
    worker = Worker(program())
    Path("notes").write_text("RINGSIDE is a profiler\n")
    for command in writers(daemon, worker.pid):
        assert "not a trace" in ringside(*command, "-o", "notes", status=1).stderr
    assert Path("notes").read_text() == "RINGSIDE is a profiler\n"
    assert not Path("notes.old").exists()


def test_links_disks_and_a_foreign_old_file_stay():
    ringside("record", "true")
    Path(f"{TRACE}.old").write_text("precious")
    os.symlink(TRACE, "link")
    # This major number is reserved for local use, so no device has it.
    os.mknod("disk", stat.S_IFBLK | 0o600, os.makedev(60, 0))
    before = contents()
    for name, cause in (TRACE, "is not a trace"), ("link", "symbolic link"), ("disk", "a disk"):
        result = ringside("record", "-o", name, "echo", "began", status=1)
        assert cause in result.stderr and result.stdout == ""
    assert contents() == before and Path("link").is_symlink()


def test_an_empty_file_is_taken_over():
    Path("out").touch()
    ringside("record", "-o", "out", "true")
    assert os.listdir() == ["out"] and Trace("out").check()


def test_a_kept_trace_survives_an_export_in_one_step():
    for _ in range(2):
        ringside("record", "-o", "out.html.trace", "true")
    before = contents()
    ringside("record", "-o", "out.html", "true")
    after = contents()
    assert after.pop("out.html").startswith(b"<!DOCTYPE") and after == before


@pytest.mark.parametrize("name", [TRACE, "out.html"])
def test_a_command_that_cannot_start_replaces_nothing(name):
    for _ in range(2):
        ringside("record", "-o", name, "true")
    Path("script").write_text("#!/no/such\n")
    Path("dos").write_bytes(b"#!/bin/sh\r\n")
    run("chmod", "+x", "script", "dos")
    # Only the exec itself finds this one out.
    program("-Wl,--dynamic-linker=/no/such")
    before = contents()
    for command, cause in ("script", "/no/such"), ("dos", "carriage return"), ("app", "app"):
        assert cause in ringside("record", "-o", name, f"./{command}", status=127).stderr
    assert contents() == before


def test_the_name_of_another_format_gets_no_trace(daemon):
    worker = Worker(program())
    commands = writers(daemon, worker.pid)
    names = ["out.svg", "out.json", "out.TXT", "out.png", "out.trace.gz", "out.csv"]
    for command, name in zip(commands, names, strict=True):
        result = ringside(*command, "-o", name, status=None)
        assert result.returncode and re.search(r"no \.\w+ format.*\.html, \.pb\.gz", result.stderr)
    assert not list(Path().glob("out*"))
    for command in commands[:4]:
        ringside(*command, "-o", "out.HTML")
        assert [path.read_text()[:9] for path in Path().glob("out*")] == ["<!DOCTYPE"]
        os.unlink("out.HTML")
    ringside("record", "-o", "db.example.v2", "true")
    Trace("db.example.v2").check()


def test_a_link_under_dev_is_no_device():
    Path("notes").write_text("precious")
    script = 'mount -t tmpfs none /dev/shm; ln -s "$PWD/notes" /dev/shm/link'
    run(*after_mounting(script), RINGSIDE, "record", "-o", "/dev/shm/link", "true", status=1)
    assert Path("notes").read_text() == "precious"


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"])
def test_other_names_for_standard_output(name):
    with open(TRACE, "wb") as output:
        result = ringside("record", "-o", name, "echo", "hello", stdout=output)
    assert result.stderr.startswith("hello\n")
    Trace().check()


def test_a_snapshot_is_refused_before_it_is_taken():
    Path("notes").write_text("precious")
    assert "not a trace" in ringside("snapshot", "-p", 2**31 - 1, "-o", "notes", status=1).stderr
