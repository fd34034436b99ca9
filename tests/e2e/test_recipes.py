"""
The commands of docs/recipes.md answer their questions, about real programs. The recipes for a clock
time and for a hot line are tested with clock times and with annotate.
"""
import re
import shlex
import socket
import time
import urllib.request
from pathlib import Path

import pytest

from harness import HERE, WORKLOADS, cc, finish, need, ringside, spawn
from traces import Recorder
from written import reported, tables

SHOP = '''
import json, time
from flask import Flask
app = Flask(__name__)
spent = open("spent", "a", buffering=1)

def timed(name, work):
    start = time.monotonic()
    work()
    print(name, time.monotonic() - start, file=spent)
    return "ok"

@app.route("/health")
def health():
    return "ok"

@app.route("/orders")
def orders():
    return timed("orders", lambda: json.dumps([{"id": str(i)} for i in range(30000)]))

@app.route("/stock")
def stock():
    return timed("stock", lambda: time.sleep(0.04))
'''


def answer(question):
    """The arguments of the last command of a recipe."""
    page = (HERE.parent.parent / "docs/recipes.md").read_text()
    [recipe] = [part for part in page.split("\n## ") if part.startswith(question)]
    command = shlex.split(re.findall(r"```sh\n(.*?)\n```", recipe, re.S)[-1])
    assert command[:2] == ["ringside", "report"]
    return command[2:]


def test_which_step_of_a_build_is_slow():
    need("make", "gcc")
    for number in range(30):
        Path(f"small{number}.c").write_text(f"int f{number}(void) {{ return {number}; }}\n")
    Path("large.c").write_text("".join(
        f"int g{k}(int *p, int n) {{ int s = 0; while (n--) s += p[n] * {k}; return s; }}\n"
        for k in range(400)))
    Path("Makefile").write_text("CFLAGS = -O2 -Wall\n"
                                "all: download $(patsubst %.c,%.o,$(wildcard *.c))\n"
                                "download: ; sleep 0.4\n")
    ringside("record", "--", "make", "-s", "-j2")
    rows = tables(*answer("Which step"))["Processes"]
    assert len(rows) < 45 and rows[-1].endswith(" more")
    assert any(row.endswith("-sleep 0.4") for row in rows)
    assert next(row for row in rows if "-cc " in row).endswith("-Wall -c -o large.o large.c")

    steps = reported("--processes")["processes"]
    compilers = [step for step in steps if step["process"] == "cc1"]
    assert len(compilers) == 31 and all(step["command"] and not step["cut"] for step in steps)
    assert " large.c " in max(compilers, key=lambda step: step["self"])["command"]
    [sleep] = [step for step in steps if step["command"] == "sleep 0.4"]
    assert sleep["wall"] >= 0.4e9 > 10 * sleep["total"]
    [row, *_] = reported("--by=command")["by_command"]
    assert (row["command"], row["processes"]) == ("cc1", 31)


def test_which_handler_of_a_web_server_is_slow():
    need("gunicorn")
    pytest.importorskip("flask")
    Path("shop.py").write_text(SHOP)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = spawn("gunicorn", "--bind", f"fd://{listener.fileno()}", "shop:app",
                       pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    get(f"{url}/health").read()
    recorder = Recorder("--off-cpu", "-p", server.pid)
    for route in 15 * ["orders", "stock", "health", "health"]:
        get(f"{url}/{route}").read()
    recorder.stop()
    server.terminate()
    finish(server)

    found = tables(*answer("Which handler"))
    rows = [row.split() for row in found["Python functions by total time"][:10]]
    shown = {row[-1]: int(row[2].replace(",", "")) for row in rows if row[3].startswith("shop.py")}
    logged = [line.split() for line in Path("spent").read_text().splitlines()]
    for handler in "orders", "stock":
        spent = sum(float(seconds) for name, seconds in logged if name == handler)
        assert shown[f"{handler}_[j]"] == pytest.approx(1000 * spent, rel=0.15)
    assert re.search(r"clock_nanosleep stock.* \S+/shop.py:23 ",
                     "\n".join(found["Where threads wait"]), re.M)
    assert "Arbiter.sleep" in found["Threads that only idle"][0]


def test_where_a_thread_waits():
    app = spawn(cc("app", "slow_writer.c", "-g", "-Wl,--build-id"))
    assert app.stdout.readline() == "ready\n"
    recorder = Recorder("--off-cpu", "-p", app.pid)
    time.sleep(0.8)
    recorder.stop()
    source = (WORKLOADS / "slow_writer.c").read_text().splitlines()
    lines = [number for number, text in enumerate(source, 1) if " wait */" in text]
    rows = [row.split()[3:7] for row in tables(*answer("Where does"))["Where threads wait"]]
    assert [row for row in rows if "usleep" in row] == [
        ["writer-1", "usleep", "flush_batch", f"workloads/slow_writer.c:{line}"] for line in lines]
