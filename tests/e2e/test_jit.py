"""Perf maps and jitdumps of a small JIT, in namespaces of its own; and files to refuse."""
import itertools
import os
import socket
import struct
import time
from pathlib import Path

import pytest

from harness import only_child, program, ringside, run, spawn, wait_until
from languages.python import python
from runtimes import Language, Service, command_of, expect_share, new_folder, stacks_of
from traces import MAIN, Recorder, record

FIRST, SECOND = 0x7000000, 0x7000100
MAP = Path("tmp/perf-1.map")
UNNAMED = f"[anon]+{FIRST + 5:#x}"
NOBODY = 65534
UNCERTAIN = "[uncertain: address reused]_[j]"


class Jit:
    def __init__(self):
        files = new_folder(program(main="jit.c"))
        os.remove("app")
        self.process = spawn(*command_of(Language(["./app"], files, "", "", ""), confined=True))
        self.tell("")
        self.pid = only_child(self.process.pid)

    def tell(self, command):
        print(command, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n"


def names_in_order(trace):
    """The JIT's frame in each sample, without repeats."""
    trace.expect(f"{MAIN};[^;]+;work")
    names = (sample["stack"][sample["stack"].index("work") - 1]
             for sample in trace.within("crunch"))
    return [name for name, _ in itertools.groupby(names)]


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)
    os.chown(path, NOBODY, NOBODY)


def test_map_is_followed_and_names_go_by_time():
    jit = Jit()
    append(MAP, b"0x7000000 0x8 early one\r\n\n7000100 8 two\nlines\n7000000 8 cu")
    recorder = Recorder("-p", jit.pid)
    jit.tell("run 0 100")
    jit.tell("run 1 100")
    recorder.wait_for("two")
    append(MAP, b"t at first\n")
    jit.tell("run 0 100")
    jit.process.communicate()
    names = names_in_order(recorder.finish())
    assert names[:2] == ["early one_[j]", "two\\x0alines_[j]"]
    assert names[2:] in (["cut at first_[j]"], [UNCERTAIN, "cut at first_[j]"])


@pytest.mark.parametrize("mode, turns, ms, share", [
    ("early", 500, 1, 0), ("early", 6, 200, 0.5), ("late", 6, 200, 0.5), ("buffered", 40, 20, 0)])
def test_reused_address_never_has_the_other_name(mode, turns, ms, share):
    files = new_folder(program(main="jit_reuse.c"))
    os.remove("app")
    trace = record("--", *command_of(Language(["./app"], files, "", "", ""), mode, turns, ms))
    pairs = [sample["stack"][sample["stack"].index("work") - 2:][:2]
             for sample in trace.within("crunch")]
    named = [(caller[-1], name[5]) for caller, name in pairs if name.startswith("made_")]
    assert len(pairs) > 100 and all(ran == said for ran, said in named)
    assert len(named) >= share * len(pairs)
    assert any(name == UNCERTAIN for _, name in pairs)


def test_reuse_before_the_recording_leaves_no_doubt():
    jit = Jit()
    append(MAP, b"7000000 8 first\n7000000 8 second\n7000000 8 last\n")
    recorder = Recorder("-p", jit.pid)
    jit.tell("run 0 100")
    assert names_in_order(recorder.stop()) == ["last_[j]"]


def test_a_line_in_a_buffer_casts_doubt_only_on_addresses_that_have_changed_hands():
    jit = Jit()
    append(MAP, b"7000000 8 first\n7000100 8 steady\n7000000 8 second\n7000")
    recorder = Recorder("-p", jit.pid)
    jit.tell("run 0 100")
    time.sleep(4)  # twice as long as a reuse casts doubt on every address
    jit.tell("run 1 100")
    assert names_in_order(recorder.stop())[-2:] == ["[uncertain: perhaps second]_[j]", "steady_[j]"]


