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
