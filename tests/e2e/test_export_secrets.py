"""Exports are made to be passed on, so they have no arguments unless they are asked to."""
import base64
import gzip
import re
from pathlib import Path

import pytest

from export_readers import Perfetto
from harness import RINGSIDE, Worker, program, ringside
from services import Server, Store
from traces import TRACE, Recorder, record
from written import Written, folded

SECRET = "s3cr3t"
ENDINGS = ["html", "pb.gz", "otlp", "pftrace", "folded", "perf"]
# Perl gives its main thread the start of the title too.
TITLED = f"$0 = 'db {SECRET} --more'; 1 while (times)[0] < 0.1"


def contents(path):
    data = Path(path).read_bytes()
    if path.endswith(".html"):
        data = base64.b64decode(re.search(rb"<script id=data [^>]*>([^<]*)", data)[1])
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def leaks(*options):
    """The files that have the secret."""
    ringside("diff", TRACE, TRACE, "-o", "diff.html", *options)
    for ending in ENDINGS:
        ringside("export", "-o", f"out.{ending}", *options)
    paths = ["diff.html", *(f"out.{ending}" for ending in ENDINGS)]
    return {path for path in paths if SECRET.encode() in contents(path)}


def title(path="out.html"):
    return re.search(rb'"target":"([^"]*)"', contents(path))[1].decode()


@pytest.mark.parametrize("command, shown", [
    (["./app", 100, f"--password={SECRET}"], "./app"),
    (["sh", "-c", f"./app 100 {SECRET}; true"], "sh"),
    (["env", f"PASSWORD={SECRET}", "./app", 100], "env"),
    (["env", f"URL=//{SECRET}/env", "./app", 100], "env"),
    (["./my tools/my app", 100, SECRET], "my app"),
    (["cgroup", 100, SECRET], "cgroup"),
    (["perl", "-e", TITLED], "perl"),
    (["perl", "-e", TITLED.replace("db ", "-p")], "perl"),
    (["perl", "-e", TITLED.replace(f"db {SECRET}", f"me:{SECRET}@db")], "perl")])
def test_a_command(command, shown, monkeypatch):
    Path("my tools").mkdir()
    app = Path(program()).resolve()
    for link in "my tools/my app", "cgroup":
        Path(link).symlink_to(app)
    monkeypatch.setenv("PATH", str(app.parent), prepend=":")
    record("--", *command)
    assert leaks() == set()
    assert title() == title("diff.html") == shown
    assert leaks("--arguments") >= {"diff.html", "out.html", "out.pb.gz"}
    for reader in "info", "report":
        assert SECRET in ringside(reader).stdout


def test_recording_straight_to_a_page():
    ringside("record", "-o", "out.html", program(), 50, SECRET)
    assert title() == "./app" and SECRET.encode() not in contents("out.html")
    ringside("record", "--arguments", "-o", "out.html", program(), 50, SECRET)
    assert SECRET in title()


def test_a_process_that_was_running():
    """As after setproctitle, its first argument is a whole command line."""
    worker = Worker("bash", "-c", f'exec -a "app --password={SECRET}" {program()}')
    recorder = Recorder("-p", worker.pid)
    worker.burn(100)
    recorder.stop()
    assert leaks() == set() and title() == f"process {worker.pid}"
    assert leaks("--arguments") == {"out.html", "out.pftrace"}
    assert SECRET in ringside("report", "--by=process").stdout


def test_titles_are_cut_and_other_names_are_not():
    trace = Written()
    trace.event("exec", pid=20, name="my app")
    trace.event("process", pid=30, command=f"job {SECRET} and more")
    for pid, tid, name in [(10, 10, f"db {SECRET}"), (10, 11, f"db {SECRET} old"),
                           (10, 12, "GC Thread#0"), (20, 20, "my app"), (20, 21, "my worker"),
                           (20, 22, f"set --{SECRET}"), (30, 31, f"job {SECRET}")]:
        trace.thread(pid, tid, name).sample("main", tid=tid)
    trace.thread(10, 10, f"db {SECRET}").sample("main").save()
    assert leaks() == set()
    assert folded() == {"db;main": 3, "GC Thread#0;main": 1, "my app;main": 1,
                        "my worker;main": 1, "set;main": 1, "job;main": 1}
    assert folded(f"--thread=db {SECRET}") == {"db;main": 2}
    assert leaks("--arguments") == {f"out.{ending}" for ending in ENDINGS}


@pytest.mark.parametrize("target, shown", [
    (f"/opt/my tools/app {SECRET}", "app"), (f"/bin/other {SECRET}", "/bin/other"),
    (f"process {SECRET}", "process"), ("process 10,11", None), ("cgroup /web.slice", None),
    ("all processes", None)])
def test_a_later_trace_of_a_daemon(target, shown):
    """It has no exec to name the program, and its settings repeat the target."""
    Written(target=target, recording="web").sample("main").change(target=target).save()
    assert leaks() == set() and title() == (shown or target)
    [[mark]] = Perfetto("out.pftrace").instants.values()
    assert mark.name.endswith(f", of {shown or target}")


def test_a_daemon_that_is_asked_for_arguments():
    with Store() as store, Server("--push", store.url, "--push-every=1s", "--arguments") as server:
        worker = Worker(RINGSIDE, "ctl", "--socket", server.path, "start", "main", "--keep=1m",
                        "--", "env", f"PASSWORD={SECRET}", program())
        server.wait_for_streams(1)
        worker.burn(200)
        store.wait_for(1)
        Path("out.html").write_bytes(server.fetch("/flamegraph?last=60"))
    assert SECRET in title() and SECRET.encode() in gzip.decompress(store.pushes[0].body)


@pytest.mark.parametrize("kind", ["pyroscope", "otlp"])
def test_what_a_daemon_sends_and_serves(kind):
    with Store() as store, Server("--push", store.url, "--push-format", kind,
                                  "--push-every=1s") as server:
        worker = Worker(RINGSIDE, "ctl", "--socket", server.path, "start", "main", "--keep=1m",
                        "--", "env", f"PASSWORD={SECRET}", program())
        server.wait_for_streams(1)
        worker.burn(200)
        store.wait_for(1)
        for path, route in [("out.html", "/flamegraph"), ("out.pb.gz", "/debug/pprof/profile"),
                            ("metrics", "/metrics"), ("ready", "/readyz")]:
            Path(path).write_bytes(server.fetch(route + "?last=60" * ("." in path)))
            assert SECRET.encode() not in contents(path)
    assert title() == "env"
    assert not any(SECRET.encode() in gzip.decompress(push.body) for push in store.pushes)
