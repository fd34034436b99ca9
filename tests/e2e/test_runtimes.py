"""What holds for every runtime. Debian's run by default, and conda-forge's in `runtimes`."""
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from export_readers import Otlp
from harness import ringside, state_of, wait_until
from runtimes import (NOBODY, Service, busiest_thread, command_of, dotnet, expect_share, go, java,
                      node, python, stacks_of)
from traces import Recorder, record

STRIPPED = "-ldflags=-s -w"
slow = pytest.mark.runtimes
DEBIAN = {"go": partial(go, None, STRIPPED), "python": python, "node": node, "java": java}
OTHERS = {
    "conda-go": partial(go, "go", STRIPPED), "conda-node": partial(node, "node"),
    "conda-java": partial(java, "jdk"),
    **{name: partial(python, name) for name in ["python-3.12", "python-3.13", "python-3.14"]},
    **{name: partial(dotnet, name) for name in ["dotnet-8", "dotnet-9", "dotnet-10"]},
}
FRAME_TYPES = {"./chain": "go", "python": "cpython", "node": "v8js", "java": "jvm",
               "dotnet": "dotnet"}


@pytest.fixture(params=[*DEBIAN, *(pytest.param(name, marks=slow) for name in OTHERS)])
def language(request):
    return {**DEBIAN, **OTHERS}[request.param]()


def work_of(language, trace):
    """A goroutine moves from thread to thread, and the other threads only keep watch."""
    if "chain" not in language.command[0]:
        return busiest_thread(trace)
    return [stack for stack in stacks_of(trace.samples) if not stack.startswith("runtime.m")]


@pytest.mark.parametrize("confined", [True, pytest.param(False, marks=slow)])
def test_chain_of_a_running_service(language, confined):
    service = Service(language, "work", 1200, confined=confined)
    trace = service.record()
    expect_share(work_of(language, trace), f"{language.outer};{language.work}")
    assert service.warnings == ""
    assert ringside("doctor", "-p", service.pid).stdout.count("\nlimited  process") == 0

    ringside("export", "-o", "out.otlp", trace.path)
    types = Otlp("out.otlp").frame_types
    [kind] = [kind for word, kind in FRAME_TYPES.items() if word in language.command[0]]
    assert {types[name] for name in types if re.search(r"\bcrunch\b", name, re.I)} == {kind}
    assert types.get("__libc_start_main", "native") == "native"


@slow
@pytest.mark.parametrize("unwind", ["auto", "user"])
def test_chain_of_a_command_that_ends(language, unwind):
    trace = record(f"--unwind={unwind}", "--", *command_of(language, "work", 1500),
                   stdin=subprocess.DEVNULL)
    stacks = [stack for stack in work_of(language, trace)
              if re.search(r"crunch|(\[anon\]|doublemapper)[^;]*$", stack, re.I)]
    expect_share(stacks, f"{language.outer};{language.work}", at_least=1000)


def test_waits_and_snapshot(language):
    service = Service(language, "nap", 1000, confined=True).go("napping")
    napping = re.compile(f"{language.outer};{language.nap}(;|$)")
    threads = json.loads(ringside("snapshot", "--json", "-p", service.pid).stdout)["threads"]
    [tid] = [thread["tid"]
             for thread in threads if napping.match(stacks_of([thread])[0])] or [threads]
    assert isinstance(tid, int), stacks_of(threads)

    trace = record("--off-cpu", "-p", service.pid, "-d", "0.5")
    waits = [wait for wait in trace.of_type("wait") if wait["tid"] == tid and wait["blocked"] > 1e7]
    # The wait that began before the recording has no stack if it ends while that is being copied.
    if stacks_of(waits[:1]) == ["[incomplete: not captured]"]:
        del waits[0]
    expect_share(stacks_of(waits), napping.pattern.removesuffix("(;|$)"), at_least=2)


@pytest.mark.parametrize(
    "start", [python, *(pytest.param(each, marks=slow) for each in (java, node, dotnet))])
def test_no_runtimes(start):
    service = Service(start(), "work", 300)
    before = set(os.listdir("tmp"))
    threads = len(os.listdir(f"/proc/{service.pid}/task"))
    trace = service.record("--no-runtimes")
    snapshot = ringside("snapshot", "--no-runtimes", "-p", service.pid).stdout
    assert len(trace.samples) > 100 and "_[j]" not in "".join(stacks_of(trace.samples)) + snapshot
    assert set(os.listdir("tmp")) == before and service.warnings == ""
    assert len(os.listdir(f"/proc/{service.pid}/task")) <= threads


