"""The daemon's HTTP routes, their token and their limits."""
import base64
import contextlib
import gzip
import json
import os
import random
import re
import signal
import socket
import struct
import time
from pathlib import Path

import pytest

from export_readers import names
from harness import RINGSIDE, Worker, cc, finish, program, ringside, run, wait_until
from services import BEARER, TOKEN, Server, environment, read_pprof, samples_in
from traces import ENOUGH, Trace

PRIVATE = ["/", "/debug/pprof/profile?seconds=1", "/flamegraph", "/trace", "/snapshot", "/other"]
PLACES = 4
QUEUE = 64
CONNECTIONS = 128


def basic(text):
    return {"Authorization": "Basic " + base64.b64encode(text.encode()).decode()}


def as_trace(data):
    Path("got.trace").write_bytes(data)
    return Trace("got.trace").check()


def read_all(connection):
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while piece := connection.recv(65536):
            data += piece
    return data


def test_the_next_seconds():
    worker = Worker(program())
    with Server("-p", worker.pid, "--label", r"team=r\,d,zone=a", "--label=zone=b") as server:
        worker.begin(60000)
        asked = [server.begin(f"{route}seconds=1")
                 for route in ("/debug/pprof/profile?debug=0&gc=1&", "/trace?", "/flamegraph?")]
        pprof, trace, page = map(server.answer, asked)
    assert pprof.status == trace.status == page.status == 200
    profile = read_pprof(pprof.body)
    assert samples_in(profile, "main", "work", "crunch", team="r,d", zone="b") >= ENOUGH
    assert profile.profile.duration_nanos >= 0.95e9
    assert all(names(stack)[0] == "_start" for _, stack in profile.stacks("samples")
               if "crunch" in names(stack))
    assert 'filename="ringside.trace"' in trace.headers["Content-Disposition"]
    as_trace(trace.body).expect_work()
    assert page.headers["Content-Type"].startswith("text/html")
    assert b"crunch" in page_data(page.body)


def page_data(page):
    return gzip.decompress(base64.b64decode(re.search(rb"<script id=data[^>]*>([^<]*)", page)[1]))


def test_a_recording_of_two_events():
    worker = Worker(cc("app", "faults_and_work.c"))
    with Server("-p", worker.pid, "--keep=5m", "-F999", "-epage-faults", "-ecpu-clock") as server:
        # The kernel keeps adjusting the period, so one burst of 20,000 faults is counted roughly.
        for _ in range(5):
            worker.burn(200)
        profile = read_pprof(server.fetch("/debug/pprof/profile?last=5m&measure=page-faults"))
        assert [name for name, _ in profile.types] == ["samples", "cpu", "page_faults"]
        assert profile.text[profile.profile.default_sample_type] == "page_faults"
        assert samples_in(profile, "touch", kind="page_faults") > 50_000
        assert samples_in(profile, "crunch", kind="cpu") > 500_000_000
        server.fetch("/flamegraph?seconds=0.1&measure=cpu-clock")
        # Long before those seconds are over.
        assert server.fetch("/debug/pprof/profile?seconds=600&measure=cycles", 400).endswith(
            b"choose from cpu, page-faults\n")


def test_the_past_and_a_snapshot():
    worker = Worker(program())
    with Server("-p", worker.pid, "--keep", "5m", "--off-cpu") as server:
        worker.burn(300)
        trace = as_trace(server.fetch("/trace"))
        trace.expect_work()
        profile = read_pprof(server.fetch("/debug/pprof/profile?last=5m&measure=wall"))
        assert samples_in(profile, "crunch") == len(trace.within("crunch"))
        assert profile.text[profile.profile.default_sample_type] == "wall"
        for query in "pid=1", "thread=other":
            filtered = server.fetch(f"/debug/pprof/profile?last=5m&{query}")
            assert read_pprof(filtered).total("cpu") == 0
        assert b"crunch" in page_data(server.fetch("/flamegraph?last=300"))

        snapshot = json.loads(server.fetch(f"/snapshot?pid={worker.pid}&format=json"))
        assert [thread["tid"] for thread in snapshot["threads"]] == [worker.pid]
        assert "main" in snapshot["threads"][0]["stack"]
        assert b"main" in server.fetch(f"/snapshot?pid={worker.pid}")
        assert f" {worker.pid}  app\n".encode() in server.fetch("/snapshot", 400)

        for link in re.findall(r"href='?(\w[^'>]*)", server.fetch("/").decode()):
            if not link.startswith("data:"):
                assert server.get(f"/{link}", method="HEAD")[::2] == (200, b""), link


