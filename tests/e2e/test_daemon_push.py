"""Pushes, as a store on loopback gets them, and decoded by the independent readers."""
import base64
import email.utils
import gzip
import re
import socket
import time
from pathlib import Path

import pytest

from export_readers import Otlp
from harness import Worker, cc, program, wait_until
from services import (SENT, SILENCE, Server, Store, dropped, final_counts, make_certificate, pusher,
                      read_pprof, samples_in)
from traces import ENOUGH, Trace

RETRIED = "ringside_push_retried_total"
WORK = "main", "work", "crunch"


def read_push(push):
    if "format" in push.query:
        return read_pprof(push.body)
    assert push.headers["Content-Encoding"] == "gzip"
    Path("got.otlp").write_bytes(gzip.decompress(push.body))
    return Otlp("got.otlp")


def pushed(store, *frames):
    """In nanoseconds of CPU time, as is the next."""
    return sum(samples_in(read_push(push), *frames, kind="cpu") for push in store.taken)


def recorded(function="crunch", path="main.trace"):
    samples = Trace(path).check().within(function)
    assert len(samples) >= ENOUGH
    return sum(sample["weight"] for sample in samples)


def test_pyroscope_gets_every_sample_once_and_the_last_on_sigterm():
    worker, secret = Worker(program()), Path("secret")
    secret.write_text("42:pass word\n")
    labels = "--label=service_name=web shop,k8s.zone=a&b {c},empty="
    began = int(time.time())
    with Store() as store, pusher(
            f"{store.url}/prefix/?key=1", worker, "--push-credentials", secret,
            "--push-tenant=blue", labels) as server:
        worker.burn(200)
        metrics = server.wait_for_metric(SENT)
        secret.write_text("\ufeffnew-token\r\n", encoding="utf-8")
        worker.burn(200)
        server.process.terminate()
        server.finish()
    assert pushed(store, *WORK) == recorded()
    assert final_counts(server) == (len(store.pushes), 0, 0)
    assert metrics["ringside_push_last_success_timestamp_seconds"] >= began
    first, *_, last = store.pushes
    assert first.headers["Authorization"] == "Basic " + base64.b64encode(b"42:pass word").decode()
    assert last.headers["Authorization"] == "Bearer new-token"
    for push in store.pushes:
        assert push.path == "/prefix/ingest" and push.headers["X-Scope-OrgID"] == "blue"
        assert push.query["name"] == f"web_shop{{k8s_zone=a&b _c_,host={socket.gethostname()}}}"
        assert (push.query["format"], push.query["key"]) == ("pprof", "1")
        profile = read_push(push)
        assert profile.types == [("samples", "count"), ("cpu", "nanoseconds")]
        assert began <= int(push.query["from"]) == profile.profile.time_nanos // 10 ** 9
        assert int(push.query["from"]) < int(push.query["until"]) <= time.time() + 1
    assert not re.search("pass word|new-token|key=1", server.log.read_text())


def test_each_event_is_pushed_apart():
    worker = Worker(cc("app", "faults_and_work.c"))
    with Store() as store, pusher(store.url, worker, "-ecpu-clock", "-epage-faults",
                                  every="1h") as server:
        worker.burn(200)
        server.process.terminate()
        server.finish()
    profiles = {profile.types[1]: profile for profile in map(read_push, store.taken)}
    samples = Trace("main.trace").samples
    for number, kind in enumerate([("cpu", "nanoseconds"), ("page_faults", "count")]):
        weights = [each["weight"] for each in samples if each["event"] == number]
        assert weights and profiles[kind].types == [("samples", "count"), kind]
        assert (profiles[kind].total("samples"), profiles[kind].total(kind[0])) == (
            len(weights), sum(weights))


