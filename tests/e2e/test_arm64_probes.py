"""Return probes on arm64, where they replace the link register before it is signed and saved."""
from pathlib import Path

import pytest

import arm64
from judge import Stacks, chain
from traces import MAIN, TRACE, Trace

pytestmark = pytest.mark.arm64

BRIEF = "pushes|pushes_far|reserves|rests|rests_long"
# For scenes of probed_edges.c, the functions from work()'s callee to the leaf.
SCENES = {"chained": ["chained", "landing", "crunch"], "stale": ["stale", "catcher", "crunch"],
          "entries": ["entries", BRIEF], "branches": ["branches", "calls_near|calls_far", "callee"]}
MODES = ["auto", "user"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("guest"))
        Path("files").mkdir()
        arm64.make("ringside")
        for scene in SCENES:
            arm64.cc(f"files/{scene}", "judged.c", "probed_edges.c", f"-DSCENE={scene}",
                     "-mbranch-protection=pac-ret", "-Wl,-z,now")
        return arm64.boot("6.1", "files", {
            f"{scene}-{mode}": f"ringside record -q --unwind={mode} -- {scene} main 200"
            for scene in SCENES for mode in MODES})


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("scene", SCENES)
def test_return_probes(results, scene, mode):
    folder = results / f"{scene}-{mode}"
    assert (folder / "status").read_text() == "0\n", (folder / "stderr").read_text()
    stacks = Stacks(Trace(folder / TRACE).check(), (folder / "stdout").read_text())
    if scene in ("entries", "branches"):
        stacks.expect(MAIN, chain(*SCENES[scene]), SCENES[scene][1], share=0.7)
        return
    stacks.events = [event for event in stacks.events if "crunch" in event["stack"]]
    stacks.expect(MAIN, chain(*SCENES[scene]), "crunch")
