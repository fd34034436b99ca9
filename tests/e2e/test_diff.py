"""`ringside diff`: scaling, noise, and its verdict for CI."""
import os
from pathlib import Path

import pytest

from harness import RINGSIDE, program, ringside, run
from traces import record
from written import MS, Written, written

USUAL = {"main;parse": 300, "main;draw": 500, "main;draw;fill": 200}


def changes(*options):
    """By function, in order: before, after, the change and the verdict."""
    rows = ringside("diff", "a", "b", *options).stdout.split("\n\n")[1].splitlines()[2:]
    return {row.split()[-1]: " ".join(row.split()[:4]) for row in rows}


def test_the_largest_changes_come_first():
    written(USUAL, "a")
    written({"main;parse": 490, "main;draw": 510, "main;draw;fill": 0}, "b")
    assert list(changes().items()) == [("fill", "20.00% 0.00% -20.00 shrank"),
                                       ("parse", "30.00% 49.00% +19.00 grew"),
                                       ("draw", "50.00% 51.00% +1.00 noise")]
    assert list(changes("-n", 1)) == ["fill"]
    totals = changes("--total")
    assert totals["draw"] == "70.00% 51.00% -19.00 shrank"
    assert totals["main"] == "100.00% 100.00% +0.00 noise"


def test_length_and_file_names_change_nothing():
    written(USUAL, "a")
    written({stack.replace(";", ";new:"): 3 * count for stack, count in USUAL.items()}, "b")
    assert [row.split()[2:] for row in changes().values()] == [["+0.00", "noise"]] * 3
    ringside("diff", "a", "b", "--fail-above=0")
    assert changes("--absolute")["draw"] == "50.00% 150.00% +100.00 grew"
    ringside("diff", "a", "b", "--absolute", "--fail-above=99", status=1)


def test_a_name_that_several_source_files_have_goes_by_those():
    def write(side, first, second):
        written({f"{side}/{side}.py:run_[j];{side}/one/utils.py:run_[j]": first,
                 f"{side}/{side}.py:run_[j];{side}/two/utils.py:run_[j]": second}, side)

    write("a", 900, 100)
    write("b", 100, 900)
    rows = ringside("diff", "a", "b", "--total").stdout.split("\n\n")[1].splitlines()[2:]
    assert sorted(row.split()[2:5] for row in rows) == [
        ["+0.00", "noise", "b.py"], ["+80.00", "grew", "two/utils.py"],
        ["-80.00", "shrank", "one/utils.py"]]
    ringside("diff", "a", "b", "--fail-above=5", status=1)


@pytest.mark.parametrize("scale, verdict, status", [(1, "noise", 0), (100, "grew", 1)])
def test_the_same_change_is_noise_only_with_few_samples(scale, verdict, status):
    written({"hot": 10 * scale, "cold": 10 * scale}, "a")
    written({"hot": 12 * scale, "cold": 8 * scale}, "b")
    assert changes()["hot"] == f"50.00% 60.00% +10.00 {verdict}"
    ringside("diff", "a", "b", "--fail-above=5", status=status)


def test_a_short_trace_does_not_prove_that_a_function_was_absent():
    written({"main": 20}, "a")
    written({"main": 1900, "rare": 100}, "b")
    assert changes()["rare"] == "0.00% 5.00% +5.00 noise"


def test_fail_above():
    written(USUAL, "a")
    written({"main;parse": 450, "main;draw": 500, "main;draw;fill": 50}, "b")
    failed = ringside("diff", "a", "b", "--fail-above=14.5%", status=1)
    assert "+15.00" in failed.stdout and failed.stderr.endswith("30.00%: parse\n")
    ringside("diff", "a", "b", "--fail-above=15.5")


@pytest.mark.parametrize("before, after", [(300, 400), (700, 800), (100, 200)])
def test_growing_by_just_the_limit_passes(before, after):
    for path, count in ("a", before), ("b", after):
        written({"hot": count, "cold": 1000 - count}, path)
    ringside("diff", "a", "b", "--fail-above=10")
    ringside("diff", "a", "b", "--fail-above=9.99", status=1)