def test_which_recording_and_wrong_questions():
    first, second = Worker(program()), Worker(program(output="other", leaf="chew"))
    with Server() as server:
        assert b"no recording" in server.fetch("/trace", 503)
        server.start("one", "-p", first.pid, "--keep", "1m")
        assert str(first.pid) in as_trace(server.fetch("/trace")).of_type("start")[0]["target"]
        server.start("two", "-p", second.pid)
        assert b"choose from one, two" in server.fetch("/trace", 400)
        assert b"choose from one, two" in server.fetch("/trace?recording=three", 404)
        assert server.fetch("/trace?recording=two&last=1", 409).startswith(b"not-kept: ")
        server.start("main", "-p", second.pid, "--keep", "1m")
        assert str(second.pid) in as_trace(server.fetch("/trace")).of_type("start")[0]["target"]

        for query in ("seconds=0", "seconds=-1", "seconds=601", "seconds=1e99", "seconds=%ff%0a",
                      "seconds=1&last=1", "last=x", "measure=wall", "measure=x", "pid=0", "seconds",
                      "pid=99999999999"):
            answer = server.get(f"/debug/pprof/profile?{query}")
            assert answer.status == 400, query
            assert re.fullmatch("bad-request: .+\n", answer.body.decode())
        server.fetch("/trace?recording=%ff%22", 404)
        server.fetch(f"/snapshot?pid={first.pid}&format=xml", 400)
        assert b"one process" in server.fetch(f"/snapshot?pid={first.pid},1", 400)
        assert server.fetch(f"/snapshot?pid={2 ** 31 - 1}", 404).startswith(b"no-such-process: ")
        server.fetch("/debug/pprof/heap", 404)
        server.fetch("/trace", 405, method="POST")


def test_no_parameter_is_ignored():
    worker = Worker(program())
    with Server("-p", worker.pid, "--keep=1m") as server:
        for path, cause in {
                "/flamegraph?second=1": "'second'; it takes seconds, last, from, to, recording,",
                "/debug/pprof/profile?last=1&tid=5": "no parameter 'tid'",
                f"/trace?pid={worker.pid}": "'pid'; it takes seconds, last, from, to, recording\n",
                f"/snapshot?pid={worker.pid}&json=1": "it takes pid, format",
                "/readyz?name=main": "it takes recording", "/metrics?a=": "it takes none",
                "/flamegraph?pid=1&PID=2": "one value, and was given '1' and '2'",
                "/trace?last=&last=1": "one value", "/trace?last=1M": "minutes or months"}.items():
            assert cause in server.fetch(path, 400).decode()
        for path in ("/trace?last=1m30s", "/trace?last=1+min&last=1%20min", "/trace?LAST=1d&",
                     f"/snapshot?pid=+{worker.pid}%0d%0a"):
            server.fetch(path)


def test_the_token():
    wrong = [{}, basic(TOKEN), basic(f"{TOKEN}:"), basic(f":{TOKEN}\0"), basic(":"),
             *({"Authorization": text} for text in [
                 "Bearer", "Bearer ", TOKEN, f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", "Basic !",
                 "Basic ", f"Digest {TOKEN}", "Bearer " + "x" * 9000])]
    with Server() as server:
        for route in PRIVATE:
            for headers in wrong:
                answer = server.get(route, headers)
                assert answer.status == 401, (route, headers)
                assert answer.headers["WWW-Authenticate"].startswith("Basic ")
        for headers in (BEARER, {"Authorization": f"bearer  {TOKEN}"},
                        *(basic(f"{user}:{TOKEN}") for user in ("", "a", "ab"))):
            server.fetch("/", headers=headers)
    assert TOKEN not in server.log.read_text()


