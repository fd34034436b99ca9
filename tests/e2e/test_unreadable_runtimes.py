"""A runtime or version that Ringside cannot read is named once, and never passes as native code."""
import os
import pty
import re
import select
import signal
from pathlib import Path

import pytest

from daemons import Daemon
from harness import RINGSIDE, Worker, cc, program, ringside, spawn, stopped, wait_until
from languages import all_versions
from runtimes import Language, Service, conda, new_folder

slow = pytest.mark.runtimes
JAVASCRIPT = "console.log('ready'); for (let sum = 0;; sum++) Math.sin(sum);"
# By name: the conda package, if it is not Debian's; the command; its script.
PROGRAMS = {
    "Lua": (None, ["lua5.4"], "print('ready') io.stdout:flush() while true do end"),
    "Tcl": (None, ["tclsh"], "puts ready; flush stdout; while 1 {incr sum}"),
    "Python 2": ("python-2.7", ["python", "-u"], "print 'ready'\nwhile True: pass\n"),
    "Deno": ("deno", ["deno", "run", "--ext=js"], JAVASCRIPT),
    "Bun": ("bun", ["bun"], JAVASCRIPT),
    "QuickJS": ("quickjs", ["qjs", "--std"], "print('ready'); std.out.flush(); for (;;);"),
}
# By the name of each runtime that is read: symbols that make a file pass for some version of it.
STAND_INS = {
    "Python": [],
    "Ruby": ["rb_define_method"],
    "PHP": ["zend_execute"],
    "Perl": ["perl_run"],
    ".NET": ["g_dacTable"],
    "JVM": ["JVM_handle_linux_signal"],
    "Node.js": ["node_module_register", "_ZN2v87Isolate3NewERKNS0_12CreateParamsE"],
    "Erlang": ["erl_drv_thread_create"],
}


def start(name):
    package, (command, *options), script = PROGRAMS[name]
    with open("script.js", "w") as file:
        file.write(script)
    process = spawn(conda(package) / "bin" / command if package else command, *options, "script.js",
                    env={**os.environ, "HOME": os.getcwd(), "DENO_NO_UPDATE_CHECK": "1"})
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    return process.pid


def expect_one_warning(messages, pid, name):
    warnings = [line for line in messages.splitlines() if "warning: process" in line]
    assert len(warnings) == 1 and f"process {pid}: Ringside cannot read {name}, " in warnings[0]


def runtimes_in(pid):
    return re.findall(rf"^(\w+) +process {pid}, ([^:\n]*)", ringside("doctor", "-p", pid).stdout,
                      re.M)


@pytest.mark.parametrize("name", [pytest.param(name, marks=slow if package else ())
                                  for name, (package, *_) in PROGRAMS.items()])
def test_runtime_is_named_once(name):
    pid = start(name)
    expect_one_warning(ringside("record", "-p", pid, "-d", "0.5").stderr, pid, name)
    expect_one_warning(ringside("snapshot", "-p", pid).stderr, pid, name)
    assert runtimes_in(pid) == [("limited", name)]


def test_daemon_names_it_once_for_all_processes():
    first, second = start("Lua"), start("Lua")
    with stopped(second), Daemon("-p", f"{first},{second}") as daemon:
        wait_until(lambda: "Lua" in daemon.log.read_text(), "the warning")
        os.kill(second, signal.SIGCONT)
        daemon.ctl("start", "other", "-p", second, "-o", "other.trace")
        wait_until(lambda: '"sample"' in ringside("dump", "other.trace", status=None).stdout,
                   "a sample of the second")
    expect_one_warning(daemon.log.read_text(), first, "Lua")


def test_no_runtimes_gives_no_warning():
    assert "Lua" not in ringside("record", "--no-runtimes", "-p", start("Lua"), "-d", "0.3").stderr


@pytest.mark.parametrize("flags", [["-rdynamic", "-s"], []], ids=["exported", "hidden"])
@pytest.mark.parametrize("mode", ["native", "script"])
def test_program_that_only_has_a_runtime_gets_no_warning(mode, flags):
    folder = new_folder(cc("embedder", "runtimes/embedder.c", *flags))
    service = Service(Language(["./embedder"], folder, "", "", ""), mode, 150)
    assert len(service.record().samples) > 50
    if mode == "script":
        expect_one_warning(service.warnings, service.pid, "Lua")
    else:
        assert service.warnings == ""
    assert runtimes_in(service.pid) == [("limited", "Lua")]


def messages_of_top(pid):
    """It prints them when it ends, below where its screen was."""
    terminal, inside = pty.openpty()
    top = spawn(RINGSIDE, "top", "-p", pid, stdin=inside, stdout=inside,
                env={**os.environ, "TERM": "xterm", "LINES": "24", "COLUMNS": "100"})
    screen = bytearray()

    def shows_a_sample():
        while select.select([terminal], [], [], 0)[0]:
            screen.extend(os.read(terminal, 4096))
        return b"crunch" in screen

    wait_until(shows_a_sample, "a sample")
    os.write(terminal, b"q")
    wait_until(lambda: shows_a_sample() and top.poll() is not None, "the end")
    os.close(terminal)
    os.close(inside)
    return top.stderr.read()


def test_every_command_names_each_unknown_version_once():
    """One program has them all, and an interpreter that is not read at all."""
    Path("python.c").write_text('char state[4096] __attribute__((section(".PyRuntime"))) = {1};')
    symbols = [symbol for each in STAND_INS.values() for symbol in each]
    worker = Worker(program("-rdynamic", str(Path("python.c").absolute()), *(
        f"-Wl,--defsym={symbol}=main" for symbol in [*symbols, "pypy_main_startup"])))
    worker.begin(600_000)
    names = [*STAND_INS, "PyPy"]
    assert runtimes_in(worker.pid) == [("limited", name) for name in names]
    problems = re.findall(r"^limited +process [^:]*: (.*)",
                          ringside("doctor", "-p", worker.pid).stdout, re.M)
    assert all(name in problem for name, problem in zip(names, problems))

    with Daemon("-p", worker.pid) as daemon:
        wait_until(lambda: "PyPy" in daemon.log.read_text(), "the warnings")
    for messages in [ringside("record", "-p", worker.pid, "-d", "0.5").stderr,
                     ringside("snapshot", "-p", worker.pid).stderr,
                     messages_of_top(worker.pid), daemon.log.read_text()]:
        assert re.findall(r"warning: process \d+: (.*)", messages) == problems


@pytest.mark.parametrize("version", all_versions("DEBIAN"))
def test_doctor_names_a_runtime_that_is_read(version):
    service = Service(all_versions("DEBIAN")[version](), "work")
    [(state, name)] = runtimes_in(service.pid)
    assert state == "ok" and name in [*STAND_INS, "Go"]
