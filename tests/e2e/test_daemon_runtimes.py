"""Every trace of a daemon has a runtime's names, whenever it begins."""
import os

import pytest

from daemons import Daemon, finished_traces
from harness import wait_until
from languages.dotnet import dotnet
from languages.jvm import java
from languages.node import node
from languages.python import python
from runtimes import Service, busiest_thread, expect_share, stacks_of
from test_hung_file_systems import workers_of

slow = pytest.mark.runtimes


@slow
@pytest.mark.parametrize("start", [python, node, java, dotnet])
def test_rotated_files_a_late_stream_and_a_save_after_the_end(start):
    language = start()
    service = Service(language, "work", 600000)
    print(file=service.process.stdin, flush=True)
    with Daemon() as daemon:
        daemon.start("web", "-p", service.pid, "-o", "files", "--rotate=500ms", "--keep=1m")
        wait_until(lambda: len(os.listdir("files")) > 2, "two files")
        stream = daemon.stream("web", "-d", "500ms").finish()
        snapshot = daemon.ctl("snapshot", "-p", service.pid).stdout
        service.process.kill()
        daemon.wait_for("web", lambda recording: recording["state"] == "ended", "the end")
        saved = daemon.save("web")
        daemon.ctl("stop", "web")
    assert "outer" in snapshot.lower()
    for trace in finished_traces("files")[1], stream, saved:
        expect_share(busiest_thread(trace), f"{language.outer};{language.work}", 0.8, 20)


@slow
@pytest.mark.parametrize("start", [python, node, java, dotnet])
def test_processes_come_and_go_and_leave_nothing(start):
    def count(pid, folder):
        return len(os.listdir(f"/proc/{pid}/{folder}"))

    def is_let_go():
        """The pool stays: a descriptor, a thread and its process."""
        return (count(daemon.pid, "fd") <= descriptors + 1 and
                count(daemon.pid, "task") <= threads + 1 and
                count(workers_of(daemon.pid), "task") <= 3)

    with Daemon() as daemon:
        descriptors, threads = count(daemon.pid, "fd"), count(daemon.pid, "task")
        for _ in range(3):
            service = Service(start(), "work", 200)
            daemon.start("web", "-p", service.pid)
            service.go().process.communicate("\n")
            assert "_[j]" in "".join(stacks_of(daemon.stop("web").samples))
        wait_until(is_let_go, "all to be let go")


@slow
def test_no_runtimes_is_for_the_whole_daemon():
    service = Service(python(), "work", 200)
    with Daemon(env={**os.environ, "RINGSIDE_NO_RUNTIMES": "1"}) as daemon:
        assert "ringside daemon" in daemon.ctl("start", "web", "-p", service.pid, "--no-runtimes",
                                               status=2).stderr
        daemon.start("web", "-p", service.pid)
        service.go()
        seen = stacks_of(daemon.stop("web").samples) + [daemon.ctl("snapshot", "-p",
                                                                   service.pid).stdout]
    assert len(seen) > 100 and "_[j]" not in "".join(seen)
