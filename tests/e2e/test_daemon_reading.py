"""What a real daemon writes, as the reading commands see it."""
import signal
from collections import Counter
from pathlib import Path

import pytest

from daemons import finished_traces
from export_readers import Otlp, Perfetto, names
from harness import Worker, finish, program, ringside, wait_until
from traces import Trace
from written import folded


def test_a_folder_of_rotated_files_and_a_save(daemon):
    worker = Worker(program())
    daemon.start("web", "-p", worker.pid, "-o", "all", "--rotate=1s", "--keep=1m")

    def has_rotated():
        worker.burn(100)
        return len(list(Path("all").glob("*.trace"))) >= 2

    wait_until(has_rotated, "two finished files")
    daemon.ctl("save", "web", "-o", "all/slow.trace")
    daemon.ctl("stop", "web")
    files = finished_traces("all", "web-*.trace")
    whole = Trace("all")
    for key in "taken", "samples", "lost":
        assert whole.info[key] == sum(file.info[key] for file in files)
    assert sum(cpu["taken"] for cpu in whole.info["cpus"]) == whole.info["taken"]
    assert folded("all") == Counter(";".join(["app", *sample["stack"]])
                                    for file in files for sample in file.samples)
    assert whole.info["repeated_samples"] == Trace("all/slow.trace").info["samples"]
    assert "Left out, since the traces overlap" in ringside("report", "all").stdout
    assert ringside("report", *(file.path for file in files)).stderr == ""
    seam = files[1].of_type("start")[0]["time"] - files[0].of_type("start")[0]["time"]
    assert sum(folded(f"--to={seam // 1000}us", "all").values()) == pytest.approx(
        len(files[0].samples), abs=2)


def test_a_recording_that_is_paused_and_changed(daemon):
    worker = Worker(program())
    daemon.start("web", "-p", worker.pid, "-F", 999, "-o", "ringside.trace")
    worker.burn(100)
    daemon.ctl("pause", "web")
    daemon.ctl("unpause", "web")
    daemon.ctl("set", "web", "-F", 499, "--off-cpu")
    # The thread's CPU clock also has parts of its switches, which `running` below does not.
    worker.burn(205)
    daemon.ctl("snapshot", "-p", worker.pid)
    daemon.ctl("set", "web", "--no-off-cpu")
    daemon.ctl("set", "web", "-e", "page-faults", "-c", 1)
    worker.burn(50)
    worker.process.send_signal(signal.SIGABRT)
    finish(worker.process, -signal.SIGABRT)
    daemon.ctl("stop", "web")

    trace = Trace()
    assert [trace.info[key] for key in ("pauses", "changes", "snapshots", "killed")] == [1, 3, 1, 1]
    assert list(trace.info["events"]) == ["cpu-clock", "page-faults"]
    assert "The rate changes" in ringside("report").stdout
    last_change = trace.of_type("settings")[-1]["time"]
    timed = [sample for sample in trace.samples if sample["time"] < last_change]
    assert sum(folded().values()) == len(timed)

    ringside("export", "-o", "out.otlp")
    profile = Otlp("out.otlp")
    assert profile.total("cpu") == sum(sample["weight"] for sample in timed)
    running = sum(wait["running"] for wait in trace.of_type("wait"))
    assert profile.total("wall") - profile.total("off_cpu") == pytest.approx(running, abs=1000)
    assert running >= 200e6
    assert any("crunch" in names(stack) for _, stack in profile.stacks("wall"))

    ringside("export", "-o", "out.pftrace")
    perfetto = Perfetto("out.pftrace")
    assert len(perfetto.slices["Pauses"]) == 1
    assert perfetto.instants["Recording"][-1].name == f"process {worker.pid} died of SIGABRT"
    [snapshot] = [each for each in perfetto.instants[worker.pid] if "snapshot" in each.name]
    assert "main" in snapshot.stack
