"""A private cluster of Debian's PostgreSQL, in the current folder and on a Unix socket only."""
import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
TABLE = """CREATE TABLE items AS SELECT i AS id, i % 7 AS kind, i % 50 AS quantity,
    (i * 7919 % 10007)::float8 AS price, (i % 11)::float8 / 100 AS discount
    FROM generate_series(1::bigint, 200000) i; ANALYZE items"""
# The planner's estimate is high enough for the default settings to compile, inline and optimise.
QUERY = """SELECT kind, count(*), sum(quantity * day), avg(price * (1 - discount)),
    max(price * (1 + discount) + day), sum(CASE WHEN (id + day) % 3 = 0 THEN price ELSE 0 END)
    FROM items, generate_series(1, 100) day WHERE (id * day) % 13 <> 5 GROUP BY kind"""


def program(name):
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"),
               key=lambda path: float(path.parts[-3]))


def client(*statements):
    """The command that runs them in one session."""
    return [program("psql"), "--no-psqlrc", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1",
            f"--host={Path('cluster').absolute()}", "--port=5432", "--username=bench",
            "--dbname=postgres", *(f"--command={statement}" for statement in statements)]


def wait_for_connections(server):
    while subprocess.run(client("SELECT 1"), capture_output=True).returncode:
        if server.poll() is not None:
            raise RuntimeError(f"postgres exited with {server.returncode}")
        time.sleep(0.1)


@contextlib.contextmanager
def serving(rig):
    """Yields the server's process, once it has the table and is known to compile QUERY."""
    os.chmod(".", 0o755)
    cluster = Path("cluster").absolute()
    cluster.mkdir(0o700)
    os.chown(cluster, NOBODY, NOBODY)
    rig.call(*AS_NOBODY, program("initdb"), "--no-sync", "--no-locale", "--auth=trust",
             "--username=bench", cluster)
    with rig.started(*AS_NOBODY, program("postgres"), "-D", cluster, "-k", cluster, "-p", 5432,
                     "-c", "listen_addresses=") as server:
        try:
            wait_for_connections(server)
            rig.call(*client(TABLE))
            [plan] = json.loads(rig.call(*client(f"EXPLAIN (FORMAT JSON) {QUERY}")))
            if not plan.get("JIT", {}).get("Functions"):
                raise RuntimeError("PostgreSQL does not compile the query")
            yield server
        finally:
            # A server that is killed leaves its shared memory behind.
            server.send_signal(signal.SIGINT)
            server.wait()
