"""Every interleaving of the writer, watermark and pause handshake, in spin."""
import re

import pytest

from harness import HERE, need, run


def faults(*switches):
    need("spin")
    run("spin", *[f"-D{switch}" for switch in switches], "-a", HERE.parent / "model/handshake.pml")
    run("gcc", "-DSAFETY", "-w", "-o", "pan", "pan.c")
    report = run("./pan", "-w20").stdout
    assert "depth too small" not in report
    found = re.findall(r"assertion violated (.*) \(at depth", report)
    assert f"errors: {len(found)}" in report, report
    assert found or "Search not completed" not in report
    return found


@pytest.mark.parametrize("shape", [("CPUS=1", "NESTING=2"), ("CPUS=2", "NESTING=1")])
def test_the_handshake_holds(shape):
    assert faults(*shape) == []


@pytest.mark.parametrize("missing, broken", [
    ("NO_MARK", "paused|watermark"), ("MARK_LATE", "paused|watermark"),
    ("CLOCK_LATE", "watermark"), ("NO_WAIT", "paused")])
def test_each_part_is_needed(missing, broken):
    fault, = faults(missing)
    assert re.search(broken, fault)
