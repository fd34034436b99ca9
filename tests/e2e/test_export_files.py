"""Where an export goes: the name picks the format, and a failure leaves things as they were."""
import gzip
import os
import pty
import re
import resource
import signal
import stat
from pathlib import Path

import pytest

import export_cases as cases
from export_readers import Perfetto, Pprof
from harness import RINGSIDE, finish, program, ringside, run, spawn, state_of, wait_until
from traces import ENOUGH, TRACE, Trace

ENDINGS = {"html": ".html", "pprof": ".pb.gz", "perfetto": ".pftrace", "folded": ".folded",
           "perf-script": ".perf", "otlp": ".otlp"}
every_format = pytest.mark.parametrize("name", ENDINGS)
EARLIER = "app;main;precious 1\n"


@every_format
def test_the_name_picks_the_format_and_pipes_give_the_same(name):
    cases.server()
    ringside("export", "-o", f"out{ENDINGS[name]}")
    run("sh", "-c", f'cat {TRACE} | "$0" export --format={name} - | cat > piped', RINGSIDE)
    assert Path("piped").read_bytes() == Path(f"out{ENDINGS[name]}").read_bytes() != b""


def test_format_wins_over_the_name():
    cases.server()
    ringside("export", "--format=pprof", "-o", "out.html")
    assert gzip.decompress(Path("out.html").read_bytes())


@pytest.mark.parametrize("options", [[], ["-o", "out.svg"]])
def test_no_format(options):
    assert re.fullmatch(r"ringside: .*--format.*\.html, \.pb\.gz.*\n",
                        ringside("export", *options, status=2).stderr)
    assert not os.listdir()


def test_binary_is_kept_off_a_terminal():
    cases.server()
    ours, theirs = pty.openpty()
    with open(ours), open(theirs):
        assert "terminal" in ringside("export", "--format=pprof", stdout=theirs, status=2).stderr


@every_format
def test_an_empty_recording_says_why(name):
    cases.Made().finish(10)
    assert "raise -F" in ringside("export", f"--format={name}", "-o", "out").stderr
    if name == "pprof":
        assert Pprof("out").total("samples") == 0
    elif name == "perfetto":
        assert Perfetto("out").samples == []