@pytest.mark.parametrize("start, remedy", [
    (partial(node, flags=()), "--perf-basic-prof-only-functions --interpreted-frames-native-stack"),
    (partial(java, flags=[]), "with -XX:+PreserveFramePointer"),
    pytest.param(partial(node, flags=("--perf-basic-prof",)),
                 "with --interpreted-frames-native-stack", marks=slow),
    pytest.param(partial(java, flags=["-XX:+PreserveFramePointer", "-XX:+DisableAttachMechanism"]),
                 "without -XX:+DisableAttachMechanism", marks=slow),
    pytest.param(partial(dotnet, DOTNET_EnableDiagnostics="0"), "DOTNET_EnableDiagnostics=0",
                 marks=slow),
])
def test_missing_flag_is_named(start, remedy):
    service = Service(start(), "work", 700 if "DOTNET" in remedy else 300)
    service.record()
    [warning] = service.warnings.splitlines()
    assert warning.startswith(f"ringside: warning: process {service.pid}: ") and remedy in warning
    report = ringside("doctor", "-p", service.pid).stdout
    assert re.search(rf"^limited +process {service.pid}, .*{re.escape(remedy)}", report, re.M)
    # A JVM that gets a signal which it does not expect prints its threads.
    assert service.process.communicate("\n")[0] == "" and service.process.returncode == 0


@slow
def test_jvm_without_frame_pointers_invents_no_caller():
    trace = Service(java(flags=[]), "work", 500).record()
    expect_share(busiest_thread(trace), r"\[incomplete: no unwind data\];void Chain\.crunch[^;]*")


@slow
@pytest.mark.parametrize("flags", [[], ["-Xrs"]])
def test_jvm_is_left_as_it_was(flags):
    language = java(flags=["-XX:+PreserveFramePointer", *flags])
    service = Service(language, "work", 500, confined=True)
    expect_share(busiest_thread(service.record()), f"{language.outer};{language.work}")
    assert not [*Path("tmp").glob(".attach*"), *Path("tmp").glob("perf-*")]
    assert service.process.communicate("\n")[0] == "" and service.process.returncode == 0


@slow
def test_jvm_gets_no_file_where_it_cannot_write():
    service = Service(java(), "work", 500, confined=True)
    os.chmod("tmp", 0o755)
    service.record()
    assert not list(Path("tmp").glob(".attach*"))
    assert "a /tmp that it can write to" in service.warnings
    assert service.process.communicate("\n")[0] == "" and service.process.returncode == 0


@slow
def test_jvm_that_would_refuse_is_not_signalled():
    language = java()
    inside = replace(language, command=["unshare", "--map-root-user", *language.command])
    if subprocess.run([*NOBODY, "unshare", "--map-root-user", "true"]).returncode:
        pytest.skip("users may not make user namespaces here")
    service = Service(inside, "work", 500, confined=True)
    service.record()
    [warning] = service.warnings.splitlines()
    assert "its own user namespace" in warning
    assert not [*Path("tmp").glob(".attach*"), *Path("tmp").glob(".java_pid*")]
    assert service.process.communicate("\n")[0] == "" and service.process.returncode == 0


@slow
@pytest.mark.parametrize("ending", ["cancel", "timeout"])
def test_jvm_whose_socket_never_opens_is_left_no_file(ending):
    service = Service(java(), "nap", 1000, confined=True).go("napping")
    # It binds this name first, and cannot delete a folder.
    os.mkdir("tmp/.java_pid1.tmp")
    trigger = Path("tmp/.attach_pid1")
    recorder = Recorder("--off-cpu", "-p", service.pid)
    wait_until(trigger.exists, "the file")
    if ending == "timeout":
        wait_until(lambda: not trigger.exists(), "its deletion")
    recorder.stop()
    assert not trigger.exists()


@slow
def test_child_that_runs_another_program_lacks_no_flag():
    """From fork to exec, it has its parent's frames."""
    language = node()
    (language.files / "parent.js").write_text(
        "for (let i = 0; i < 8; i++) require('child_process').spawn('sleep', ['1']);")
    parent = replace(language, command=[*language.command[:-1], "parent.js"])
    assert "warning: process" not in ringside("record", "-q", "-F", 5000, "--",
                                              *command_of(parent)).stderr


