"""On arm64: prologues that the unwind data passes over, and generated code with no frame record."""
from pathlib import Path

import pytest

import arm64
import compilers
from harness import WORKLOADS, run
from judge import Stacks, chain
from test_generated_code import FRAME_POINTERS, SCENES, expect_emitted, slot_of
from traces import MAIN, TRACE, Trace

pytestmark = pytest.mark.arm64

MODES = ["auto", "user"]
# Later releases of clang describe every instruction, unless they are told not to.
AT_CALLS_ONLY = ["-fno-asynchronous-unwind-tables", "-funwind-tables"]
PROLOGUES = {"framed": FRAME_POINTERS, "frameless": "-fomit-frame-pointer"}
EMITTED = ["run_leaf", "run_frameless", "run_briefly", "frameless_calls_c"]


def build_programs():
    for name, flag in PROLOGUES.items():
        run(compilers.find("oldest"), "--target=aarch64-linux-gnu", f"--sysroot={arm64.SYSROOT}",
            "-O2", flag, *AT_CALLS_ONLY, "-c", WORKLOADS / "prologues.c")
        arm64.cc(f"files/{name}", "judged.c", "prologues.o", "-Wl,-z,now")
    for scene in EMITTED:
        arm64.cc(f"files/{scene}", "judged.c", "emitter.c", "emitted.S", f"-DSCENE={scene}",
                 FRAME_POINTERS, "-Wl,-z,now")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("guest"))
        Path("files").mkdir()
        build_programs()
        return arm64.boot("6.1", "files", {
            f"{name}-{mode}": f"ringside record -q -F 199 --unwind={mode} {name} main 2000"
            for name in [*PROLOGUES, *EMITTED] for mode in MODES})


def load(folder):
    assert (folder / "status").read_text() == "0\n", (folder / "stderr").read_text()
    return Stacks(Trace(folder / TRACE).check(), (folder / "stdout").read_text(), slot_of)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", PROLOGUES)
def test_prologues_and_epilogues(results, name, mode):
    load(results / f"{name}-{mode}").expect(
        MAIN, chain("hesitant", "spacious", "saver", "innermost"), "saver", at_least=200)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("scene", EMITTED)
def test_generated_code(results, scene, mode):
    expect_emitted(load(results / f"{scene}-{mode}"), SCENES[scene])