@every_format
def test_a_failed_write_keeps_the_earlier_file(name):
    cases.server()
    Path("earlier").write_text(EARLIER)
    for path in "earlier", "new":
        result = ringside("export", f"--format={name}", "-o", path, status=1, preexec_fn=lambda:
                          resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
        assert result.stderr == f"ringside: cannot write {path}: File too large\n"
    assert sorted(os.listdir()) == ["earlier", TRACE]
    assert Path("earlier").read_text() == EARLIER


@every_format
def test_a_missing_measure_writes_nothing(name):
    cases.hostile()
    for path in "out", "-":
        result = ringside("export", f"--format={name}", "--measure=wall", "-o", path, status=1)
        assert "--off-cpu" in result.stderr and result.stdout == ""
    assert os.listdir() == [TRACE]


def has_written(process):
    if state_of(process.pid) != "S":
        return False
    files = [path.stat() for path in Path(f"/proc/{process.pid}/fd").iterdir()]
    return any(stat.S_ISREG(file.st_mode) and file.st_size and not file.st_nlink for file in files)


def test_a_kill_leaves_nothing():
    cases.server()
    Path("out.perf").write_text(EARLIER)
    process = spawn(RINGSIDE, "export", "-o", "out.perf", "-")
    # All but the end, for which it then waits.
    os.write(process.stdin.fileno(), Path(TRACE).read_bytes()[:-30])
    wait_until(lambda: has_written(process), "part of the export")
    process.kill()
    finish(process, -signal.SIGKILL)
    assert sorted(os.listdir()) == ["out.perf", TRACE]
    assert Path("out.perf").read_text() == EARLIER


@every_format
def test_an_earlier_export_is_replaced(name):
    cases.server()
    ringside("export", f"--format={name}", "-o", "out")
    cases.hostile()
    ringside("export", f"--format={name}", "-o", "out")
    cases.Made().finish(10)
    ringside("export", f"--format={name}", "-o", "out")
    ringside("export", "--format=html", "-o", "out")


def test_an_earlier_comparison_is_replaced():
    cases.server()
    for command in ["export"], ["diff", TRACE, TRACE], ["export"]:
        ringside(*command, "-o", "out.html")


def test_no_other_file_is_replaced():
    cases.server()
    trace = Path(TRACE).read_bytes()
    run("sh", "-c", f"gzip -n <{TRACE} >zipped")
    for contents in (trace, Path("zipped").read_bytes(), Path("/bin/true").read_bytes(),
                     b"<!DOCTYPE html>\n<title>Home</title>\n", b"\nnotes\n", b"apples 3\n",
                     b"int a; // 1\nint b;\n"):
        Path("out.html").write_bytes(contents)
        for command in ["export"], ["diff", TRACE, TRACE], ["record", "-p", os.getpid(), "-d", 60]:
            result = ringside(*command, "-o", "out.html", status=None)
            assert result.returncode and "out.html exists and is" in result.stderr
        assert Path("out.html").read_bytes() == contents
    assert sorted(os.listdir()) == ["out.html", TRACE, "zipped"]


def test_a_file_that_appears_during_an_export_is_kept():
    cases.server()
    trace = Path(TRACE).read_bytes()
    process = spawn(RINGSIDE, "export", "-o", "out.perf", "-")
    os.write(process.stdin.fileno(), trace[:-30])
    wait_until(lambda: has_written(process), "part of the export")
    Path("out.perf").write_text("precious")
    os.write(process.stdin.fileno(), trace[-30:])
    assert "out.perf exists" in finish(process, 1).stderr
    assert sorted(os.listdir()) == ["out.perf", TRACE]
    assert Path("out.perf").read_text() == "precious"


def test_a_replaced_file_keeps_its_mode_owner_and_links_to_it():
    cases.server()
    Path("real").touch(0o640)
    os.chown("real", 1234, 1234)
    os.symlink("real", "link.folded")
    ringside("export", "-o", "link.folded")
    status = os.stat("real")
    assert (stat.S_IMODE(status.st_mode), status.st_uid) == (0o640, 1234)
    assert Path("link.folded").is_symlink() and "server;main;parse 150" in Path("real").read_text()


def record_app(*options, ending="", **more):
    return ringside("record", *options, "sh", "-c", f"{program()} 200{ending}", **more)


@pytest.mark.parametrize("path", ["profile.html", "profile.pb.gz", "profile.folded"])
def test_record_in_one_step(path):
    result = record_app("-o", path, ending="; exit 3", status=3,
                        env={**os.environ, "SUDO_UID": "1234", "SUDO_GID": "1234"})
    samples = int(re.fullmatch(rf"ringside: (\d+) samples.*B to {path}\n", result.stderr)[1])
    assert sorted(os.listdir()) == ["app", path] and os.stat(path).st_uid == 1234
    assert samples > ENOUGH
    if path.endswith(".gz"):
        assert Pprof(path).total("samples") == samples
    elif path.endswith(".folded"):
        assert sum(map(int, re.findall(r" (\d+)$", Path(path).read_text(), re.M))) == samples
    else:
        assert re.fullmatch(r"<!DOCTYPE html>.*</html>\n", Path(path).read_text(), re.S)


def test_record_in_one_step_keeps_the_waits():
    ringside("record", "--off-cpu", "-o", "profile.folded", "sleep", "0.1")
    waits = re.findall(r"nanosleep.* (\d+)$", Path("profile.folded").read_text(), re.M)
    assert sum(map(int, waits)) > 90_000


def test_record_in_one_step_ends_with_ctrl_c():
    process = spawn(RINGSIDE, "record", "-o", "profile.html", "sh", "-c", "echo; exec sleep 90")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    finish(process, -signal.SIGINT)
    assert os.listdir() == ["profile.html"]


def test_record_keeps_the_trace_if_the_export_fails():
    result = record_app("-o", "profile.html", ending="; mkdir profile.html", status=1)
    assert re.search("cannot write profile.html.*\n.*kept as profile.html.trace", result.stderr)
    Trace("profile.html.trace").check().expect_work()
