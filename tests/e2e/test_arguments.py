"""Each exec of a target leaves its own arguments in the trace, however short the process's life."""
import re
import sys
from pathlib import Path

import pytest

from daemons import Daemon
from harness import STRACE, cc, need, spawn, stopped, wait_until
from traces import Recorder, Trace, record

MAKEFILE = """
all: one.o two.o three.o script ways
%.o: ; echo 'int f(void) { return 1; }' > $*.c && gcc -c $(FLAGS) -o $@ $*.c
script: ; ./script.sh 'two words' '' é
ways: ; ./exec_ways env A=1 true from each way
"""
KEPT = 16384


def runs_of(trace):
    """For each PID, a list with an item for each exec: the commands that were given for it."""
    runs = {}
    for each in trace.records:
        if each["type"] == "exec":
            runs.setdefault(each["pid"], []).append([])
        elif each["type"] == "process" and each["command"] and each["pid"] in runs:
            commands = runs[each["pid"]][-1]
            commands += [each["command"]] * (each["command"] not in commands)
    return runs


def commands_of(trace):
    return [run for runs in runs_of(trace).values() for run in runs]


def read_strace(path):
    """Returns each process's commands, and each child's parent."""
    commands, parents, begun = {}, {}, {}
    for line in Path(path).read_text().splitlines():
        tid, call = line.split(maxsplit=1)
        if found := re.match(r'execve\("[^"]*", \[(.*?)\]', call):
            words = [bytes.fromhex(word.replace(r"\x", "")).decode()
                     for word in re.findall(r'"([^"]*)"', found[1])]
            begun[tid] = " ".join(words)
        if found := re.match(r"\+\+\+ superseded by execve in pid (\d+)", call):
            begun[tid] = begun.pop(found[1])
            # The exec can end the thread that made this one before its clone has returned.
            parents.pop(int(found[1]), None)
        elif re.match(r"(<\.\.\. )?execve.* = 0$", call):
            commands.setdefault(int(tid), []).append(begun[tid])
        elif found := re.match(r"(?:<\.\.\. )?(?:clone3?|v?fork).* = (\d+)$", call):
            parents[int(found[1])] = int(tid)
    return commands, parents


def test_a_parallel_build_agrees_with_strace():
    need("make", "strace")
    cc("exec_ways", "exec_ways.c")
    Path("Makefile").write_text(MAKEFILE)
    Path("script.sh").write_text('#!/bin/sh\n(cat /dev/null | sort); exec env true "$@"\n')
    Path("script.sh").chmod(0o755)
    flags = " ".join(f"-DOPTION_{number}={number}" for number in range(300))
    trace = record("-F", 1, "--", *STRACE, "-f", "-xx", "-s", KEPT, "-e", "trace=%process", "-o",
                   "oracle", "make", "-rj4", f"FLAGS={flags}")
    commands, parents = read_strace("oracle")
    assert sum("/cc1 " in line for lines in commands.values() for line in lines) == 3
    # The kernel puts a script's interpreter in front.
    expected = {pid: [[re.sub(r"^\./script", "/bin/sh ./script", line)] for line in lines]
                for pid, lines in commands.items()}
    runs = runs_of(trace)
    [tracer] = runs.keys() - expected.keys()
    assert runs == {**expected, tracer: runs[tracer]}
    forks = {each["pid"]: each["parent"] for each in trace.of_type("fork")
             if each["pid"] == each["tid"] and each["parent"] != tracer}
    assert forks == parents
    last = {each["pid"]: each["type"] for each in trace.records
            if each["type"] in ("fork", "exec", "exit")}
    assert {last[pid] for pid in [*parents, *commands]} == {"exit"}


def test_a_long_line_keeps_both_ends():
    lengths = [length + step for length in (256, 1024, 4096, KEPT) for step in (-1, 0, 1)]
    # The last argument's NUL counts too.
    lines = [f"true {'x' * (length - len('true  input.c') - 1)} input.c" for length in lengths]
    lines += [f"true {'€' * 40000}{'x' * extra} input.c" for extra in range(3)]
    Path("lines").write_text("\n".join(lines))
    script = "import subprocess\nfor line in open('lines'): subprocess.run(line.split())"
    found = commands_of(record("--", sys.executable, "-c", script))[-len(lines):]
    for line, [command] in zip(lines, found):
        if len(line) < KEPT:
            assert command == line
            continue
        head, count, tail = re.fullmatch(r"(.*)\[\.\.\. (\d+) bytes cut \.\.\.\](.*)",
                                         command).groups()
        assert line.startswith(head) and line.endswith(tail)
        assert len((head + tail).encode()) + int(count) == len(line.encode())
        assert min(len(head.encode()), len(tail.encode())) > KEPT // 2 - 8


def test_a_program_that_runs_itself_again_keeps_each_line():
    Path("again.sh").write_text('i=0; while [ $i -lt 1000 ]; do i=$((i + 1)); done\n'
                                '[ $1 -eq 40 ] || exec sh again.sh $(($1 + 1))\n')
    trace = record("-F", 5000, "--", "sh", "again.sh", 1)
    assert commands_of(trace) == [[f"sh again.sh {turn}"] for turn in range(1, 41)]


@pytest.mark.parametrize("title, later", [("mkdir a\\0b", []), ("idle", ["idle"])])
def test_a_title_comes_after_the_arguments_but_a_split_of_them_does_not(title, later):
    Path("a").mkdir()
    Path("a/b").write_text(f"""
import ctypes, time
start, end = map(int, open("/proc/self/stat").read().split()[47:49])
ctypes.memmove(start, b"{title}".ljust(end - start, b"\\0"), end - start)
print(flush=True)
time.sleep(600)""")
    pid, run_line = shell_that_runs_lines("bash")
    recorder = Recorder("-p", pid)
    run_line("read < <(exec -a mkdir /usr/bin/python3 a/b)")
    assert commands_of(recorder.stop()) == [["mkdir a/b", *later]]


def shell_that_runs_lines(name="sh"):
    shell = spawn(name)

    def run_line(line):
        print(f"{line}; echo done", file=shell.stdin, flush=True)
        assert shell.stdout.readline() == "done\n"
    run_line(":")
    return shell.pid, run_line


def test_what_finds_no_room_is_counted():
    pid, run_line = shell_that_runs_lines()
    recorder = Recorder("-p", pid, "-F", 1, "--ring-size", "4K")
    with stopped(recorder.process.pid):
        run_line("for i in " + "x " * 40 + "; do /bin/true $i; done")
    trace = recorder.stop()
    commands = commands_of(trace)
    lost = sum(each["count"] for each in trace.of_type("lost_events")
               if each["what"] == "arguments")
    assert 0 < lost == commands.count([]) == 40 - commands.count(["/bin/true x"])


def test_a_later_file_of_a_rotation_has_them_and_no_other_recording_does():
    pid, run_line = shell_that_runs_lines()
    other, _ = shell_that_runs_lines()
    daemon = Daemon()
    daemon.ctl("start", "kept", "-p", pid, "-F", 1, "--keep", "1s")
    daemon.ctl("start", "other", "-p", other)
    wait_until(lambda: daemon.recording("kept")["elapsed_ns"] > 0.5e9, "a later trace")
    run_line("/bin/true unsampled")
    daemon.ctl("save", "kept", "-o", "kept.trace")
    daemon.ctl("stop", "other")
    assert commands_of(Trace("kept.trace")) == [["/bin/true unsampled"]]
    assert not commands_of(Trace("other.trace"))
