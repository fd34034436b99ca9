"""CPUs that come and go, many CPUs, and throttling. Jobs in guest/ make the recordings."""
import re

import pytest

import qemu
from harness import RINGSIDE, program, ringside
from qemu import load
from traces import INCOMPLETE, MAIN

pytestmark = pytest.mark.kernels
LEAVES = "alpha", "beta", "delta", "omega"


def boot(request, tmp_path_factory, job, processors, options):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("guest"))
        programs = [RINGSIDE, *(program(output=leaf, leaf=leaf) for leaf in LEAVES)]
        return qemu.boot(request.param, job, programs, "-smp", processors, options=options)


@pytest.fixture(scope="module", params=qemu.SERIES)
def changing(request, tmp_path_factory):
    return boot(request, tmp_path_factory, "cpus", "4,maxcpus=12", "maxcpus=2")


@pytest.fixture(scope="module", params=qemu.SERIES)
def many(request, tmp_path_factory):
    return boot(request, tmp_path_factory, "many_cpus", 16, "cgroup_no_v1=all")


def cpus_of(trace, leaf):
    return {sample["cpu"] for sample in trace.within(leaf)}


@pytest.mark.parametrize("recorder", ["record", "daemon"])
def test_cpus_come_and_go(changing, recorder):
    trace = load(changing, recorder)
    trace.expect_work(*LEAVES)
    assert [cpus_of(trace, leaf) for leaf in LEAVES] == [{1}, {1}, {3}, {1}]
    started = {record["name"] for record in trace.of_type("exec")}
    assert started >= set(LEAVES)
    assert "notices" in {record["what"] for record in trace.of_type("lost_events")}
    assert trace.info["lost"] == 0


def test_cpu_that_is_offline_at_the_start(changing):
    trace = load(changing, "gap")
    trace.expect_work("alpha", "omega")
    assert (cpus_of(trace, "alpha"), cpus_of(trace, "omega")) == ({0}, {2})
    assert not trace.of_type("lost_events")


def test_cpu_for_which_there_is_no_room(changing):
    warning = r"ringside: .*CPU 2 has come online, and cannot be sampled: .*raise --memory\n"
    load(changing, "no-room", warning).expect_work("alpha")


def test_throttling_is_shown(changing):
    trace = load(changing, "throttled")
    trace.expect_work("alpha")
    throttles = trace.of_type("throttled")
    assert trace.info["throttles"] == len(throttles)
    assert trace.info["throttled_ns"] == sum(record["duration"] for record in throttles)
    # No sample is from a time when its CPU was said to be throttled, but the one that began it.
    for throttle in throttles:
        start = throttle["time"] - throttle["duration"]
        assert sum(sample["cpu"] == throttle["cpu"] and start < sample["time"] < throttle["time"]
                   for sample in trace.samples) <= 1
    # At one sample a tick, most of the time has none.
    assert trace.info["throttled_ns"] > sum(sample["weight"] for sample in trace.within("alpha"))
    times = f"{len(throttles):,} time{'s' * (len(throttles) != 1)}"
    assert re.search(rf"^Throttled +{times}: .* \d\.\d+ s", ringside("info", trace.path).stdout,
                     re.M)
    assert "The kernel throttled sampling" in ringside("report", trace.path).stdout


def test_throttling_of_idle_cpus_is_left_out(changing):
    trace = load(changing, "idle")
    assert trace.info["throttles"] == 0
    assert "hrottled" not in ringside("info", trace.path).stdout


@pytest.mark.parametrize("spaces", ["own-spaces", "shared-spaces"])
def test_16_cpus(many, spaces):
    trace = load(many, spaces)
    trace.expect(f"{MAIN};work", "alpha", or_else=f"{INCOMPLETE}(;work)?", share=0.9)
    assert cpus_of(trace, "alpha") == set(range(16))
    assert len({sample["pid"] for sample in trace.within("alpha")}) == 16
    assert trace.of_type("start")[0]["cpus"] == 16 and trace.info["waits"]
