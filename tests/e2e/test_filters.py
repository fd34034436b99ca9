"""Filters that are given several times, and processes that move between cgroups."""
from pathlib import Path

import pytest

from export_readers import Perfetto, Pprof
from harness import RINGSIDE, ringside, run
from written import MS, Written, folded, tables

WEB, DB = "a1" * 32, "b2" * 32


def three_processes():
    trace = Written()
    for pid, name in (10, "web"), (20, "db"), (30, "cache"):
        trace.event("process", pid=pid, container=f"{pid}" * 32, container_name=name,
                    pod=f"{name}-0", namespace="shop")
        trace.thread(pid, pid, name)
        trace.event("sample", **trace.who(pid), stack=trace.stack(f"main;f{pid}"), weight=MS,
                    labels=f"route={name}\nodd={pid // 10 % 2}")
    trace.save()


def kept(*options):
    return " ".join(sorted(stack.split(";")[0] for stack in folded(*options)))


@pytest.mark.parametrize("options", [
    ["--pid=10", "--pid=20"], ["--pid=20,10,20"], ["--pid", "10 20"], ["--pid", "10\n20\n"],
    ["--pid", "    PID\n     10\n     20"], ["--pid", "10", "20", "ringside.trace"],
    ["--thread=web", "--thread=20"], ["--thread", "10\n20"], ["--thread", "10", "20"],
    ["--container=web", "--container=202020"], ["--container", "101010101010\n202020202020"],
    ["--pod=web-0", "--pod=shop/db-0"], ["--where=route=web", "--where=route=db"],
    ["--pid=10,20,30", "--container=web,db", "--where=route"]], ids=repr)
def test_values_add_up(options):
    three_processes()
    assert kept(*options) == "db web"


def test_filters_of_different_kinds_must_all_hold():
    three_processes()
    assert kept("--where=route=web", "--where=route=db", "--where=odd=1") == "web"
    assert kept("--pid=10,20", "--thread=db", "--thread=cache") == "db"
    assert kept("--where=odd", "--where=odd=0") == "db"


def test_a_file_whose_name_is_a_number_is_no_pid():
    three_processes()
    Path("ringside.trace").rename("20")
    assert kept("--pid", "10", "20") == "web"


@pytest.mark.parametrize("options, words", [
    (["--pid", ""], "no PID"), (["--pid", " \n"], "no PID"), (["--pid", "10,x"], "process ids"),
    (["--container", "\n"], "empty"), (["--thread", ""], "empty"),
    (["--from=1", "--from=3"], "--from is given twice"), (["--to=1", "--to=3"], "--to is given"),
    (["-ecycles", "-ecpu-clock"], "--event is given twice"),
    (["--measure=cpu", "--measure=off-cpu"], "--measure is given twice")], ids=repr)
def test_what_cannot_add_up_is_refused(options, words):
    assert words in ringside("report", *options, status=2).stderr


def test_several_functions_get_a_tree_each():
    three_processes()
    assert list(tables("--callers=f10", "--callers=f20", "--callees=main")) == [
        "Callers of f10", "Callers of f20", "Callees of main"]


def test_both_kinds_of_wait():
    Written(off_cpu=True).idle(10).wait("sleep", blocked=10).save()
    assert folded("--measure=off-cpu", "--waits=threads", "--waits=tasks") == {"app;sleep": 10_000}


def move(trace, container, name):
    trace.event("process", pid=10, command="app", cgroup=f"/docker/{container}",
                container_name=name)
    return trace


def test_samples_belong_to_the_cgroup_of_their_time():
    trace = move(Written(), WEB, "web").sample("early", 10)
    move(trace, DB, "db").sample("middle", 60)
    trace.event("fork", pid=20, tid=20, parent=10, parent_tid=10)
    move(trace, WEB, "web").sample("late", 5).sample("child", 25, tid=20).save()
    found = tables("--by=container,process,thread")
    assert found["By container"] == [f"85.00% 85 {DB[:12]} db /docker/{DB}",
                                     f"15.00% 15 {WEB[:12]} web /docker/{WEB}"]
    assert found["By process"] == ["75.00% 75 10 app app", "25.00% 25 20 app app"]
    assert found["By thread"] == ["75.00% 75 10 10 app", "25.00% 25 20 20 app"]
    assert folded("--container=web") == {"app;early": 10, "app;late": 5}
    ringside("export", "-o", "out.pb.gz")
    profile = Pprof("out.pb.gz")
    assert [profile.total("samples", container=name, pid=10) for name in ("web", "db")] == [15, 60]
    ringside("export", "-o", "out.pftrace")
    assert set(Perfetto("out.pftrace").threads) == {10, 20}


@pytest.mark.parametrize("wanted", ["--container=web", "--pod=web-0", "--pod=shop/web-0"])
@pytest.mark.parametrize("given", ["traces/a.trace", "traces"])
def test_a_filter_keeps_a_container_from_before_its_name_was_known(wanted, given):
    trace = move(Written(), WEB, "").sample("early", 10)
    trace.event("fork", pid=20, tid=20, parent=10, parent_tid=10)
    trace.sample("hook", 3, tid=20)
    trace.event("process", pid=30, cgroup=f"/docker/{DB}")
    trace.sample("other", 7, tid=30)
    trace.event("process", pid=10, cgroup=f"/docker/{WEB}", container_name="web", pod="web-0",
                namespace="shop")
    trace.sample("late", 5).save()
    Path("traces").mkdir()
    Path("ringside.trace").rename("traces/a.trace")
    assert folded(wanted, given) == {"app;early": 10, "app;hook": 3, "app;late": 5}


def test_a_filter_by_container_reads_a_pipe_only_once():
    three_processes()
    shown = run("sh", "-c", 'cat ringside.trace | "$0" export --format folded --container web "$1"'
                " -o -", RINGSIDE, "/dev/stdin")
    assert shown.stdout.split()[0::2] == ["web;main;f10"]


def test_what_is_learnt_later_is_no_move():
    trace = Written().sample("main", 10)
    move(trace, WEB, "").sample("main", 10)
    move(trace, WEB, "web").sample("main", 10).save()
    assert tables("--by=container")["By container"] == [f"100.00% 30 {WEB[:12]} web /docker/{WEB}"]


def test_a_wait_is_cut_at_a_move():
    trace = move(Written(off_cpu=True), WEB, "web").sample("work", 10).idle(20)
    move(trace, DB, "db").idle(70).wait("sleep", running=10, blocked=90, waker=20).save()
    assert folded("--measure=wall", "--container=web") == {"app;work": 10_000, "app;sleep": 20_000}
    assert folded("--measure=wall", "--container=db") == {"app;sleep": 70_000}
    found = tables("--measure=wall", "--by=container,waker")
    assert [row.split()[:2] for row in found["By container"]] == [
        ["70.00%", "70"], ["30.00%", "30"]]
    assert found["By waker"] == ["100.00% 90 1 app (20) app (10)"]