def test_jitdump_moves_by_its_own_times():
    def entry(kind, body):
        return struct.pack("<IIQ", kind, 16 + len(body), time.monotonic_ns()) + body

    def load(address, name):
        return entry(0, struct.pack("<IIQQQQ", 1, 1, address, address, 8, 0) + name + bytes(9))

    jit = Jit()
    dump = Path("tmp/jit-1.dump")
    append(dump, struct.pack("<6IQQ", 0x4a695444, 1, 40, 62, 0, 1, 0, 0) + load(FIRST, b"mover"))
    jit.tell("map /tmp/jit-1.dump")
    recorder = Recorder("-p", jit.pid)
    jit.tell("run 0 100")
    append(dump, entry(1, struct.pack("<IIQQQQQ", 1, 1, SECOND, FIRST, SECOND, 8, 0)))
    jit.tell("run 0 100")
    jit.tell("run 1 100")
    append(dump, entry(2, bytes(5000)) + load(FIRST, b"newcomer") + load(FIRST, b"cut short")[:-4])
    jit.tell("run 0 100")
    assert names_in_order(recorder.stop()) == ["mover_[j]", UNNAMED, "mover_[j]", "newcomer_[j]"]


def test_jitdump_of_another_user_gives_no_names():
    jit = Jit()
    load = struct.pack("<IIQQQQ", 1, 1, FIRST, FIRST, 8, 0) + b"secret" + bytes(9)
    append("tmp/jit-1.dump", struct.pack("<6IQQ", 0x4a695444, 1, 40, 62, 0, 1, 0, 0)
           + struct.pack("<IIQ", 0, 16 + len(load), time.monotonic_ns()) + load)
    os.chown("tmp/jit-1.dump", 1234, 1234)
    jit.tell("map /tmp/jit-1.dump")
    with open("warnings", "w") as messages:
        recorder = Recorder("-p", jit.pid, stderr=messages)
    jit.tell("run 0 100")
    assert names_in_order(recorder.stop()) == [UNNAMED]
    assert Path("warnings").read_text().count("jitdump is ignored") == 1
    assert "jitdump is ignored" in ringside("doctor", "-p", jit.pid).stdout


def link_out_of_the_root():
    append("secret", b"7000000 8 secret\n")
    MAP.symlink_to(Path("secret").absolute())


def of_another_user():
    append(MAP, b"7000000 8 secret\n")
    os.chown(MAP, 1234, 1234)


def of_an_earlier_process():
    append(MAP, b"7000000 8 secret\n")
    os.utime(MAP, (time.time() - 60,) * 2)


def endless():
    append(MAP, b"")
    os.truncate(MAP, 1 << 40)


@pytest.mark.parametrize("plant, complaint", [
    (link_out_of_the_root, "not a regular file"),
    (lambda: os.mkfifo(MAP), "not a regular file"),
    pytest.param(lambda: os.mknod(MAP, 0o20666, os.makedev(1, 5)), "not a regular file",
                 marks=pytest.mark.runtimes),
    pytest.param(lambda: socket.socket(socket.AF_UNIX).bind(str(MAP)), "not a regular file",
                 marks=pytest.mark.runtimes),
    (of_another_user, "of its user"),
    pytest.param(of_an_earlier_process, "older than the process", marks=pytest.mark.runtimes),
    pytest.param(endless, "ok", marks=pytest.mark.runtimes),
], ids=["link", "fifo", "device", "socket", "owner", "stale", "endless"])
def test_bad_map_gives_no_names(plant, complaint):
    jit = Jit()
    plant()
    recorder = Recorder("-p", jit.pid)
    jit.tell("run 0 100")
    assert names_in_order(recorder.stop()) == [UNNAMED]
    [line] = [line for line in ringside("doctor", "-p",
                                        jit.pid).stdout.splitlines() if "perf map" in line]
    assert complaint in line


@pytest.mark.runtimes
def test_file_of_the_kernel_is_no_map():
    jit = Jit()
    MAP.touch()
    run("nsenter", "--target", jit.pid, "--mount", "--pid", "mount", "--bind", "/proc/version",
        f"/{MAP}")
    assert "not a regular file" in ringside("doctor", "-p", jit.pid).stdout


@pytest.mark.runtimes
def test_huge_map_leaves_room_for_the_names_of_others():
    jit = Jit()
    append(MAP, b"".join(b"%x 8 %s\n" % (SECOND + 16 * i, b"n" * 1000) for i in range(60000)))
    language = python()
    service = Service(language, "work", 500)
    with open("warnings", "w") as messages:
        recorder = Recorder("-p", f"{jit.pid},{service.pid}", stderr=messages)
    jit.tell("run 0 500")
    wait_until(lambda: "no room" in Path("warnings").read_text(), "the warning")
    service.go()
    samples = [sample for sample in recorder.stop().samples if sample["pid"] == service.pid]
    expect_share(stacks_of(samples), f"{language.outer};{language.work}", 0.9)
