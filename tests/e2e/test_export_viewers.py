"""The exports in the viewers that people use. `scripts/test readers` installs those."""
import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

import export_cases as cases
from browser import chromium
from export_cases import HOSTILE, report_rows
from harness import BUILD, cc, ringside, run, spawn, wait_until
from runtimes import conda
from test_export_scripts import FUNCTIONS, THREADS, awkward, awkward_threads, numbered
from traces import record

pytestmark = pytest.mark.readers
SPEEDSCOPE = BUILD / "readers/node_modules/speedscope/dist/release/index.html"
FIREFOX = BUILD / "readers/node_modules/@firefox-devtools/profiler-cli/dist/profiler-cli.js"
# Debian has no package of FlameGraph, but NYTProf's has a copy of this script.
FLAME_GRAPH = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"


def reported(*options, within):
    return {name.removesuffix("_[k]"): pytest.approx((float(own[:-1]), float(cum[:-1])), abs=within)
            for own, cum, name in report_rows(*options)}


def go_pprof(*options):
    result = run("go", "tool", "pprof", "-nodefraction=0", *options, "out.pb.gz",
                 env={**os.environ, "CGO_ENABLED": "0", "HOME": os.getcwd()})
    assert result.stderr in ("", "tagfocus:Interpreted '10' as range, not regexp\n")
    return result.stdout


def top(*options):
    """The total, and each function's own and whole percentages."""
    text = go_pprof("-top", "-unit=ns", *options)
    rows = re.findall(r"^ *\S+ +([\d.e-]+)% +\S+% +\S+ +([\d.e-]+)%  (.+?)(?: \(inline\))?$", text,
                      re.M)
    return (int(re.search(r"of (\d+)\w* total", text)[1]),
            {name: (float(own), float(whole)) for own, whole, name in rows})


def test_go_pprof_agrees_with_report():
    cases.server()
    ringside("export", "-o", "out.pb.gz")
    for measure, milliseconds in ("cpu", 1000), ("off-cpu", 1100), ("wall", 2213):
        total, shares = top(f"-sample_index={measure}")
        assert round(total / cases.MS) == milliseconds
        # pprof prints a share below 1% with two figures.
        assert shares == reported(f"--measure={measure}", within=0.011)
    assert set(top("-tagfocus=thread=worker")[1]) == {"main", "render", "walk", "hash", "write"}
    assert set(top("-tagfocus=tid=10")[1]) == {"main", "parse", "hash"}


def test_go_pprof_shows_source_and_instructions_of_a_real_program():
    trace = record(cc("app", "main.c", "inlined.c", "-g"), 300)
    ringside("export", "--lines", "-o", "out.pb.gz")
    total, shares = top()
    assert total == sum(sample["weight"] for sample in trace.samples)
    assert next(iter(shares)) == "mix"
    assert re.search(r"^ *[\d.]+ms .*value [*^]= ", go_pprof("-list=^mix$"), re.M)
    instructions = go_pprof("-disasm=work", "-show=/app$")
    assert re.search(r"^ *[\d.]+ms .*: (imul|xor|shr)", instructions, re.M | re.I)


def test_go_pprof_keeps_hostile_names():
    cases.hostile()
    ringside("export", "-o", "out.pb.gz")
    assert set(top()[1]) == set(HOSTILE.values())


def speedscope(path):
    """Each function's own and whole percentages, which it prints as whole numbers from 10 on."""
    with chromium() as driver:
        driver.get(SPEEDSCOPE.as_uri())
        driver.find_element(By.CSS_SELECTOR, "input[type=file]").send_keys(os.path.abspath(path))
        wait_until(lambda: " - speedscope" in driver.title, "speedscope to read the file")
        ActionChains(driver).send_keys("3").perform()
        rows = wait_until(lambda: driver.execute_script(
            "return [...document.querySelectorAll('tr')].map(row => row.innerText)"
            ".filter(text => text.includes('%'))"), "its table")
    shares = {}
    for row in rows:
        whole, own, name = re.fullmatch(r"(?s).*\((.+)%\).*\((.+)%\)\s+(\S.*?)\s*", row).groups()
        shares[name.removesuffix("_[k]")] = float(own.lstrip("<")), float(whole)
    return shares


