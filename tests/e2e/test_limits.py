"""A small trace cannot make a reading command take gigabytes or minutes."""
import random
import subprocess
from pathlib import Path

import pytest

from harness import RINGSIDE, cc, ringside, run
from traces import TRACE, record

pytest.importorskip("xxhash")
pytest.importorskip("zstandard")

import trace_format  # noqa: E402
from trace_format import uleb  # noqa: E402
from written import MS, Written  # noqa: E402

DEPTH = 4096
LONG = "\1" * 2**20
EXPORTS = {name: ["export", f"-f{name}"]
           for name in ("folded", "html", "pprof", "otlp", "perfetto", "perf-script")}
COMMANDS = {"info": ["info"], "dump": ["dump"], "report": ["report", "-n0", "--tasks"],
            "tree": ["report", "--tree", "--min-percent=0"], "diff": ["diff", "bomb"],
            "callers": ["report", "--callers=leaf"], "wakers": ["report", "-swaker", "-n0"],
            **EXPORTS}


def repeat(trace, count, kind, timed=True, /, **values):
    chunk = trace.chunks[-1]
    before = len(chunk.contents)
    trace.put(kind, values, timed)
    chunk.contents += chunk.contents[before:] * (count - 1)


def chain(trace, name="f"):
    """The stack with each id up to DEPTH is that deep."""
    trace.stack(name)
    trace.put("stack", {"parent": 1, "frames": b"\1" * (DEPTH - 1)})


def zeros(trace):
    trace.chunks += [trace_format.Chunk(0, 77, 0, 0, 0, b"", bytes(40 << 20))] * 12


def records(trace):
    repeat(trace, 3_000_000, "exit", False)


def definitions(trace):
    trace.stack("f")
    repeat(trace, 14000, "stack", False, frames=b"\1" * DEPTH)


def long_name_in_many_frames(trace):
    trace.stack(LONG)
    repeat(trace, DEPTH, "frame", False, name=1)
    trace.put("stack", {"frames": b"".join(map(uleb, range(1, DEPTH)))})
    trace.event("sample", stack=DEPTH, weight=MS)


def long_name_in_a_deep_stack(trace):
    chain(trace, LONG)
    trace.event("sample", stack=DEPTH, weight=MS)


def many_samples_of_a_deep_stack(trace):
    chain(trace)
    repeat(trace, 500_000, "sample", stack=DEPTH, incomplete=True)


