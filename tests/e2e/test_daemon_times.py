"""A recording's past by the clock: from its folder, with `ctl save` and over HTTP."""
import contextlib
import os
import random
import time
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from daemons import Daemon, read_reply
from harness import Worker, cc, need_real_allocator, program, ringside, spawn
from services import Server, read_pprof, samples_in
from traces import ENOUGH, Trace
from written import MS, ORIGIN, Written, folded, tables

JOBS = "warm_up", "backup", "reindex", "vacuum"
SECOND = 1000 * MS
YEAR_2020 = 1_577_836_800
KATHMANDU = ZoneInfo("Asia/Kathmandu")


def only_job(*arguments):
    """The job that has the samples. The program is a little late to see that a second is over."""
    stacks = folded(*arguments)
    counts = {job: sum(count for stack, count in stacks.items() if job in stack.split(";"))
              for job in JOBS}
    job = max(counts, key=counts.get)
    assert counts[job] >= max(ENOUGH, 0.97 * sum(counts.values())), counts
    return job


def test_what_ran_at_a_clock_time(monkeypatch):
    # The daemon stays in UTC, and the program and the commands are in a zone of their own.
    monkeypatch.setenv("TZ", "UTC")
    app = spawn(cc("app", "shifts.c"), env={"TZ": KATHMANDU.key})
    with Server("-p", app.pid, "-F999", "-o", "all", "--rotate=700ms") as server:
        monkeypatch.setenv("TZ", KATHMANDU.key)
        server.start("memory", "-p", app.pid, "-F999", "--keep=1m", "--off-cpu")
        server.start("one", "-p", app.pid, "-F999", "--off-cpu", "-o", "one.trace")
        print(file=app.stdin, flush=True)
        log = [app.stdout.readline().split() for _ in range(len(JOBS) + 1)]
        clock = {job: time for time, _, job in log}
        epoch = {job: int(second) for _, second, job in log}
        reindex = "--from", clock["reindex"], "--to", clock["vacuum"]
        length = (epoch["vacuum"] - epoch["reindex"]) * SECOND

        share, *_, function = tables(*reindex, "all")["By self time"][0].split()
        assert function == "reindex" and float(share[:-1]) > 90
        assert only_job(*reindex, "all") == "reindex"

        for name in "main", "memory", "one":
            saved = server.save(name, *reindex)
            assert only_job(saved.path) == "reindex"
            assert abs(saved.info["duration_ns"] - length) < MS
            assert saved.info["started"] and not saved.info["pauses"] + saved.info["changes"]
            assert saved.of_type("process")[0]["command"] == str(app.args[0])
            if name == "main":
                assert abs(len(saved.samples) - sum(folded(*reindex, "all").values())) <= 1
            else:
                assert abs(1000 * sum(folded("--measure=wall", saved.path).values()) - length) < MS
            # The last job is in the file that is still being written.
            assert only_job(server.save(name, "--from", clock["vacuum"]).path) == "vacuum"
            message = server.ctl("save", name, "--to=2020-01-01", "-o", "no.trace", status=1).stderr
            assert message.startswith("not-kept: the range to '2020-01-01' is outside the traces; ")
            assert message.endswith(" +0545\n") and not Path("no.trace").exists()

        # As a shell passes it on, with a + that stands for a space.
        start, end = (datetime.fromtimestamp(epoch[job], KATHMANDU).isoformat()
                      for job in ("backup", "reindex"))
        Path("got.trace").write_bytes(server.get(f"/trace?from={start}&to={end}").body)
        assert only_job(Trace("got.trace").check().path) == "backup"
        route = f"/debug/pprof/profile?recording=memory&from=@{epoch['backup']}"
        profile = read_pprof(server.get(f"{route}&ignore=reindex&frames=user").body)
        assert samples_in(profile, "main", "vacuum") >= ENOUGH
        assert samples_in(profile, "main", "reindex") == 0
        profile = read_pprof(server.get(f"{route}&focus=^rein").body)
        assert samples_in(profile, "main", "reindex") >= ENOUGH
        assert samples_in(profile, "main", "vacuum") == 0
        assert server.get("/flamegraph?from=-2s").status == 200
        for query, status, cause in [
                ("from=2020-01-01&to=2020-01-02", 409, b"the traces cover 20"),
                ("from=soon", 400, b"from takes a time"), ("from=2&to=1", 400, b"later than"),
                ("from=1&last=1", 400, b"not both"), ("focus=(", 400, b"focus"),
                ("frames=some", 400, b"all, user or runtime")]:
            answer = server.get(f"/flamegraph?{query}")
            assert answer.status == status and cause in answer.body, query


def test_a_save_from_files_has_a_target_that_only_waits(daemon):
    worker = Worker(program())
    daemon.start("waits", "-p", worker.pid, "--off-cpu", "-o", "waits", "--rotate=1h")
    daemon.start("plain", "-p", worker.pid, "-o", "plain.trace")
    time.sleep(0.5)
    start = time.time() - 0.3
    last = f"--from=@{start:.3f}", "--to=+200ms"
    assert abs(daemon.save("plain", *last).info["duration_ns"] - 200 * MS) < MS
    saved = daemon.save("waits", *last)
    assert abs(sum(folded("--measure=wall", saved.path).values()) - 200_000) < 1000
    assert "had not ended" in ringside("report", "--measure=wall", *last, "waits").stderr


