"""What holds for every runtime. Debian's run by default, and conda-forge's in `runtimes`."""
import json
import os
import re
import signal
import subprocess
from dataclasses import replace
from functools import partial

import pytest

from export_readers import Otlp
from harness import ringside, state_of, wait_until
from languages import all_modules
from languages.dotnet import dotnet
from languages.jvm import java
from languages.node import node
from languages.python import python
from runtimes import Service, busiest_thread, command_of, expect_share, stacks_of
from traces import Recorder, record

slow = pytest.mark.runtimes
MODULES = {name: module for module in all_modules() for name in {**module.DEBIAN, **module.OTHERS}}


@pytest.fixture(params=[pytest.param(name, marks=() if name in module.DEBIAN else slow)
                        for name, module in MODULES.items()])
def version(request):
    return request.param


@pytest.fixture
def language(version):
    return {**MODULES[version].DEBIAN, **MODULES[version].OTHERS}[version]()


def work_of(language, trace):
    """A goroutine moves from thread to thread, and the other threads only keep watch."""
    if "chain" not in language.command[0]:
        return busiest_thread(trace)
    return [stack for stack in stacks_of(trace.samples) if not stack.startswith("runtime.m")]


@pytest.mark.parametrize("confined", [True, pytest.param(False, marks=slow)])
def test_chain_of_a_running_service(version, language, confined):
    service = Service(language, "work", 1200, confined=confined)
    trace = service.record()
    expect_share(work_of(language, trace), f"{language.outer};{language.work}")
    assert service.warnings == ""
    assert ringside("doctor", "-p", service.pid).stdout.count("\nlimited  process") == 0

    ringside("export", "-o", "out.otlp", trace.path)
    types = Otlp("out.otlp").frame_types
    kind = MODULES[version].FRAME_TYPE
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


@pytest.mark.parametrize("depth, is_whole", [(900, True), pytest.param(1500, False, marks=slow)])
def test_stack_of_up_to_1024_frames_is_whole(language, depth, is_whole):
    stacks = work_of(language, Service(language, "deep", 400, depth).record("-F", 499))
    stacks = [stack for stack in stacks if re.search("crunch", stack, re.I)]
    if is_whole:
        expect_share(stacks, f"{language.outer}(;[^;]+){{{depth},}};{language.work}", 0.95, 60)
    else:
        expect_share(stacks, rf"\[incomplete: too deep](;[^;]+){{900,}};{language.work}", 0.95, 60)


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
def test_child_that_runs_another_program_lacks_no_flag():
    """From fork to exec, it has its parent's frames."""
    language = node()
    (language.files / "parent.js").write_text(
        "for (let i = 0; i < 8; i++) require('child_process').spawn('sleep', ['1']);")
    parent = replace(language, command=[*language.command[:-1], "parent.js"])
    assert "warning: process" not in ringside("record", "-q", "-F", 5000, "--",
                                              *command_of(parent)).stderr


@slow
@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
def test_runtime_that_stalls_or_dies_costs_only_its_own_names(fate):
    """Its first wait is what makes the recorder ask, and it never answers."""
    stalled = Service(dotnet(), "nap", 1000).go("napping")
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
