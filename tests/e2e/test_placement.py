"""Which file is behind a mapping, when its numbers, its offset or its kind of memory mislead."""
import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from harness import (Worker, after_mounting, cc, library, need, program, ringside, run, spawn,
                     stopped, wait_until)
from traces import ENOUGH, INCOMPLETE, MAIN, Recorder, record

PAGE = os.sysconf("SC_PAGESIZE")
LEAVES = {"alpha": 200, "omega": 400}
MOUNT = "mount -o loop disk top"


def make_disk():
    need("mkfs.btrfs", "btrfs")
    run("truncate", "-s", "128M", "disk")
    run("mkfs.btrfs", "-q", "disk")
    for name in "top", "here":
        Path(name).mkdir()


def make_twins(how="subvolumes", build=program):
    """top/alpha/app and top/omega/app differ, and have one inode number."""
    make_disk()
    for leaf, size in LEAVES.items():
        build(f"-DLOCALS={size}", output=leaf, leaf=leaf)
    second = "snapshot top/alpha" if how == "snapshots" else "create"
    run(*after_mounting(f"""{MOUNT}
        btrfs subvolume create top/alpha; cp alpha top/alpha/app
        btrfs subvolume {second} top/omega; cp omega top/omega/app
        test $(stat -c %i top/alpha/app) = $(stat -c %i top/omega/app)"""), "true")


def inside(leaf, how="bind"):
    """A shell command's start, after which here/app is that twin."""
    mount = {"bind": f"mount --bind top/{leaf} here",
             "overlay": f"mount -t overlay -o lowerdir=top/{leaf}:top/empty overlay here",
             "layers": f"mount --bind merged/{leaf} here"}[how]
    return f"unshare -m sh -ec '{mount}; exec \"$@\"' -"


def wait_for_samples(leaf):
    wait_until(lambda: ringside("dump", status=None).stdout.count(f'"{leaf}"') > 2 * ENOUGH,
               f"samples in {leaf}")


def expect_apart(trace, or_else=None):
    for leaf in LEAVES:
        trace.expect(f"{MAIN};work", leaf, or_else=or_else, share=0.5)
    alpha, omega = ({sample["pid"] for sample in trace.within(leaf)} for leaf in LEAVES)
    assert len(alpha) == len(omega) == 1 and alpha != omega


@pytest.mark.parametrize("how, mount, then", [
    ("subvolumes", "bind", ";"), ("subvolumes", "bind", "&"), ("snapshots", "bind", ";"),
    ("snapshots", "overlay", ";"), ("subvolumes", "overlay", "&")])
def test_twins_at_one_path(how, mount, then):
    make_twins(how)
    first, second = (f"{inside(leaf, mount)} here/app 300" for leaf in LEAVES)
    expect_apart(record(*after_mounting(f"{MOUNT}; mkdir top/empty"), "sh", "-c",
                        f"{first} {then} {second}; wait"))


def test_twins_in_the_layers_of_one_overlay():
    make_twins()
    setup = f"""{MOUNT}; mkdir merged
        for leaf in alpha omega; do mkdir top/$leaf/$leaf; mv top/$leaf/app top/$leaf/$leaf; done
        mount -t overlay -o lowerdir=top/alpha:top/omega overlay merged"""
    script = ";".join(f"{inside(leaf, 'layers')} here/app 300" for leaf in LEAVES)
    expect_apart(record(*after_mounting(setup), "sh", "-c", script))


def test_twins_at_two_paths():
    make_twins()
    expect_apart(record(*after_mounting(MOUNT), "sh", "-c", "top/alpha/app 300; top/omega/app 300"))


def test_twin_libraries():
    make_twins(build=lambda *flags, output, leaf: library(output, *flags, leaf=leaf))
    shutil.copy("alpha", "here/app")
    cc("host", "main.c", "here/app")
    script = ";".join(f"{inside(leaf)} ./host 300" for leaf in LEAVES)
    expect_apart(record(*after_mounting(MOUNT), "sh", "-c", script))


