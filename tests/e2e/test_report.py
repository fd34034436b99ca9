"""The views of `ringside report`, on traces whose answers are known."""
import contextlib
import fcntl
import os
import pty
import re
import signal
import struct
import termios
import unicodedata
from pathlib import Path

import pytest

from harness import RINGSIDE, Worker, finish, program, ringside, run, spawn
from trace_format import read_chunks
from traces import TRACE, Recorder
from written import MS, Written, tables, written

CALLS = {"main;parse;libc.so:malloc": 30, "main;parse": 10, "main;draw;libc.so:malloc": 15,
         "main;draw;libc.so:malloc;brk_[k]": 5, "main;draw;fill": 40}
EVERY_VIEW = ["--by=function,module,thread,process,container,line", "--tree"]


def outline(*arguments):
    """A tree's last column, with the samples."""
    _, titles, *rows = ringside("report", *arguments).stdout.split("\n\n")[1].splitlines()
    return [f"{row[titles.index('Function'):]} {row.split()[2]}" for row in rows]


def test_by_module():
    written(CALLS)
    assert tables("--by=module") == {
        "Modules by self time": ["50.00% 100.00% 50 app", "45.00% 50.00% 45 libc.so",
                                 "5.00% 5.00% 5 [kernel]"],
        "Modules by total time": ["50.00% 100.00% 100 app", "45.00% 50.00% 50 libc.so",
                                  "5.00% 5.00% 5 [kernel]"]}


def test_by_thread_and_process():
    trace = Written().thread(10, 10, "server").thread(10, 11, "worker").thread(20, 20, "cron")
    trace.event("process", pid=10, command="server --fast")
    trace.sample("main", 10).sample("main", 50, tid=11).sample("main", 25, tid=20)
    trace.event("fork", pid=20, tid=20, parent=1, parent_tid=1)
    trace.thread(20, 20, "reborn").sample("main", 15, tid=20).save()
    assert tables("--sort", "thread,process") == {
        "By thread": ["50.00% 50 10 11 worker", "25.00% 25 20 20 cron", "15.00% 15 20 20 reborn",
                      "10.00% 10 10 10 server"],
        "By process": ["60.00% 60 10 server server --fast", "25.00% 25 20 cron",
                       "15.00% 15 20 reborn"]}
    assert len(tables("--by=thread", "-n", 2)["By thread"]) == 2


def test_by_container_follows_forks_from_before_the_range():
    docker = f"/system.slice/docker-{'ab' * 32}.scope"
    trace = Written()
    trace.begin_chunk()
    for pid, cgroup in (10, docker), (20, f"{docker}/inner"), (30, "/user.slice"):
        trace.event("process", pid=pid, cgroup=cgroup)
    trace.event("fork", pid=11, tid=11, parent=10, parent_tid=10)
    trace.event("fork", pid=12, tid=12, parent=11, parent_tid=11)
    trace.sample("main", 5).begin_chunk(reset=True)
    for tid, count in (10, 5), (12, 40), (20, 20), (30, 30), (40, 10):
        trace.sample("main", count, tid=tid)
    trace.save()
    assert tables("--by=container", "--from=10ms")["By container"] == [
        f"60.00% 60 abababababab {docker}", "30.00% 30 [none] /user.slice",
        "10.00% 10 [none] [unknown]"]


def test_a_real_process_has_its_name_and_cgroup():
    worker = Worker(program())
    recorder = Recorder("-p", worker.pid)
    worker.burn(100)
    recorder.stop()
    found = tables("--by=process,container")
    assert [row.split()[2:] for row in found["By process"]] == [[str(worker.pid), "app", "./app"]]
    [row] = found["By container"]
    assert f":{row.split()[-1]}\n" in Path(f"/proc/{worker.pid}/cgroup").read_text()


def test_call_tree():
    written(CALLS)
    assert outline("--tree") == ["main 100", "|-draw 60", "| |-fill 40", "| `-malloc 20",
                                 "|   `-brk_[k] 5", "`-parse 40", "  `-malloc 30"]
    assert outline("--tree", "--depth=2") == ["main 100", "|-draw 60", "`-parse 40"]
    assert outline("--tree", "--min-percent=35") == ["main 100", "|-draw 60", "| `-fill 40",
                                                     "`-parse 40"]


def test_a_deep_tree_indents_only_where_it_branches():
    chain = ";".join(f"f{level}" for level in range(300))
    written({f"{chain};left;end": 2, f"{chain};right": 1})
    assert outline("--tree")[-5:] == ["f298 3", "f299 3", "|-left 2", "| end 2", "`-right 1"]


def test_callers_and_callees():
    written(CALLS)
    assert outline("--callers=malloc") == ["malloc 50", "|-parse 30", "| `-main 30", "`-draw 20",
                                           "  `-main 20"]
    assert tables("--callers=malloc")["Callers of malloc"][3].startswith("15.00% 20.00%")
    assert outline("--callees=draw") == ["draw 60", "|-fill 40", "`-malloc 20", "  `-brk_[k] 5"]


