"""annotate: a function's lines and instructions, and how its source is found."""
import json
import os
import re
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from harness import WORKLOADS, need, ringside, run, spawn
from trace_format import uleb
from traces import record
from written import INTERPRETED, Written

SOURCE = WORKLOADS / "annotated.cc"
SCRIPT = "import time\ndef handle():\n    parse()\n\tif x:\tpass\n    send()\n\ndef other(): 0\n"


@pytest.fixture(autouse=True)
def no_servers(monkeypatch):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)


def annotate(*arguments, **options):
    return ringside("annotate", *arguments, **options)


def function(*arguments):
    [only] = json.loads(annotate("--json", *arguments).stdout)["functions"]
    return only


def hottest(text):
    """The rows of the summary, with single spaces between the cells."""
    table = text.split("Hottest lines\n")[1].split("\n\n")[0]
    return [" ".join(row.split()) for row in table.splitlines()[1:]]


def marked(word):
    return next(number for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
                if f"/* {word} */" in line)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A folder with `app`, its `source.cc` and its trace."""
    need("objdump")
    home = tmp_path_factory.mktemp("annotated")
    shutil.copy(SOURCE, home / "source.cc")
    run("g++", "-O3", "-g", "-Wl,--build-id", "source.cc", "-o", "app", cwd=home)
    ringside("record", "-F", 999, "--off-cpu", "./app", 500, cwd=home)
    return home


@pytest.fixture
def trace(recorded):
    return recorded / "ringside.trace"


@pytest.fixture
def moved(recorded):
    """Moves the program and its source here, for the length of a test."""
    for name in "app", "source.cc":
        shutil.copy2(recorded / name, name)
        (recorded / name).rename(recorded / f"{name}~")
    yield
    for name in "app", "source.cc":
        (recorded / f"{name}~").replace(recorded / name)


def test_which_line_of_a_hot_c_function():
    run("gcc", "-O2", "-g", WORKLOADS / "main.c", WORKLOADS / "inlined.c", "-o", "app")
    record("./app", 150)
    text = annotate("work").stdout
    assert hottest(text)[0].endswith("inlined.c:24 value = digest(value);")
    assert re.search(r"inlined into it\n.*\n.* mix +inlined.c:[678] ", text)
    assert re.search(r"inlined.c:8 \(mix, inlined at 24\) +value \*= 2654435761u;\n.*mul", text)

    mix = function("mix")
    assert [line["line"] for line in mix["source"][0]["lines"]] == list(range(4, 12))
    [part] = mix["code"]
    assert part["inlined"] and part["symbol"] == "work"
    assert {row["line"] for row in part["instructions"]} <= set(range(4, 12))


def test_instructions_agree_with_objdump_and_addr2line(recorded, trace):
    add = function("shop::Till::add", trace)
    [part] = add["code"]
    [symbol] = re.findall(r"\S*Till3add\S*", run("nm", recorded / "app").stdout)
    listing = run("objdump", f"--disassemble={symbol}", "--no-show-raw-insn",
                  recorded / "app").stdout
    expected = [(int(address, 16), words.split()[0])
                for address, words in re.findall(r"^ +(\w+):\t(.*)", listing, re.M)]
    assert [(row["address"], row["text"].split()[0]) for row in part["instructions"]] == expected

    places = run("addr2line", "-e", recorded / "app", *(hex(address) for address, _ in expected))
    lines = Counter()
    for row, number in zip(part["instructions"], re.findall(r":(\d+)", places.stdout), strict=True):
        lines[int(number)] += row["total"]
    assert {line["line"]: line["total"] for line in add["lines"]} == +lines
    assert marked("method") in +lines
    report = ringside("report", trace, "-n", 0).stdout
    assert re.search(r"% +([\d,]+) +app +shop::Till::add", report.split("By total")[1])[1] == \
        str(add["samples"])


def test_the_parts_of_a_function_are_one(trace):
    tally = function("tally", trace)
    symbols = [part["symbol"] for part in tally["code"]]
    assert all(name.startswith("tally.") for name in symbols)
    [cold] = [name for name in symbols if name.endswith(".cold")]
    lines = {line["line"]: line for line in tally["lines"]}
    assert lines[marked("hot")]["self"] > 0
    assert lines[marked("cold")]["total"] > 2 * lines[marked("cold")]["self"]
    assert sum(part["total"] for part in tally["code"]) == tally["total"]
    assert [part["symbol"] for part in function(cold, trace)["code"]] == [cold]


@pytest.mark.parametrize("debug", ["-g", "-g0"])
def test_static_functions_of_one_name_are_shown_in_turn(debug):
    for name in "a", "b":
        Path(f"{name}.c").write_text(
            "static void helper(void) { for (volatile int i = 0; i < 50000000; i++) {} }\n"
            f"void {name}(void) {{ helper(); }}\n")
    Path("main.c").write_text("void a(void), b(void); int main(void) { a(); b(); }\n")
    run("gcc", debug, "-Wl,--build-id", "main.c", "a.c", "b.c", "-o", "app")
    ringside("record", "./app")
    found = json.loads(ringside("annotate", "--json", "helper").stdout)["functions"]
    assert [len(each["code"]) for each in found] == [1, 1]


def test_the_line_where_it_waits(trace):
    text = annotate("--stdio", "-s", "main", "-i", trace, "--measure=off-cpu").stdout
    [row] = [row for row in hottest(text) if f"source.cc:{marked('nap')} nanosleep(" in row]
    assert int(row.split()[1].replace(",", "")) >= 50
    assert re.search(r"%  +\w+  (call|bl) +\w+ <nanosleep@plt>", text)


def test_a_program_and_source_that_are_elsewhere(trace, moved):
    result = annotate("tally", trace)
    assert "Sampled addresses of tally" in result.stdout
    assert re.search(r"no instructions: \S+/app is not on this.* --debug-dir", result.stderr)
    assert "no lines" in result.stderr and "build with -g" in result.stderr

    result = annotate("tally", trace, "--debug-dir=.")
    assert "Instructions of tally" in result.stdout
    assert f"source.cc:{marked('hot')}" in result.stdout
    assert re.fullmatch(r".*source.cc was not found;.* --source-dir\n", result.stderr)

    result = annotate("tally", trace, "--debug-dir=.", "--source-dir=.")
    assert "/* hot */" in result.stdout and "This file" not in result.stdout and not result.stderr
    os.utime("source.cc", (time.time() + 9,) * 2)
    assert "is newer than the build" in annotate("tally", trace, "--debug-dir=.",
                                                 "--source-dir=.").stdout


def test_another_build_is_not_disassembled(recorded, trace, moved):
    shutil.copy("/bin/true", recorded / "app")
    result = annotate("tally", trace)
    assert "has another build id" in result.stderr and "Instructions" not in result.stdout


def test_all_comes_from_debuginfod(trace, moved, recorded, monkeypatch):
    served = Path("served/buildid", re.search(r"ID: (\w+)", run("readelf", "-n", "app").stdout)[1])
    source = Path(f"{served}/source{recorded}/source.cc")
    source.parent.mkdir(parents=True)
    shutil.copy("source.cc", source)
    run("objcopy", "--only-keep-debug", "app", served / "debuginfo")
    run("objcopy", "--strip-all", "app", served / "executable")
    server = spawn(sys.executable, "-um", "http.server", 0, "--bind=127.0.0.1", "-d", "served")
    port = re.search(r"port (\d+)", server.stdout.readline())[1]
    monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", os.path.abspath("cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    result = annotate("tally", trace)
    assert "from debuginfod" in result.stdout and "/* hot */" in result.stdout
    assert re.search(r"(call|bl) +\w+ <complain>", result.stdout) and not result.stderr


def test_without_objdump_the_rest_is_shown(trace):
    result = annotate("tally", trace, env={**os.environ, "PATH": "/nowhere"})
    assert "objdump is not installed; install the package binutils" in result.stderr
    assert "/* hot */" in result.stdout and "Sampled addresses" in result.stdout
    assert "gave none" in annotate("tally", trace, "--objdump=false").stderr


def test_a_checksum_tells_the_source_that_ran():
    need("clang")
    os.mkdir("kept")
    for name in "main.c", "inlined.c", "workload.h":
        shutil.copy(WORKLOADS / name, name)
    run("clang", "-O2", "-gdwarf-5", "-Wl,--build-id", "main.c", "inlined.c", "-o", "app")
    run("objcopy", "--only-keep-debug", "--compress-debug-sections", "app", "app.debug")
    run("strip", "app")
    record("./app", 80)
    name = re.search(r"app\+0x\w+", ringside("report").stdout.split("By self")[1])[0]
    shutil.copy("inlined.c", "kept")
    os.utime("inlined.c", (time.time() + 9,) * 2)
    assert function(name)["name"] == "work" and not function(name)["source"][0]["warning"]
    Path("inlined.c").write_text("\n" + Path("inlined.c").read_text())
    os.utime("inlined.c", (1, 1))
    assert "This file is not what was compiled" in annotate("work").stdout
    assert function("work", "--source-dir=kept")["source"][0]["found_at"].endswith("kept/inlined.c")


def scripted(stacks, path="server.py", start=2, container=""):
    """Each stack is the lines that `handle` is at, from the root; 0 stands for a callee."""
    trace, path = Written(), os.path.abspath(path) if isinstance(path, str) else str(path)

    def stack(lines):
        parent = 0
        for line in lines:
            frame = trace.define(
                "frame", kind=INTERPRETED, module=trace.define("module", path=path),
                name=trace.define("string", text="handle" if line else "callee"), function=start,
                offset=max(line - start, 0), file=trace.define("string", text=path), line=line)
            parent = trace.define("stack", parent=parent, frames=uleb(frame))
        return parent

    trace.stack = stack
    trace.event("process", pid=10, container=container)
    for lines, count in stacks.items():
        trace.sample(lines, count)
    trace.sample((0,), sum(stacks.values()))
    trace.save()


def test_shares_are_exact_and_recursion_counts_once():
    Path("server.py").write_text(SCRIPT)
    scripted({(3,): 10, (3, 0): 20, (5, 5, 5, 4): 70})
    result = annotate("handle")
    assert "40.00% self, 50.00% total" in result.stdout and not result.stderr
    assert hottest(result.stdout) == ["70.00% 70.00% 70 server.py:4 if x: pass",
                                      "70.00% 70 server.py:5 send()",
                                      "10.00% 30.00% 30 server.py:3 parse()"]
    assert "other" not in result.stdout and "Instructions" not in result.stdout
    assert all(len(line) <= 40 for line in annotate(
        "handle", env={**os.environ, "COLUMNS": "40"}).stdout.splitlines())
    assert "no sample matches" in annotate("handle", "--pid=99", status=1).stderr
    assert "no function matches" in annotate("handler", status=1).stderr
    assert "name a function" in annotate(status=2).stderr


def test_a_function_that_is_known_by_its_first_statement():
    Path("A.java").write_text("class A {\n  int handle() {\n    a();\n    b();\n    c();\n  }\n}\n")
    scripted({(4,): 1}, "A.java", start=3)
    assert [line["line"] for line in function("handle")["source"][0]["lines"]] == [2, 3, 4, 5, 6]


def test_cold_stretches_are_folded():
    body = "".join(f"  f{line}()\n" for line in range(3, 301))
    Path("server.py").write_text(f"\ndef handle():\n{body}")
    scripted({(100,): 199, (200,): 1})
    text = annotate("handle").stdout.split("Source:")[1]
    assert re.findall(r"f(\d+)\(", text) == [str(line) for line in range(97, 104)]
    assert "def handle" in text and "... 94 lines\n" in text and "197 lines, with 0.50%" in text
    assert annotate("handle", "--all").stdout.split("Source:")[1].count("()") == 299


@pytest.mark.parametrize("saved", [
    SCRIPT.replace("\n", "\r\n").encode(), SCRIPT.replace("\n", "\r").encode(),
    SCRIPT.encode("utf-8-sig"), SCRIPT.partition("\n\n")[0].encode(),
    SCRIPT.replace("time", "é\f\x85").encode("latin-1"),
    SCRIPT.replace("time", "x" * 10**6).encode(),
], ids=["crlf", "cr", "bom", "no-last-newline", "latin-1", "long-line"])
def test_files_as_people_save_them_keep_their_lines(saved):
    Path("server.py").write_bytes(saved)
    scripted({(5,): 1})
    assert [(line["line"], line["text"]) for line in function("handle")["source"][0]["lines"]] == [
        (2, "def handle():"), (3, "    parse()"), (4, "        if x:   pass"), (5, "    send()")]


def test_source_and_its_name_stay_harmless():
    name = "a\033[2J\udcff.py"
    Path(name).write_bytes(b"\ndef handle():\n    \033]0;x\a\xe9\n    " + "é".encode() * 900)
    scripted({(3,): 2, (4,): 1}, name)
    text = annotate("handle").stdout
    assert r"a\x1b[2J\xff.py:3  \x1b]0;x\x07\xe9" in text and not re.search("[\0-\t\v-\x1f]", text)
    assert function("handle")["lines"][1]["text"] == "    " + "é" * 498 + "..."


def test_the_longest_end_of_the_path_wins():
    for place in "a/server.py", "b/web/server.py", "c/server.py":
        Path(place).parent.mkdir(parents=True)
        Path(place).write_text(SCRIPT.replace("handle", "unlike") if place[0] == "c" else SCRIPT)
    scripted({(3,): 1}, Path("/in/container/../web/./server.py"))
    for folders, found in ("ab", "b/web/server.py"), ("ca", "a/server.py"), ("c", None):
        [source] = function("handle", *(f"--source-dir={each}" for each in folders))["source"]
        assert source["found_at"] == (found and os.path.abspath(found))


def test_the_host_s_file_is_not_taken_for_a_container_s():
    Path("copy").mkdir()
    for place in "server.py", "copy/server.py":
        Path(place).write_text(SCRIPT)
    scripted({(3,): 1}, container="c3" * 32)
    assert "may not be what ran in a container" in function("handle")["source"][0]["warning"]
    [source] = function("handle", "--source-dir=copy")["source"]
    assert (source["found_at"], source["warning"]) == (os.path.abspath("copy/server.py"), None)


def test_only_source_files_are_read():
    secret = "\nhandle\nSECRET\n"
    for name in "id_rsa", ".env.py", "keys.json":
        Path(name).write_text(secret)
    Path("deploy").write_text("#!/bin/bash" + secret)
    Path("binary.py").write_text(secret + "\0")
    Path("huge.py").write_text(secret)
    os.truncate("huge.py", 1 << 30)
    os.mkfifo("fifo.py")
    for link, target in ("link", "id_rsa"), ("zero", "/dev/zero"), ("proc", "/proc/self/status"):
        os.symlink(target, f"{link}.py")
    for name in sorted(os.listdir()):
        scripted({(3,): 1}, name)
        result = annotate("handle", "--source-dir=.")
        reason = {"binary.py": "is not text", "huge.py": "is larger"}.get(name, "is not a source")
        assert f"{name} {reason}" in result.stderr and "SECRET" not in result.stdout


def test_a_kernel_function_has_offsets():
    trace = Written()
    trace.sample("main;vfs_read_[k];copy_[k]", 3).sample("main;vfs_read_[k]", 1).save()
    result = annotate("vfs_read")
    assert "25.00% 100.00%    vfs_read+0x0  -> copy_[k]" in result.stdout
    assert "faddr2line" in result.stderr