@slow
def test_socket_of_another_process_is_told_nothing():
    service = Service(java(), "work", 300, confined=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("tmp/.java_pid1")
        listener.listen()
        trace = service.record()
        assert listener.accept()[0].recv(100) == b""
    assert "asking it failed" in service.warnings
    assert "_[j]" not in "".join(stacks_of(trace.samples))
    assert service.process.communicate("\n")[0] == "" and service.process.returncode == 0


@slow
@pytest.mark.parametrize("start", [java, dotnet])
@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
def test_runtime_that_stalls_or_dies_costs_only_its_own_names(start, fate):
    """Its first wait is what makes the recorder ask, and it never answers."""
    stalled = Service(start(), "nap", 1000).go("napping")
    os.kill(stalled.pid, signal.SIGSTOP)
    wait_until(lambda: state_of(stalled.pid) == "T", "the stop")
    language = node()
    healthy = Service(language, "work", 1000)
    recorder = Recorder("--off-cpu", "-p", f"{stalled.pid},{healthy.pid}")
    os.kill(stalled.pid, fate)
    healthy.go()
    trace = recorder.stop()
    assert trace.info["lost"] == 0
    expect_share(busiest_thread(trace), f"{language.outer};{language.work}")
    if fate == signal.SIGSTOP:
        os.kill(stalled.pid, signal.SIGCONT)
        assert "Nap" in ringside("snapshot", "-p", stalled.pid).stdout.title()


@slow
@pytest.mark.parametrize("package", ["dotnet-8", "dotnet-9", "dotnet-10"])
def test_dotnet_precompiled_methods(package):
    language = dotnet(package, DOTNET_TieredCompilation="0")
    trace = Service(language, "sort", 1000).record()
    expect_share(busiest_thread(trace),
                 rf"{language.outer};Chain\.Sort_\[j\](;System\.[^;]*Sort[^;]*_\[j\])+"
                 r"(;System\.[^;]*_\[j\])*;Chain\.Compare_\[j\];Chain\.Crunch_\[j\]")
    modules = {module["id"]: module["path"] for module in trace.of_type("module")}
    assert any(frame["kind"] == 4 and modules[frame["module"]].endswith("CoreLib.dll")
               for frame in trace.of_type("frame"))


@slow
@pytest.mark.parametrize("package, confined",
                         [("dotnet-8", True), ("dotnet-9", False), ("dotnet-10", True)])
def test_dotnet_await_chain(package, confined):
    service = Service(dotnet(package, "Awaits"), "serve", 2500, confined=confined)
    trace = service.record("--async")
    expect_share(stacks_of(trace.within("Awaits.Crunch_[j]")),
                 r"Serve_\[a\];Handle_\[a\];Load_\[a\];Query_\[a\];"
                 r".*<Query>\w+\.MoveNext_\[j\];Awaits\.Crunch_\[j\]",
                 at_least=1000)
    waits = [span for span in trace.of_type("task_span") if span["waited"] > 3e6]
    assert len(waits) > 5 and {span["kind"] for span in waits} == {"Serve"}
    assert ["Serve_[a]", "Handle_[a]", "Load_[a]", "Query_[a]"] in [span["stack"] for span in waits]
    [end] = trace.of_type("task_end")
    assert end["kind"] == "Serve" and end["outcome"] == 0 and end["duration"] > 2e9
    assert not any(counts["lost"]
                   for counts in trace.of_type("task_events")) and service.warnings == ""


@slow
@pytest.mark.parametrize("package, known, unknown", [
    ("dotnet-8", b"@(#)Version 8.", b"@(#)Version 7."),
    ("dotnet-10", b'"NumUnwindInfos":', b'"NumUnwindItems":'),
], ids=["version", "descriptor"])
def test_unknown_dotnet_gets_native_stacks_and_one_warning(package, known, unknown):
    language = dotnet(package)
    shutil.copytree(language.home / "lib/dotnet", "home/lib/dotnet", ignore=shutil.ignore_patterns(
        "sdk*", "packs", "templates", "tools", "Microsoft.AspNetCore.App"))
    [runtime] = Path("home").rglob("libcoreclr.so")
    runtime.write_bytes(runtime.read_bytes().replace(known, unknown))
    service = Service(replace(language, home=Path("home").absolute()), "work", 500)
    stacks = busiest_thread(service.record())
    [warning] = service.warnings.splitlines()
    assert "version of .NET is unknown" in warning and "_[j]" not in "".join(stacks)
    expect_share(stacks, r"\[incomplete: no unwind data\];[^;]*doublemapper[^;]*")
    assert "version of .NET is unknown" in ringside("doctor", "-p", service.pid).stdout


@slow
def test_dotnet_workload_has_no_frame_pointer():
    """Else the tests above would show nothing that frame pointers could not."""
    trace = Service(dotnet(), "work", 500).record("--unwind=fp")
    stacks = [stack for stack in busiest_thread(trace) if stack.endswith("Chain.Crunch_[j]")]
    assert stacks and not any("Chain.Work_[j];Chain.Thin_[j]" in stack for stack in stacks)
