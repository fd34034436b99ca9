"""Each mistake, and each thing that the machine lacks, gives one line that names it."""
import os
import re
from pathlib import Path

import pytest

from harness import RINGSIDE, after_mounting, program, ringside, run
from traces import TRACE, Trace

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
WITHOUT_BTF = after_mounting("mount -t tmpfs none /sys/kernel/btf")
WITHOUT_SYSLOG = ["setpriv", "--bounding-set=-syslog", "--inh-caps=-syslog"]


def expect_one_line(result, pattern):
    assert re.fullmatch(r"ringside( [a-z]+)?: .+\n", result.stderr), result.stderr
    assert re.search(pattern, result.stderr), result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("arguments, status, pattern", [
    ("frobnicate", 2, "frobnicate"),
    ("record", 2, "nothing to record"),
    ("record --frobnicate true", 2, "frobnicate"),
    ("record -F", 2, "F"),
    ("record -F 0 true", 2, "-F"),
    ("record -F -5 true", 2, "-F"),
    ("record -F 12x true", 2, "12x"),
    ("record -F 99999999999999999999999 true", 2, "-F"),
    ("record -F 10 -c 10 true", 2, "only one"),
    ("record -d soon true", 2, "soon"),
    ("record -d nan true", 2, "nan"),
    ("record -d 0 true", 2, "-d"),
    ("record -d 1M true", 2, "minutes or months"),
    ("record -d 0,5 true", 2, "comma"),
    ("record -d 1h30 true", 2, "its own unit"),
    ("daemon --socket=s --push-queue=16", 2, "needs a unit"),
    ("daemon --socket=s --push=localhost:1", 2, "no scheme"),
    ("record --memory lots true", 2, "lots"),
    ("record --memory 1K true", 2, "memory"),
    ("record --ring-size 1 true", 2, "ring"),
    ("record --unwind magic true", 2, "magic"),
    ("record -e wishes true", 2, "wishes"),
    ("record -p x", 2, "-p"),
    ("record -p 4194305,x", 2, "-p"),
    ("record -p 4194305 --cgroup / true", 2, "only one"),
    ("record -p 4194305", 1, "4194305"),  # above the kernel's limit, so never a process
    ("record --cgroup /no/such/group", 1, "/no/such/group"),
    ("record --user no-such-user true", 1, "no-such-user"),
    ("record -- no-such-command", 127, "no-such-command"),
    ("record -- ./text", 126, "text"),
    ("record -o absent/out touch ran", 1, "absent/out"),
    ("record -o . touch ran", 1, "directory"),
    ("record -o /dev/full touch ran", 1, "No space"),
    ("report", 1, TRACE),
    ("report text", 1, "not a .*trace"),
    ("report .", 1, "directory"),
    ("report --from never text", 2, "never"),
    ("diff text text text", 2, "unexpected argument"),
    ("report text -", 2, "standard input"),
    ("info /dev/null", 1, "empty|not a .*trace"),
    ("dump absent", 1, "absent"),
    ("export --format papyrus text", 2, "papyrus"),
])
def test_mistake(arguments, status, pattern):
    Path("text").write_text("Neither a program nor a trace.\n")
    expect_one_line(ringside(*arguments.split(), status=status), pattern)
    assert os.listdir() == ["text"]


def test_no_privileges():
    run("cp", RINGSIDE, "ringside")
    os.chmod(".", 0o777)
    expect_one_line(run("./ringside", "record", "true", status=1, **NOBODY), "sudo")
    assert re.search("privileges.*sudo", run("./ringside", "doctor", status=1, **NOBODY).stdout)


def test_no_btf():
    expect_one_line(run(*WITHOUT_BTF, RINGSIDE, "record", "true", status=1), "BTF")
    assert "CONFIG_DEBUG_INFO_BTF" in run(*WITHOUT_BTF, RINGSIDE, "doctor", status=1).stdout


def test_hidden_kernel_symbols_cost_only_their_names():
    if int(run(*WITHOUT_SYSLOG, "grep", "-m1", " _stext$", "/proc/kallsyms").stdout[:16], 16):
        pytest.skip("this kernel shows its symbols to everyone")
    result = run(*WITHOUT_SYSLOG, RINGSIDE, "record", "-q", "sh", "-c",
                 f"{program()} 150; dd if=/dev/zero of=/dev/null bs=1M count=3000 status=none")
    expect_one_line(result, "kernel.*(symbol|name)")
    trace = Trace().check()
    trace.expect_work()
    kernel = {name for sample in trace.samples for name in sample["stack"] if "_[k]" in name}
    assert kernel and all(name.startswith("[") for name in kernel)
    assert re.search("limited +kernel symbols", run(*WITHOUT_SYSLOG, RINGSIDE, "doctor").stdout)


def test_doctor_is_content():
    report = ringside("doctor").stdout
    for requirement in "privileges", "kernel BTF", "perf events", "BPF programs":
        assert re.search(f"^ok +{requirement}$", report, re.M)


def test_every_help_has_an_example():
    overview = ringside("--help").stdout
    commands = re.findall(r"^  ([a-z]+)  +\w", overview, re.M)
    assert {"record", "report", "export", "info", "dump", "doctor"} <= set(commands)
    assert "Example" in overview
    for command in commands:
        assert re.search(f"Examples?:\n.*ringside {command}", ringside(command, "--help").stdout)
