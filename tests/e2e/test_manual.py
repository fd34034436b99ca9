"""The installed man page and bash completion have all that --help has."""
import os
import re
import shlex
import tempfile
from pathlib import Path

import pytest

from daemon_cases import documented_codes
from harness import HERE, RINGSIDE, need, ringside, run

FRAMEWORK = "/usr/share/bash-completion/bash_completion"
EVERYWHERE = {"-?", "--help", "--usage"}


@pytest.fixture(scope="module")
def share():
    with tempfile.TemporaryDirectory() as root:
        run("make", "-C", HERE.parent.parent, "install-manual", f"DESTDIR={root}", "PREFIX=/usr")
        yield Path(root, "usr/share")


def commands():
    found = re.findall(r"^  ([a-z]+)  ", ringside("--help").stdout, re.M)
    assert "record" in found
    return found


def verbs():
    found = re.findall(r"^  ([a-z]+) .*  [A-Z]", ringside("ctl", "--help").stdout, re.M)
    assert {"start", "snapshot", "quit"} <= set(found)
    return found


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[A-Za-z?][\w-]*", text))


def flags_of(command):
    text = ringside(*command.split(), "--help").stdout
    lines = re.findall(r"^ {2}(?:-., | {4})--\S+(?: --\S+)*", text, re.M)
    assert lines
    return flags_in("\n".join(lines))


def choices(*arguments):
    """The values that a usage error lists."""
    message = ringside(*arguments, status=2).stderr
    listed = re.search(r"(?:takes|choose from) (.*?)(?:, not .*)?$", message)
    return set(re.split(", | or ", listed[1]))


def test_the_man_page_has_every_command_and_flag(share):
    page = share / "man/man1/ringside.1"
    assert run("mandoc", "-Tlint", "-Werror", page).stdout == ""
    text = re.sub(".\b", "", run("mandoc", "-Tascii", "-Owidth=300", page).stdout)
    _, *parts = re.split(r"^(?: {3})?(\w[\w ]*)\n", text, flags=re.M)
    sections = dict(zip(parts[::2], parts[1::2]))
    assert [title for title in sections if title.islower()] == commands()
    for command in commands():
        own = sections[command]
        shared = [sections[title] for title in re.findall(r"[A-Z]+ OPTIONS", own)]
        known = EVERYWHERE | flags_in("\n".join([own, *shared]))
        assert flags_of(command) <= known, command
        for verb in verbs() if command == "ctl" else []:
            assert re.search(rf"^ {{5}}{verb}\b", own, re.M), verb
            assert flags_of(f"ctl {verb}") <= known, verb
    assert documented_codes() == set(re.findall(r"[a-z-]+", " ".join(
        re.findall(r"^ {5}([a-z, -]+?)(?:  .*)?$", sections["DIAGNOSTICS"], re.M))))
    for value in choices("export", "--format=?") | choices("report", "--by=?"):
        assert value in sections["export"] + sections["report"]


@pytest.fixture
def complete(share):
    need("bash")
    if not os.path.exists(FRAMEWORK):
        pytest.skip("bash-completion is not installed")

    def offered(line):
        line = f"{RINGSIDE} {line}"
        words = re.findall(r"=|[^ =]+", line) + [""] * line.endswith(" ")
        return set(run("bash", "-c", f"""
            . {FRAMEWORK}; . {share}/bash-completion/completions/ringside
            COMP_LINE={shlex.quote(line)} COMP_POINT={len(line)} COMP_CWORD={len(words) - 1}
            COMP_WORDS=({shlex.join(words)})
            _ringside; echo "${{COMPREPLY[@]}}" """).stdout.split())

    return offered


def test_completion_has_every_command_and_flag(complete):
    assert complete("") == {*commands(), "--help", "--version"}
    assert complete("ctl ") == complete("ctl --socket=ctl.sock --timeout 1s ") == set(verbs())
    for command in commands() + [f"ctl {verb}" for verb in verbs()]:
        assert complete(f"{command} --") == {flag for flag in flags_of(command) if flag[1] == "-"}


def test_completion_of_values(complete):
    Path("some.trace").touch()
    os.mkdir("symbols")
    assert complete("export --format ") == complete("export -f ") == choices("export", "-f", "?")
    assert complete("report --measure=") == choices("report", "--measure=?")
    assert complete("report --sort ") == choices("report", "--by=?")
    assert complete("record -e ") == choices("record", "-e", "?")
    assert complete("record -e cpu-clock,pa") == {"cpu-clock,page-faults"}
    assert complete("report --by thread,mo") == {"thread,module"}
    assert complete("record --unwind ") == choices("record", "--unwind=?")
    assert f"1,{os.getpid()}" in complete("top -p 1,")
    assert complete("report --debug-dir s") == {"symbols"}
    assert complete("diff --total s") == {"some.trace", "symbols"}
    assert complete("report --from ") == set()
    for line in "record -- mando", "record --freq=99 -d 1 mando", "ctl start web -F 99 -- mando":
        assert "mandoc" in complete(line)
    assert complete("daemon --push-format ") == {"pyroscope", "otlp"}
    assert complete("daemon --name ") == complete("ctl start web --keep ") == set()
    assert complete("ctl start web --save-dir s") == {"symbols"}
    assert complete("ctl --socket so") == complete("ctl save web -o so") == {"some.trace"}
    assert complete("ctl set web --unwind ") == choices("record", "--unwind=?")


def test_completion_of_recordings(complete, daemon):
    for name in "web", "mail":
        daemon.start(name, "-p", daemon.pid)
    assert complete(f"ctl --socket {daemon.path} stop ") == {"web", "mail"}
    assert complete(f"ctl save --socket={daemon.path} --last 5s w") == {"web"}
    for line in "start ", "status ", "stop web ":
        assert complete(f"ctl --socket {daemon.path} {line}") == set()
