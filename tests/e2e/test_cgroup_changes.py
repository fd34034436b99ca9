"""A process's time goes to the cgroup that it was in at each moment, however that is named."""
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import RINGSIDE, Worker, cc, program, ringside, run
from test_targets import cgroup, join, pids  # noqa: F401
from traces import Recorder, Trace, record

ONLY_V2 = pytest.mark.parametrize("cgroup", ["v2"], indirect=True)


def homes(trace, function):
    """How many of the function's samples came while their process was in each cgroup."""
    current, counts = {}, Counter()
    for event in trace.records:
        if event["type"] == "fork" and event["pid"] == event["tid"]:
            current[event["pid"]] = current.get(event["parent"])
        elif event["type"] == "process":
            current[event["pid"]] = event["cgroup"]
        elif event["type"] == "sample" and function in event["stack"]:
            counts[current[event["pid"]]] += 1
    return counts


def path_in_proc(pid):
    lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    paths = [line.split(":", 2)[2] for line in lines]
    return paths[-1] if lines[-1].startswith("0::") and paths[-1] != "/" else max(paths, key=len)


@pytest.mark.parametrize("target", ["process", "cgroup"])
def test_each_cgroup_gets_its_share(cgroup, target):  # noqa: F811
    worker = Worker(program())
    # Of several v1 hierarchies, the one with the longest path is shown.
    first, second = (cgroup / ("long-" * 30) / name for name in ("first", "second.service"))
    join(first, worker)
    recorder = Recorder(*(("-p", worker.pid) if target == "process" else ("--cgroup", cgroup)))
    paths = []
    for place, ms in (first, 100), (second, 600), (first, 100):
        join(place, worker)
        paths.append(path_in_proc(worker.pid))
        worker.burn(ms)
    counts = homes(recorder.stop(), "crunch")
    assert set(counts) == set(paths) and len(counts) == 2
    share = 100 * counts[paths[0]] / sum(counts.values())
    assert share == pytest.approx(25, abs=8)
    table = ringside("report", "--by", "container").stdout
    assert float(re.search(r"([\d.]+)%.*/first$", table, re.M)[1]) == pytest.approx(share, abs=3)


@ONLY_V2
@pytest.mark.parametrize("how", ["write", "clone"])
def test_a_child_and_its_cgroup_are_soon_gone(cgroup, how):  # noqa: F811
    trace = record("-F", 5000, cc("app", "cgroup_children.c"), how, cgroup, 40)
    assert set(homes(trace, "in_parent")) == {path_in_proc("self")}
    seen = homes(trace, "in_child")
    assert len(seen) > 30
    assert set(seen) <= {f"/{cgroup.name}/child-{number}" for number in range(40)}


@ONLY_V2
def test_paths_start_at_the_recorders_cgroup_namespace(cgroup):  # noqa: F811
    for name in "own/root/below", "other":
        (cgroup / name).mkdir(parents=True)
    script = "".join(f"echo 0 >{cgroup}/{name}/cgroup.procs; grep ^0:: /proc/self/cgroup; "
                     f"{program()} 100; " for name in ("own/root/below", "own", "other"))
    result = run("sh", "-ec", f'echo 0 >{cgroup}/own/root/cgroup.procs; exec "$@"', "-",
                 "unshare", "--cgroup", RINGSIDE, "record", "sh", "-c", script)
    assert result.stdout.split() == ["0::/below", "0::/..", "0::/../../other"]
    assert list(homes(Trace().check(), "crunch")) == ["/below", "/..", "/../../other"]


@ONLY_V2
def test_names_for_a_cgroup(cgroup):  # noqa: F811
    unit = f"{cgroup.name}.service"
    worker = Worker(program())
    join(cgroup / "system.slice" / unit, worker)
    worker.begin(60_000)
    path = f"/{cgroup.name}/system.slice/{unit}"
    for name in (unit, f" {unit}\r\n", f"0::{path}\n", f"/sys/fs/cgroup{path}/",
                 f"{cgroup}/system.slice/{unit}/cgroup.procs"):
        assert pids(record("-d", "0.3", "--cgroup", name).samples) == {worker.pid}, name


@ONLY_V2
def test_a_units_name_that_is_missing_or_not_unique(cgroup):  # noqa: F811
    name = f"{cgroup.name}-web"
    assert "running systemd unit" in ringside("record", "--cgroup", name, status=1).stderr
    (cgroup / f"a/{name}.service").mkdir(parents=True)
    record("-d", "10ms", "--cgroup", name)
    (cgroup / f"b/{name}.service").mkdir(parents=True)
    message = ringside("record", "--cgroup", name, status=1).stderr
    assert f"/a/{name}.service" in message and f"/b/{name}.service" in message
