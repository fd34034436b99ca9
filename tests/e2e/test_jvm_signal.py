"""Asking a JVM for names never ends its process, adds to its output or costs it a file."""
import contextlib
import os
import resource
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from harness import RINGSIDE, STRACE, finish, ringside, run, spawn, wait_until
from languages.jvm import JAVA_FLAGS, JAVA_KEEP_FRAMES, java
from runtimes import NOBODY, SOURCES, Service, command_of
from test_targets import find_hierarchy
from traces import record

slow = pytest.mark.runtimes
NAMED = "Chain.nap"


def napping(language=None):
    return Service(language or java(), "nap", confined=True).go("napping")


def snapshot(pid):
    return ringside("snapshot", "-p", pid)


def files():
    return sorted(name for name in os.listdir("tmp") if "hsperfdata" not in name)


def expect_names_and_no_output(service):
    assert NAMED in snapshot(service.pid).stdout
    assert files() == [".java_pid1"]
    os.kill(service.pid, signal.SIGTERM)
    assert service.process.communicate()[0] == ""


def expect_refusal(service, reason):
    before = files()
    taken = snapshot(service.pid)
    assert reason in taken.stderr and NAMED not in taken.stdout and files() == before


def host(*arguments):
    language = java()
    library = Path(shutil.which("javac")).resolve().parents[1] / "lib/server/libjvm.so"
    command = command_of(replace(language, command=["/usr/bin/python3", "host.py"]), library,
                         *arguments, *JAVA_FLAGS, *JAVA_KEEP_FRAMES)
    shutil.copy(SOURCES / "host.py", "app")
    process = spawn(*command)
    assert process.stdout.readline() == "napping\n"
    return process


def expect_clean_end(process):
    assert process.communicate("\n") == ("", "") and process.returncode == 0


@pytest.mark.parametrize("without", ["", "loop"])
def test_program_with_its_own_handler_gets_no_signal(without):
    process = host("handler")
    variables = {**os.environ, "RINGSIDE_WITHOUT": without}
    for command in ["snapshot"], ["record", "--off-cpu", "-d", "0.2"]:
        assert "taken over SIGQUIT" in ringside(*command, "-p", process.pid, env=variables).stderr
    assert files() == []
    expect_clean_end(process)


@pytest.mark.parametrize("arguments", [
    ["sigwait"], pytest.param(["handler", "-XX:+StartAttachListener"], marks=slow)])
def test_embedded_jvm_has_names_and_its_program_no_signal(arguments):
    process = host(*arguments)
    assert NAMED in snapshot(process.pid).stdout
    expect_clean_end(process)


@contextlib.contextmanager
def below_cgroup(service, hierarchy, folder):
    """Yields the parent of the service's cgroup."""
    top = hierarchy / folder.name
    (top / "inner").mkdir(parents=True)
    try:
        (top / "inner/cgroup.procs").write_text(str(service.pid))
        yield top
    finally:
        with contextlib.suppress(ProcessLookupError):
            (hierarchy / "cgroup.procs").write_text(str(service.pid))
        (top / "inner").rmdir()
        top.rmdir()


V1_FREEZER = Path("/sys/fs/cgroup/freezer")
FREEZERS = {"v2": ("cgroup.freeze", "1", "cgroup.events", "frozen 1"),
            "v1": ("freezer.state", "FROZEN", "freezer.state", "FROZEN")}


@pytest.mark.parametrize("kind", ["v2", *(["v1"] if V1_FREEZER.exists() else [])])
def test_frozen_jvm_is_left_alone(kind, folder):
    service = napping()
    control, order, report, done = FREEZERS[kind]
    with below_cgroup(service, V1_FREEZER if kind == "v1" else find_hierarchy(kind), folder) as top:
        (top / control).write_text(order)
        wait_until(lambda: done in (top / report).read_text(), "the freeze")
        expect_refusal(service, "stopped or frozen")
    expect_names_and_no_output(service)


