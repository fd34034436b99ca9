"""The trace is what docs/trace-format.md says that it is."""
import signal
from collections import Counter
from pathlib import Path

import pytest

from harness import Worker, program, ringside
from traces import TRACE, Recorder, Trace, record

pytest.importorskip("xxhash")
pytest.importorskip("zstandard")

import trace_format  # noqa: E402


def record_family():
    return record("sh", "-c", f"{program()} 1200; /usr/bin/python3 -c 'import json'; ls -R /bin/")


def record_loss():
    worker = Worker(program())
    recorder = Recorder("-F", 5000, "--ring-size=128K", "-p", worker.pid)
    recorder.process.send_signal(signal.SIGSTOP)
    worker.burn(1000)
    recorder.process.send_signal(signal.SIGCONT)
    worker.burn(300)
    trace = recorder.stop()
    assert trace.info["lost"]
    return trace


@pytest.mark.parametrize("make", [record_family, record_loss])
def test_independent_reader(make):
    trace = make()
    chunks = trace_format.read_trace(Path(TRACE).read_bytes())
    ours = [record for _, records in chunks for record in records]
    for mine, theirs in zip(ours, trace.records, strict=True):
        assert mine == theirs

    *body, (_, footer) = chunks
    assert len(body) > 1 and ours[0]["type"] == "start"
    taken, named = Counter(), set()
    for chunk, records in body:
        times = [record["time"] for record in records if "time" in record] or [0]
        assert (chunk.first, chunk.last) == (times[0], times[-1])
        for each in records:
            if each["type"] in ("sample", "lost"):
                taken[each["cpu"]] += each.get("count", 1)
            if each["type"] == "thread":
                named.add(each["tid"])
            assert each["type"] != "sample" or each["tid"] in named
        assert Counter(dict(enumerate(trace_format.Cursor(chunk.sequence_point).ulebs()))) == taken

    *index, totals = footer
    assert index == [{"type": "index", "offset": chunk.offset, "first": chunk.first,
                      "last": chunk.last, "reset": chunk.reset} for chunk, _ in body]
    assert totals == {"type": "totals", "taken": taken.total(), "samples": len(trace.samples),
                      "lost": taken.total() - len(trace.samples),
                      "late": sum("late" in record and "time" in record for record in ours),
                      "incomplete": sum(sample["incomplete"] for sample in trace.samples)}


def test_unknown_records_and_chunks_are_passed_over():
    expected = record(program(), 100).samples
    chunks = trace_format.read_chunks(Path(TRACE).read_bytes())
    uleb = trace_format.uleb
    chunks[0].contents += uleb(900) + b"\x01\x06future\x01\x04size\x00"
    # Timed, and with its delta taken from the chunk's start, so the later times stay the same.
    chunks[1].contents = uleb(900 << 2 | 1) + uleb(7) + b"\x01\x2a" + chunks[1].contents
    chunks[1].first -= 7
    chunks.insert(2, trace_format.Chunk(0, 77, 0, 0, 0, b"", b"of a later release"))
    Path("later").write_bytes(trace_format.write_chunks(chunks))
    assert Trace("later").samples == expected != []


def test_later_version_is_refused():
    record("true")
    data = Path(TRACE).read_bytes()
    Path("later").write_bytes(data[:8] + b"\x02" + data[9:])
    assert "version" in ringside("info", "later", status=1).stderr
