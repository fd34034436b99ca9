"""Seeded damage to traces and to ELF files never crashes, hangs or invents anything."""
import dataclasses
import json
import random
import re
import struct
from pathlib import Path

import pytest

from harness import RINGSIDE, program, ringside, run
from traces import ENOUGH, TRACE, Trace, record

pytest.importorskip("xxhash")
pytest.importorskip("zstandard")

import trace_format  # noqa: E402
from written import MS, ORIGIN, Written  # noqa: E402

LOST_ROOT = "[incomplete: damaged trace]"
READERS = [["report"], ["export", "--format=folded"], ["info", "--json"], ["info"], ["dump"]]


def scramble(data, rng, start=0, size=None):
    """Extreme values are likelier than in pure noise, since they are what overflows."""
    data, end = bytearray(data), len(data) if size is None else start + size
    for _ in range(rng.choice([1, 2, 8])):
        at = rng.randrange(start, end)
        patch = rng.choice([rng.randbytes(1), rng.randbytes(4), bytes(4), b"\xff" * 9, b"\x7f"])
        patch = patch[:end - at]
        data[at:at + len(patch)] = patch
    return bytes(data)


def read_damaged(data, seed):
    Path("damaged").write_bytes(data)
    result = ringside(*READERS[seed % len(READERS)], "damaged", status=None)
    assert result.returncode in (0, 1), f"seed {seed}: {result.stderr}"
    assert re.fullmatch(r"(ringside: .*\n)*", result.stderr), f"seed {seed}: {result.stderr}"
    assert result.returncode == 0 or result.stderr


def dump_of(data, by_pipe=False):
    Path("damaged").write_bytes(data)
    result = (run("sh", "-c", 'cat damaged | "$0" dump -', RINGSIDE, status=None) if by_pipe else
              ringside("dump", "damaged", status=None))
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def agrees(stack, truth):
    """From the leaf, each frame is the right one or says that it is not known."""
    if stack[:1] == [LOST_ROOT]:
        stack, truth = stack[1:], truth[len(truth) - len(stack) + 1:]
    return len(stack) == len(truth) and all(
        mine in (right, "[damaged]", "[damaged]_[k]", "[incomplete: [damaged]]")
        for mine, right in zip(stack, truth))


def test_cut_or_flipped_trace_gives_only_what_was_recorded():
    script = f"{program()} 100; sleep 1; ./app 100; ls -l /usr/bin; sleep 1; ./app 100"
    whole = record("sh", "-c", script).records
    data = Path(TRACE).read_bytes()
    chunks = trace_format.read_trace(data)
    ends = [chunk.offset for chunk, _ in chunks[1:]]
    truth = {(each["time"], each["cpu"]): each for each in whole if each["type"] == "sample"}
    mended = 0
    for seed in range(30):
        rng = random.Random(seed)
        at = rng.randrange(chunks[0][0].offset, len(data))
        flipped = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1:]
        read, said = dump_of(flipped if seed % 3 else data[:at], by_pipe=seed % 2)
        assert ("damaged" if seed % 3 else "not closed" if at >= ends[0] else "") in said != ""
        before = [each for (_, records), end in zip(chunks, ends) if end <= at for each in records]
        after = [each for chunk, records in chunks if chunk.offset > at and seed % 3
                 for each in records]
        assert read[:len(before)] == before, f"seed {seed}"
        samples = [each for each in read if each["type"] == "sample"]
        assert len(samples) == sum(each["type"] == "sample" for each in before + after)
        for sample in samples:
            right = truth[sample["time"], sample["cpu"]]
            assert agrees(sample["stack"], right["stack"]), f"seed {seed}"
            assert sample["incomplete"] == (right["incomplete"] or LOST_ROOT in sample["stack"])
            mended += sample != right
    assert mended


