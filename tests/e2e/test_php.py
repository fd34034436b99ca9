"""PHP's frames: their names and lines, their places among the native ones, and the JIT."""
import json
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import cc, need, ringside, state_of, wait_until
from languages.php import PACKAGES, php
from runtimes import SOURCES, Service, command_of, expect_share, stacks_of
from traces import describe, record

slow = pytest.mark.runtimes
LINES = (SOURCES / "chain.php").read_text().splitlines()
EMBED = Path("/usr/lib/libphp.so")


def frames(*names):
    return ";".join(re.escape(f"{name}_[j]") for name in names)


def shop(method, *callees):
    return frames(f"App\\Shop::{method}", *callees)


# Native frames with no call of the VM among them, and then such a call.
NATIVE = r"(?:(?!execute_ex;)[^;]*(?<!_\[j\]);)+"
CALLBACK = f"{NATIVE}execute_ex"
CRUNCH = "App\\crunch"
CLOSURE = "App\\Shop::{closure}"
CHAINS = {
    "work": shop("work", CRUNCH),
    "größe": shop("größe", CRUNCH),
    "callback": f"{shop('callback', 'array_map')};{CALLBACK};{frames(CLOSURE, CRUNCH)}",
    "anonymous": shop("anonymous", "class@anonymous::__call", CRUNCH),
    "destroy": f"{shop('destroy')};{CALLBACK};" + frames("App\\Receipt::__destruct", CRUNCH),
    "generate": f"{shop('generate')};{CALLBACK};"
                + frames("App\\outer_steps", "App\\middle_steps", "App\\inner_steps", CRUNCH),
    "load": shop("load", "{include}", CRUNCH),
    "match": f"{shop('match', 'preg_replace_callback')};{CALLBACK};{frames(CLOSURE, CRUNCH)}",
}


def line_of(text):
    [number] = [number for number, line in enumerate(LINES, 1) if text in line]
    return number


def places_of(trace):
    """Each PHP frame, as its name, file, first line and line."""
    strings = {string["id"]: string["text"] for string in trace.of_type("string")}
    return {(strings.get(frame["name"]), strings.get(frame["file"]), frame["function"],
             frame["line"]) for frame in trace.of_type("frame") if frame["kind"] == 5}


def having(trace, *names):
    return stacks_of(sample for sample in trace.samples
                     if all(f"{name}_[j]" in sample["stack"] for name in names))


def versions(*jits, oldest="php-7.4"):
    """Debian's with each setting of the JIT, and the others in `runtimes`."""
    others = [pytest.param(package, jit, marks=slow) for package in PACKAGES for jit in jits
              if package >= oldest and not (jit and package == "php-7.4")]
    return pytest.mark.parametrize("package, jit", [*((None, jit) for jit in jits), *others])


def expect_chains(language, trace):
    for mode, chain in CHAINS.items():
        expect_share(having(trace, f"App\\Shop::{mode}", CRUNCH), f"{language.outer};{chain}",
                     0.97, 15)


@versions(None, "tracing", "function")
def test_frames_have_their_places_among_native_ones(package, jit):
    language = php(package, jit)
    service = Service(language, ",".join(CHAINS), 120)
    trace = service.record("-F", 1999)
    expect_chains(language, trace)
    assert service.warnings == ""
    stacks = stacks_of(trace.samples)
    expect_share(stacks, "_start", 0.99)
    # The code of PCRE's JIT is no call of the VM.
    expect_share([stack for stack in stacks if "pcre2_jit_match" in stack and "[anon]" in stack],
                 rf"{language.outer};{shop('match', 'preg_replace_callback')};{NATIVE}\[anon\].*",
                 at_least=0)
    maps = Path(f"/proc/{service.pid}/maps").read_text()
    assert bool(re.search(r" r.xs .*/dev/zero", maps)) == bool(jit)


def test_basic_tier(monkeypatch):
    monkeypatch.setenv("RINGSIDE_WITHOUT", "loop")
    expect_chains(php(), Service(php(), ",".join(CHAINS), 80).record("-F", 1999))


@slow
@pytest.mark.parametrize("jit", [None, "tracing", "function"])
def test_unwinding_in_user_space(jit):
    language = php(jit=jit)
    expect_chains(language, Service(language, ",".join(CHAINS), 120).record("--unwind=user"))


@versions(None)
def test_files_and_lines(package, jit):
    trace = Service(php(package, jit), "work,generate,load,churn,digest", 100).record("-F", 1999)
    places = places_of(trace)
    for name, first, line in [("App\\Shop::work", "function work", "// working"),
                              ("App\\middle_steps", "function middle_steps", "// delegating"),
                              (CRUNCH, "function crunch", "// crunching")]:
        assert (name, "/mnt/chain.php", line_of(first), line_of(line)) in places
    assert ("{include}", "/mnt/included.php", 1, 2) in places
    assert {place[1:] for place in places if place[0] == "md5"} == {("[php]", 0, 0)}
    assert any(name == "{eval}" and file.endswith("eval()'d code") for name, file, *_ in places)
    for leaf in "first", "other":
        expect_share(having(trace, f"App\\{leaf}_leaf"),
                     f"{php().outer};" + shop("churn", "{eval}", f"App\\{leaf}_leaf"), 1, 15)


