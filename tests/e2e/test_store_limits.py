"""Pushes to a store with Pyroscope's rules: what is delivered, under which names, and what not."""
import gzip
import re
import socket
from collections import Counter
from itertools import groupby
from pathlib import Path

import pytest

from async_tasks import LIBRARY
from export_readers import Pprof
from harness import Worker, cc, program, ringside, spawn, wait_until
from nodes import Node
from pyroscope import CPU, Pyroscope, Refusal, within
from services import SENT, SILENCE, Store, dropped, final_counts, pusher, read_pprof, samples_in
from test_targets import cgroups  # noqa: F401
from traces import Trace

OFF_CPU = {"pyroscope": "process_cpu:off_cpu:nanoseconds:cpu:nanoseconds",
           "otlp": "off_cpu:off_cpu:nanoseconds::"}
both_protocols = pytest.mark.parametrize("protocol", OFF_CPU)


def in_trace(*filters, kinds=("cpu",)):
    """For each kind, each stack's value."""
    ringside("export", *filters, "-o", "recorded.pb.gz", "main.trace")
    profile = Pprof("recorded.pb.gz")
    return [profile.folded(kind) for kind in kinds]


def many_programs(count):
    app = program()
    for number in range(count):
        Path(f"app{number}").hardlink_to(app)
    return [Worker(f"./app{number}") for number in range(count)]


@pytest.mark.parametrize("protocol",
                         ["pyroscope", pytest.param("otlp", marks=pytest.mark.services)])
def test_a_node_with_16000_deep_stacks_delivers_every_sample(cgroups, protocol):  # noqa: F811
    maze, app = cc("maze", "main.c", "maze.c"), program()
    with Pyroscope() as store:
        node = Node(cgroups, "--push", store.url, "--off-cpu", f"--push-format={protocol}")
        with node.server as server:
            deep = node.start_pod("shop", "web-1", "api", maze)
            others = [node.start_pod("shop", "web-2", "api", app),
                      node.start_pod("bank", "db-0", "api", app)]
            deep.begin(17000)
            for worker in others:
                worker.burn(300)
            deep.wait()
            node.start_pod("last", "last-0", "api", app).burn(100)
            server.ctl("stop", "main")
            wait_until(lambda: "last/api" in store.values("service_name"), "the last interval")
            wait_until(lambda: not server.metrics()["ringside_push_queued_profiles"], "the queue")
    assert final_counts(server) == (len(store.pushes), 0, 0) and "warning: push" not in (
        server.log.read_text())
    assert Trace("main.trace").info["lost"] == 0
    pod = "pod" if protocol == "pyroscope" else "k8s.pod.name"
    for name, service in ("web-2", "shop/api"), ("db-0", "bank/api"), ("web-1", "shop/api"):
        assert store.values("service_name", **{pod: name}) == {service}
        cpu, waits = in_trace(f"--container={node.containers[name]}", kinds=["cpu", "off-cpu"])
        assert within(cpu, "crunch") and store.stacks(type=CPU, **{pod: name}) == cpu
        frame = "crunch" if name == "web-1" else "main"
        assert within(store.stacks(type=OFF_CPU[protocol], **{pod: name}), frame).keys() \
            == within(waits, frame).keys()
    delivered = within(store.stacks(type=OFF_CPU[protocol]), "crunch")
    assert within(store.stacks(type=OFF_CPU[protocol], **{pod: "web-1"}), "crunch") \
        == within(waits, "crunch")
    assert sum(stack.count(";") > 150 for stack in delivered) > 16000
    assert not within(store.stacks(), "[truncated]")
    assert store.values("host" if protocol == "pyroscope" else "host.name") == {"node-7"}
    threads = store.values("thread" if protocol == "pyroscope" else "thread.name", **{pod: "web-1"})
    assert {name for name in threads if "pool" in name} == {"pool-*-maze-*"}
    assert len(store.select(type=CPU, **{pod: "web-1"})) <= 5


@both_protocols
def test_a_host_has_a_service_for_each_unit_or_program(cgroups, protocol):  # noqa: F811
    cases = {"system.slice/nginx.service": "nginx.service",
             "system.slice/system-sshd.slice/sshd@4-10.0.0.1:22.service/payload": "sshd.service",
             "user.slice/user@0.service/app.slice/backup.service": "backup.service",
             "user.slice/user@0.service/app.slice/terminal-1.scope": "a-program-with-a-long-name",
             "system.slice/run-reports.service": "run-reports.service",
             "system.slice/run-u17.service": "a-program-with-a-long-name",
             f"system.slice/docker.service/{'d0' * 32}": "a-program-with-a-long-name"}
    with Pyroscope() as store:
        node = Node(cgroups, "--push", store.url, f"--push-format={protocol}")
        with node.server:
            for number, cgroup in enumerate(cases):
                Path(str(number)).mkdir()
                app = program(output=f"{number}/a-program-with-a-long-name", leaf=f"leaf{number}")
                node.start(cgroup, app).burn(150)
    for number, service in enumerate(cases.values()):
        assert {name for name in store.values("service_name")
                if within(store.stacks(service_name=name), f"leaf{number}")} == {service}


