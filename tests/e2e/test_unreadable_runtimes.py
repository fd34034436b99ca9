"""A runtime that Ringside cannot read is named once, and never passes as native code."""
import os
import re
import signal

import pytest

from daemons import Daemon
from harness import cc, ringside, spawn, stopped, wait_until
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


def start(name):
    package, (program, *options), script = PROGRAMS[name]
    with open("script.js", "w") as file:
        file.write(script)
    process = spawn(conda(package) / "bin" / program if package else program, *options, "script.js",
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