def test_twins_that_are_running_already():
    make_twins()
    script = "".join(f"{inside(leaf)} here/app 60000 & echo $!; " for leaf in LEAVES) + "wait"
    parent = spawn(*after_mounting(MOUNT), "sh", "-c", script)
    for _ in LEAVES:
        name = Path(f"/proc/{int(parent.stdout.readline())}/comm")
        wait_until(lambda: name.read_text() == "app\n", "the program to start")
    recorder = Recorder("-p", parent.pid)
    for leaf in LEAVES:
        wait_for_samples(leaf)
    expect_apart(recorder.stop(), or_else=f"{INCOMPLETE}(;work)?")


def record_unwatched(setup, first, second):
    """Records two shell commands. The second starts and ends while the recorder is stopped."""
    shell = spawn(*after_mounting(setup), "sh", "-ec",
                  f"echo; read _; {first}; echo; read _; {second}; echo")
    shell.stdout.readline()
    recorder = Recorder("-p", shell.pid, "--ring-size", "16M", "-F", 499)

    def step():
        print(file=shell.stdin, flush=True)
        assert shell.stdout.readline() == "\n"

    step()
    with stopped(recorder.process.pid):
        step()
    return recorder.finish()


def test_a_twin_that_is_gone_gets_no_names_from_the_other():
    make_twins()
    trace = record_unwatched(MOUNT, *(f"{inside(leaf)} here/app 300" for leaf in LEAVES))
    trace.expect_work("alpha")
    assert len({sample["pid"] for sample in trace.within("alpha")}) == 1
    assert len(trace.within("[incomplete: file unreadable]")) >= ENOUGH


@pytest.mark.parametrize("setup", [
    "mount -t tmpfs none top; cp app top; mount --bind top here",
    "mount -t tmpfs none top; cp app top; mount -t overlay -o lowerdir=top:empty overlay here"])
def test_a_program_that_is_gone_keeps_its_names_without_subvolumes(setup):
    program()
    for name in "top", "here", "empty":
        Path(name).mkdir()
    trace = record_unwatched(setup, "here/app 300", "here/app 300")
    assert len({sample["pid"] for sample in trace.within("crunch")}) == 2


def freestanding(*flags):
    return [cc(f"{leaf}.so", "freestanding.c", "-shared", "-nostdlib", "-fPIC", f"-DLEAF={leaf}",
               f"-DLOCALS={size}", f"-Wl,-e,{leaf}", *flags) for leaf, size in LEAVES.items()]


def append_images(path, images):
    """Returns where each starts."""
    starts = []
    with open(path, "ab") as out:
        for image in images:
            out.write(b"\1" * (-out.tell() % PAGE or PAGE))
            starts.append(out.tell())
            out.write(Path(image).read_bytes())
    return starts


def zip_images(path, images):
    """Stores them on page boundaries, by padding their names, and returns where each starts."""
    fixed_header_size = 30
    with zipfile.ZipFile(path, "w") as archive:
        for image in images:
            padding = -(archive.fp.tell() + fixed_header_size + len(image)) % PAGE
            archive.writestr(image + "_" * padding, Path(image).read_bytes())
    return [found.start() for found in re.finditer(b"\x7fELF", Path(path).read_bytes())]


def build_id(path):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", path).stdout)[1]


@pytest.mark.parametrize("outer, flags", [
    ("zip", "-Wl,--build-id"), ("zip", "-Wl,--build-id=none"), ("zip", "-fuse-ld=lld"),
    ("program", "-Wl,-z,noseparate-code"), ("program", "-Wl,--build-id")])