def test_a_token_file_can_come_change_and_go():
    path = Path("token")
    with Server("--token-file", path) as server:
        assert "cannot read token" in server.log.read_text()
        server.fetch("/", 403)
        server.fetch("/healthz", headers={})
        for token in "first", "later":
            path.write_text(f"{token}\n")
            server.fetch("/", headers=basic(f":{token}"))
            server.fetch("/", 401)
        server.fetch("/", 401, headers=basic(":first"))
        for text in "\n", "two\nlines", "x" * 9000:
            path.write_text(text)
            server.fetch("/", 403, headers=basic(f":{text.strip()}"))
        path.unlink()
        os.mkfifo(path)
        server.fetch("/", 403, headers=basic(":later"))


def test_a_token_as_editors_save_it():
    with Server("--token-file", "token") as server:
        Path("token").write_text("secret\r\n", encoding="utf-16")
        server.fetch("/", 403, headers=basic(":secret"))
        assert "as UTF-16 does; save it as UTF-8" in server.log.read_text()
        for text in "\ufeffsecret\r\n", " secret\t\n\n", "\nsecret":
            Path("token").write_text(text, encoding="utf-8")
            server.fetch("/", headers=basic(":secret"))
    with Server(token=f"\ufeff{TOKEN}\r") as server:
        server.fetch("/")


def test_only_a_clear_yes_turns_authentication_off():
    def refusal(*options, **variables):
        return ringside("daemon", "--socket=ctl.sock", "--listen=0", *options, status=2,
                        env=environment(**variables)).stderr

    for value in "off", "disabled", "N", "false ", "0\r", '"false"':
        with Server(variables={"RINGSIDE_NO_AUTH": value}, until=None) as server:
            server.fetch("/", 401, headers={})
    for value in "never", "2", '"false':
        assert re.fullmatch(f"ringside: RINGSIDE_NO_AUTH takes .* not '{value}'.*\n",
                            refusal(RINGSIDE_NO_AUTH=value))
    assert "--token-file" in refusal("--token-file=token", RINGSIDE_NO_AUTH="1")
    assert "RINGSIDE_TOKEN_FILE" in refusal("--no-auth", RINGSIDE_TOKEN_FILE="token")
    message = refusal("--no-auth", RINGSIDE_TOKEN=TOKEN)
    assert "RINGSIDE_TOKEN gives" in message and TOKEN not in message
    with Server(token="", variables={"RINGSIDE_NO_AUTH": "On\r"}) as server:
        server.fetch("/", headers={})
        assert "authentication is off" in server.log.read_text()


@pytest.mark.parametrize("address", [" 0\r", "HTTP://127.0.0.1:0/"])
def test_an_address_as_people_type_it(address):
    with Server(listen=address, until=None) as server:
        assert server.host == "127.0.0.1"


def test_with_no_token_one_is_made():
    path = Path("ctl.sock.token")
    Path("precious").write_text("kept")
    path.symlink_to("precious")
    with Server(token="") as server:
        assert path.lstat().st_mode == 0o100600 and Path("precious").read_text() == "kept"
        token = path.read_text().strip()
        assert len(token) >= 32 and token not in server.log.read_text()
        server.fetch("/", 401, headers=basic(":"))
        server.fetch("/", headers=basic(f":{token}"))
    assert not path.exists()


def listening_sockets(pid):
    """The local addresses of the process's TCP listeners, as /proc/net has them."""
    own = set()
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            own.add(os.readlink(path))
    rows = [line.split() for name in ("tcp", "tcp6") if os.path.exists(f"/proc/net/{name}")
            for line in Path(f"/proc/{pid}/net/{name}").read_text().splitlines()[1:]]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]


