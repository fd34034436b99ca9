"""`ringside diff` on two builds, and on runs of a command."""
from pathlib import Path

import pytest

from diff_cases import Run, ran, rows
from harness import program, ringside
from written import MS, ORIGIN

STRIPPED = {"app+0x10;app+0x20": 600, "app+0x10;app+0x30": 300, "app+0x10;libc.so:memcpy": 100}
MOVED = {"app+0x10;app+0x30": 600, "app+0x10;app+0x40": 300, "app+0x10;libc.so:memcpy": 100}
NAMED = {"main@0x10;parse@0x20": 600, "main@0x10;draw@0x30": 300, "main@0x10;libc.so:memcpy": 100}


def check(*options, limit=5, status=0):
    return ringside("diff", "a", "b", f"--fail-above={limit}", *options, status=status).stderr


def times(stacks, factor):
    return {stack: round(count * factor) for stack, count in stacks.items()}


def within(module, stacks):
    return {stack.replace("app+", f"{module}+"): count for stack, count in stacks.items()}


def folder(name, *factors, **options):
    Path(name).mkdir()
    for index, factor in enumerate(factors):
        ran(f"{name}/{index}.trace", times(NAMED, 10 * factor), origin=ORIGIN * 100 * (index + 1),
            **options)


@pytest.mark.parametrize("before, after, builds, label", [
    (STRIPPED, MOVED, "12", "app"),
    (STRIPPED, MOVED, ["", ""], "app"),
    (STRIPPED, within("new", MOVED), "12", "app, new"),
    (NAMED, MOVED, "12", "app"),
    (MOVED, NAMED, "12", "app"),
    (NAMED, STRIPPED, "11", "app"),
    ({**NAMED, "app+0x99": 1, "main@0x10;draw@0x30": 299}, STRIPPED, "11", "app"),
    (NAMED, within("new", STRIPPED), "11", "app, new"),
    (within("[anon]", STRIPPED), within("[anon]", MOVED), "11", "[anon]"),
    ({"run_[j]": 900, "libc.so:memcpy": 100}, within("[anon]", MOVED), "11", "[anon]"),
    ({"read_[k]": 900, "libc.so:memcpy": 100}, {"[kernel]+0x10_[k]": 900, "libc.so:memcpy": 100},
     "11", "[kernel]")])
def test_what_cannot_be_matched_is_judged_by_its_module(before, after, builds, label):
    ran("a", before, build=builds[0])
    ran("b", after, build=builds[1])
    joined = f"[unmatched in {label}]"
    assert rows() == {joined: "90.00% 90.00% +0.00 noise", "memcpy": "10.00% 10.00% +0.00 noise"}
    for options in [], ["--total"], ["--shares"], ["--absolute"]:
        check(*options, limit=0)
    ran("b", {**times(after, 3), **{key: 100 for key in after if "memcpy" in key}}, build=builds[1])
    for options in [], ["--shares"]:
        assert check(*options, status=1).endswith(f": {joined}\n")


@pytest.mark.parametrize("module", ["app", "copy"])
def test_addresses_match_in_one_build(module):
    ran("a", STRIPPED, build="1")
    ran("b", within(module, {**STRIPPED, "app+0x10;app+0x30": 900}), build="1")
    assert rows()[f"{module}+0x30"] == "30.00% 90.00% +60.00 grew"


def test_names_still_match_beside_unnamed_frames():
    ran("a", {"exported": 500, "app+0x10": 500}, build="1")
    ran("b", {"exported": 1000, "app+0x20": 500}, build="2")
    assert rows() == {"exported": "50.00% 100.00% +50.00 grew",
                      "[unmatched in app]": "50.00% 50.00% +0.00 noise"}


def test_a_stray_unnamed_frame_does_not_hide_a_new_function():
    ran("a", {"main;old": 995, "main;app+0x10": 5}, build="1")
    ran("b", {"main;old": 1000, "main;new": 300}, build="2")
    assert check(status=1).endswith(": new\n")


@pytest.mark.parametrize("before, after, label", [
    ("parse", "parse.constprop.0.isra.0", "parse"),
    ("f(int) [clone .part.0]", "f(int) [clone .lto_priv.12]", "f(int)"),
    ("hash.llvm.123", "hash.llvm.456", "hash"),
    ("A$$Lambda$14/0x00007f01.run_[j]", "A$$Lambda$15/0x00007fa2.run_[j]", "A$$Lambda.run_[j]")])
def test_numbers_that_a_build_or_a_run_gives_a_name_do_not_count(before, after, label):
    ran("a", {before: 1000})
    ran("b", {after: 1000})
    assert rows() == {label: "100.00% 100.00% +0.00 noise"}


def test_incomplete_stacks_are_no_regression():
    ran("a", {"main;parse": 1000})
    ran("b", {"main;parse": 500, "[incomplete: no unwind data];parse": 500})
    check("--total")
    assert "+50.00       -" in ringside("diff", "a", "b", "--total").stdout