def test_pyroscope_gets_waits_apart_and_no_dash_in_a_type():
    worker = Worker(program())
    with Store() as store, pusher(f" {store.url.upper()}/ingest\r", worker, "--off-cpu",
                                  "--label=a=b, host=d\r", every="1h"):
        worker.burn(200)
        time.sleep(0.1)
    assert [push.path for push in store.pushes] == ["/ingest"] * 2
    assert store.pushes[0].query["name"] == "app{a=b,host=d}"
    cpu, waits = map(read_push, store.pushes)
    assert cpu.types == [("samples", "count"), ("cpu", "nanoseconds")]
    assert waits.types == [("off_cpu", "nanoseconds")]
    assert samples_in(cpu, *WORK, kind="cpu") == recorded()
    assert samples_in(waits, "main", kind="off_cpu") >= 0.09e9
    assert all(value for value, _ in cpu.stacks("cpu") + waits.stacks("off_cpu"))


def test_otlp_and_what_it_may_not_try_again():
    worker = Worker(program())
    rejected = b"\x0a\x0c\x08\x01\x12\x08too ugly"
    options = "--push-format=otlp", "--label=service_name=web,k8s.zone=a"
    with Store(503, (200, {}, rejected), 500) as store, \
            pusher(store.url, worker, *options) as server:
        worker.begin(60000)
        metrics = server.wait_for_metric(SENT)
    assert (metrics[RETRIED], metrics[dropped("refused")]) == (1, 2)
    assert "answered 200: too ugly" in server.log.read_text()
    bodies = [push.body for push in store.pushes]
    assert bodies.count(bodies[0]) == 2 and len(set(bodies)) == len(bodies) - 1
    profiles = [read_push(push) for push in store.pushes[1:]]
    assert sum(samples_in(profile, *WORK) * profile.profiles["samples"].period
               for profile in profiles) == recorded()
    assert {"service.name": "web", "k8s.zone": "a"}.items() <= profiles[0].resource.items()
    for push in store.pushes:
        assert push.path == "/v1development/profiles" and "Authorization" not in push.headers
        assert push.headers["Content-Type"] == "application/x-protobuf"


def test_429_500_and_silence_lose_nothing():
    worker = Worker(program())
    script = (429, {"Retry-After": 2}, b"slow down"), 200, 500, 200, SILENCE
    with Store(*script) as store, pusher(store.url, worker, "--push-timeout=2s") as server:
        worker.begin(60000)
        store.wait_for(len(script))
    assert Trace("main.trace").info["lost"] == 0
    assert pushed(store, *WORK) == recorded()
    assert store.pushes[1].time - store.pushes[0].time >= 2
    assert store.pushes[3].time - store.pushes[2].time >= 0.5
    assert final_counts(server) == (len(store.taken), 3, 0)
    assert "answered 429: slow down; trying again in 2." in server.log.read_text()


@pytest.mark.services
def test_a_full_queue_drops_the_oldest_and_a_long_retry_after_holds_up_no_exit():
    worker = Worker(cc("app", "main.c", "tangle.c"))
    later = {"Retry-After": email.utils.formatdate(time.time() + 1800, usegmt=True)}
    with Store(then=(503, later, b"")) as store, pusher(store.url, worker, "-F", "99",
                                                        "--push-queue=12K") as server:
        worker.begin(60000)
        metrics = server.wait_for_metric(dropped("queue-full"))
    assert 0 < metrics["ringside_push_queued_bytes"] <= 12 << 10
    assert len(store.pushes) == 1
    assert "dropped a profile (queue-full)" in server.log.read_text()
    assert final_counts(server)[2] >= metrics[dropped("queue-full")] + 1
    assert Trace("main.trace").check().info["lost"] == 0


def test_413_has_a_profile_cut_up():
    class Small(Store):
        def answer(self, path, query, body):
            return 413 if len(gzip.decompress(body)) > 12000 else 200

    worker = Worker(cc("app", "main.c", "tangle.c"))
    with Small() as store, pusher(store.url, worker, "-F", "5000", "--push-max-size=32K",
                                  every="1h") as server:
        worker.burn(300)
    sizes = [len(gzip.decompress(push.body)) for push in store.pushes]
    assert 32768 >= sizes[0] > 12000 and pushed(store, "crunch") == recorded()
    assert final_counts(server)[::2] == (len(store.taken), 0)


