"""--lines on real recordings, and the places where debug info is found."""
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness import WORKLOADS, cc, need, ringside, run, spawn
from trace_format import read_chunks, read_manifest, read_records
from traces import TRACE, record

INLINED = ";main;work;digest_[i];mix_[i] "


@pytest.fixture(autouse=True)
def no_servers(monkeypatch, folder):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(folder / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def folded(*options):
    return ringside("export", "--format=folded", *options)


def names_from_debug_info(result):
    """Whole frames: the kernel has functions with "work" and "mix" in their names."""
    frames = re.split(r"[; \n]", result.stdout)
    return {frame.removesuffix("_[i]") for frame in frames} & {"work", "digest", "mix"}


def leaves_in_app():
    """Samples by the address of their leaf."""
    manifest, *chunks = read_chunks(Path(TRACE).read_bytes())
    known, leaves = {"module": [{"path": ""}], "frame": [None], "stack": [None]}, Counter()
    for each in (each for chunk in chunks for each in read_records(chunk, read_manifest(manifest))):
        if each["type"] in known:
            known[each["type"]] += each.get("frames", [each])
        elif each["type"] == "sample":
            frame = known["frame"][known["stack"][each["stack"]]]
            if known["module"][frame["module"]]["path"].endswith("/app"):
                leaves[frame["function"] + frame["offset"]] += 1
    return leaves


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_lines_agree_with_llvm_symbolizer(compiler, version):
    need("llvm-symbolizer")
    run(compiler, "-O2", f"-gdwarf-{version}", "-Wl,--build-id", WORKLOADS / "main.c",
        WORKLOADS / "inlined.c", "-o", "app")
    record("./app", 200)
    leaves, expected = leaves_in_app(), Counter()
    answers = run("llvm-symbolizer", "--obj=app", *map(hex, leaves)).stdout.split("\n\n")
    for count, answer in zip(leaves.values(), answers):
        name, place, *callers = answer.splitlines()
        if not place.startswith("??") and "crtstuff" not in place:
            expected[name + "_[i]" * bool(callers), place.rpartition(":")[0]] += count
    table = ringside("report", "--lines", "-n", 0).stdout.split("By line")[1]
    rows = re.findall(rf"% +(\d+)  (\S+) +({re.escape(str(WORKLOADS))}\S+)", table)
    assert {(name, place): int(count) for count, name, place in rows} == expected
    assert sum(count for (name, _), count in expected.items() if name == "mix_[i]") > 100
    assert INLINED in folded("--lines").stdout and "_[i]" not in folded().stdout


@pytest.fixture
def stripped():
    """A recording of ./app, whose names and debug info are only in hidden/info."""
    cc("app", "main.c", "inlined.c", "-g", "-Wl,--build-id")
    os.mkdir("hidden")
    run("objcopy", "--only-keep-debug", "app", "hidden/info")
    run("objcopy", "--strip-all", "--add-gnu-debuglink=hidden/info", "app")
    trace = record("./app", 60)
    assert trace.samples and not trace.within("work")
    return next(each["build_id"] for each in trace.of_type("module") if "/app" in each["path"])


def test_debug_info_beside_the_file(stripped):
    assert "no debug info for app" in folded("--lines").stderr
    os.mkdir(".debug")
    for place in "app.debug", "info", ".debug/info":
        shutil.copy("hidden/info", place)
        assert INLINED in folded("--lines").stdout, place
        os.unlink(place)


def test_debug_dir_after_the_program_is_gone(stripped):
    os.unlink("app")
    os.mkdir("empty")
    for place in f"a/.build-id/{stripped[:2]}/{stripped[2:]}.debug", "b/any/name":
        os.makedirs(os.path.dirname(place))
        shutil.copy("hidden/info", place)
        result = folded("--debug-dir=empty", "--debug-dir", place[0])
        assert INLINED in result.stdout and "app" not in result.stderr
        assert names_from_debug_info(result) == {"work", "digest", "mix"}


def test_symbols_alone_name_stripped_frames(stripped):
    run("objcopy", "--strip-debug", "hidden/info")
    assert ";main;work " in folded("--debug-dir=hidden").stdout


def test_another_build_is_never_used(stripped):
    cc("app", "main.c", "inlined.c", "-g", f"-Wl,--build-id=0x{stripped[::-1]}")
    place = f"dir/.build-id/{stripped[:2]}/{stripped[2:]}.debug"
    os.makedirs(os.path.dirname(place))
    for copy in "app.debug", "info", place:
        shutil.copy("app", copy)
    result = folded("--debug-dir=dir")
    assert not names_from_debug_info(result)
    assert "/app has another build id" in result.stderr


def test_a_file_without_a_build_id_is_not_trusted():
    record(cc("app", "main.c", "inlined.c", "-g", "-Wl,--build-id=none"), 60)
    result = folded("--lines")
    assert ";main;work " in result.stdout and "app (it has no build id)" in result.stderr


def test_damaged_debug_info_is_survived(stripped):
    whole = Path("hidden/info").read_bytes()
    for start in range(len(whole) // 4, len(whole), len(whole) // 24):
        Path("app.debug").write_bytes(whole[:start] + b"\xff\x01\x80" * 9 + whole[start + 27:])
        assert re.fullmatch(r"([^\x00-\x1f]+ \d+\n)+", folded("--lines").stdout)


@pytest.mark.parametrize("path", ["app", "app.debug", "app.dwp", "app-inlined.dwo"])
def test_a_fifo_is_never_opened(path):
    cc("app", "main.c", "inlined.c", "-g", "-gsplit-dwarf", "-Wl,--build-id")
    record("./app", 60)
    assert Path("app-inlined.dwo").exists()
    Path(path).unlink(missing_ok=True)
    os.mkfifo(path)
    assert ";main;work" in folded("--lines").stdout


def test_debuginfod(stripped, monkeypatch):
    """The test's own server, since elfutils' cannot be told to listen on loopback alone."""
    place = Path(f"served/buildid/{stripped}/debuginfo")
    place.parent.mkdir(parents=True)
    server = spawn(sys.executable, "-um", "http.server", 0, "--bind=127.0.0.1", "-d", "served")
    port = re.search(r"port (\d+)", server.stdout.readline())[1]
    monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{port}")

    cc(place, "main.c", "inlined.c", "-g", f"-Wl,--build-id=0x{stripped[::-1]}")
    assert not names_from_debug_info(folded("--lines"))
    assert Path(f"cache/{stripped}/debuginfo").exists()
    shutil.rmtree("cache")
    shutil.copy("hidden/info", place)
    assert not names_from_debug_info(folded()) and not Path("cache").exists()
    assert INLINED in folded("--lines").stdout