def test_off_unless_asked_and_then_on_loopback(daemon):
    assert listening_sockets(daemon.pid) == []
    assert "libcurl" not in Path(f"/proc/{daemon.pid}/maps").read_text()
    variables = {"RINGSIDE_LISTEN": "0", "RINGSIDE_NO_AUTH": "1", "RINGSIDE_PUSH": ""}
    with Server(listen=None, token="", variables=variables, path="other.sock") as server:
        assert listening_sockets(server.pid) == [f"0100007F:{server.port:04X}"]
        server.fetch("/", headers={})
        taken = ringside("daemon", "--socket=third.sock", "--listen", server.port, status=1).stderr
        assert re.fullmatch(f"ringside: cannot listen on port {server.port} .* in use; .*\n", taken)


@pytest.mark.services
def test_every_address_of_both_families():
    """In a network namespace that has only loopback."""
    if not os.path.exists("/proc/net/if_inet6"):
        pytest.skip("this kernel has no IPv6")
    up = ("import fcntl, os, socket, struct, sys; "
          "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1)); "
          "os.execv(sys.argv[1], sys.argv[1:])")
    ask = ("import http.client, sys; each = http.client.HTTPConnection(sys.argv[1], 80); "
           "each.request('GET', '/healthz'); print(each.getresponse().status)")
    for listen, hosts in {":80": {"::1", "127.0.0.1"}, "[::1]:80": {"::1"}}.items():
        prefix = "unshare", "--net", "/usr/bin/python3", "-c", up
        with Server("--no-auth", token="", listen=listen, prefix=prefix) as server:
            inside = "nsenter", f"--target={server.pid}", "--net", "/usr/bin/python3", "-c", ask
            assert hosts == {host for host in ("::1", "127.0.0.1")
                             if run(*inside, host, status=None).stdout == "200\n"}
            assert ("whoever can reach" in server.log.read_text()) == (listen == ":80")


def test_health_readiness_and_metrics():
    worker = Worker(program())
    with Server() as server:
        def probes():
            return [server.get(route, {}).status for route in ("/healthz", "/readyz")]

        assert probes() == [200, 503]
        server.start("web", "-p", worker.pid, "--keep=1m", "-o", "web.trace", "--unwind=fp")
        assert probes() == [200, 200]
        server.fetch("/readyz?recording=mail", 503)
        worker.burn(200)
        server.ctl("pause", "web")
        assert probes() == [200, 503]
        metrics, status = server.metrics(), server.recording("web")
        trace = server.stop("web")
        server.ctl("detach")
        assert probes() == [200, 503] and server.metrics()['ringside_state{state="detached"}']

    def of_web(name, labels=""):
        return metrics[f'ringside_{name}{{recording="web"{labels}}}']

    assert of_web("samples_taken_total") == trace.info["taken"] >= ENOUGH
    assert of_web("samples_recorded_total") == trace.info["samples"]
    assert of_web("samples_lost_total") == trace.info["lost"]
    assert of_web("samples_incomplete_total") == trace.info["incomplete"] > 0
    for reason, count in status["incomplete_by_reason"].items():
        assert of_web("incomplete_stacks_total", f',reason="{reason}"') == count
    assert of_web("recording_state", ',state="paused"') == 1
    assert of_web("recording_state", ',state="running"') == metrics["ringside_ready"] == 0
    assert 0 < metrics["ringside_memory_kernel_bytes"] <= metrics["ringside_memory_used_bytes"]
    assert metrics["ringside_memory_budget_bytes"] == 256 << 20
    assert metrics["process_cpu_seconds_total"] > 0 and metrics["process_resident_memory_bytes"] > 0


def test_a_fault_is_healthy_but_not_ready():
    worker = Worker(program())
    with Server("-p", worker.pid) as server:
        server.ctl("detach")
        finish(worker.process)
        server.ctl("attach", status=None)
        fault = wait_until(lambda: server.status()["fault"], "the fault").encode()
        server.fetch("/healthz")
        assert fault in server.fetch("/readyz", 503) and fault in server.fetch("/flamegraph", 503)
        assert server.metrics()["ringside_fault"] == 1


