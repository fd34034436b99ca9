"""`report --processes` and `--by command`, on builds whose answers are known."""
import os
import random

from harness import ringside
from written import MS, Written, reported, tables


class Build(Written):
    def start(self, pid, parent, command=None):
        if parent:
            self.event("fork", pid=pid, tid=pid, parent=parent, parent_tid=parent)
            self.thread(pid, pid, self.names[parent][1])
        return self.become(pid, command) if command else self

    def become(self, pid, command):
        name = os.path.basename(command.split()[0])[:15]
        self.event("exec", pid=pid, name=name)
        self.event("process", pid=pid, command=command)
        return self.thread(pid, pid, name)

    def end(self, *pids):
        for pid in pids:
            self.event("exit", pid=pid, tid=pid)
        return self


def small_build():
    build = Build(target="make").start(10, 0, "make all").sample("main", 10)
    for pid, name, cost in (20, "a", 30), (30, "slow", 200), (40, "b", 20), (50, "c", 20):
        build.start(pid, 10, f"cc -O2 -I include -c {name}.c")
        build.start(pid + 1, pid, f"/usr/lib/cc1 -quiet -I include {name}.c")
        build.sample("main", cost, tid=pid + 1).end(pid + 1, pid)
    build.start(60, 10).sample("main", 20, tid=60).end(60)
    return build.start(70, 10, "sleep 0.1").idle(100).end(70, 10)


def test_the_tree_has_each_step_with_its_arguments_and_times():
    small_build().save()
    assert tables("--processes")["Processes"][:6] == [
        "400ms 300ms 10.0ms 0.00s 10 make all",
        "200ms 200ms 0 0.04s 30 |-cc -O2 -I include -c slow.c",
        "200ms 200ms 200ms 0.04s 31 | `-/usr/lib/cc1 -quiet -I include slow.c",
        "100ms 0 0 0.30s 70 |-sleep 0.1",
        "30.0ms 30.0ms 0 0.01s 20 |-cc -O2 -I include -c a.c",
        "30.0ms 30.0ms 30.0ms 0.01s 21 | `-/usr/lib/cc1 -quiet -I include a.c"]
    assert tables("--processes")["Processes"][-1] == (
        "20.0ms 20.0ms 20.0ms 0.28s 60 `-[fork] make all")


def test_a_limit_keeps_the_slowest_steps_and_adds_up_the_rest():
    small_build().save()
    rows = tables("--processes", "-n4")["Processes"]
    assert [row.split()[-1] for row in rows] == ["all", "slow.c", "slow.c", "0.1", "more"]
    assert rows[-1] == "90.0ms `-7 more"
    assert len(tables("--processes", "--depth=2")["Processes"]) == 7


def test_a_narrow_terminal_keeps_what_tells_steps_apart():
    small_build().save()
    shown = ringside("report", "--processes", env={"COLUMNS": "60"}).stdout
    assert "|-cc .. slow.c\n" in shown and "`-cc1 .. slow.c\n" in shown


def test_filters_and_ranges():
    small_build().save()
    assert tables("--processes", "--from=100ms", "--to=150ms")["Processes"] == [
        "50.0ms+ 50.0ms 0 0.10s 10 make all",
        "50.0ms+ 50.0ms 0 0.10s 30 `-cc -O2 -I include -c slow.c",
        "50.0ms+ 50.0ms 50.0ms 0.10s 31 `-/usr/lib/cc1 -quiet -I include slow.c"]
    rows = reported("--processes", "--pid=10,31")["processes"]
    assert [(row["pid"], row["depth"]) for row in rows] == [(10, 0), (31, 1)]
    assert len(reported("--processes", "--thread=cc1")["processes"]) == 4


def test_by_command_goes_by_what_ran_at_the_time():
    build = Build().start(10, 0, "python3 setup.py").sample("main", 60)
    build.thread(10, 11, "helper").sample("main", 10, tid=11)
    for pid, program in enumerate(["gcc", "gcc", "gcc", "ld"], 20):
        build.start(pid, 10, f"/usr/bin/x86_64-linux-gnu-{program} a")
        build.sample("main", 0 if pid == 20 else 5, tid=pid).end(pid)
    build.become(10, "ls").sample("main", 15).save()
    assert tables("--by=command")["By command"] == [
        "70.00% 70 1 python3", "15.00% 15 1 ls", "10.00% 10 3 x86_64-linux-gnu-gcc",
        "5.00% 5 1 x86_64-linux-gnu-ld"]


def test_a_title_replaces_neither_the_arguments_nor_the_program():
    build = Build().start(10, 0, "gunicorn shop:app")
    build.event("process", pid=10, command="gunicorn: master [shop:app]")
    build.thread(10, 10, "gunicorn: maste").sample("main").save()
    data = reported("--processes")
    assert data["programs"] == ["gunicorn"]
    assert data["processes"][0]["command"] == "gunicorn shop:app"


def test_a_process_lives_until_its_last_thread_ends():
    build = Build().start(10, 0, "app")
    build.event("fork", pid=10, tid=11, parent=10, parent_tid=10)
    build.idle(10).end(10).idle(30).event("exit", pid=10, tid=11)
    build.idle(60).save()
    assert [(row["wall"], row["cut"]) for row in reported("--processes")["processes"]] == [
        (40 * MS, False)]


def test_servers_that_were_there_before_and_parents_in_a_loop():
    trace = Written()
    for pid, parent in (11, 10), (10, 1), (20, 21), (21, 20):
        trace.event("process", pid=pid, parent=parent, command=f"server {pid}")
    trace.sample("main", 5, tid=11).sample("main", 1, tid=20).save()
    rows = reported("--processes")["processes"]
    assert [(row["pid"], row["depth"], row["total"]) for row in rows[:2]] == [
        (10, 0, 5 * MS), (11, 1, 5 * MS)]
    assert sorted(row["pid"] for row in rows[2:]) == [20, 21]


def test_any_tree_adds_up():
    chance = random.Random(7)
    build = Build().start(10, 0, "make")
    for pid in range(11, 1500):
        parent = pid - 1 if pid > 300 else chance.randrange(10, pid)
        build.start(pid, parent, "sh").sample("main", chance.randrange(3), tid=pid)
    build.save()
    for limit in 0, 1, 25:
        data = reported("--processes", "-n", limit)
        rows = data["processes"]
        assert sum(row.get("more", 1) for row in rows) == 1490
        assert sum(row.get("self", row["total"]) for row in rows) == data["total"]
