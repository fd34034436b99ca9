"""arm64's floor, and both tiers there by each compiler."""
import json
import re
import shutil
from pathlib import Path

import pytest

import arm64
import compilers
from crowd import named, with_wakers
from traces import MAIN, TRACE, Trace

pytestmark = pytest.mark.arm64

TIERS = {"full": "", "basic": "loop"}
SCRIPT = """
    export RINGSIDE_WITHOUT={without}
    by-{compiler} doctor
    by-{compiler} record -q -F 199 --off-cpu sh -c 'game 20 1 0 >/dev/null; alpha 500'
    alpha 600000 &
    sleep 2
    by-{compiler} snapshot --json -p $! >snapshot.json
    kill $!"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("guest"))
        Path("files").mkdir()
        arm64.cc("files/alpha", "main.c", "work.c", "-DLEAF=alpha", *with_wakers(70))
        arm64.cc("files/game", "ping_pong.c")
        for compiler in compilers.NAMES:
            shutil.copy(compilers.build(compiler, "build/arm64", "CROSS=arm64"),
                        f"files/by-{compiler}")
        return arm64.boot("6.1", "files", {
            f"{compiler}-{tier}": SCRIPT.format(compiler=compiler, without=without)
            for compiler in compilers.NAMES for tier, without in TIERS.items()})


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("compiler", compilers.NAMES)
def test_samples_waits_and_snapshot(results, compiler, tier):
    folder = results / f"{compiler}-{tier}"
    assert (folder / "status").read_text() == "0\n", (folder / "stderr").read_text()
    assert re.search(f"^ok +{tier} tier", (folder / "stdout").read_text(), re.M)
    assert re.search("^ok +snapshots$", (folder / "stdout").read_text(), re.M)
    trace = Trace(folder / TRACE).check()
    trace.expect_work("alpha")
    assert any(sample["unwinder"] == 1 for sample in trace.within("alpha"))
    assert sum("nap" in wait["stack"] and "hrtimer_nanosleep_[k]" in wait["stack"]
               and wait["blocked"] > 0 for wait in trace.of_type("wait")) == 20
    taken = json.loads((folder / "snapshot.json").read_text())
    assert taken["exact"] and len(named(taken, "waker")) == 70
    assert re.match(f"{MAIN};work;alpha", ";".join(taken["threads"][0]["stack"]))


def test_a_kernel_below_the_floor_is_named():
    Path("files").mkdir()
    results = arm64.boot("5.10", "files", {"record": "ringside record true"})
    assert re.fullmatch(r"ringside: .*this kernel \(5\.10\..*on aarch64, use Linux 5\.18 .*\n",
                        (results / "record/stderr").read_text())