def test_jvm_that_is_slow_to_look_still_finds_the_file():
    """Its collector logs to a full pipe, and all Java threads wait for that."""
    language = java(flags=[*JAVA_FLAGS, "-XX:+UseSerialGC", "-Xlog:gc+cpu:stderr"])
    service = Service(language, "collect", confined=True)
    with open(f"/proc/{service.pid}/fd/2", "wb", buffering=0) as pipe:
        os.set_blocking(pipe.fileno(), False)
        filled = sum(iter(lambda: pipe.write(bytes(4096)), None))
    print(file=service.process.stdin, flush=True)
    [collector] = [path.with_name("syscall") for path in Path(f"/proc/{service.pid}/task").glob(
        "*/comm") if path.read_text() == "VM Thread\n"]
    wait_until(lambda: collector.read_text().split()[1:2] == ["0x2"], "a write to the pipe")
    snapshot(service.pid)
    service.process.stderr.read(filled)
    service.expect("napping")
    expect_names_and_no_output(service)


def test_jvm_at_its_limit_of_threads_is_not_made_to_start_one():
    service = napping()
    set_limit = [*NOBODY, "prlimit", "--pid", service.pid]
    run(*set_limit, "--nproc=1:")
    expect_refusal(service, "limit")
    run(*set_limit, f"--nproc={resource.getrlimit(resource.RLIMIT_NPROC)[0]}:")
    expect_names_and_no_output(service)


@slow
def test_jvm_at_its_cgroups_limit_is_not_made_to_start_a_thread(folder):
    service = napping()
    v1 = Path("/sys/fs/cgroup/pids")
    with below_cgroup(service, v1 if v1.exists() else find_hierarchy("v2"), folder) as top:
        (top / "pids.max").write_text((top / "pids.current").read_text())
        expect_refusal(service, "limit")
    expect_names_and_no_output(service)


@slow
def test_traced_jvm_is_left_alone():
    service = napping()
    tracer = spawn(*STRACE, "-f", "-e", "trace=none", "-p", service.pid)
    assert "attached" in tracer.stderr.readline()
    assert "being traced" in ringside("record", "--off-cpu", "-d", 3, "-p", service.pid).stderr
    tracer.terminate()
    assert "SIGQUIT" not in tracer.communicate()[1]
    expect_names_and_no_output(service)


@slow
@pytest.mark.parametrize("path, reason", [("app/.attach_pid1", "another tool's"),
                                          ("tmp/.attach_pid1", "another tool's"),
                                          ("tmp/perf-1.map", "not its own")])
def test_file_of_another_user_in_the_way(path, reason):
    service = napping()
    Path(path).touch()
    os.chown(path, 1234, 1234)
    expect_refusal(service, reason)
    os.remove(path)
    expect_names_and_no_output(service)


def test_recorders_at_once_keep_an_earlier_map():
    service = napping()
    earlier = Path("tmp/perf-1.map")
    earlier.write_text("7000000 8 from another tool\n")
    os.chown(earlier, 65534, 65534)
    for each in [spawn(RINGSIDE, "snapshot", "-p", service.pid) for _ in range(3)]:
        assert NAMED in finish(each).stdout
    assert earlier.read_text() == "7000000 8 from another tool\n"
    earlier.unlink()
    expect_names_and_no_output(service)


@slow
@pytest.mark.parametrize("package", [None, "jdk"])
def test_jvm_whose_socket_was_cleaned_away_opens_another(package):
    service = napping(java(package))
    snapshot(service.pid)
    os.remove("tmp/.java_pid1")
    expect_names_and_no_output(service)


@slow
@pytest.mark.parametrize("flags", [[], ["-XX:+StartAttachListener"], ["-Xrs"]])
def test_jvm_that_starts_and_ends_prints_only_its_own(flags):
    for ms in 0, 50, 200:
        with open("output", "w") as output:
            record("--", *command_of(java(flags=[*JAVA_FLAGS, *flags]), "work", ms), stdout=output,
                   stdin=subprocess.DEVNULL)
        assert Path("output").read_text() == "ready\ndone\n"
