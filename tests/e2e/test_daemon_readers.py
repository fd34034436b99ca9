"""The HTTP routes in the clients that people use. `scripts/test readers` installs those."""
import os
import re
import tempfile
from pathlib import Path

import pytest

from browser import Page, chromium
from harness import BUILD, Worker, finish, program, run, spawn
from services import Server, Store, environment

pytestmark = pytest.mark.readers


def promtool():
    """Unpacked and not installed, since the package would start a server."""
    unpacked = BUILD / "readers/prometheus"
    if not unpacked.exists():
        unpacked.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=unpacked.parent) as scratch:
            finish(spawn("apt-get", "download", "prometheus", cwd=scratch), timeout=600)
            run("dpkg", "-x", *Path(scratch).glob("*.deb"), f"{scratch}/tree")
            Path(scratch, "tree").rename(unpacked)
    return unpacked / "usr/bin/promtool"


def test_promtool_accepts_the_metrics():
    worker = Worker(program())
    with Store() as store, Server("--push", store.url) as server:
        pages = [server.fetch("/metrics")]
        server.start("main", "-p", worker.pid, "--keep", "1m", "--unwind=fp")
        server.start("other-one", "-p", worker.pid)
        worker.burn(200)
        server.ctl("flush", "main")
        pages.append(server.fetch("/metrics"))
    assert b'ringside_incomplete_stacks_total{recording="main",reason=' in pages[1]
    documented = (BUILD.parent / "docs/http.md").read_text()
    documented += (BUILD.parent / "docs/pushing.md").read_text()
    for name in re.findall(r"# TYPE (\w+)", pages[1].decode()):
        assert f"`{name}`" in documented
    for page in pages:
        Path("metrics").write_bytes(page)
        with open("metrics") as text:
            result = run(promtool(), "check", "metrics", stdin=text)
        assert result.stdout + result.stderr == ""


def test_go_pprof_fetches_a_profile():
    def go_pprof(password, *options, route="/debug/pprof/profile", status=0):
        return run("go", "tool", "pprof", "-top", *options,
                   f"http://:{password}@127.0.0.1:{server.port}{route}", status=status,
                   env=environment(CGO_ENABLED="0", HOME=os.getcwd()))

    worker = Worker(program())
    with Server("-p", worker.pid, token="abc") as server:
        worker.begin(60000)
        top = go_pprof("abc", "-seconds=1").stdout
        assert re.search(r"^Duration: +(1|9\d\d)", top, re.M) and "Type: cpu" in top
        assert float(re.search(r"([\d.]+)%  crunch$", top, re.M)[1]) > 80
        assert "Basic password" in go_pprof("abd", status=None).stderr
        assert "at most 600" in go_pprof("abc", "-seconds=601", status=None).stderr


def test_a_browser_shows_the_flame_graph():
    worker = Worker(program())
    with Server("-p", worker.pid, "--keep", "5m") as server:
        worker.burn(300)
        Path("page.html").write_bytes(server.fetch("/flamegraph?last=60"))
    with chromium() as driver:
        page = Page(driver, "page.html")
        assert "crunch" in page.text("body") and not page.problems()