@versions(None)
def test_leaf_has_the_line_that_runs(package, jit):
    """Nothing in this loop saves its instruction, which stays that of the call before it."""
    language = php(package, jit)
    (language.files / "spin.php").write_text(
        "<?php\nfunction spin() {\n  getmypid();\n  for ($i = 0; $i < 80000000; $i++);\n}\nspin();")
    command = [*command_of(language)[:-1], "spin.php"]
    trace = record("-F", 1999, "--", *command)
    script = ringside("report", "--lines", trace.path).stdout
    lines = Counter(re.findall(r"spin\.php:(\d+)", script))
    assert next(iter(lines)) == "4", script


@pytest.mark.parametrize("jit", ["tracing", pytest.param("function", marks=slow)])
def test_compiled_leaf_has_no_stale_line(jit):
    places = places_of(Service(php(jit=jit), "work", 200).record())
    assert ("App\\Shop::work", "/mnt/chain.php", line_of("function work"),
            line_of("// working")) in places
    assert (CRUNCH, "/mnt/chain.php", line_of("function crunch"), 0) in places


@versions(None, "tracing", oldest="php-8.1")
def test_fiber_goes_on_to_its_resumer(package, jit):
    trace = Service(php(package, jit), "fiber", 250).record()
    resumer = frames("{main}", "App\\outer", "App\\Shop::fiber", "Fiber::resume")
    expect_share(having(trace, CRUNCH), f"{resumer};{CALLBACK};{frames(CLOSURE, CRUNCH)}",
                 at_least=50)


def test_stack_past_the_limit_is_cut_and_says_so():
    trace = Service(php(), "descend", 200, 3000).record()
    expect_share(having(trace, CRUNCH),
                 rf"\[incomplete: too deep\](;{shop('descend')}){{1000,}};{CHAINS['work']}", 1, 50)


@versions(None, "function")
def test_thread_that_sleeps_throughout(package, jit):
    language = php(package, jit)
    service = Service(language, "hang", 1, confined=True).go("hanging")
    wait_until(lambda: state_of(service.pid) == "S", "the sleep")
    chain = f"{language.outer};{shop('hang', 'sleep')};{NATIVE}.*nanosleep"
    threads = json.loads(ringside("snapshot", "--json", "-p", service.pid).stdout)["threads"]
    expect_share(stacks_of(threads), chain, 1, 1)
    trace = record("--off-cpu", "-p", service.pid, "-d", "0.2")
    expect_share(stacks_of(trace.of_type("wait")), chain, 1, 1)
    assert ("App\\Shop::hang", "/mnt/chain.php", line_of("function hang"),
            line_of("// hanging")) in places_of(trace)


@pytest.mark.parametrize("thread", ["main", "other"])
def test_embedded_library_lends_no_frames_to_other_threads(thread):
    if not EMBED.exists():
        pytest.skip("libphp-embed is not installed")
    host = cc("host", "php_host.c", "-pthread", str(EMBED))
    code = "function spin() { for ($i = 0; $i < 40000000; $i++); } spin();"
    trace = record("--", host, code, thread)
    expect_share(having(trace, "spin"),
                 rf".*;run_php;{CALLBACK};{frames('{eval}', 'spin')}", 1, 30)
    others = stacks_of(trace.within("bystander"))
    assert len(others) >= 30 and "_[j]" not in "".join(others), describe(others)


@pytest.mark.parametrize("build, reason", [(rb"API\1,TS\0\0", "thread-safe"),
                                           (rb"API\1,NTS,debug\0", "debug build"),
                                           (rb"API20991231,NTS\0", "unknown version")])
def test_build_that_cannot_be_read_gets_one_warning(build, reason):
    """A copy of PHP is given another build's id, which it needs only for loading extensions."""
    need("php")
    program = Path(shutil.which("php")).read_bytes()
    found = re.search(rb"API(\d{8}),NTS\0", program)
    other = found.expand(build.replace(rb"\0", b"\0"))
    start = found.start()
    Path("other").write_bytes(program[:start] + other + program[start + len(other):])
    Path("other").chmod(0o755)
    done = ringside("record", "-q", "--", "./other", "-n", SOURCES / "chain.php", "work", 200,
                    stdin=subprocess.DEVNULL)
    [warning] = done.stderr.splitlines()
    assert reason in warning and "only native frames" in warning
    folded = ringside("export", "--format=folded").stdout
    assert "execute_ex" in folded and "_[j]" not in folded
