"""The container is found in whichever hierarchy has it, in cgroups named as runtimes name them."""
import secrets
from pathlib import Path

import pytest

from daemons import OWN_PIDS, Daemon
from export_readers import Otlp, Pprof
from harness import Worker, cc, program, ringside
from services import samples_in
from test_cgroup_changes import ONLY_V2, homes
from test_targets import cgroup, join, own_cgroup  # noqa: F401
from traces import Recorder, Trace, record

ID, OUTER = secrets.token_hex(32), secrets.token_hex(32)
POD = f"machine.slice/machine-libpod_pod_{OUTER}.slice"
# A process's place in v1 and in v2, and which of the two has its container.
HYBRIDS = [
    (f"docker/{ID}", "system.slice/containerd.service", "v1"),
    (f"{POD}/libpod-{ID}.scope", f"{POD}/libpod-conmon-{ID}.scope", "v1"),
    (f"docker/{OUTER}/kubelet/{ID}", f"docker/{OUTER}/system.slice/containerd.service", "v1"),
    (f"crio-{ID}", f"app-{'x' * 64}.scope/0{OUTER}", "v1"),
    (f"a-longer-path/than-that-of-v2/{ID}", f"docker-{ID}.scope", "v2"),
]


@pytest.fixture
def v1(folder):
    yield from own_cgroup("v1", folder)


def containers_of(trace):
    return {each["cgroup"]: each["container"] for each in trace.of_type("process")}


@ONLY_V2
@pytest.mark.parametrize("when", ["before", "during"])
def test_on_a_hybrid_host(cgroup, v1, when):  # noqa: F811
    workers = [Worker(program()) for _ in HYBRIDS]

    def place():
        for worker, (in_v1, in_v2, _) in zip(workers, HYBRIDS):
            join(v1 / in_v1, worker)
            join(cgroup / in_v2, worker)

    if when == "before":
        place()
    recorder = Recorder("-p", ",".join(str(worker.pid) for worker in workers))
    if when == "during":
        place()
    for worker in workers:
        worker.burn(50)
    trace = recorder.stop()
    paths = {f"/{v1.name}/{in_v1 if best == 'v1' else in_v2}" for in_v1, in_v2, best in HYBRIDS}
    assert set(homes(trace, "crunch")) == paths
    assert {containers_of(trace)[path] for path in paths} == {ID}
    assert ID[:12] in ringside("report", "--by", "container").stdout

    ringside("export", "-o", "out.otlp")
    otlp = Otlp("out.otlp")
    for worker in workers:
        assert any(samples_in(otlp, "crunch", **{"process.pid": worker.pid,
                                                 "process.linux.cgroup": line})
                   for line in Path(f"/proc/{worker.pid}/cgroup").read_text().split())


@ONLY_V2
@pytest.mark.parametrize("how", ["write", "clone"])
def test_brief_children_keep_a_container_that_only_v1_has(cgroup, v1, how):  # noqa: F811
    (v1 / ID).mkdir()
    trace = record("-F", 5000, "sh", "-ec", f'echo 0 >{v1 / ID}/cgroup.procs; exec "$@"', "-",
                   cc("app", "cgroup_children.c"), how, cgroup, 40)
    assert set(homes(trace, "in_child")) == {f"/{v1.name}/{ID}"}
    assert containers_of(trace)[f"/{v1.name}/{ID}"] == ID


@ONLY_V2
def test_conmon_is_in_no_container(cgroup):  # noqa: F811
    places = [f"{POD}/libpod-conmon-{ID}.scope", f"libpod_parent/{OUTER}/conmon",
              f"crio-conmon-{ID}.scope"]
    worker = Worker(program())
    recorder = Recorder("-p", worker.pid)
    for place in places:
        join(cgroup / place, worker)
        worker.burn(50)
    assert set(containers_of(recorder.stop()).values()) == {""}
    table = ringside("report", "--by", "container").stdout
    assert all(f"/{cgroup.name}/{place}\n" in table for place in places), table


@ONLY_V2
def test_a_filter_keeps_the_first_samples_of_a_process_from_outside(cgroup):  # noqa: F811
    """As after `kubectl exec`, its parent is in another PID namespace, and is never seen."""
    app = program()
    (cgroup / ID).mkdir()
    enter = "sh", "-ec", f'echo 0 >{cgroup / ID}/cgroup.procs; exec "$@"', "-"
    with Daemon("-a", "-F", 10000, "-o", "main.trace", prefix=OWN_PIDS) as daemon:
        for _ in range(20):
            Worker(*enter, *daemon.inside, app).burn(5)
    assert "" not in containers_of(Trace("main.trace"))
    ringside("export", "-o", "all.pb.gz", "main.trace")
    ringside("export", "--container", ID, "-o", "kept.pb.gz", "main.trace")
    kept = Pprof("kept.pb.gz").folded("cpu")
    assert kept == Pprof("all.pb.gz").folded("cpu", container_id=ID)
    assert any("load_elf_binary" in stack for stack in kept)
