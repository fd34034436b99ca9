"""The distribution's own programs: whole stacks, the trace's size, and the time to report it."""
import contextlib
import json
import os
import random
import re
import signal
import sysconfig
import time
from pathlib import Path

import bench_compilers
import postgres
import roots

SQL = """CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n
    WHERE i < 2000000) SELECT i, hex(i * 7919 % 1000003) AS key FROM n;
    CREATE INDEX by_key ON t(key); SELECT count(DISTINCT key), sum(length(key)) FROM t;"""
PYTHON = """import json, re, time
while time.thread_time() < 4:
    text = json.dumps([{"id": n, "name": str(n) * 3} for n in range(5000)])
    sorted(json.loads(text), key=lambda item: item["name"]), re.findall("[0-9]+", text)"""
NUMPY = """import numpy, time
a, b = numpy.random.default_rng(1).random((2, 1000, 1000))
while time.process_time() < 4:
    a @ b
print(open("/proc/self/maps").read())"""
# Debian's by default. The Rust project's own builds have much larger unwind tables.
RUSTC = os.environ.get("RUSTC", "/usr/bin/rustc")


def record_command(*command):
    return lambda rig, recorder: rig.call(*recorder, "--", *command)


def record_server(rig, recorder, server, *client):
    with rig.started(*recorder, "-p", server.pid) as recording:
        time.sleep(1.5)
        rig.call(*client)
        recording.send_signal(signal.SIGINT)
        recording.wait()


def record_redis(rig, recorder):
    with contextlib.suppress(FileNotFoundError):
        os.unlink("socket")
    with rig.started("redis-server", "--port", 0, "--unixsocket", "socket", "--save", "") as server:
        while not Path("socket").exists():
            time.sleep(0.05)
        record_server(rig, recorder, server, "redis-benchmark", "-s", "socket", "-q", "-n", 400000,
                      "-P", 8, "-r", 100000, "-t", "set,get,incr,sadd,zadd,hset,lrange_100")


def record_with_perf(rig, record):
    """Returns the size of its compressed file, and its stacks."""
    perf = [*rig.perf, "record", "--call-graph", "dwarf", "-e", "cpu-clock", "-F", 999,
            "-o", "theirs"]
    record(rig, [*perf, "-z"])
    size = os.path.getsize("theirs")
    try:
        return size, roots.perfs_stacks(rig, "theirs")
    except RuntimeError as error:
        # perf 6.1 cannot read its own file if the stacks compress badly, as OpenBLAS's do.
        if "decompress" not in str(error):
            raise
    record(rig, perf)
    return size, roots.perfs_stacks(rig, "theirs")


def compare(rig, name, record, long_running=True, root=roots.GLIBC):
    record(rig, [rig.ringside, "record", "-o", "ours"])
    perfs_size, perfs_stacks = record_with_perf(rig, record)
    info = json.loads(rig.call(rig.ringside, "info", "--json", "ours"))
    stacks = roots.our_stacks(rig, "ours")
    rig.figure(f"{name}: whole stacks", roots.percentage(root, stacks), "%", at_least=99.5,
               detail=f"of {len(stacks)} samples, {info['incomplete']} marked; "
               f"{roots.percentage(root, perfs_stacks):.4g}% for perf")
    rig.figure(f"{name}: finished in the kernel", 100 * info["kernel_share"], "%",
               at_least=95 if long_running else None)
    rig.ratio(f"{name}: size", os.path.getsize("ours") / 1024, perfs_size / 1024, "KiB",
              at_most=1 / 3)
    # Without --no-inline, perf spends far longer still in addr2line.
    theirs = rig.seconds(*rig.perf, "report", "--stdio", "--no-inline", "-i", "theirs", runs=1)
    rig.ratio(f"{name}: report", rig.seconds(rig.ringside, "report", "ours"), theirs, "s",
              at_most=1 / 5)


def command(*words, **options):
    return lambda rig, name: compare(rig, name, record_command(*words), **options)


def gxx(rig, name):
    source = rig.root / "tests/e2e/workloads/regex.cc"
    compare(rig, name, record_command("g++", "-O2", "-c", source), long_running=False)


def xz(rig, name):
    Path("data").write_text(random.Random(1).randbytes(4 << 20).hex())
    compare(rig, name, record_command("xz", "--keep", "--force", "data"))


def rustc(flag):
    """Compiles the regex-syntax crate, which needs no other."""
    def measure(rig, name):
        crate = max(Path("/usr/share/cargo/registry").glob("regex-syntax-*"))
        edition = re.search(r'^edition = "(\d+)"', (crate / "Cargo.toml").read_text(), re.M)[1]
        compare(rig, name, record_command(
            RUSTC, flag, "--crate-type=lib", "--crate-name=regex_syntax", f"--edition={edition}",
            '--cfg=feature="std"', "--cap-lints=allow", crate / "src/lib.rs"), long_running=False)

    return measure


def postgresql(rig, name):
    with postgres.serving(rig) as server:
        compare(rig, name, lambda rig, recorder: record_server(
            rig, recorder, server, *postgres.client(*[postgres.QUERY] * 2)), long_running=False)


def musl(rig, name):
    """The Duktape interpreter, linked with Debian's shared musl, runs acorn on jQuery."""
    duktape = bench_compilers.DUKTAPE
    rig.call("musl-gcc", "-O2", f"-I{duktape}", duktape / "duktape.c",
             rig.root / "tests/bench/programs/run_scripts.c", "-o", "duktape")
    script = bench_compilers.script("parse.js", bench_compilers.PARSE % (3, bench_compilers.JQUERY))
    compare(rig, name, record_command("./duktape", bench_compilers.ACORN, script), root=roots.MUSL)


def numpy(rig, name):
    # Debian's alternatives may choose another BLAS.
    folder = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/openblas-pthread"
    python = "env", f"LD_LIBRARY_PATH={folder}", "/usr/bin/python3", "-c", NUMPY
    if f"{folder}/libblas.so" not in rig.call(*python):
        raise RuntimeError("numpy does not use OpenBLAS")
    compare(rig, name, record_command(*python), long_running=False)


def start_up(rig, _):
    rig.ratio("record -- true", rig.seconds(rig.ringside, "record", "--", "true", runs=5),
              rig.seconds(*rig.perf, "record", "-g", "true", runs=5), "s", at_most=1 / 3)


PROGRAMS = {
    "g++": gxx,
    "sqlite3": command("sqlite3", ":memory:", SQL),
    "python3": command("/usr/bin/python3", "-c", PYTHON),
    "xz": xz,
    "redis-server": lambda rig, name: compare(rig, name, record_redis),
    "rustc-short": rustc("--emit=metadata"),
    "rustc-long": rustc("-O"),
    "postgresql": postgresql,
    "musl": musl,
    "numpy": numpy,
    "true": start_up,
}


def run(rig):
    for name in rig.chosen(PROGRAMS):
        PROGRAMS[name](rig, name)
