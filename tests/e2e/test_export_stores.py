"""What stores of profiles take: OTLP, labels, containers, and limits on size."""
import json
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from google.protobuf import json_format

import export_cases as cases
from export_readers import Otlp, Pprof, names
from harness import BUILD, Worker, cc, need, program, ringside, run, spawn
from services import samples_in
from traces import record
from written import MS, Written, folded, tables

PUBLISHED_PYTHON = BUILD / "readers/otlp/bin/python"
PUBLISHED_READER = """
import sys
from google.protobuf import json_format
from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2 as service
request = service.ExportProfilesServiceRequest.FromString(open(sys.argv[1], "rb").read())
print(json_format.MessageToJson(request))
"""
READERS = {"pprof": Pprof, "otlp": Otlp}
both_formats = pytest.mark.parametrize("name", READERS)


def export(name, *options):
    ringside("export", f"--format={name}", "-o", "out", *options)
    return READERS[name]("out")


def by_stack(profile, kind="cpu", **labels):
    sums = Counter()
    for value, stack in profile.stacks(kind, **labels):
        sums[";".join(names(stack))] += value / MS
    return +sums


def test_otlp_equals_report():
    cases.server()
    otlp = export("otlp", "--measure=wall")
    assert otlp.types == [(kind, "nanoseconds") for kind in ("wall", "cpu", "off_cpu")] + [
        ("samples", "count")]
    assert otlp.total("samples") == 1000 and otlp.profiles["samples"].period == MS
    assert not otlp.profiles["off_cpu"].HasField("period_type")
    for kind, _ in otlp.types[:3]:
        cases.expect_as_reported([(value, names(stack)) for value, stack in otlp.stacks(kind)],
                                 f"--measure={kind.replace('_', '-')}")
    worker = {"process.pid": 10, "thread.id": 11, "thread.name": "worker",
              "process.executable.name": "server"}
    assert by_stack(otlp, **worker) == {"main;render;walk;walk;hash": 200, "main;render;write": 100}
    cpu = otlp.profiles["cpu"]
    assert (cpu.time_unix_nano, cpu.duration_nano, cpu.period) == (18 * 10**17, 1000 * MS, MS)
    assert otlp.attributes(cpu) == {"ringside.samples.lost": 7, "ringside.samples.incomplete": 50}
    modules = {frame.name: frame[2:4] for _, stack in otlp.stacks("cpu") for frame in stack}
    assert (modules["hash"], modules["write"]) == (("/opt/app", cases.BUILD_ID), ("[kernel]", ""))


def test_otlp_of_a_real_program_has_lines():
    trace = record(cc("app", "main.c", "inlined.c", "-g"), 150)
    otlp = export("otlp", "--lines")
    assert otlp.total("cpu") == sum(sample["weight"] for sample in trace.samples)
    assert otlp.resource == {"host.name": trace.info["host"]}
    _, stack = max(otlp.stacks("cpu"))
    assert stack[-1].name == "mix" and stack[-1].file.endswith("inlined.c") and stack[-1].line
    assert stack[-1].address == stack[-2].address


def test_otlp_counts_samples_in_a_unit_that_keeps_the_time_exact():
    Written().sample("main;a", 3, weight=6 * MS).sample("main;b", 2, weight=4 * MS).save()
    otlp = export("otlp")
    assert otlp.profiles["samples"].period == 2 * MS
    assert otlp.folded("samples") == {"main;a": 9, "main;b": 4}


def test_otlp_has_a_resource_for_each_container():
    cases.pods()
    otlp = export("otlp")
    assert [(each["container.id"][:2], each.get("service.name"), each["host.name"])
            for each, _ in otlp.groups] == [("a1", "shop/redis", "node-1"),
                                            ("b2", "shop/proxy", "node-1"),
                                            ("d4", "test/proxy", "node-1"), ("c3", None, "node-1")]
    docker = {"process.linux.cgroup": f"0::/docker/{'c3' * 32}", "service.name": "app"}
    assert by_stack(otlp, **docker) == {"main;build": 4}


def test_otlp_names_the_kernels_own_threads_as_one_service():
    Written().thread(7, 7, "kworker/0:1").sample("ret_from_fork_[k];work_[k]", 2, tid=7) \
        .sample("main;write_[k]").save()
    assert by_stack(export("otlp"), **{"service.name": "kernel"}) == {"ret_from_fork;work": 2}


@pytest.mark.parametrize("attached", [False, True])
def test_otlp_names_a_process_after_the_file_that_it_executes(attached):
    Path("link").symlink_to(program(output="a-program-with-a-long-name"))
    if attached:
        worker = Worker("./link")
        Path("a-program-with-a-long-name").unlink()
        worker.begin(60000)
        ringside("record", "-p", worker.pid, "-d", "0.5")
    else:
        record("sh", "-c", "exec ./link 100")
    otlp = export("otlp")
    own = {"process.executable.name": "a-program-with-a-long-name", "thread.name": "link"}
    assert samples_in(otlp, "crunch", **own) == samples_in(otlp, "crunch") > 0


@pytest.mark.parametrize("mangling", [[], ["-Csymbol-mangling-version=v0"]])
def test_otlp_tells_rust_from_other_native_code(mangling):
    Path("spin.rs").write_text("fn spin() { loop {} } fn main() { spin() }")
    run("rustc", *mangling, "spin.rs")
    ringside("record", "-p", spawn("./spin").pid, "-d", "0.2")
    types = export("otlp").frame_types
    assert (types["spin::spin"], types["_start"]) == ("rust", "native")


