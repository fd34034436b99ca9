"""Seeded damage to traces and to ELF files never crashes or hangs anything."""
import dataclasses
import json
import random
import re
import struct
from pathlib import Path

import pytest

from harness import program, ringside, run
from traces import ENOUGH, TRACE, Trace, record

pytest.importorskip("xxhash")
pytest.importorskip("zstandard")

import trace_format  # noqa: E402
from written import MS, ORIGIN, Written  # noqa: E402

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


def test_cut_or_flipped_trace_gives_only_what_was_recorded():
    whole = record(program(), 1200).records
    data = Path(TRACE).read_bytes()
    lengths = set()
    for seed in range(60):
        rng = random.Random(seed)
        read_damaged(data[:rng.randrange(len(data))] if seed % 2 else scramble(data, rng), seed)
        lines = ringside("dump", "damaged", status=None).stdout.splitlines()
        assert [json.loads(line) for line in lines] == whole[:len(lines)], f"seed {seed}"
        lengths.add(len(lines))
    assert len(lengths) > 1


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
