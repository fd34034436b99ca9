"""Other kernels, and what must not be done to the host. guest/machine.sh makes the recordings."""
import json
import re
import shutil

import pytest

import qemu
from harness import RINGSIDE, cc, program, ringside
from qemu import load
from languages.go import go
from traces import ENOUGH, INCOMPLETE, MAIN, Trace, user_part

pytestmark = pytest.mark.kernels


@pytest.fixture(scope="module", params=qemu.SERIES)
def series(request):
    return request.param


@pytest.fixture(scope="module")
def results(series, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("guest"))
        return qemu.boot(series, "machine", [
            RINGSIDE, program(output="alpha", leaf="alpha"), program(output="omega", leaf="omega"),
            program(output="stacks", main="stacks.c"), cc("game", "ping_pong.c"),
            *qemu.python(), go().files / "chain", shutil.which("setpriv")])


def test_doctor(series, results):
    report = (results / "doctor/stdout").read_text()
    assert re.search("^ok +unwinding in the kernel$", report, re.M) and "Ready" in report
    assert len(re.findall("^fallback", report, re.M)) == (3 if series == "5.10" else 0)


@pytest.mark.parametrize("mode", ["auto", "user"])
def test_stacks(results, mode):
    trace = load(results, mode)
    trace.expect_work("alpha")
    assert any(sample["unwinder"] == 1 for sample in trace.within("alpha")) == (mode == "auto")
    load(results, f"signal-{mode}").expect(f"{MAIN};signalled;kill;[^;]+;on_signal;work")


def test_deep_stack(results):
    load(results, "deep").expect(f"{MAIN}(;recurse){{1000}};work",
                                 or_else=f"{INCOMPLETE}(;recurse)+;work", share=0.5)


def test_runtimes(results):
    load(results, "python").expect(
        r"_start;.*;<module>_\[j\];outer_\[j\];.*;_PyEval_EvalFrameDefault", "crunch_[j]")
    load(results, "go").expect(r"runtime.goexit;.*;main.toC;.*;runtime.asmcgocall;c_work",
                               "c_crunch",
                               or_else=f"{INCOMPLETE};runtime.asmcgocall;c_work", share=0.5)


def test_whole_host(results):
    trace = load(results, "whole-host")
    trace.expect_work("alpha", "omega")
    assert 1 in {process["pid"] for process in trace.of_type("process")}
    assert 1 not in {sample["pid"] for sample in trace.within("omega")}


def test_snapshot_hold_and_waits(results):
    trace = load(results, "waiting")
    naps = [wait for wait in trace.of_type("wait") if "nap" in wait["stack"] and wait["blocked"]]
    assert len(naps) == 20 and all(wait["interrupt"] for wait in naps)
    [thread] = json.loads((results / "waiting/snapshot.json").read_text())["threads"]
    assert re.match(f"{MAIN};work;alpha", ";".join(thread["stack"]))
    assert "Resumed" in (results / "waiting/suspend.txt").read_text()
    assert "kernel thread" in (results / "waiting/kernel-thread.txt").read_text()


@pytest.mark.parametrize("loaded", ["before", "during"])
def test_kernel_module(results, loaded):
    trace = load(results, f"module-{loaded}")
    assert "overlay" in {module["name"] for module in trace.of_type("kernel_module")}
    report = ringside("report", "--limit=0", trace.path).stdout
    assert re.search(r"\[overlay\] +ovl_write_iter_\[k\]$", report, re.M)


@pytest.mark.parametrize("kind", ["v2", "v1-perf_event", "v1-named"])
def test_cgroup(results, kind):
    trace = load(results, f"cgroup-{kind}")
    trace.expect_work("alpha")
    assert len({sample["pid"] for sample in trace.samples}) == 1


def test_pause_and_detach(results):
    trace = load(results, "paused")
    trace.expect_work("alpha")
    assert not trace.within("omega") and trace.info["waits"]
    other = Trace(results / "paused/other.trace").check()
    other.expect_work("alpha", "omega")
    # Their rates differ fivefold, so a sample in the wrong recording would show in its weight.
    weights = [{sample["weight"] for sample in each.samples} for each in (trace, other)]
    assert [len(each) for each in weights] == [1, 1] and weights[0] != weights[1]
    assert int((results / "paused/attached.txt").read_text()) > 0
    assert int((results / "paused/detached.txt").read_text()) == 0
    Trace(results / "paused/again.trace").check().expect_work("alpha")


def test_loss_is_counted(results):
    trace = load(results, "overrun")
    assert trace.info["lost"] > ENOUGH
    assert trace.info["taken"] == len(trace.samples) + trace.info["lost"]
    first_gap = trace.of_type("lost")[0]["time"]
    assert sum(sample["time"] > first_gap for sample in trace.samples) > ENOUGH
    trace.expect_work("alpha")


def test_little_locked_memory(series, results):
    if series == "5.10":
        assert re.fullmatch("ringside: .*locked memory, and the limit is 64.0 KiB; set `ulimit "
                            "-l unlimited`, or grant CAP_SYS_RESOURCE\n",
                            (results / "locked-memory/stderr").read_text())
    else:
        load(results, "locked-memory").expect_work("alpha")


def test_lockdown(results):
    assert "Ready to record" in (results / "lockdown-integrity/stdout").read_text()
    report = (results / "lockdown-confidentiality/stdout").read_text()
    assert re.search("^MISSING +BPF programs: the kernel is locked down", report, re.M), report


def test_hidden_kernel_symbols(results):
    trace = load(results, "hidden-symbols", warning=r"ringside: .*kernel.*\n")
    trace.expect_work("alpha")
    kernel = {name for sample in trace.samples for name in sample["stack"][len(user_part(sample)):]}
    assert kernel and all(name.startswith("[") for name in kernel)
