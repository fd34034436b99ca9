"""The exports in the viewers that people use. `scripts/test readers` installs those."""
import os
import re

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

import export_cases as cases
from browser import chromium
from export_cases import HOSTILE, report_rows
from harness import BUILD, cc, ringside, run, wait_until
from traces import record

pytestmark = pytest.mark.readers
SPEEDSCOPE = BUILD / "readers/node_modules/speedscope/dist/release/index.html"


def reported(option, within):
    return {name.removesuffix("_[k]"): pytest.approx((float(own[:-1]), float(cum[:-1])), abs=within)
            for own, cum, name in report_rows(option)}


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


@pytest.mark.parametrize("path", ["out.folded", "out.perf", "out.pb.gz"])
def test_speedscope_agrees_with_report(path):
    cases.server()
    ringside("export", "--thread=worker", "-o", path)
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
        whole, own, name = re.fullmatch(r"(?s).*\((.+)%\).*\((.+)%\)\s+(\S+)\s*", row).groups()
        shares[name.removesuffix("_[k]")] = float(own.lstrip("<")), float(whole)
    # Folded stacks have their thread as a root. speedscope prints whole percentages.
    shares.pop("worker", None)
    assert shares == reported("--thread=worker", within=0.7)