def test_a_trace_that_was_cut_short_cannot_pass():
    Path("b").write_bytes(Path(written(USUAL, "a")).read_bytes()[:-30])
    assert "not closed" in ringside("diff", "a", "b").stderr
    assert "compare b: it was not closed" in ringside("diff", "a", "b", "--fail-above=5",
                                                      status=2).stderr


@pytest.mark.parametrize("options", [[], ["--total"], ["--absolute"]])
@pytest.mark.parametrize("count, weight, verdict", [(1, 2000, "noise"), (200, 10, "grew")])
def test_one_heavy_sample_is_noise(options, count, weight, verdict):
    for path, added in ("a", 0), ("b", count):
        trace = Written(event="page-faults").sample("rest", 900, weight=10)
        trace.sample("grow", 100, weight=10).sample("grow", added, weight=weight).save(path)
    assert changes(*options)["grow"].split()[3] == verdict


def test_the_heading_says_how_much_the_filters_kept():
    written(USUAL, "a")
    heading = ringside("diff", "a", "a", "--to=100ms").stdout.splitlines()[0]
    assert heading.startswith("Before: a, 100 of 1,000 samples of cpu-clock over 1.00 s")


def test_waits_are_timed_and_not_sampled():
    for path, locked in ("a", 50), ("b", 150):
        trace = Written(off_cpu=True)
        trace.now += 200 * MS
        trace.wait("lock", blocked=locked).wait("sleep", tid=11, blocked=50).save(path)
    for measure in "off-cpu", "wall":
        assert changes("--measure", measure)["lock"] == "50.00% 75.00% +25.00 grew"


def test_what_cannot_be_compared_fails():
    written(USUAL, "a")
    written({}, "empty")
    written(USUAL, "faults", event="page-faults")
    data = bytearray(Path("a").read_bytes())
    data[-20] ^= 1
    Path("damaged").write_bytes(data)
    for other, reason in (("empty", "no samples"), ("faults", "the same -e"), ("none", "No such"),
                          ("damaged", "is damaged")):
        result = ringside("diff", "a", other, status=2)
        assert reason in result.stderr and result.stdout == ""
    assert "--off-cpu" in ringside("diff", "a", "a", "--measure=wall", status=2).stderr
    with open("/dev/full", "w") as full:
        ringside("diff", "a", "a", stdout=full, status=2)
    for arguments in ["a"], ["a", "a", "a"], ["-", "-"], ["a", "a", "--fail-above=-1"], [
            "a", "a", "--shares", "--absolute"]:
        ringside("diff", *arguments, status=2)


def test_the_page_is_written_even_when_the_check_fails():
    written(USUAL, "a")
    written({"main;parse": 1000}, "b")
    result = ringside("diff", "a", "b", "-o", "diff.html", "--fail-above=5", status=1)
    page = Path("diff.html").read_text()
    assert result.stdout == ringside("diff", "a", "b").stdout
    assert page.lower().startswith("<!doctype html")
    assert ringside("diff", "a", "b", "-o", "-").stdout == page
    assert ringside("diff", "b", "a", "-o", "-").stdout != page
    assert ".html" in ringside("diff", "a", "b", "-o", "b", status=2).stderr


def test_a_page_that_cannot_be_written_leaves_nothing():
    written(USUAL, "a")
    run("sh", "-c", 'ulimit -f 1; exec "$@"', "-", RINGSIDE, "diff", "a", "a", "-o", "diff.html",
        status=2)
    assert os.listdir() == ["a"]


def test_real_recordings():
    usual, added = program(), program(output="added", leaf="slow")
    for path, script in ("a", f"{usual} 200"), ("b", f"{usual} 200; {added} 200"):
        Path(record("sh", "-c", script).path).rename(path)
    assert changes()["slow"].endswith("grew")
    assert ringside("diff", "a", "b", "--fail-above=20", status=1).stderr.endswith(": slow\n")