def test_a_save_spans_a_restart_and_has_only_its_own_recording(daemon):
    first, second = Worker(program()), Worker(program(output="other", leaf="grind"))
    daemon.start("web-2", "-p", second.pid, "-o", "all", "--rotate=1h")
    for rate in 499, 999:
        daemon.start("web", "-p", first.pid, "-F", rate, "-o", "all", "--rotate=1h")
        first.burn(100)
        second.burn(20)
        if rate == 499:
            daemon.ctl("stop", "web")
    one, two = daemon.request("times", name="web")["stretches"]
    saved = daemon.save("web", "--from=0")
    assert {sample["pid"] for sample in saved.samples} == {first.pid}
    assert abs(saved.info["paused_ns"] - (two["from"] - one["to"])) < MS
    assert [change["frequency"] for change in saved.of_type("settings")] == [999]
    daemon.ctl("flush", "web")
    assert folded(saved.path) == folded(*Path("all").glob("web-2???????T*"))

    gap = {"from": one["to"] + 100_000, "to": two["from"] - 100_000}
    assert "is in a gap" in daemon.ask("save", name="web", **gap)["message"]
    assert daemon.ask("save", name="web", last=1, **gap)["code"] == "bad-request"
    assert "not both" in daemon.ctl("save", "web", "--last=1", "--from=1", "-o-", status=2).stderr
    daemon.request("start", name="bare", options={"pids": [first.pid]})
    assert daemon.refusal("save", "bare", "--from=-1s", "-o", "no.trace") == "not-kept"


def test_a_step_of_the_daemons_clock_is_followed():
    need_real_allocator()
    shim = cc("stepped.so", "stepped_clock.c", "-shared", "-fPIC", f'-DFOLDER="{Path.cwd()}"')
    before, after = Worker(program()), Worker(program(output="other", leaf="grind"))
    outputs = {"memory": "--keep=1h", "files": "--rotate=1h"}
    with Daemon(env={**os.environ, "LD_PRELOAD": os.path.abspath(shim)}) as daemon:
        for name, output in outputs.items():
            daemon.start(name, "-p", f"{before.pid},{after.pid}", output)
        before.burn(100)
        Path("stepped").touch()
        before.burn(20)
        for name in outputs:
            daemon.ctl("flush", name)
        between = f"@{time.time() + 1800}"
        after.burn(100)
        for name in outputs:
            daemon.save(name, "--to", between).expect_work()
            saved = daemon.save(name, "--from", between)
            assert sum(sample["pid"] == after.pid for sample in saved.samples) >= ENOUGH
            assert not any("crunch" in sample["stack"] for sample in saved.samples)
            assert datetime.fromisoformat(saved.info["started"]).timestamp() > float(between[1:])


def leave_file(number, start, stacks, host=os.uname().nodename, boot="earlier"):
    """As a recording named web left it, `start` seconds into 2020."""
    name = f"web-20200101T000000Z-{number:06}.trace"
    trace = Written(origin=ORIGIN + start * SECOND, recording="web", file=name, host=host,
                    boot=boot)
    trace.event("clock", monotonic=trace.now, utc=(YEAR_2020 + start) * SECOND)
    for stack in stacks:
        trace.sample(stack)
    trace.save(f"all/{name}")


def test_files_from_before_a_reboot_and_of_other_hosts(daemon):
    os.mkdir("all")
    leave_file(1, 0, ["predecessor"], host="old-pod")
    leave_file(2, 10, ["before"])
    leave_file(3, 10, ["neighbour"], host="other-node", boot="another")
    leave_file(4, 20, ["after"], boot="later")
    daemon.start("web", "-p", Worker(program()).pid, "-o", "all", "--rotate=1h")
    for start, name in (0, "predecessor"), (10, "before"), (20, "after"):
        daemon.ctl("save", "web", f"--from=@{YEAR_2020 + start}", f"--to=@{YEAR_2020 + start + 5}",
                   "-o", "saved.trace")
        assert folded("saved.trace") == {f"app;{name}": 1}
    assert "from 2020-01-01T00:00:20.000Z on are of another boot" in daemon.ctl(
        "save", "web", f"--from=@{YEAR_2020 + 10}", "-o", "no.trace", status=1).stderr


def test_readers_that_stall_hold_up_nothing(daemon):
    os.mkdir("all")
    chance = random.Random(1)
    leave_file(1, 0, (chance.randbytes(2000).hex() for _ in range(1000)))
    worker = Worker(program())
    daemon.start("web", "-p", worker.pid, "-o", "all", "--rotate=1h")
    with contextlib.ExitStack() as stalled:
        for _ in range(4):
            connection = daemon.send("save", name="web", to=(YEAR_2020 + 5) * SECOND)
            assert read_reply(stalled.enter_context(connection))["ok"]
        assert daemon.ask("times", name="web")["code"] == "too-many"
        worker.burn(100)
        daemon.ctl("stop", "web")
        daemon.quit()
    Trace(max(Path("all").iterdir())).check().expect_work()