def test_work_waits_for_a_place_or_is_told_to_come_back():
    worker = Worker(program())
    with Server("-p", worker.pid) as server:
        routes = "/debug/pprof/profile", "/flamegraph", "/trace", "/trace"
        clients = [server.begin(f"{route}?seconds=600") for route in routes]
        server.wait_for_streams(PLACES)
        waiting = [server.begin("/trace?seconds=1") for _ in range(QUEUE + 10)]
        for route in "/healthz", "/readyz", "/metrics":
            server.fetch(route, headers={})
        for refused in map(server.answer, waiting):
            assert refused.status == 503 and int(refused.headers["Retry-After"]) > 0
            assert refused.body.startswith(b"too-many: ")
        assert len(server.recording("main")["streams"]) == PLACES

        followers = [server.begin("/trace?seconds=10ms") for _ in range(PLACES + 1)]
        server.fetch("/healthz")
        followers.pop(0).close()
        # One leaves with a reset.
        clients[0].sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("2i", 1, 0))
        for client in clients:
            client.close()
        assert [server.answer(each).status for each in followers] == [200] * PLACES
        server.wait_for_streams(0)


def test_a_burst_of_clients_loses_none():
    with Server() as server:
        # They are all in the backlog when the server next looks.
        os.kill(server.pid, signal.SIGSTOP)
        probes = [server.begin(route, {}) for route in ["/healthz", "/metrics"] * CONNECTIONS]
        os.kill(server.pid, signal.SIGCONT)
        assert {server.answer(probe).status for probe in probes} == {200}


def test_idle_and_slow_clients_keep_out_no_probe():
    with Server() as server, contextlib.ExitStack() as stack:
        before = len(os.listdir(f"/proc/{server.pid}/fd"))
        slow = [stack.enter_context(server.dial()) for _ in range(100)]
        for connection in slow:
            connection.sendall(b"GET /healthz HT")
        server.fetch("/healthz")
        for connection in slow:
            connection.sendall(b"TP/1.1\r\n\r\n")
            assert read_all(connection).startswith(b"HTTP/1.1 200")

        idle = [stack.enter_context(server.dial()) for _ in range(3 * CONNECTIONS)]
        server.fetch("/healthz")
        assert len(os.listdir(f"/proc/{server.pid}/fd")) <= before + CONNECTIONS + 2
        for connection in idle[:CONNECTIONS]:
            assert re.match(rb"(?s)HTTP/1.1 503 .*\r\nRetry-After: ", read_all(connection))


def test_bad_requests_harm_nothing():
    start = b"GET /healthz HTTP/1.1\r\n"
    cases = [(b"\0\xff\r\n\r\n", 400), (b"GET /" + b"a" * 20000 + b" HTTP/1.1\r\n\r\n", 400),
             (start + b"A: b\r\n" * 5000 + b"\r\n", 400),
             (start + b"Content-Length: 99999999999\r\n\r\n", 413),
             (start + b"Content-Length: -1\r\n\r\n", 400),
             (start + b"Transfer-Encoding: chunked\r\n\r\n" + b"0" * 100000, 400),
             (start + b"A: b\r\n" * 300 + b"\r\n", 400),
             (b"GET http://localhost/healthz HTTP/1.1\r\n"
              b"Proxy-Connection: keep-alive\r\n\r\n", 200),
             (b"PATCH / HTTP/1.1\r\n\r\n", 501), (b"GET * HTTP/1.1\r\n\r\n", 401),
             (b"GET /healthz HTTP/1.0\r\n\r\n", 200), ((start + b"\r\n") * 3, 200)]
    with Server() as server:
        for request, status in cases:
            with server.dial() as connection:
                with contextlib.suppress(ConnectionError):
                    connection.sendall(request)
                codes = re.findall(rb"HTTP/1\.[01] (\d+)", read_all(connection))
                assert list(map(int, codes)) == [status], request[:60]
        for size in range(len(start) + 3):
            with server.dial() as connection:
                connection.sendall((start + b"\r\n")[:size])
        server.fetch("/metrics")