def test_recursion_counts_once():
    written({"main;walk;walk;walk": 6, "main;walk": 3, "main;other;walk;other;walk": 1})
    assert outline("--callers=walk") == ["walk 10", "|-main 9", "`-other 1", "  `-main 1"]
    assert outline("--callees=walk", "--depth=2") == ["walk 10", "|-walk 6", "`-other 1"]


def test_function_that_a_jit_has_inlined_at_times_is_one_function():
    written({"main_[j];price_[j]": 3, "main_[j];price_[i]": 6, "main_[j]": 1})
    assert outline("--callees=main") == ["main_[j] 10", "`-price_[j] 9"]
    assert ringside("export", "--format=folded").stdout.splitlines() == [
        "app;main_[j] 1", "app;main_[j];price_[i] 6", "app;main_[j];price_[j] 3"]


def test_source_files_of_one_name_are_kept_apart():
    written({"x/a/utils.py:run_[j]": 5, "y/a/utils.py:run_[j]": 3, "b/utils.py:run_[j]": 2,
             "b/main.py:run_[j]": 1})
    assert [row.split()[2:4] for row in tables()["By self time"]] == [
        ["5", "x/a/utils.py"], ["3", "y/a/utils.py"], ["2", "b/utils.py"], ["1", "main.py"]]
    assert ringside("export", "--format=folded").stdout == "app;run_[j] 11\n"


def test_naming_a_function():
    written({"read": 1, "read_all": 2, "reader_[k]": 3, "reader_open": 4})
    for name, found in ("read", "read"), ("reader", "reader_[k]"), ("_all", "read_all"):
        assert list(tables("--callers", name)) == [f"Callers of {found}"]
    several = ringside("report", "--callees=eade", status=1)
    assert several.stdout == "" and "such as reader_open, reader_[k]" in several.stderr
    assert "no function matches 'write'" in ringside("report", "--callers=write", status=1).stderr


def waiting():
    trace = Written(off_cpu=True).thread(10, 10, "reader").thread(10, 11, "writer")
    trace.sample("main;compute", 10)
    trace.now += 90 * MS
    trace.wait("main;lock", running=20, blocked=70, runnable=10, waker=11)
    return trace.wait("main;sleep", tid=11, blocked=30, interrupt=True).save()


def test_measures():
    waiting()
    assert outline("--tree", "--measure=off-cpu") == [
        "main 110", "|-lock 80", "| `-[waiting for a CPU]_[k] 10", "`-sleep 30"]
    assert "`-compute 20" in outline("--tree", "--measure=wall")
    assert tables("--by=thread", "--measure=wall", "--from=10ms", "--to=80ms")["By thread"] == [
        "87.50% 70 10 10 reader", "12.50% 10 10 11 writer"]


def test_who_woke_whom():
    waiting()
    assert tables("--by=waker")["By waker"] == ["70.00% 70 1 writer (11) reader (10)",
                                                "30.00% 30 1 [interrupt or timer] writer (11)"]
    both = tables("--by=thread,waker", "--measure=cpu")
    assert both["By thread"] == ["100.00% 10 10 10 reader"] and len(both["By waker"]) == 2
    assert len(tables("--by=waker", "--measure=cpu", "--thread=writer")["By waker"]) == 1
    written(CALLS)
    assert "--by waker needs; record with --off-cpu" in ringside("report", "--by=waker",
                                                                 status=1).stderr


def test_samples_of_an_event_are_weighed():
    Written(event="page-faults").sample("rare", 1, weight=900).sample("often", 4, weight=25).save()
    assert tables()["By self time"] == ["90.00% 90.00% 1 app rare", "10.00% 10.00% 4 app often"]
    assert "Percentages are of the 1,000 events" in ringside("report").stdout
    written(CALLS)
    assert "Percentages" not in ringside("report").stdout


def long_trace():
    """Twelve chunks of 10 ms, with a reset at every third. One wait spans them all."""
    trace = Written(off_cpu=True)
    for step in range(12):
        trace.thread(10, 10, f"name{step // 5}").sample(f"main;step{step}", 4)
        trace.sample("main;shared", 6, tid=11).wait(f"main;nap{step}", running=4, blocked=6)
        trace.begin_chunk(reset=step % 3 == 2)
    return trace.wait("main;idle", tid=12, blocked=120).save()


@pytest.mark.parametrize("measure", ["cpu", "off-cpu", "wall"])
def test_the_index_gives_what_a_linear_read_does(measure):
    long_trace()
    for limits in (["--from=60ms"], ["--from=59ms", "--to=61ms"], ["--from=61ms", "--to=90ms"],
                   ["--to=35ms"], ["--from=85ms", "--thread=name1"], ["--from=1h"]):
        options = ["report", f"--measure={measure}", "--by=function,thread", "--tree", *limits]
        linear = run("sh", "-c", f'cat {TRACE} | "$@" -', "-", RINGSIDE, *options)
        indexed = ringside(*options)
        assert (indexed.stdout, indexed.stderr) == (linear.stdout, linear.stderr)
        assert ("Call tree" in indexed.stdout) == (limits != ["--from=1h"])