def test_images_inside_a_file(unwind, outer, flags):
    host = cc("host", "bundled.c")
    if outer == "zip":
        path, starts = "app.zip", zip_images("app.zip", freestanding(flags))
    else:
        path, starts = "host", append_images(host, freestanding(flags))
    trace = record(unwind, host, path, 200, *starts)
    for leaf, start in zip(LEAVES, starts):
        trace.expect(f"{MAIN};host", leaf)
        [mapping] = {(record["build_id"], record["program"]) for record in trace.of_type("mapping")
                     if record["path"] == f"{Path(path).absolute()}@{start:#x}"}
        if flags == "-Wl,--build-id":
            assert mapping == (build_id(f"{leaf}.so"), False)
    assert trace.within("alpha")[-1]["time"] < trace.within("omega")[0]["time"]


def test_lines_of_images():
    host = cc("host", "bundled.c")
    starts = append_images(host, freestanding("-g", "-Wl,--build-id"))
    record(host, host, 200, *starts)
    for leaf in LEAVES:
        os.unlink(f"{leaf}.so")
    report = ringside("report", "--lines", "-n", 0)
    for leaf in LEAVES:
        assert re.search(rf"freestanding\.c:\d+.*{leaf}|{leaf}.*freestanding\.c:\d+", report.stdout)
    assert "another build id" not in report.stderr


def test_an_image_in_a_running_process():
    starts = zip_images("app.zip", freestanding())
    target = spawn(cc("host", "bundled.c"), "app.zip", 60000, starts[1])
    target.stdout.readline()
    wait_until(lambda: re.search(r"omega\n.*host", ringside("snapshot", "-p", target.pid).stdout),
               "a snapshot in the image")
    recorder = Recorder("-p", target.pid)
    wait_for_samples("omega")
    recorder.stop().expect(f"{MAIN};host", "omega")


def moving(how, *flags):
    """A command whose text is moved. Each function has a page, so that part of them can be."""
    cc("move.so", "move_text.c", "-shared", "-fPIC", "-Wl,-z,now")
    flags += (f"-falign-functions={PAGE}",)
    if "library" in how:
        app = cc("app", "main.c", library("work.so", *flags))
    else:
        app = program("-rdynamic", *flags)
    return "env", f"MOVE={how}", "LD_PRELOAD=./move.so", app


MOVES = [("all fixed private", "-pie"), ("part fixed private", "-no-pie"),
         ("all unmap private", "-fuse-ld=lld"), ("all mremap shared", "-no-pie"),
         ("part mremap private", "-pie"), ("all writable private", "-pie"),
         ("all fixed memfd", "-Wl,-z,noseparate-code"), ("everything fixed memfd", "-pie"),
         ("everything fixed private", "-no-pie"), ("all fixed private library", "-fPIC")]


@pytest.mark.parametrize("how, flag", MOVES + [("all fixed private fork", "-pie"),
                                               ("all writable private fork", "-pie")])
def test_text_moved_while_recording(how, flag):
    trace = record(*moving(how, flag), 400)
    trace.expect(f"{MAIN};work", or_else=f"{INCOMPLETE}(;work)?", share=0.8)
    assert len(trace.within("crunch")) >= 0.8 * len(trace.samples)


@pytest.mark.parametrize("how, flag", MOVES)
def test_text_moved_before(how, flag):
    worker = Worker(*moving(how, flag))
    assert re.search(r"^\s+(\S+ +)?main\b", ringside("snapshot", "-p", worker.pid).stdout, re.M)
    recorder = Recorder("-p", worker.pid)
    worker.burn(200)
    recorder.stop().expect_work()


@pytest.mark.parametrize("how", ["fixed", "mremap", "mremap-jit", "mremap-jit-writable"])
def test_other_code_in_a_librarys_place_does_not_get_its_names(how):
    trace = record(cc("app", "takes_place.c"), how, 300, *freestanding())
    trace.expect(f"{MAIN};call", "alpha", or_else=INCOMPLETE, share=0.8)
    assert len(trace.within("alpha")) < 0.6 * len(trace.samples) and not trace.within("omega")