@pytest.mark.parametrize("path", ["out.folded", "out.perf", "out.pb.gz"])
@pytest.mark.parametrize("thread, measure", [("worker", "cpu"), ("server", "wall")])
def test_speedscope_agrees_with_report(path, thread, measure):
    cases.server()
    options = f"--thread={thread}", f"--measure={measure}"
    ringside("export", *options, "-o", path)
    shares = speedscope(path)
    shares.pop(thread, None)  # the root of folded stacks
    assert shares == reported(*options, within=0.7)


def test_speedscope_keeps_awkward_names():
    awkward()
    ringside("export", "-o", "out.perf")
    assert set(speedscope("out.perf")) == {"main", "[no stack]", *FUNCTIONS.values()}


def firefox(path):
    """The names of the threads; and over all of them, each function's own and whole samples."""
    command = [conda("node") / "bin/node", FIREFOX]
    variables = {**os.environ, "PROFILER_CLI_SESSION_DIR": os.getcwd(),
                 "PROFILER_CLI_NO_SYMBOLICATE": "1"}
    session = ["--session", Path(path).stem]

    def ask(*words):
        result = run(*command, "thread", *words, "--limit=0", "--json", *session, env=variables,
                     status=None)
        return result.returncode == 0 and json.loads(result.stdout)

    # Its `load` would leave this server detached, and give it only half a second to start.
    spawn(*command, "--daemon", os.path.abspath(path), *session, env=variables)
    threads = wait_until(lambda: ask("list"), "the Firefox Profiler to read the file")["threads"]
    handles = ",".join(thread["threadHandle"] for thread in threads)
    functions = ask("functions", f"--thread={handles}")["functions"]
    return ([thread["name"] for thread in threads],
            {each["name"]: (each["selfSamples"], each["totalSamples"]) for each in functions})


@pytest.mark.parametrize("path", ["out.folded", "out.perf"])
def test_firefox_agrees_with_report(path):
    cases.server()
    ringside("export", "-o", path)
    shares = {name.removesuffix("_[k]"): (own / 10, whole / 10)
              for name, (own, whole) in firefox(path)[1].items()
              if name not in ("server", "worker", "cron")}
    assert shares == reported(within=0.006)


def test_firefox_keeps_awkward_names():
    awkward()
    ringside("export", "-o", "out.perf")
    counts = {name: (count, count) for count, name in enumerate(FUNCTIONS.values(), 1)}
    assert firefox("out.perf")[1] == {"main": (0, 105), "[no stack]": (15, 15), **counts}
    awkward_threads()
    ringside("export", "--arguments", "-o", "threads.perf")
    assert firefox("threads.perf")[0] == [name.strip() for name in THREADS.values()]


def flame_graph(*options):
    """The name and the value of each box."""
    ringside("export", "-o", "out.folded", *options)
    result = run("perl", FLAME_GRAPH, "--minwidth=0", "out.folded", encoding="utf-8")
    assert result.stderr == ""
    titles = ElementTree.fromstring(result.stdout).iterfind(".//{*}title")
    boxes = [re.fullmatch(r"(.*) \(([\d,]+) samples, [\d.]+%\)", title.text) for title in titles]
    return sorted((box[1], int(box[2].replace(",", ""))) for box in boxes)


def test_flame_graph_has_every_sample():
    numbered()
    assert flame_graph() == [
        ("all", 100), ("main", 80), ("stub_1.5", 30), ("worker 7", 80), ("worker_7", 20)]
    cases.server()
    assert ("all", 2_213_000) in flame_graph("--measure=wall")
    awkward()
    assert {count for _, count in flame_graph()} == {*range(1, 15), 105, 120}
