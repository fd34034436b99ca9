"""A client of the daemon's HTTP server, and a store for it to push to. All on loopback."""
import contextlib
import http.client
import http.server
import os
import re
import socket
import ssl
import threading
import time
from collections import namedtuple
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from daemons import Daemon
from export_readers import Pprof
from harness import PATIENCE, run, wait_until

TOKEN = "s3cret:with-a-colon"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
SILENCE = "silence"
SENT = "ringside_push_sent_total"

Answer = namedtuple("Answer", "status headers body")
Push = namedtuple("Push", "path query headers body time status")


def environment(**variables):
    """Without proxies, which libcurl and Go would use."""
    own = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return {**own, **variables}


def read_pprof(data):
    Path("got.pb.gz").write_bytes(data)
    return Pprof("got.pb.gz")


def samples_in(profile, *frames, kind="samples", **labels):
    """The total of the stacks that have these frames, one after the other."""
    wanted = f";{';'.join(frames)};"
    return sum(value for value, stack in profile.stacks(kind, **labels)
               if wanted in f";{';'.join(frame.name for frame in stack)};")


class Server(Daemon):
    def __init__(self, *options, listen="0", token=TOKEN, variables=None, **others):
        super().__init__(*(["--listen", listen] if listen else []), *options, **others,
                         env=environment(RINGSIDE_TOKEN=token, **variables or {}))
        self.url = self.wait_for_log(r"listening on (http://\S+)")[1]
        self.host, self.port = urlsplit(self.url).hostname, urlsplit(self.url).port

    def wait_for_log(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log.read_text()), f"{pattern} in the log")

    def begin(self, path, headers=BEARER, method="GET"):
        connection = http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE)
        connection.request(method, path, headers=headers)
        return connection

    @staticmethod
    def answer(connection):
        with contextlib.closing(connection):
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, path, headers=BEARER, method="GET"):
        return self.answer(self.begin(path, headers, method))

    def fetch(self, path, status=200, **options):
        answer = self.get(path, **options)
        assert answer.status == status, answer.body
        return answer.body

    def dial(self):
        return socket.create_connection((self.host, self.port), timeout=PATIENCE)

    def metrics(self):
        """By name and labels, as they are written."""
        lines = self.fetch("/metrics", headers={}).decode().splitlines()
        pairs = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
        assert len(dict(pairs)) == len(pairs)
        return {name: float(value) for name, value in pairs}

    def wait_for_metric(self, name, at_least=1):
        def reached():
            metrics = self.metrics()
            return metrics if metrics[name] >= at_least else None

        return wait_until(reached, f"{name} to reach {at_least}")

    def wait_for_streams(self, count, name="main"):
        self.wait_for(name, lambda each: len(each["streams"]) == count, f"{count} streams")


def pusher(url, *arguments, every="1s"):
    """The arguments are processes to record, and options."""
    words = [f"--pid={each.pid}" if hasattr(each, "pid") else each for each in arguments]
    server = Server("--push", url, "--push-every", every, "-o", "main.trace", *words)
    server.wait_for_streams(1)
    return server


def dropped(reason):
    return f'ringside_push_dropped_total{{reason="{reason}"}}'


def final_counts(server):
    line = re.search(r"(\d+) sent, (\d+) retried, (\d+) dropped in all", server.log.read_text())
    return tuple(map(int, line.groups()))


def make_certificate(name, subject="IP:127.0.0.1"):
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
        "-nodes", "-days", "1", "-subj", f"/CN={name}", "-addext", f"subjectAltName={subject}",
        "-keyout", f"{name}.key", "-out", f"{name}.pem")
    return name


class Store:
    """
    Answers with each of `script` in turn, and then with `then`. An answer is SILENCE, a status,
    or a status with headers and a body.
    """

    def __init__(self, *script, then=200, certificate=None, port=0):
        self.script, self.then, self.pushes = list(script), then, []
        store = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                store._serve(self)

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.server.socket.listen(128)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(f"{certificate}.pem", f"{certificate}.key")
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def answer(self, path, query, body):
        return self.script.pop(0) if self.script else self.then

    def _serve(self, request):
        body = request.rfile.read(int(request.headers["Content-Length"]))
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        answer = self.answer(url.path, query, body)
        status, headers, text = answer if isinstance(answer, tuple) else (answer, {}, b"")
        self.pushes.append(Push(url.path, query, request.headers, body, time.monotonic(), status))
        if status == SILENCE:
            request.rfile.read()
            request.close_connection = True
            return
        request.send_response(status)
        for name, value in {**headers, "Content-Length": len(text)}.items():
            request.send_header(name, value)
        request.end_headers()
        request.wfile.write(text)

    @property
    def taken(self):
        return [push for push in self.pushes if push.status == 200]

    def wait_for(self, count):
        wait_until(lambda: len(self.pushes) >= count, f"{count} pushes")
