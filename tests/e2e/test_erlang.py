"""Erlang, whose JIT names its code and links its frames when it has +JPperf."""
import functools
import json
import re

import pytest

from export_readers import Otlp
from harness import need, ringside, run
from runtimes import SOURCES, Language, Service, conda, expect_share, new_folder, stacks_of

slow = pytest.mark.runtimes
VERSIONS = [None, pytest.param("erlang", marks=slow)]
OUTER = (r"erts_beamasm:normal_exit/0_\[j\](;init:[^;]*)+;chain:main/1_\[j\];chain:outer/3_\[j\]")
WORK = r"chain:work/0_\[j\];chain:crunch/2_\[j\]"


@functools.cache
def compiled():
    need("erlc")
    folder = new_folder()
    run("erlc", "-o", folder, SOURCES / "chain.erl")
    return folder


def erlang(package, *flags):
    """One scheduler runs every process, and does not spin when it has nothing to do."""
    program = "erl"
    variables = {"HOME": "/tmp"}
    if package:
        program, variables["ERL_ROOTDIR"] = "lib/erlang/bin/erl", "/srv/lib/erlang"
    command = [program, *flags, "+S", "1", "+sbwt", "none", "-noshell", "-run", "chain", "main"]
    return Language(command, compiled(), OUTER, WORK, "", package and conda(package), variables)


def stacks_with(trace, text):
    return [stack for stack in stacks_of(trace.samples) if text in stack]


@pytest.mark.parametrize("package", VERSIONS)
@pytest.mark.parametrize("kind", ["true", pytest.param("map", marks=slow)])
def test_erlang_stacks_are_whole(package, kind):
    service = Service(erlang(package, "+JPperf", kind), "deep", 600, 900, confined=True)
    trace = service.record()
    expect_share(stacks_with(trace, "crunch"), rf"{OUTER}(;chain:descend/1_\[j\]){{901}};{WORK}")
    assert service.warnings == ""
    report = ringside("doctor", "-p", service.pid).stdout
    assert f"ok       process {service.pid}, Erlang\n" in report

    ringside("export", "-o", "out.otlp", trace.path)
    assert Otlp("out.otlp").frame_types["chain:crunch/2"] == "beam"

    threads = json.loads(ringside("snapshot", "--json", "-p", service.pid).stdout)["threads"]
    [scheduler] = [stack for stack in stacks_of(threads) if "_[j]" in stack]
    assert scheduler.startswith("global::process_main_[j];")


@pytest.mark.parametrize("package", VERSIONS)
def test_erlang_stack_goes_on_from_a_function_of_the_emulator(package):
    """A copy has only one of the two stacks, so the samples before BPF has its rules are cut."""
    trace = Service(erlang(package, "+JPperf", "true"), "digest", 1000).record()
    # Others are in the stub itself, or in the function that reads the clock.
    stacks = [stack for stack in stacks_with(trace, "_bif")
              if not re.fullmatch(rf"{OUTER};(chain:digest/1_\[j\];[^;]+|chain:used/0.*)", stack)]
    expect_share(stacks[len(stacks) // 2:],
                 rf"{OUTER};chain:digest/1_\[j\];global::call_\w*bif_shared_\[j\];[^;[]+",
                 share=0.95)


@pytest.mark.parametrize("package", VERSIONS)
def test_erlang_without_its_map_is_named_once(package):
    service = Service(erlang(package), "work", 300)
    trace = service.record()
    [warning] = service.warnings.splitlines()
    assert f"process {service.pid}: Erlang" in warning and "+JPperf true" in warning
    assert trace.info["incomplete"] > 100
    report = ringside("doctor", "-p", service.pid).stdout
    assert report.count(f"limited  process {service.pid}, Erlang: ") == report.count("+JPperf") == 1