def deep_stacks_in_many_threads(trace):
    chain(trace)
    for tid in range(40):
        trace.event("thread", pid=1, tid=1, name=str(tid))
        trace.chunks[-1].contents += b"".join(
            b"\x1c\x08\1\1\0\1\0\0" + uleb(stack) for stack in range(DEPTH // 2, DEPTH))


def callers_that_share_nothing(trace):
    chain(trace)
    trace.put("string", {"text": "leaf"})
    trace.put("frame", {"name": 2})
    trace.put("frame", {"function": 1})
    for step in range(1, DEPTH - 1):
        trace.put("frame", {"function": step})
        trace.put("stack", {"parent": DEPTH - 2, "frames": uleb(3 + step) + b"\2"})
        trace.event("sample", stack=DEPTH + 2 * step, weight=MS)


def long_command_in_many_processes(trace):
    trace.event("process", pid=1, command=LONG)
    repeat(trace, 100_000, "fork", pid=2, tid=2, parent=1)


def long_name_in_many_wakeups(trace):
    trace.event("thread", pid=1, tid=1, name=LONG)
    trace.idle(1)
    for tid in range(2, 500):
        trace.event("wait", pid=1, tid=1, blocked=1, waker_pid=1, waker_tid=tid)


def long_kind_in_many_tasks(trace):
    trace.stack(LONG)
    repeat(trace, 100_000, "task", pid=1, tid=1, kind=1, task=1)


def long_waits(trace):
    trace.idle(10**9).event("clock")
    repeat(trace, 500_000, "wait", pid=1, tid=1, blocked=10**15)


def deep_and_shallow_stacks_in_turn(trace):
    chain(trace)
    chunk = trace.chunks[-1]
    before = len(chunk.contents)
    for stack in DEPTH, 100:
        trace.event("sample", pid=1, tid=1, stack=stack, weight=1)
    chunk.contents += chunk.contents[before:] * 500_000


def read(command, *more):
    """The exit status, the message, and the most memory that it had, in MiB."""
    result = run("/usr/bin/time", "-f%M", "-omemory", RINGSIDE, *COMMANDS[command], *more,
                 stdout=subprocess.DEVNULL, status=None)
    return result.returncode, result.stderr, int(Path("memory").read_text().split()[-1]) // 1024


def save(make):
    trace = Written(off_cpu=True, **{"async": True})
    make(trace)
    trace.begin_chunk()
    return Path(trace.save("bomb"))


UNPACKED, RECORDS = "unpacks to too much", "has too many records"
MEMORY, OUTPUT, TIME = "needs too much memory", "gives too much output", "takes too long to read"
# Each with the commands that it is meant to make expensive, and the limit that stops them.
# With None, a command has no need of a limit; and with
# PERHAPS, a fast machine gets to the end in time.
PERHAPS, SLOW_OUTPUT = "perhaps", "slow output"
# Filling memory, or encoding that much, takes time, which can run out first on a slow machine.
AT_FIRST = {MEMORY: [MEMORY, TIME], SLOW_OUTPUT: [OUTPUT, TIME], PERHAPS: [TIME]}
BOMBS = [(zeros, "info dump report diff pprof", UNPACKED),
         (records, "info report", RECORDS),
         (definitions, "info", MEMORY),
         (long_name_in_many_frames, "report pprof", None),
         (long_name_in_a_deep_stack, "dump tree", MEMORY),
         (long_name_in_a_deep_stack, "folded perf-script", OUTPUT),
         (many_samples_of_a_deep_stack, "info", None),
         (many_samples_of_a_deep_stack, "perf-script", OUTPUT),
         (deep_stacks_in_many_threads, "folded", MEMORY),
         (deep_stacks_in_many_threads, "otlp", PERHAPS),
         (callers_that_share_nothing, "callers", MEMORY),
         (long_command_in_many_processes, "html", None),
         (long_name_in_many_wakeups, "wakers", MEMORY),
         (long_kind_in_many_tasks, "report", None),
         (long_kind_in_many_tasks, "perfetto", SLOW_OUTPUT),
         (long_waits, "html", None),
         (deep_and_shallow_stacks_in_turn, "html", TIME)]


@pytest.mark.parametrize("make, commands, limit", BOMBS)
def test_expansion_is_refused(make, commands, limit):
    assert save(make).stat().st_size < 200_000
    for command in commands.split():
        status, said, mebibytes = read(command, "bomb")
        assert mebibytes < 1024, command
        if limit is None or (limit is PERHAPS and status == 0):
            assert status == 0, command
            continue
        assert status == (2 if command == "diff" else 1), command
        assert said in [f"ringside: the trace {passed} for its size; if you trust it, add "
                        "--no-limits\n" for passed in AT_FIRST.get(limit, [limit])], command


def test_the_watchdog_does_not_pass_for_a_regression():
    save(definitions)
    status, said, _ = read("diff", "bomb")
    assert status == 2 and "--no-limits" in said


def test_a_refused_export_leaves_no_file():
    """Nor does the peak of the process that starts it hide the command's own memory."""
    save(definitions)
    bytearray(b"\1") * 2**30
    assert "--no-limits" in ringside("export", "-o", "out.html", "bomb", status=1).stderr
    assert [path.name for path in Path().iterdir()] == ["bomb"]


@pytest.mark.parametrize("choices", [0, 20])
def test_deep_recursion_opens_with_no_padding(choices):
    trace = record(cc("recursion", "recursion.c"), choices, 300)
    assert sum(len(sample["stack"]) > 900 for sample in trace.samples) > 100
    data = Path(TRACE).read_bytes()
    assert b"\x50\x2a\x4d\x18" not in data
    # What a byte allows must be enough, since a trace can go on like this for any time.
    assert len(ringside("export", "-fperf-script").stdout) < 256 * 1024 * len(data)
    nodes = sum(len(each["frames"]) for each in trace.of_type("stack"))
    assert 256 * nodes < 16 * 1024 * len(data)


def test_deep_recursion_may_give_much_output():
    trace, chance = Written(), random.Random(1)
    trace.stack("a_function_with_a_long_name" * 8)
    trace.put("stack", {"parent": 1, "frames": b"\1" * 1023})
    for _ in range(3000):
        trace.now += MS + chance.randrange(2000)
        trace.event("sample", stack=1024, weight=MS)
    trace.save("bomb")
    for command in ("info", "tree", "diff", *EXPORTS):
        assert read(command, "bomb")[:2] == (0, ""), command


def test_the_limits_can_be_lifted():
    save(records)
    assert read("info", "--no-limits", "bomb")[:2] == (0, "")
    assert "no samples" in read("diff", "--no-limits", "bomb")[1]


def test_several_files_share_the_limits():
    bomb = save(lambda trace: repeat(trace, 800_000, "exit", False)).read_bytes()
    Path("all").mkdir()
    assert read("info", "bomb")[0] == 0
    for number in range(3):
        Path(f"all/{number}.trace").write_bytes(bomb)
    assert "--no-limits" in read("info", "all")[1]


def test_false_headers_cannot_make_the_search_slow():
    start = Path(Written().save()).read_bytes()[:-16]
    start = start[:start.rindex(b"RSCK")]
    header = trace_format.CHUNK_HEADER.pack(b"RSCK", 2, 0, 2, 0, 2**19, 0, 0, 0)
    Path("bomb").write_bytes(start + header * 30_000)
    assert "--no-limits" in read("info", "bomb")[1]


@pytest.mark.parametrize("kind, values", [
    ("sample", {"stack": 2**32}), ("stack", {"parent": 2**63}), ("frame", {"name": 2**64 - 1}),
    ("stack", {"frames": b"\1" * (DEPTH + 1)}), ("string", {"text": LONG + "x"})])
def test_what_no_recorder_writes_is_damage(kind, values):
    trace = Written().sample("main")
    trace.put(kind, values)
    assert "damaged" in ringside("report", trace.save(), status=1).stderr


def test_huge_numbers_cost_nothing():
    trace = Written(off_cpu=True).sample("main")
    for number in (2**31, 2**63, 2**64 - 1):
        trace.now += 2**61
        trace.event("counters", cpu=number, taken=1)
        trace.event("lost", cpu=number, count=number)
        trace.event("sample", pid=number, tid=number, cpu=number, weight=1, stack=1)
        trace.event("wait", pid=number, tid=number, blocked=number, count=number, stack=1)
    trace.save("bomb")
    for command in ("info", "dump", "tree", "wakers", "diff", *EXPORTS):
        status, _, mebibytes = read(command, "bomb")
        assert status == 0 and mebibytes < 100, command