@pytest.mark.services
@pytest.mark.parametrize("answer, options, complaint", [
    (413, [], r"\(too-large\): the server answered 413"),
    (200, ["--push-max-size=100B"], r"\(too-large\): it cannot be made to fit"),
    (200, ["--push-queue=1K"], r"\(too-large\): .* raise --push-queue"),
    ((401, {}, b"who\x1b\xff?\n"), [], r"\(refused\): .* 401: who\\x1b\\xff\?; check --push-cred"),
    ((307, {"Location": "/elsewhere"}, b""), [], r"\(refused\): .* 307; check --push "),
    (200, ["--push-credentials=absent"], "cannot read absent"),
])
def test_what_is_dropped_is_counted_and_explained(answer, options, complaint):
    worker = Worker(program())
    with Store(then=answer) as store, pusher(store.url, worker, *options, every="1h") as server:
        worker.burn(50)
    assert final_counts(server)[::2] == (0, 1) and not store.taken
    assert re.search(complaint, server.log.read_text())
    assert {push.path for push in store.pushes} <= {"/ingest"}


def test_a_store_that_is_down():
    worker = Worker(program())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pusher(f"http://127.0.0.1:{closed.getsockname()[1]}", worker, every="1h") as server:
            worker.burn(100)
    assert final_counts(server) in [(0, 1, 1), (0, 2, 1)] and recorded()
    assert "connect" in server.log.read_text()


@pytest.mark.services
def test_a_store_that_never_answers_holds_up_exit_for_seconds_only():
    worker = Worker(program())
    with Store(then=SILENCE) as store, pusher(store.url, worker, "--push-timeout=1h") as server:
        worker.burn(100)
        store.wait_for(1)
        worker.burn(100)
    assert final_counts(server)[:2] == (0, 0) and final_counts(server)[2] >= 2 and recorded()


@pytest.mark.parametrize("subject, trusted, works", [
    ("IP:127.0.0.1", "store", True), ("IP:127.0.0.1", "other", False),
    ("IP:127.0.0.1", None, False), ("DNS:other.invalid", "store", False)])
def test_tls_is_verified(subject, trusted, works):
    worker = Worker(program())
    make_certificate("other")
    options = ["--push-ca", f"{trusted}.pem"] if trusted else []
    with Store(certificate=make_certificate("store", subject)) as store, \
            pusher(store.url, worker, *options, every="1h") as server:
        worker.burn(100)
    if works:
        assert pushed(store, *WORK) == recorded()
    else:
        assert not store.pushes and final_counts(server)[::2] == (0, 1)
        assert re.search("certificate.*--push-ca", server.log.read_text())


@pytest.mark.services
def test_it_follows_recordings_that_come_and_go():
    first, second = Worker(program()), Worker(program(output="other", leaf="chew"))
    with Store() as store, Server("--push", store.url) as server:
        for name, worker, leaf in ("web", first, "crunch"), ("main", second, "chew"):
            server.start(name, "-p", worker.pid)
            server.wait_for_streams(1, name)
            worker.burn(100)
            weight = recorded(leaf, server.stop(name).path)
            wait_until(lambda: pushed(store, leaf) == weight, "its last profile")
    assert "warning" not in server.log.read_text()


@pytest.mark.services
def test_more_stacks_than_fit_in_memory():
    worker = Worker(cc("app", "main.c", "tangle.c"))
    options = "--memory=48M", "--recording-memory=8M", "--keep=1m", "-F", "5000"
    with Store() as store, pusher(store.url, worker, *options, every="1h") as server:
        asked = server.begin("/debug/pprof/profile?seconds=600")
        server.wait_for_streams(2)
        worker.begin(60000)
        refused = server.answer(asked)
        assert (refused.status, refused.body[:11]) == (507, b"too-large: ")
        server.ctl("stop", "main")
        wait_until(lambda: store.pushes and not server.metrics()["ringside_push_queued_profiles"],
                   "the last push")
        metrics = server.metrics()
    assert len(store.taken) > 1 and final_counts(server)[1:] == (0, 0)
    spans = [read_push(push).profile for push in store.taken]
    for earlier, later in zip(spans, spans[1:]):
        assert earlier.time_nanos + earlier.duration_nanos <= later.time_nanos
    sent, lost = (metrics[f"ringside_push_{fate}_samples_total"] for fate in ("sent", "lost"))
    assert sent + lost == Trace("main.trace").info["taken"]