@pytest.mark.parametrize("factor, status", [(0.5, 0), (1, 0), (1.25, 0), (1.5, 1), (2, 1)])
def test_runs_are_compared_by_time(factor, status):
    ran("a", NAMED)
    ran("b", times(NAMED, factor))
    assert ("several runs" in check(status=status)) == (factor == 1.25)
    assert f"Total:  {100 * factor - 100:+.2f}%" in ringside("diff", "a", "b").stdout
    check("--shares", limit=0)
    check("--absolute", status=int(factor > 1))
    check(limit=100)


def test_growth_that_is_spread_thin_fails_as_the_total():
    stacks = {f"main;f{number}": 10 for number in range(100)}
    ran("a", stacks)
    ran("b", times(stacks, 2))
    assert check(status=1).endswith("100.00 points from 100.00%: the total\n")


def test_the_rate_and_lost_samples_change_nothing():
    ran("a", times(NAMED, 0.1), weight=10 * MS)
    ran("b", times(NAMED, 0.5), lost=500)
    assert rows()["parse"] == "60.00% 60.00% +0.00 noise"


def test_a_low_rate_does_not_prove_that_a_function_was_absent():
    ran("a", {"main": 100}, weight=10 * MS)
    ran("b", {"main": 985, "rare": 15})
    assert rows()["rare"] == "0.00% 1.50% +1.50 noise"


def test_counts_of_events_do_not_depend_on_the_machines_speed():
    ran("a", NAMED, event="page-faults")
    ran("b", times(NAMED, 1.25), event="page-faults")
    check(status=1)


@pytest.mark.parametrize("before, after, status", [
    ([1, 1], [1, 1, 1, 1], 0), ([1] * 5, [1.15] * 5, 1), ([0.6, 1, 1.4], [1, 1.5, 2], 0)])
def test_several_runs_are_averaged_and_show_their_own_noise(before, after, status):
    folder("a", *before)
    folder("b", *after)
    check(status=status)
    assert rows()["parse"].split()[:2] == ["60.00%", f"{60 * sum(after) / len(after):.2f}%"]


@pytest.mark.parametrize("options, flags", [
    ({"reason": "time was up"}, []), ({"reason": "interrupted"}, []),
    ({"reason": "targets ended", "target": "process 10"}, []),
    ({"reason": "targets ended", "recording": "joined-late"}, []), ({}, ["--to=10s"])])
def test_a_stretch_of_time_is_compared_by_shares(options, flags):
    ran("a", NAMED, **options)
    ran("b", times(NAMED, 2), **options)
    assert check(*flags, limit=0) == ""
    check("--absolute", *flags, status=1)


def test_a_command_that_no_longer_ends_in_time_cannot_pass():
    ran("a", NAMED)
    ran("b", times(NAMED, 1.1), reason="time was up")
    assert "cannot tell" in check(status=2)
    check("--shares")
    ran("b", times(NAMED, 2), reason="time was up")
    check(status=1)
    assert "only shares" in ringside("diff", "b", "a", "--fail-above=0").stderr


def test_a_daemons_trace_of_a_whole_command_is_a_run():
    for path, count in ("a", 500), ("b", 1000):
        trace = Run(reason="targets ended", recording="job")
        trace.event("process", pid=10)
        trace.event("exec", pid=10, name="app")
        trace.sample("main", count).save(path)
    check(status=1)


def test_real_builds():
    """The workload runs for a given CPU time, so a busy machine does not matter."""
    first = program("-s", output="first")
    second = program("-s", "-DLOCALS=512", "-falign-functions=256", output="second")
    ringside("record", "-o", "a", first, 300)
    for app, milliseconds, status in [(second, 300, 0), (program(), 300, 0), (first, 600, 1),
                                      (second, 600, 1)]:
        ringside("record", "-o", "b", app, milliseconds)
        check(limit=15, status=status)


def test_other_traces_in_a_folder_are_not_runs():
    folder("a", 1)
    folder("b", 2)
    for side in "ab":
        ran(f"{side}/now.trace", NAMED, weight=1, event="snapshot", target="process 10",
            origin=ORIGIN * 500)
    for options in [], ["--absolute"]:
        check(*options, status=1)
    ran("b/server.trace", NAMED, target="process 10", reason="targets ended", origin=ORIGIN * 600)
    assert "among other recordings" in check(status=2)
    check("--shares")


@pytest.mark.parametrize("ending, status", [("exit 3", 3), ("kill -SEGV $$", 139)])
def test_a_run_that_failed_hides_nothing(ending, status):
    Path("b").mkdir()
    for path, ms, then, code in [("a", 100, "exit 0", 0), ("b/good", 300, "exit 0", 0),
                                 ("b/bad", 20, ending, status)]:
        ringside("record", "-o", path, "sh", "-c", f"{program()} {ms}; {then}", status=code)
    complaint = f"one run exited with 0 and another with {status},"
    assert complaint in check(status=2) and complaint in ringside("diff", "a", "b").stderr
    ringside("diff", "b/bad", "b/bad", "--fail-above=5")