def test_the_index_spares_reading_outside_the_range():
    data = bytearray(Path(long_trace()).read_bytes())
    expected = ringside("report", "--from=65ms", "--to=75ms").stdout
    chunks = read_chunks(bytes(data))
    for chunk in chunks[3], chunks[11]:
        data[chunk.offset + 60] ^= 1
    Path(TRACE).write_bytes(data)
    assert "damaged" in ringside("report", status=1).stderr
    assert ringside("report", "--from=65ms", "--to=75ms").stdout == expected


def drain(terminal):
    output = b""
    with contextlib.suppress(OSError):
        while block := terminal.read(65536):
            output += block
    return output


def on_terminal(columns, *arguments, **environment):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    process = spawn(RINGSIDE, *arguments, stdout=theirs,
                    env={"TERM": "xterm", "LC_ALL": "C.UTF-8", **environment})
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        output = drain(terminal)
        finish(process)
        # A read can report the hang-up ahead of what was written just before it.
        output += drain(terminal)
    return output.decode().replace("\r\n", "\n")


def width_of(line):
    return sum(1 + (unicodedata.east_asian_width(character) == "W") for character in line)


@pytest.mark.parametrize("columns", [25, 60, 100])
def test_it_fits_the_terminal(columns):
    written({f"main;lib{'long' * 20}.so:{'name' * 50}": 5, f"main;{'漢字' * 60}": 4},
            target="word " * 50)
    for command in ["report", *EVERY_VIEW], ["diff", TRACE, TRACE]:
        shown = on_terminal(columns, *command, NO_COLOR="1")
        assert columns - 1 <= max(map(width_of, shown.splitlines())) <= columns
    assert columns < 60 or "namename" in shown and "漢…" in shown or "字…" in shown
    assert "name" * 50 in ringside("report").stdout


def test_a_narrow_terminal_keeps_the_functions_and_not_their_modules():
    written(CALLS)
    for command in ["report"], ["report", "--tree"], ["diff", TRACE, TRACE]:
        narrow, wide = on_terminal(42, *command), on_terminal(60, *command)
        assert "malloc" in narrow and "libc.so" not in narrow and "libc.so" in wide
    assert "libc.so" in on_terminal(42, "report", "--by=module")


def test_colour_is_for_terminals_that_want_it():
    written(CALLS)
    coloured, plain = on_terminal(80, "report"), on_terminal(80, "report", NO_COLOR="1")
    assert coloured != plain and re.sub(r"\x1b\[\d+m", "", coloured) == plain
    assert on_terminal(80, "report", TERM="dumb") == plain == ringside("report").stdout


@pytest.mark.parametrize("prefix", ["", "trap '' PIPE;"])
def test_a_closed_pipe_ends_it_quietly(prefix):
    written(CALLS)
    reader, writer = os.pipe()
    os.close(reader)
    result = run("sh", "-c", f'{prefix} exec "$@"', "-", RINGSIDE, "report", stdout=writer,
                 status=-signal.SIGPIPE)
    os.close(writer)
    assert result.stderr == ""


def test_hostile_names_stay_text():
    name = "\x1b]0;x\x07\x9b\n%n\udcff"
    trace = Written(off_cpu=True, target=name).thread(10, 10, name)
    trace.event("process", pid=10, command=name, cgroup=name)
    trace.sample(f"{name.replace(';', '')}:{name.replace(';', '')}", 3)
    trace.wait("main", running=2, blocked=1, waker=10).save()
    for command in (["report", *EVERY_VIEW, "--callers=%n"], ["report", "--by=waker"],
                    ["diff", TRACE, TRACE]):
        result = ringside(*command)
        assert r"x\x07\xc2\x9b\x0a%n\xff" in result.stdout
        assert re.fullmatch(r"[ -~\n]*", result.stdout + result.stderr)


def test_an_empty_trace_says_why():
    written({})
    result = ringside("report", *EVERY_VIEW, "--callers=main")
    assert "the target was idle" in result.stderr and "0 samples" in result.stdout
    Path(TRACE).write_bytes(Path(TRACE).read_bytes()[:-10])
    assert "no samples before the place where it breaks off" in ringside("report").stderr


@pytest.mark.parametrize("measure", ["cpu", "wall"])
def test_a_range_after_the_end_says_so(measure):
    waiting()
    assert re.search(r"ends before --from.* covers 0\.10 s",
                     ringside("report", "--from=1s", "--measure", measure).stderr)
    assert "matches the filters" in ringside("report", "--from=1ms", "--thread=none", "--measure",
                                             measure).stderr


@pytest.mark.parametrize("option", ["--by=colour", "--by=thread,", "--min-percent=x", "--depth=0",
                                    "--min-percent=nan", "--debug-dir=/no/such/folder"])
def test_wrong_usage(option):
    assert re.fullmatch(f"ringside: .*{option.split('=')[0]}.*\n",
                        ringside("report", option, status=2).stderr)
