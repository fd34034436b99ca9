"""The part of the kernels suite that runs every day: older verifiers refuse what newer accept."""
import json
import re

import pytest

import qemu
from harness import RINGSIDE, cc, program
from traces import MAIN


@pytest.mark.parametrize("series", qemu.SERIES)
def test_record_wait_and_snapshot(series):
    programs = [RINGSIDE, program(output="alpha", leaf="alpha"),
                program(output="omega", leaf="omega"), cc("game", "ping_pong.c")]
    results = qemu.boot(series, "short", programs, "-smp", 1, *qemu.OWN_CLOCK)
    trace = qemu.load(results, "short")
    trace.expect_work("omega")
    assert any(sample["unwinder"] == 1 for sample in trace.within("omega"))
    assert sum("nap" in wait["stack"] and wait["blocked"] > 0
               for wait in trace.of_type("wait")) == 20
    [thread] = json.loads((results / "short/snapshot.json").read_text())["threads"]
    assert re.match(f"{MAIN};work;alpha", ";".join(thread["stack"]))