@pytest.mark.services
def test_clients_that_stall_are_cut_off_and_harm_no_recording():
    worker = Worker(cc("app", "main.c", "tangle.c"))
    with Server("-p", worker.pid, "-F", "20000", "-o", "main.trace") as server, \
            server.dial() as silent, socket.socket() as stalled:
        silent.sendall(b"GET /healthz HT")
        # A small segment keeps the kernel from buffering megabytes for it.
        stalled.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 256)
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect((server.host, server.port))
        stalled.sendall(f"GET /trace?seconds=600 HTTP/1.1\r\n"
                        f"Authorization: Bearer {TOKEN}\r\n\r\n".encode())
        server.wait_for_streams(1)
        worker.burn(3000)
        server.wait_for_streams(0)
        assert read_all(silent).startswith(b"HTTP/1.1 408")
        received = read_all(stalled)
        assert received.startswith(b"HTTP/1.1 200") and not received.endswith(b"\r\n0\r\n\r\n")
        status = server.recording("main")
    assert status["samples"] >= ENOUGH and status["lost"] == 0


@pytest.mark.services
def test_clients_that_leave_at_any_moment_leave_nothing_behind():
    choice = random.Random(int(os.environ.get("RINGSIDE_SEED", 1))).choice
    worker = Worker(program())
    routes = ["/", "/metrics", "/readyz", "/trace?seconds=20ms", "/trace?seconds=600", "/trace",
              "/flamegraph", "/debug/pprof/profile?seconds=20ms", f"/snapshot?pid={worker.pid}"]
    with Server("-p", worker.pid, "--keep=1m") as server:
        def descriptors():
            return len(os.listdir(f"/proc/{server.pid}/fd"))

        server.fetch(routes[-1])
        before, clients = descriptors(), []
        for _ in range(600):
            clients.append(server.begin(choice(routes)))
            time.sleep(choice([0, 0, 0.001, 0.02]))
            while len(clients) > choice([0, 3, 8]):
                client = clients.pop(choice(range(len(clients))))
                client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER,
                                       struct.pack("2i", choice([0, 1]), 0))
                client.close()
        for client in clients:
            client.close()
        server.wait_for_streams(0)
        wait_until(lambda: descriptors() <= before, "the descriptors to be closed")
        asked = [server.begin("/trace?seconds=600") for _ in range(PLACES)]
        server.wait_for_streams(PLACES)
        server.ctl("stop", "main")
        for client in asked:
            as_trace(server.answer(client).body)


def test_requests_under_way_get_their_part_at_exit():
    worker = Worker(program())
    with Server("-p", worker.pid) as server, server.dial():
        asked = [server.begin(route) for route in ("/debug/pprof/profile", "/trace?seconds=600")]
        server.wait_for_streams(2)
        worker.burn(200)
        server.process.terminate()
        pprof, trace = map(server.answer, asked)
        server.finish()
    count = len(as_trace(trace.body).within("crunch"))
    assert samples_in(read_pprof(pprof.body), "crunch") == count >= ENOUGH


@pytest.mark.parametrize("option", [
    "--listen=65536", "--listen=::1:80", "--listen=host", "--listen=[::1]", "--listen=[]:80",
    "--push=ftp://localhost", "--push=localhost:1", "--push=http://", "--push=http://a:b@localhost",
    "--push=http://a:b/c@localhost", "--push=a:b@localhost", "--listen=http://a:b@localhost:0",
    "--listen=https://localhost:0", "--listen=http://localhost:0/metrics",
    "--push-format=jfr", "--push-every=10ms", "--push-tenant=a\r\nb", "--push-queue=x", "--label=a",
    "--label==b", "--label=1a=b", "--label=a-b=c", "--label=a=b\nc", "--label=__name__=a",
    "--label=" + ",".join(f"k{i}=v" for i in range(17))])
def test_wrong_usage(option):
    message = run(RINGSIDE, "daemon", "--socket=ctl.sock", option, status=2).stderr
    assert re.fullmatch(f"ringside: {option.split('=')[0]} takes .+\n", message)
    assert "a:b" not in message