def without_chunk(trace, number, recaps=True):
    """Saves it with a flipped bit in that chunk."""
    if not recaps:
        for chunk in trace.chunks[2:]:
            source = trace_format.Cursor(chunk.contents)
            source.uleb(), source.counted()
            chunk.contents = source.read()
    data = bytearray(Path(trace.save()).read_bytes())
    data[trace_format.read_chunks(data)[number].offset + 50] ^= 1
    Path(TRACE).write_bytes(data)


def salvaged(*arguments):
    result = ringside("export", "-ffolded", *arguments, status=1)
    assert "went on after 1 gap" in result.stderr
    return sorted(result.stdout.splitlines())


def three_parts(**start):
    trace = Written(**start).sample("main;early")
    trace.begin_chunk()
    return trace.sample("main;middle;inner")


def test_stacks_keep_what_is_known_of_them():
    trace = three_parts()
    trace.begin_chunk()
    trace.sample("main;early", 2).sample("main;late;inner", 4).sample("main;middle;late", 5)
    without_chunk(trace, 2)
    assert salvaged() == [f"app;{LOST_ROOT};late 5", "app;main;early 3",
                          "app;main;late;[damaged] 4"]
    info = json.loads(ringside("info", "--json", status=1).stdout)
    assert (info["damaged"], info["closed"], info["gaps"], info["samples"]) == (True, False, 1, 12)
    assert info["incomplete_reasons"] == {"damaged trace": 5} and info["gap_bytes"] > 48
    for command in [*READERS, ["diff", TRACE], *(["export", "-oout", f"-f{name}"] for name in (
            "html", "pprof", "otlp", "perfetto", "perf-script"))]:
        status = 2 if command[0] == "diff" else 1
        assert "the trace is damaged after byte" in ringside(*command, TRACE, status=status).stderr


def test_ids_from_before_a_lost_reset_are_not_used():
    trace = Written().sample("main;early")
    trace.begin_chunk(reset=True)
    trace.sample("other;middle")
    trace.begin_chunk()
    trace.sample("other;middle", 2)
    trace.begin_chunk(reset=True)
    without_chunk(trace.sample("main;late", 3), 2)
    assert salvaged() == [f"[unnamed];{LOST_ROOT} 2", "app;main;early 1", "app;main;late 3"]


def test_reading_does_not_go_on_at_a_chunk_with_no_recap():
    trace = three_parts()
    trace.begin_chunk()
    without_chunk(trace.sample("main;early", 2), 2, recaps=False)
    result = ringside("export", "-ffolded", status=1)
    assert result.stdout == "app;main;early 1\n" and "only what comes before" in result.stderr


def test_names_and_settings_that_may_have_changed_are_forgotten():
    trace = three_parts(recording="web").thread(10, 10, "renamed").change(event="page-faults")
    trace.sample("main;early").begin_chunk()
    without_chunk(trace.sample("main;early", 2), 2)
    assert salvaged() == ["app;main;early 1"]
    assert salvaged("--event=[unknown]") == ["[unnamed];main;early 2"]


def test_damage_behind_valid_checksums():
    record("sh", "-c", f"{program()} 60; ls -lR /usr/bin")
    chunks = trace_format.read_chunks(Path(TRACE).read_bytes())
    for seed in range(500):
        rng = random.Random(seed)
        victim = rng.choice([chunk for chunk in chunks if chunk.contents])
        damaged = dataclasses.replace(victim, contents=scramble(victim.contents, rng))
        read_damaged(trace_format.write_chunks(damaged if c is victim else c for c in chunks), seed)


