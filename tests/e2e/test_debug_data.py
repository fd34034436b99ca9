"""Names and unwind data are found wherever they are kept, and never taken from another file."""
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import Worker, after_mounting, cc, library, program, ringside, run, wait_until
from traces import ENOUGH, LIBC_START, MAIN, Recorder, record, user_part

DEBUG_FRAME_ONLY = ["-g", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]
NO_BUILD_ID = "-Wl,--build-id=none"
UNNAMED = r"app\+0x[0-9a-f]+"


def split_debug(app, debug, link=True):
    Path(debug).parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", app, debug)
    run("strip", app)
    if link:
        run("objcopy", f"--add-gnu-debuglink={debug}", app)


def expect_whole_but_unnamed(trace):
    """The program's four frames are all there, and none has a name."""
    stacks = [";".join(user_part(sample)) for sample in trace.samples]
    whole = [s for s in stacks if re.fullmatch(f"{UNNAMED};{LIBC_START}(;{UNNAMED}){{3}}", s)]
    assert len(whole) >= max(ENOUGH, 0.7 * len(stacks))
    assert not trace.within("decoy") and not trace.within("main")


@pytest.mark.parametrize("compression", ["none", "zlib", "zlib-gnu", "zstd"])
def test_debug_frame(unwind, compression):
    app = program(*DEBUG_FRAME_ONLY)
    run("objcopy", f"--compress-debug-sections={compression}", app)
    record(unwind, app, 150).expect_work()


def test_debug_frame_in_a_debug_file(unwind):
    split_debug(program(*DEBUG_FRAME_ONLY), "app.debug")
    record(unwind, "./app", 150).expect_work()


@pytest.mark.parametrize("debug, build_id", [
    ("app.debug", NO_BUILD_ID), ("app.debug", "-Wl,--build-id"), (".debug/app", NO_BUILD_ID)])
def test_debuglink(unwind, debug, build_id):
    split_debug(program("-g", build_id), debug)
    record(unwind, "./app", 150).expect_work()


@pytest.mark.parametrize("build_id", [NO_BUILD_ID, "-Wl,--build-id"])
def test_debuglink_to_another_build(unwind, build_id):
    split_debug(program("-g", build_id), "app.debug")
    split_debug(program("-g", build_id, output="other", leaf="decoy"), "app.debug")
    expect_whole_but_unnamed(record(unwind, "./app", 200))


@pytest.mark.parametrize("seen_by", ["recorder", "target"])
def test_build_id_folder(unwind, seen_by):
    build_id = "c0ffee" + "12" * 17
    app = program("-g", f"-Wl,--build-id=0x{build_id}")
    split_debug(app, f"debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug", link=False)
    mounted = after_mounting("mount --bind debug /usr/lib/debug")
    if seen_by == "recorder":
        record(unwind, app, 150, prefix=mounted).expect_work()
    else:
        record(unwind, *mounted, app, 300).expect_work()


@pytest.mark.parametrize("place", ["root", "folder"])
def test_a_copy_that_was_seen_first_hides_no_debug_file(place):
    """Copies share what is read from them, as the same library in two containers' images does."""
    app = program("-g")
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", app).stdout)[1]
    debug = f"debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    split_debug(app, debug if place == "root" else "second/app.debug", link=place == "folder")
    Path("second").mkdir(exist_ok=True)
    prefix = after_mounting("mount --bind debug /usr/lib/debug") if place == "root" else []
    workers = Worker(app), Worker(*prefix, shutil.copy(app, "second/app"))
    recorder = Recorder("-p", ",".join(str(worker.pid) for worker in workers))
    for worker in workers:
        worker.burn(300)
        wait_until(lambda: f'"sample","pid":{worker.pid}' in re.sub(
            r'"time":\d+,', "", ringside("dump", status=None).stdout), "its samples")
    named = {sample["pid"] for sample in recorder.stop().within("crunch")}
    assert workers[1].pid in named


def test_mini_debug_info(unwind):
    split_debug(program(), "mini", link=False)
    run("xz", "mini")
    run("objcopy", "--add-section", ".gnu_debugdata=mini.xz", "app")
    record(unwind, "./app", 150).expect_work()


def test_stripped(unwind):
    expect_whole_but_unnamed(record(unwind, program("-s"), 200))


def test_no_section_headers(unwind):
    image = bytearray(Path(program("-rdynamic")).read_bytes())
    image[40:48] = bytes(8)  # e_shoff
    image[60:64] = bytes(4)  # e_shnum and e_shstrndx
    Path("app").write_bytes(image)
    record(unwind, "./app", 150).expect(MAIN, "work")


def test_sizeless_symbol_does_not_name_what_follows(unwind):
    app = cc("app", "main.c", cc("libwork.so", "sizeless.S", "work.c", "-DLEAF=crunch", "-shared",
                                 "-fPIC", "-s"))
    trace = record(unwind, app, 150)
    trace.expect(MAIN, "work")
    assert not trace.within("marker")
    assert sum(s["stack"][-1].startswith("libwork.so+0x") for s in trace.samples) >= ENOUGH


def test_cxx_names(unwind):
    trace = record(unwind, cc("app", "templates.cc"), 150)
    names = {name for s in trace.samples for name in s["stack"] if "Basket" in name}
    assert len(names) == 1 and min(names).startswith("shop::Basket<long>::weigh")
    trace.expect(MAIN, min(names))


@pytest.mark.parametrize("symbol, name", [
    ("_ZN5store6ledger6settle17h0123456789abcdefE", "store::ledger::settle"),
    ("_RNvNtCs1234_5store6ledger6settle", "store::ledger::settle"),
    ("versioned@@V_2", "versioned"),
])
def test_symbol_spelling(symbol, name):
    run("objcopy", "--redefine-sym", f"crunch={symbol}", program())
    record("./app", 150).expect_work(name)


def test_separators_in_a_name_stay_in_one_folded_frame():
    run("objcopy", "--redefine-sym", "crunch=<[u8; 32] as\nHash>::hash", program())
    record("./app", 150)
    folded = ringside("export", "--format=folded").stdout
    assert re.search(r";main;work;<\[u8: 32\] as\\x0aHash>::hash \d+$", folded, re.M)


def test_awkward_path(unwind):
    awkward = Path(os.fsdecode(b"caf\xe9 \n(deleted) ;x"))
    awkward.mkdir()
    library(f"{awkward}/libwork.so")
    app = cc(f"{awkward}/a p p", "main.c", f"./{awkward}/libwork.so")
    record(unwind, app, 150).expect_work()
