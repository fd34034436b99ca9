"""The distribution's own programs, stripped and optimised, have whole stacks."""
import random
import re
from pathlib import Path

from harness import WORKLOADS, need, run, spawn, wait_until
from traces import LIBC_START, THREAD, Recorder, describe, record, user_part

# A stripped program's _start has no name, so it is known by what it calls.
ROOTED = re.compile(rf"([^;[]+;{LIBC_START}|{THREAD}|_start|_dl_start_user)(;.*)?")


def expect_whole(trace, long_running=True):
    stacks = [stack for sample in trace.samples if (stack := ";".join(user_part(sample)))]
    assert len(stacks) >= 1000 and trace.info["lost"] == 0
    short = [stack for stack in stacks if not ROOTED.fullmatch(stack)]
    assert len(short) <= 0.005 * len(stacks), describe(stack[:200] for stack in short)
    if long_running:
        assert trace.info["kernel_share"] >= 0.95


def test_compiler():
    expect_whole(record("g++", "-O2", "-c", WORKLOADS / "regex.cc"), long_running=False)


def test_sqlite():
    need("sqlite3")
    trace = record("sqlite3", ":memory:", """
        CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n
            WHERE i < 1200000) SELECT i, hex(i * 7919 % 1000003) AS key FROM n;
        CREATE INDEX by_key ON t(key);
        SELECT count(DISTINCT key), max(length(printf('%s %f', key, i))) FROM t;""")
    expect_whole(trace)
    assert len(trace.within("sqlite3VdbeExec")) > len(trace.samples) / 2


def test_python():
    trace = record("/usr/bin/python3", "-c", """if True:
        import json, re, time, zlib
        while time.thread_time() < 3:
            text = json.dumps([{"id": n, "name": str(n) * 3} for n in range(5000)])
            sorted(json.loads(text), key=lambda item: item["name"])
            zlib.compress("".join(re.findall("[0-9]+", text)).encode())""")
    expect_whole(trace)
    assert len(trace.within("_PyEval_EvalFrameDefault")) > len(trace.samples) / 2


def test_xz():
    need("xz")
    Path("data").write_text(random.Random(1).randbytes(3 << 20).hex())
    expect_whole(record("xz", "--threads=2", "--block-size=2MiB", "data"))


def test_redis_under_load():
    need("redis-server", "redis-benchmark")
    server = spawn("redis-server", "--port", 0, "--unixsocket", "socket", "--save", "")
    wait_until(Path("socket").exists, "the server's socket")
    recorder = Recorder("-p", server.pid)
    run("redis-benchmark", "-s", "socket", "-q", "-n", 250000, "-P", 8, "-r", 100000,
        "-t", "set,get,incr,sadd,zadd,hset,lrange_100")
    trace = recorder.stop()
    expect_whole(trace)
    assert len(trace.within("aeMain")) > len(trace.samples) / 2