def daemons_file(number):
    trace = Written(origin=ORIGIN + 50 * number * MS, recording="web", file=f"{number}.trace")
    trace.event("clock", monotonic=trace.now, utc=10**18 + trace.now)
    trace.event("process", pid=10, command="app", container="ab" * 32, pod="pod", namespace="shop")
    trace.sample("main;one", 3).event("pause", number=1)
    trace.idle(5).event("unpause", number=1)
    trace.change(event="cycles", off_cpu=True).sample("main;two", 3).wait("main", 10, 2, 1, 1, 11)
    trace.change(off_cpu=True).sample("main;three", 3).event("killed", pid=10, signal=9)
    trace.event("snapshot", pid=10, threads=1, taken_at=trace.now)
    trace.event("snapshot_thread", pid=10, tid=12, state="sleeping", stack=trace.stack("main"))
    trace.event("counters", taken=9)
    return Path(trace.save(f"{number}.trace"))


def test_damage_to_one_of_a_daemons_files():
    commands = [["info"], ["report", "--by=container,pod,waker", "--from=2ms"],
                ["export", "-fhtml", "--measure=wall"], ["export", "-fperfetto", "--to=120ms"],
                ["export", "-fotlp", "--max-samples=2"], ["export", "-fpprof", "--max-depth=1"],
                ["export", "-ffolded", "--pod=shop/pod"]]
    files = {path: path.read_bytes() for path in map(daemons_file, range(3))}
    for seed in range(280):
        rng = random.Random(seed)
        path = rng.choice(list(files))
        chunks = trace_format.read_chunks(files[path])
        victim = rng.choice([chunks[1], chunks[1], chunks[2]])
        victim.contents = scramble(victim.contents, rng)
        victim.first = rng.choice([victim.first] * 5 + [1, 2**63, 2**64 - 9])
        path.write_bytes(trace_format.write_chunks(chunks))
        result = ringside(*commands[seed % len(commands)], ".", status=None)
        assert result.returncode in (0, 1), f"seed {seed}: {result.stderr}"
        assert re.fullmatch(r"(ringside: .*\n)*", result.stderr), f"seed {seed}: {result.stderr}"
        path.write_bytes(files[path])


def regions(image):
    """By name, the offset and size of each section and of the section headers."""
    table, = struct.unpack_from("<Q", image, 40)
    count, strings = struct.unpack_from("<HH", image, 60)
    headers = [struct.unpack_from("<I20xQQ", image, table + 64 * i) for i in range(count)]
    names = image[headers[strings][1]:]
    found = {names[name:].partition(b"\0")[0].decode(): (at, size) for name, at, size in headers}
    return {**found, "section headers": (table, 64 * count), "section table place": (58, 6)}


# None of these is read by a program that starts, works and exits.
@pytest.mark.parametrize("region", [
    ".eh_frame", ".eh_frame_hdr", ".debug_frame", ".symtab", ".strtab", ".shstrtab",
    ".note.gnu.build-id", ".gnu_debuglink", ".gnu_debugdata", "section headers",
    "section table place"])
def test_damaged_program(region):
    program("-g", *["-fno-asynchronous-unwind-tables"] * (region == ".debug_frame"))
    if region.startswith(".gnu_debug"):
        run("sh", "-ec", """objcopy --only-keep-debug app debug; xz --keep debug; strip app
            objcopy --add-gnu-debuglink=debug --add-section .gnu_debugdata=debug.xz app""")
        if region == ".gnu_debugdata":
            Path("debug").unlink()
    image = Path("app").read_bytes()
    for seed in range(20):
        damaged = bytearray(scramble(image, random.Random(seed), *regions(image)[region]))
        if region != ".note.gnu.build-id":
            # With one build id they would count as one file, and only the first would be read.
            at, size = regions(image)[".note.gnu.build-id"]
            damaged[at + size - 1] = seed
        Path(f"damaged-{seed}").write_bytes(damaged)
        Path(f"damaged-{seed}").chmod(0o755)
    trace = record("sh", "-ec", f"for each in damaged-*; do ./$each 15; done; {program()} 100")
    last = trace.of_type("exec")[-1]["pid"]
    assert sum(sample["pid"] == last for sample in trace.within("crunch")) >= ENOUGH
    assert len({sample["pid"] for sample in Trace().samples}) > 20