def test_otlp_keeps_hostile_names():
    cases.hostile()
    otlp = export("otlp", "--arguments")
    for name in cases.HOSTILE.values():
        assert by_stack(otlp, **{"thread.name": name}) == {name: 10}


@pytest.mark.readers
def test_the_published_otlp_schema_reads_the_same():
    need(PUBLISHED_PYTHON)
    for make in (cases.server, cases.hostile, cases.pods,
                 lambda: record(cc("app", "main.c", "inlined.c", "-g"), 150)):
        make()
        ours = export("otlp", "--lines", "--label=service.name=web", "--max-samples=5").data
        theirs = run(PUBLISHED_PYTHON, "-c", PUBLISHED_READER, "out").stdout
        assert json.loads(theirs) == json_format.MessageToDict(ours)


def test_labels():
    cases.server()
    labels = ["--label=zone=old", "--label=zone=a=b", "--label=thread=mine", "--label=bell=\a",
              "--label=host.name=mine"]
    expected = {"zone": "a=b", "thread": "mine", "bell": "\\x07", "host.name": "mine"}
    assert export("otlp", *labels).resource == expected
    assert export("pprof", *labels).total("samples", **expected) == 1000
    for wrong in ["-fpprof", "--label=zone"], ["-fotlp", "--label==x"], ["-ffolded", "--label=a=b"]:
        assert "--label" in ringside("export", *wrong, status=2).stderr


def test_one_measure():
    cases.server()
    assert export("pprof", "--one-measure").types == [("samples", "count"), ("cpu", "nanoseconds")]
    for name in READERS:
        profile = export(name, "--one-measure", "--measure=off-cpu")
        assert profile.types == [("off_cpu", "nanoseconds")]
        assert profile.total("off_cpu") == 1100 * MS and "hash" not in profile.text


@both_formats
def test_a_limit_on_depth_keeps_the_roots_and_the_value(name):
    cases.server()
    profile = export(name, "--max-depth=3", "--pid=10")
    assert by_stack(profile) == {"main;parse;hash": 350, "main;parse": 150,
                                 "main;render;[truncated]": 200, "main;render;write": 100}
    assert by_stack(profile, "wall")["main;join;[truncated]"] == 20
    assert "walk" not in profile.text
    assert by_stack(export(name, "--max-depth=1")) == {"[truncated]": 850, "tick": 150}


@both_formats
def test_a_limit_on_samples_keeps_the_heaviest_and_each_containers_value(name):
    cases.pods()
    key = {"pprof": "container", "otlp": "k8s.container.name"}[name]
    profile = export(name, "--max-samples=4", "--pod=shop/cache-0")
    assert by_stack(profile, **{key: "redis"}) == {"main;get": 40, "main;set": 30, "[truncated]": 1}
    assert len(profile.stacks("cpu")) == 4 and profile.total("cpu") == 91 * MS
    assert "evict" not in profile.text


@both_formats
def test_no_limit_loses_any_value(name):
    rng = random.Random(1)
    trace = Written(off_cpu=True)
    for tid in range(10, 18):
        trace.event("process", pid=tid, container=f"{tid % 5}" * 64)
        for _ in range(12):
            stack = ";".join(rng.choices("abc", k=rng.randint(1, 6)))
            trace.sample(stack, rng.randint(1, 9), tid=tid)
            trace.wait(stack, tid, 3, rng.randint(0, 5), 1)
    trace.save()
    whole = export(name)
    for count, depth in (1, 9), (2, 2), (9, 4), (10, 1), (60, 5):
        cut = export(name, f"--max-samples={count}", f"--max-depth={depth}")
        for kind, _ in whole.types:
            assert cut.total(kind) == whole.total(kind) and len(cut.stacks(kind)) <= count
            assert max(len(stack) for _, stack in cut.stacks(kind)) <= depth


def test_samples_carry_their_container():
    cases.pods()
    home = ["a1" * 32, "redis", "cache-0", "shop", "node-1"]
    keys = {"pprof": "container_id container pod namespace node",
            "otlp": "container.id k8s.container.name k8s.pod.name k8s.namespace.name k8s.node.name"}
    for name in READERS:
        assert export(name).total("cpu", **dict(zip(keys[name].split(), home))) == 71 * MS


def test_filters_and_tables_by_container_and_pod():
    cases.pods()
    for option, samples in {"--container=redis": 71, "--container=a1a1a1": 71, "--container=a1": 0,
                            "--container=c3c3c3c3": 4, "--pod=cache-0": 96, "--pod=cache": 0,
                            "--pod=shop/cache-0": 91, "--pod=sho/cache-0": 0}.items():
        assert sum(folded(option).values()) == samples, option
    found = tables("--by=container,pod")
    assert [re.sub(r" /.*", "", row) for row in found["By container"]] == [
        "71.00% 71 a1a1a1a1a1a1 redis shop/cache-0", "20.00% 20 b2b2b2b2b2b2 proxy shop/cache-0",
        "5.00% 5 d4d4d4d4d4d4 proxy test/cache-0", "4.00% 4 c3c3c3c3c3c3 [none]"]
    assert found["By pod"] == [
        "91.00% 91 shop/cache-0 node-1", "5.00% 5 test/cache-0 node-1", "4.00% 4 [none]"]
    assert "10 of 100 samples" in ringside("report", "--container=proxy", "--from=81ms",
                                           "--to=91ms").stdout