@both_protocols
@pytest.mark.parametrize("count", [0, 15])
def test_labels_of_the_user_and_of_the_program(cgroups, protocol, count):  # noqa: F811
    labels = ",".join(f"key.{number}={'x' * 900}" for number in range(count))
    labels += ",host_name=mine" * (count == 15)
    own = cc("labelled", "main.c", "labelled.c", *LIBRARY)
    with Pyroscope(old=True) as store:
        node = Node(cgroups, "--push", store.url, f"--push-format={protocol}", "--async",
                    "--push-every=1s", f"--label={labels}")
        with node.server as server:
            node.start_pod("shop", "web-1", "api", own).begin(60000)
            wait_until(lambda: store.values("label_0_first")
                       or "left out" in server.log.read_text(), "the program's labels")
    assert not store.refusals and final_counts(server)[1:] == (0, 0)
    assert within(store.stacks(type=CPU, service_name="shop/api"), "crunch") == within(
        *in_trace(), "crunch") != {}
    assert ("some are left out" in server.log.read_text()) == (count == 15)
    for key, value in ("label_0_first", "0 first"), ("label_service_name", "service.name"):
        assert store.values(key) == ({value} if count == 0 else set())


@pytest.mark.parametrize("protocol, limit", [
    ("pyroscope", {"max_size": 12000}), ("otlp", {"max_size": 40000}),
    ("pyroscope", {"max_samples": 100}), ("pyroscope", {"burst": 100000}),
    ("pyroscope", {"burst": 100000, "old": True}), ("otlp", {"burst": 100000, "old": True})])
def test_lower_limits_are_learned_and_lose_no_stack(protocol, limit):
    worker = Worker(cc("app", "main.c", "tangle.c"))
    with Pyroscope(**limit) as store, pusher(store.url, worker, f"--push-format={protocol}", "-F",
                                             "5000", every="30m") as server:
        worker.burn(500)
    assert store.refusals and [store.stacks(type=CPU)] == in_trace()
    assert final_counts(server)[::2] == (len(store.taken), 0)


def test_a_stack_that_is_too_large_by_itself_keeps_its_roots():
    worker = Worker(cc("app", "main.c", "maze.c"))
    with Pyroscope() as store, pusher(store.url, worker, "--push-max-size=700B", every="30m"):
        worker.burn(2000)
    assert sum(store.stacks(type=CPU).values()) == sum(in_trace()[0].values())
    assert within(within(store.stacks(), "start_thread"), "[truncated]")


@both_protocols
@pytest.mark.parametrize("fault", [
    Refusal("unavailable", "rpc error: code = Unavailable desc = service is unavailable"),
    Refusal("unknown", "at least 2 live replicas required, could only find 1")], ids=["v2", "v1"])
def test_a_passing_fault_loses_nothing(protocol, fault):
    def fail_twice(_):
        if len(store.refusals) < 2:
            raise fault

    worker = Worker(program())
    with Pyroscope(fail_twice) as store, \
            pusher(store.url, worker, f"--push-format={protocol}") as server:
        worker.begin(60000)
        server.wait_for_metric(SENT)
    assert [store.stacks(type=CPU)] == in_trace() and final_counts(server)[1:] == (2, 0)


@pytest.mark.parametrize("fault, reason", [
    (Refusal("resource_exhausted", "Maximum active series limit exceeded (...)"), "refused"),
    pytest.param(Refusal("unknown", "out of luck"), "refused", marks=pytest.mark.services),
    pytest.param(Refusal("resource_exhausted", "limit of 1 GiB/day reached"), "rate-limited",
                 marks=pytest.mark.services)])
def test_a_service_that_is_never_taken_holds_up_no_other(fault, reason):
    def refuse(labels):
        if labels["service_name"] == "cursed":
            raise fault

    worker, cursed = Worker(program()), Worker(program(output="cursed", leaf="chew"))
    with Pyroscope(refuse) as store, pusher(store.url, worker, cursed) as server:
        worker.begin(600000)
        cursed.burn(100)
        metrics = server.wait_for_metric(dropped(reason))
        wait_until(lambda: server.metrics()["ringside_push_queued_profiles"] == 0, "the queue")
    assert store.stacks(type=CPU) == in_trace(f"--pid={worker.pid}")[0]
    assert metrics[SENT] >= len(store.refusals) / 10 - 1 and metrics[dropped("queue-full")] == 0
    assert re.search(rf"dropped a profile \({reason}\): .*{fault.message[:11]}",
                     server.log.read_text())


