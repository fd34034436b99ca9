""".NET's own ways: precompiled methods, await chains and unknown versions."""
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from footprint import workers_of
from harness import ringside, stopped
from languages.dotnet import dotnet, single_file
from runtimes import Service, busiest_thread, expect_share, stacks_of
from traces import Recorder

pytestmark = pytest.mark.runtimes

SORTING = (r"Chain\.Sort_\[j\](;System\.[^;]*Sort[^;]*_\[j\])+"
           r"(;System\.[^;]*_\[j\])*;Chain\.Compare_\[j\];Chain\.Crunch_\[j\]")


@pytest.mark.parametrize("package", ["dotnet-8", "dotnet-9", "dotnet-10"])
def test_dotnet_precompiled_methods(package):
    language = dotnet(package, DOTNET_TieredCompilation="0")
    trace = Service(language, "sort", 1000).record()
    expect_share(busiest_thread(trace), f"{language.outer};{SORTING}")
    modules = {module["id"]: module["path"] for module in trace.of_type("module")}
    assert any(frame["kind"] == 4 and modules[frame["module"]].endswith("CoreLib.dll")
               for frame in trace.of_type("frame"))


@pytest.mark.parametrize("is_compressed", [False, True], ids=["plain", "compressed"])
@pytest.mark.parametrize("package", ["dotnet-8", "dotnet-9", "dotnet-10"])
def test_dotnet_single_file(package, is_compressed):
    """Without tiers the framework's code stays precompiled, and so inside the program's file."""
    language = single_file(package, is_compressed, DOTNET_TieredCompilation="0")
    service = Service(language, "sort", 700, confined=True)
    expect_share(busiest_thread(service.record()), f"{language.outer};{SORTING}")
    assert service.warnings == ""
    assert ringside("doctor", "-p", service.pid).stdout.count(f"{service.pid}, .NET\n") == 1
    service.process.communicate("\n")

    sleeper = Service(language, "nap", 1000).go("napping")
    threads = json.loads(ringside("snapshot", "--json", "-p", sleeper.pid).stdout)["threads"]
    stacks = stacks_of(thread for thread in threads if thread["tid"] == sleeper.pid)
    expect_share(stacks, f"{language.outer};{language.nap}", at_least=1)


@pytest.mark.parametrize("package", ["dotnet-8", "dotnet-10"])
def test_dotnet_method_whose_event_was_dropped_is_named(package):
    """The runtime drops events while nobody reads them. No later one shows the gap."""
    service = Service(dotnet(package, "Flood", DOTNET_TieredCompilation="0"), "late", 500)
    recorder = Recorder("-p", service.pid)
    service.go("warm")
    recorder.wait_for("Flood.Early")
    with stopped(*workers_of(recorder.process.pid)):
        service.go("filled")
    service.go()
    trace = recorder.stop()
    in_main = [stack for stack in busiest_thread(trace)
               if re.search(r"Flood\.Main_\[j\];[^;]*$", stack) and "Early" not in stack]
    expect_share(in_main, r".*;Flood\.Late_\[j\]", share=0.9)


def test_dotnet_stacks_are_soon_walked_in_the_kernel():
    language = dotnet()
    trace = Service(language, "deep", 1500, 50).record()
    expect_share(busiest_thread(trace),
                 rf"{language.outer}(;Chain\.Descend_\[j\]){{50}};{language.work}")
    late = trace.samples[len(trace.samples) // 2:]
    assert sum(sample["unwinder"] == 1 for sample in late) > 0.8 * len(late)


def test_dotnet_rules_do_not_outlast_their_method():
    trace = Service(dotnet(name="Reuse"), "reuse", 60).record()
    [name] = {each["id"] for each in trace.of_type("string") if each["text"] == "dynamicClass.Made"}
    made = {frame["function"] for frame in trace.of_type("frame") if frame["name"] == name}
    assert 0 < len(made) < 30, "no address was used again"
    stacks = [stack for stack in stacks_of(trace.samples)
              if stack.endswith("Reuse.Crunch_[j]") and not stack.startswith("[incomplete")]
    expect_share(stacks, r".*;Reuse\.Main_\[j\];Reuse\.Round_\[j\];[^;]*;Reuse\.Crunch_\[j\]",
                 share=1)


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


def test_dotnet_workload_has_no_frame_pointer():
    """Else the tests above would show nothing that frame pointers could not."""
    trace = Service(dotnet(), "work", 500).record("--unwind=fp")
    stacks = [stack for stack in busiest_thread(trace) if stack.endswith("Chain.Crunch_[j]")]
    assert stacks and not any("Chain.Work_[j];Chain.Thin_[j]" in stack for stack in stacks)
