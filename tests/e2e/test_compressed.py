"""Compressed traces, and files that are given as traces and are something else."""
import bz2
import gzip
import lzma
import os
import random
import subprocess
import tarfile
from pathlib import Path

import pytest
import zstandard

from harness import RINGSIDE, ringside, run
from written import MS, ORIGIN, Written, folded, written

PACKERS = {"gz": gzip.compress, "zst": zstandard.ZstdCompressor(write_checksum=True).compress,
           "xz": lzma.compress}
each_packer = pytest.mark.parametrize("ending", PACKERS)


def put(path, data):
    Path(path).write_bytes(data)
    return path


def long_trace(path="plain.trace"):
    """Ten chunks, which do not compress further."""
    trace, chance = Written(), random.Random(1)
    for number in range(10):
        trace.sample(f"part{number};{chance.randbytes(20_000).hex()}", 10).begin_chunk(reset=True)
    return Path(trace.save(path)).read_bytes()


@each_packer
def test_a_file_or_a_pipe_reads_as_if_unpacked(ending):
    data, pack = long_trace(), PACKERS[ending]
    expected = ringside("dump", "plain.trace").stdout
    for packed in pack(data), pack(data[:5]) + pack(data[5:1000]) + pack(data[1000:]):
        path = put("any-name", packed)
        assert ringside("dump", path).stdout == expected
        assert run("sh", "-c", f'cat {path} | "$0" dump -', RINGSIDE).stdout == expected
    assert folded("--from=35ms", "--to=72ms", path) == folded("--from=35ms", "--to=72ms",
                                                              "plain.trace")


def test_a_folder_has_each_once():
    os.mkdir("all")
    for number, name in enumerate(["a.trace.gz", "b.trace.zst", "c.trace.xz", "d.trace.1.gz"]):
        written({f"part{number}": 10}, "plain", origin=ORIGIN + 100 * number * MS)
        put(f"all/{name}", PACKERS[name.rpartition(".")[2]](Path("plain").read_bytes()))
    assert ringside("report", "all").stderr == ""
    os.rename("plain", "all/d.trace")
    assert folded("all") == {f"app;part{number}": 10 for number in range(4)}
    assert "d.trace.1.gz is left out, since it is a copy" in ringside("report", "all").stderr
    assert "10 of 40 samples" in ringside("report", "--from=100ms", "--to=150ms", "all").stdout


@each_packer
def test_one_that_is_cut_short_or_damaged(ending):
    packed = PACKERS[ending](long_trace())
    result = ringside("report", put("cut", packed[:len(packed) * 3 // 4]))
    assert "was not closed" in result.stderr and "part0" in result.stdout
    middle = len(packed) * 3 // 4
    put("bad", packed[:middle] + bytes(300) + packed[middle:])
    result = ringside("report", "bad", status=1)
    assert "damaged" in result.stderr and "part0" in result.stdout
    result = ringside("report", put("worse", packed[:6] + b"\xff" * 100), status=1)
    assert "cannot unpack worse" in result.stderr


def test_a_bomb_is_refused():
    head = Path(written({"main": 1})).read_bytes()[:-100]
    zeroes = PACKERS["zst"](bytes(64 << 20))
    bomb = put("bomb", zstandard.compress(head) + zeroes * 1000)
    assert "--no-limits" in ringside("report", bomb, status=1).stderr


def test_a_large_window_needs_trust():
    packer = zstandard.ZstdCompressor(compression_params=zstandard.ZstdCompressionParameters(
        window_log=30)).compressobj()
    path = put("wide", packer.compress(Path(written({"main": 1})).read_bytes()) + packer.flush())
    assert "more than 256 MiB to unpack" in ringside("report", path, status=1).stderr
    assert folded("--no-limits", path) == {"app;main": 1}


def test_what_cannot_be_unpacked_is_named():
    os.mkdir("all")
    data = Path(written({"main": 1}, "all/a.trace")).read_bytes()
    with tarfile.open("all/old.tar.gz", "w:gz") as archive:
        archive.add("all/a.trace")
    assert "all/old.tar.gz is a tar archive" in ringside("report", "all").stderr
    put("all/b.trace.bz2", bz2.compress(data))
    put("all/c.trace.gz", gzip.compress(gzip.compress(data)))
    result = ringside("report", "all", status=1)
    assert "b.trace.bz2 is compressed by bzip2" in result.stderr and "bzip2 -d" in result.stderr
    assert "c.trace.gz is compressed twice" in result.stderr and "main" in result.stdout


@pytest.mark.parametrize("form, name", [
    ("pprof", "a pprof profile"), ("otlp", "an OTLP profile"), ("perfetto", "a Perfetto trace"),
    ("html", "a web page"), ("folded", "a list of folded stacks"),
    ("perf-script", "text as `perf script` prints it")])
def test_an_export_is_named(form, name):
    written({"main;work": 10})
    ringside("export", "--format", form, "-o", "out")
    message = ringside("report", "out", status=1).stderr
    assert f"out is {name}, not a Ringside trace" in message and "exported from" in message


def test_other_files_are_named():
    written({"main": 1})
    with open("dumped", "w") as out:
        subprocess.run([RINGSIDE, "dump"], stdout=out, check=True)
    # Go's own profiles start with the time, or with a location.
    of_go = gzip.compress(bytes.fromhex("48 8080 01 0a04 0801 1002 0a04 0803 1004 5001 6001"))
    for path, words in [(put("perf.data", b"PERFILE2h" + bytes(500)), "`perf report`"),
                        (put("cpu.pprof", of_go), "`go tool pprof`"), (RINGSIDE, "is a program"),
                        ("dumped", "`ringside dump`"),
                        (put("x.gz", gzip.compress(b"")), "is empty"),
                        (put("notes", b"some words\n"), "notes is not a Ringside trace\n")]:
        assert words in ringside("report", path, status=1).stderr
