"""The distribution's own programs: whole stacks, the trace's size, and the time to report it."""
import contextlib
import json
import os
import random
import signal
import time
from pathlib import Path

SQL = """CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n
    WHERE i < 2000000) SELECT i, hex(i * 7919 % 1000003) AS key FROM n;
    CREATE INDEX by_key ON t(key); SELECT count(DISTINCT key), sum(length(key)) FROM t;"""
PYTHON = """import json, re, time
while time.thread_time() < 4:
    text = json.dumps([{"id": n, "name": str(n) * 3} for n in range(5000)])
    sorted(json.loads(text), key=lambda item: item["name"]), re.findall("[0-9]+", text)"""


def record_command(*command):
    return lambda rig, recorder: rig.call(*recorder, "--", *command)


def record_redis(rig, recorder):
    with contextlib.suppress(FileNotFoundError):
        os.unlink("socket")
    with rig.started("redis-server", "--port", 0, "--unixsocket", "socket", "--save", "") as server:
        while not Path("socket").exists():
            time.sleep(0.05)
        with rig.started(*recorder, "-p", server.pid) as recording:
            time.sleep(1.5)
            rig.call("redis-benchmark", "-s", "socket", "-q", "-n", 400000, "-P", 8, "-r", 100000,
                     "-t", "set,get,incr,sadd,zadd,hset,lrange_100")
            recording.send_signal(signal.SIGINT)
            recording.wait()


def compare(rig, name, record, long_running=True):
    record(rig, [rig.ringside, "record", "-o", "ours"])
    record(rig, [*rig.perf, "record", "-z", "--call-graph", "dwarf", "-e", "cpu-clock", "-F", 999,
                 "-o", "theirs"])
    info = json.loads(rig.call(rig.ringside, "info", "--json", "ours"))
    rig.figure(f"{name}: whole stacks", 100 - 100 * info["incomplete"] / info["samples"], "%",
               at_least=99.5, detail=f"of {info['samples']} samples")
    rig.figure(f"{name}: finished in the kernel", 100 * info["kernel_share"], "%",
               at_least=95 if long_running else None)
    rig.ratio(f"{name}: size", os.path.getsize("ours") / 1024, os.path.getsize("theirs") / 1024,
              "KiB", at_most=1 / 3)
    # Without --no-inline, perf spends far longer still in addr2line.
    theirs = rig.seconds(*rig.perf, "report", "--stdio", "--no-inline", "-i", "theirs", runs=1)
    rig.ratio(f"{name}: report", rig.seconds(rig.ringside, "report", "ours"), theirs, "s",
              at_most=1 / 5)


def run(rig):
    Path("data").write_text(random.Random(1).randbytes(4 << 20).hex())
    source = rig.root / "tests/e2e/workloads/regex.cc"
    compare(rig, "g++", record_command("g++", "-O2", "-c", source), long_running=False)
    compare(rig, "sqlite3", record_command("sqlite3", ":memory:", SQL))
    compare(rig, "python3", record_command("/usr/bin/python3", "-c", PYTHON))
    compare(rig, "xz", record_command("xz", "--keep", "--force", "data"))
    compare(rig, "redis-server", record_redis)
    rig.ratio("record -- true", rig.seconds(rig.ringside, "record", "--", "true", runs=5),
              rig.seconds(*rig.perf, "record", "-g", "true", runs=5), "s", at_most=1 / 3)