def test_new_profiles_go_ahead_of_one_that_fails():
    def refuse(labels):
        if labels["service_name"] == "cursed":
            raise Refusal("unavailable", "service is unavailable")

    worker, cursed = Worker(program()), Worker(program(output="cursed", leaf="chew"))
    with Pyroscope(refuse) as store, pusher(store.url, worker, cursed) as server:
        cursed.burn(100)
        wait_until(lambda: store.refusals, "a refusal")
        worker.begin(600000)
        server.wait_for_metric(SENT, 2)
    assert store.stacks(type=CPU) == in_trace(f"--pid={worker.pid}")[0]


@pytest.mark.services
def test_a_service_that_gets_no_answer_holds_up_the_others_only_once():
    class Deaf(Store):
        def answer(self, path, query, body):
            return SILENCE if query["name"].startswith("cursed") else 200

    def count(service):
        return sum(push.query["name"].startswith(service) for push in store.pushes)

    worker, cursed = Worker(program()), Worker(program(output="cursed", leaf="chew"))
    with Deaf() as store, pusher(store.url, worker, cursed, "-F", "99") as server:
        worker.begin(600000)
        cursed.begin(600000)
        wait_until(lambda: count("app") >= 20, "20 profiles")
        # With a whole time-out for each, there would be as many of these.
        assert count("cursed") <= 10
        cursed.process.kill()
    delivered = sum(samples_in(read_pprof(push.body), "crunch") for push in store.taken)
    assert delivered == len(Trace("main.trace").within("crunch")) and final_counts(server)[2]


def test_a_backlog_is_sent_a_trace_at_a_time():
    workers = many_programs(6)
    with Store(then=503) as store, pusher(store.url, *workers) as server:
        for worker in workers:
            worker.begin(600000)
        server.wait_for_metric("ringside_push_retried_total", 2)
        wait_until(lambda: len({push.query["from"] for push in store.pushes}) >= 4, "a backlog")
        server.ctl("stop", "main")
        store.then = 200
        wait_until(lambda: not server.metrics()["ringside_push_queued_profiles"], "the queue")
    # Each return to a trace means reading it again. One return is for those that had failed.
    runs = Counter(start for start, _ in groupby(read_pprof(push.body).profile.time_nanos
                                                 for push in store.taken))
    assert max(runs.values()) <= 2 and final_counts(server)[2] == 0


def test_a_passing_rate_limit_cuts_up_no_profile_of_a_size_that_was_taken():
    worker = Worker(cc("app", "main.c", "tangle.c"))
    with Store(200, 429, 429, 429) as store, pusher(store.url, worker, "-F", "5000",
                                                    every="30m") as server:
        for milliseconds in 600, 300:
            worker.burn(milliseconds)
            server.ctl("stop", "main")
            server.wait_for_metric(SENT, 1 if milliseconds == 600 else 2)
            server.start("main", "-p", worker.pid, "-F", "5000", "--keep=1s")
            server.wait_for_streams(1)
    assert len(gzip.decompress(store.pushes[1].body)) > 64 << 10
    assert len({push.body for push in store.pushes[1:5]}) == 1


def test_programs_and_processes_keep_their_names():
    Path("bin").mkdir()
    program(output="bin/server")
    Path("server").write_text("#!/bin/sh\nread go; i=0\n"
                              "while [ $i -lt 30000 ]; do i=$((i+1)); done\n"
                              "exec bin/server 100\n")
    Path("server").chmod(0o755)
    wrapped, pool = spawn("./server"), Worker(cc("maze", "main.c", "maze.c"))
    with Pyroscope() as store, pusher(store.url, pool, wrapped):
        pool.begin(10 ** 6)
        wrapped.communicate("go\n")
        wait_until(lambda: sum(len(each) for _, each in store.select(type=CPU, service_name="maze"))
                   > 4, "intervals in which the main thread only sleeps")
    assert within(store.stacks(service_name="server"), "crunch")
    assert not within(store.stacks(service_name="dash"), "crunch") and store.stacks(
        service_name="dash")
    assert store.values("process", service_name="maze") == {"maze"}


def test_a_profile_that_is_too_old_is_counted_so():
    worker = Worker(program())
    with Pyroscope(max_age=0) as store, \
            pusher(store.url, worker, "--label=note=rate limit") as server:
        worker.burn(100)
        metrics = server.wait_for_metric(dropped("too-old"))
    assert metrics["ringside_push_retried_total"] == metrics[dropped("refused")] == 0
    assert "'{}' is outside of ingestion window" in server.log.read_text()


def test_many_services_are_sent_side_by_side_to_a_store_that_takes_its_time():
    workers = many_programs(60)
    with Pyroscope(write_time=0.5) as store, pusher(store.url, *workers, every="30m") as server:
        for worker in workers:
            worker.burn(10)
    assert final_counts(server) == (60, 0, 0) and 4 < store.most_in_flight <= 32
    assert len(store.values("service_name")) == 60 and [store.stacks(type=CPU)] == in_trace()
    assert store.values("host") == {socket.gethostname()}
